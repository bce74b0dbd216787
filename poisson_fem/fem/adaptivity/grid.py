"""The first mesh: the cells of a graded tensor grid that a flood from the wells reaches below the cut.

The grid grows outwards as the flood arrives, so the domain comes from U itself and not from a Hessian.
"""

from dataclasses import replace

import numpy as np

from poisson_fem.arrays import Flags, Floats, Integers, product_grid
from poisson_fem.errors import ROUNDER, SAMPLE, LimitError
from poisson_fem.fem.adaptivity.channels import depths
from poisson_fem.fem.adaptivity.region import SAMPLE_DEGREE, Region
from poisson_fem.fem.elements.quadrature import lobatto_points
from poisson_fem.fem.mesh.cells import Cells, box_corners
from poisson_fem.fem.mesh.nested import NestedCells
from poisson_fem.fem.mesh.refinement import fitted

_MOST_GRID_CELLS = 4_000_000
_MOST_CELLS = {1: 20_000, 2: 60_000, 3: 12_000}
_MOST_HALVINGS = 60
_FEW_CELLS = {1: 20_000, 2: 400, 3: 600}
_FEW_TREES = 250
_WHOLE_CELLS = 1000  # beyond which a region that may be narrowed to its channels is
_FLOOD_PER_CHANNEL = 6  # cells that may be searched for each that is kept


def narrowed(region: Region) -> Region:
    """To its channels, if it may be and would else take many cells."""
    if region.bulk is None or region.is_channelled:
        return region
    is_small = _Grid(region, np.eye(region.wells.shape[1]), _WHOLE_CELLS).settle()
    return replace(region, is_channelled=not is_small)


