"""The arithmetic of derivatives: zeros and ones drop out, and constant factors move outwards and merge.

Sums keep the order in which they were written.
"""

from sgld_kernels.expression.arrays import of_numbers
from sgld_kernels.expression.graph import MINUS_ONE, ONE, ZERO, Node, make, number, walk


def apply(op: str, *args: Node) -> Node:
    if op in ("add", "mul"):
        return add(*args) if op == "add" else multiply(*args)
    if all(arg.op == "number" for arg in args):
        return number(of_numbers(op, args))
    if op == "div":
        return multiply(args[0], apply("pow", args[1], MINUS_ONE))
    if op == "pow" and args[1] in (ZERO, ONE):
        return args[0] if args[1] is ONE else ONE
    return make(op, *args)


def tidied(*roots: Node) -> list[Node]:
    """The same expressions, built again in this arithmetic."""
    built: dict[Node, Node] = {}
    for node in walk(*roots):
        built[node] = apply(node.op, *[built[arg] for arg in node.args]) if node.args else node
    return [built[root] for root in roots]


def split(node: Node) -> tuple[float, Node]:
    """(k, t) such that the node is k·t. A multiple of the data stays whole: it is computed only once."""
    if node.op == "number":
        return node.value, ONE
    if node.op == "mul" and node.has_parameter and node.args[0].op == "number":
        return node.args[0].value, node.args[1]
    return 1.0, node


def _is_moderate(factor: float) -> bool:
    """Whether a factor can move without making a product overflow."""
    return 1e-30 < abs(factor) < 1e30


def scale(factor: float, node: Node) -> Node:
    inner, rest = split(node)
    if factor == 0 or rest is ONE:
        return number(factor * inner)
    if not _is_moderate(inner):
        inner, rest = 1.0, node
    return rest if factor * inner == 1 else make("mul", number(factor * inner), rest)


def multiply(a: Node, b: Node) -> Node:
    (j, s), (k, t) = split(a), split(b)
    if ONE in (s, t):
        return scale(j, b) if s is ONE else scale(k, a)
    if not (_is_moderate(j) and _is_moderate(k)):
        return make("mul", a, b)
    return scale(j * k, make("mul", s, t))


def add(a: Node, b: Node) -> Node:
    if ZERO in (a, b):
        return a if b is ZERO else b
    (j, s), (k, t) = split(a), split(b)
    if s is t:
        return scale(j + k, s)
    if abs(j) == abs(k) != 1 and ONE not in (s, t):
        return scale(j, add(s, scale(k / j, t)))
    return make("add", a, b)


def mean(node: Node) -> Node:
    """The mean over a batch's rows."""
    factor, rest = split(node)
    return scale(factor, make("mean", rest)) if node.has_column else node
