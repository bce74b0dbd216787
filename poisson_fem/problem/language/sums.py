"""A sum as its terms and their numerical factors, and the seam t = 0 on which a kink or a switch turns."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from poisson_fem.problem.language.algebra import coefficient, rebuilt
from sgld_kernels.expression.graph import ONE, ZERO, Node, walk, walk_until


class Seam(NamedTuple):
    """t is `scale` times the sum in `key`, which is the same for all multiples of t."""

    key: frozenset[tuple[Node, float]]
    scale: float


def is_sum(node: Node) -> bool:
    """Whether it adds, or multiplies by a number."""
    return node.op == "add" or coefficient(node)[1] is not node


def terms(plus: Node, minus: Node = ZERO) -> dict[Node, float]:
    """Those of plus − minus that do not cancel. The constant is a multiple of ONE."""
    factors: dict[Node, float] = defaultdict(float)
    factors[plus] += 1
    factors[minus] -= 1
    for node in reversed(walk_until(lambda node: not is_sum(node), plus, minus)):
        factor, inner = coefficient(node)
        weight = factors.pop(node) * factor
        for arg in node.args if node.op == "add" else [inner]:
            factors[arg] += weight
    factors[ONE] = sum(factors.pop(node) * node.value for node in list(factors) if node.op == "number")
    return {node: factor for node, factor in factors.items() if factor}


def with_sums_rewritten(root: Node, is_part: Callable[[Node], bool], rewrite: Callable[[Node], Node]) -> Node:
    """From the inside out, for each sum that is no part of a longer one. Sums are made of `is_part` nodes."""
    nodes = walk(root)
    whole = {root, *(arg for node in nodes if not is_part(node) for arg in node.args)}
    changed = rebuilt(nodes, {}, lambda old, new: rewrite(new) if old in whole and is_part(new) else new)
    return changed.get(root, root)


def seam(plus: Node, minus: Node) -> Seam:
    """Of t = plus − minus."""
    found = terms(plus, minus)
    scale = found[min(found, key=id)] if found else 0.0
    return Seam(frozenset((node, float(f"{factor / scale:.13g}")) for node, factor in found.items()), scale)
