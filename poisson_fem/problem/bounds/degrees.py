"""The degree of an expression as a polynomial."""

from math import inf
from typing import Any

from sgld_kernels.expression import graph


def is_quadratic(problem: Any) -> bool:
    """Whether the loss is, so that its gradient is linear."""
    return polynomial_degree(problem.root) <= 2


def polynomial_degree(root: graph.Node) -> float:
    """In the parameters. It is infinite unless the expression is a polynomial in them."""
    return polynomial_degrees(root)[root]


def polynomial_degrees(root: graph.Node) -> dict[graph.Node, float]:
    """Of each of its nodes."""
    degrees: dict[graph.Node, float] = {}
    for node in graph.walk(root):
        parts = [degrees[arg] for arg in node.args]
        if not node.has_parameter or not parts:
            degrees[node] = float(node.has_parameter)
        elif node.op in ("add", "mul"):
            degrees[node] = max(parts) if node.op == "add" else sum(parts)
        else:
            power = node.args[1].value if node.op == "pow" and node.args[1].op == "number" else -1.0
            degrees[node] = parts[0] * power if power > 0 and power.is_integer() else inf
    return degrees
