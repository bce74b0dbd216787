"""Tensor-product elements on intervals, parallelograms and parallelepipeds, with sum-factorized assembly."""

from functools import cached_property, reduce

import numpy as np
from numpy.polynomial import legendre
from skfem.refdom import RefHex, RefLine, RefQuad

from poisson_fem.arrays import Floats, Integers
from poisson_fem.fem.element import EXTRA_POINTS, LagrangeElement
from poisson_fem.fem.quadrature import Rule, cube_rule, gauss_line, lobatto_points, product_grid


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
        size, later = self.degree + 1, self.dimension - 1 - axis
        mapped = table @ nodal.reshape(-1, size, size**later) if later else nodal.reshape(-1, size) @ table.T
        return mapped.reshape(len(nodal), -1)

    def at_rule(self, nodal: Floats) -> Floats:
        for axis in range(self.dimension):
            nodal = self._along(self._line_maps[0], nodal, axis)
        return nodal

    def slopes(self, nodal: Floats) -> Floats:
        return np.stack([self._along(self._line_maps[1], nodal, axis) for axis in range(self.dimension)])

    @cached_property
    def _line_pairs(self) -> dict[tuple[bool, bool], Floats]:
        """φ_i φ_j at the Gauss points of one axis, with either factor differentiated or not."""
        points = gauss_line(self.degree + EXTRA_POINTS).points
        tables = {flag: self._line_table(points, flag) for flag in (False, True)}
        return {(a, b): _row_products(tables[a], tables[b]) for a in tables for b in tables}

    def _integrate_pairs(self, terms: list[tuple[Floats, int | None, int | None]]) -> Floats:
        """Σ ∫ weight ∂_a φ_i ∂_b φ_j over the terms (weight, a, b), one axis at a time."""
        count, last = self.degree + EXTRA_POINTS, self.dimension - 1
        partial_sums, last_pairs = [], []
        for partial, a, b in terms:
            for axis in range(last):
                pairs = self._line_pairs[axis == a, axis == b]
                partial = pairs.T @ partial.reshape(-1, count, count ** (last - axis))
            partial_sums.append(partial.reshape(-1, count))
            last_pairs.append(self._line_pairs[last == a, last == b])
        return (np.hstack(partial_sums) @ np.vstack(last_pairs)).reshape(len(terms[0][0]), -1)

    def stiffness(self, weights: Floats, inverses: Floats) -> Floats:
        metric = inverses @ inverses.transpose(0, 2, 1)
        lengths = np.sqrt(np.einsum("caa->ca", metric))
        # Right angles, the usual case, leave only the diagonal terms.
        present = (abs(metric) > 1e-14 * lengths[:, :, None] * lengths[:, None, :]).any(axis=0)
        return self._integrate_pairs(
            [(weights * metric[:, a, b, None], a, b) for a, b in np.argwhere(present)]
        )

    def mass(self, weights: Floats) -> Floats:
        return self._integrate_pairs([(weights, None, None)])

    @cached_property
    def layout(self) -> tuple[Integers, Integers]:
        size = self.degree + 1
        strides = size ** (2 * np.arange(self.dimension)[::-1])
        columns = product_grid([np.arange(size)] * self.dimension) @ strides
        return columns * size, columns
