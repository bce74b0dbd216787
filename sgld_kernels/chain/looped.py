"""A gradient in many parameters, as loops: the predictors t, their link's adjoints a, and Σ a ∇t.

Predictors without data are one matrix product. So are the others over the full table. In a random batch each
chain has its own rows, so there a vector holds neighbouring columns, and the table is never transposed.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sgld_kernels.chain.batches import Batches
from sgld_kernels.expression import derivatives
from sgld_kernels.expression.arithmetic import add
from sgld_kernels.expression.arrays import features_of
from sgld_kernels.expression.graph import ZERO, Node, make, walk
from sgld_kernels.expression.predictors import Predictor, linked
from sgld_kernels.simd.lanes import Lanes, Memory, Place, Variable
from sgld_kernels.simd.matrices import multiply, totals, transposed
from sgld_kernels.simd.vector import REAL, WORD, Vector
from sgld_kernels.tape import Tape, cost_on_tape

_COLUMNS = 8  # in a vector, on every processor, so that sums round alike
_ROWS = 4  # that share a load of the weights
_LEAST_TERMS = 4
_CHUNK_VALUES = 2**15  # of the table, which should stay in the second cache from t to Σ a ∇t


class LoopedGradient:
    """The predictors are `plain` parameters, `dense` ones without data, and `designs` with data.

    A design's terms are its slots. They begin at a multiple of `_COLUMNS`, as its `features` do in a row.
    """

    def __init__(self, loss: Node, dimension: int, is_implicit: bool) -> None:
        def is_worth(predictor: Predictor) -> bool:
            return len(predictor.indices) >= max(_LEAST_TERMS, 0 if predictor.has_column else dimension / 12)

        found, by_row, shared = linked(loss, is_worth)
        self.dimension = dimension
        self.designs = [each for each in found if each.has_column]
        self.plain = [each for each in found if each.is_parameter]
        self.dense = [each for each in found if not each.has_column and not each.is_parameter]
        self.matrix = np.array([each.weights(dimension) for each in self.dense])
        variables = [found[each] for each in (*self.designs, *self.dense, *self.plain)]
        directions = [make(each.op, value=each.value + len(found)) for each in variables]
        self.variables = {"parameter": variables, "direction": directions}
        adjoints = derivatives.adjoints(add(by_row, shared))
        self.adjoints = [adjoints.get(each, ZERO) for each in variables]
        speeds = {each.value: direction for each, direction in zip(variables, directions, strict=True)}
        self.tangents = derivatives.tangents(self.adjoints, speeds.__getitem__) if is_implicit else []

        self.features: list[Node] = []
        self.slots: list[int] = []  # their parameters, or d for those that only fill a vector
        self.spans: list[int] = []  # for each design: its first slot, its first feature and its length
        firsts: dict[tuple, int] = {}
        for indices, coefficients in self.designs:
            if coefficients not in firsts:
                self.features += [ZERO] * (-len(self.features) % _COLUMNS)
                firsts[coefficients] = len(self.features)
                self.features += coefficients
            self.spans += [len(self.slots), firsts[coefficients], len(indices)]
            self.slots += [*indices, *[dimension] * (-len(indices) % _COLUMNS)]
        self.link_features = features_of(*self.adjoints, *self.tangents)
        self.first_link_feature = len(self.features)
        self.features += self.link_features
        self.features += [ZERO] * (-len(self.features) % _COLUMNS if self.designs else 0)

        nodes = walk(*self.adjoints, known=set(self.link_features))
        self.row_cost = cost_on_tape([node for node in nodes if node.has_column])
        self.row_cost += 4 * len(self.link_features) + 3 * len(self.slots) + 40 * len(self.designs)
        self.step_cost = cost_on_tape([node for node in nodes if not node.has_column])
        self.step_cost += 2 * self.matrix.size + 8 * (dimension + len(self.slots))

    def write(self, lanes: Lanes, batches: Batches, leaves: Mapping[str, Memory], result: Memory) -> None:
        """The gradient at the leaves' "parameter" or, if they have a "direction", the Hessian's product."""
        _Emitter(self, lanes, batches, leaves).write(result)


class _Emitter:
    def __init__(
        self, plan: LoopedGradient, lanes: Lanes, batches: Batches, leaves: Mapping[str, Memory]
    ) -> None:
        self.plan, self.lanes, self.batches, self.leaves = plan, lanes, batches, leaves
        self.roots = plan.tangents if "direction" in leaves else plan.adjoints
        self.means = [node for node in walk(*self.roots) if node.op == "mean"]
        # A loss that is linear in its designs needs only Σ a ∇t.
        self.reads_designs = any(node.op == "predictor" for node in walk(*self.roots))
        self.terms = [mean.args[0] for mean in self.means]
        inputs = [
            *self.means,
            *plan.link_features,
            *(each for leaf in leaves for each in plan.variables[leaf]),
        ]
        self.tape = Tape(lanes, inputs, [*self.roots, *self.terms])
        self.features = self.tape.cells.after(len(self.means))
        first = len(self.means) + len(plan.link_features)
        self.inputs = [self.tape.cells.after(first + k * len(self.roots)) for k in range(len(leaves))]
        self.slots, self.spans = lanes.table(plan.slots, WORD), lanes.table(plan.spans, WORD)
        self.is_full = batches.batching == "full"
        self.most = min(64, max(_ROWS, _CHUNK_VALUES // (lanes.width * max(1, batches.columns)) // 4 * 4))
        self.most = 32 if self.is_full else self.most

    def write(self, result: Memory) -> None:
        lanes, plan, d = self.lanes, self.plan, self.plan.dimension
        designs, dense, matrix = len(plan.designs), len(plan.dense), lanes.table(plan.matrix)
        plain = lanes.table([each.indices[0] for each in plan.plain], WORD)
        for leaf, inputs in zip(self.leaves.values(), self.inputs, strict=True):
            if dense:
                multiply(lanes, matrix, (dense, d), (d, 1), leaf, inputs.after(designs))
            for i in lanes.each(len(plan.plain)):
                inputs[designs + dense + i] = leaf[plain[i]]
        total, adjoints = lanes.zeros(d + 1), lanes.array(len(self.roots))
        if designs or self.means:
            self._take_means(total)
        for i, value in self.tape.each(self.roots[designs:]):
            adjoints[i] = value
        for i in lanes.each(len(plan.plain)):
            total[plain[i]] += adjoints[dense + i]
        if dense:
            multiply(lanes, matrix, (d, dense), (1, d), adjoints, result, total)
        else:
            lanes.copy(total, result, d)

    def _take_means(self, total: Memory) -> None:
        """Fill the means' cells, and add the designs' part of the gradient to `total`."""
        lanes, tape, batches, most = self.lanes, self.tape, self.batches, self.most
        designs, slots = len(self.plan.designs), len(self.plan.slots)
        by_row = self.roots[:designs]
        tape.run_before([*by_row, *self.terms], lambda node: node.has_column)
        weights = [self._weights(leaf) for leaf in self.leaves.values() if self.reads_designs]
        values = [lanes.array(designs * most) for _ in self.leaves]  # the first also takes the adjoints
        sums, slopes = lanes.zeros(len(self.means)), lanes.zeros(slots)
        for count in batches.chunks(most, 1 if self.is_full else _ROWS):
            for weight, value in zip(weights, values, strict=False):
                self._predict(count, weight, value)
            for k in lanes.range(0, count):
                batches.fetch_into(
                    self.features, k, self.plan.first_link_feature, len(self.plan.link_features)
                )
                for inputs, value in zip(self.inputs, values, strict=True):
                    for j in lanes.each(designs * self.reads_designs):
                        inputs[j] = value[most * j + k]
                tape.run([*by_row, *self.terms])
                for j, adjoint in tape.each(by_row):
                    values[0][most * j + k] = adjoint
                for j, term in tape.each(self.terms):
                    sums[j] += term
            self._pull_back(count, values[0], slopes)
        share = 1 / batches.size.convert("sitofp", REAL)
        for j in lanes.each(len(self.means)):
            tape.cells[j] = sums[j] * share
        for block in lanes.range(0, slots // _COLUMNS):
            first = block * _COLUMNS
            if self.is_full:
                vectors = [slopes[first + j] for j in range(_COLUMNS)]
            else:
                vectors = transposed([self._own(slopes, lane, 0)[block] for lane in range(lanes.width)])
            for j, vector in enumerate(vectors):
                total[self.slots[first + j]] += vector * share

    def _weights(self, leaf: Memory) -> Memory:
        """The slots' parameters. For random batches they lie chain after chain."""
        lanes, d = self.lanes, self.plan.dimension
        weights = lanes.array(len(self.plan.slots))
        for block in lanes.range(0, len(self.plan.slots) // _COLUMNS):
            indices = [self.slots[block * _COLUMNS + j] for j in range(_COLUMNS)]
            vectors = [(i < d).choose(leaf[i.at_most(d - 1)], 0.0) for i in indices]
            for j, vector in enumerate(vectors if self.is_full else transposed(vectors)):
                if self.is_full:
                    weights[block * _COLUMNS + j] = vector
                else:
                    self._own(weights, j, 0)[block] = vector
        return weights

    def _own(self, memory: Memory, lane: Place, slot: Place) -> Memory:
        return memory.view(0).view(len(self.plan.slots) * lane + slot, _COLUMNS, _COLUMNS)

    def _designs(self, values: Memory) -> Iterator[tuple[Memory, Vector, Vector, Vector]]:
        """Each design's part of a chunk's values, its first slot, its first feature and its length."""
        for j in self.lanes.each(len(self.plan.designs)):
            yield values.after(self.most * j), *(self.spans[3 * j + place] for place in range(3))  # type: ignore[misc]

    def _groups(
        self, count: Vector, values: Memory, feature: Vector
    ) -> Iterator[tuple[Vector, Any, list[Memory]]]:
        """A lane, and some of its rows: their places among the `values`, and their features."""
        lanes, batches = self.lanes, self.batches
        for lane in lanes.range(0, lanes.width):
            for group in lanes.range(0, (count + (_ROWS - 1)) / _ROWS):
                starts = [batches.start(group * _ROWS + k, lane) for k in range(_ROWS)]
                rows = [batches.table.view(start + feature, _COLUMNS, _COLUMNS) for start in starts]
                yield lane, values.view(group * _ROWS).view(lane, 1, lanes.width), rows

    def _predict(self, count: Vector, weights: Memory, values: Memory) -> None:
        lanes, batches = self.lanes, self.batches
        for own, slot, feature, length in self._designs(values):
            if self.is_full:
                rows = batches.table.view(batches.start(0, 0) + feature)
                multiply(lanes, rows, (count, length), (batches.columns, 1), weights.after(slot), own)
                continue
            for lane, places, group in self._groups(count, own, feature):
                sums = [Variable(lanes.constant(0.0).lane(0).spread(_COLUMNS)) for _ in group]
                for block in lanes.range(0, (length + (_COLUMNS - 1)) / _COLUMNS):
                    weight = self._own(weights, lane, slot)[block]
                    for total, row in zip(sums, group, strict=True):
                        total.value += row[block] * weight
                for k, value in enumerate(totals([total.value for total in sums])):
                    places[k] = value

    def _pull_back(self, count: Vector, adjoints: Memory, slopes: Memory) -> None:
        lanes, batches = self.lanes, self.batches
        for own, slot, feature, length in self._designs(adjoints):
            if self.is_full:
                rows, sums = batches.table.view(batches.start(0, 0) + feature), slopes.after(slot)
                multiply(lanes, rows, (length, count), (1, batches.columns), own, sums, sums)
                continue
            for k in lanes.range(count, (count + (_ROWS - 1)) & -_ROWS):
                own[k] = 0.0  # for the rows that fill a short group
            for lane, places, group in self._groups(count, own, feature):
                factors, sums = [places[k] for k in range(_ROWS)], self._own(slopes, lane, slot)
                for block in lanes.range(0, (length + (_COLUMNS - 1)) / _COLUMNS):
                    sums[block] = sum(
                        (row[block] * a for row, a in zip(group, factors, strict=True)), sums[block]
                    )
