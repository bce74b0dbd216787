"""Meshes on which no detail lies between the samples: conforming ones to solve on, and pieces to sum over."""

from collections.abc import Callable
from functools import partial

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.errors import SAMPLE, LimitError
from poisson_fem.fem.adaptivity.details import HiddenErrors, Inspection
from poisson_fem.fem.adaptivity.grid import grid_along, nested_grid
from poisson_fem.fem.adaptivity.region import Region
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.fem.mesh.refinement import as_simplices, fitted, halved_boxes, refined

# The share of tol that may stay hidden, and goes into the errors. Cells are dearer in more dimensions.
SPARED = {1: 1e-7, 2: 1e-2, 3: 1e-1}
_FEW_MORE = {1: 20_000, 2: 1500, 3: 2500}
_MOST_MORE = {1: 20_000, 2: 40_000, 3: 20_000}
_MOST_HALVINGS = 150
_FIRST = 1e-3  # cells that hide this share of what the worst one does are halved with it
_SHORTEST = 1e-13  # of an edge, relative to its coordinates


def resolving(
    cells: Cells, region: Region, degree: int, tol: float, *, is_free: bool
) -> tuple[Cells, HiddenErrors]:
    """A mesh that resolves the region's details, and what is left of them.

    It refines `cells`, unless it `is_free` to turn the grid so that the details run along it.
    """
    frame, d = region.levels.frame, cells.dimension
    levels, split = partial(region.levels, strict=False), partial(refined, widths=frame.widths)
    inspect, allowed = Inspection(region.details, levels, frame, degree, region.gentle_level), SPARED[d] * tol
    hidden = inspect(cells)
    if hidden.total <= allowed:
        return cells, hidden
    most = len(cells) + _FEW_MORE[d]
    finer, left = _halved(cells, inspect, split, allowed, most)
    if (
        left.total > allowed
        and is_free
        and d > 1
        and (turned := grid_along(region, left.axes(frame.widths), most))
    ):
        finer, left = _halved(turned, inspect, split, allowed, most)
    if left.total > allowed:
        # Boxes cannot follow them. Simplices can, and leave what the samples show to the error estimate.
        if hidden.unseen.sum() <= allowed:
            return cells, hidden
        most = len(cells) + _MOST_MORE[d]
        finer, left = _halved(
            as_simplices(cells), lambda each: inspect(each).leniently(), split, allowed, most
        )
    if left.total > tol / 2:
        raise too_narrow(left, finer, region.levels.describe)
    return fitted(finer, region), left


def resolving_nested(
    grid: Cells, region: Region, degree: int, tol: float, most: int
) -> tuple[Cells, HiddenErrors] | None:
    """The same in nested boxes, if no more than `most` will do."""
    frame, cells = region.levels.frame, nested_grid(grid, region)
    if len(cells) > most or cells.pieces.any():
        return None
    inspect = Inspection(
        region.details, partial(region.levels, strict=False), frame, degree, region.gentle_level
    )
    allowed = SPARED[cells.dimension] * tol
    cells, left = _halved(cells, inspect, partial(refined, widths=frame.widths), allowed, most)
    return (cells, left) if left.total <= allowed else None


def too_narrow(
    hidden: HiddenErrors, cells: Cells, describe: Callable[[Floats], str], field: str | None = None
) -> LimitError:
    where = cells.vertices[cells.corners[hidden.shares.sum(axis=1).argmax()]].mean(axis=0)
    return LimitError(
        f"{hidden.name} has a bump, step or pole near {describe(where)} that is too narrow: "
        f"{len(cells):,} cells do not resolve it.",
        field,
        ["make it wider", SAMPLE],
    )


def pieces(cells: Cells, inspect: Inspection, allowed: float, more: int) -> tuple[Cells, HiddenErrors]:
    """Parts of the cells, at most so many `more`, which need not meet face to face; and what they hide."""

    split = partial(refined, widths=inspect.frame.widths) if cells.are_simplices else halved_boxes
    return _halved(cells, inspect, split, allowed, len(cells) + more)


def _halved(
    cells: Cells,
    inspect: Callable[[Cells], HiddenErrors],
    split: Callable[[Cells, Flags], Cells],
    allowed: float,
    most: int,
) -> tuple[Cells, HiddenErrors]:
    """The worst cells first, until no more than `allowed` is hidden or there would be too many."""
    hidden = inspect(cells)
    for _ in range(_MOST_HALVINGS):
        if hidden.total <= allowed:
            break
        shares = hidden.shares.max(axis=1, keepdims=True)
        is_long = abs(cells.jacobians).max(axis=1) > _SHORTEST * abs(cells.origins).max(axis=1, keepdims=True)
        least = max(allowed / (2 * np.count_nonzero(hidden.shares)), _FIRST * shares.max())
        marked = (shares >= least) & (hidden.shares > 0) & is_long
        if not marked.any():
            break
        finer = split(cells, marked.any(axis=1, keepdims=True) if cells.are_simplices else marked)
        if len(finer) > most:
            break
        cells, hidden = finer, inspect(finer)
    return cells, hidden
