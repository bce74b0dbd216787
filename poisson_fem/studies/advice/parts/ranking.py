"""Each parameter's biases in units of its standard deviation, with the worst parameters first."""

import math
from typing import NamedTuple

from poisson_fem.studies.advice.advise import Advice
from poisson_fem.studies.advice.step_bias import Bias, StepBias

FEW, MOST_ROWS = 3, 12  # parameters that get a row for each quantity; rows of a table of more
KINDS = "mean", "sd", "2.5%", "97.5%"


class Parameter(NamedTuple):
    """`biases` are by kind. Advice has no ends of intervals."""

    name: str
    biases: dict[str, Bias]

    @property
    def sd(self) -> float:
        return self.biases["sd"].unbiased

    def percent(self, kind: str) -> tuple[float, float, float]:
        """The bias, its error and the Lyapunov estimate."""
        each, scale = self.biases[kind], 100 / self.sd
        return scale * each.bias, scale * each.error, scale * each.lyapunov

    def most(self, kind: str) -> float:
        """What the bias may be at most, in percent."""
        bias, error, _ = self.percent(kind)
        return abs(bias) + error

    def size(self, kind: str) -> float:
        return abs(self.biases[kind].relative)


def worst_first(result: Advice | StepBias) -> list[Parameter]:
    """By the larger bias, of the mean or of the sd. One whose sd limits the advice comes before all."""
    biases, limiter = result.biases, result.limited_by if isinstance(result, Advice) else None
    parameters = [
        Parameter(name, {kind: biases[key] for kind in KINDS if (key := f"{kind} of {name}") in biases})
        for name in result.problem.parameters
    ]
    return sorted(
        parameters,
        key=lambda each: (f"sd of {each.name}" != limiter, -max(each.size("sd"), each.size("mean"))),
    )


def observables(result: Advice | StepBias) -> dict[str, Bias]:
    """Those that take the largest share of their tolerance come first."""
    found = {label: each for label, each in result.biases.items() if math.isnan(each.relative)}
    if isinstance(result, StepBias):
        return found
    tolerances = dict(zip(result.goals.observables, result.goals.bias_tolerances, strict=True))
    return dict(sorted(found.items(), key=lambda pair: -abs(pair[1].bias) / tolerances[pair[0]]))
