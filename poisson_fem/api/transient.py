"""The transient as users hold it."""

from poisson_fem.api.shown import Shown, returning
from poisson_fem.report.description import Report
from poisson_fem.report.transient import describe
from poisson_fem.studies import transient as study


class Transient(Shown, study.Transient):
    """E φ(X_k) from one start: `mean` and `error` have one entry for each of `steps`."""

    def describe(self) -> Report:
        return describe(self)


transient = returning(Transient, study.transient)
