"""Tensor-product elements on intervals, parallelograms and parallelepipeds, with sum-factorized assembly."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce

import numpy as np
from numpy.polynomial import legendre
from skfem.refdom import RefHex, RefLine, RefQuad

from poisson_fem.arrays import Floats, Integers, product_grid
from poisson_fem.fem.elements.element import EXTRA_POINTS, LagrangeElement
from poisson_fem.fem.elements.products import along, inner
from poisson_fem.fem.elements.quadrature import Rule, cube_rule, gauss_line, lobatto_points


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
    def _lines(self) -> dict[bool, Floats]:
        """From one axis's nodes to the values, or to the slopes, at its Gauss points."""
        points = gauss_line(self.degree + EXTRA_POINTS).points
        return {derivative: self._line_table(points, derivative) for derivative in (False, True)}

    @cached_property
    def _line_slopes(self) -> Floats:
        return self._line_table(lobatto_points(self.degree), True)

    def _along_all(self, table: Floats, nodal: Floats) -> Floats:
        """The last axis is the slowest to take, so it goes where the values are fewest."""
        axes, values = range(self.dimension), nodal
        for later in axes if len(table) >= table.shape[1] else reversed(axes):
            values = along(table, values, max(table.shape) ** later)
        return values.reshape(len(nodal), len(table) ** self.dimension)

    def at_rule(self, nodal: Floats) -> Floats:
        return self._along_all(self._lines[False], nodal)

    def raising(self, other: LagrangeElement) -> Callable[[Floats], Floats]:
        return partial(self._along_all, self._line_table(lobatto_points(other.degree), False))

    def gradient_at_rule(self, nodal: Floats) -> Floats:
        lines, plain = self._lines, nodal
        slopes: list[Floats] = []
        for later in range(self.dimension):
            after = len(lines[True]) ** later
            slopes = [
                along(lines[True], plain, after),
                *(along(lines[False], each, after) for each in slopes),
            ]
            plain = along(lines[False], plain, after) if later < self.dimension - 1 else plain
        return np.concatenate(slopes).reshape(self.dimension, len(nodal), -1)

    def tested(self, values: Floats) -> Floats:
        return self._along_all(self._lines[False].T, values)

    def tested_by_gradients(self, flux: Floats) -> Floats:
        values, slopes = self._lines[False].T, self._lines[True].T
        parts, total = list(flux), None
        for later in reversed(range(self.dimension)):
            after = values.shape[1] ** later
            own = along(slopes, parts.pop(0), after)
            total = own if total is None else own + along(values, total, after)
            parts = [along(values, each, after) for each in parts]
        assert total is not None
        return total.reshape(flux.shape[1], -1)

    def slopes(self, nodal: Floats) -> Floats:
        parts = [
            along(self._line_slopes, nodal, (self.degree + 1) ** later) for later in range(self.dimension)
        ]
        return np.concatenate(parts[::-1]).reshape(self.dimension, *nodal.shape)

    @property
    def _functions(self) -> Integers:
        """Each basis function's factor along each axis."""
        return product_grid([np.arange(self.degree + 1)] * self.dimension)

    @cached_property
    def _right_pairs(self) -> "_Pairs":
        return _Pairs(self._lines, self._functions, is_right=True)

    @cached_property
    def _skew_pairs(self) -> "_Pairs":
        return _Pairs(self._lines, self._functions, is_right=False)

    def matrices(self, stiffness: Floats, mass: Floats | None, inverses: Floats) -> tuple[Floats, Integers]:
        """Σ ∫ weight ∂_a φ_i ∂_b φ_j over the terms (weight, a, b), one axis at a time.

        Each step sums over the first index and makes a new last one. So it is one product for all cells, and
        for all terms that have no derivatives left to tell them apart.
        """
        metric, weights = inverses @ inverses.transpose(0, 2, 1), np.ascontiguousarray(stiffness.T)
        squares = metric.diagonal(axis1=1, axis2=2)
        present = (metric**2 > 1e-28 * squares[:, :, None] * squares[:, None, :]).any(axis=0).tolist()
        axes = range(self.dimension)
        terms = {(a, b): weights * metric[:, a, b] for a in axes for b in axes if present[a][b]}
        pairs = self._right_pairs if len(terms) == self.dimension else self._skew_pairs
        count = self.degree + EXTRA_POINTS
        if mass is not None:
            terms[-1, -1] = mass.T
        for axis in range(self.dimension):
            groups: dict[tuple[int, int], list[tuple[Floats, Floats]]] = {}
            for (a, b), term in terms.items():
                key = a if a > axis else -1, b if b > axis else -1
                groups.setdefault(key, []).append(
                    (term.reshape(count, -1), pairs.products[a == axis, b == axis])
                )
            factors = {key: list(map(_stacked, zip(*group, strict=True))) for key, group in groups.items()}
            if axis < self.dimension - 1:
                terms = {key: inner(*pair) for key, pair in factors.items()}
        summed, products = factors[-1, -1]
        return pairs.entries(summed, products, len(stiffness)), pairs.layout


def _stacked(parts: Sequence[Floats]) -> Floats:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


class _Pairs:
    """The `products` φ_i φ_j along one axis, either factor differentiated or not, and a matrix's `layout`.

    At right angles every term is symmetric in i and j along each axis, so half of the pairs will do. A trunk
    has few high orders along the last axis beside high ones along the others. So the pairs of those others
    fall into `_groups`, by how many of the last axis's they need.
    """

    def __init__(self, tables: dict[bool, Floats], functions: Integers, *, is_right: bool) -> None:
        size = tables[False].shape[1]
        first, second = np.triu_indices(size) if is_right else np.divmod(np.arange(size**2), size)
        # The two ends of the line hold the linear functions.
        order = np.argsort(np.maximum(first % (size - 1), second % (size - 1)), kind="stable")
        first, second, places = first[order], second[order], np.empty((size, size), np.int32)
        places[second, first] = places[first, second] = np.arange(count := len(first))
        self.products = {
            (a, b): np.ascontiguousarray(tables[a][:, first] * tables[b][:, second])
            for a in tables
            for b in tables
        }
        *earlier, last = (places[axis][:, axis] for axis in functions.T)
        rows = reduce(lambda total, each: total * count + each, earlier, 0 * last)
        self._groups: list[tuple[Integers, int]] = []
        starts = count * np.arange(count ** len(earlier))
        if len(functions) < size ** functions.shape[1]:
            needs = np.zeros(len(starts), np.int32)
            np.maximum.at(needs, rows.ravel(), (last.ravel() // 8 * 8 + 8).clip(max=count))
            self._size = 0
            for need in np.unique(needs[needs > 0]).tolist():
                self._groups.append((members := np.flatnonzero(needs == need), need))
                starts[members] = self._size + need * np.arange(len(members))
                self._size += need * len(members)
        self.layout = np.ascontiguousarray(starts[rows] + last, np.uint32)

    def entries(self, sums: Floats, products: Floats, cells: int) -> Floats:
        """The last step, from `sums` of shape (points, cells · pairs of the other axes)."""
        if not self._groups:
            return inner(sums, products).reshape(cells, -1)
        entries, start, sums = np.empty((cells, self._size)), 0, sums.reshape(len(sums), cells, -1)
        for members, need in self._groups:
            part = entries[:, start : (start := start + need * len(members))].reshape(cells, -1, need)
            np.matmul(sums.take(members, axis=2).transpose(1, 2, 0), products[:, :need], out=part)
        return entries
