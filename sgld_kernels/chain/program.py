"""A loss and its observables, differentiated, with the parts that hold only data set apart."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgld_kernels import derivatives
from sgld_kernels.chain.batches import SPARE_COLUMNS
from sgld_kernels.graph import Graph, Listing

ARITHMETIC = ("add", "mul", "pow", "mean", "step", "is_zero", "max")
_FUNCTION_COST = 24  # in additions
_FEW_PARAMETERS = 4  # with more, a step has work enough to fill its waits
_NUMPY = {"add": np.add, "mul": np.multiply, "pow": np.power, "log": np.log, "exp": np.exp, "max": np.maximum}


class Program:
    """The listing's first root is the loss, and the others are observables.

    The `features` are the largest parts of the gradient that NumPy can compute from the data alone. They
    are the columns of the table that the chains read.
    """

    def __init__(self, source: Listing, dimension: int, is_implicit: bool) -> None:
        self.graph = graph = Graph()
        self.dimension = dimension
        loss, *self.observables = graph.read(source)
        self.gradient = derivatives.gradient(graph, loss, dimension)
        self.hessian_product = derivatives.along_direction(graph, self.gradient) if is_implicit else []
        needed = graph.needed(self.gradient + self.hessian_product)
        fixed: set[int] = set()
        for place in needed:
            op, args, _ = graph.nodes[place]
            if op in ("number", "column", *_NUMPY) and fixed.issuperset(args):
                fixed.add(place)
        read = {arg for place in needed if place not in fixed for arg in graph.nodes[place].args}
        self.features = sorted(place for place in read & fixed if graph.by_row[place])
        self.row_cost = self._cost(self.gradient, True) + 4 * len(self.features)
        self.step_cost = self._cost(self.gradient + self.observables, False)
        self.calls_functions = any(
            graph.nodes[p].args and graph.nodes[p].op not in ARITHMETIC for p in needed
        )
        self.gradient_parts = self._parted() if dimension <= _FEW_PARAMETERS else []

    def _parted(self) -> list[tuple[int, int, int]]:
        """Each slope as rest + factor·latest, where `latest` ends its longest chain of operations."""
        graph, depths = self.graph, [0] * len(self.graph.nodes)
        for place, (op, args, _) in enumerate(graph.nodes):
            if args and graph.moves[place]:
                depths[place] = max(depths[arg] for arg in args) + (1 if op in ARITHMETIC else _FUNCTION_COST)
            depths[place] += op == "parameter"
        parts = []
        for latest in self.gradient:
            rest, factor = graph.zero, graph.one
            while graph.nodes[latest].op in ("add", "mul") and graph.constant(factor) is not None:
                op, args, _ = graph.nodes[latest]
                other, latest = sorted(args, key=depths.__getitem__)
                share = graph.multiply(factor, other)
                rest, factor = (graph.add(rest, share), factor) if op == "add" else (rest, share)
            parts.append((rest, factor, latest))
        return parts

    def _cost(self, roots: list[int], by_row: bool) -> int:
        nodes = [
            self.graph.nodes[p]
            for p in self.graph.needed(roots, self.features)
            if self.graph.by_row[p] == by_row
        ]
        return sum(1 if op in ARITHMETIC else _FUNCTION_COST for op, args, _ in nodes if args)

    def feature_table(self, table: NDArray[Any]) -> NDArray[Any]:
        size = len(table) * len(self.features)
        features = np.zeros(size + SPARE_COLUMNS)[:size].reshape(len(table), -1)
        needed, block = self.graph.needed(self.features), 2**14
        for first in range(0, len(table), block):
            values: dict[int, Any] = {}
            for place in needed:
                op, args, value = self.graph.nodes[place]
                if args:
                    with np.errstate(all="ignore"):
                        values[place] = _NUMPY[op](*(values[arg] for arg in args))
                else:
                    values[place] = table[first : first + block, value] if op == "column" else value
            for column, place in enumerate(self.features):
                features[first : first + block, column] = values[place]
        return features
