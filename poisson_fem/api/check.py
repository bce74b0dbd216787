"""A problem's check, as users get it."""

from poisson_fem.api.shown import Shown, returning
from poisson_fem.report.check import describe
from poisson_fem.report.description import Report
from poisson_fem.studies import check as checking


class Check(Shown, checking.Check):
    def describe(self) -> Report:
        return describe(self)


check = returning(Check, checking.check)
