"""A loss and its observables, differentiated, and written out as vector code."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgld_kernels import derivatives
from sgld_kernels.batches import Batches
from sgld_kernels.graph import Graph, Listing
from sgld_kernels.lanes import Lanes, Memory, Variable
from sgld_kernels.special import FUNCTIONS
from sgld_kernels.vector import REAL, Vector

_FUNCTION_COST = 24  # in additions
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

    def _cost(self, roots: list[int], by_row: bool) -> int:
        nodes = [
            self.graph.nodes[p]
            for p in self.graph.needed(roots, self.features)
            if self.graph.by_row[p] == by_row
        ]
        return sum(
            1 if op in ("add", "mul", "pow", "mean") else _FUNCTION_COST for op, args, _ in nodes if args
        )

    def feature_table(self, table: NDArray[Any]) -> NDArray[Any]:
        features = np.empty((len(table), len(self.features)))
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

    def write(
        self, lanes: Lanes, roots: Sequence[int], leaves: Mapping[str, Memory], batches: Batches | None = None
    ) -> list[Vector]:
        """The roots' values, with one pass over the batch for all the means among them."""
        graph, values = self.graph, dict[int, Vector]()

        def compute(places: Iterable[int]) -> None:
            for place in places:
                op, args, value = graph.nodes[place]
                if op == "number":
                    values[place] = lanes.constant(value)
                elif op in leaves:
                    values[place] = leaves[op][value]
                else:
                    values[place] = _operation(
                        op, [values[a] for a in args], [graph.constant(a) for a in args]
                    )

        means = [place for place in graph.needed(roots) if graph.nodes[place].op == "mean"]
        if means and batches:
            terms = [graph.nodes[mean].args[0] for mean in means]
            inside = graph.needed(terms, self.features)
            compute(place for place in inside if not graph.by_row[place])
            sums = [Variable(lanes.constant(0.0)) for _ in means]
            for columns in batches:
                values.update(zip(self.features, columns, strict=True))
                compute(place for place in inside if graph.by_row[place])
                for total, term in zip(sums, terms, strict=True):
                    total.value += values[term]
            share = 1 / batches.size.convert("sitofp", REAL)
            values.update({mean: total.value * share for mean, total in zip(means, sums, strict=True)})
        compute(graph.needed(roots, values))
        return [values[root] for root in roots]


def _operation(op: str, args: list[Vector], constants: list[float | None]) -> Vector:
    if op == "add":
        return args[0] + args[1]
    if op == "mul":
        return -args[1] if constants[0] == -1 else args[0] * args[1]
    if op == "pow" and constants[1] is not None:
        return FUNCTIONS[op](args[0], constants[1])
    return FUNCTIONS[op](*args)
