"""The tables of a problem's check, and a picture of its landscape."""

import math
from dataclasses import asdict
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import Floats, plane_through
from poisson_fem.expansion.potential import LossPotential
from poisson_fem.landscape.potential import Frame
from poisson_fem.rendering.description import Note, Plot, Report, Table
from poisson_fem.rendering.text import clipped, measured, number, on_scale, problem_facts
from poisson_fem.samplers.metric import PLAIN
from poisson_fem.studies.check import many_report
from poisson_fem.studies.check.check import Check
from poisson_fem.studies.check.constants import FAR, LEVEL

_MOST_ROWS = 20
_DEEP = 10.0  # a barrier, in βF
_THIN = 10.0  # the ratio of widths past which a picture is turned to the principal axes


def describe(check: Check) -> Report:
    problem, gap, error = check.problem, check.spectral_gap, check.spectral_gap_error
    facts = [
        *problem_facts(problem),
        ("spectral gap", measured(gap, error) if gap and error else number(gap)),
        ("stability limit", f"η = {number(check.stability_limit)}: {check.stability_reason}"),
    ]
    notes = [Note(text) for text in check.notes]
    if gap:
        notes.append(Note(f"A chain forgets its start over some multiples of {1 / gap:.3g}/η steps."))
    if check.barriers is None or check.constants is None:
        return many_report.described(check, facts, notes)
    if (walls := check.barriers[check.masses[1:] > 1e-3]).max(initial=0) > _DEEP:
        text = f"A barrier of {number(walls.max(), 3)} in βF parts the wells. Chains will seldom cross it."
        notes.append(Note(text, warning=True))
    caption = "Modes are dots, numbered as in the table, and passes are crosses."
    caption += " The axes are on the chain's scale." * bool(problem.parameter_space.bounded)
    caption += " Slices go through the lowest mode." * (problem.dimension == 3)
    size = (9.5, 3.0) if problem.dimension == 3 else (6.5, 4.0)
    plot = Plot("The landscape", partial(_landscape, check), caption, size)
    return Report("Check", facts, [_modes_table(check), _constants_table(check)], notes, [plot])


def _modes_table(check: Check) -> Table:
    names = [clipped(name, 20) for name in check.problem.parameters]
    frame = landscape_of(check.problem).frame
    space = check.problem.parameter_space
    spreads = np.linalg.norm(frame.axes * frame.widths, axis=1) * abs(space.slopes(frame.origin))
    assert check.barriers is not None
    barriers = [None, *check.barriers]
    rows = [
        [
            str(k + 1),
            *(on_scale(x, spread, 4) for x, spread in zip(mode, spreads, strict=True)),
            number(round(check.levels[k], 9)),
            number(check.masses[k], 2),
            number(barriers[k]),
            ", ".join(map(number, check.curvatures[k])),
        ]
        for k, mode in enumerate(check.modes[:_MOST_ROWS])
    ]
    caption = "Levels are in βF, and so is the barrier on the way to a deeper well. Curvatures are of F."
    caption += f" The modes are those of the density of {space.scale_note}." * bool(space.bounded)
    if len(check.modes) > _MOST_ROWS:
        caption += f" The lowest {_MOST_ROWS} of {len(check.modes)} modes."
    return Table("Modes", ["mode", *names, "level", "mass", "barrier", "curvatures"], rows, caption)


def _constants_table(check: Check) -> Table:
    rows = [
        [where, *(number(value, 3) for value in (each.M, each.b, each.m, each.step_bound))]
        for where, each in (("local to the domain", check.constants), ("far beyond it", check.far_constants))
        if each
    ]
    return Table(
        "The paper's Assumptions 2.1 and 2.2",
        ["", "M", "b", "m", "2m/M²"],
        rows,
        f"For every row, ‖∇²f‖ ≤ M and x·∇f ≥ m|x|² − b: sampled where βF is within {LEVEL:g} of its "
        f"minimum, and along rays {FAR:,.0f} times as long, which can miss a larger M or b, or a smaller m. "
        "The theorems ask for η < 2m/M², which is far from necessary.",
    )


def _landscape(check: Check, figure: Any) -> None:
    assert check.barriers is not None and check.saddles is not None
    problem, landscape = check.problem, landscape_of(check.problem)
    frame, names = landscape.frame.in_metric(PLAIN), list(problem.parameter_space.labels)
    if frame.widths.max() > _THIN * frame.widths.min() and abs(frame.axes).max(axis=0).min() < 1:
        names = ["along (" + ", ".join(f"{x:.3g}" for x in axis) + ")" for axis in frame.axes.T]
    else:
        frame = Frame.identity(problem.dimension)
    shown = check.levels < LEVEL
    passes = (check.levels[1:] + check.barriers)[shown[1:]]
    top = 4 * math.ceil(max(1.3 * passes[passes < np.inf].max(initial=0), check.levels[shown].max() + 7) / 4)
    low, high = landscape.extent(top, frame)
    potential = LossPotential(problem, landscape.frame, 1e-3)

    def levels(local: Floats) -> Floats:
        return potential(landscape.frame.to_local(frame.to_user(local))) - landscape.minimum

    modes, saddles = (
        frame.to_local(problem.parameter_space.unconstrain(each))
        for each in (check.modes[shown], check.saddles[shown[1:]])
    )
    if problem.dimension == 1:
        axes, x = figure.subplots(), np.union1d(np.linspace(low, high, 1000), modes)
        axes.plot(x, levels(x[:, None]))
        axes.set(xlabel=names[0], ylabel="βF − its minimum", ylim=(-0.04 * top, top))
        _marks(axes, np.column_stack([modes, check.levels[shown]]), np.column_stack([saddles, passes]))
        return
    pairs = [list(pair) for pair in combinations(range(problem.dimension), 2)]
    for axes, pair in zip(figure.subplots(1, len(pairs), squeeze=False)[0], pairs, strict=True):
        across, up, points = plane_through(modes[0], pair, np.linspace(low, high, 121).T[pair])
        heights = np.fmin(levels(points), 2 * top).reshape(across.shape).clip(0)
        image = axes.contourf(across, up, heights, np.linspace(0, top, 17), cmap="Blues_r", alpha=0.8)
        axes.set(xlabel=names[pair[0]], ylabel=names[pair[1]])
        axes.locator_params(nbins=5)
        _marks(axes, modes[:, pair], saddles[:, pair])
    figure.colorbar(image, ax=figure.axes, label="βF − its minimum", format="{x:.3g}")


def _marks(axes: Any, modes: Floats, saddles: Floats) -> None:
    axes.plot(*modes.T, "o", color="C1", markersize=5)
    axes.plot(*saddles.T, "x", color="C1")
    for k, mode in enumerate(modes[:_MOST_ROWS]):
        axes.annotate(
            str(k + 1), mode, (0, 6), textcoords="offset points", ha="center", color="C1", weight="bold"
        )


def document(check: Check) -> dict[str, Any]:
    found = {name: value for name, value in vars(check).items() if name != "problem"}
    for name in ("constants", "far_constants"):
        found[name] = found[name] and asdict(found[name]) | {"step_bound": found[name].step_bound}
    return found
