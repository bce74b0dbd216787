"""Choices by the parameters: a where t > 0, and b elsewhere.

Let t > 0 mean u > u₀, for a node u inside t: the pivot. If a(u₀) = b(u₀), the choice is continuous. It is

    a(max(u, u₀)) + b(min(u, u₀)) − a(u₀).

There the kink is a max, as in any other loss, and neither branch is evaluated outside its own side. If one
branch agrees with the other on the other's side too, there is no kink at all.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import LossError
from poisson_fem.problem.bounds.signs import absolute_of
from poisson_fem.problem.language.algebra import HALF, TWO
from poisson_fem.problem.language.jax_models.drafting.special_nodes import is_infinite, refused
from poisson_fem.problem.language.sums import seam
from sgld_kernels.expression.graph import ONE, ZERO, Node, is_kink, make, parameter, walk, walk_until

if TYPE_CHECKING:
    from poisson_fem.problem.language.jax_models.drafting.draft import Draft

_LONGEST_WAIT = 8  # operations, after which a switch that is still not continuous counts as a jump
_MOST_PIVOTS = 10
_AGREEMENT = 1e-8  # where(t > 20, t, log1p(exp(t))) agrees with itself to 1e-10
_LEAST_JUMP = 1e-6  # a smaller one changes the density by as little
_ROUNDING = 1e-12
# From the seam, each with the gap that is put down to rounding. The second are for parameters in other units.
_OFFSETS = (2.0 ** np.arange(-10, 12), 0.0), (2.0 ** np.r_[-60:-10:2, 12:34:2], _ROUNDING)

Pivot = tuple[Node, Node, int]  # u, u₀, and 1 or −1 as t rises or falls with u


def switch(draft: "Draft", t: Node, a: Node, b: Node, age: int = 0, where: str | None = None) -> Node:
    a, b = _side(a, t, True), _side(b, t, False)
    if found := a if a is b else next((each for each in (a, b) if each.op == "refused"), None):
        return found
    may_meet = (a.has_parameter or b.has_parameter) and "switch" not in (a.op, b.op)
    if may_meet and (joined := _joined(draft, t, a, b)):
        return joined
    node = make("switch", t, a, b, value=(age, draft.where() if where is None else where))
    return node if age < _LONGEST_WAIT else jump(draft, node)


def jump(draft: "Draft", node: Node) -> Node:
    return refused(
        LossError,
        f"It jumps in {draft.names_in(node.args[0])}{node.value[1]}: the branches of a where, sign or "
        "comparison were not found to meet. SGLD's gradient cannot see a jump. Write a kink with "
        "jnp.maximum or jnp.abs, and a switch with jax.nn.sigmoid.",
    )


def lifted(draft: "Draft", operation: Callable[..., Node], args: Sequence[Node]) -> Node:
    """The operation on each side of the first switch among its arguments."""
    first = next(arg for arg in args if arg.op == "switch")
    t, age = first.args[0], 1 + max(arg.value[0] for arg in args if arg.op == "switch")
    a, b = (operation(*(_side(arg, t, is_above) for arg in args)) for is_above in (True, False))
    return switch(draft, t, a, b, age, first.value[1])


def guarded(draft: "Draft", flag: Node, a: Node, b: Node) -> Node:
    """A choice of which one branch is infinite, and which no bounds have settled.

    where(p > 0, log(p), −∞) says no more than log(p). That serves if p is not seen to be negative, as the
    chances of an ordinal model are not.
    """
    if flag.op == "switch" and set(flag.args[1:]) == {ZERO, ONE}:
        t, is_above = flag.args[0], (flag.args[1] is ONE) == is_infinite(b)
        kept = _side(a if is_infinite(b) else b, t, is_above)
        if is_above and kept.op == "log" and seam(kept.args[0], ZERO) == seam(t, ZERO):
            graph, points = draft.tried(t), np.vstack([k * draft.probes for k in (1, -1, 10, -10)])
            if graph and not any(
                (block < -_ROUNDING).any() for [block] in draft.rows.blocks([graph], points)
            ):
                return kept
    return refused(
        LossError,
        f"It is infinite or undefined for some values of {draft.names_in(flag)}{draft.where()}, as a "
        "density is outside its support. SGLD would step there. Let the position hold an unbounded "
        "value, such as the logarithm of a scale, and add the Jacobian to the prior. If the value is "
        "sure to pass a check of NumPyro's, set that distribution's validate_args to False.",
    )


def _side(node: Node, t: Node, is_above: bool) -> Node:
    """The node's branch on one side of t = 0, if it switches there."""
    if node.op != "switch":
        return node
    own, other = seam(node.args[0], ZERO), seam(t, ZERO)
    if own.key != other.key:
        return node
    return node.args[1 if (own.scale * other.scale > 0) == is_above else 2]


