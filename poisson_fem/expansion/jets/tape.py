"""Straight-line arithmetic, recorded for the machine.

Numbers are folded, zeros dropped and repeated work shared as the tape is written. Each node knows whether it
varies with the point and with the row, so that it can be computed no more often than it changes.
"""

from collections.abc import Iterable
from typing import NamedTuple

from sgld_kernels.expression.functions import PRIMITIVES
from sgld_kernels.expression.graph import interpret

# A number times a node. Node 0 is 1.
Value = tuple[float, int]
# A number times two nodes.
Term = tuple[float, int, int]
ZERO: Value = (0.0, 0)
ONE: Value = (1.0, 0)

POINT, ROW = 1, 2


class TapeEntry(NamedTuple):
    """op(Σ terms, other), or the mean of Σ terms over the rows. An input has no terms."""

    op: str
    terms: tuple[Term, ...]
    other: int
    is_mean: bool


def scaled(number: float, value: Value) -> Value:
    return (number * value[0], value[1])


class JetTape:
    def __init__(self, constants: int, dimension: int, columns: int, is_weighted: bool = False) -> None:
        """If it `is_weighted`, one more column holds each row's weight in the means."""
        self.varies = [0] * (1 + constants) + [POINT] * dimension + [ROW] * (columns + is_weighted)
        self.inputs = len(self.varies)
        self.nodes = [TapeEntry("sum", (), 0, False)] * self.inputs
        inputs = [(1.0, node) for node in range(1, self.inputs)]
        self.constants = inputs[:constants]
        self.coordinates = inputs[constants : constants + dimension]
        self.columns = inputs[constants + dimension :][:columns]
        self._row_weight = inputs[-1] if is_weighted else ONE
        self._known: dict[TapeEntry, int] = {}

    def dot(self, products: Iterable[tuple[float, Value, Value]]) -> Value:
        """Σ number · left · right."""
        weights: dict[tuple[int, int], float] = {}
        for number, (x, left), (y, right) in products:
            pair = (left, right) if left > right else (right, left)
            weights[pair] = weights.get(pair, 0.0) + number * x * y
        return self._sum([(weight, *pair) for pair, weight in weights.items() if weight])

    def add(self, *values: Value) -> Value:
        return self.dot((1.0, value, ONE) for value in values)

    def times(self, left: Value, right: Value) -> Value:
        return self.dot([(1.0, left, right)])

    def apply(self, op: str, *values: Value) -> Value:
        """Any primitive. One that is written with others is opened, so that they share their parts."""
        if op in ("add", "mul"):
            return self.add(*values) if op == "add" else self.times(*values)
        if op == "div":
            return self.times(values[0], self.call("div", ONE, values[1]))
        rule = PRIMITIVES[op].vector
        return (
            self.call(op, *values)
            if callable(rule)
            else interpret(rule, values, self.apply, lambda c: (c, 0))
        )

    def call(self, op: str, argument: Value, other: Value = ONE) -> Value:
        second = other[1] if other[0] == 1 else self._node("sum", ((*other, 0),))
        return (1.0, self._node(op, ((*argument, 0),), second))

    def mean(self, value: Value) -> Value:
        """The mean over the rows."""
        steady, varying = self._split(value)
        return self.add(steady, self._mean(varying))

    def deviation(self, value: Value) -> Value:
        """A row's value less the mean. What all rows share, such as a prior, never enters."""
        _, varying = self._split(value)
        return self.add(varying, scaled(-1.0, self._mean(varying)))

    def _mean(self, varying: Value) -> Value:
        weight, node = varying if self._row_weight == ONE else self.times(varying, self._row_weight)
        if not weight:
            return ZERO
        terms = self.nodes[node].terms if self._is_sum(node) else ((1.0, node, 0),)
        return (weight, self._node("sum", terms, is_mean=True))

    def _split(self, value: Value) -> tuple[Value, Value]:
        """The summands that are the same on every row, and the rest."""
        steady: list[Term] = []
        terms = [(*value, 0)]
        # Only a sum that is the sole varying term is opened, so that no work is repeated.
        while True:
            varying: list[Term] = []
            for term in terms:
                (varying if (self.varies[term[1]] | self.varies[term[2]]) & ROW else steady).append(term)
            if len(varying) != 1:
                break
            weight, node, right = varying[0]
            if right or self.varies[node] != POINT | ROW or not self._is_sum(node):
                break
            if len(self.nodes[node].terms) == 1:
                break
            terms = [(weight * inner, a, b) for inner, a, b in self.nodes[node].terms]
        return self._sum(steady), self._sum(varying)

    def _is_sum(self, node: int) -> bool:
        return node >= self.inputs and self.nodes[node].op == "sum"

    def _sum(self, terms: list[Term]) -> Value:
        if len(terms) != 1:
            return (1.0, self._node("sum", tuple(terms))) if terms else ZERO
        weight, left, right = terms[0]
        return (weight, self._node("sum", ((1.0, left, right),)) if right else left)

    def _node(self, op: str, terms: tuple[Term, ...], other: int = 0, is_mean: bool = False) -> int:
        node = TapeEntry(op, terms, other, is_mean)
        number = self._known.setdefault(node, len(self.nodes))
        if number == len(self.nodes):
            varies = self.varies[other]
            for _, left, right in terms:
                varies |= self.varies[left] | self.varies[right]
            self.nodes.append(node)
            self.varies.append(varies & ~ROW if is_mean else varies)
        return number
