"""What a table's names mean in a model: numbers, matrices of columns, and groups.

The graph reads only numbers. A column of text is stored as the places of its labels, and a column of numbers
as it is. Either way, being in a group is the indicator [column = value].
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import hint, listed, shown
from poisson_fem.problem.data.table import DataTable
from poisson_fem.problem.language import conditions
from sgld_kernels.expression import graph
from sgld_kernels.expression.graph import Node

Levels = tuple[Any, ...]  # a column's labels in order: all text, or all numbers

_NUMBERED = re.compile(r"(.+?)(?:\[(\d{1,6}(?:,\d{1,6})*)\]|[._]?(\d{1,6}))")


class Variables:
    """It remembers how each column was used. `labels` has those that were used as groups."""

    def __init__(self, data: DataTable | None = None) -> None:
        self.data = data
        self.names: dict[str, None] = dict.fromkeys(data.names if data else ())
        self.labels: dict[str, Levels] = {}
        self._as_numbers: set[str] = set()
        self._levels: dict[str, Levels] = {}
        self.rows = 0  # known once a column's labels are

    @property
    def text_columns(self) -> set[str]:
        return self.data.text_columns if self.data else set()

    def used_in(self, nodes: Iterable[Node]) -> tuple[tuple[str, ...], dict[str, Levels]]:
        """The columns among these nodes in the data's order, and their labels."""
        used = {node.value for node in nodes if node.op == "column"}
        names = tuple(name for name in self.names if name in used)
        return names, {name: self.labels[name] for name in names if name in self.labels}

    def read(self, roots: Sequence[Node]) -> tuple[tuple[str, ...], Floats]:
        """The columns that these graphs use, and their table."""
        assert self.data
        names, labels = self.used_in(graph.walk(*roots))
        return names, coded(self.data, names, labels)

    def number(self, name: str) -> Node:
        self._as_numbers.add(name)
        self._refuse_both(name)
        return graph.column(name)

    def _refuse_both(self, name: str) -> None:
        if name in self._as_numbers and is_text(self.labels.get(name, ())):
            raise InputError(
                f"The column {shown(name)} holds labels, and is also used as a number. Use it only as an "
                f"index, or as in {name} == {shown(self.labels[name][0])}."
            )

    @cached_property
    def _numbered(self) -> dict[str, list[tuple[tuple[int, ...], str]]]:
        stems: dict[str, list[tuple[tuple[int, ...], str]]] = {}
        for name in self.names:
            if found := _NUMBERED.fullmatch(name):
                place = tuple(map(int, (found[2] or found[3]).split(",")))
                stems.setdefault(found[1], []).append((place, name))
        return stems

    def matrix(self, name: str) -> NDArray[np.object_] | None:
        """The names of the columns X[0], X[1], ... or X1, X2, ... (or X_1, or X.1), if there are such."""
        if name in self.names or name not in self._numbered:
            return None
        places, names = zip(*sorted(self._numbered[name]), strict=True)
        first = places[0][0]
        shape = [last + 1 - first for last in places[-1]]
        limits.enforce_axes(len(shape))
        ranges = (range(first, first + length) for length in shape)
        if first > 1 or math.prod(shape) != len(places) or tuple(product(*ranges)) != places:
            raise InputError(
                f"There is no column {shown(name)}, and {listed(names)} are not numbered from 0 or 1 without "
                f"gaps or repeats. List those that you mean, as in [{', '.join(names[:2])}]."
            )
        return np.array(names, dtype=object).reshape(shape)

    def counts_from_one(self, name: str) -> bool:
        """Whether X[1] of this matrix would be another column than X1."""
        return min(self._numbered[name])[0][0] == 1

    def read_levels(self, names: Sequence[str]) -> None:
        """Find the labels of these columns, in as few passes as may be."""
        assert self.data
        names = [name for name in names if name not in self._levels]
        texts = [name for name in names if name in self.text_columns]
        for name in (name for name in names if name not in texts):
            try:
                column = self.data.numbers([name])
            except InputError:  # such as 1, 2 and "3+". A missing value is refused again below.
                texts.append(name)
            else:
                self.rows, values = len(column), np.unique(column).tolist()
                self._levels[name] = tuple(int(each) if each.is_integer() else each for each in values)
        for name, found in zip(texts, self.data.labels(texts) if texts else (), strict=True):
            self.rows, self._levels[name] = len(found.codes), found.names

    def levels(self, name: str) -> Levels:
        self.read_levels([name])
        return self._levels[name]

    def groups(self, name: str, count: int | None = None) -> list[Node]:
        """The indicator of each group in a column. It must have `count` of them."""
        levels = self.levels(name)
        if count and levels[0] in (0, 1) and levels[-1] == levels[0] + count - 1:
            counted = tuple(range(levels[0], levels[0] + count))  # a group in between may have no rows
            levels = counted if set(levels) <= set(counted) else levels
        if count not in (None, len(levels)) or self.labels.get(name, levels) != levels:
            known = self.labels.get(name, levels)
            raise InputError(
                f"The column {shown(name)} has {len(known):,} label{'s' * (len(known) > 1)} "
                f"({listed(map(str, known))}), but indexes {count or len(levels):,} entries. "
                f"Give what it indexes the length {len(known)}, or correct the column."
            )
        self.labels[name] = levels
        self._refuse_both(name)
        what = f"groups of {shown(name)}"
        remedy = "Merge the rarer groups, or use a random subsample of the rows."
        limits.enforce(len(levels), limits.PARAMETERS, what, "Merge the rarer ones.", "data")
        limits.enforce(self.rows * len(levels), limits.TABLE_VALUES, f"rows times {what}", remedy, "data")
        values = range(len(levels)) if is_text(levels) else levels
        return [conditions.holds(graph.column(name), value) for value in values]

    def matches(self, name: str, label: str) -> Node:
        """The indicator of the rows with this text."""
        if not is_text(levels := self.levels(name)):
            raise InputError(f"The column {shown(name)} holds numbers. Compare it with one, without quotes.")
        if label.strip() not in levels:
            raise InputError(
                f"No row has {shown(label)} in the column {shown(name)}.{hint(label, levels)} "
                f"Its labels are {listed(levels)}."
            )
        self.labels[name] = levels
        self._refuse_both(name)
        return conditions.holds(graph.column(name), levels.index(label.strip()))


