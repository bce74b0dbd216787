"""The task `sample`: run the chains themselves."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from poisson_fem.studies.options import Observe, Options, Positive, Seed
from poisson_fem.studies.task import Context, Outcome, Task, observed

if TYPE_CHECKING:
    from poisson_fem.problem.problem import Problem


class SampleOptions(Options):
    eta: Annotated[Positive, Field(description="The step size.")]
    chains: Annotated[int, Field(ge=1, le=10**7, description="How many independent chains to run.")] = 4096
    steps: Annotated[int, Field(ge=1, le=10**13, description="The steps kept of each chain.")] = 10_000
    burn_in: Annotated[
        int | None,
        Field(ge=0, le=10**13, description="Steps to discard. By default, until the start is forgotten."),
    ] = None
    seed: Seed = 0
    observe: Observe = []  # noqa: RUF012 (pydantic copies it)
    bins: Annotated[int, Field(ge=1, le=512, description="The bins of each parameter's histogram.")] = 64


def _work(problem: "Problem", options: SampleOptions, _: Context) -> Outcome:
    from poisson_fem.chains.sample import sample

    observe = observed(problem, options.observe) if options.observe else None
    return Outcome.of(sample(problem, observe=observe, **options.model_dump(exclude={"observe"})))


TASK = Task("sample", "Run SGLD chains, for means with standard errors.", SampleOptions, _work)
