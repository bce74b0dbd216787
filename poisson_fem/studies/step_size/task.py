"""The task `study`: the rates at which π^N approaches the chain's law, with chains beside them."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from poisson_fem.studies.options import Observe, Options, Order, Positive, Seed
from poisson_fem.studies.task import Context, Outcome, Task, observed

if TYPE_CHECKING:
    from poisson_fem.problem.problem import Problem
    from poisson_fem.studies.step_size.chains import Chains
    from poisson_fem.studies.step_size.rates import Rate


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
    from poisson_fem.api.step_size import step_size_study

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
    document = {
        "order": study.order,
        "tol": study.tol,
        "referee": study.referee,
        "stability_limit": study.series.stability_limit,
        "etas": study.etas,
        "tv_rates": study.tv_rates,
        "expected_rates": study.expected_rates,
        "verdicts": study.verdicts,
        "total_variation": [*map(_rate, study.tv)],
        "test_functions": {label: [*map(_rate, rates)] for label, rates in study.test_functions.items()},
        "chains": [_run(run, list(study.test_functions)) for run in study.chains],
        "notes": study.notes,
    }
    return Outcome(document, study.describe)


def _rate(rate: "Rate") -> dict[str, Any]:
    names = ("guaranteed", "expected", "verdict", "errors", "floors", "at_floor", "used")
    return {"rate": rate.slope} | {name: getattr(rate, name) for name in names}


def _run(run: "Chains", labels: list[str]) -> dict[str, Any]:
    def labelled(values: Any) -> dict[str, Any] | None:
        return None if values is None else dict(zip(labels, values, strict=True))

    return run.length._asdict() | {
        "mixed": run.mixed,
        "mixing_note": run.mixing_note,
        "matches_exact_law": run.matches_exact_law,
        "rejects_rho": run.rejects_rho,
        "mean": labelled(run.measured.means),
        "stderr": labelled(run.measured.mean_errors),
        "z_exact_law": labelled(run.exact_z),
        "z_rho": labelled(run.z[0]),
        "z_series": labelled(run.z.T),
        "binned_tv": run.measured.distances,
        "binned_tv_exact_law": run.exact_distance,
        "noise_floor": run.measured.floor,
    }


TASK = Task(
    "study",
    "Measure how fast π^N approaches the chain's law as the step falls.",
    StudyOptions,
    _work,
    distributes=True,
)
