"""The task `transient`: the mean of an observable after k steps from a start."""

from typing import TYPE_CHECKING

from poisson_fem.options import TransientOptions
from poisson_fem.studies.options import Options
from poisson_fem.studies.task import Context, Outcome, Task, observed

if TYPE_CHECKING:
    from poisson_fem.problem.problem import Problem


def _start(problem: "Problem", options: Options) -> object:

    return problem.parameter_space.points(options.start, "start")


@Task.of("transient", TransientOptions, inputs=_start)
def task(problem: "Problem", options: Options, _: Context) -> Outcome:
    """Predict a mean after k steps from a given start."""
    from poisson_fem.studies.transient.transient import transient

    (formula,) = observed(problem, [options.observe or problem.parameters[0]])
    return Outcome.of(transient(problem, formula, **options.model_dump(exclude={"observe"})))
