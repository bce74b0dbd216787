"""A loss that is written in pieces, with indicators, and does not jump.

Where a part P of it has P(1) − P(0) = k·g^p for the two values of indicator(g), with p = 1 or 2, that part is
P(0) + k·max(g, 0)^p. The check function r·(τ − (r < 0)) and Huber's loss are such. The identity is tested at
points of many sizes.
"""

from collections.abc import Callable, Sequence

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem.evaluation import Evaluator
from poisson_fem.problem.language import algebra
from sgld_kernels.expression.graph import ONE, ZERO, Node, walk

_SIZES = np.geomspace(1e-3, 1e4, 24)
_ROWS = 512
_MOST_PARTS = 8  # around one indicator
_ROUNDING = 1e-12


def with_hinges(root: Node, dimension: int, columns: Sequence[str], table: Floats) -> Node:
    """The same loss, with max in place of each indicator of the parameters at which it is continuous."""
    nodes = walk(root)
    if not (indicators := [node for node in nodes if _jumps(node)]):
        return root
    points = np.random.default_rng(0).standard_normal((len(_SIZES), dimension)) * _SIZES[:, None]
    # A column that is nearly always zero must show its other values too.
    rows = table[np.r_[0 : len(table) : -(-len(table) // _ROWS), table.argmin(axis=0), table.argmax(axis=0)]]
    users: dict[Node, list[Node]] = {}
    for node in nodes:
        for arg in node.args:
            users.setdefault(arg, []).append(node)

    def values(node: Node) -> Floats:
        return Evaluator(node, dimension, columns, rows).row_losses(points)

    hinges = {}
    for indicator in indicators:
        parts = list(users.get(indicator, ()))
        for part in parts:  # which grows
            if (hinge := _hinged(part, indicator, values)) is not None:
                hinges[part] = hinge
            elif len(parts) < _MOST_PARTS:
                parts += [each for each in users.get(part, ()) if each not in parts]
    return with_hinges(algebra.replaced(root, hinges), dimension, columns, table) if hinges else root


def _jumps(node: Node) -> bool:
    return node.op == "indicator" and node.has_parameter


def _hinged(part: Node, indicator: Node, values: Callable[[Node], Floats]) -> Node | None:
    try:
        off, on = (algebra.substitute(part, indicator, value) for value in (ZERO, ONE))
    except InputError:  # as log(indicator(g)) has no value
        return None
    if any(map(_jumps, walk(off, on))):
        return None
    low, high, g = values(off), values(on), values(indicator.args[0])
    with np.errstate(all="ignore"):
        is_seen = np.isfinite(low + high + g) & (g != 0)
        for power in (1, 2) if is_seen.mean() > 0.3 else ():
            factors, roundings = (
                ((high - low) / g**power)[is_seen],
                ((abs(high) + abs(low)) / abs(g) ** power)[is_seen],
            )
            factor = float(f"{np.median(factors):.13g}")
            if (abs(factors - factor) <= _ROUNDING * roundings + 1e-7 * abs(factor)).all() and factor:
                hinge = algebra.power(algebra.call("max", ZERO, *indicator.args), algebra.number(power))
                return algebra.add(off, algebra.multiply(algebra.number(factor), hinge))
    return None
