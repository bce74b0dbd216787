"""The unit box in every type of cell, renumbered and with each cell turned at random, as a user's mesh."""

from itertools import permutations

import meshio
import numpy as np

from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.fem.mesh.files import read_mesh
from tests.fem.test_mesh_files import grid

DIMENSIONS = {
    "lines": 1,
    "triangles": 2,
    "parallelograms": 2,
    "quadrilaterals": 2,
    "tetrahedra": 3,
    "hexahedra": 3,
}
_MESHIO = {"lines": "line", "triangles": "triangle", "tetrahedra": "tetra", "hexahedra": "hexahedron"}
_SHEAR = np.array([[1.0, 0.3, 0.1], [-0.1, 0.9, 0.2], [0.2, 0.0, 1.1]])


def shear(dimension):
    """A point ξ of the unit box lies at ξ @ shear."""
    return _SHEAR[:dimension, :dimension]


def turn(dimension):
    return np.linalg.qr(shear(dimension))[0]


def box_mesh(kind, count, matrix=None, seed=0):
    """`count` cells along each edge, unevenly spaced. Only the quadrilaterals are not affine."""
    dimension, random = DIMENSIONS[kind], np.random.default_rng(seed)
    points, cells = grid(dimension, count, random)
    if kind in ("triangles", "tetrahedra"):
        cells = random.permuted(_kuhn_simplices(points, cells), axis=1)
    bumps = 0.08 * np.sin(np.pi * points)
    points = points + (bumps * (1 - 2 * points[:, ::-1]) if kind == "quadrilaterals" else bumps)
    points = points @ (shear(dimension) if matrix is None else matrix)
    return meshio.Mesh(points, {_MESHIO.get(kind, "quad"): random.permutation(cells)})


def centred_mesh(kind, count, width):
    """The sheared box, `width` across, around the origin."""
    matrix = width * shear(DIMENSIONS[kind])
    mesh = box_mesh(kind, count, matrix)
    mesh.points -= matrix.sum(axis=0) / 2
    return mesh


def box_cells(kind, count, matrix=None, seed=0):
    return Cells.of(read_mesh(box_mesh(kind, count, matrix, seed), DIMENSIONS[kind]))


def _kuhn_simplices(points, boxes):
    """Each path along a box's edges, from its lowest corner to its highest."""
    bits = 2 ** np.arange(points.shape[1])
    numbers = (points[boxes] > points[boxes].min(axis=1, keepdims=True)) @ bits
    ordered = np.take_along_axis(boxes, numbers.argsort(axis=1), axis=1)
    return np.vstack([ordered[:, np.cumsum([0, *steps])] for steps in permutations(bits)])
