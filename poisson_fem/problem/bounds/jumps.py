"""Where an observable jumps: at the zeros of functions g_j, which come from its indicators' arguments."""

import math

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.problem.bounds.intervals import Enclosure, magnitude, prepared
from poisson_fem.problem.language import algebra
from sgld_kernels.expression.arrays import on_columns
from sgld_kernels.expression.functions import PRIMITIVES
from sgld_kernels.expression.graph import Node, is_jump, walk
from sgld_kernels.expression.table import Primitive

_GRAZING = 1e-9  # of g's range in a box: a zero so near is taken to be in it, since a face may lie on it
_FLAT = 0.5  # the change of g's slopes over a box, beside the largest
_BLUR = 0.3  # of g's standard deviation


def _surfaces(node: Node, level: float = 0.0) -> list[tuple[Node, float]]:
    """Simpler equations g = c, one of which holds wherever the node is at this level, or jumps across it."""
    if not node.has_parameter:
        return []
    numbers = [arg.value for arg in node.args if arg.op == "number"]
    moving = [arg for arg in node.args if arg.op != "number"]
    if node.op == "add" and numbers:
        return _surfaces(moving[0], level - numbers[0])
    if node.op == "mul" and numbers and numbers[0]:
        return _surfaces(moving[0], level / numbers[0])
    if node.op == "max" or (node.op == "mul" and not level):
        return [each for arg in moving for each in _surfaces(arg, level)]
    if node.op == "pow" and node.args[1].op == "number" and 0.1 < abs(power := node.args[1].value) < 10:
        if power > 0 and abs(level) < 1e30:
            signs = [1, -1] if power % 2 == 0 else [math.copysign(1, level)]
            return [each for sign in signs for each in _surfaces(moving[0], sign * abs(level) ** (1 / power))]
    elif node.op == "indicator":
        return _surfaces(moving[0])
    elif len(node.args) == 1 and (inverse := _inverse(PRIMITIVES[node.op], level)) is not None:
        return _surfaces(moving[0], inverse)
    return [(node, level)]


def _inverse(function: Primitive, level: float) -> float | None:
    from scipy.optimize import brentq

    def excess(t: float) -> float:
        return float(function.numpy(np.float64(t)) - level)

    with np.errstate(all="ignore"):
        for reach in (1.0, 30.0, 700.0, 1e8) if function.monotone else ():
            low = max(-reach, math.nextafter(function.least, 1))
            if excess(low) * excess(reach) < 0:
                return brentq(excess, low, reach, xtol=1e-300, maxiter=2000)
    return None


class Jumps:
    """Its length is their number."""

    def __init__(self, root: Node) -> None:
        self._root = root
        found = (each for node in filter(is_jump, walk(root)) for each in _surfaces(node))
        self._bounded = [prepared(node - level) for node, level in dict.fromkeys(found)]

    def __len__(self) -> int:
        return len(self._bounded)

    def __call__(self, which: int, points: Floats) -> Floats:
        """One g_j at points (m, d)."""
        with np.errstate(all="ignore"):
            return on_columns([self._bounded[which][-1]], points)[0]

    def within(self, centres: Floats, edges: Floats) -> tuple[Flags, Flags, Flags, Floats]:
        """For parallelepipeds: whether each g_j may vanish, is monotone along an edge, and is nearly linear.

        The last array is the range of φ.
        """
        crosses, is_monotone, is_flat = np.zeros((3, len(centres), len(self)), bool)
        with np.errstate(all="ignore"):
            for j, nodes in enumerate(self._bounded):
                bounds = Enclosure(nodes, centres, edges, {})
                (low, high), slopes = bounds.values[nodes[-1]][:, 0], bounds.slopes[nodes[-1]]
                slack = np.nan_to_num(_GRAZING * (high - low), posinf=0)
                crosses[:, j] = (low <= slack) & (high >= -slack) & (low < high)
                steepest, change = magnitude(slopes).max(axis=0), np.ptp(slopes, axis=0).max(axis=0)
                is_flat[:, j] = (change <= _FLAT * steepest) & (steepest < math.inf)
                is_monotone[:, j] = is_flat[:, j] | (slopes[0] * slopes[1] > 0).any(axis=0)
            nodes = prepared(self._root)
            heights = np.ptp(Enclosure(nodes, centres, edges, {}).values[nodes[-1]][:, 0], axis=0)
        return crosses, is_monotone, is_flat, np.broadcast_to(heights, len(centres))

    def blurred(self, points: Floats) -> Node:
        """The observable with ramps for its jumps, so that its slopes at these points show them."""
        ramps = {}
        for node in filter(is_jump, walk(self._root)):
            with np.errstate(all="ignore"):
                width = _BLUR * float(on_columns([node.args[0]], points)[0].std())
            if 1e-300 < width < math.inf:
                ramps[node] = algebra.call("sigmoid", algebra.multiply(algebra.number(1 / width), *node.args))
        return algebra.replaced(self._root, ramps)
