"""The task `solve`: the coefficients of observables, and what they give at one step size."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import poisson_fem as pf
from poisson_fem.errors import Error, InputError
from poisson_fem.options import ORDER, SolveOptions
from poisson_fem.rendering.description import Note, Report
from poisson_fem.studies.options import Options
from poisson_fem.studies.task import Context, Outcome, Task, observed

if TYPE_CHECKING:
    from poisson_fem.studies.solve.baseline import Baseline


_SPACE = {"tol", "mesh", "degree", "cut", "memory_limit"}


def _baseline_and_observables(problem: "pf.Problem", options: Options) -> tuple["Baseline | None", list[str]]:
    if options.baseline is None:
        return None, observed(problem, options.observe)
    from poisson_fem.studies.solve.baseline import Baseline

    if not options.adapt:
        raise InputError(
            "A baseline needs error bars, and only a solve that adapts has them. Let it adapt.", "adapt"
        )
    baseline = Baseline.read(options.baseline)
    if options.observe:
        baseline.require_overlap(options.observe)
        return baseline, observed(problem, options.observe)
    try:
        return baseline, observed(problem, list(baseline.coefficients))
    except Error as error:
        raise InputError(f"The baseline is of another problem. {error}", "baseline") from None


def _variance(problem: "pf.Problem", formula: str, options: Options) -> dict[str, float]:
    u = pf.solve_poisson(problem, formula, **options.model_dump(include=_SPACE, exclude_none=True))
    entry = u.to_document()
    if options.precision and options.eta:
        steps = u.chain_length(options.precision, options.eta)
        entry |= {"time": options.eta * steps, "steps": steps}
    elif options.precision:
        entry["time"] = u.asymptotic_variance / options.precision**2
    return entry


def report_of(solution: "pf.Solution", document: dict[str, Any], precision: float | None) -> Report:
    from poisson_fem.rendering.text import number
    from poisson_fem.solvers.poisson.gap import GAP_TOL
    from poisson_fem.studies.solve.report import coefficients_table, describe_baseline, variances_table

    observables = list(document["coefficients"])
    digits = len(f"{0.1 / GAP_TOL[solution.problem.dimension]:.0f}")
    report = solution.describe() + Report(
        "",
        [("spectral gap", number(document["spectral_gap"], digits))],
        [coefficients_table(solution, observables)],
        [Note(text) for text in document["notes"]],
    )
    if "density" in document:
        from poisson_fem.studies.solve.density_report import describe, intervals_table

        intervals, notes = (document["density"][key] for key in ("intervals", "notes"))
        report += describe(solution.density(document["density"]["eta"]), observables)
        report += Report(
            "", tables=[intervals_table(intervals)] if intervals else [], notes=list(map(Note, notes))
        )
    if "poisson" in document:
        report += Report("", tables=[variances_table(document["poisson"], precision)])
    report = replace(report, tables=[table for table in report.tables if table.rows])
    return report + describe_baseline(document["baseline"]) if "baseline" in document else report


@Task.of("solve", SolveOptions, gives_solution=True, inputs=_baseline_and_observables)
def task(problem: "pf.Problem", options: Options, _: Context) -> Outcome:
    """Solve for the corrections μ_k, and each observable's bias."""
    from poisson_fem.studies.solve import density_report, report

    baseline, observables = _baseline_and_observables(problem, options)
    order = options.order if options.order is not None else baseline.order if baseline else ORDER.default
    if baseline:
        eta = options.eta or (baseline.density and baseline.density.eta)
        options = options.model_copy(
            update={"eta": eta, "poisson": options.poisson or bool(baseline.poisson)}
        )
    if options.eta is not None:
        from poisson_fem.solvers.wells import solvable
        from poisson_fem.stability.limit import require_stable

        require_stable(solvable(problem), options.eta)
    solution = pf.solve(
        problem, order, **options.model_dump(include=_SPACE | {"adapt", "refinement"}, exclude_none=True)
    )
    document = report.document(solution, observables if options.observe or baseline else None)
    observables = list(document["coefficients"])
    if options.eta is not None:
        document["density"] = density_report.document(solution.density(options.eta), observables)
    if options.poisson or options.precision:
        document["poisson"] = {formula: _variance(problem, formula, options) for formula in observables}
    if baseline:
        from poisson_fem.solvers.poisson.gap import GAP_TOL

        document["baseline"] = baseline.compared(document, GAP_TOL[problem.dimension])
    return Outcome(
        document,
        lambda: report_of(solution, document, options.precision),
        solution,
        options.eta,
        passed=not baseline or document["baseline"]["passed"],
    )
