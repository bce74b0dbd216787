"""Kinks: places where the loss has no second derivative in the parameters, so that the μ_k do not exist."""

from collections.abc import Sequence

from poisson_fem.errors import LossError
from poisson_fem.problem.arguments import listed
from poisson_fem.problem.graph import Node, walk
from poisson_fem.problem.signs import Sign, absolute_of, sign


def refuse_kinks(root: Node, parameters: Sequence[str], signs: dict[Node, Sign], field: str) -> None:
    """`signs` are those of the subexpressions that hold only data."""
    for node in walk(root):
        if node.has_parameter and (found := _kink(node, signs)):
            kind, remedy = found
            inside = sorted(leaf.value for leaf in walk(node) if leaf.op == "parameter")
            raise LossError(
                f"The loss has a kink: {kind} that depends on {listed(parameters[i] for i in inside)}. "
                f"The expansion needs a smooth loss. Write {remedy}, with a small width w. "
                "Chains (sample) run on the loss as it is.",
                field,
            )


def _kink(node: Node, signs: dict[Node, Sign]) -> tuple[str, str] | None:
    if absolute_of(node):
        return "an abs(t) or sqrt(t**2)", "the smooth sqrt(t**2 + w**2) or w*log(cosh(t/w))"
    if node.op == "max":
        return "a max, min or hinge", "max(t, 0) as w*softplus(t/w), and max(a, b) as w*logaddexp(a/w, b/w)"
    if node.op == "pow":
        base, exponent = node.args
        is_root = exponent.op == "number" and not exponent.value.is_integer()
        if is_root and sign(base, signs) is Sign.NONNEGATIVE:
            return "a root of squares s (a norm), which can vanish, and", "the root of s + w**2"
    return None
