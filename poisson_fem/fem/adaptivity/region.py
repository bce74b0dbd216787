"""The region {U − U_min < cut} that a mesh must cover, and which cells are fit to cover it."""

from dataclasses import dataclass, replace

import numpy as np

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.fem.adaptivity.details import Detail
from poisson_fem.fem.elements.measure import FLOOR, STEEP_RISE, Levels
from poisson_fem.fem.mesh.cells import Cells

# The degree of the element at whose nodes U is sampled, by dimension.
SAMPLE_DEGREE = {1: 8, 2: 4, 3: 3}

_GENTLE_CHANGE = 15.0  # of U along one axis of a gentle cell, which must need no floor either
_WIDEST_BEND = 30.0  # a second difference of the samples at which a valley's floor may lie 4 below them


@dataclass(frozen=True, eq=False)
class Region:
    """`wells` are the modes that it must join, lowest first, and `pass_level` is the level that does so.

    Cells that reach below `gentle_level` must be gentle: there the weight matters however small it is.
    Higher cells may be the steeper the less mass they hold. The mesh must also resolve the `details`.
    If the region `is_bounded`, the mesh is the domain, and keeps its cells above the cut as they are.

    With a `bulk`, the cut before the passes raised it, the region may be narrowed until it `is_channelled`:
    to that height in each well, and to the channels between them. Only those need then be gentle.
    """

    levels: Levels
    cut: float
    wells: Floats
    well_levels: Floats
    pass_level: float
    gentle_level: float
    details: tuple[Detail, ...] = ()
    is_bounded: bool = False
    bulk: float | None = None
    is_channelled: bool = False

    def enlarged(self, rise: float) -> "Region":
        gentle_level = self.gentle_level + rise * (self.gentle_level >= self.cut)
        return replace(
            self, cut=self.cut + rise, gentle_level=gentle_level, bulk=self.bulk and self.bulk + rise
        )

    @property
    def covered(self) -> float:
        """The level up to which a mesh covers all of it."""
        return self.bulk if self.bulk and self.is_channelled else self.cut

    def pass_leak(self, boundary_level: float) -> float:
        """The error in the wells' weights from a boundary that narrows a pass, or a floor that widens it."""
        lowest = self.cut if self.is_channelled else min(boundary_level, self.gentle_level - np.log(FLOOR))
        return float(10 * np.exp(min(self.pass_level - lowest, 0.0))) if len(self.wells) > 1 else 0.0

    def too_steep(self, samples: Floats, lowest: Floats) -> Flags:
        """Along which axes a cell must be halved. `samples` is (cells, one axis for each direction)."""
        undefined = np.isnan(samples)
        samples = np.where(undefined, np.inf, samples).clip(max=1e100)
        capped = self._capped(samples)
        allowed = 9 + 1.5 * lowest.clip(min=0)
        is_gentle = (lowest < self.gentle_level) & (not self.is_channelled)
        allowed[is_gentle] = allowed[is_gentle].clip(max=min(_GENTLE_CHANGE, STEEP_RISE / (samples.ndim - 1)))

        def along(axis: int) -> Flags:
            flags = np.ptp(capped, axis=axis).reshape(len(samples), -1) > allowed[:, None]
            flags = np.hstack([flags, np.diff(undefined, axis=axis).reshape(len(samples), -1)])
            if samples.ndim > 2:
                unseen = self._unseen_floors(
                    np.moveaxis(samples, axis, -1).reshape(len(samples), -1, samples.shape[axis])
                )
                flags = np.hstack([flags, unseen])
            return np.asarray(flags.any(axis=1))

        steep = np.column_stack([along(axis) for axis in range(1, samples.ndim)])
        # A well that the samples miss is narrower than the cell.
        missed = samples.reshape(len(samples), -1).min(axis=1) > np.minimum(lowest + 2, self.cut)
        return (steep | missed[:, None]) & (lowest < self.cut)[:, None]

    def rises(self, samples: Floats) -> Floats:
        """Of U along each axis of each cell."""
        capped, axes = self._capped(samples), range(1, samples.ndim)
        return np.column_stack([np.ptp(capped, axis=a).reshape(len(capped), -1).max(axis=1) for a in axes])

    def too_steep_for_channels(self, rises: Floats, off_channel: Floats, heights: Floats) -> Flags:
        """A cell may be the steeper the further it is from a channel's middle and from a well's bottom."""
        if self.gentle_level >= self.cut:
            off_channel = np.where(heights < self.covered, 0.0, off_channel)
        slack, d = 1.5 * off_channel[:, None], rises.shape[1]
        is_floored = (rises - slack).sum(axis=1, keepdims=True) > STEEP_RISE
        allowed = np.where(is_floored, STEEP_RISE / d, _GENTLE_CHANGE) + slack
        return rises > np.minimum(allowed, 9 + 1.5 * heights.clip(min=0)[:, None])

    def _capped(self, samples: Floats) -> Floats:
        return np.fmin(samples, max(self.cut + 6, self.gentle_level + _GENTLE_CHANGE + 1))

    def _unseen_floors(self, lines: Floats) -> Flags:
        """Lines of samples, (cells, lines, samples), that cross a valley too narrow to follow or to weigh."""
        back, ahead = lines[..., :-2] - lines[..., 1:-1], lines[..., 2:] - lines[..., 1:-1]
        dips = (back > 0) & (ahead > 0) & (back + ahead > _WIDEST_BEND) & (lines[..., 1:-1] < self.cut)
        # A valley along the cell's side shows no dip, but its mass lies in a sliver that quadrature misses.
        low, second = np.moveaxis(np.sort(lines)[..., :2], -1, 0)
        return dips.any(axis=-1) | ((second - low > _WIDEST_BEND) & (low < self.cut))

    def lowest_levels(self, samples: Floats, well_cells: Integers) -> Floats:
        """The lowest level in each cell, counting the wells in it. `well_cells` is −1 for a well in none."""
        lowest = np.fmin.reduce(samples.reshape(len(samples), -1), axis=1, initial=np.inf)
        np.minimum.at(lowest, well_cells[well_cells >= 0], self.well_levels[well_cells >= 0])
        return lowest


def boundary_level(cells: Cells, levels: Levels) -> tuple[float, Floats]:
    """The lowest level on the mesh's boundary, and where it is."""
    cells = cells.conforming
    element = cells.element(10 if cells.dimension == 2 else 5)
    owners, sides = cells.boundary
    reference = element.nodes[element.facet_nodes[sides]]
    points = cells.origins[owners, None] + reference @ cells.jacobians[owners].transpose(0, 2, 1)
    points = points.reshape(-1, cells.dimension)
    found = np.fmin(levels(points, strict=False), np.inf)
    return min(float(found.min()), levels.blur_level), points[found.argmin()]
