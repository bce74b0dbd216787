"""Graphs as vector code whose length does not grow with theirs.

Every node has a cell in memory. A short stretch of the graph is written out. A long one becomes a table of
operations on cells, with like ones side by side, and the code holds one loop for each kind of operation.
The table goes piece by piece, and the nodes that only their own piece reads share their cells with the next.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any

import numpy as np

from sgld_kernels.expression.functions import PRIMITIVES, across_lanes
from sgld_kernels.expression.graph import MINUS_ONE, Node, walk
from sgld_kernels.simd.lanes import Lanes, Place
from sgld_kernels.simd.vector import WORD, Vector

# Work is counted in additions. An operation from the table costs some more, in loads and a store.
_FUNCTION_COST, _TABLE_COST = 24, 3
_WRITTEN_OUT = 300
_PIECE = 192  # nodes, whose cells stay in the first cache


def is_function(node: Node) -> bool:
    """Whether the node costs much more than an addition."""
    return node.op in PRIMITIVES and PRIMITIVES[node.op].cost > 1


def cost_of(nodes: Iterable[Node]) -> int:
    return sum(_FUNCTION_COST if is_function(node) else bool(node.args) for node in nodes)


def is_long(nodes: Iterable[Node]) -> bool:
    return cost_of(nodes) > _WRITTEN_OUT


def cost_on_tape(nodes: Sequence[Node]) -> int:
    return cost_of(nodes) + _TABLE_COST * len(nodes) * is_long(nodes)


def invariants(roots: Sequence[Node], features: Sequence[Node]) -> list[Node]:
    """What the roots read that is alike in all rows, and so is computed ahead of a loop over them."""
    nodes = walk(*roots, known=set(features))
    read = [*roots, *(arg for node in nodes if node.has_column for arg in node.args)]
    return [node for node in dict.fromkeys(read) if not node.has_column]


def operated(node: Node, given: list[Vector]) -> Vector:
    """The node's value from those of its arguments."""
    if node.op == "mul" and node.args[0] is MINUS_ONE:
        return -given[1]
    if node.op == "pow" and node.args[1].op == "number":
        return across_lanes("pow", given[0], node.args[1].value)
    return across_lanes(node.op, *given)


def _kind(node: Node) -> tuple:
    """Nodes of one kind have the same code."""
    if node.op == "pow" and node.args[1].op == "number":
        return node.op, node.args[1].value
    return (node.op, -1.0) if node.op == "mul" and node.args[0] is MINUS_ONE else (node.op,)


class Tape:
    """The caller fills the first `cells`, which are those of the `inputs`, before a stretch reads them."""

    def __init__(self, lanes: Lanes, inputs: Sequence[Node], roots: Sequence[Node]) -> None:
        self.lanes, self._stored = lanes, set(inputs)
        nodes = walk(*roots, known=self._stored)
        self._places = {node: place for place, node in enumerate([*inputs, *nodes])}
        self._uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
        self._spare = len(inputs) + len(nodes)
        self.cells = lanes.array(self._spare + _PIECE * is_long(nodes))

    def run(self, roots: Sequence[Node]) -> None:
        """Fill the roots' cells. Later stretches take them as they are."""
        nodes = walk(*roots, known=self._stored)
        if is_long(nodes):
            self._from_table(nodes, set(roots))
            return
        values: dict[Node, Vector] = {}

        def value(node: Node) -> Vector:
            if node.op == "number":
                return self.lanes.constant(node.value)
            return values[node] if node in values else self.cells[self._places[node]]

        for node in nodes:
            values[node] = operated(node, list(map(value, node.args))) if node.args else value(node)
        self._fill_numbers([root for root in nodes if root.op == "number" and root in roots])
        for root in dict.fromkeys(root for root in roots if root in values and root.args):
            self.cells[self._places[root]] = values[root]
        self._stored.update(roots)

    def each(self, roots: Sequence[Node]) -> Iterator[tuple[Place, Vector]]:
        """Run the roots, and loop over their indices and values."""
        self.run(roots)
        places = self.lanes.table([self._places[root] for root in roots], WORD)
        for i in self.lanes.each(len(roots)):
            yield i, self.cells[places[i]]

    def _fill_numbers(self, numbers: list[Node]) -> None:
        places = self.lanes.table([self._places[node] for node in numbers], WORD)
        values = self.lanes.table([node.value for node in numbers])
        for i in self.lanes.each(len(numbers)):
            self.cells[places[i]] = values[i]

    def _from_table(self, nodes: list[Node], roots: set[Node]) -> None:
        lanes, cells, places = self.lanes, self.cells, dict(self._places)
        ordered: list[Node] = []
        for first in range(0, len(nodes), _PIECE):
            piece, levels = nodes[first : first + _PIECE], dict[Node, int]()
            uses = Counter(arg for node in piece for arg in node.args)
            for spare, node in enumerate(piece, self._spare):
                levels[node] = 1 + max((levels.get(arg, 0) for arg in node.args), default=0)
                if uses[node] == self._uses[node] and node not in roots:
                    places[node] = spare
                else:
                    self._stored.add(node)
            ordered += [piece[k] for *_, k in sorted((levels[n], _kind(n), k) for k, n in enumerate(piece))]

        def words(node: Node) -> list[int]:
            given = [places[arg] for arg in node.args] or [int(np.float64(node.value).view(np.int64))]
            return [places[node], given[0], given[-1]]

        models = {_kind(node): node for node in ordered}
        runs: Any = [(list(models).index(kind), len(list(like))) for kind, like in groupby(ordered, _kind)]
        kinds = lanes.table([kind for kind, _ in runs], WORD)
        edges = lanes.table([0, *accumulate(count for _, count in runs)], WORD)
        code = lanes.table(list(map(words, ordered)), WORD)
        for run in lanes.range(0, len(runs)):
            for kind, model in enumerate(models.values()):
                with lanes.when(kinds[run].equals(kind)):
                    for i in lanes.range(edges[run], edges[run + 1]):
                        given = [cells[code[3 * i + 1 + place]] for place in range(len(model.args))]
                        cells[code[3 * i]] = operated(model, given) if given else code[3 * i + 1].real
