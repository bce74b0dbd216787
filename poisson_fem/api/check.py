"""A problem's check, as users get it."""

from poisson_fem.api.shown import Shown, returning
from poisson_fem.rendering.description import Report
from poisson_fem.studies.check import check as checking
from poisson_fem.studies.check.report import describe


class Check(Shown, checking.Check):
    def describe(self) -> Report:
        return describe(self)


check = returning(Check, checking.check)
