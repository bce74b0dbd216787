"""A gradient in many parameters, as loops: the predictors t, their link's adjoints a, and Σ a ∇t.

Predictors without data are one matrix product. So are the others over the full table. In a random batch each
chain has its own rows, so there a vector holds neighbouring columns, and the table is never transposed.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from sgld_kernels.chain.batches import Batches
from sgld_kernels.expression import derivatives
from sgld_kernels.expression.arithmetic import add, split
from sgld_kernels.expression.arrays import features_of
from sgld_kernels.expression.graph import ZERO, Node, make, walk
from sgld_kernels.expression.predictors import Predictor, linked, with_factor
from sgld_kernels.simd.lanes import Lanes, Memory, Place, Variable, native_width
from sgld_kernels.simd.matrices import multiply, picked, totals, transposed
from sgld_kernels.simd.vector import REAL, WORD, Vector
from sgld_kernels.tape import Tape, cost_on_tape, invariants, is_long

_COLUMNS = 8  # in a vector, on every processor, so that sums round alike
_FULL_ROWS, _DRAWN_ROWS = 32, 64  # in a chunk
_TILE_VALUES = 2**11  # of the table. This tile and the next should stay in the first cache.
_CACHED_VALUES = 2**17  # a table so short is in the second cache
# Rows of so many columns are prefetched during Σ a ∇t, and shorter ones during the link. Longer ones would
# crowd the cache, so they are only begun.
_STREAMED = range(49, 257)

_LEAST_TERMS = 4


def group_for(batch_size: int) -> int:
    """The rows of a random batch that share a load of the weights. Few may be left to fill."""
    return max(group for group in (1, 2, 4, 8) if -batch_size % group <= batch_size / 4)


def _rates(adjoints: dict[Node, Node]) -> dict[Node, float]:
    """The k of each leaf whose adjoint is k times itself, and which no other adjoint reads."""
    parts = {leaf: split(adjoint) for leaf, adjoint in adjoints.items()}
    read = set(walk(*(rest for leaf, (_, rest) in parts.items() if rest is not leaf)))
    return {leaf: k for leaf, (k, rest) in parts.items() if rest is leaf and leaf not in read}


class LoopedGradient:
    """The predictors are `plain` parameters, `dense` ones without data, and `designs` with data.

    A parameter that otherwise stands only in a Gaussian prior is no predictor: it has one of the `rates`.
    A design's terms are its slots. They begin at a multiple of `_COLUMNS`, as its `features` do in a row.
    """

    def __init__(self, loss: Node, dimension: int, is_implicit: bool) -> None:
        def is_worth(predictor: Predictor) -> bool:
            return len(predictor.indices) >= max(_LEAST_TERMS, 0 if predictor.has_column else dimension / 12)

        found, by_row, shared = linked(loss, is_worth)
        found, by_row = with_factor(found, by_row)
        self.dimension = dimension
        self.designs = [each for each in found if each.has_column]
        self.dense = [each for each in found if not each.has_column and not each.is_parameter]
        self.matrix = np.array([each.weights(dimension) for each in self.dense])
        adjoints = derivatives.adjoints(add(by_row, shared))
        rates = _rates({leaf: adjoints.get(leaf, ZERO) for leaf in found.values()})
        self.plain = [each for each in found if each.is_parameter and found[each] not in rates]
        self.rates = np.zeros(dimension)
        for each in (each for each in found if each.is_parameter):
            self.rates[each.indices] = rates.get(found[each], 0.0)
        variables = [found[each] for each in (*self.designs, *self.dense, *self.plain)]
        directions = [make(each.op, value=each.value + len(found)) for each in variables]
        self.variables = {"parameter": variables, "direction": directions}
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
        self.is_regression = len(self.slots) >= dimension - 2 and not is_long(nodes)
        self.row_cost = cost_on_tape([node for node in nodes if node.has_column])
        self.row_cost += 4 * len(self.link_features) + 3 * len(self.slots) + 40 * len(self.designs)
        self.step_cost = cost_on_tape([node for node in nodes if not node.has_column])
        self.step_cost += 2 * self.matrix.size + 8 * (dimension + len(self.slots))

    def write(self, lanes: Lanes, batches: Batches, leaves: Mapping[str, Memory], result: Memory) -> None:
        """The gradient at the leaves' "parameter" or, if they have a "direction", the Hessian's product."""
        _Emitter(self, lanes, batches, leaves).write(result)


class _Tile(NamedTuple):
    """So many `rows` of a chunk, in some lanes from `lane` on. They stay in the cache from t to Σ a ∇t."""

    row: Vector
    lane: Vector
    rows: Vector
    next_row: Vector
    next_lane: Vector


class _Emitter:
    """The link of a row has a tape of its own. Its vectors hold a group of rows for each of some `chains`."""

    def __init__(
        self, plan: LoopedGradient, lanes: Lanes, batches: Batches, leaves: Mapping[str, Memory]
    ) -> None:
        self.plan, self.lanes, self.batches, self.leaves = plan, lanes, batches, leaves
        designs, roots = len(plan.designs), plan.tangents if "direction" in leaves else plan.adjoints
        self.by_row, self.others = roots[:designs], roots[designs:]
        self.means = [node for node in walk(*roots) if node.op == "mean"]
        self.terms = [mean.args[0] for mean in self.means]
        of_row = [*self.by_row, *self.terms]
        # A loss that is linear in its designs needs only Σ a ∇t.
        self.reads_designs = any(node.op == "predictor" for node in walk(*roots))
        self.shared = [node for node in invariants(of_row, plan.link_features) if node.op != "number"]
        inputs = [each for leaf in leaves for each in plan.variables[leaf][designs:]]
        self.tape = Tape(lanes, [*inputs, *self.means], [*self.others, *self.shared, ZERO])

        self.is_full, self.group = batches.batching == "full", batches.group
        inputs = [each for leaf in leaves for each in plan.variables[leaf][:designs]]
        inputs += [*plan.link_features, *self.shared]
        # A link waits for its own results, unless several registers go through it together.
        registers = max(k for k in (1, 2, 4) if k == 1 or k * lanes.width * batches.columns <= _TILE_VALUES)
        self.chains = min(lanes.width, max(1, registers * lanes.width // self.group))
        self.wide = lanes.widened(self.chains * self.group)
        self.link = Tape(self.wide, inputs, of_row)
        self.most = _FULL_ROWS if self.is_full else 1  # of its vectors in a tile
        self.slots, self.spans = lanes.table(plan.slots, WORD), lanes.table(plan.spans, WORD)

    def write(self, result: Memory) -> None:
        lanes, plan, tape, d = self.lanes, self.plan, self.tape, self.plan.dimension
        dense, matrix = len(plan.dense), lanes.table(plan.matrix)
        plain = lanes.table(indices := [each.indices[0] for each in plan.plain], WORD)
        for k, leaf in enumerate(self.leaves.values()):
            inputs = tape.cells.after(k * len(self.others))
            if dense:
                multiply(lanes, matrix, (dense, d), (d, 1), leaf, inputs)
            for i in lanes.each(len(indices)):
                inputs[dense + i] = leaf[plain[i]]
        slopes, share = lanes.zeros(len(plan.slots)), 1 / self.batches.size.convert("sitofp", REAL)
        if self.by_row or self.means:
            self._take_means(slopes, share)
        tape.run(self.others)
        own = dict(zip(indices, self.others[dense:], strict=True))
        rates, (*_, moved) = lanes.table(plan.rates), self.leaves.values()
        for i, value in tape.each([own.get(index, ZERO) for index in range(d)]):
            result[i] = value + rates[i] * moved[i]
        if dense:
            adjoints = lanes.array(dense)
            for i, value in tape.each(self.others[:dense]):
                adjoints[i] = value
            multiply(lanes, matrix, (d, dense), (1, d), adjoints, result, result)
        for block in lanes.range(0, len(plan.slots) // _COLUMNS):
            if self.is_full:
                vectors = [slopes[block * _COLUMNS + j] for j in range(_COLUMNS)]
            else:
                vectors = transposed([self._own(slopes, lane, 0)[block] for lane in range(lanes.width)])
            for j, vector in enumerate(vectors):
                with lanes.when((index := self.slots[block * _COLUMNS + j]) < d):
                    result[index] += vector * share

    def _take_means(self, slopes: Memory, share: Vector) -> None:
        """Fill the means' cells, and add Σ a ∇t to the slots' `slopes`."""
        lanes, plan, batches, link = self.lanes, self.plan, self.batches, self.link
        group, most, designs, width = self.group, self.most, len(plan.designs), self.wide.width
        weights = [self._weights(leaf) for leaf in self.leaves.values() if self.reads_designs]
        values = [self.wide.array(designs * most) for _ in self.leaves]
        adjoints = self.wide.array(designs * most)
        features = link.cells.after(designs * len(values))
        sums = lanes.widened(lanes.width * group).zeros(len(self.means))
        places = lanes.table(np.arange(width) % group, WORD).view(0, width)[0]
        for tile in self._tiles(features.after(len(plan.link_features))):
            for weight, value in zip(weights, values, strict=False):
                self._predict(tile, weight, value)
            if designs and batches.columns not in _STREAMED and not self.is_full:
                self._prefetch(tile)
            for k in lanes.range(0, tile.rows) if self.is_full else [0]:
                chains = range(1 if self.is_full else self.chains)
                starts = [
                    batches.start(tile.row + k + r, tile.lane + c) for c in chains for r in range(group)
                ]
                batches.fetch_into(features, starts, plan.first_link_feature, len(plan.link_features))
                for place, value in enumerate(values):
                    for j in lanes.each(designs * self.reads_designs):
                        link.cells[place * designs + j] = value[most * j + k]
                link.run([*self.by_row, *self.terms])
                is_drawn = places < tile.rows  # and does not only fill a short group
                for j, adjoint in link.each(self.by_row):
                    adjoints[most * j + k] = is_drawn.choose(adjoint, 0.0)
                for j, term in link.each(self.terms):
                    sums.view(j).view(tile.lane * group, width)[0] += is_drawn.choose(term, 0.0)
            self._pull_back(tile, adjoints, slopes)
        cells = self.tape.cells.after(len(self.others) * len(values))
        for j in lanes.each(len(self.means)):
            by_lane = sums.view(j).view(0, group, group)
            first, *rest = transposed([by_lane[lane] for lane in range(lanes.width)])
            cells[j] = sum(rest, first) * share

    def _tiles(self, cells: Memory) -> Iterator[_Tile]:
        """The loop over the batch. It fills the link's `cells` with what the rows of a chain share."""
        lanes, chains, rows = self.lanes, self.chains, self.most * self.group
        shared = lanes.array(len(self.shared))
        for i, value in self.tape.each(self.shared):
            shared[i] = value
        for count in self.batches.chunks(_FULL_ROWS if self.is_full else _DRAWN_ROWS):
            for some in lanes.range(0, lanes.width // chains):
                lane = some * chains
                for i in lanes.each(len(self.shared)):
                    own = shared.view(i).view(lane, chains)[0]
                    cells[i] = picked(own, [k // self.group for k in range(self.wide.width)])
                for k in lanes.range(0, (count + (rows - 1)) / rows):
                    goes_on = (k + 1) * rows < count
                    coming = (
                        goes_on.choose((k + 1) * rows, 0),
                        goes_on.choose(lane, (lane + chains) % lanes.width),
                    )
                    yield _Tile(k * rows, lane, (count - k * rows).at_most(rows), *coming)

    def _weights(self, leaf: Memory) -> Memory:
        """The slots' parameters. For random batches they lie chain after chain."""
        lanes, d, slots = self.lanes, self.plan.dimension, self.plan.slots
        weights, indices = lanes.array(len(slots)), lanes.table(np.minimum(slots, d - 1), WORD)
        for block in lanes.range(0, len(slots) // _COLUMNS):
            vectors = [leaf[indices[block * _COLUMNS + j]] for j in range(_COLUMNS)]
            is_used = self.slots.view(0, _COLUMNS, _COLUMNS)[block] < d
            for j, vector in enumerate(vectors if self.is_full else transposed(vectors)):
                if self.is_full:
                    weights[block * _COLUMNS + j] = vector
                else:
                    self._own(weights, j, 0)[block] = is_used.choose(vector, 0.0)
        return weights

    def _own(self, memory: Memory, lane: Place, slot: Place) -> Memory:
        return memory.view(0).view(len(self.plan.slots) * lane + slot, _COLUMNS, _COLUMNS)

    def _designs(self, values: Memory) -> Iterator[tuple[Memory, Vector, Vector, Vector]]:
        """Each design's part of a tile's values, its first slot, its first feature and its length."""
        for j in self.lanes.each(len(self.plan.designs)):
            yield values.after(self.most * j), *(self.spans[3 * j + place] for place in range(3))  # type: ignore[misc]

    def _rows(self, row: Vector, lane: Vector, feature: Place) -> list[Memory]:
        starts = (self.batches.start(row + k, lane) + feature for k in range(self.group))
        return [self.batches.table.view(start, _COLUMNS, _COLUMNS) for start in starts]

    def _prefetch(self, tile: _Tile) -> None:
        lanes, batches = self.lanes, self.batches
        for chain in lanes.range(
            0, (batches.rows * batches.columns > _CACHED_VALUES).choose(lanes.word(self.chains), 0)
        ):
            for row in self._rows(tile.next_row, tile.next_lane + chain, 0):
                for block in range(batches.columns // _COLUMNS if batches.columns < _STREAMED.start else 2):
                    row.prefetch(block)

    def _predict(self, tile: _Tile, weights: Memory, values: Memory) -> None:
        lanes, batches = self.lanes, self.batches
        for own, slot, feature, length in self._designs(values):
            if self.is_full:
                matrix = batches.table.view(batches.start(tile.row, 0) + feature)
                multiply(lanes, matrix, (tile.rows, length), (batches.columns, 1), weights.after(slot), own)
                continue
            for chain in lanes.range(0, self.chains):
                rows = self._rows(tile.row, tile.lane + chain, feature)
                sums = [Variable(lanes.constant(-0.0).lane(0).spread(_COLUMNS)) for _ in rows]
                for first in range(0, self.group, together := native_width()):  # whose sums fit in registers
                    for block in lanes.range(0, (length + (_COLUMNS - 1)) / _COLUMNS):
                        weight = self._own(weights, tile.lane + chain, slot)[block]
                        for k in range(first, min(first + together, self.group)):
                            sums[k].value += rows[k][block] * weight
                own.view(0, self.group, self.group)[chain] = totals([total.value for total in sums])

    def _pull_back(self, tile: _Tile, adjoints: Memory, slopes: Memory) -> None:
        lanes, batches = self.lanes, self.batches
        for own, slot, feature, length in self._designs(adjoints):
            if self.is_full:
                matrix, sums = batches.table.view(batches.start(tile.row, 0) + feature), slopes.after(slot)
                multiply(lanes, matrix, (length, tile.rows), (1, batches.columns), own, sums, sums)
                continue
            for chain in lanes.range(0, self.chains):
                rows = self._rows(tile.row, tile.lane + chain, feature)
                coming = self._rows(tile.next_row, tile.next_lane + chain, feature)
                factors = [own.view(0)[chain * self.group + k] for k in range(self.group)]
                sums = self._own(slopes, tile.lane + chain, slot)
                for block in lanes.range(0, (length + (_COLUMNS - 1)) / _COLUMNS):
                    for row in coming if batches.columns in _STREAMED else ():
                        row.prefetch(block)
                    sums[block] = sum(
                        (row[block] * a for row, a in zip(rows, factors, strict=True)), sums[block]
                    )
