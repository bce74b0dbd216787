"""The task `transient`: the mean of an observable after k steps from a start."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from poisson_fem.studies.options import Formula, Options, Order, Positive, Tol
from poisson_fem.studies.task import Context, Outcome, Task, observed

if TYPE_CHECKING:
    from poisson_fem.problem.problem import Problem


class TransientOptions(Options):
    start: Annotated[list[float], Field(min_length=1, max_length=3, description="Where the chain starts.")]
    eta: Annotated[Positive, Field(description="The step size.")]
    steps: Annotated[
        list[Annotated[int, Field(ge=0, le=10**18)]],
        Field(min_length=1, max_length=10_000, description="The step counts at which to predict."),
    ] = [1, 10, 100, 1000]  # noqa: RUF012 (pydantic copies it)
    observe: Annotated[
        Formula | None, Field(description="The formula to average. By default the first parameter.")
    ] = None
    order: Annotated[Order, Field(description="The last term of the series.")] = 2
    tol: Annotated[Tol, Field(description="Relative error allowed in each term at the start.")] = None


def _start(problem: "Problem", options: TransientOptions) -> object:

    return problem.parameter_space.points(options.start, "start")


def _work(problem: "Problem", options: TransientOptions, _: Context) -> Outcome:
    from poisson_fem.studies.transient.transient import transient

    (formula,) = observed(problem, [options.observe or problem.parameters[0]])
    return Outcome.of(transient(problem, formula, **options.model_dump(exclude={"observe"})))


TASK = Task(
    "transient", "Predict a mean after k steps from a given start.", TransientOptions, _work, inputs=_start
)
