"""Step-size advice as users hold it."""

from poisson_fem.api.shown import Shown, returning
from poisson_fem.rendering.description import Report
from poisson_fem.studies.advice import advise as advice
from poisson_fem.studies.advice import bias_map as advice_map
from poisson_fem.studies.advice import map_report, report
from poisson_fem.studies.advice import step_bias as advice_step
from poisson_fem.studies.advice.conventions import eta_from, library_steps

__all__ = ["Advice", "BiasMap", "StepBias", "advise", "bias_map", "eta_from", "library_steps", "step_bias"]


class Advice(Shown, advice.Advice):
    """`eta` ± `eta_error`, the same in other `libraries`, and the `burn_in` and `steps` that it needs."""

    def describe(self) -> Report:
        return report.describe(self)


class StepBias(Shown, advice_step.StepBias):
    """`biases["sd of x"]` has `unbiased`, `bias`, `error`, `relative` and `source`."""

    def describe(self) -> Report:
        return report.describe_step(self)


class BiasMap(Shown, advice_map.BiasMap):
    """`excess` and `cost` by batch size and step, which are NaN unless `trusted`."""

    def describe(self) -> Report:
        return map_report.describe(self)


advise = returning(Advice, advice.advise)
step_bias = returning(StepBias, advice_step.step_bias)
bias_map = returning(BiasMap, advice_map.bias_map)
