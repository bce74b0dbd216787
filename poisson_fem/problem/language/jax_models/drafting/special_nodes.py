"""What only a draft has: numbers that are not finite, refusals that wait, held values and picks."""

import math
from collections.abc import Sequence

from poisson_fem.errors import Error
from sgld_kernels.expression.graph import Node, make, number

HELD = "held"  # stop_gradient
_NAN = make("number", value=math.nan)


def constant(value: float) -> Node:
    return _NAN if math.isnan(value) else number(value)


def is_infinite(node: Node) -> bool:
    """NaN counts too."""
    return node.op == "number" and not math.isfinite(node.value)


def refused(kind: type[Error], message: str) -> Node:
    """It counts as holding a parameter, so that nothing tries to work out its values."""
    return make("refused", make("direction"), value=(kind, message))


def parts(args: Sequence[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
    """The flags and the branches among a pick's arguments."""
    return args[: len(args) // 2], args[len(args) // 2 :]


def can_be_infinite(node: Node) -> bool:
    return node.op == "pick" and any(map(is_infinite, node.args))
