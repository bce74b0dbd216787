"""The part of a space on boxes that is worth solving for, with a degree for each cell and axis.

Along an axis, the basis is the two linear functions and the bubbles ∫P_{n−1} of degree n ≥ 2. A product of
three is kept if Σ n_a/p_a ≤ 1, where a linear factor counts as n = 0. With equal p_a that is Szabó and
Babuška's trunk space. It holds every polynomial of total degree p, and so converges at the same order, with
half of the unknowns on each face, a quarter of the factor and an eighth of its work.
"""

from functools import lru_cache

import numpy as np
from numpy.polynomial import legendre

from poisson_fem.arrays import Flags, Floats, Integers, product_grid
from poisson_fem.fem.elements.box import BoxElement
from poisson_fem.fem.elements.quadrature import lobatto_points
from poisson_fem.fem.mesh.cells import Cells


class TrunkElement(BoxElement):
    """Its functions stand at some `places` of the Lagrange lattice, whose numbering they borrow."""

    def __init__(self, dimension: int, degree: int) -> None:
        super().__init__(dimension, degree)
        series = np.zeros((degree + 1, degree + 1))
        series[:2, 0], series[:2, -1] = [0.5, -0.5], [0.5, 0.5]
        for n in range(2, degree + 1):
            series[[n - 2, n], n - 1] = -1, 1
        self._from_legendre = series
        self._at_nodes = legendre.legvander(2 * lobatto_points(degree) - 1, degree) @ series
        self._at_nodes[[0, -1]] = np.eye(degree + 1)[[0, -1]]
        orders = product_grid([np.array([0, *range(2, degree + 1), 0])] * dimension)
        self.places = np.flatnonzero(orders.sum(axis=1) <= degree)
        self.orders = orders[self.places]
        self.vertices = np.flatnonzero(~self.orders.any(axis=1))

    def _table(self, points: Floats, along: int | None) -> Floats:
        return super()._table(points, along)[:, self.places]

    @property
    def _functions(self) -> Integers:
        return super()._functions[self.places]

    def within(self, degrees: Integers) -> Flags:
        """For each cell, the functions that its degrees ask for."""
        return (1 / degrees) @ self.orders.T < 1 + 1e-9

    def nearest_vertices(self, points: Integers) -> Integers:
        """The function of the vertex that is nearest to each of these quadrature points."""
        corners = self.nodes[self.places[self.vertices]]
        return self.vertices[abs(self.rule.points[points, None] - corners).sum(axis=2).argmin(axis=1)]

    def on_half(self, side: int) -> Floats:
        """Along one axis, from coefficients to those on a half. A constant stays exactly constant."""
        values = self._line_table((side + lobatto_points(self.degree)) / 2, False)
        restriction = np.linalg.solve(self._at_nodes, values)
        restriction[abs(restriction) < 1e-13] = 0
        restriction[:, [0, -1]] = restriction[:, [0, -1]].round(9)
        return restriction

    def parted(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """A field's offsets and variations. The latter are exactly zero where it is constant."""
        base, lattice = coefficients[:, self.vertices[0]], np.zeros((len(coefficients), len(self.nodes)))
        lattice[:, self.places] = coefficients
        lattice[:, self.places[self.vertices]] -= base[:, None]
        nodal = self._along_all(self._at_nodes, lattice)
        middle = nodal[:, nodal.shape[1] // 2]
        return base + middle, nodal - middle[:, None]

    def loads(self, nodal_loads: Floats) -> Floats:
        return self._along_all(self._at_nodes.T, nodal_loads)[:, self.places]


trunk_element = lru_cache(maxsize=8)(TrunkElement)


class Trunk:
    """Numbered like a space. An unknown that none of its cells asks for is `idle`, and stays zero."""

    def __init__(self, cells: Cells, degree: int, degrees: Integers) -> None:
        self.cells, self.element, self.links = cells, trunk_element(cells.dimension, degree), cells.corners
        used, dofs = np.unique(cells.dofs(degree)[:, self.element.places], return_inverse=True)
        self.size, self.dofs = len(used), dofs.reshape(len(self.cells), -1)
        is_idle = np.ones(self.size, bool)
        is_idle[self.dofs[self.element.within(degrees)]] = False
        self.idle = np.flatnonzero(is_idle)
        self.tree = self._dissection(degrees)

    def _dissection(self, degrees: Integers) -> Integers:
        return self.cells.dissection(self.links, degrees.mean(axis=1) ** 2)

    def loads(self, nodal_loads: Floats) -> Floats:
        return self.element.loads(nodal_loads)

    def assembled(self, local: Floats) -> Floats:
        return np.bincount(self.dofs.ravel(), local.ravel(), self.size)

    def coefficients(self, vector: Floats) -> Floats:
        return vector[self.dofs]

    def ones(self, cells: Integers) -> Integers:
        """The unknowns that are 1 in a function that is 1 on these cells."""
        return self.dofs[cells][:, self.element.vertices]

    def nearest(self, cells: Integers, points: Integers) -> Integers:
        """In each of these cells, the unknown that is the value nearest to that quadrature point."""
        return self.dofs[cells, self.element.nearest_vertices(points)]
