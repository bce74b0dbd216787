"""A sum as its terms and their numerical factors, and the seam t = 0 on which a kink or a switch turns."""

from collections import defaultdict
from typing import NamedTuple

from poisson_fem.problem.language.algebra import coefficient
from sgld_kernels.expression.graph import ONE, Node, walk
from sgld_kernels.expression.predictors import Where


class Seam(NamedTuple):
    """t is `scale` times the sum in `key`, which is the same for all multiples of t."""

    key: frozenset[tuple[Node, float]]
    scale: float


def terms(plus: Node, minus: Node) -> dict[Node, float]:
    """Those of plus − minus that do not cancel. The constant is a multiple of ONE."""
    factors: dict[Node, float] = defaultdict(float)
    factors[plus] += 1
    factors[minus] -= 1
    ends = Where(lambda node: node.op != "add" and coefficient(node)[1] is node)
    for node in reversed(walk(plus, minus, known=ends)):
        factor, inner = coefficient(node)
        weight = factors.pop(node) * factor
        for arg in node.args if node.op == "add" else [inner]:
            factors[arg] += weight
    factors[ONE] = sum(factors.pop(node) * node.value for node in list(factors) if node.op == "number")
    return {node: factor for node, factor in factors.items() if factor}


def seam(plus: Node, minus: Node) -> Seam:
    """Of t = plus − minus."""
    found = terms(plus, minus)
    scale = found[min(found, key=id)] if found else 0.0
    return Seam(frozenset((node, float(f"{factor / scale:.13g}")) for node, factor in found.items()), scale)
