"""Expressions as a list of operations, each after its arguments and none twice.

Constant factors move outwards, where they merge; sums keep the order in which they were written.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import sympy

from sgld_kernels.functions import KINKED, SMOOTH

_NAMES = {kind: name for name, kind in (SMOOTH | KINKED).items()} | {
    sympy.Add: "add",
    sympy.Mul: "mul",
    sympy.Pow: "pow",
}


class Node(NamedTuple):
    """An operation, or a leaf: a "number", or the index of a "parameter", "direction" or "column"."""

    op: str
    args: tuple[int, ...] = ()
    value: Any = None


class Listing(NamedTuple):
    """Expressions in a form that is quick to hash and compare, whatever their symbols are called."""

    nodes: tuple[Node, ...]
    roots: tuple[int, ...]


def listing(
    roots: Sequence[sympy.Expr], symbols: Sequence[sympy.Symbol], columns: Sequence[sympy.Symbol]
) -> Listing:
    leaves = {symbol: Node("parameter", (), i) for i, symbol in enumerate(symbols)}
    leaves |= {column: Node("column", (), i) for i, column in enumerate(columns)}
    nodes: dict[Node, int] = {}
    places: dict[int, int] = {}  # by identity: SymPy would compare two equal graphs as trees

    def place(expression: sympy.Expr) -> int:
        if id(expression) not in places:
            if expression.args:
                node = Node(_NAMES[type(expression)], tuple(map(place, expression.args)))
            else:
                node = leaves[expression] if expression.is_Symbol else Node("number", (), float(expression))
            places[id(expression)] = nodes.setdefault(node, len(nodes))
        return places[id(expression)]

    found = tuple(map(place, roots))
    return Listing(tuple(nodes), found)


class Graph:
    """Nodes are known by their places. A "mean" is over the rows of a batch."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.moves: list[bool] = []  # whether it changes from step to step
        self.by_row: list[bool] = []
        self._places: dict[Node, int] = {}
        self.zero, self.one = self.number(0), self.number(1)

    def read(self, source: Listing) -> list[int]:
        places: list[int] = []
        for op, args, value in source.nodes:
            given = [places[arg] for arg in args]
            if op in ("add", "mul"):
                places.append(reduce(self.add if op == "add" else self.multiply, given))
            else:
                places.append(self.power(*given) if op == "pow" else self.make(op, *given, value=value))
        return [places[root] for root in source.roots]

    def make(self, op: str, *args: int, value: Any = None) -> int:
        node = Node(op, args, value)
        if node not in self._places:
            self._places[node] = len(self.nodes)
            self.nodes.append(node)
            self.moves.append(op in ("parameter", "direction", "mean") or any(self.moves[a] for a in args))
            self.by_row.append(op == "column" or (op != "mean" and any(self.by_row[a] for a in args)))
        return self._places[node]

    def number(self, value: float) -> int:
        return self.make("number", value=float(value))

    def constant(self, place: int) -> float | None:
        return self.nodes[place].value if self.nodes[place].op == "number" else None

    def _split(self, place: int) -> tuple[float, int]:
        """(k, t) such that the node is k·t. A multiple of the data stays whole: it is computed only once."""
        op, args, value = self.nodes[place]
        if op == "number":
            return value, self.one
        if op == "mul" and self.moves[place] and (factor := self.constant(args[0])) is not None:
            return factor, args[1]
        return 1.0, place

    def scale(self, factor: float, place: int) -> int:
        inner, rest = self._split(place)
        if factor == 0 or rest == self.one:
            return self.number(factor * inner)
        if not _is_moderate(inner):
            inner, rest = 1.0, place
        return rest if factor * inner == 1 else self.make("mul", self.number(factor * inner), rest)

    def multiply(self, a: int, b: int) -> int:
        (j, s), (k, t) = self._split(a), self._split(b)
        if self.one in (s, t):
            return self.scale(j, b) if s == self.one else self.scale(k, a)
        if not (_is_moderate(j) and _is_moderate(k)):
            return self.make("mul", a, b)
        return self.scale(j * k, self.make("mul", min(s, t), max(s, t)))

    def add(self, a: int, b: int) -> int:
        if self.zero in (a, b):
            return a if b == self.zero else b
        (j, s), (k, t) = self._split(a), self._split(b)
        if s == t:
            return self.scale(j + k, s)
        if abs(j) == abs(k) != 1 and self.one not in (s, t):
            return self.scale(j, self.add(s, self.scale(k / j, t)))
        return self.make("add", a, b)

    def subtract(self, a: int, b: int) -> int:
        return self.add(a, self.scale(-1, b))

    def power(self, base: int, exponent: int) -> int:
        if exponent in (self.zero, self.one):
            return base if exponent == self.one else self.one
        if (a := self.constant(base)) is not None and (b := self.constant(exponent)) is not None:
            with np.errstate(all="ignore"):
                return self.number(np.float64(a) ** b)
        return self.make("pow", base, exponent)

    def mean(self, place: int) -> int:
        factor, rest = self._split(place)
        return self.scale(factor, self.make("mean", rest)) if self.by_row[place] else place

    def needed(self, roots: Iterable[int], given: Iterable[int] = ()) -> list[int]:
        """The nodes that the roots are computed from, in order, down to and without the `given` ones."""
        known, found, waiting = set(given), set(), list(roots)
        while waiting:
            if (place := waiting.pop()) not in found and place not in known:
                found.add(place)
                waiting += self.nodes[place].args
        return sorted(found)


def _is_moderate(factor: float) -> bool:
    """Whether a factor can move without making a product overflow."""
    return 1e-30 < abs(factor) < 1e30
