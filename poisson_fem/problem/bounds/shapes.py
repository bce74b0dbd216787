"""What a loss's graph shows of its shape: convexity, kinks, logarithms of scales, and parameters alike.

Convexity follows the usual rules of composition. Sums and positive multiples keep it, and so does a convex
function of a linear argument, or a rising convex function of a convex one.
"""

from enum import Flag

from poisson_fem.problem.problem import Problem
from sgld_kernels.expression.arrays import by_row
from sgld_kernels.expression.graph import ZERO, Node, is_kink, make, parameter, walk


class _Shape(Flag):
    UNKNOWN = 0
    CONVEX = 1
    CONCAVE = 2
    LINEAR = 3


_RISING = dict.fromkeys(["exp", "expm1", "softplus", "logaddexp", "max", "smooth_max"], _Shape.CONVEX)
_RISING |= dict.fromkeys(["log", "log1p", "log_ndtr"], _Shape.CONCAVE) | {"add": _Shape.LINEAR}
_MOST_IN_A_SCALE = 3
_FLIPPED = {_Shape.CONVEX: _Shape.CONCAVE, _Shape.CONCAVE: _Shape.CONVEX}


def is_convex(problem: Problem) -> bool:
    """False may only mean that the rules do not show it."""
    shapes: dict[Node, _Shape] = {}
    for node in walk(problem.root):
        inner = [shapes[arg] for arg in node.args]
        shapes[node] = _shape(problem, node, inner) if node.has_parameter and inner else _Shape.LINEAR
        if not shapes[node]:
            return False
    return _Shape.CONVEX in shapes[problem.root]


def _shape(problem: Problem, node: Node, inner: list[_Shape]) -> _Shape:
    first, last = node.args[0], node.args[-1]
    if node.op in _RISING:
        return _RISING[node.op] & inner[0] & inner[-1]
    if node.op == "mul" and not (first.has_parameter and last.has_parameter):
        if (shape := inner[0] & inner[1]) is _Shape.LINEAR:
            return shape
        low, high = _range(problem, last if first.has_parameter else first)
        return shape if low >= 0 else _FLIPPED[shape] if high <= 0 else _Shape.UNKNOWN
    if node.op == "pow" and last.op == "number" and last.value >= 1:
        is_positive = first.op in ("exp", "softplus") or (first.op == "max" and ZERO in first.args)
        if (inner[0] is _Shape.LINEAR and last.value % 2 == 0) or (is_positive and _Shape.CONVEX in inner[0]):
            return _Shape.CONVEX
    is_square = node.op == "cosh" or (node.op == "mul" and first is last)
    return _Shape.CONVEX if is_square and inner[0] is _Shape.LINEAR else _Shape.UNKNOWN


def _range(problem: Problem, factor: Node) -> tuple[float, float]:
    if factor.op == "number":
        return factor.value, factor.value
    values = by_row(factor, problem.column_names, problem.table)
    return values.min(), values.max()


def has_kinks(problem: Problem) -> bool:
    return any(map(is_kink, walk(problem.root)))


def log_scales(problem: Problem) -> list[int]:
    """The parameters in an exp or softplus that multiplies others: one alone, or a few without data."""
    inside: dict[Node, set[int]] = {}  # a node's parameters, or enough to show that they are many
    scales: dict[Node, set[int]] = {}
    found: set[int] = set()
    for node in walk(problem.root):
        own = {node.value} if node.op == "parameter" else set().union(*(inside[arg] for arg in node.args))
        inside[node] = set(sorted(own)[: _MOST_IN_A_SCALE + 1])
        scales[node] = set().union(*(scales[arg] for arg in node.args))
        if node.op in ("exp", "softplus", "pow") and node.args[-1].has_parameter:
            if len(own) <= (1 if node.has_column else _MOST_IN_A_SCALE):
                scales[node] = own
        elif node.op == "mul" and len(own) > 1 and all(arg.has_parameter for arg in node.args):
            found.update(*(scales[arg] for arg in node.args))
    return sorted(found)


def alike_parameters(problem: Problem) -> list[list[int]]:
    """Sets of parameters that meet the data in the same way, as the means of a mixture's components do."""
    nameless: dict[Node, Node] = {}
    waiting: dict[Node, set[int]] = {}  # the parameters in a node without data
    roles: dict[int, set[Node]] = {}
    for node in walk(problem.root):
        nameless[node] = make(node.op, *(nameless[arg] for arg in node.args), value=node.value)
        inside = set().union(*(waiting.get(arg, ()) for arg in node.args))
        if node.op == "parameter":
            nameless[node], waiting[node] = parameter(0), {node.value}
        elif not node.has_column:
            waiting[node] = inside
        elif node is not problem.root:
            for index in inside:
                roles.setdefault(index, set()).add(nameless[node])
    sets: dict[frozenset[Node], list[int]] = {}
    for index in sorted(roles):
        sets.setdefault(frozenset(roles[index]), []).append(index)
    return [each for each in sets.values() if len(each) > 1]