def is_text(levels: Levels) -> bool:
    return bool(levels) and isinstance(levels[0], str)


def coded(data: DataTable, names: Sequence[str], labels: Mapping[str, Levels]) -> Floats:
    """The columns as numbers. Those with `labels` may hold no others."""
    texts = [name for name in names if is_text(labels.get(name, ()))]
    try:
        table = data.numbers([name for name in names if name not in texts])
    except InputError as error:
        for name in names:
            if name not in texts and f"column {shown(name)} h" in str(error) and name in data.text_columns:
                use = f'If it holds groups, index a vector with it, or compare it, as in {name} == "a".'
                raise InputError(f"{error} {use}", "data") from None
        raise
    if texts:
        numbers, table = table, np.empty((len(table), len(names)))
        table[:, [name not in texts for name in names]] = numbers
        for name, found in zip(texts, data.labels(texts), strict=True):
            places = {label: place for place, label in enumerate(labels[name])}
            codes = np.array([places.get(label, -1) for label in found.names])[found.codes]
            if codes.min() < 0:
                row = int(codes.argmin())
                raise _new_label(row, name, found.names[found.codes[row]], labels[name])
            table[:, names.index(name)] = codes
    return within_labels(table, names, labels)


def within_labels(table: Floats, names: Sequence[str], labels: Mapping[str, Levels]) -> Floats:
    for name, levels in labels.items():
        column = table[:, names.index(name)]
        allowed = range(len(levels)) if is_text(levels) else levels
        if not (is_known := np.isin(column, np.array(allowed, dtype=float))).all():
            raise _new_label(row := int(is_known.argmin()), name, column[row], allowed)
    return table


def _new_label(row: int, name: str, label: Any, known: Collection[Any]) -> InputError:
    return InputError(
        f"In row {row + 1} of the data, column {shown(name)} holds {shown(label)}, but the model's groups "
        f"are {listed(map(str, known))}. Correct that row, or make a new Problem from this table.",
        "data",
    )


def described(levels: Levels) -> str:
    """Which label is which index."""
    if levels == tuple(range(len(levels))):
        return f"0 to {len(levels) - 1}"
    return listed(f"[{place}] {label}" for place, label in enumerate(levels))
