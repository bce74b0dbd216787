"""The task `solve`: the coefficients of observables, and what they give at one step size."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import poisson_fem as pf
from poisson_fem.errors import LARGER, Error, InputError, noted, setting
from poisson_fem.options import ORDER, SolveOptions
from poisson_fem.rendering.description import Note, Report
from poisson_fem.result import attributes
from poisson_fem.studies import solve as reports
from poisson_fem.studies.options import Options
from poisson_fem.studies.task import Context, Outcome, Task, observed

if TYPE_CHECKING:
    from poisson_fem.studies.solve.baseline import SavedSolve


_SPACE = {"tol", "mesh", "degree", "cut", "memory_limit"}
_MESH = {"mesh", "degree", "adapt", "refinement", "cut"}
_DRAWS = {"seed", "effort"}
_WIDEST = 12


def _baseline_and_observables(
    problem: "pf.Problem", options: Options
) -> tuple["SavedSolve | None", list[str]]:
    if options.baseline is None:
        return None, observed(problem, options.observe)
    from poisson_fem.studies.solve.baseline import SavedSolve

    if not options.adapt:
        raise InputError(
            "A baseline needs error bars, and only a solve that adapts has them. Let it adapt.", "adapt"
        )
    baseline = SavedSolve.of(options.baseline)
    if options.observe:
        baseline.require_overlap(options.observe)
        return baseline, observed(problem, options.observe)
    try:
        return baseline, observed(problem, list(baseline.coefficients))
    except Error as error:
        raise InputError(f"The baseline is of another problem. {error}", "baseline") from None


def _variance(solution: Any, formula: str, options: Options) -> dict[str, float]:
    if not isinstance(solution, pf.Solution):
        u = solution.poisson(formula)
    else:
        u = pf.solve_poisson(solution.problem, formula, **options.keywords(include=_SPACE, exclude_none=True))
    entry = attributes(u, "asymptotic_variance", "asymptotic_variance_error")
    if options.precision and options.eta:
        steps = u.chain_length(options.precision, options.eta)
        entry |= {"time": options.eta * steps, "steps": steps}
    elif options.precision:
        entry["time"] = u.asymptotic_variance / options.precision**2
    return entry


def _add_variances(
    document: dict[str, Any], solution: Any, asked: list[str] | None, options: Options
) -> None:
    from poisson_fem.studies.solve.report import found_or_noted

    formulas = list(document["coefficients"])
    if not asked and len(formulas) > 2 * _WIDEST:
        sds = {name: each["sd"] for name, each in document["by_parameter"].items()}
        formulas = sorted(sds, key=lambda name: -sds[name])[:_WIDEST]
        cause = (
            f"Asymptotic variances are of the {_WIDEST} widest parameters alone, since each takes a solve."
        )
        document["notes"].insert(0, noted(cause, setting("name others with {}", observe=LARGER)))
    entries, notes = found_or_noted(lambda each: _variance(solution, each, options), asked or None, formulas)
    document |= {"poisson": entries, "notes": document["notes"] + notes}


def _inputs(problem: "pf.Problem", options: Options) -> tuple["SavedSolve | None", list[str], int, str]:
    """The baseline, the observables, the order and the method."""
    from poisson_fem.solvers.solve import solver_to_order

    baseline, observables = _baseline_and_observables(problem, options)
    is_inherited = options.method == "auto" and baseline and baseline.method == "polynomial"
    method = "polynomial" if is_inherited else options.method
    order = options.order if options.order is not None else baseline.order if baseline else ORDER.default
    solver = solver_to_order(problem, order, method, options.keywords(include=_MESH))
    solver.checked_tol(options.tol)
    return baseline, observables, solver.checked_order(order), solver.method


def report_of(solution: Any, document: dict[str, Any], precision: float | None) -> Report:
    from poisson_fem.rendering.text import number
    from poisson_fem.solvers.poisson.gap import GAP_TOL

    observables, density = list(document["coefficients"]), document.get("density")
    if document.get("method") == "polynomial":
        whole = reports.polynomial_report.report_of(solution.problem, document)
        if density:
            whole += reports.polynomial_report.density_report_of(solution.problem, density)
    else:
        gap = number(document["spectral_gap"], len(f"{0.1 / GAP_TOL[solution.problem.dimension]:.0f}"))
        table, notes = (
            reports.report.coefficients_table(document, observables),
            list(map(Note, document["notes"])),
        )
        whole = solution.describe() + Report("", [("spectral gap", gap)], [table], notes)
        if density:
            table = reports.density_report.intervals_table(density["intervals"])
            whole += reports.density_report.describe(solution.density(density["eta"]), observables)
            whole += Report("", [], [table], list(map(Note, density["notes"])))
    if entries := document.get("poisson"):
        whole += Report("", tables=[reports.report.variances_table(entries, precision)])
    return replace(whole, tables=[table for table in whole.tables if table.rows])


@Task.of("solve", SolveOptions, gives_solution=True, inputs=_inputs)
def task(problem: "pf.Problem", options: Options, _: Context) -> Outcome:
    """Solve for the corrections μ_k, and each observable's bias."""

    baseline, observables, order, method = _inputs(problem, options)
    is_mesh = method == "mesh"
    if baseline:
        eta = options.eta or (baseline.density and baseline.density.eta)
        options = options.changed(eta=eta, poisson=options.poisson or bool(baseline.poisson))
    if options.eta is not None:
        from poisson_fem.solvers.wells import solvable
        from poisson_fem.stability.limit import require_stable

        require_stable(solvable(problem) if is_mesh else problem, options.eta)
    solution = pf.solve(
        problem,
        order,
        method=method,
        **options.keywords(include=_SPACE | _MESH | _DRAWS, exclude_none=True),
    )
    asked = observables if options.observe or baseline else None
    document = (reports.report if is_mesh else reports.polynomial_report).document(solution, asked)
    observables = list(document["coefficients"])
    if options.eta is not None:
        density = solution.density(options.eta)
        document["density"] = (
            reports.density_report.document(density, observables)
            if is_mesh
            else reports.polynomial_report.document_density(density, asked)
        )
    if options.poisson or options.precision:
        if baseline and baseline.poisson and not options.observe:
            asked = [formula for formula in observables if formula in baseline.poisson]
        elif is_mesh or options.observe:
            asked = observables
        else:
            asked = None
        _add_variances(document, solution, asked, options)
    return Outcome(document, lambda: report_of(solution, document, options.precision), solution, options.eta)
