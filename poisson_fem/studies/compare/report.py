"""The table of samplers, and the recommendation."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from poisson_fem.problem.problem import Problem
from poisson_fem.rendering.description import Note, Plot, Report, Table
from poisson_fem.rendering.text import clipped, count, measured, number, problem_facts
from poisson_fem.result import attributes
from poisson_fem.studies.advice.conventions import CONVENTIONS
from poisson_fem.studies.advice.parts.ranking import FEW, MOST_ROWS
from poisson_fem.studies.advice.parts.sentences import advice_notes
from poisson_fem.studies.advice.report import tolerance_text
from poisson_fem.studies.compare.blackjax_code import has_code
from poisson_fem.studies.compare.compare import Comparison, SamplerChoice


def describe(comparison: Comparison) -> Report:
    return Report(
        "Which sampler to use",
        [*problem_facts(comparison.problem), ("tolerance", tolerance_text(comparison.goals))],
        [_table(comparison), *_ingredients(comparison)],
        _notes(comparison),
        [
            Plot(
                "Cost", lambda figure: _draw(figure, comparison), size=(9.0, 1.2 + 0.3 * len(comparison.rows))
            )
        ],
        _verdict(comparison),
        code=comparison.code,
    )


def document(comparison: Comparison) -> dict[str, Any]:
    rows = comparison.rows
    return {
        "summary": _verdict(comparison),
        "notes": [note.text for note in _notes(comparison)],
        **attributes(comparison, "units", "overhead", "preconditioner", "control_point", "code"),
        "own": rows.index(comparison.own),
        "recommended": rows.index(comparison.recommended),
        "rows": [
            {
                "name": _name(row.problem),
                "batch_size": row.problem.batch_size,
                **attributes(row, "sampler", "keys", "eta", "eta_error", "steps", "cost", "refusal"),
                "limited_by": row.advice and row.advice.limited_by,
                "library": row.library and asdict(row.library),
            }
            for row in rows
        ],
    }


def _name(problem: Problem) -> str:
    sampler, estimator = problem.sampler, problem.sampler.estimator
    dynamics = {"euler": "SGLD", "sghmc": "SGHMC"}.get(problem.scheme, problem.scheme)
    parts = [dynamics + f", {problem.refresh} updates" * bool(problem.refresh)]
    if estimator.has_memory:
        parts.append("shuffle" + "+drop" * (problem.drop_last and problem.rows % estimator.size > 0))
    parts += ["CV"] * (sampler.control_point is not None)
    return ", ".join(parts + [f"{sampler.preconditioning} P"] * bool(sampler.preconditioning))


def _batch(problem: Problem) -> str:
    return "full" if problem.batch_size is None else f"{problem.batch_size:,}"


def _temperature(row: SamplerChoice) -> str:
    if row.library is None or row.library.temperature in (None, 1):
        return ""
    return f" and temperature {row.library.temperature:.4g}, on the log density −{row.library.scale:g}·F,"


def _verdict(comparison: Comparison) -> str:
    best, own = comparison.recommended, comparison.own
    step = (
        f"{best.library.keyword} = {number(best.library.step, 3)}" if best.library else f"η = {best.eta:.3g}"
    )
    text = f"{'Keep' if best is own else 'Use'} {best.sampler.removesuffix(', euler steps')}, at {step}"
    text += f"{_temperature(best)} for {count(best.steps)} steps."
    if best is own or own.advice is None:
        return text
    lack = ", but BlackJAX lacks it" * (own.cost < best.cost and not has_code(own.problem))
    return f"{text} The problem's own sampler costs {_times(own, best)} times as much{lack}."


def _times(row: SamplerChoice, best: SamplerChoice) -> str:
    ratio = float(f"{row.cost / best.cost:.2g}")
    return count(ratio) if ratio >= 10 else number(ratio, 2)


def _table(comparison: Comparison) -> Table:
    def cells(row: SamplerChoice) -> list[str]:
        mark = "*" * (row is comparison.recommended) + " (yours)" * (row is comparison.own)
        head = [f"{_name(row.problem)} {mark.strip()}".strip(), _batch(row.problem)]
        if row.advice is None:
            return [*head, "refused", *["–"] * (3 + bool(convention))]
        step = measured(row.eta, row.eta_error) if row.is_at_tolerance else f"≥ {number(row.eta, 3)}"
        library = [number(row.library.step if row.library else None, 3)] * bool(convention)
        times = _times(row, comparison.recommended)
        return [*head, step, *library, count(row.steps), number(row.cost, 2), times]

    convention = CONVENTIONS.get(comparison.units)
    unit = [convention.keyword] if convention else []
    caption = (
        "Shuffle means reshuffled epochs, and drop that they skip their short last batch. CV are control "
        "variates, and P is a preconditioner. "
        "* is recommended: the cheapest, unless a simpler one is nearly as cheap. The steps give standard "
        "errors of a fifth of the tolerance, after a burn-in. Steps and costs are estimates. A cost counts "
        f"gradients of single rows, and {comparison.overhead:g} more for each update."
    )
    if any(row.advice and not row.is_at_tolerance for row in comparison.rows):
        caption += (
            " At ≥ no bias has reached its tolerance, but a larger step is near instability or unconfirmed."
        )
    for row in comparison.rows:
        if row.problem.friction:
            caption += f" {_name(row.problem)} has alpha = {row.problem.friction:g}."
    columns = ["sampler", "batch", "safe η", *unit, "steps", "cost", "× best"]
    return Table(
        "Samplers, cheapest first" + (f", with steps for {convention.library}" if convention else ""),
        columns,
        list(map(cells, comparison.rows)),
        caption,
    )


def _ingredients(comparison: Comparison) -> list[Table]:
    """The recommended control point and preconditioner. A large matrix shows only its diagonal."""
    point, matrix, d = comparison.control_point, comparison.preconditioner, comparison.problem.dimension
    names = [clipped(name, 16) for name in comparison.problem.parameters]
    columns = {} if point is None else {"control point": point}
    is_cut = d > MOST_ROWS
    if (
        matrix is not None
        and comparison.recommended.problem.sampler.preconditioning == "dense"
        and d <= 2 * FEW
    ):
        columns |= {f"P: {name}": column for name, column in zip(names, matrix, strict=True)}
    elif matrix is not None:
        columns["P's diagonal"] = np.diag(matrix)
        is_cut |= comparison.recommended.problem.sampler.preconditioning == "dense"
    rows = [
        [name, *(number(each[k]) for each in columns.values())] for k, name in enumerate(names[:MOST_ROWS])
    ]
    caption = "The JSON document, and the code below, have all of it." * is_cut
    return [Table("What it needs", ["parameter", *columns], rows, caption)] if columns else []


def _notes(comparison: Comparison) -> list[Note]:
    assert comparison.recommended.advice
    return advice_notes(comparison.recommended.advice) + [
        Note(f"{_name(row.problem)}, batch {_batch(row.problem)}: {row.refusal}")
        for row in comparison.rows
        if row.refusal
    ]


def _draw(figure: Any, comparison: Comparison) -> None:
    axes, rows = figure.subplots(), [row for row in comparison.rows if math.isfinite(row.cost)]
    colours = [
        "C2" if row is comparison.recommended else "C1" if row is comparison.own else "0.7" for row in rows
    ]
    axes.barh(range(len(rows)), [row.cost for row in rows], color=colours, log=True)
    labels = [
        f"{_name(row.problem)}, batch {_batch(row.problem)}"
        + " (yours)" * (row is comparison.own)
        + " (recommended)" * (row is comparison.recommended)
        for row in rows
    ]
    axes.set_yticks(range(len(rows)), labels)
    axes.set(xlabel="gradients of single rows, with each step's overhead", xlim=(rows[0].cost / 3, None))
    axes.invert_yaxis()
