"""A mesh with every edge cut into equal pieces: for a viewer to show a field on, or to solve on again.

A simplex gives pieces of at most three shapes, however many they are.
"""

from itertools import permutations

import numpy as np

from poisson_fem.arrays import Floats, Integers, product_grid
from poisson_fem.fem.elements.space import Space
from poisson_fem.fem.mesh.arrays import BINARY_ORDER, SIMPLICES
from poisson_fem.fem.mesh.cells import Cells, box_corners
from poisson_fem.fem.mesh.refinement import uniformly_refined

_MOST_PIECES = 24  # in one step, since the lattice is numbered through an element of that degree


def subcells(cells: Cells, pieces: int, axes: Floats) -> tuple[Floats, Integers, str, Integers]:
    """As VTK wants them: with shared points merged, and positively oriented once turned by `axes`.

    Point i is `reference[j]` in cell c, where `sources[i]` = c·len(reference) + j. `kind` is meshio's.
    """
    dimension = cells.dimension
    steps = BINARY_ORDER[: 2**dimension, None] >> np.arange(dimension) & 1
    reference, sources, corners = _cut(cells, pieces, steps)
    mirror = [1, 0, 2, 3] if cells.are_simplices else [1, 0, 3, 2, 5, 4, 7, 6]
    is_mirrored = np.linalg.slogdet(axes @ cells.jacobians).sign < 0
    corners[is_mirrored] = corners[is_mirrored][:, :, mirror[: corners.shape[2]]]
    kind = SIMPLICES[dimension] if cells.are_simplices else ("line", "quad", "hexahedron")[dimension - 1]
    return reference, sources, kind, corners.reshape(-1, corners.shape[2])


def subdivided(cells: Cells, pieces: int) -> Cells:
    """As the elements want them."""
    if pieces == 1:
        return cells
    if pieces > _MOST_PIECES and pieces % 2 == 0:
        return uniformly_refined(subdivided(cells, pieces // 2))
    reference, sources, corners = _cut(cells, pieces, box_corners(cells.dimension))
    corners = corners.reshape(-1, corners.shape[2])
    vertices = cells.mapped(reference).reshape(-1, cells.dimension)[sources]
    return Cells(vertices, np.sort(corners) if cells.are_simplices else corners)


def _cut(cells: Cells, pieces: int, steps: Integers) -> tuple[Floats, Integers, Integers]:
    """The reference points, their sources, and the corners by cell. A box's are in the order of `steps`."""
    dimension = cells.dimension
    if cells.are_simplices:
        lattice, pattern = _simplex_pattern(dimension, pieces)
    else:
        lattice = product_grid([np.arange(pieces + 1)] * dimension)
        pattern = product_grid([np.arange(pieces)] * dimension)[:, None] + steps
    places = np.empty((pieces + 1,) * dimension, int)
    places[*lattice.T] = np.arange(len(lattice))
    # A space of this degree has one unknown for each distinct point, and lists them in the lattice's order.
    numbers = Space(cells, pieces).dofs
    sources = np.empty(numbers.max() + 1, int)
    sources[numbers.ravel()] = np.arange(numbers.size)
    return lattice / pieces, sources, numbers[:, places[*np.moveaxis(pattern, 2, 0)]]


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
