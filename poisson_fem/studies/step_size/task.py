"""The task `study`: the rates at which π^N approaches the chain's law, with chains beside them."""

import poisson_fem as pf
from poisson_fem.options import StudyOptions
from poisson_fem.studies.options import Options
from poisson_fem.studies.task import Context, Outcome, Task, observed


def _order(problem: "pf.Problem", options: Options) -> int:
    from poisson_fem.solvers.choice import solver_for

    return solver_for(problem).checked_order(options.order)


@Task.of("study", StudyOptions, distributes=True, inputs=_order)
def task(problem: "pf.Problem", options: Options, context: Context) -> Outcome:
    """Measure how fast π^N approaches the chain's law as the step falls."""
    given = options.keywords() | context.where
    given["etas"] = options.etas or None
    given["observe"] = observed(problem, options.observe) if options.observe else None
    return Outcome.of(pf.step_size_study(problem, **given))
