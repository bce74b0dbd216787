"""A graph's values in NumPy, and its features: the largest parts that hold data and no parameter."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgld_kernels.expression.functions import PRIMITIVES
from sgld_kernels.expression.graph import Node, interpret, walk

_BLOCK = 2**14  # rows


def compute(nodes: Iterable[Node], values: dict[Node, Any]) -> None:
    """Add the nodes' values, in order, to those of the parameters and columns."""
    for node in nodes:
        if node.args:
            values[node] = PRIMITIVES[node.op].numpy(*[values[arg] for arg in node.args])
        elif node.op == "number":
            values[node] = np.float64(node.value)


@np.errstate(all="ignore")
def of_numbers(op: str, args: Sequence[Node]) -> float:
    return float(PRIMITIVES[op].numpy(*(np.float64(arg.value) for arg in args)))


def on_columns(roots: Sequence[Node], points: NDArray[Any]) -> list[NDArray[Any]]:
    """Graphs without data at points (..., d), of which only their own coordinates are read."""
    nodes = walk(*roots)
    values = {node: points[..., node.value] for node in nodes if node.op == "parameter"}
    compute(nodes, values)
    return [np.broadcast_to(values[root], points.shape[:-1]) for root in roots]


def slope_at(op: str, *args: Any, place: int = 0) -> Any:
    """A primitive's derivative by one of its arguments."""
    rule = PRIMITIVES[op].slopes[place]
    return interpret(rule, args, lambda name, *values: PRIMITIVES[name].numpy(*values), np.float64)


def features_of(*roots: Node) -> list[Node]:
    read = [*roots, *(arg for node in walk(*roots) if node.has_parameter for arg in node.args)]
    return [node for node in dict.fromkeys(read) if node.has_column and not node.has_parameter]


def by_row(feature: Node, names: Sequence[str], table: NDArray[Any]) -> NDArray[Any]:
    """The value in each row of a graph without parameters."""
    tabulate([feature], names, table, values := np.empty((1, len(table))))
    return values[0]


def tabulate(features: Sequence[Node], names: Sequence[str], table: NDArray[Any], out: NDArray[Any]) -> None:
    """Fill `out`, of shape (features, rows), from a table of shape (rows, names)."""
    nodes, places = walk(*features), {name: place for place, name in enumerate(names)}
    for first in range(0, len(table), _BLOCK):
        rows = slice(first, first + _BLOCK)
        values = {node: table[rows, places[node.value]] for node in nodes if node.op == "column"}
        with np.errstate(all="ignore"):
            compute(nodes, values)
        for row, feature in zip(out, features, strict=True):
            row[rows] = values[feature]
