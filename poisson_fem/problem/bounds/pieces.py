"""A loss that is written in pieces, with indicators, and does not jump.

Where a part P of it has P(1) − P(0) = k·g^p for the two values of indicator(g), with p = 1 or 2, that part is
P(0) + k·max(g, 0)^p. The check function r·(τ − (r < 0)) and Huber's loss are such. The identity is tested at
points of many sizes, around the origin and around a zero of g. Far from its zeros, g^p would hide a jump.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem.evaluation import Evaluator
from poisson_fem.problem.language import algebra
from sgld_kernels.expression.graph import ONE, ZERO, Node, is_jump, walk

_SIZES = np.geomspace(1e-3, 1e4, 24)
_ROWS = 512
_MOST_PARTS = 8  # around one indicator
_ROUNDING = 1e-12
_AGREEMENT = 1e-7
_NEWTON_STEPS = 50


def with_hinges(root: Node, dimension: int, columns: Sequence[str], table: Floats) -> Node:
    """The same loss, with max in place of each indicator of the parameters at which it is continuous."""
    nodes = walk(root)
    if not (indicators := [node for node in nodes if is_jump(node)]):
        return root
    points = np.random.default_rng(0).standard_normal((len(_SIZES), dimension)) * _SIZES[:, None]
    # A column that is nearly always zero must show its other values too.
    rows = table[np.r_[0 : len(table) : -(-len(table) // _ROWS), table.argmin(axis=0), table.argmax(axis=0)]]
    users: dict[Node, list[Node]] = {}
    inside: dict[Node, list[Node]] = {}  # a node's outermost indicators, or two of them
    for node in nodes:
        found = dict.fromkeys(each for arg in node.args for each in inside[arg])
        inside[node] = [node] if is_jump(node) else list(found)[:2]
        for arg in node.args if len(found) == 1 else ():
            users.setdefault(arg, []).append(node)

    def on_rows(node: Node, which: Any = slice(None)) -> Evaluator:
        return Evaluator(node, dimension, columns, rows[which])

    hinges = {}
    for indicator in indicators:
        parts = list(users.get(indicator, ()))
        for part in parts:  # which grows
            if (hinge := _hinged(part, indicator, on_rows, points)) is not None:
                hinges[part] = hinge
            elif len(parts) < _MOST_PARTS:
                parts += [each for each in users.get(part, ()) if each not in parts]
    return with_hinges(algebra.replaced(root, hinges), dimension, columns, table) if hinges else root


@np.errstate(all="ignore")
def _hinged(part: Node, indicator: Node, on_rows: Callable[..., Evaluator], points: Floats) -> Node | None:
    try:
        off, on = (algebra.substitute(part, indicator, value) for value in (ZERO, ONE))
    except InputError:  # as log(indicator(g)) has no value
        return None
    if any(map(is_jump, walk(off, on))):
        return None
    evaluators = [on_rows(node) for node in (off, on, *indicator.args)]
    low, high, g = values = [each.row_losses(points) for each in evaluators]
    is_seen = np.isfinite(low + high + g) & (g != 0)
    for power in (1, 2) if is_seen.mean() > 0.3 else ():
        factor = float(f"{np.median(((high - low) / g**power)[is_seen]):.13g}")
        if factor and _differ_by(factor, power, values):
            farthest = abs(np.where(is_seen, g, 0)[0]).argmax()
            zero, rounding = _zero_of(on_rows(*indicator.args, [farthest]), points[0])
            if _differ_by(factor, power, [each.row_losses(zero + points) for each in evaluators], rounding):
                hinge = algebra.power(algebra.call("max", ZERO, *indicator.args), algebra.number(power))
                return algebra.add(off, algebra.multiply(algebra.number(factor), hinge))
    return None


def _differ_by(factor: float, power: int, values: Sequence[Floats], rounding: float = 0.0) -> bool:
    """Whether P(1) − P(0) = factor·g^power wherever all are finite. g may be off by `rounding`."""
    low, high, g = values
    gap = factor * g**power
    allowed = _ROUNDING * (abs(high) + abs(low)) + abs(gap) * (_AGREEMENT + power * rounding / abs(g))
    return not (abs(high - low - gap) > allowed)[np.isfinite(low + high + g) & (g != 0)].any()


def _zero_of(g: Evaluator, point: Floats) -> tuple[Floats, float]:
    """Where Newton's method ends, and how far the rounding of that point may move g."""
    for _ in range(_NEWTON_STEPS):
        slope = g.mean_gradient(point[None])[0]
        step = slope * g.mean_loss(point[None])[0] / (slope @ slope)
        if not np.isfinite(step).all() or abs(step).max() <= _SIZES[0] ** 2:
            break
        point = point - step
    return point, _ROUNDING * float(np.nansum(abs(slope * point)))
