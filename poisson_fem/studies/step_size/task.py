"""The task `study`: the rates at which π^N approaches the chain's law, with chains beside them."""

from typing import TYPE_CHECKING

from poisson_fem.options import StudyOptions
from poisson_fem.studies.options import Options, model_of
from poisson_fem.studies.task import Context, Outcome, Task, observed

if TYPE_CHECKING:
    from poisson_fem.problem.problem import Problem


def _work(problem: "Problem", options: Options, context: Context) -> Outcome:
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
    model_of(StudyOptions),
    _work,
    distributes=True,
)
