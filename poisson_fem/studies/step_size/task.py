"""The task `study`: the rates at which π^N approaches the chain's law, with chains beside them."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from poisson_fem.studies.options import Observe, Options, Order, Positive, Seed
from poisson_fem.studies.task import Context, Outcome, Task, observed

if TYPE_CHECKING:
    from poisson_fem.problem.problem import Problem


class StudyOptions(Options):
    order: Annotated[Order, Field(description="Test π^0 to π^order.")] = 2
    etas: Annotated[
        list[Positive], Field(max_length=50, description="Step sizes. By default, in the asymptotic range.")
    ] = []  # noqa: RUF012 (pydantic copies it)
    observe: Observe = []  # noqa: RUF012
    tol: Annotated[
        Annotated[float, Field(gt=0, le=0.1)] | None,
        Field(description="The solver's tolerance. By default, as tight as the step sizes need."),
    ] = None
    chains: Annotated[bool, Field(description="Run chains beside the exact law.")] = True
    effort: Annotated[float, Field(gt=0, le=1e6, description="Scales the length of the chains.")] = 1.0
    seed: Seed = 0


def _work(problem: "Problem", options: StudyOptions, context: Context) -> Outcome:
    from poisson_fem.studies.step_size.study import step_size_study

    study = step_size_study(
        problem,
        options.order,
        etas=options.etas or None,
        observe=observed(problem, options.observe) if options.observe else None,
        tol=options.tol,
        chains=options.chains,
        effort=options.effort,
        seed=options.seed,
        executor=context.executor,
        checkpoint=context.checkpoint,
    )
    return Outcome.of(study)


TASK = Task(
    "study",
    "Measure how fast π^N approaches the chain's law as the step falls.",
    StudyOptions,
    _work,
    distributes=True,
)
