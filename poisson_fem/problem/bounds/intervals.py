"""Interval arithmetic on the graph: bounds on each node and on its slopes over a parallelepiped.

An interval is an array whose first axis holds the lower and the upper bound. The slopes G_j are along the
cell's edges. They tighten a node v through the mean value theorem, v ∈ v(centre) ± ½ Σ_j |G_j|, so that
x² − 2xy + y² is overestimated to second order only. Rounding is not directed: the bounds steer meshes.
"""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from sgld_kernels.expression import graph
from sgld_kernels.expression.arrays import slope_at
from sgld_kernels.expression.functions import PRIMITIVES
from sgld_kernels.expression.graph import Node
from sgld_kernels.expression.table import Primitive

_EVERYTHING = np.reshape([-inf, inf], (2, 1, 1))


def product(a: Floats, b: Floats) -> Floats:
    """Zero times infinity is zero."""
    ends = a[:, None] * b
    ends = ends.reshape(4, *ends.shape[2:])
    ends[np.isnan(ends)] = 0.0
    return np.array([ends.min(axis=0), ends.max(axis=0)])


def magnitude(a: Floats) -> Floats:
    return np.maximum(-a[0], a[1])


def _image(
    function: Callable[[Floats], Floats], t: Floats, turns: Sequence[float], shape: Primitive
) -> Floats:
    def next_one(point: float) -> Any:
        return point + shape.period * np.ceil((t[0] - point) / shape.period) if shape.period else point

    t = np.maximum(t, shape.least)
    if shape.period:
        t = np.where(np.isfinite(t).all(axis=0), t, np.reshape([0, shape.period], (2, 1, 1)))
    values = function(np.array([*t, *(np.clip(next_one(turn), *t) for turn in turns)]))
    low, high = values.min(axis=0), values.max(axis=0)
    for pole in shape.poles:
        low, high = np.where(next_one(pole) <= t[1], _EVERYTHING, [low, high])
    return np.array([low, high])


def _power(a: Floats, b: Floats) -> Floats:
    is_fixed = b[0] == b[1]
    # A range of exponents may hold whole ones, which take negative bases too.
    is_unknown = ~is_fixed & (a[0] < 0)
    a = np.where(is_fixed & (b[0] % 1 == 0), a, np.maximum(a, 0.0))
    # At a pole both signs of zero count.
    zeros = np.where((a[0] < 0) & (a[1] >= 0), np.reshape([-0.0, 0.0], (2, 1, 1)), a)
    values = np.concatenate([np.concatenate([a, zeros]) ** end for end in b[: 2 - is_fixed.all()]])
    return np.where(is_unknown, _EVERYTHING, [values.min(axis=0), values.max(axis=0)])


def image(op: str, a: Floats, b: Any = None) -> Floats:
    """Bounds on one operation, from those on its arguments."""
    if op == "mul":
        return product(a, b)
    if op == "pow":
        return _power(a, b)
    function = PRIMITIVES[op]
    if b is not None:
        return function.numpy(a, b) if function.monotone > 0 else _EVERYTHING + np.zeros_like(a + b)
    return _image(function.numpy, a, function.turns, function)


def _known(a: Floats) -> Floats:
    """NaN says nothing."""
    return np.array([np.fmax(a[0], -inf), np.fmin(a[1], inf)]) if np.isnan(a).any() else a


def ranges(root: Node, columns: Mapping[str, Floats]) -> Floats:
    """Bounds (2, rows) on its value in each row, whatever the parameters."""
    values: dict[Node, Floats] = {}
    with np.errstate(all="ignore"):
        for node in graph.walk(root):
            if node.args:
                values[node] = _known(image(node.op, *(values[arg] for arg in node.args)))
            elif node.op == "parameter":
                values[node] = _EVERYTHING
            else:
                values[node] = np.ones((2, 1, 1)) * (columns[node.value] if node.has_column else node.value)
    return values[root][:, 0]


def gap(node: Node) -> Node:
    """a − b, on which max(a, b) and logaddexp(a, b) turn."""
    return node.args[0] - node.args[1]


