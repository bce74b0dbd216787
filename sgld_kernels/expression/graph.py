"""The expression graph. Losses, observables, their derivatives and the functions' own rules are all such.

Equal subexpressions are one object, so `is` compares them. Nothing here simplifies: x − 5000 stays as it is.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, TypeVar
from weakref import WeakValueDictionary

CHAINED = ("add", "mul")

Value = TypeVar("Value")


def _operator(op: str, swapped: bool = False) -> Callable[["Node", "Node | float"], "Node"]:
    return lambda a, b: operation(op, b, a) if swapped else operation(op, a, b)


class Node:
    """An operation on `args`, or a leaf: a number, a parameter's index, a column's name, or the row count.

    Derivatives add the leaf "direction", which has an index too, and the "mean" over a batch's rows.
    In a link, the leaf "predictor" is a parameter that differs from row to row.
    `outer` names the functions that stand in the node as terms or factors, and not inside another function.
    """

    __slots__ = ("__weakref__", "args", "depth", "has_column", "has_parameter", "op", "outer", "value")

    def __init__(self, op: str, args: tuple["Node", ...], value: Any) -> None:
        self.op, self.args, self.value = op, args, value
        self.has_parameter: bool = op in ("parameter", "predictor", "direction", "mean")
        self.has_column: bool = op in ("column", "predictor")
        self.depth: int = 0
        for place, arg in enumerate(args):
            self.has_parameter |= arg.has_parameter
            self.has_column |= arg.has_column and op != "mean"
            continues = place == 0 and arg.op == op and op in CHAINED
            self.depth = max(self.depth, arg.depth + (not continues))
        self.outer: frozenset[str] = (
            args[0].outer | args[1].outer if op in (*CHAINED, "pow") else frozenset([op])
        )

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)

    def __neg__(self) -> "Node":
        return -1 * self

    def __sub__(self, other: "Node | float") -> "Node":
        return self + -other

    def __rsub__(self, other: float) -> "Node":
        return other + -self


_nodes: WeakValueDictionary[tuple, Node] = WeakValueDictionary()


def make(op: str, *args: Node, value: Any = None) -> Node:
    key = (op, value, *map(id, args))  # a node keeps its arguments alive, so their ids are not reused
    node = _nodes.get(key)
    if node is None:
        node = _nodes[key] = Node(op, args, value)
    return node


def number(value: float) -> Node:
    return make("number", value=float(value) + 0.0)


def parameter(index: int) -> Node:
    return make("parameter", value=index)


def column(name: str) -> Node:
    return make("column", value=name)


def is_kink(node: Node) -> bool:
    return node.op == "max" and node.has_parameter


def is_jump(node: Node) -> bool:
    return node.op == "indicator" and node.has_parameter


def as_node(value: Node | float) -> Node:
    return value if isinstance(value, Node) else number(value)


def operation(op: str, *args: Node | float) -> Node:
    return make(op, *map(as_node, args))


ZERO, ONE, MINUS_ONE = map(number, (0, 1, -1))
ROWS = make("rows")


def walk(*roots: Node, known: Container[Node] = ()) -> list[Node]:
    """Every node once, after its arguments, down to and without the `known` ones."""
    done: dict[Node, None] = {}
    stack = [root for root in reversed(roots) if root not in known]
    while stack:
        waiting = [arg for arg in reversed(stack[-1].args) if arg not in done and arg not in known]
        if waiting:
            stack += waiting
        else:
            done[stack.pop()] = None
    return list(done)


def walk_until(is_end: Callable[[Node], bool], *roots: Node) -> list[Node]:
    """The same, down to and without the nodes of which something holds."""
    return walk(*roots, known=_Ends(is_end))


class _Ends(Container[Node]):
    def __init__(self, holds: Callable[[Node], bool]) -> None:
        self.holds = holds

    def __contains__(self, node: Any) -> bool:
        return self.holds(node)


def parameters_in(*roots: Node) -> list[int]:
    """Their indices, rising."""
    return sorted(node.value for node in walk(*roots) if node.op == "parameter")


def columns_in(*roots: Node) -> list[str]:
    return [node.value for node in walk(*roots) if node.op == "column"]


def chain(node: Node, opens: Callable[[Node], bool] = bool) -> Iterator[Node]:
    """The operands of ((a op b) op c) op ..., in order. A bracket that `opens` rejects is one operand."""
    op, later = node.op, []
    while node.op == op and opens(node):
        node, last = node.args
        later.append(last)
    yield node
    yield from reversed(later)


def interpret(
    rule: Node, args: Sequence[Value], apply: Callable[..., Value], constant: Callable[[float], Any] = number
) -> Value:
    """A rule in any arithmetic: `args` stand for its parameters, and apply(op, ...) does each operation."""
    values: dict[Node, Value] = {}
    for node in walk(rule):
        if node.args:
            values[node] = apply(node.op, *[values[arg] for arg in node.args])
        else:
            values[node] = args[node.value] if node.op == "parameter" else constant(node.value)
    return values[rule]
