"""Debiasing as users hold it."""

from poisson_fem.api.shown import Shown, returning
from poisson_fem.rendering.description import Report
from poisson_fem.studies.debias import cost as debias_cost
from poisson_fem.studies.debias import debias as study
from poisson_fem.studies.debias import report


class Debiased(Shown, study.Debiased):
    """`mean` ± `total_error`, which is `raw_mean` less `bias`. A `note` says if the draws do not fit."""

    def describe(self) -> Report:
        return report.describe([self])


class DebiasingCost(Shown, debias_cost.DebiasingCost):
    """`etas`, `steps` and `gradient_evaluations`, by the order of debiasing and the error."""

    def describe(self) -> Report:
        return report.describe_cost(self)


debias = returning(Debiased, study.debias)
debiasing_cost = returning(DebiasingCost, debias_cost.debiasing_cost)