def _joined(draft: "Draft", t: Node, a: Node, b: Node) -> Node | None:
    """The choice as one expression, if it is continuous."""
    a, b = _straightened(draft, a, t, 1), _straightened(draft, b, t, -1)
    if (graph := draft.tried(a)) and graph is draft.tried(b):
        return a
    inside = set(walk(a, b))
    pivots = list(islice(_pivots(draft, t), _MOST_PIVOTS))
    for u, edge, slope in pivots:
        above, below = (a, b)[::slope]
        if u in inside and _agree(draft, above, below, u, edge, np.zeros(1), _ROUNDING):
            return _one_branch(draft, above, below, u, edge) or _kinked(draft, above, below, u, edge)
    # |r| > δ is r > δ or −r > δ, and the branches may be written in r.
    for u, edge, slope in pivots:
        is_square = u.op == "pow" and u.args[1] is TWO
        if (is_square or absolute_of(u)) and draft.range_of(edge)[0] >= 0:
            r, edge = u.args[0], draft.apply("pow", edge, HALF) if is_square else edge
            outer, inner = (a, b)[::slope]
            left = _joined(draft, draft.subtract(draft.negate(r), edge), outer, inner)
            return left and _joined(draft, draft.subtract(r, edge), outer, left)
    return None


def _straightened(draft: "Draft", branch: Node, t: Node, side: int) -> Node:
    """The branch without the kinks that it has on the seam itself."""
    at, new = seam(t, ZERO), {}
    leaves = {node for node, _ in at.key}
    for node in walk_until(lambda node: node in leaves or not node.has_parameter, branch):
        if node.op == "max" and (own := seam(*node.args)).key == at.key:
            new[node] = node.args[own.scale * at.scale * side < 0]
    return draft.replaced(branch, new)


def _pivots(draft: "Draft", t: Node) -> Iterator[Pivot]:
    """From t itself inwards, through shifts and through factors of known sign."""
    queue: list[Pivot] = [(t, ZERO, 1)]
    for u, edge, slope in queue:
        yield u, edge, slope
        for inner, other in (u.args, u.args[::-1]) if u.op in ("add", "mul", "div") else ():
            if not inner.has_parameter:
                continue
            if u.op == "add":
                queue.append((inner, draft.subtract(edge, other), slope))
            elif u.op == "mul" or inner is u.args[0]:
                sign = 1 if draft.is_positive(other) else -draft.is_positive(draft.negate(other))
                undone = draft.apply("div" if u.op == "mul" else "mul", edge, other)
                queue += [(inner, undone, slope * sign)] if sign else []


def _agree(draft: "Draft", a: Node, b: Node, u: Node, edge: Node, offsets: Floats, floor: float = 0) -> bool:
    """Whether a = b for u at these offsets from the edge, in every row and wherever `a` is defined."""
    value = draft.apply("add", edge, parameter(draft.space.dimension)) if offsets.any() else edge
    points = np.array([[*probe, offset] for probe in draft.probes for offset in offsets])
    first, second = (draft.tried(draft.replaced(each, {u: value})) for each in (a, b))
    if first is None or second is None:
        return False
    if first is second:
        return True
    for x, y in draft.rows.blocks([first, second], points):
        is_close = np.isclose(x, y, _AGREEMENT, floor + 1e-300)
        if not offsets.any():  # a jump in a log density counts, however large the branches are
            is_close &= np.isclose(x, y, _ROUNDING, _LEAST_JUMP)
        if not ((is_close | ~np.isfinite(x)).all() and np.isfinite(x).any()):
            return False
    return True


def _one_branch(draft: "Draft", above: Node, below: Node, u: Node, edge: Node) -> Node | None:
    """One that serves on both sides. Samples show that only for branches without kinks of their own."""
    if any(map(is_kink, walk(above, below, known={u}))):
        return None
    options = [(above, below, -1), (below, above, 1)]
    for kept, dropped, side in sorted(options, key=lambda each: len(walk(each[0], known={u}))):
        if all(_agree(draft, dropped, kept, u, edge, side * offsets, floor) for offsets, floor in _OFFSETS):
            return kept
    return None


def _kinked(draft: "Draft", above: Node, below: Node, u: Node, edge: Node) -> Node:
    upper = draft.replaced(above, {u: draft.apply("max", u, edge)})
    lower = draft.replaced(below, {u: draft.apply("min", u, edge)})
    if u not in walk(above) or u not in walk(below):  # that branch is the value on the seam
        return upper if u in walk(above) else lower
    return draft.subtract(draft.apply("add", upper, lower), draft.replaced(above, {u: edge}))
