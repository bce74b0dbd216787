"""The transient as users hold it."""

from poisson_fem.api.shown import Shown, returning
from poisson_fem.rendering.description import Report
from poisson_fem.studies.transient import transient as study
from poisson_fem.studies.transient.report import describe


class Transient(Shown, study.Transient):
    """E φ(X_k) from one start: `mean` and `error` have one entry for each of `steps`."""

    def describe(self) -> Report:
        return describe(self)


transient = returning(Transient, study.transient)
