"""Tensor-product elements on intervals, parallelograms and parallelepipeds, with sum-factorized assembly."""

from functools import cached_property, reduce

import numpy as np
from numpy.polynomial import legendre
from skfem.refdom import RefHex, RefLine, RefQuad

from poisson_fem.arrays import Floats, Integers, product_grid
from poisson_fem.fem.elements.element import EXTRA_POINTS, LagrangeElement
from poisson_fem.fem.elements.quadrature import Rule, cube_rule, gauss_line, lobatto_points

# φ_i φ_j along one axis, either factor differentiated or not; and the layout of the matrix's entries.
_Pairs = tuple[dict[tuple[bool, bool], Floats], Integers]


def _row_products(first: Floats, second: Floats) -> Floats:
    return (first[:, :, None] * second[:, None, :]).reshape(len(first), -1)


class BoxElement(LagrangeElement):
    def __init__(self, dimension: int, degree: int) -> None:
        refdom = (RefLine, RefQuad, RefHex)[dimension - 1]
        line = lobatto_points(degree)
        nodes = product_grid([line] * dimension)
        super().__init__(refdom, degree, nodes, (abs(nodes[:, :, None] - refdom.p) < 1).all(axis=1))
        self._from_legendre = np.linalg.inv(legendre.legvander(2 * line - 1, degree))

    def _line_table(self, points: Floats, derivative: bool) -> Floats:
        series = legendre.legder(self._from_legendre, scl=2) if derivative else self._from_legendre
        return legendre.legvander(2 * points - 1, len(series) - 1) @ series

    def _table(self, points: Floats, along: int | None) -> Floats:
        lines = [self._line_table(points[:, axis], axis == along) for axis in range(self.dimension)]
        return reduce(_row_products, lines)

    def values(self, points: Floats) -> Floats:
        return self._table(points, None)

    def gradients(self, points: Floats) -> Floats:
        return np.stack([self._table(points, axis) for axis in range(self.dimension)])

    def composite_rule(self, count: int, pieces: int) -> Rule:
        return cube_rule(self.dimension, count, pieces)

    @cached_property
    def _line_maps(self) -> tuple[Floats, Floats]:
        """From one axis's nodes: to values at its Gauss points, and to slopes at the nodes."""
        values = self._line_table(gauss_line(self.degree + EXTRA_POINTS).points, False)
        return values, self._line_table(lobatto_points(self.degree), True)

    def _along(self, table: Floats, nodal: Floats, axis: int) -> Floats:
        """The later axes must still have the size that `table` takes."""
        size, later = table.shape[1], self.dimension - 1 - axis
        mapped = table @ nodal.reshape(-1, size, size**later) if later else nodal.reshape(-1, size) @ table.T
        return mapped.reshape(len(nodal), -1)

    def _along_all(self, table: Floats, nodal: Floats) -> Floats:
        for axis in range(self.dimension):
            nodal = self._along(table, nodal, axis)
        return nodal

    def at_rule(self, nodal: Floats) -> Floats:
        return self._along_all(self._line_maps[0], nodal)

    # Whole tables are the quicker in fewer than three dimensions.
    def gradient_at_rule(self, nodal: Floats) -> Floats:
        if self.dimension < 3:
            return super().gradient_at_rule(nodal)
        return self.at_rule(self.slopes(nodal).reshape(-1, nodal.shape[1])).reshape(3, len(nodal), -1)

    def tested(self, values: Floats) -> Floats:
        return super().tested(values) if self.dimension < 3 else self._along_all(self._line_maps[0].T, values)

    def tested_by_gradients(self, flux: Floats) -> Floats:
        if self.dimension < 3:
            return super().tested_by_gradients(flux)
        parts = (self._along(self._line_maps[1].T, self.tested(part), axis) for axis, part in enumerate(flux))
        return reduce(np.add, parts)

    def slopes(self, nodal: Floats) -> Floats:
        return np.stack([self._along(self._line_maps[1], nodal, axis) for axis in range(self.dimension)])

    @cached_property
    def _pairs(self) -> dict[bool, _Pairs]:
        return self._all_pairs()

    def _all_pairs(self) -> dict[bool, _Pairs]:
        """For skew boxes, and for those with right angles."""
        points = gauss_line(self.degree + EXTRA_POINTS).points
        tables = {flag: self._line_table(points, flag) for flag in (False, True)}
        return {is_right: _pairs(tables, self.dimension, is_right) for is_right in (False, True)}

    def matrices(self, stiffness: Floats, mass: Floats | None, inverses: Floats) -> tuple[Floats, Integers]:
        """Σ ∫ weight ∂_a φ_i ∂_b φ_j over the terms (weight, a, b), one axis at a time."""
        metric = inverses @ inverses.transpose(0, 2, 1)
        lengths = np.sqrt(metric.diagonal(axis1=1, axis2=2))
        present = (abs(metric) > 1e-14 * lengths[:, :, None] * lengths[:, None, :]).any(axis=0)
        terms = [(stiffness * metric[:, a, b, None], a, b) for a, b in zip(*present.nonzero(), strict=True)]
        products, layout = self._pairs[len(terms) == self.dimension]
        if mass is not None:
            terms.append((mass, -1, -1))
        count, last = self.degree + EXTRA_POINTS, self.dimension - 1
        partial_sums, last_products = [], []
        for partial, a, b in terms:
            for axis in range(last):
                partial = products[axis == a, axis == b].T @ partial.reshape(
                    -1, count, count ** (last - axis)
                )
            partial_sums.append(partial.reshape(-1, count))
            last_products.append(products[last == a, last == b])
        entries = np.concatenate(partial_sums, axis=1) @ np.concatenate(last_products)
        return entries.reshape(len(stiffness), -1), layout


def _pairs(tables: dict[bool, Floats], dimension: int, is_right: bool) -> _Pairs:
    """At right angles every term is symmetric in i and j along each axis, so half of the pairs will do."""
    size = tables[False].shape[1]
    first, second = np.triu_indices(size) if is_right else np.divmod(np.arange(size**2), size)
    places = np.empty((size, size), np.uint32)
    places[second, first] = places[first, second] = np.arange(len(first))
    layout = places
    for _ in range(dimension - 1):
        layout = (len(first) * layout[:, None, :, None] + places[:, None]).reshape(len(layout) * size, -1)
    products = {(a, b): tables[a][:, first] * tables[b][:, second] for a in tables for b in tables}
    return {key: np.ascontiguousarray(table) for key, table in products.items()}, layout
