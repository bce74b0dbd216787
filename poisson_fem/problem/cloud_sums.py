"""Sums over all the rows at many points, as matrix products around the link of the loss's linear predictors.

With f = g(t, z) and t_k = D_k(z)·x, one row's gradient is Σ_k a_k D_k for the adjoints a_k = ∂g/∂t_k. So

    ∇F = Σ_k mean(a_k D_k),        mean(∇f ∇fᵀ) = Σ_kl mean(a_k a_l D_k D_lᵀ),

and the products a_k a_l are summed over the points before they meet the designs D. The size of a call alone
decides if the link is compiled and how the work is cut, so neither threads nor earlier calls change a bit.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats, slices
from poisson_fem.problem.designs import Designs
from sgld_kernels.blas import one_blas_thread
from sgld_kernels.expression import derivatives
from sgld_kernels.expression.arrays import compute
from sgld_kernels.expression.graph import ZERO, Node, walk
from sgld_kernels.link import Link, link_kernel, link_width
from sgld_kernels.tape import cost_of
from sgld_kernels.threads import map_threaded

_BLOCK, _MOST_VALUES = 2**16, 2**22  # points × rows in the second cache; the same times the nodes, in memory
_ROWS, _POINTS, _STRIPES = 512, 1024, 8
_THREAD_WORK = 1e8
# From here on the link is compiled. That takes as long as NumPy does for so many such calls.
_COMPILED_POINTS, _COMPILED_WORK, _COMPILED_CALLS = 16, 1e7, 50
_FIRST_ROWS, _ALIKE = 8, 10.0  # a slope that is this many times its range over those rows is shifted


def cloud_sums(problem: Any, *, sampled: bool = False) -> "CloudSums":
    """They are made once for a loss and a table. The scatter of the batches is that of the `sampled` loss."""
    return (problem._sampled if sampled else problem._evaluator).sums


class CloudSums:
    """`cost` is the work of one point's gradient. Undefined values come out as NaN, without a warning."""

    def __init__(self, designs: Designs) -> None:
        self.designs = designs
        adjoints, shared = (derivatives.adjoints(part, False) for part in (designs.by_row, designs.shared))
        varying = [leaf for leaf in designs.plain if leaf in adjoints]
        self._adjoints = [adjoints.get(leaf, ZERO) for leaf in (*designs.matrices, *varying)]
        self._varying = [designs.plain[leaf] for leaf in varying]
        self._shared = {slot: shared[leaf] for leaf, slot in designs.plain.items() if leaf in shared}
        self._shared_nodes = walk(*self._shared.values()), walk(designs.shared)
        nodes = walk(*self._adjoints, known=set(designs.features))
        self._link_cost = cost_of(node for node in nodes if node.has_column) + 2 * len(self._adjoints)
        self.cost = designs.rows * (self._link_cost + 2 * sum(length for *_, length in designs.spans))
        self.cost += 2 * designs.dense.size + 4 * cost_of(self._shared_nodes[0]) + 200 * designs.slots

    def losses(self, points: Floats) -> Floats:
        """F (m,) at `points` (m, d)."""
        return self._sums(points[None], "losses")[0][0]

    def gradients(self, points: Floats, calls: int = 1) -> Floats:
        """∇F (m, d). A caller that will make many such `calls` says so, which may get the link compiled."""
        return self._sums(points[None], "gradients", calls=calls)[1][0]

    def losses_and_gradients(self, points: Floats, calls: int = 1) -> tuple[Floats, Floats]:
        losses, gradients, _ = self._sums(points[None], "losses", "gradients", calls=calls)
        return losses[0], gradients[0]

    def gradients_and_scatter(self, points: Floats) -> tuple[Floats, Floats]:
        """∇F at `points` (groups, m, d), and each group's mean of Cov(∇f) over the rows, with divisor n."""
        return self._sums(points, "gradients", "scatter")[1:]

    @property
    def predictors(self) -> int:
        """How many of them a row's own part of the gradient has."""
        return len(self._adjoints)

    def _with_shared(self, slopes: Floats, values: dict[Node, Any]) -> Floats:
        """∇F, from the rows' mean slopes by the slots."""
        compute(self._shared_nodes[0], values)
        for slot, adjoint in self._shared.items():
            slopes[:, slot, None] += values[adjoint]
        return self.designs.gathered(slopes.T).T

    @one_blas_thread
    def _sums(self, points: Floats, *wanted: str, calls: int = 1) -> tuple[Floats, Floats, Floats]:
        designs, (groups, m, d), n = self.designs, points.shape, self.designs.rows
        losses, gradients = np.zeros((groups, m)), np.zeros((groups, m, d))
        with_scatter = "scatter" in wanted and n > 1
        roots = self._adjoints * ("gradients" in wanted) + [designs.by_row] * ("losses" in wanted)
        work = groups * m * n * self._link_cost * max(calls / _COMPILED_CALLS, 1)
        is_large = groups * m >= _COMPILED_POINTS and work >= _COMPILED_WORK
        evaluate = _Link(
            designs, roots, *((len(designs.matrices), is_large) if "gradients" in wanted else (0, False))
        )
        slabs = list(product(range(groups), _cut(0, m, _POINTS)))
        stripes = _cut(0, n, n if len(slabs) >= _STRIPES else max(4 * _ROWS, n // _STRIPES + 1))
        spread: Any = map_threaded if groups * m * self.cost > _THREAD_WORK else map
        over_slabs, over_stripes = (spread, map) if len(stripes) == 1 else (map, spread)

        @np.errstate(all="ignore")
        def finish(slab: tuple[int, slice]) -> Any:
            weights = designs.weights(np.asarray(points[slab], float))
            parts = over_stripes(lambda rows: self._stripe(evaluate, weights, rows, with_scatter), stripes)
            sums, mean, shifted, square = (reduce(np.add, each) / n for each in zip(*parts, strict=True))
            values = designs.inputs(weights)
            if "losses" in wanted:
                compute(self._shared_nodes[1], values)
                losses[slab] = sums[-1] + np.ravel(values[designs.shared])
            if "gradients" in wanted:
                mean[:, self._varying] = sums[: len(self._varying)].T
                gradients[slab] = self._with_shared(mean, values)
            return designs.gathered_twice(square - shifted.T @ shifted) / m if with_scatter else 0.0

        scatter = np.zeros((groups, d, d) if "scatter" in wanted else groups)
        with np.errstate(all="ignore"):
            for (group, _), part in zip(slabs, over_slabs(finish, slabs), strict=True):
                scatter[group] += part
        return losses, gradients, scatter

    @np.errstate(all="ignore")
    def _stripe(self, evaluate: "_Link", weights: Floats, stripe: slice, with_scatter: bool) -> tuple:
        """Sums over rows: of the other roots, the designs' slopes, all slopes less a shift, and products."""
        matrices, plain = list(self.designs.matrices.values()), self._varying
        count, total = len(matrices), np.zeros_like(weights)
        shifted = np.zeros_like(weights[: None if with_scatter else 0])
        sums = np.zeros((len(evaluate.roots) - evaluate.adjoints, len(weights)))
        square = np.zeros((self.designs.slots,) * 2 if with_scatter else ())
        shift = np.zeros((len(plain), len(weights), 1))
        if with_scatter and plain:  # what a row shares with the others would cancel in the covariance
            for some, _, _, values in evaluate(weights, slice(0, min(_FIRST_ROWS, self.designs.rows)), True):
                is_alike = abs(values[count:, :, 0]) > _ALIKE * np.ptp(values[count:], axis=2)
                shift[:, some, 0] = np.where(is_alike, values[count:, :, 0], 0)
        across = self.designs.matrix.shape[1] + 1 if evaluate.kernel else len(weights) * 4
        for rows in _cut(stripe.start, stripe.stop, max(_ROWS, _BLOCK // across)):
            pairs = np.zeros((count, count + len(plain), (rows.stop - rows.start) * with_scatter))
            for some, slopes, others, values in evaluate(weights, rows, with_scatter):
                total[some] += slopes
                sums[:, some] += others
                if with_scatter and plain:
                    if shift[:, some].any():
                        values[count:] -= shift[:, some]
                        others = values[count:].sum(axis=2)
                    shifted[some, plain] += others.T
                    square[np.ix_(plain, plain)] += _gram(
                        values[count:].swapaxes(1, 2).reshape(len(plain), -1)
                    )
                for k in range(count * with_scatter):
                    pairs[k, k:] += np.einsum("pr,lpr->lr", values[k], values[k:])
            # A product off the diagonal stands for its transpose too.
            for k, j in combinations_with_replacement(range(count * with_scatter), 2):
                (slots, left), (columns, right) = matrices[k], matrices[j]
                if k == j:  # BLAS takes a symmetric product in half the time
                    square[slots, slots] += (scaled := left[:, rows] * np.sqrt(pairs[k, k])) @ scaled.T
                else:
                    square[slots, columns] += (left[:, rows] * pairs[k, j]) @ right[:, rows].T * 2
            for k, (slots, design) in enumerate(matrices * with_scatter):
                square[slots, plain] += design[:, rows] @ pairs[k, count:].T * 2
        return sums, total, shifted + total[: len(shifted)], square


class RowGradients:
    """Each row's gradient as Σ_k a_k E_k and a rest that all rows share, for moments past the second.

    The `designs` E_k (predictors, rows, d) are the D_k times a matrix, as are all the gradients here.
    """

    def __init__(self, sums: CloudSums, to_axes: Floats) -> None:
        self._sums, self._to_axes, designs = sums, to_axes, sums.designs
        self._by_slot = by_slot = designs.gathered(np.eye(designs.slots)).T @ to_axes
        found = [design.T @ by_slot[slots] for slots, design in designs.matrices.values()]
        self.designs = np.array(found + [np.tile(by_slot[slot], (designs.rows, 1)) for slot in sums._varying])
        self._link = _Link(designs, sums._adjoints, len(found), True)

    def without_data(self, points: Floats) -> Floats:
        """The gradient (m, d) of the loss's terms that hold no data."""
        weights = self._sums.designs.weights(points)
        return (
            self._sums._with_shared(np.zeros_like(weights), self._sums.designs.inputs(weights))
            @ self._to_axes
        )

    def __call__(self, points: Floats) -> Iterator[tuple[slice, Floats, Floats, Floats]]:
        """Some points, their a_k (predictors, rows, points), mean(Σ a_k E_k), and the rest from the data."""
        designs, count = self._sums.designs, self._link.adjoints
        n, plain = designs.rows, self._by_slot[self._sums._varying]
        for some, slopes, sums, values in self._link(designs.weights(points), slice(0, n), True):
            values[count:] -= sums[..., None] / n  # which would cancel in the central moments
            yield some, values.mT, slopes @ self._by_slot / n, sums.T @ plain / n


class _Link:
    """The first of the `roots` may be the designs' `adjoints`. It is compiled only if they are."""

    def __init__(self, designs: Designs, roots: list[Node], adjoints: int, is_compiled: bool) -> None:
        self.designs, self.roots, self.adjoints = designs, roots, adjoints
        self.nodes = walk(*roots, known=set(designs.features))
        self.kernel: Callable[[tuple], None] | None = None
        if is_compiled:
            parts: Any = map(tuple, (roots, designs.matrices, designs.spans, designs.plain, designs.features))
            self.kernel = link_kernel(Link._make([*parts, designs.slots, designs.matrix.shape[1]]))

    def __call__(self, weights: Floats, rows: slice, keeps: bool) -> Iterator[tuple]:
        """Some points, their designs' slopes, the other roots' sums, and values (roots, points, rows)."""
        if self.kernel:
            most, evaluate = _BLOCK // (len(self.roots) + 1) if keeps else _MOST_VALUES, self._compiled
        else:
            most, evaluate = _MOST_VALUES // max(128, len(self.nodes)), self._plain
        most = max(1, most // (rows.stop - rows.start))
        most += -most % link_width() if self.kernel else 0
        for some in slices(len(weights), most):
            yield some, *evaluate(weights[some], rows, keeps)

    def _plain(self, weights: Floats, rows: slice, keeps: bool) -> tuple:
        compute(self.nodes, known := self.designs.inputs(weights, rows))
        values = np.empty((len(self.roots), len(weights), rows.stop - rows.start))
        for root, value in zip(self.roots, values, strict=True):
            value[:] = known[root]
        slopes = np.zeros(weights.shape)
        for (slots, design), adjoint in zip(
            self.designs.matrices.values(), values[: self.adjoints], strict=False
        ):
            slopes[:, slots] = adjoint @ design[:, rows].T
        return slopes, values[self.adjoints :].sum(axis=2), values

    def _compiled(self, weights: Floats, rows: slice, keeps: bool) -> tuple:
        designs, m, count = self.designs, len(weights), rows.stop - rows.start
        padded, slopes = np.zeros((2, designs.slots, width := m + -m % link_width()))
        padded[:, :m] = weights.T
        sums = np.empty((len(self.roots) - self.adjoints, width))
        values = np.empty((len(self.roots), count * keeps, width))
        data = designs.matrix, designs.table, designs.rows
        assert self.kernel
        self.kernel((width, rows.start, count, padded, *data, slopes, sums, int(keeps), values))
        return slopes.T[:m], sums[:, :m], values.swapaxes(1, 2)[:, :m]


def _gram(rows: Floats) -> Floats:
    """For a few long rows, BLAS's matrix product spends its time in packing them."""
    return np.vecdot(rows[:, None], rows) if len(rows) <= 4 else rows @ rows.T


def _cut(start: int, stop: int, most: int) -> list[slice]:
    """Nearly equal slices of at most this length."""
    count = -(-(stop - start) // most)
    return [slice(*(start + (stop - start) * j // count for j in (k, k + 1))) for k in range(count)]
