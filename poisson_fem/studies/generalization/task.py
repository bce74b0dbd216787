"""The task `generalize`: the expected generalization gap against the size of the data set."""

import poisson_fem as pf
from poisson_fem.options import GeneralizeOptions
from poisson_fem.studies.options import Options
from poisson_fem.studies.task import Context, Outcome, Task


def _population(problem: "pf.Problem", options: Options) -> object:
    from numpy.random import default_rng

    from poisson_fem.studies.generalization.population import Population

    return Population.of(problem, None, default_rng(options.seed))


@Task.of("generalize", GeneralizeOptions, distributes=True, needs_mesh=True, inputs=_population)
def task(problem: "pf.Problem", options: Options, context: Context) -> Outcome:
    """Measure the generalization gap and its 1/n rate, on data sets drawn from the table."""
    return Outcome.of(pf.generalization_study(problem, **options.keywords(), **context.where))
