"""The task `check`: a problem's wells, spectral gap and stability limit, and the paper's constants."""

from typing import TYPE_CHECKING

from poisson_fem.options import CheckOptions
from poisson_fem.studies.options import Options
from poisson_fem.studies.task import Context, Outcome, Task

if TYPE_CHECKING:
    from poisson_fem.problem.problem import Problem


@Task.of("check", CheckOptions)
def task(problem: "Problem", _: Options, __: Context) -> Outcome:
    """Find the modes, barriers, spectral gap and stability limit."""
    from poisson_fem.studies.check.check import check

    return Outcome.of(check(problem))
