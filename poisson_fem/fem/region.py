"""The region {U − U_min < cut} that a mesh must cover, and which cells are fit to cover it."""

from dataclasses import dataclass, replace

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.fem.cells import Cells
from poisson_fem.fem.measure import Levels

# The degree of the element at whose nodes U is sampled, by dimension.
SAMPLE_DEGREE = {1: 8, 2: 4, 3: 3}


@dataclass(frozen=True, eq=False)
class Region:
    """`wells` are the modes that it must join, lowest first, and `pass_level` is the saddle that joins them all."""

    levels: Levels
    cut: float
    wells: Floats
    well_levels: Floats
    pass_level: float

    def enlarged(self, rise: float) -> "Region":
        return replace(self, cut=self.cut + rise)

    def too_steep(self, samples: Floats, lowest: Floats) -> Flags:
        """Along which axes U changes too much for one cell. `samples` is (cells, one axis per direction).

        Quadrature must resolve exp(−U), and in a barrier the floor under the weight must not take over.
        """
        undefined = np.isnan(samples)
        capped = np.where(undefined, np.inf, samples).clip(max=self.cut + 6)
        axes = range(1, samples.ndim)
        flat = (len(samples), -1)
        changes = np.column_stack([np.ptp(capped, axis=axis).reshape(flat).max(axis=1) for axis in axes])
        edges = np.column_stack([np.diff(undefined, axis=axis).reshape(flat).any(axis=1) for axis in axes])
        allowed = np.minimum(7 + 1.5 * lowest.clip(min=0), 15)
        # A well that the samples miss is narrower than the cell.
        missed = capped.reshape(flat).min(axis=1) > np.minimum(lowest + 2, self.cut)
        return ((changes > allowed[:, None]) | edges | missed[:, None]) & (lowest < self.cut)[:, None]

    def lowest_levels(self, samples: Floats, well_cells: Floats) -> Floats:
        """The lowest level in each cell, counting the wells in it. `well_cells` is −1 for a well in none."""
        lowest = np.fmin.reduce(samples.reshape(len(samples), -1), axis=1, initial=np.inf)
        np.minimum.at(lowest, well_cells[well_cells >= 0], self.well_levels[well_cells >= 0])
        return lowest


def boundary_level(cells: Cells, levels: Levels) -> tuple[float, Floats]:
    """The lowest level on the mesh's boundary, and where it is."""
    element = cells.element(6)
    owners, sides = cells.boundary
    reference = element.nodes[element.facet_nodes[sides]]
    points = cells.origins[owners, None] + reference @ cells.jacobians[owners].transpose(0, 2, 1)
    points = points.reshape(-1, cells.dimension)
    found = np.fmin(levels(points, strict=False), np.inf)
    return float(found.min()), points[found.argmin()]
