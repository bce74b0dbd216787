"""The merge tree of the wells, as the mesh sees it.

A function that is constant in each well has an energy of order e^(−barrier), which the rounding errors of
the wells' own entries would swamp. So each well has a pinned unknown, and each merge has an indicator of
its shallower basin, whose gradient is exactly zero wherever it is constant.
"""

import numpy as np

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.compiled import kernel
from poisson_fem.fem.elements.measure import Measure
from poisson_fem.fem.elements.space import Field

# A shallower basin loses under two digits to rounding, and needs no indicator.
_DEPTH = 4.0


def pins_and_indicators(measure: Measure, held: Integers | None = None) -> tuple[Integers, list[Field]]:
    """The deepest well's pin comes first, and has no indicator. Any `held` unknowns take its place."""
    space, levels, corners = measure.space, measure.cell_levels, measure.space.unknowns.links
    if held is not None:
        levels, corners = _grounded(levels, corners, np.isin(space.dofs, held).sum(axis=1) > 0)
    order = np.argsort(levels, kind="stable")
    parents, merged_at = _flood(order, corners)
    bottoms = np.flatnonzero(levels[merged_at] - levels > _DEPTH)
    indicators = []
    for bottom in bottoms:
        vector = np.zeros(space.unknowns.size)
        flooded = order[: np.argmax(order == merged_at[bottom])]
        vector[space.unknowns.ones(flooded[_descends(parents, order, bottom)[flooded]])] = 1
        indicators.append(space.field(vector))
    cells = np.concatenate([order[:1], bottoms]) if held is None else bottoms
    lowest_points = measure.levels[cells].argmin(axis=1)
    pins = space.unknowns.nearest(cells, lowest_points)
    return pins if held is None else np.concatenate([held, pins]), indicators


def spill_levels(levels: Floats, corners: Integers, is_drain: Flags) -> Floats:
    """For each cell, the level to which its basin fills before it runs into a cell that `is_drain`."""
    levels, corners = _grounded(levels, corners, is_drain)
    order = np.argsort(levels, kind="stable")
    parents, merged_at = _flood(order, corners)
    spills = levels[merged_at]
    while (parents[parents] != parents).any():
        spills, parents = np.maximum(spills, spills[parents]), parents[parents]
    return spills[:-1]


def _grounded(levels: Floats, corners: Integers, is_drain: Flags) -> tuple[Floats, Integers]:
    """With one more cell, below all others, that shares a vertex with each drain."""
    ground = corners.max() + 1
    corners = np.column_stack([corners, np.where(is_drain, ground, corners[:, 0])])
    return np.append(levels, levels.min() - 1), np.vstack([corners, np.full(corners.shape[1], ground)])


def basin_bottoms(levels: Floats, corners: Integers) -> Integers:
    """The lowest of the cells with these levels, and the lowest of each other basin."""
    order = np.argsort(levels, kind="stable")
    merged_at = _flood(order, np.ascontiguousarray(corners))[1]
    return np.append(order[0], np.flatnonzero(levels[merged_at] - levels > _DEPTH))


@kernel()
def _flood(order: Integers, corners: Integers) -> tuple[Integers, Integers]:
    """Add cells from the lowest up. Returns the bottom of the basin that took each in, and at which cell."""
    count = len(order)
    parents, roots, merged_at = np.arange(count), np.arange(count), np.arange(count)
    turn = np.empty(count, np.int64)
    holder = np.full(corners.max() + 1, -1, np.int64)
    for position, cell in enumerate(order):
        turn[cell], ours = position, cell
        for vertex in corners[cell]:
            theirs = holder[vertex]
            holder[vertex] = cell
            if theirs < 0:
                continue
            while roots[theirs] != theirs:
                roots[theirs] = roots[roots[theirs]]
                theirs = roots[theirs]
            if theirs != ours:
                ours, higher = (ours, theirs) if turn[ours] < turn[theirs] else (theirs, ours)
                parents[higher] = roots[higher] = ours
                merged_at[higher] = cell
    return parents, merged_at


@kernel()
def _descends(parents: Integers, order: Integers, bottom: int) -> Flags:
    below = np.zeros(len(order), np.bool_)
    for cell in order:
        below[cell] = cell == bottom or below[parents[cell]]
    return below
