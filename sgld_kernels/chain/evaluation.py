"""A graph's nodes as vector code, with one pass over the batch for all the means among them.

A row's operations form a long chain, and a processor overlaps only a few such chains. So a chunk of rows
goes through three short loops: up to the first functions such as exp, through them, and on into the sums.
A single chain takes the first two in one, with rows across the lanes.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from sgld_kernels.chain.batches import Batches
from sgld_kernels.chain.program import ChainProgram
from sgld_kernels.expression.functions import across_lanes
from sgld_kernels.expression.graph import Node, walk
from sgld_kernels.simd.lanes import Lanes, Memory, Variable, native_width
from sgld_kernels.simd.vector import REAL, Vector, out_of_line
from sgld_kernels.tape import is_function, operated

_LONG_CODE = 1000  # operations, past which a copy of each function at each use takes too long to compile
_CHUNK_VALUES = 3000  # doubles handed from loop to loop, which should stay in the first cache


def evaluated(
    lanes: Lanes,
    program: ChainProgram,
    roots: Sequence[Node],
    leaves: Mapping[str, Memory],
    batches: Batches | None = None,
) -> list[Vector]:
    evaluation = _Evaluation(lanes, program, leaves)
    if batches and (means := [node for node in walk(*roots) if node.op == "mean"]):
        evaluation.take_means(means, batches)
    evaluation.compute(walk(*roots, known=evaluation.values))
    return [evaluation.values[root].spread(lanes.width) for root in roots]


class _Evaluation:
    def __init__(self, lanes: Lanes, program: ChainProgram, leaves: Mapping[str, Memory]) -> None:
        self.lanes, self.features, self.leaves = lanes, program.features, leaves
        self.is_long = program.row_cost + program.step_cost > _LONG_CODE
        self.values: dict[Node, Vector] = {}

    def compute(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self.values[node] = self._value(node)

    def _value(self, node: Node) -> Vector:
        op, given = node.op, [self.values[arg] for arg in node.args]
        if not given:
            return self.lanes.constant(node.value) if op == "number" else self.leaves[op][node.value]
        if self.is_long and is_function(node):
            return out_of_line(op, partial(across_lanes, op), *given)
        return operated(node, given)

    def _take(self, columns: list[Vector]) -> None:
        self.values.update(zip(self.features, columns, strict=True))

    def take_means(self, means: list[Node], batches: Batches) -> None:
        values = self.values
        terms = [mean.args[0] for mean in means]
        needed = walk(*terms, known=set(self.features))
        self.compute(node for node in needed if not node.has_column)
        by_row = [node for node in needed if node.has_column]
        if batches.batching == "one row":
            self._take(batches.one_row())
            self.compute(by_row)
            results = [values[term] for term in terms]
        else:
            share = 1 / batches.size.convert("sitofp", REAL)
            results = [total.value * share for total in self._sums(terms, by_row, batches)]
        values.update(zip(means, results, strict=True))

    def _sums(self, terms: list[Node], by_row: list[Node], batches: Batches) -> list[Variable]:
        lanes, values = self.lanes, self.values
        early, middle, late = self._stages(by_row)
        reread = self.features if batches.is_direct or not middle else []
        for_middle = self._inputs(middle, [arg for node in middle for arg in node.args])
        for_late = self._inputs([*late, *reread], [*terms, *(arg for p in late for arg in p.args)])
        across = native_width() if lanes.width == 1 else 1
        handed = dict.fromkeys(for_late + (for_middle if across == 1 else []))
        before, within = ([node for node in handed if (node in middle) == side] for side in (False, True))
        most = max(2, across, min(64, _CHUNK_VALUES // (lanes.width * (len(handed) + 1)) // 8 * 8))
        buffers = {node: lanes.array(most) for node in handed}
        wide = {p: each.view(0, across * lanes.width, across * lanes.width) for p, each in buffers.items()}
        sums = [Variable(lanes.constant(0.0)) for _ in terms]
        for count in batches.chunks(most):
            for k in lanes.range(0, (count + (across - 1)) / across) if middle else ():
                self._take(batches.fetch(k, across, count))
                self.compute(early)
                if across > 1:
                    values.update({node: values[node].rounded for node in for_middle})  # as if stored
                    self.compute(middle)
                for node in before if across == 1 else handed:
                    wide[node][k] = values[node]
            for k in lanes.range(0, count) if middle and across == 1 else ():
                values.update({node: buffers[node][k] for node in for_middle})
                self.compute(middle)
                for node in within:
                    buffers[node][k] = values[node]
            for k in lanes.range(0, count):
                if reread:
                    self._take(batches.fetch(k, 1, count))
                values.update({node: buffers[node][k] for node in for_late})
                self.compute(late)
                for total, term in zip(sums, terms, strict=True):
                    total.value += values[term]
        return sums

    def _stages(self, by_row: list[Node]) -> tuple[list[Node], list[Node], list[Node]]:
        """The nodes before any function, those from the first function to the last, and the rest."""
        functions = {node for node in by_row if is_function(node)}
        feeding, fed = set(walk(*functions)), set(functions)
        for node in by_row:
            if not fed.isdisjoint(node.args):
                fed.add(node)
        early = [node for node in by_row if node in feeding and node not in fed]
        middle = [node for node in by_row if node in feeding and node in fed]
        return early, middle, [node for node in by_row if node not in feeding]

    def _inputs(self, own: list[Node], used: list[Node]) -> list[Node]:
        inside = set(own)
        return [node for node in dict.fromkeys(used) if node.has_column and node not in inside]
