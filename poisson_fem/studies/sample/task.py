"""The task `sample`: run the chains themselves."""

import poisson_fem as pf
from poisson_fem.options import SampleOptions
from poisson_fem.studies.options import Options
from poisson_fem.studies.task import Context, Outcome, Task, observed


@Task.of("sample", SampleOptions)
def task(problem: "pf.Problem", options: Options, _: Context) -> Outcome:
    """Run SGLD chains, for means with standard errors."""
    observe = observed(problem, options.observe) if options.observe else None
    return Outcome.of(pf.sample(problem, observe=observe, **options.keywords(exclude={"observe"})))
