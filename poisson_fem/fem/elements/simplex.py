"""Elements on triangles and tetrahedra, at Isaac's recursive Lobatto nodes."""

from functools import cache
from math import factorial

import numpy as np
from skfem.refdom import RefTet, RefTri

from poisson_fem.arrays import Floats, Integers, product_grid
from poisson_fem.fem.elements.element import LagrangeElement
from poisson_fem.fem.elements.quadrature import Rule, lobatto_points, simplex_rule


def _lattice(dimension: int, degree: int) -> Integers:
    """Barycentric multi-indices in lexicographic order, which every face inherits."""
    indices = product_grid([np.arange(degree + 1)] * (dimension + 1))
    return indices[indices.sum(axis=1) == degree]


@cache
def _node(index: tuple[int, ...]) -> Floats:
    """Barycentric coordinates: a weighted mean of the node's projections on the facets."""
    if len(index) == 1:
        return np.ones(1)
    degree = sum(index)
    weights = lobatto_points(degree)[degree - np.array(index)]
    projections = [np.insert(_node(index[:i] + index[i + 1 :]), i, 0.0) for i in range(len(index))]
    return weights @ np.array(projections) / weights.sum()


class SimplexElement(LagrangeElement):
    def __init__(self, dimension: int, degree: int) -> None:
        self._indices = _lattice(dimension, degree)
        nodes = np.array([_node(tuple(index))[1:] for index in self._indices.tolist()])
        super().__init__((RefTri, RefTet)[dimension - 2], degree, nodes, self._indices > 0)
        self._from_bernstein = np.linalg.inv(self._bernstein(nodes, self._indices))

    def _bernstein(self, points: Floats, indices: Integers) -> Floats:
        """degree!·λ^α/α! for each multi-index α; zero where an entry of α is −1."""
        barycentric = np.column_stack([1 - points.sum(axis=1), points])
        powers = np.zeros((len(barycentric.T), self.degree + 2, len(points)))
        powers[:, 0] = 1
        for power in range(1, self.degree + 1):
            powers[:, power] = powers[:, power - 1] * barycentric.T / power
        table = float(factorial(self.degree)) * powers[0, indices[:, 0]]
        for vertex in range(1, len(powers)):
            table *= powers[vertex, indices[:, vertex]]
        return table.T

    def values(self, points: Floats) -> Floats:
        return self._bernstein(points, self._indices) @ self._from_bernstein

    def gradients(self, points: Floats) -> Floats:
        steps = np.eye(self.dimension + 1, dtype=int)
        slopes = np.stack([self._bernstein(points, self._indices - step) for step in steps])
        return (slopes[1:] - slopes[0]) @ self._from_bernstein

    def composite_rule(self, count: int, pieces: int) -> Rule:
        return simplex_rule(self.dimension, count, pieces)
