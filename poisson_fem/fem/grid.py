"""The first mesh: the cells of a graded tensor grid that a flood from the wells reaches below the cut.

The grid grows outwards as the flood arrives, so the domain comes from U itself and not from a Hessian.
"""

import numpy as np

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.errors import LimitError
from poisson_fem.fem.cells import Cells, box_corners
from poisson_fem.fem.quadrature import lobatto_points, product_grid
from poisson_fem.fem.region import SAMPLE_DEGREE, Region

_MOST_GRID_CELLS = 4_000_000
_MOST_CELLS = {1: 20_000, 2: 60_000, 3: 12_000}
_MOST_HALVINGS = 60


def first_grid(region: Region) -> Cells:
    grid = _Grid(region)
    for _ in range(_MOST_HALVINGS):
        grid.flood()
        if not grid.halve_steep_slabs():
            return grid.cells()
    raise grid.failure()


class _Grid:
    """Per grid cell: the lowest level (NaN until sampled), the steep axes, and whether the flood is there."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.dimension = region.wells.shape[1]
        widths = region.levels.frame.widths
        self.lines = [
            _first_line(wells, 3 * width) for wells, width in zip(region.wells.T, widths, strict=True)
        ]
        shape = tuple(len(line) - 1 for line in self.lines)
        self.lowest = np.full(shape, np.nan)
        self.steep = np.zeros((*shape, self.dimension), bool)
        self.undefined_at: Floats | None = None
        self.reference = product_grid([lobatto_points(SAMPLE_DEGREE[self.dimension])] * self.dimension)
        self.neighbours = product_grid([np.arange(-1, 2)] * self.dimension)

    @property
    def reached(self) -> Flags:
        return self.lowest < self.region.cut

    def flood(self) -> None:
        """Sample every neighbour of a reached cell, until none is left."""
        self._sample(self._well_indices())
        while True:
            self._extend()
            indices = np.argwhere(self.reached)
            if len(indices) > _MOST_CELLS[self.dimension] or self.lowest.size > _MOST_GRID_CELLS:
                raise self.failure()
            if not self._sample((indices[:, None] + self.neighbours).reshape(-1, self.dimension)):
                return

    def halve_steep_slabs(self) -> bool:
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
        again = np.argwhere(stale & self.reached)
        self.lowest[stale] = np.nan
        self.steep = np.zeros((*stale.shape, self.dimension), bool)
        self.undefined_at = None
        self._sample(again)
        return True

    def cells(self) -> Cells:
        corners = np.argwhere(self.reached)[:, None] + box_corners(self.dimension)
        shape = [len(line) for line in self.lines]
        used, numbers = np.unique(np.ravel_multi_index(tuple(corners.T), shape).T, return_inverse=True)
        return Cells(
            self._position(np.column_stack(np.unravel_index(used, shape))), numbers.reshape(corners.shape[:2])
        )

    def failure(self) -> Exception:
        if self.undefined_at is not None:
            return self.region.levels.undefined_at(self.undefined_at)
        return LimitError(
            f"The region where βF is within {self.region.cut:.0f} of its minimum is too long and thin to mesh with "
            f"{_MOST_CELLS[self.dimension]:,} cells. Reparametrize so that the posterior is rounder (for a funnel, "
            "use the non-centred form), or run chains with pf.sample.",
        )

    def _position(self, indices: Integers) -> Floats:
        return np.column_stack([line[index] for line, index in zip(self.lines, indices.T, strict=True)])

    def _well_indices(self) -> Integers:
        pairs = zip(self.lines, self.region.wells.T, strict=True)
        return np.column_stack([np.searchsorted(line, wells, side="right") - 1 for line, wells in pairs])

    def _sample(self, indices: Integers) -> bool:
        shape = self.lowest.shape
        flat = np.ravel_multi_index(tuple(indices.T), shape)
        flat = np.unique(flat[np.isnan(self.lowest.flat[flat])])
        if not len(flat):
            return False
        indices = np.column_stack(np.unravel_index(flat, shape))
        low, high = self._position(indices), self._position(indices + 1)
        points = low[:, None] + self.reference * (high - low)[:, None]
        samples = self.region.levels(points, strict=False)
        wells = np.ravel_multi_index(tuple(self._well_indices().T), shape)
        lowest = self.region.lowest_levels(
            samples, np.where(np.isin(wells, flat), np.searchsorted(flat, wells), -1)
        )
        per_axis = (SAMPLE_DEGREE[self.dimension] + 1,) * self.dimension
        self.lowest[tuple(indices.T)] = lowest
        self.steep[tuple(indices.T)] = self.region.too_steep(samples.reshape(-1, *per_axis), lowest)
        undefined = np.isnan(samples) & (lowest < self.region.cut)[:, None]
        if undefined.any():
            self.undefined_at = points[undefined][0]
        return True

    def _extend(self) -> None:
        """Keep a layer of cells beyond the flood. Where U is still flat, the next layer is twice as wide."""
        for axis, line in enumerate(self.lines):
            slabs = np.fmin.reduce(np.moveaxis(self.lowest, axis, 0).reshape(len(line) - 1, -1), axis=1)
            padding = [(0, 0)] * self.dimension
            padding[axis] = (int(slabs[0] < self.region.cut), int(slabs[-1] < self.region.cut))
            if padding[axis] == (0, 0):
                continue
            before = line[0] - (line[1] - line[0]) * (2 if slabs[0] - slabs[1] < 4 and len(slabs) > 3 else 1)
            after = line[-1] + (line[-1] - line[-2]) * (
                2 if slabs[-1] - slabs[-2] < 4 and len(slabs) > 3 else 1
            )
            self.lines[axis] = np.concatenate([[before] * padding[axis][0], line, [after] * padding[axis][1]])
            self.lowest = np.pad(self.lowest, padding, constant_values=np.nan)
            self.steep = np.pad(self.steep, [*padding, (0, 0)])


def _first_line(wells: Floats, step: float) -> Floats:
    """Equal steps through the lowest well, or a few longer ones if other wells are far away."""
    step = max(step, float(np.ptp(wells)) / 16)
    steps = (wells - wells[0]) / step
    return wells[0] + step * np.arange(np.floor(steps.min() - 0.5), np.ceil(steps.max() + 0.5) + 1)
