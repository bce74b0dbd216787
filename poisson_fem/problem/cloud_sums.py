"""Sums over all the rows at many points, as matrix products around the link of the loss's linear predictors.

With f = g(t, z) and t_k = D_k(z)·x, one row's gradient is Σ_k a_k D_k for the adjoints a_k = ∂g/∂t_k. So

    ∇F = Σ_k mean(a_k D_k),        mean(∇f ∇fᵀ) = Σ_kl mean(a_k a_l D_k D_lᵀ),

and the products a_k a_l are summed over the points before they meet the designs D. The work is cut into
pieces by its size alone, and these are added in order, so the number of threads changes no bit.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.blas import one_blas_thread
from poisson_fem.problem.findings import remembered
from sgld_kernels.expression import derivatives
from sgld_kernels.expression.arrays import compute, features_of, tabulate
from sgld_kernels.expression.functions import PRIMITIVES
from sgld_kernels.expression.graph import ZERO, Node, parameter, walk
from sgld_kernels.expression.predictors import linked
from sgld_kernels.threads import map_threaded

_BLOCK = 2**15  # points × rows
_ROWS, _POINTS, _PIECES = 512, 1024, 8


@remembered(depends_on_sampler=False)
def cloud_sums(problem: Any) -> "CloudSums":
    return CloudSums(problem.root, problem.dimension, problem.column_names, problem.table)


class CloudSums:
    """Undefined values come out as NaN, without a warning.

    A slot is a column of a design, or a predictor without data. `_mixing` (slots, d) gives their weights.
    """

    def __init__(self, root: Node, dimension: int, columns: Sequence[str], table: Floats) -> None:
        self.dimension, self.rows = dimension, len(table)
        predictors, self._by_row, self._shared = linked(root)
        self._adjoints = derivatives.gradient(self._by_row, len(predictors), averaged=False)
        self._shared_adjoints = derivatives.gradient(self._shared, len(predictors))
        self._features = features_of(self._by_row, *self._adjoints)
        self._table = np.empty((len(self._features), self.rows))
        tabulate(self._features, columns, table, self._table)
        self._designs: dict[int, tuple[slice, Floats]] = {}
        self._slots: dict[int, int] = {}
        mixing: list[Floats] = []
        for k, (indices, coefficients) in enumerate(predictors):
            if predictors[k].has_column:
                design = np.empty((len(indices), self.rows))
                tabulate(coefficients, columns, table, design)
                self._designs[k] = slice(len(mixing), len(mixing) + len(indices)), design
                mixing += list(np.equal.outer(indices, range(dimension)))
            else:
                self._slots[k] = len(mixing)
                mixing.append(np.bincount(indices, [each.value for each in coefficients], dimension))
        self._mixing = np.array(mixing, float).reshape(-1, dimension)
        self._varying = [k for k in self._slots if self._adjoints[k] is not ZERO]
        link = walk(*self._adjoints, known=set(self._features))
        row_cost = sum(24 if PRIMITIVES[node.op].cost > 1 else 1 for node in link if node.args)
        row_cost += 2 * sum(len(design) for _, design in self._designs.values())
        self.cost = self.rows * row_cost + 2 * self._mixing.size + len(walk(*self._shared_adjoints))

    def gradients(self, points: Floats) -> Floats:
        """∇F (m, d) at `points` (m, d)."""
        return self._sums(points[None], False, False)[1][0]

    def losses_and_gradients(self, points: Floats) -> tuple[Floats, Floats]:
        """F (m,) and ∇F (m, d)."""
        losses, gradients, _ = self._sums(points[None], True, False)
        return losses[0], gradients[0]

    def gradients_and_scatter(self, points: Floats) -> tuple[Floats, Floats]:
        """∇F at `points` (groups, m, d), and each group's mean of Cov(∇f) over the rows, with divisor n."""
        return self._sums(points, False, True)[1:]

    @one_blas_thread
    @np.errstate(all="ignore")
    def _sums(self, points: Floats, with_losses: bool, with_scatter: bool) -> tuple[Floats, Floats, Floats]:
        groups, m, d = points.shape
        losses, gradients = np.zeros((groups, m)), np.zeros((groups, m, d))
        scatter = np.zeros((groups, d, d))
        slabs = list(product(range(groups), _cut(0, m, _POINTS)))
        stripes = _cut(0, self.rows, max(8 * _ROWS, self.rows * len(slabs) // _PIECES + 1))
        for first in range(0, len(slabs), 8 * _PIECES):
            some = slabs[first : first + 8 * _PIECES]
            parts = iter(
                map_threaded(
                    lambda piece: self._stripe(points[piece[0]], piece[1], with_losses, with_scatter),
                    list(product(some, stripes)),
                )
            )
            for slab in some:
                own = [next(parts) for _ in stripes]
                loss, mean, shifted, square = (
                    np.sum(each, axis=0) / self.rows for each in zip(*own, strict=True)
                )
                if with_scatter and self.rows > 1:
                    scatter[slab[0]] += self._mixing.T @ (square - shifted.T @ shifted) @ self._mixing / m
                values = self._inputs(points[slab] @ self._mixing.T)
                compute(walk(*self._shared_adjoints, *[self._shared] * with_losses), values)
                for k, slot in self._slots.items():
                    mean[:, slot, None] += values[self._shared_adjoints[k]]
                gradients[slab] = mean @ self._mixing
                if with_losses:
                    losses[slab] = loss + np.ravel(values[self._shared])
        return losses, gradients, (scatter + scatter.swapaxes(1, 2)) / 2

    def _inputs(self, weights: Floats) -> dict[Node, Any]:
        return {parameter(k): weights[:, slot, None] for k, slot in self._slots.items()}

    def _link(self, weights: Floats, rows: slice, roots: list[Node], nodes: list[Node]) -> list[Floats]:
        values = self._inputs(weights) | dict(zip(self._features, self._table[:, rows], strict=True))
        for k, (slots, design) in self._designs.items():
            values[parameter(k)] = weights[:, slots] @ design[:, rows]
        compute(nodes, values)
        return [np.broadcast_to(values[root], (len(weights), rows.stop - rows.start)) for root in roots]

    @np.errstate(all="ignore")
    def _stripe(self, points: Floats, stripe: slice, with_losses: bool, with_scatter: bool) -> tuple:
        """Sums over some rows: of f, of the slots' slopes, of these less a shift, and of their products."""
        weights, designs = points @ self._mixing.T, list(self._designs.values())
        roots = [self._adjoints[k] for k in (*self._designs, *self._varying)] + [self._by_row] * with_losses
        nodes, plain = walk(*roots, known=set(self._features)), [self._slots[k] for k in self._varying]
        loss, total = np.zeros(len(points)), np.zeros(weights.shape)
        square = np.zeros((len(self._mixing),) * 2 if with_scatter else ())
        # What the first row shares with the others would cancel in the covariance.
        first = self._link(weights, slice(0, 1), roots, nodes)[len(designs) :][: len(plain)]
        shift = np.array(first).reshape(len(plain), len(points), 1) * with_scatter if with_scatter else 0
        shifted = np.zeros(weights.shape)
        for rows in _cut(stripe.start, stripe.stop, _ROWS):
            count = rows.stop - rows.start
            pairs = np.zeros((len(designs), len(designs) + len(plain), count))
            for some in _cut(0, len(points), max(8, min(_BLOCK, 2**23 // (len(nodes) + 1)) // count)):
                results = self._link(weights[some], rows, roots, nodes)
                if with_losses:
                    loss[some] += results.pop().sum(axis=1)
                for (slots, design), adjoint in zip(designs, results, strict=False):
                    total[some, slots] += adjoint @ design[:, rows].T
                for slot, adjoint in zip(plain, results[len(designs) :], strict=True):
                    total[some, slot] += adjoint.sum(axis=1)
                if with_scatter and results:
                    adjoints = np.array(results)
                    adjoints[len(designs) :] -= shift[:, some]  # type: ignore[index]
                    pairs += np.einsum("kpr,lpr->klr", adjoints[: len(designs)], adjoints)
                    rest = adjoints[len(designs) :]
                    shifted[some, plain] += rest.sum(axis=2).T
                    flat = rest.reshape(len(plain), adjoints[0].size)
                    square[np.ix_(plain, plain)] += flat @ flat.T
            for k, j in combinations_with_replacement(range(len(designs)), 2) if with_scatter else ():
                (slots, left), (others, right) = designs[k], designs[j]
                block = (left[:, rows] * pairs[k, j]) @ right[:, rows].T
                square[slots, others] += block * (1 if k == j else 2)  # it is made symmetric later
            for k, (slots, design) in enumerate(designs) if with_scatter else ():
                square[slots, plain] += 2 * design[:, rows] @ pairs[k, len(designs) :].T
        for slots, _ in designs:
            shifted[:, slots] = total[:, slots]
        return loss, total, shifted, square


def _cut(start: int, stop: int, most: int) -> list[slice]:
    """Nearly equal slices of at most this length."""
    count = -(-(stop - start) // most)
    return [slice(*(start + (stop - start) * j // count for j in (k, k + 1))) for k in range(count)]
