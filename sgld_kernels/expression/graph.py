"""The expression graph that formulas and Python functions both become.

Equal subexpressions are one object, so `is` compares them. Nothing here simplifies: SymPy would
distribute constants over x − 5000 and split exp(x − 5000), so it only ever sees the finished graph.
"""

from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakValueDictionary

CHAINED = ("add", "mul")
_EXPONENTIALS = ("exp", "expm1", "sigmoid", "sinh", "cosh")


class Node:
    """An operation on `args`, or a leaf: a number, a parameter's index, a column's name, or the row count."""

    __slots__ = (
        "__weakref__",
        "args",
        "depth",
        "has_column",
        "has_exponential",
        "has_parameter",
        "op",
        "value",
    )

    def __init__(self, op: str, args: tuple["Node", ...], value: Any) -> None:
        self.op, self.args, self.value = op, args, value
        self.has_parameter: bool = op == "parameter"
        self.has_column: bool = op == "column"
        self.has_exponential: bool = op in _EXPONENTIALS  # as a term or a factor, not inside a function
        self.depth: int = 0
        for place, arg in enumerate(args):
            self.has_parameter |= arg.has_parameter
            self.has_column |= arg.has_column
            self.has_exponential |= arg.has_exponential and op in ("add", "mul", "pow")
            continues = place == 0 and arg.op == op and op in CHAINED
            self.depth = max(self.depth, arg.depth + (not continues))


_nodes: WeakValueDictionary[tuple, Node] = WeakValueDictionary()


def make(op: str, *args: Node, value: Any = None) -> Node:
    key = (op, value, *map(id, args))  # a node keeps its arguments alive, so their ids are not reused
    node = _nodes.get(key)
    if node is None:
        node = _nodes[key] = Node(op, args, value)
    return node


def parameter(index: int) -> Node:
    return make("parameter", value=index)


def column(name: str) -> Node:
    return make("column", value=name)


ROWS = make("rows")


def walk(root: Node) -> list[Node]:
    """Every node once, after its arguments."""
    done: dict[Node, None] = {}
    stack = [root]
    while stack:
        waiting = [arg for arg in reversed(stack[-1].args) if arg not in done]
        if waiting:
            stack += waiting
        else:
            done[stack.pop()] = None
    return list(done)


def chain(node: Node, opens: Callable[[Node], bool] = bool) -> Iterator[Node]:
    """The operands of ((a op b) op c) op ..., in order. A bracket that `opens` rejects is one operand."""
    op, later = node.op, []
    while node.op == op and opens(node):
        node, last = node.args
        later.append(last)
    yield node
    yield from reversed(later)
