"""Arithmetic on nodes. It folds constants in double precision, and otherwise keeps what the user wrote.

The few identities that it applies hold for all real arguments, and lose no digits.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from poisson_fem.errors import InputError, LimitError
from poisson_fem.problem import limits
from poisson_fem.problem.bounds.signs import Sign, absolute_of, is_even, sign
from sgld_kernels.expression import graph
from sgld_kernels.expression.arrays import of_numbers
from sgld_kernels.expression.functions import PRIMITIVES
from sgld_kernels.expression.graph import MINUS_ONE, ONE, ZERO, Node, interpret, make, walk


def number(value: float) -> Node:
    if not abs(value) <= 1.7976931348623157e308:
        raise InputError("A number is not finite in double precision. Remove it, or rescale the problem.")
    return graph.number(value)


HALF, TWO = number(0.5), number(2)


def call(op: str, *args: Node) -> Node:
    """The operation itself, or its value if the arguments are numbers."""
    if any(arg.op != "number" for arg in args):
        node = make(op, *args)
        limits.enforce_depth(node.depth)
        return node
    if not math.isfinite(value := of_numbers(op, args)):
        texts = [f"{arg.value:g}" for arg in args]
        infix = {"add": " + ", "mul": " * ", "pow": " to the power "}.get(op)
        written = infix.join(texts) if infix else f"{op}({', '.join(texts)})"
        cause = "is not a real number" if math.isnan(value) else "is infinite in double precision"
        raise InputError(f"The constant {written} {cause}. Correct or rescale it.")
    return number(value)


def apply(op: str, *args: Node) -> Node:
    builders: dict[str, Callable[..., Node]] = {"add": add, "mul": multiply, "pow": power}
    return builders[op](*args) if op in builders else call(op, *args)


def coefficient(node: Node) -> tuple[float, Node]:
    """(k, t) such that the node is k·t."""
    if node.op == "mul" and node.args[0].op == "number":
        return node.args[0].value, node.args[1]
    return 1.0, node


def _link(op: str, a: Node, b: Node) -> Node:
    # Chains grow on the left, where their length adds nothing to the depth.
    return call(op, b, a) if b.op == op and a.op not in (op, "number") and b.depth > 8 else call(op, a, b)


def add(a: Node, b: Node) -> Node:
    for constant, other in ((a, b), (b, a)):
        if constant is ZERO:
            return other
        if constant.op == "number":
            factor, term = coefficient(other)
            if term.args and (rule := PRIMITIVES[term.op].complements.get(factor / constant.value)):
                return multiply(constant, interpret(rule, term.args, apply))
            if gap := _gap_to_bound(constant.value, factor, term):
                return gap
    return _link("add", a, b)


def _gap_to_bound(constant: float, factor: float, term: Node) -> Node | None:
    """constant + factor·term without cancelling, if it is x − low, high − x or high² − x² of a bounded x."""
    if term.op == "pow" and term.args[1] is TWO and (square := -constant / factor) > 0:
        x, edge = term.args[0], math.sqrt(square)
        low, rest = _offset(x)
        width, share = coefficient(rest)
        if share.op == "sigmoid" and edge in (abs(low), abs(low + width)):
            return multiply(number(-factor), multiply(subtract(number(edge), x), add(number(edge), x)))
    offset, rest = _offset(term)
    width, share = coefficient(rest)
    if offset and share.op in ("exp", "sigmoid"):
        left = constant + factor * offset
        if left == 0 or (share.op == "sigmoid" and left == -factor * width):
            return add(number(left), multiply(number(factor), rest))
    return None


def _offset(node: Node) -> tuple[float, Node]:
    """(k, t) such that the node is k + t."""
    if node.op == "add" and node.args[0].op == "number":
        return node.args[0].value, node.args[1]
    return 0.0, node


def multiply(a: Node, b: Node) -> Node:
    if b.op == "number":
        a, b = b, a
    if a.op == "number" and b.op != "number":
        factor, rest = coefficient(b)
        if a is ZERO or 1e-300 < abs(a.value * factor) < 1e300:
            a, b = number(a.value * factor), rest
        return ZERO if a is ZERO else b if a is ONE else call("mul", a, b)
    if a is b:
        return power(a, TWO)
    if a.op == b.op == "exp":
        return call("exp", add(*a.args, *b.args))
    return _link("mul", a, b)


def negate(a: Node) -> Node:
    return multiply(MINUS_ONE, a)


def subtract(a: Node, b: Node) -> Node:
    if b.op == "logaddexp" and a in b.args:  # the log of a share, which would cancel where that is near 1
        return negate(call("softplus", subtract(b.args[b.args[0] is a], a)))
    return ZERO if a is b else add(a, negate(b))


def absolute(a: Node) -> Node:
    factor, rest = coefficient(a)
    return multiply(number(abs(factor)), rest if sign(rest) else call("max", rest, negate(rest)))


def power(base: Node, exponent: Node) -> Node:
    if exponent is ZERO or base is ONE:
        return ONE
    if exponent is ONE:
        return base
    if base.op == "exp":
        return call("exp", multiply(exponent, *base.args))
    if base.op == "number" and exponent.op != "number" and base.value > 0:
        return call("exp", multiply(call("log", base), exponent))
    if base.op == "number" or exponent.op != "number":
        return call("pow", base, exponent)
    if abs(exponent.value) > limits.EXPONENT:
        raise LimitError(
            f"The exponent {exponent.value:g} is past the limit of ±{limits.EXPONENT}. "
            "For a positive base b, write exp(exponent*log(b))."
        )
    if is_even(exponent) and (inside := absolute_of(base)):
        return power(inside, exponent)
    if base.op == "pow" and base.args[1].op == "number":
        inner, first = base.args
        both = multiply(first, exponent)
        if sign(inner) > Sign.UNKNOWN or (first.value.is_integer() and exponent.value.is_integer()):
            return power(inner, both)
        if is_even(first):
            return power(absolute(inner), both)
    return call("pow", base, exponent)


def balanced(combine: Callable[[Node, Node], Node], nodes: Sequence[Node]) -> Node:
    """The nodes combined in pairs, so that the depth is logarithmic."""
    if len(nodes) == 1:
        return nodes[0]
    half = len(nodes) // 2
    return combine(balanced(combine, nodes[:half]), balanced(combine, nodes[half:]))


def substitute(root: Node, old: Node, new: Node) -> Node:
    """The expression with one node replaced, and the constants that this makes folded."""
    return replaced(root, {old: new})


def replaced(root: Node, replacements: Mapping[Node, Node]) -> Node:
    """The same for several nodes."""
    limits.enforce_operations(len(nodes := walk(root)))
    return rebuilt(nodes, replacements).get(root, root)


def rebuilt(
    nodes: Iterable[Node],
    replacements: Mapping[Node, Node] = {},
    rewrite: Callable[[Node, Node], Node] | None = None,
) -> dict[Node, Node]:
    """Those nodes of a walk that change. `rewrite` is given each node, and the same on its new arguments."""
    changed = dict(replacements)
    for node in nodes:
        if node not in changed:
            is_reached = any(arg in changed for arg in node.args)
            new = apply(node.op, *[changed.get(arg, arg) for arg in node.args]) if is_reached else node
            new = rewrite(node, new) if rewrite else new
            if new is not node:
                changed[node] = new
    return changed
