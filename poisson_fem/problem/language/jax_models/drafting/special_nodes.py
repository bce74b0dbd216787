"""Two leaves that only a draft has: numbers that are not finite, and refusals that wait."""

import math

from poisson_fem.errors import Error
from sgld_kernels.expression.graph import Node, make, number

_NAN = make("number", value=math.nan)


def constant(value: float) -> Node:
    return _NAN if math.isnan(value) else number(value)


def is_infinite(node: Node) -> bool:
    """NaN counts too."""
    return node.op == "number" and not math.isfinite(node.value)


def refused(kind: type[Error], message: str) -> Node:
    """It counts as holding a parameter, so that nothing tries to work out its values."""
    return make("refused", make("direction"), value=(kind, message))
