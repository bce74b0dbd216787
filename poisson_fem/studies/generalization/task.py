"""The task `generalize`: the expected generalization gap against the size of the data set."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from poisson_fem.studies.options import Options, Order, Positive, Seed, Tol
from poisson_fem.studies.task import Context, Outcome, Task

if TYPE_CHECKING:
    from poisson_fem.problem.problem import Problem


class GeneralizeOptions(Options):
    sizes: Annotated[
        list[Annotated[int, Field(ge=1, le=1_000_000)]],
        Field(min_length=1, max_length=30, description="Rows in a data set, drawn from the problem's table."),
    ] = [10, 20, 40]  # noqa: RUF012 (pydantic copies it)
    eta: Annotated[
        Positive | None, Field(description="The step size. By default 0.05 over the loss's curvature.")
    ] = None
    order: Annotated[Order, Field(description="The order N of π^N.")] = 1
    datasets: Annotated[
        Annotated[int, Field(ge=10, le=100_000)] | None,
        Field(
            description="Data sets of each size. By default 100, 60, 30 in 1, 2, 3-D; more if they repeat."
        ),
    ] = None
    epsilon: Annotated[
        Positive | None,
        Field(description="The gap to plan for. By default a tenth of the smallest measured."),
    ] = None
    chains: Annotated[bool, Field(description="Run chains on some of the data sets.")] = True
    tol: Tol = None
    seed: Seed = 0


def _population(problem: "Problem", options: GeneralizeOptions) -> object:
    from numpy.random import default_rng

    from poisson_fem.studies.generalization.population import Population

    return Population.of(problem, None, default_rng(options.seed))


def _work(problem: "Problem", options: GeneralizeOptions, context: Context) -> Outcome:
    from poisson_fem.studies.generalization.study import generalization_study

    study = generalization_study(
        problem, **options.model_dump(), executor=context.executor, checkpoint=context.checkpoint
    )
    return Outcome.of(study)


TASK = Task(
    "generalize",
    "Measure the generalization gap and its 1/n rate, on data sets drawn from the table.",
    GeneralizeOptions,
    _work,
    distributes=True,
    inputs=_population,
)
