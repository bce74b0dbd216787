"""The task `sample`: run the chains themselves."""

from typing import TYPE_CHECKING

from poisson_fem.options import SampleOptions
from poisson_fem.studies.options import Options
from poisson_fem.studies.task import Context, Outcome, Task, observed

if TYPE_CHECKING:
    from poisson_fem.problem.problem import Problem


@Task.of("sample", SampleOptions)
def task(problem: "Problem", options: Options, _: Context) -> Outcome:
    """Run SGLD chains, for means with standard errors."""
    from poisson_fem.chains.sample import sample

    observe = observed(problem, options.observe) if options.observe else None
    return Outcome.of(sample(problem, observe=observe, **options.model_dump(exclude={"observe"})))
