"""A regression's terms as named columns of a design, each a graph in the data.

A term with groups is coded so that the columns are independent. It spans a piece for each subset of its
grouping factors, in which those factors lose their first label. Pieces that an earlier term spans are left
out, and two that differ by one factor merge into one with all of that factor's labels. This is R's coding,
wherever that has full rank.
"""

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import listed, shown
from poisson_fem.problem.data.variables import Variables
from poisson_fem.problem.language import algebra, stable, vectors
from poisson_fem.problem.language.declarations import quoted
from poisson_fem.problem.language.formula.parser import Extension, parse
from poisson_fem.problem.regression.terms import FEWER_TERMS, Factor, Term, columns_called
from sgld_kernels.expression import graph
from sgld_kernels.expression.arrays import tabulate
from sgld_kernels.expression.graph import Node

NAME = r"[^\W\d][\w.]*|`[^`]+`"
_CALL = re.compile(r"(offset|C|(?:as\.)?factor)\((.*)\)", re.DOTALL)
_AS_GROUPS = ("C", "factor", "as.factor")
_GROUPS = re.compile(rf"""\s*({NAME})\s*(?:,\s*(?:ref\s*=\s*)?("[^"]*"|'[^']*'|[-\d.]+)\s*)?""")
_MANY_LABELS = 10  # from here on, a label for each row marks the rows' names

Named = tuple[str, Node]


class _Coding(NamedTuple):
    full: list[Named]
    contrasts: list[Named] | None = None  # only for groups


class Design:
    """The factors of the regression `text`, whose places in it a refusal shows."""

    def __init__(self, text: str, data: Variables) -> None:
        self.text, self.data = text, data
        self._functions: dict[str, Extension] = {
            **dict.fromkeys(("center", "centre"), partial(self._standardized, is_scaled=False)),
            "scale": partial(self._standardized, is_scaled=True),
            "I": lambda value, _: value,
        }

    def number(self, part: str) -> Node:
        if len(nodes := self._entries(part)) > 1:
            raise InputError(
                f"{shown(part.strip())} must be one number for each row. Pick one.", "regression"
            )
        return nodes[0]

    def _entries(self, part: str) -> list[Node]:
        """Of a formula in the data, which may stand inside offset."""
        part = call[2] if (call := _CALL.fullmatch(part.strip())) and call[1] == "offset" else part
        start = self.text.find(part)
        text, start = (self.text, start) if start >= 0 else (part, 0)
        span = start, start + len(part)
        return vectors.entries(parse(text, "regression", None, self.data, span, self._functions))

    def columns(self, terms: Sequence[Term]) -> tuple[list[Named], Node]:
        """The design, and the sum of the offsets."""
        offsets = [term for term in terms if any(_called(factor) == "offset" for factor in term)]
        if any(len(term) > 1 for term in offsets):
            raise InputError("An offset cannot interact. Add it on its own: + offset(...).", "regression")
        terms = [term for term in terms if term not in offsets]
        factors = dict.fromkeys(factor for term in terms for factor in term)
        self.data.read_levels([factor.text for factor in factors if self._is_text(factor)])
        codings = {factor: self._coding(factor) for factor in factors}
        columns: list[Named] = []
        spanned: set[frozenset[Factor]] = set()
        for term in terms:
            for parts in _pieces(term, codings, spanned):
                count = len(columns) + math.prod(map(len, parts))
                limits.enforce(count, limits.PARAMETERS, "coefficients", FEWER_TERMS, "regression")
                for chosen in product(*parts[::-1]):  # the first factor runs fastest
                    node = reduce(algebra.multiply, (node for _, node in chosen[::-1]), graph.ONE)
                    columns.append((":".join(name for name, _ in chosen[::-1]) or "Intercept", node))
        return columns, reduce(algebra.add, (self.number(term[0].text) for term in offsets), graph.ZERO)

    def _is_text(self, factor: Factor) -> bool:
        return factor.is_name and factor.text in self.data.text_columns

    def _coding(self, factor: Factor) -> _Coding:
        label, call = _label(factor.text), _CALL.fullmatch(factor.text)
        if self._is_text(factor):
            if len(self.data.levels(factor.text)) == self.data.rows >= _MANY_LABELS:
                raise InputError(
                    f"The column {shown(label)} holds text that differs in every row, such as "
                    f"{shown(self.data.levels(factor.text)[0])}. Leave it out, as in "
                    f"y ~ . - {quoted(label)}, or make it plain numbers.",
                    "regression",
                )
            return self._groups(factor.text, factor.text, None)
        if factor.is_name:
            return _Coding([(factor.text, self.data.number(factor.text))])
        if call and call[1] in _AS_GROUPS:
            if not (found := _GROUPS.fullmatch(call[2])):
                raise InputError(
                    f'{shown(label)} must name a column, and perhaps its baseline: C(g) or C(g, "a").',
                    "regression",
                )
            name = found[1].strip("`")
            return self._groups(f"{call[1]}({name})", name, found[2])
        for node in (nodes := self._entries(factor.text)):
            _require_column(node, label)
        return _Coding([(label + f"[{k}]" * (len(nodes) > 1), node) for k, node in enumerate(nodes)])

    def _groups(self, label: str, name: str, baseline: str | None) -> _Coding:
        if columns_called(name, self.data) != [name]:
            raise InputError(f"{shown(label)} needs one column, and not a matrix. Pick one.", "regression")
        groups = dict(zip(map(str, self.data.levels(name)), self.data.groups(name), strict=True))
        first = next(iter(groups)) if baseline is None else baseline.strip("\"'")
        if len(groups) < 2 or first not in groups:
            fault = "only one label. Leave it out" if len(groups) < 2 else f"no {shown(first)}. Choose one"
            raise InputError(f"The column {shown(name)} holds {listed(groups)}: {fault}.", "regression")
        return _Coding(
            [(f"{label}[{level}]", node) for level, node in groups.items()],
            [(f"{label}[T.{level}]", node) for level, node in groups.items() if level != first],
        )

    def _standardized(self, value: vectors.Value, call: str, is_scaled: bool) -> vectors.Value:
        """By this table's mean and standard deviation, which stay as they are for other tables."""

        def entry(node: Node) -> Node:
            _require_column(node, _label(call))
            (values,) = values_of([node], *self.data.read([node]))
            if not np.isfinite(values).all():  # its row is named later
                return node
            if is_scaled and not np.ptp(values):
                raise InputError(
                    f"The term {shown(_label(call))} is the same in every row. Leave it out.", "regression"
                )
            centred = algebra.subtract(node, algebra.number(values.mean()))
            return stable.divide(centred, algebra.number(values.std(ddof=1))) if is_scaled else centred

        return vectors.each(entry, value)


