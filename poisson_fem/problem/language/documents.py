"""A graph as JSON: a list of nodes [operation, argument's place, ...] or [kind of leaf, value], root last."""

from collections.abc import Collection
from typing import Any

from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import shown
from poisson_fem.problem.language import algebra
from sgld_kernels.expression import graph
from sgld_kernels.expression.functions import FUNCTIONS, PRIMITIVES, STORED
from sgld_kernels.expression.graph import Node


def encode(root: Node) -> list[list[Any]]:
    places = {node: place for place, node in enumerate(graph.walk(root))}
    return [[node.op, *([places[arg] for arg in node.args] or [node.value])] for node in places]


def decode(entries: Any, dimension: int, columns: Collection[str]) -> Node:
    if not isinstance(entries, list) or not entries:
        raise damaged("it has no expression")
    limits.enforce(len(entries), limits.OPERATIONS, "operations", "Save a smaller problem.")
    nodes: list[Node] = []
    for entry in entries:
        match entry:
            case ["number", float(value) | int(value)]:
                nodes.append(algebra.number(value))
            case ["parameter", int(index)] if 0 <= index < dimension:
                nodes.append(graph.parameter(int(index)))
            case ["column", str(name)] if name in columns:
                nodes.append(graph.column(name))
            case ["rows", None]:
                nodes.append(graph.ROWS)
            case [str(op), *places] if (
                op in PRIMITIVES
                and (op in FUNCTIONS or op in STORED)
                and len(places) == len(PRIMITIVES[op].slopes)
                and all(type(place) is int and 0 <= place < len(nodes) for place in places)
            ):
                args = [nodes[place] for place in places]
                nodes.append(algebra.power(*args) if op == "pow" else algebra.call(op, *args))
            case _:
                raise damaged(f"node {len(nodes)} of its expression is {shown(entry)}")
    return nodes[-1]


def damaged(cause: str) -> InputError:
    return InputError(
        f"The stored problem cannot be read: {cause}. Save it again from its source.", "problem"
    )