def first_grid(region: Region) -> Cells:
    """On the Hessian's axes. A curved valley may run far better along the user's, or along its own."""
    dimension = region.wells.shape[1]
    choices = [np.eye(dimension)]
    for most_cells in (_FEW_CELLS[dimension], _MOST_CELLS[dimension] // 8, _MOST_CELLS[dimension]):
        finished = []
        for axes in choices:
            grid = _Grid(region, axes, most_cells)
            if grid.settle():
                finished.append(grid.cells())
                most_cells = len(finished[-1])
            elif len(choices) == 1:
                users = region.levels.frame.dual.T
                others = (users / np.linalg.norm(users, axis=0), grid.principal_axes())
                choices += [other for other in others if abs(other).max(axis=0).min() < 1 - 1e-9]
        if finished:
            return min(finished, key=len)
    raise grid.failure()


def grid_along(region: Region, axes: Floats, most_cells: int) -> Cells | None:
    """On the given axes, which may be skew, unless that takes too many cells."""
    grid = _Grid(region, axes, most_cells)
    return grid.cells() if grid.settle() else None


def nested_grid(cells: Cells, region: Region) -> Cells:
    """What a first grid covers, in a few large boxes that are halved only where they are too steep."""
    points = cells.mapped(cells.element(SAMPLE_DEGREE[cells.dimension]).nodes).reshape(-1, cells.dimension)
    levels = region.levels(points, strict=False)
    points, levels = points[levels < region.cut + 2], levels[levels < region.cut + 2]
    steps = (
        3
        * cells.jacobians[0]
        / np.linalg.norm(cells.jacobians[0] / region.levels.frame.widths[:, None], axis=0)
    )
    places = np.floor((points - region.wells[0]) @ np.linalg.inv(steps).T + 1e-9).astype(np.int64)
    while len(places := np.unique(places, axis=0)) > _FEW_TREES:
        places, steps = places // 2, 2 * steps
    corners = (places[:, None] + box_corners(cells.dimension)).reshape(-1, cells.dimension)
    used, numbers = np.unique(corners, axis=0, return_inverse=True)
    base = Cells(region.wells[0] + used @ steps.T, numbers.reshape(len(places), -1))
    # As wells, the grid's samples keep a valley that it found from hiding again.
    wells, well_levels = np.vstack([region.wells, points]), np.append(region.well_levels, levels)
    return fitted(NestedCells(base), replace(region, wells=wells, well_levels=well_levels))


class _Grid:
    """Per grid cell: the lowest level (NaN until sampled), and the axes along which it is too steep."""

    def __init__(self, region: Region, axes: Floats, most_cells: int) -> None:
        self.region, self.axes, self.most_cells = region, axes, most_cells
        self.dimension = len(axes)
        self.wells = region.wells @ np.linalg.inv(axes).T
        widths = 1 / np.linalg.norm(axes / region.levels.frame.widths[:, None], axis=0)
        self.lines = [
            _first_line(wells, 3 * width) for wells, width in zip(self.wells.T, widths, strict=True)
        ]
        shape = tuple(len(line) - 1 for line in self.lines)
        self.lowest = np.full(shape, np.nan)
        self.steep = np.zeros((*shape, self.dimension), bool)
        self.rises = np.zeros(self.steep.shape)
        self.aside = np.empty(0, bool)  # for each reached cell, whether it is in no well or channel
        self.undefined_at: Floats | None = None
        self.reference = product_grid([lobatto_points(SAMPLE_DEGREE[self.dimension])] * self.dimension)
        self.neighbours = product_grid([np.arange(-1, 2)] * self.dimension)

    @property
    def reached(self) -> Flags:
        return self.lowest < self.region.cut

    def settle(self) -> bool:
        """Flood and halve in turn. False if that takes too many cells."""
        for _ in range(_MOST_HALVINGS):
            if not self._flood():
                return False
            if self.region.is_channelled and not self.steep.any():
                self._follow_channels()
                if np.count_nonzero(~self.aside) > self.most_cells:
                    return False
            if not self._halve_steep_slabs():
                return True
        return False

    def _follow_channels(self) -> None:
        region, reached = self.region, self.reached
        spans = [np.diff(line) for line in self.lines]
        off_channel, heights = depths(self.lowest, reached, spans, self._well_indices())
        self.aside = (off_channel > region.cut - region.pass_level) & (heights > region.covered)
        steep = region.too_steep_for_channels(self.rises[reached], off_channel, heights)
        self.steep[reached] = steep & ~self.aside[:, None]

    def principal_axes(self) -> Floats:
        indices = np.argwhere(self.reached)
        centres = self._position(indices) @ self.axes.T
        return np.linalg.eigh(np.atleast_2d(np.cov(centres.T, bias=True)))[1]

    def _flood(self) -> bool:
        """Sample every neighbour of a reached cell, until none is left."""
        self._sample(self._well_indices())
        front, count = np.argwhere(self.reached), 0
        most = self.most_cells * (_FLOOD_PER_CHANNEL if self.region.is_channelled else 1)
        while len(front):
            count += len(front)
            if count > most or self.lowest.size > _MOST_GRID_CELLS:
                return False
            if (front == 0).any() or (front + 1 == self.lowest.shape).any():
                front += [before for before, _ in self._extend()]
            front = self._sample((front[:, None] + self.neighbours).reshape(-1, self.dimension))
        return True

    def _halve_steep_slabs(self) -> bool:
        if not self.steep.any():
            return False
        indices = np.argwhere(self.steep)
        stale = np.zeros_like(self.reached)
        for axis, line in enumerate(self.lines):
            slabs = np.unique(indices[indices[:, -1] == axis, axis])
            copies = 1 + np.isin(np.arange(len(line) - 1), slabs)
            self.lines[axis] = np.insert(line, slabs + 1, (line[slabs] + line[slabs + 1]) / 2)
            np.moveaxis(stale, axis, 0)[slabs] = True
            stale, self.lowest = np.repeat(stale, copies, axis), np.repeat(self.lowest, copies, axis)
            self.rises = np.repeat(self.rises, copies, axis)
        again = np.argwhere(stale & self.reached)
        self.lowest[stale] = np.nan
        self.steep = np.zeros((*stale.shape, self.dimension), bool)
        self.undefined_at = None
        self._sample(again)
        return True

    def cells(self) -> Cells:
        kept = ~self.aside if self.region.is_channelled else slice(None)
        corners = np.argwhere(self.reached)[kept, None] + box_corners(self.dimension)
        shape = [len(line) for line in self.lines]
        used, numbers = np.unique(np.ravel_multi_index(tuple(corners.T), shape).T, return_inverse=True)
        vertices = self._position(np.column_stack(np.unravel_index(used, shape)))
        return Cells(vertices @ self.axes.T, numbers.reshape(corners.shape[:2]))

    def failure(self) -> Exception:
        if self.undefined_at is not None:
            return self.region.levels.undefined_at(self.undefined_at)
        return LimitError(
            f"The region where βF is within {self.region.cut:.0f} of its minimum is too long and thin to "
            f"mesh with {_MOST_CELLS[self.dimension]:,} cells.",
            remedies=[ROUNDER, SAMPLE],
        )

    def _position(self, indices: Integers) -> Floats:
        return np.column_stack([line[index] for line, index in zip(self.lines, indices.T, strict=True)])

    def _well_indices(self) -> Integers:
        pairs = zip(self.lines, self.wells.T, strict=True)
        return np.column_stack([np.searchsorted(line, wells, side="right") - 1 for line, wells in pairs])

    def _sample(self, indices: Integers) -> Integers:
        """Sample those of the cells that are new, and return those of them that the flood reaches."""
        shape = self.lowest.shape
        flat = np.ravel_multi_index(tuple(indices.T), shape)
        flat = np.unique(flat[np.isnan(self.lowest.flat[flat])])
        if not len(flat):
            return indices[:0]
        indices = np.column_stack(np.unravel_index(flat, shape))
        low, high = self._position(indices), self._position(indices + 1)
        points = (low[:, None] + self.reference * (high - low)[:, None]) @ self.axes.T
        samples = self.region.levels(points, strict=False)
        wells = np.ravel_multi_index(tuple(self._well_indices().T), shape)
        lowest = self.region.lowest_levels(
            samples, np.where(np.isin(wells, flat), np.searchsorted(flat, wells), -1)
        )
        per_axis = (SAMPLE_DEGREE[self.dimension] + 1,) * self.dimension
        self.lowest[tuple(indices.T)] = lowest
        self.steep[tuple(indices.T)] = self.region.too_steep(samples.reshape(-1, *per_axis), lowest)
        if self.region.is_channelled:
            self.rises[tuple(indices.T)] = self.region.rises(samples.reshape(-1, *per_axis))
        undefined = np.isnan(samples) & (lowest < self.region.cut)[:, None]
        if undefined.any():
            self.undefined_at = points[undefined][0]
        return indices[lowest < self.region.cut]

    def _extend(self) -> list[tuple[int, int]]:
        """Keep a layer of cells beyond the flood. Where U is still flat, the next layer is twice as wide."""
        padding = []
        for axis, line in enumerate(self.lines):
            slabs = np.fmin.reduce(np.moveaxis(self.lowest, axis, 0).reshape(len(line) - 1, -1), axis=1)
            new = []
            for end, inner in ((0, 1), (-1, -2)):
                growth = 2 if len(slabs) > 3 and slabs[end] - slabs[inner] < 4 else 1
                new.append(
                    [line[end] + growth * (line[end] - line[inner])] * int(slabs[end] < self.region.cut)
                )
            self.lines[axis] = np.concatenate([new[0], line, new[1]])
            padding.append((len(new[0]), len(new[1])))
        if np.any(padding):
            self.lowest = np.pad(self.lowest, padding, constant_values=np.nan)
            self.steep, self.rises = (np.pad(each, [*padding, (0, 0)]) for each in (self.steep, self.rises))
        return padding


def _first_line(wells: Floats, step: float) -> Floats:
    """Equal steps through the lowest well, or a few longer ones if other wells are far away."""
    step = max(step, float(np.ptp(wells)) / 16)
    steps = (wells - wells[0]) / step
    return wells[0] + step * np.arange(np.floor(steps.min() - 0.5), np.ceil(steps.max() + 0.5) + 1)
