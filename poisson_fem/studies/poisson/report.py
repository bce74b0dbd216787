"""A solution of the Poisson equation on a mesh: its document, its tables, and its picture."""

from collections.abc import Mapping
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from poisson_fem.arrays import plane_through
from poisson_fem.errors import AccuracyError
from poisson_fem.problem import arguments
from poisson_fem.rendering.description import Note, Plot, Report, Table
from poisson_fem.rendering.fields import functions_plot
from poisson_fem.rendering.text import clipped, measured, number, problem_facts
from poisson_fem.result import attributes, strict_json
from poisson_fem.solvers.poisson.bounded import BoundedPoissonSolution
from poisson_fem.solvers.poisson.equation import PoissonSolution
from poisson_fem.studies.solve.report import estimate_notes

_MOST_ROWS = 40
_PIXELS = {1: 801, 2: 201, 3: 101}
_WIDE = 1e6  # the ratio of u's extremes from which it is drawn on a log scale


def document(u: PoissonSolution) -> dict[str, Any]:
    """A number's bar has its key, with _error. Without `adapt` the bars are null."""
    found = {
        "right_side": u.observable.label,
        "boundary": u.boundary_values if isinstance(u, BoundedPoissonSolution) else None,
        "cells": len(u.approximation.cells),
        **attributes(u, "tol", "degree", "unknowns", "error_estimate"),
        "notes": [],
    }
    if not u.is_centred:
        measure, (field,) = u.approximation.main
        error = u.error_estimate and u.error_estimate * measure.mean(abs(field.values))
        return found | {"mean_of_u": measure.mean(field.values), "mean_of_u_error": error}
    keys = "mean", "mean_error", "asymptotic_variance", "asymptotic_variance_error"
    try:
        return found | attributes(u, *keys)
    except AccuracyError as refusal:  # σ² may be infinite where u is not
        return found | dict.fromkeys(keys) | {"notes": [str(refusal)]}


def points_document(u: PoissonSolution, points: Any) -> dict[str, Any]:
    """At a singular point of the boundary u has its given value, and no gradient."""
    points = arguments.points(points, u.problem.dimension, "points")
    space, chain = u.problem.parameter_space, u.problem.points(points)
    found = u.samples(chain, None, with_slopes=True).on_own_scale(space.slopes(chain))
    slopes = {"gradient": found.slopes, "gradient_error": found.slope_errors}
    return strict_json({"points": points, "u": found.values, "u_error": found.errors, **slopes})


def boundary_fact(boundary: Mapping[str, str]) -> tuple[str, str]:
    given = [f"u = {clipped(value, 40)} on {clipped(name, 30)}" for name, value in boundary.items()]
    return "boundary", "; ".join([*given, "any other part reflects" if given else "all of it reflects"])


def describe(u: PoissonSolution) -> Report:
    return report_of(u, document(u))


def report_of(u: PoissonSolution, found: Mapping[str, Any]) -> Report:
    """From its document."""
    facts, tables = problem_facts(u.problem), []
    if (boundary := found["boundary"]) is not None:
        facts.append(boundary_fact(boundary))
    facts.append(("solve", f"{found['unknowns']:,} unknowns at degree {found['degree']}"))
    labels = {"mean": "ρ(φ)", "asymptotic_variance": "asymptotic variance", "mean_of_u": "ρ(u)"}
    facts += [
        (label, measured(found[key], found[f"{key}_error"]))
        for key, label in labels.items()
        if found.get(key) is not None
    ]
    facts.append(("relative error of u", number(found["error_estimate"], 2)))
    if "points" in found:
        tables.append(_points_table(u.problem.parameters, found))
    if "errors" in found:
        row = [clipped(found["exact"]), *(number(each, 3) for each in found["errors"].values())]
        tables.append(Table("Relative errors", ["against", "L¹(ρ)", "L²(ρ)", "H¹(ρ)"], [row]))
    title = f"Poisson equation L u = φ{' − ρ(φ)' * u.is_centred} for φ = {clipped(u.observable.label)}"
    plot = (
        functions_plot("ρ and the solution u", u.approximation, ["u"])
        if boundary is None
        else Plot("The solution u", partial(_draw, u), _CAPTIONS[u.problem.dimension], (9.0, 3.8))
    )
    return Report(title, facts, tables, [*estimate_notes(u), *map(Note, found["notes"])], [plot])


def _points_table(names: tuple[str, ...], found: Mapping[str, Any]) -> Table:
    keys = "points", "u", "u_error", "gradient", "gradient_error"
    rows = [
        [
            *(number(x, 8) for x in point),
            measured(value, error),
            *(number(None) if x is None else measured(x, bar) for x, bar in zip(slopes, bars, strict=True)),
        ]
        for point, value, error, slopes, bars in zip(*(found[key][:_MOST_ROWS] for key in keys), strict=True)
    ]
    rest = len(found["points"]) - len(rows)
    columns = [*names, "u", *(f"∂u/∂{name}" for name in names)]
    return Table("Values", columns, rows, f"The JSON document has {rest} more." * (rest > 0))


_CAPTIONS = {
    1: "Over the mesh, as far as the solve resolves it.",
    2: "Over the mesh, as far as the solve resolves it. The contours are those of βF.",
    3: "Slices through the lowest point of βF. The contours are those of βF.",
}


def _draw(u: PoissonSolution, figure: Any) -> None:
    approximation, names, d = u.approximation, u.problem.parameters, u.problem.dimension
    frame, measure = approximation.frame, approximation.main.measure
    vertices, lowest = (
        frame.to_user(each)
        for each in (approximation.cells.vertices, measure.space.points[measure.levels.argmin()])
    )
    lines = np.linspace(vertices.min(axis=0), vertices.max(axis=0), _PIXELS[d]).T
    if d == 1:
        axes, values = figure.subplots(), u.shown(lines.T).values
        axes.plot(lines[0], values)
        axes.set(xlabel=names[0], ylabel="u", yscale="log" if _is_wide(values) else "linear")
        return
    pairs = list(combinations(range(d), 2))
    for axes, (i, j) in zip(figure.subplots(1, len(pairs), squeeze=False)[0], pairs, strict=True):
        across, up, points = plane_through(lowest, (i, j), lines[[i, j]])
        values = u.shown(points).values
        levels = np.where(
            np.isnan(values), np.nan, approximation.levels(frame.to_local(points), strict=False)
        )
        # Only on a line is a tiny committor known to its own digits.
        is_log = _is_wide(values) and np.nanmax(values) > _WIDE
        extent = lines[i, 0], lines[i, -1], lines[j, 0], lines[j, -1]
        image = axes.imshow(
            values.reshape(up.shape),
            extent=extent,
            origin="lower",
            aspect="auto",
            norm="log" if is_log else None,
        )
        if np.nanmax(levels, initial=0.0) > 0.5:
            axes.contour(across, up, levels.reshape(up.shape), 8, colors="white", linewidths=0.4)
        axes.set(xlabel=names[i], ylabel=names[j], title="u")
        figure.colorbar(image, ax=axes, pad=0.02)


def _is_wide(values: Any) -> bool:
    known = values[np.isfinite(values)]
    return bool(len(known)) and (known > 0).mean() > 0.9 and known.max() > _WIDE * np.quantile(known, 0.1)
