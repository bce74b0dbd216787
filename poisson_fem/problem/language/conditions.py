"""Comparisons as indicators, 1 where they hold and 0 elsewhere, and logic as arithmetic on those."""

from weakref import WeakSet

from poisson_fem.errors import InputError
from poisson_fem.problem.language import algebra
from poisson_fem.problem.language.algebra import add, multiply, subtract
from sgld_kernels.expression.graph import MINUS_ONE, ONE, ZERO, Node

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
TESTS = ("indicator", "is_zero")

# A quotient is computed as a product, so that 35/100 is not the double 0.35. Between expressions in the
# data, a gap of a few roundings is therefore a tie.
_TIE = algebra.number(2.0**-51)

_PROVED = WeakSet[Node]()  # conditions, so that a & b & c ... is not walked again for each link


def holds(column: Node, value: float) -> Node:
    return algebra.call("is_zero", subtract(column, algebra.number(value)))


def compare(symbol: str, a: Node, b: Node) -> Node:
    if symbol in ("<", "<="):
        return compare(symbol.replace("<", ">"), b, a)
    if symbol in (">=", "!="):
        return negation(compare(">", b, a) if symbol == ">=" else compare("==", a, b))
    gap = subtract(a, b)
    if symbol == "==" and gap.has_parameter:
        raise InputError("A parameter equals a value with probability zero. Compare it with < or >.")
    if gap.has_parameter or not (a.args or b.args):
        return algebra.call("indicator" if symbol == ">" else "is_zero", gap)
    tie = multiply(_TIE, add(algebra.absolute(a), algebra.absolute(b)))
    if symbol == ">":
        return algebra.call("indicator", subtract(gap, tie))
    return negation(algebra.call("indicator", subtract(algebra.absolute(gap), tie)))


def negation(a: Node) -> Node:
    return opposite_of(a := _truth(a)) or subtract(ONE, a)


def both(a: Node, b: Node) -> Node:
    return _truth(a) if a is b else multiply(_truth(a), _truth(b))


def either(a: Node, b: Node) -> Node:
    return negation(both(negation(a), negation(b)))


def where(condition: Node, a: Node, b: Node) -> Node:
    """Both branches are computed, so both must be finite."""
    return add(multiply(_truth(condition), a), multiply(negation(condition), b))


def opposite_of(node: Node) -> Node | None:
    """t, if the node is 1 − t."""
    if node.op == "add" and node.args[0] is ONE:
        other = node.args[1]
        return other.args[1] if other.op == "mul" and other.args[0] is MINUS_ONE else None
    return None


def is_condition(node: Node) -> bool:
    waiting, seen = [node], set()
    while waiting:
        if (part := waiting.pop()) in seen or part in _PROVED:
            continue
        seen.add(part)
        if inner := opposite_of(part):
            waiting.append(inner)
        elif part.op == "mul":
            waiting += part.args
        elif part.op not in TESTS and part not in (ZERO, ONE):
            return False
    _PROVED.add(node)
    return True


def _truth(node: Node) -> Node:
    """A value of the data is true unless it is zero."""
    if is_condition(node):
        return node
    if node.has_parameter:
        raise InputError("A condition is needed here, such as x > 1. Compare the value with something.")
    return subtract(ONE, algebra.call("is_zero", node))