def _require_column(node: Node, label: str) -> None:
    if not node.has_column:
        raise InputError(f"The term {shown(label)} uses no column. Leave it out.", "regression")


def values_of(nodes: Sequence[Node], names: Sequence[str], table: Floats, rows: int = 0) -> Floats:
    """(nodes, rows). `table` may be a block of one that has so many `rows`."""
    count = algebra.number(rows or len(table))
    values = np.empty((len(nodes), len(table)))
    tabulate([algebra.substitute(node, graph.ROWS, count) for node in nodes], names, table, values)
    return values


def _label(text: str) -> str:
    return " ".join(text.replace("`", "").split())


def _called(factor: Factor) -> str | None:
    return call[1] if not factor.is_name and (call := _CALL.fullmatch(factor.text)) else None


def _pieces(
    term: Term, codings: dict[Factor, _Coding], spanned: set[frozenset[Factor]]
) -> Iterator[list[list[Named]]]:
    """For each new piece of the term, the columns of each of its factors."""
    groups = [factor for factor in term if codings[factor].contrasts]
    limits.enforce(2 ** len(groups), limits.PARAMETERS, "coefficients", FEWER_TERMS, "regression")
    numeric, none = frozenset(term).difference(groups), frozenset[Factor]()
    subsets = (numeric.union(some) for k in range(len(groups) + 1) for some in combinations(groups, k))
    pieces = dict.fromkeys((subset, none) for subset in subsets if subset not in spanned)
    spanned.update(subset for subset, _ in pieces)
    for factor in groups:
        for present, full in [piece for piece in pieces if factor in piece[0]]:
            if (present - {factor}, full) in pieces:
                del pieces[present - {factor}, full], pieces[present, full]
                pieces[present, full | {factor}] = None
    for present, full in sorted(pieces, key=lambda piece: len(piece[0])):
        yield [
            codings[factor].full if factor in full else codings[factor].contrasts or codings[factor].full
            for factor in term
            if factor in present
        ]
