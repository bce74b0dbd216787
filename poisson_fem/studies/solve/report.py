"""What a solve found: each μ_k with its error, and observables' coefficients and asymptotic variances."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from poisson_fem.errors import AccuracyError, Error
from poisson_fem.rendering.description import Note, Report, Table
from poisson_fem.rendering.fields import functions_plot
from poisson_fem.rendering.text import (
    clipped,
    first_moments,
    measured,
    mu,
    number,
    problem_facts,
    smoothing_facts,
)
from poisson_fem.result import attributes
from poisson_fem.solvers.mesh.solution import Solution
from poisson_fem.solvers.protocol import Expansion

_NO_ESTIMATE = (
    "After one solve on a fixed space the discretization error is unknown, and is in none of the errors "
    "shown. Let the solver adapt to get error bars."
)


def estimate_notes(solution: Any) -> list[Note]:
    return [Note(_NO_ESTIMATE, warning=True)] if solution.error_estimate is None else []


def describe(solution: Solution) -> Report:
    errors, names = solution.error_estimate, [mu(k) for k in range(1, solution.order + 1)]
    space = f"{solution.unknowns:,} unknowns at degree {solution.degree}"
    return Report(
        f"Step-size expansion to order {solution.order}",
        [
            *problem_facts(solution.problem),
            ("solve", space + ("" if errors is None else f", tol {solution.tol:g}")),
            *smoothing_facts(smoothing_document(solution)),
        ],
        [terms_table(solution.norms, errors)],
        estimate_notes(solution),
        [functions_plot("ρ and its corrections μₖ" if names else "ρ", solution.approximation, names)],
    )


def terms_table(norms: Any, errors: Any) -> Table:
    return Table(
        "Terms",
        ["term", "L¹(ρ) norm", "relative error"],
        [
            [mu(k) if k else "ρ", number(norm), number(None if errors is None else errors[k], 2)]
            for k, norm in enumerate(norms)
        ],
    )


def document(solution: Solution, observables: Sequence[str] | None = None) -> dict[str, Any]:
    found, gap = coefficients_document(solution, observables), gap_document(solution)
    return {
        "method": "mesh",
        **attributes(solution, "order", "tol", "degree", "unknowns", "norms", "error_estimate"),
        **found,
        **gap,
        **smoothing_document(solution),
        "notes": found["notes"] + gap["notes"],
    }


def found_or_noted(
    find: Callable[[str], Any], asked: Sequence[str] | None, usual: Sequence[str]
) -> tuple[dict[str, Any], list[str]]:
    """Under heavy tails a moment may not exist. If nobody `asked` for it, its refusal is only a note."""
    found, notes = {}, []
    for formula in usual if asked is None else asked:
        try:
            found[formula] = find(formula)
        except AccuracyError as refusal:
            if asked is not None:
                raise
            notes.append(str(refusal))
    return found, notes


def coefficients_document(solution: Expansion, observables: Sequence[str] | None) -> dict[str, Any]:
    found, notes = found_or_noted(solution.integrals, observables, first_moments(solution.problem))
    errors = {formula: each.errors for formula, each in found.items()}
    return {
        "coefficients": {formula: each.values for formula, each in found.items()},
        "coefficient_errors": None if solution.error_estimate is None else errors,
        "notes": notes,
    }


def smoothing_document(result: Any) -> dict[str, Any]:
    return {"smoothing": asdict(result.smoothing)} if result.smoothing else {}


def gap_document(solution: Any) -> dict[str, Any]:
    try:
        return attributes(solution, "spectral_gap", "spectral_gap_error") | {"notes": []}
    except Error as refusal:
        return {"spectral_gap": None, "spectral_gap_error": None, "notes": [str(refusal)]}


def coefficients_table(found: Mapping[str, Any], observables: Sequence[str]) -> Table:
    """From a solve's document."""
    rows, errors = [], found["coefficient_errors"]
    for formula in observables:
        values = found["coefficients"][formula]
        bars = [None] * len(values) if errors is None else errors[formula]
        rows.append([clipped(formula), *map(measured, values, bars)])
    rest = len(found["coefficients"]) - len(rows)
    return Table(
        "Coefficients ∫ φ μₖ dρ",
        ["φ", *(f"k = {k}" for k in range(found["order"] + 1))],
        rows,
        "The chain's stationary mean of φ is the sum of these times ηᵏ."
        + f" The JSON document has {rest} more." * (rest > 0),
    )


def variances_table(entries: Mapping[str, Mapping[str, Any]], precision: float | None) -> Table:
    """From the entries of a solve's document."""
    keys = [key for key in ("time", "steps") if key in next(iter(entries.values()))]
    caption = "At small steps, the mean of φ over a time T = η·steps has the variance σ²/T."
    return Table(
        "Asymptotic variances"
        + (f", and the chain for a standard error of {precision:g}" if precision else ""),
        ["φ", "σ²", *keys],
        [
            [
                clipped(formula),
                measured(entry["asymptotic_variance"], entry["asymptotic_variance_error"]),
                *(number(entry[key]) for key in keys),
            ]
            for formula, entry in entries.items()
        ],
        caption
        + " Lengths are summed over all chains, after burn-in." * bool(keys)
        + " They count the step and the batch noise." * ("steps" in keys),
    )
