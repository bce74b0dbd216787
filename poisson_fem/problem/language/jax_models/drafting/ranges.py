"""Bounds on a draft's nodes over all parameters and rows. They settle guards, such as exp(t) > 0."""

from math import inf, isnan

import numpy as np

from poisson_fem.problem.bounds import intervals
from poisson_fem.problem.bounds.signs import absolute_of
from poisson_fem.problem.language.jax_models.drafting.known_rows import KnownRows
from poisson_fem.problem.language.jax_models.drafting.special_nodes import parts
from sgld_kernels.expression.functions import PRIMITIVES
from sgld_kernels.expression.graph import Node, chain, walk_until

Range = tuple[float, float]

_ANY = -inf, inf


class Ranges:
    def __init__(self, rows: KnownRows) -> None:
        self._rows = rows
        self._known: dict[Node, Range] = {}

    def __call__(self, root: Node) -> Range:
        if not root.has_parameter:
            return _defined(*((root.value,) * 2 if root.op == "number" else self._rows.range_of(root)))
        if root not in self._known:
            for node in walk_until(lambda node: node in self._known or not node.has_parameter, root):
                self._known[node] = _defined(*self._of(node))
        return self._known[root]

    def _of(self, node: Node) -> Range:
        match node.op, node.args:
            case "mul", (a, b) if "parameter" in (a.op, b.op):
                return _ANY
            case "add", (a, b):
                return self(a)[0] + self(b)[0], self(a)[1] + self(b)[1]
            case "held", (inside,):
                return self(inside)
            case "pick", args:
                lows, highs = zip(*map(self, parts(args)[1]), strict=True)
                return min(lows), max(highs)
            case "max", (a, _) if absolute_of(node):
                low, high = self(a)
                return max(low, -high, 0.0), max(-low, high)
            case "div", (a, b):
                terms = list(chain(b)) if b.op == "add" else []
                if a in terms and all(self(term)[0] >= 0 for term in terms):  # a share of a sum
                    return 0.0, 1.0
                return _image("mul", self(a), _image("pow", self(b), (-1.0, -1.0)))
            case op, args if op in PRIMITIVES:
                return _image(op, *map(self, args))
        return _ANY


def _image(op: str, *args: Range) -> Range:
    with np.errstate(all="ignore"):
        low, high = intervals.image(op, *(np.reshape(arg, (2, 1, 1)) for arg in args)).ravel()
    return _defined(float(low), float(high))


def _defined(low: float, high: float) -> Range:
    return -inf if isnan(low) else low + 0.0, inf if isnan(high) else high + 0.0
