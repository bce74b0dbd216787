"""A mesh study's tables and plots."""

from functools import partial
from typing import Any

import numpy as np

from poisson_fem.rendering.description import Note, Plot, Report, Table
from poisson_fem.rendering.text import clipped, mu, number, problem_facts
from poisson_fem.result import attributes
from poisson_fem.studies.mesh.orders import Sweep
from poisson_fem.studies.mesh.study import MeshStudy
from poisson_fem.studies.poisson.report import boundary_fact

_NORMS = {"L1": "L¹", "L2": "L²", "H1": "H¹"}
_MARKERS = "osD^vP*X"
_AT_FLOOR = "at the floor that rounding, truncation or the reference sets"
_REMARKS = {
    "pre-asymptotic": "the slope is still changing on the finest meshes, so it is not yet the order.",
    "unresolved": "too few errors stand above their floor. Lower the degree, or start from a coarser mesh.",
    "exact": "μ_k lies in the space, or as good as, so there is no order to see.",
    "faster": "the prediction is the worst case. From μ₃ on, the term that sets it is often small or absent.",
    "slower": "μ_k is not smooth, as in the corners of a mesh that ends near the mass, or `exact` is wrong.",
}
_REMARKS_ON_U = {
    "exact": "u lies in the space, or as good as, so there is no order to see.",
    "faster": "the meshes may not be similar, or the term that sets the order may be absent.",
    "slower": "u is not smooth, as at a corner or the end of a part, or the meshes' domains differ, or "
    "`exact` is wrong.",
}


def _name(study: MeshStudy, k: int) -> str:
    return "u" if study.right_side else mu(k)


def _size(size: float) -> str:
    return "1" if size == 1 else f"1/{1 / size:.3g}"


def describe(study: MeshStudy) -> Report:
    references = [f"{_name(study, k)} = {clipped(label)}" for k, label in enumerate(study.exact) if label]
    if None in study.exact[1:]:
        references.append(f"{'else ' * bool(references)}a solve of degree {study.reference_degree}")
    facts = [
        ("first mesh", f"{study.by_size.cells[0]:,} {study.cell_type}, degree {study.degree}"),
        *([("right side", clipped(study.right_side))] if study.right_side else []),
        ("domain", f"βF up to {study.boundary_level:.0f} above its minimum")
        if study.boundary is None
        else boundary_fact(study.boundary),
        ("reference", "; ".join(references)),
    ]
    sweeps = [
        ("cell size", study.by_size, "h/h₀", _size),
        ("degree", study.by_degree, "degree", str),
        ("truncation level", study.by_level, "level", "{:.1f}".format),
    ]
    tables = [_orders_table(study)]
    tables += [_errors_table(study, *sweep) for sweep in sweeps if len(sweep[1].values)]
    plots = [
        Plot(
            "Error against cell size",
            partial(_draw_sizes, study),
            f"Degree {study.degree}. Dashed lines have the predicted slopes. Hollow points are {_AT_FLOOR}.",
        ),
        Plot(
            "Error against degree",
            partial(_draw_decay, study, study.by_degree, "degree"),
            "On the first mesh. For a smooth solution the error falls at least exponentially.",
        ),
    ]
    if len(study.by_level.values):
        plots.append(
            Plot(
                "Error against truncation level",
                partial(_draw_decay, study, study.by_level, "βF on the boundary, above its minimum"),
                "Beyond the boundary it counts as zero. Dashed lines fall as exp(−level) and exp(−level/2).",
            )
        )
    return Report("Mesh study", [*problem_facts(study.problem), *facts], tables, _notes(study), plots)


def _notes(study: MeshStudy) -> list[Note]:
    notes = [
        Note(
            f"The exact {_name(study, k)} that was given is far from a converged solve. Check its formula.",
            warning=True,
        )
        for k in study.doubted
    ]
    notes += [
        Note(
            f"At degree {study.degree}, {_name(study, k)} need not converge at all. "
            f"Raise the degree to {k - 1}.",
            True,
        )
        for k in np.flatnonzero(study.predicted["L2"] == 0).tolist()
    ]
    seen = {verdict for verdicts in study.verdicts.values() for verdict in verdicts}
    remarks = _REMARKS | (_REMARKS_ON_U if study.right_side else {})
    return notes + [Note(f"{key.capitalize()}: {text}") for key, text in remarks.items() if key in seen]


def _orders_table(study: MeshStudy) -> Table:
    rates, predicted, verdicts = study.rates, study.predicted, study.verdicts
    gains, decays = study.degree_gains, study.level_rates
    rows = [
        [
            f"{_name(study, k)} in {name}",
            _fixed(rates[norm][k]),
            number(predicted[norm][k]),
            verdicts[norm][k],
            number(gains[norm][k], 3),
            _fixed(decays[norm][k]),
        ]
        for k in range(1, study.order + 1)
        for norm, name in _NORMS.items()
    ]
    return Table(
        "Observed orders",
        ["error of", "order in h", "predicted", "verdict", "gain per degree", "decay per level"],
        rows,
        "Each is fitted to the last three errors above their floor.",
    )


