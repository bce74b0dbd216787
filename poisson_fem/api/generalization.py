"""The generalization study as users hold it."""

from poisson_fem.api.shown import Shown, returning
from poisson_fem.rendering.description import Report
from poisson_fem.studies.generalization import study as generalization
from poisson_fem.studies.generalization.report import describe


class GeneralizationStudy(Shown, generalization.GeneralizationStudy):
    """E[π^N(F) − π^N(F_z)]: `mean` and `stderr` have one entry for each of `sizes`."""

    def describe(self) -> Report:
        return describe(self)


generalization_study = returning(GeneralizationStudy, generalization.generalization_study)
