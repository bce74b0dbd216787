"""A loss's linear predictors on its table: t_k = D_k(z)·x, with a design D_k for each one that holds data.

A slot is a column of a design, or a predictor without data. Its weight is linear in x, and alike in all rows.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from sgld_kernels.expression.arrays import features_of, tabulate
from sgld_kernels.expression.graph import Node
from sgld_kernels.expression.predictors import linked

_LEAST_TERMS = 3  # a shorter sum gains nothing from a matrix product


class Designs:
    """f = `by_row` + `shared`, in the leaves of `matrices` and `plain` and the `table`'s `features`."""

    def __init__(self, root: Node, dimension: int, columns: Sequence[str], table: Floats) -> None:
        self.dimension, self.rows = dimension, len(table)
        leaves, self.by_row, self.shared = linked(root, lambda each: len(each.indices) >= _LEAST_TERMS)
        self.features = features_of(self.by_row)
        self.table = np.empty((len(self.features), self.rows))
        tabulate(self.features, columns, table, self.table)
        distinct = list(dict.fromkeys(each.coefficients for each in leaves if each.has_column))
        firsts = dict(zip(distinct, accumulate(map(len, distinct), initial=0), strict=False))
        self.matrix = np.empty((self.rows, sum(map(len, distinct))))  # all the designs, side by side
        tabulate([node for nodes in distinct for node in nodes], columns, table, self.matrix.T)
        self.matrices: dict[Node, tuple[slice, Floats]] = {}  # the slots, and the design (slots, rows)
        self.spans: list[tuple[int, int, int]] = []  # the first slot, the first column and the length
        self._copies: list[tuple[slice, list[int]]] = []  # slots that are parameters, of which none repeats
        self.slots = 0
        for each in (each for each in leaves if each.has_column):
            first, length = firsts[each.coefficients], len(each.indices)
            self.spans.append((self.slots, first, length))
            self.matrices[leaves[each]] = self._copied(each.indices), self.matrix.T[first : first + length]
        single = [each for each in leaves if each.is_parameter]
        dense = [each for each in leaves if not each.is_parameter and not each.has_column]
        self.plain = {leaves[each]: slot for slot, each in enumerate(single + dense, self.slots)}
        self._copied([each.indices[0] for each in single])
        self.dense = np.array([each.weights(dimension) for each in dense]).reshape(-1, dimension)
        self.slots += len(dense)

    def _copied(self, indices: Sequence[int]) -> slice:
        self._copies.append((slots := slice(self.slots, self.slots + len(indices)), list(indices)))
        self.slots = slots.stop
        return slots

    def weights(self, points: Floats) -> Floats:
        """The slots' weights (m, slots) at `points` (m, d). In memory they lie slot after slot."""
        across = np.ascontiguousarray(points.T)
        return np.vstack([*(across[indices] for _, indices in self._copies), self.dense @ across]).T

    def gathered(self, slopes: Floats) -> Floats:
        """Slopes (..., d, m) by the parameters, from those (..., slots, m) by the weights."""
        total = self.dense.T @ slopes[..., self.slots - len(self.dense) :, :]
        for slots, indices in self._copies:
            total[..., indices, :] += slopes[..., slots, :]
        return total

    def gathered_twice(self, square: Floats) -> Floats:
        """The same on the last two axes, made symmetric."""
        square = self.gathered(self.gathered(square).swapaxes(-1, -2))
        return (square + square.swapaxes(-1, -2)) / 2

    def inputs(self, weights: Floats, rows: slice | None = None) -> dict[Node, Any]:
        """The link's leaves, which broadcast to (points, rows). Without `rows`, only the plain ones."""
        values = {leaf: weights[:, slot, None] for leaf, slot in self.plain.items()}
        if rows:
            values.update(zip(self.features, self.table[:, None, rows], strict=True))
            values |= {
                leaf: weights[:, slots] @ each[:, rows] for leaf, (slots, each) in self.matrices.items()
            }
        return values
