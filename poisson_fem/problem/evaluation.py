"""Values, gradients and Hessians of a graph in plain NumPy, on points × rows.

Gradients come from the reverse sweep of adjoints v̄ = ∂f/∂v. The Hessian is the sum over the nonlinear
nodes v = φ(a_1, a_2) of v̄ Σ_ij φ_ij ∇a_i ∇a_jᵀ, so that a linear predictor costs one matrix product.
With more than a few parameters, the means over the rows go through the linear predictors' designs.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats, slices
from poisson_fem.problem.cloud_sums import CloudSums
from poisson_fem.problem.designs import Designs
from sgld_kernels.blas import one_blas_thread
from sgld_kernels.expression import derivatives
from sgld_kernels.expression.arrays import compute
from sgld_kernels.expression.graph import ZERO, Node, walk

Values = dict[Node, Any]
Sparse = dict[int, Any]  # a gradient, by the index of the parameter

NO_DATA = np.empty((1, 0))
_VALUES_IN_MEMORY = 2**23
_FEW_PARAMETERS = 4
_MANY_POINTS = 1000  # beside which sorting the rows costs little


class Evaluator:
    """f(x, z) for the rows z of `table`. Undefined values come out as NaN, without a warning."""

    def __init__(
        self, root: Node, dimension: int, columns: Sequence[str] = (), table: Floats = NO_DATA
    ) -> None:
        self.root, self.dimension, self.columns, self.table = root, dimension, columns, table
        self.nodes = walk(root)
        self._known, self._moving = set(self.nodes), [node for node in self.nodes if node.has_parameter]
        self._slopes: dict[tuple, tuple[Node, list[Node]]] = {}
        self.places = {name: place for place, name in enumerate(columns)}
        self.block = min(max(_VALUES_IN_MEMORY // (len(self.nodes) + dimension), 128), 2**14)

    def of(self, root: Node, table: Floats | None = None) -> "Evaluator":
        """Of another expression in the same parameters and columns, and perhaps on other rows."""
        return Evaluator(root, self.dimension, self.columns, self.table if table is None else table)

    @cached_property
    def sums(self) -> CloudSums:
        return CloudSums(Designs(self.root, self.dimension, self.columns, self.table))

    @cached_property
    def _links(self) -> list["_LinkEvaluator"]:
        designs = self.sums.designs
        return [
            _LinkEvaluator(designs, designs.by_row, designs.rows),
            _LinkEvaluator(designs, designs.shared, 1),
        ]

    def row_losses(self, points: Floats) -> Floats:
        losses = np.empty((len(points), len(self.table)))
        with np.errstate(all="ignore"):
            for some, rows, values in self._blocks(points):
                losses[some, rows] = values[self.root]
        return losses

    def row_gradients(self, points: Floats) -> Floats:
        gradients = np.zeros((len(points), len(self.table), self.dimension))
        with np.errstate(all="ignore"):
            for some, rows, values in self._blocks(points):
                for index, slope in self._gradient(values).items():
                    gradients[some, rows, index] = slope
        return gradients

    def mean_loss(self, points: Floats) -> Floats:
        if self.dimension > _FEW_PARAMETERS:
            return self.sums.losses(points)
        return self._mean(points, (), lambda values, out: np.add(out, _row_mean(values[self.root]), out=out))

    def mean_gradient(self, points: Floats) -> Floats:
        if self.dimension > _FEW_PARAMETERS:
            return self.sums.gradients(points)

        def fill(values: Values, out: Floats) -> None:
            for index, slope in self._gradient(values).items():
                out[:, index] = _row_mean(slope)

        return self._mean(points, (self.dimension,), fill)

    def mean_hessian(self, points: Floats) -> Floats:
        if self.dimension > _FEW_PARAMETERS:
            with one_blas_thread, np.errstate(all="ignore"):
                return np.add(*(link.mean_hessian(points) for link in self._links))
        return self._mean(points, (self.dimension,) * 2, self._fill_hessian)

    def data_blocks(self) -> Iterator[tuple[slice, Values]]:
        """The value of every node that holds no parameter, for a few rows at a time."""
        for rows in slices(len(self.table), self.block):
            columns = np.ascontiguousarray(self.table[rows].T)[:, None, :]
            values = {node: columns[self.places[node.value]] for node in self.nodes if node.op == "column"}
            compute((node for node in self.nodes if not node.has_parameter), values)
            yield rows, values

    def _blocks(self, points: Floats) -> Iterator[tuple[slice, slice, Values]]:
        """Every node's value, for a few points and rows at a time. Shapes broadcast to (points, rows)."""
        step = max(1, self.block // len(self.table))
        for rows, values in self.data_blocks():
            for some in slices(len(points), step):
                coordinates = np.ascontiguousarray(points[some].T)[:, :, None]
                values.update({n: coordinates[n.value] for n in self._moving if n.op == "parameter"})
                compute(self._moving, values)
                yield some, rows, values

    def _mean(self, points: Floats, shape: tuple[int, ...], fill: Callable[[Values, Floats], Any]) -> Floats:
        mean = np.zeros((len(points), *shape))
        with np.errstate(all="ignore"):
            for group, copies in self._groups if len(points) >= _MANY_POINTS else [(self, 1)]:
                for some, rows, values in group._blocks(points):
                    part = np.zeros_like(mean[some])
                    fill(values, part)
                    mean[some] += part * (copies * (rows.stop - rows.start) / len(self.table))
        return mean

    @cached_property
    def _groups(self) -> list[tuple["Evaluator", int]]:
        """The different rows, by their number of copies. Counts and categories repeat a few rows often."""
        rows, copies = np.unique(self.table, axis=0, return_counts=True)
        if 4 * len(rows) > len(self.table):
            return [(self, 1)]
        return [(self.of(self.root, rows[copies == count]), int(count)) for count in np.unique(copies)]

    def _slope(self, node: Node, values: Values, *places: int) -> Any:
        """The node's derivative by the arguments at these places. A second one that is zero is None."""
        if (node, places) not in self._slopes:
            root = derivatives.slope(node, *places)
            self._slopes[node, places] = root, walk(root, known=self._known)
        root, steps = self._slopes[node, places]
        compute(steps, values)
        slope = values[root]
        for step in steps:
            del values[step]
        return None if root is ZERO and len(places) > 1 else slope

    def _adjoints(self, values: Values) -> Iterator[tuple[Node, Any]]:
        adjoints: Values = {self.root: 1.0}
        for node in reversed(self._moving):
            adjoint = adjoints.pop(node)
            yield node, adjoint
            for place, arg in enumerate(node.args):
                if arg.has_parameter:
                    share = adjoint if node.op == "add" else adjoint * self._slope(node, values, place)
                    adjoints[arg] = adjoints[arg] + share if arg in adjoints else share

    def _gradient(self, values: Values) -> Sparse:
        return {node.value: adjoint for node, adjoint in self._adjoints(values) if node.op == "parameter"}

    def _fill_hessian(self, values: Values, out: Floats) -> None:
        for term in self._curvatures(values):
            _add_outer(out, *term)
        out += out.swapaxes(1, 2).copy()

    def _curvatures(self, values: Values) -> Iterator[tuple[Any, Sparse, Sparse]]:
        """The terms weight·left·rightᵀ that make the Hessian, together with their transposes."""
        adjoints = dict(self._adjoints(values))
        last_use = {arg: node for node in self.nodes for arg in node.args}
        gradients: dict[Node, Sparse] = {}
        for node in self.nodes:
            if node.has_parameter and not node.args:
                gradients[node] = {node.value: 1.0}
            elif node.has_parameter:
                moving = [(place, arg) for place, arg in enumerate(node.args) if arg.has_parameter]
                for (i, a), (j, b) in combinations_with_replacement(moving, 2):
                    if node.op != "add" and (second := self._slope(node, values, j, i)) is not None:
                        weight = adjoints[node] * second
                        yield weight if i < j else weight / 2, gradients[a], gradients[b]
                total: Sparse = {}
                for place, arg in moving:
                    part = gradients[arg]
                    if node.op != "add":
                        slope = self._slope(node, values, place)
                        part = {i: slope * g for i, g in part.items()}
                    total = total | part | {i: total[i] + part[i] for i in total.keys() & part.keys()}
                gradients[node] = total
                for arg in node.args:
                    if last_use[arg] is node:
                        gradients.pop(arg, None)


def loss_on(problem: Any, rows: Floats, *, sampled: bool = False) -> Evaluator:
    """A problem's loss on other rows. The `sampled` one is that of the batches, with any control variates."""
    root = problem.sampled_root if sampled else problem.root
    return Evaluator(root, problem.dimension, problem.column_names, rows)


class _LinkEvaluator(Evaluator):
    """The Hessian of one part of a link. Two designs meet once, with the sum of their curvatures."""

    def __init__(self, designs: Designs, root: Node, rows: int) -> None:
        super().__init__(root, designs.slots, (), np.empty((rows, 0)))
        self.designs, self._steps = designs, walk(root, known=set(designs.features))
        self._known = {*self._steps, *designs.features}
        self._matrices = {leaf.value: each for leaf, each in designs.matrices.items()}
        self._plain = {leaf.value: slot for leaf, slot in designs.plain.items()}

    def mean_hessian(self, points: Floats) -> Floats:
        designs, n, weights = self.designs, len(self.table), self.designs.weights(points)
        hessians = np.empty((len(points), designs.dimension, designs.dimension))
        step = max(1, min(self.block // n, _VALUES_IN_MEMORY // (designs.slots**2 + 1)))
        for some in slices(len(points), step):
            half = np.zeros((len(weights[some]), designs.slots, designs.slots))
            for rows in slices(n, self.block):
                self._add_rows(half, weights[some], rows)
            hessians[some] = designs.gathered_twice(half) * (2 / n)
        return hessians

    def _add_rows(self, half: Floats, weights: Floats, rows: slice) -> None:
        compute(self._steps, values := self.designs.inputs(weights, rows))
        count, plain = rows.stop - rows.start, self._plain
        pairs: dict[tuple[int, int], Any] = {}
        for weight, left, right in self._curvatures(values):
            sides = [{plain[k]: side[k] for k in side if k in plain} for side in (left, right)]
            if all(sides):
                _add_outer(half, weight * count, *sides)
            for i, j in product([k for k in left if k not in plain], right):
                pairs[i, j] = pairs.get((i, j), 0) + weight * left[i] * right[j]
            for i, j in product([k for k in right if k not in plain], [k for k in left if k in plain]):
                pairs[i, j] = pairs.get((i, j), 0) + weight * right[i] * left[j]
        for (i, j), weight in pairs.items():
            (slots, design), weight = self._matrices[i], np.broadcast_to(weight, (len(half), count))
            if j in plain:
                half[:, slots, plain[j]] += weight @ design[:, rows].T
            elif i == j and (weight >= 0).all():  # BLAS takes a symmetric product in half the time
                scaled = np.sqrt(weight)[:, :, None] * design[:, rows].T
                half[:, slots, slots] += scaled.swapaxes(1, 2) @ scaled
            else:
                others, second = self._matrices[j]
                half[:, slots, others] += design[:, rows] @ (weight[:, :, None] * second[:, rows].T)


def _row_mean(value: Any) -> Any:
    return value.mean(axis=1) if np.ndim(value) else value


def _add_outer(out: Floats, weight: Any, left: Sparse, right: Sparse) -> None:
    """Add the mean over rows of weight·left·rightᵀ."""
    shape = np.broadcast_shapes(
        (len(out), 1), *{np.shape(g) for g in (weight, *left.values(), *right.values())}
    )
    a, b = (np.stack([np.broadcast_to(g, shape) for g in side.values()], axis=1) for side in (left, right))
    a = a * np.broadcast_to(weight / shape[1], shape)[:, None, :]
    out[:, np.array(list(left))[:, None], list(right)] += a @ b.swapaxes(1, 2)
