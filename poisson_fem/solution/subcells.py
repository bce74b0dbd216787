"""A mesh cut into small linear cells, on which a viewer can show a field of high degree."""

from itertools import permutations
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.fem.cells import Cells
from poisson_fem.fem.mesh_cells import BINARY_ORDER, SIMPLICES
from poisson_fem.fem.quadrature import product_grid
from poisson_fem.fem.space import Space


class Subcells(NamedTuple):
    """Point i is `reference[j]` in cell c, where `sources[i]` = c·len(reference) + j. `kind` is meshio's."""

    reference: Floats
    sources: Integers
    kind: str
    corners: Integers


def subcells(cells: Cells, pieces: int, axes: Floats) -> Subcells:
    """`pieces` along each edge, with shared points merged, and positively oriented once turned by `axes`."""
    dimension = cells.dimension
    lattice, pattern = (_simplex_pattern if cells.are_simplices else _box_pattern)(dimension, pieces)
    places = np.empty((pieces + 1,) * dimension, int)
    places[*lattice.T] = np.arange(len(lattice))
    local = places[*np.moveaxis(pattern, 2, 0)]
    # A space of this degree has one unknown for each distinct point of the lattice.
    numbers = Space(cells, pieces).dofs
    sources = np.empty(numbers.max() + 1, int)
    sources[numbers.ravel()] = np.arange(numbers.size)
    mirror = [1, 0, 2, 3] if cells.are_simplices else [1, 0, 3, 2, 5, 4, 7, 6]
    corners = numbers[:, local]
    is_mirrored = np.linalg.slogdet(axes @ cells.jacobians).sign < 0
    corners[is_mirrored] = corners[is_mirrored][:, :, mirror[: local.shape[1]]]
    kind = SIMPLICES[dimension] if cells.are_simplices else ("line", "quad", "hexahedron")[dimension - 1]
    return Subcells(lattice / pieces, sources, kind, corners.reshape(-1, local.shape[1]))


def _box_pattern(dimension: int, pieces: int) -> tuple[Integers, Integers]:
    """The lattice in the element's order, and the lattice points at each sub-cell's corners in VTK's."""
    steps = BINARY_ORDER[: 2**dimension, None] >> np.arange(dimension) & 1
    origins = product_grid([np.arange(pieces)] * dimension)
    return product_grid([np.arange(pieces + 1)] * dimension), origins[:, None] + steps


def _simplex_pattern(dimension: int, pieces: int) -> tuple[Integers, Integers]:
    """Freudenthal's subdivision: Kuhn's simplices of a cubic grid, in the coordinates s_i = Σ_{j≥i} x_j."""
    barycentric = product_grid([np.arange(pieces + 1)] * (dimension + 1))
    steps = np.eye(dimension + 1, dimension, -1, dtype=int)
    paths = np.array([steps[:, order].cumsum(axis=0) for order in permutations(range(dimension))])
    sums = product_grid([np.arange(pieces)] * dimension)[:, None, None] + paths
    pattern = -np.diff(sums, append=0).reshape(-1, dimension + 1, dimension)
    pattern = pattern[(pattern >= 0).all(axis=(1, 2))]
    is_mirrored = np.linalg.det(pattern[:, 1:] - pattern[:, :1]) < 0
    pattern[is_mirrored, :2] = pattern[is_mirrored, 1::-1]
    return barycentric[barycentric.sum(axis=1) == pieces, 1:], pattern
