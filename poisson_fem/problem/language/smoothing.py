"""A loss with each kink replaced by its convolution with a Gaussian of width w, in the kink's own argument.

    max(a, b) → E max(a + wξ, b) = b + w (φ(t) + tΦ(t)),   t = (a − b)/w.

|t| is max(t, −t), whose two arguments part twice as fast as t. The square of a hinge and Huber's loss are
convolved whole, which keeps them convex.
"""

from math import pi

from poisson_fem.problem.bounds.signs import absolute_of
from poisson_fem.problem.language import algebra
from poisson_fem.problem.language.vocabulary import build
from sgld_kernels.expression.graph import ZERO, Node, as_node, interpret, parameter, walk
from sgld_kernels.expression.table import F

A, B, W = map(parameter, range(3))


def _bell(t: Node) -> Node:
    return (2 * pi) ** -0.5 * F.exp(-0.5 * t**2)


def _below(t: Node) -> Node:
    return 0.5 * F.erfc(-(0.5**0.5) * t)


_MAX = W * F.smooth_max(A * W**-1, B * W**-1)
_SQUARED_HINGE = W**2 * _below(A * W**-1) + A * W * F.smooth_max(A * W**-1, 0)
# For huber(A, B). No terms of the size of B² cancel.
_UP, _DOWN = (B - A) * W**-1, (-B - A) * W**-1
_HUBER = 0.5 * (
    (_below(-_UP) - _below(_DOWN)) * (B**2 + W**2)
    + B * (A * (_below(_UP) - _below(_DOWN)) - W * (_bell(_UP) - _bell(_DOWN)))
    + A * W * (F.smooth_max(_UP, 0) + F.smooth_max(_DOWN, 0))
)


def smoothed(root: Node, width: float | None) -> Node:
    if width is None:
        return root
    new: dict[Node, Node] = {}
    for node in walk(root):
        if found := node.has_parameter and _convolved(node):
            rule, a, b, factor = found
            args = new.get(a, a), new.get(b, b), as_node(factor * width)
            new[node] = interpret(rule, args, algebra.apply)
        elif any(arg in new for arg in node.args):
            new[node] = algebra.apply(node.op, *(new.get(arg, arg) for arg in node.args))
    return new.get(root, root)


def _convolved(node: Node) -> tuple[Node, Node, Node, float] | None:
    """The rule, its two arguments, and the factor on the width."""
    if node.op == "max":
        return _MAX, node.args[0], node.args[1], 2.0 if absolute_of(node) else 1.0
    if node.op == "pow" and node.args[1] is algebra.TWO and (hinge := node.args[0]).op == "max":
        return (_SQUARED_HINGE, hinge.args[hinge.args[0] is ZERO], ZERO, 1.0) if ZERO in hinge.args else None
    if node.op == "mul":
        for held in node.args:  # clip(r, −δ, δ) is −max(−max(r, −δ), −δ)
            outer = algebra.coefficient(held)[1]
            if outer.op == "max" and (inner := algebra.coefficient(outer.args[0])[1]).op == "max":
                residual, delta = inner.args[0], algebra.negate(inner.args[1])
                rest = algebra.subtract(residual, algebra.multiply(algebra.HALF, held))
                if held is build("clip", residual, inner.args[1], delta) and node is algebra.multiply(
                    held, rest
                ):
                    return _HUBER, delta, residual, 1.0
    return None
