"""The task `check`: a problem's wells, spectral gap and stability limit, and the paper's constants."""

import poisson_fem as pf
from poisson_fem.options import CheckOptions
from poisson_fem.studies.options import Options
from poisson_fem.studies.task import Context, Outcome, Task


@Task.of("check", CheckOptions)
def task(problem: "pf.Problem", _: Options, __: Context) -> Outcome:
    """Find the modes, barriers, spectral gap and stability limit."""
    return Outcome.of(pf.check(problem))
