"""What can be proved about an expression's sign, whatever the parameters."""

from collections import Counter
from enum import IntEnum

import numpy as np

from sgld_kernels.expression.functions import PRIMITIVES
from sgld_kernels.expression.graph import Node, chain


class Sign(IntEnum):
    UNKNOWN = 0
    NONNEGATIVE = 1
    POSITIVE = 2


def sign_of(least: float) -> Sign:
    """The sign of values that are at least `least`."""
    return Sign.POSITIVE if least > 0 else Sign.NONNEGATIVE if least == 0 else Sign.UNKNOWN


def is_even(node: Node) -> bool:
    return node.op == "number" and node.value % 2 == 0


def absolute_of(node: Node) -> Node | None:
    """t, if the node is max(t, −1·t)."""
    if node.op == "max":
        t, other = node.args
        if other.op == "mul" and other.args[0].value == -1 and other.args[1] is t:
            return t
    return None


def sign(node: Node, known: dict[Node, Sign] | None = None) -> Sign:
    """`known` holds the signs that are settled already, and gains those found on the way."""
    known = {} if known is None else known
    if node not in known:
        known[node] = _prove(node, known)
    return known[node]


def _prove(node: Node, known: dict[Node, Sign]) -> Sign:
    match node.op:
        case "number":
            return sign_of(node.value)
        case "rows":
            return Sign.POSITIVE
        case "add":
            signs = [sign(term, known) for term in chain(node, lambda part: part not in known)]
            return max(signs) if min(signs) else Sign.UNKNOWN
        case "mul":
            factors = Counter(chain(node, lambda part: not known.get(part)))
            return min(max(sign(factor, known), Sign(count % 2 == 0)) for factor, count in factors.items())
        case "pow":
            return max(sign(node.args[0], known), Sign(is_even(node.args[1])))
        case "indicator" | "is_zero":
            return Sign.NONNEGATIVE
        case "smooth_max":
            return Sign.POSITIVE if any(sign(arg, known) for arg in node.args) else Sign.UNKNOWN
        case "max":
            return max(Sign(absolute_of(node) is not None), *(sign(arg, known) for arg in node.args))
    if function := PRIMITIVES.get(node.op):
        if function.range[0] >= 0:
            return Sign.POSITIVE
        with np.errstate(all="ignore"):
            if function.monotone > 0 and len(node.args) == 1 and function.numpy(np.float64(0)) == 0:
                return sign(node.args[0], known)
    return Sign.UNKNOWN
