"""The task `transient`: the mean of an observable after k steps from a start."""

import poisson_fem as pf
from poisson_fem.errors import blaming
from poisson_fem.options import TransientOptions
from poisson_fem.studies.options import Options
from poisson_fem.studies.task import Context, Outcome, Task


def _start(problem: "pf.Problem", options: Options) -> object:
    return problem.parameter_space.points(options.start, "start")


@Task.of("transient", TransientOptions, needs_mesh=True, inputs=_start)
def task(problem: "pf.Problem", options: Options, _: Context) -> Outcome:
    """Predict a mean after k steps from a given start."""
    with blaming("observe"):
        formula = problem.observable(options.observe or problem.parameters[0]).label
    return Outcome.of(pf.transient(problem, formula, **options.keywords(exclude={"observe"})))