def prepared(root: Node) -> list[Node]:
    """The nodes in order, with each `gap` before its owner, and a varying power a^b as exp(b log a)."""
    new: dict[Node, Node] = {}
    nodes: dict[Node, None] = {}
    for old in graph.walk(root):
        node = graph.make(old.op, *(new[arg] for arg in old.args), value=old.value)
        if node.op == "pow" and node.args[1].has_parameter:
            node = graph.make("exp", node.args[1] * graph.make("log", node.args[0]))
        gaps = [gap(node)] if node.args and PRIMITIVES[node.op].shifts else []
        nodes |= dict.fromkeys(graph.walk(*gaps, node, known=nodes))
        new[old] = node
    return list(nodes)


class Enclosure:
    """Bounds over m cells, for `prepared` nodes. `edges` is (m, axis, coordinate), and a column is (2, m).

    `values` are (2, 1, m) or broadcast to it, and `slopes` (2, axes, m).
    """

    def __init__(
        self, nodes: Sequence[Node], centres: Floats, edges: Floats, columns: Mapping[str, Floats]
    ) -> None:
        self.nodes = nodes
        self.values: dict[Node, Floats] = {}
        self.slopes: dict[Node, Floats] = {}
        self._partials: dict[Node, list[tuple[Node, Floats | None]]] = {}
        self._jumping: set[Node] = set()  # their slopes are those between the jumps, and tighten nothing
        both: dict[Node, Floats] = {}  # over the cell, and at its centre
        with np.errstate(all="ignore"):
            for node in nodes:
                if node.op == "number":
                    value = np.full((2, 1, 1), node.value)
                elif node.op == "column":
                    value = columns[node.value][:, None]
                elif node.op == "parameter":
                    along = edges[:, :, node.value].T
                    reach = abs(along).sum(axis=0) * np.reshape([-0.5, 0, 0.5, 0], (2, 2, 1))
                    value, self.slopes[node] = centres[:, node.value] + reach, np.array([along, along])
                else:
                    value = _known(image(node.op, *(both[arg] for arg in node.args)))
                    if node.has_parameter:
                        self._differentiate(node, value)
                both[node], self.values[node] = value, value[:, :1]

    def adjoints(self) -> dict[Node, Any]:
        """Bounds on the size of the last node's derivative by each of those that it depends on."""
        adjoints: dict[Node, Any] = {self.nodes[-1]: 1.0}
        for node in reversed(self.nodes):
            for arg, partial in self._partials.get(node, ()) if node in adjoints else ():
                share = adjoints[node] * (1.0 if partial is None else magnitude(partial)[0])
                adjoints[arg] = adjoints.get(arg, 0.0) + np.fmax(share, 0.0)
        return adjoints

    def _differentiate(self, node: Node, value: Floats) -> None:
        """The chain rule. Where two arguments vary together, it tightens `value`."""
        partials = self._partials[node] = [
            (arg, self._partial(node, place)) for place, arg in enumerate(node.args) if arg.has_parameter
        ]
        terms = [self.slopes[arg] if by is None else product(by, self.slopes[arg]) for arg, by in partials]
        self.slopes[node] = terms[0]
        if len(terms) == 2:
            self.slopes[node] = _known(terms[0] + terms[1])
        if node.op == "indicator" or not self._jumping.isdisjoint(node.args):
            self._jumping.add(node)
        elif len(terms) == 2:
            reach = magnitude(self.slopes[node]).sum(axis=0) / 2
            value[0, 0] = np.fmax(value[0, 0], value[0, 1] - reach)
            value[1, 0] = np.fmin(value[1, 0], value[1, 1] + reach)

    def _partial(self, node: Node, place: int) -> Floats | None:
        """The derivative by one argument; None stands for 1."""
        args = [self.values[arg] for arg in node.args]
        if node.op == "add":
            return None
        if node.op == "mul":
            return args[1 - place]
        if node.op == "pow":
            return product(args[1], _known(_power(args[0], args[1] - 1)))
        if node.op == "indicator":
            return np.zeros_like(args[0])
        shape = PRIMITIVES[node.op]
        if len(args) == 2 and not shape.shifts:
            return _EVERYTHING
        if len(args) == 2:
            return np.sort(slope_at(node.op, self.values[gap(node)], 0.0, place=place), axis=0)
        return _known(_image(lambda t: slope_at(node.op, t), args[0], shape.inflections, shape))