def _fixed(value: float) -> str:
    return number(None) if np.isnan(value) else f"{round(value, 2) + 0.0:.2f}"


def _errors_table(study: MeshStudy, against: str, sweep: Sweep, heading: str, written: Any) -> Table:
    """One block of rows for each μ_k, so that the table stays narrow at any order."""

    def entry(norm: str, row: int, k: int) -> str:
        error = f"{sweep.errors[norm][row, k]:.2e}"
        return error if sweep.above_floor(norm)[row, k] else f"({error})"

    rows = [
        [
            "" if row else _name(study, k),
            written(value),
            f"{sweep.cells[row]:,}",
            f"{sweep.unknowns[row]:,}",
            *(entry(norm, row, k) for norm in _NORMS),
        ]
        for k in range(1, study.order + 1)
        for row, value in enumerate(sweep.values)
    ]
    is_floored = not all(sweep.above_floor(norm)[:, 1:].all() for norm in _NORMS)
    return Table(
        f"Relative error against {against}",
        ["term", heading, "cells", "unknowns", *(f"{name}(ρ)" for name in _NORMS.values())],
        rows,
        f"An error in brackets is {_AT_FLOOR}, and is left out of the fit." if is_floored else "",
    )


def _panels(study: MeshStudy, sweep: Sweep, label: str, figure: Any) -> dict[str, Any]:
    """One panel for each norm, with a line for each μ_k."""
    panels = dict(zip(_NORMS, figure.subplots(1, len(_NORMS), sharey=True), strict=True))
    for norm, axes in panels.items():
        for k in range(1, study.order + 1):
            errors, is_above = sweep.errors[norm][:, k].clip(1e-17), sweep.above_floor(norm)[:, k]
            style = {"color": f"C{k - 1}", "marker": _MARKERS[k - 1], "markersize": 4}
            axes.plot(sweep.values, np.where(is_above, errors, np.nan), label=_name(study, k), **style)
            axes.plot(sweep.values[~is_above], errors[~is_above], ls="", markerfacecolor="white", **style)
        axes.set(yscale="log", xlabel=label, title=f"{_NORMS[norm]}(ρ)")
        axes.grid(color="0.92", linewidth=0.6)
    panels["L1"].set_ylabel("relative error")
    return panels


def _draw_sizes(study: MeshStudy, figure: Any) -> None:
    sweep = study.by_size
    for norm, axes in _panels(study, sweep, "cell size h/h₀", figure).items():
        labels = []
        for k in range(1, study.order + 1):
            fit, predicted = sweep.fit(norm, k), study.predicted[norm][k]
            observed = _fixed(fit.slope) if fit.is_resolved else study.verdicts[norm][k]
            labels.append(f"{_name(study, k)}: {observed} ({predicted:.0f})")
            if fit.is_resolved:
                sizes = fit.sizes[fit.used][-1] * np.array([1.0, min(4, 1 / fit.sizes[fit.used][-1])])
                guide = 0.5 * fit.errors[fit.used][-1] * (sizes / sizes[0]) ** predicted
                axes.plot(sizes, guide, "--", color=f"C{k - 1}", linewidth=0.8)
        axes.set_xscale("log")
        halvings = np.arange(0, np.log2(1 / sweep.values[-1]) + 0.01, 1 + (len(sweep.values) > 11))
        axes.set_xticks(0.5**halvings, [f"1/{2**n:.0f}" if n else "1" for n in halvings])
        axes.set_xticks([], minor=True)
        handles = axes.get_legend_handles_labels()[0]
        axes.legend(handles, labels, title="order (predicted)", loc="lower right", fontsize=8, handlelength=1)


def _draw_decay(study: MeshStudy, sweep: Sweep, label: str, figure: Any) -> None:
    panels = _panels(study, sweep, label, figure)
    panels["L1"].legend()
    for norm, axes in panels.items():
        axes.xaxis.get_major_locator().set_params(integer=True)
        if sweep is study.by_level:
            levels = np.linspace(sweep.values[0], sweep.values[-1])
            decay = np.exp((levels[0] - levels) / (1 if norm == "L1" else 2))
            guide = sweep.errors[norm][0, 1:].max() * 5 * decay
            axes.plot(levels[guide > 1e-15], guide[guide > 1e-15], "--", color="C7", linewidth=0.8)


def document(study: MeshStudy) -> dict[str, Any]:
    return {
        **attributes(study, "order", "degree", "cell_type", "rates", "predicted", "verdicts", "degree_gains"),
        **attributes(study, "level_rates", "exact", "doubted", "reference_degree"),
        **attributes(study, "boundary_level", "scales", "right_side", "boundary", "missed_orders"),
        **{
            name: vars(sweep) | {"above_floor": {norm: sweep.above_floor(norm) for norm in sweep.errors}}
            for name, sweep in attributes(study, "by_size", "by_degree", "by_level").items()
        },
    }
