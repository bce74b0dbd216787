"""Data as named columns. Only the columns that the loss uses are read: as numbers, or as groups' labels."""

import math
import re
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterator, Mapping, Sequence, Sized
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import hint, listed, shown
from poisson_fem.problem.text import DECEPTIVE, named, plain, retype, visible

FEWER_ROWS = "Use a random subsample of the rows."
_MISSING = {"", "na", "nan", "nat", "n/a", "#n/a", "<na>", "null", "none", "masked", "."}
# What was meant as a number, whether or not it can be read as one.
_NUMERAL = re.compile(r"[-+−$€£\s]*([.,]?\d[\d.,'’\s]*(e[-+]?\d+)?[%€]?|inf|true|false)\s*", re.IGNORECASE)
_SAMPLED_ROWS = 200
_TRUTHS = {"true": 1.0, "false": 0.0}


class Labels(NamedTuple):
    """A column as groups: the distinct labels in order, and for each row the place of its own."""

    names: tuple[str, ...]
    codes: NDArray[np.intp]


class DataTable(ABC):
    names: tuple[str, ...]

    def numbers(self, names: Sequence[str]) -> Floats:
        """The named columns as a finite array (rows, len(names))."""
        return self._numbers(self._places_of(names))

    def labels(self, names: Sequence[str]) -> list[Labels]:
        """The named columns as text, in one pass. Labels are sorted, unless the column has its own order."""
        places = self._places_of(names)
        seen: list[dict[str, int]] = [{} for _ in names]
        codes = [array("i") for _ in names]
        for row, cells in enumerate(self._cells(places)):
            for name, cell, known, found in zip(names, cells, seen, codes, strict=True):
                if (label := label_of(cell)) not in known:
                    if _is_gap(label):
                        raise bad_cell(self._where(row), name, cell)
                    known[label] = len(known)
                    remedy = f"Merge the rarer groups of {shown(name)}, or leave it out."
                    limits.enforce(len(known), limits.PARAMETERS, "labels in a column", remedy, "data")
                found.append(known[label])
            if row % 2**16 == 0:
                enforce_size(row + 1, len(names))
        columns = []
        for place, known, found in zip(places, seen, codes, strict=True):
            enforce_size(len(found), len(names))
            order = [
                label for label in dict.fromkeys([*self._order(place), *sorted(known)]) if label in known
            ]
            columns.append(Labels(tuple(order), np.argsort([known[label] for label in order])[found]))
        return columns

    @cached_property
    def text_columns(self) -> set[str]:
        """Those whose first cells are mostly not numbers. A mistyped number does not make a column text."""
        found = set()
        sample = zip(*islice(self._cells(range(len(self.names))), _SAMPLED_ROWS), strict=True)
        for place, (name, cells) in enumerate(zip(self.names, sample, strict=False)):
            given = [cell for cell in cells if isinstance(cell, str) and not _is_gap(cell)]
            numerals = sum(bool(_NUMERAL.fullmatch(cell)) for cell in given)
            others = sum(not isinstance(cell, str) and math.isfinite(as_number(cell)) for cell in cells)
            if len(given) - numerals > numerals + others or self._order(place):
                found.add(name)
        return found

    def _places_of(self, names: Sequence[str]) -> list[int]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(name, []).append(place)
        for name in names:
            if name not in places:
                raise no_column(name, self.names)
            if len(places[name]) > 1:
                raise InputError(
                    f"The data have more than one column named {shown(name)}. Rename them.", "data"
                )
        return [places[name][0] for name in names]

    def expecting(self, words: set[str]) -> "DataTable":
        """The table, given that its columns' names are probably among `words`."""
        for name in self.names:
            is_meant = name not in words and plain(name) in words and plain(name) not in self.names
            if is_meant and (found := DECEPTIVE.search(name)):
                raise InputError(
                    f"In {self._header_place()}, the name of column {plain(name)!r} has {named(found[0])}: "
                    f"{name!r}. {retype(found[0])}, or type the name again.",
                    "data",
                )
        return self

    def _header_place(self) -> str:
        return "the data"

    @abstractmethod
    def _numbers(self, places: Sequence[int]) -> Floats: ...

    @abstractmethod
    def _cells(self, places: Sequence[int]) -> Iterator[Sequence[Any]]:
        """Each row's cells in these columns, as they stand. The caller may stop early."""

    def _order(self, place: int) -> list[str]:
        """The labels of a column that has an order of its own, as pandas' categories do."""
        return []

    def _where(self, row: int) -> str:
        return f"row {row + 1} of the data"


def _is_gap(label: str) -> bool:
    return is_missing(label) and label.strip().lower() not in ("none", "masked", "nat")  # real words


def label_of(cell: Any) -> str:
    if isinstance(cell, str | bytes):
        return visible(cell if isinstance(cell, str) else cell.decode(errors="backslashreplace"))
    return "" if is_missing(cell) else str(cell).removesuffix(".0")


def enforce_size(rows: int, columns: int) -> None:
    if rows == 0:
        raise InputError("The data have no rows. Give at least one, or leave data out.", "data")
    limits.enforce(rows, limits.ROWS, "rows", FEWER_ROWS, "data")
    limits.enforce(rows * columns, limits.TABLE_VALUES, "values in the used columns", FEWER_ROWS, "data")


def no_column(name: str, names: Sequence[str]) -> InputError:
    return InputError(
        f"The data have no column {shown(name)}.{hint(name, names)} They have {listed(names)}.", "data"
    )


def is_missing(cell: object) -> bool:
    return (cell if isinstance(cell, str) else shown(cell)).strip().lower() in _MISSING


def bad_cell(where: str, name: str, cell: object) -> InputError:
    """The refusal of a value that is not a finite number."""
    if is_missing(cell):
        problem = "has a missing value. Fill it in, or remove that row"
    else:
        problem = (
            f"holds {shown(cell)}, which is not a finite number. Correct it, or code the column as numbers"
        )
    return InputError(f"In {where}, column {shown(name)} {problem}.", "data")


class Columns(DataTable):
    """Columns in memory: a mapping of names to sequences, a data frame, or a structured array.

    A matrix X, with one row for each row of the data, gives the columns X[0], X[1] and so on.
    """

    def __init__(self, data: Any) -> None:
        if isinstance(data, Mapping):
            pairs = list(data.items())
        elif isinstance(data, np.ndarray) and data.dtype.names:
            pairs = [(name, data[name]) for name in data.dtype.names]
        elif hasattr(data, "columns"):
            names = getattr(data, "column_names", data.columns)
            pairs = list(data.items()) if hasattr(data, "items") else [(name, data[name]) for name in names]
        else:
            raise InputError(
                'data must be the path of a file, a data frame, or named columns such as {"y": [1, 2]}, '
                f"not {shown(data)}.",
                "data",
            )
        pairs = list(islice((pair for each in pairs for pair in _flattened(*each)), 10 * limits.COLUMNS))
        limits.enforce_columns(len(pairs))
        self.names = tuple(str(name) for name, _ in pairs)
        self._columns = [values for _, values in pairs]
        lengths = [_length(name, values) for name, values in zip(self.names, self._columns, strict=True)]
        self._rows = lengths[0] if lengths else 0
        for name, length in zip(self.names, lengths, strict=True):
            if length != self._rows:
                raise InputError(
                    f"Column {shown(name)} has {length} rows, but {shown(self.names[0])} has {self._rows}. "
                    "Give every column the same length.",
                    "data",
                )

    def _numbers(self, places: Sequence[int]) -> Floats:
        enforce_size(self._rows, len(places))
        table = np.empty((self._rows, len(places)))
        for target, place in enumerate(places):
            table[:, target] = _finite(self.names[place], self._columns[place])
        return table

    def _cells(self, places: Sequence[int]) -> Iterator[Sequence[Any]]:
        columns = (self._columns[place] for place in places)
        # NumPy reads the arrays of JAX, PyTorch and Arrow, whose own entries are slow or of their own types.
        is_plain = list | tuple | range | np.ndarray
        return zip(
            *(each if isinstance(each, is_plain) else np.asarray(each) for each in columns), strict=True
        )

    def _order(self, place: int) -> list[str]:
        return list(map(label_of, getattr(getattr(self._columns[place], "dtype", None), "categories", ())))


def _flattened(name: Any, values: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(values, list | tuple) and values and isinstance(values[0], list | tuple | np.ndarray):
        if len({len(row) if isinstance(row, Sized) else None for row in values}) > 1:
            raise InputError(f"The rows of {shown(name)} differ in length. Give each the same.", "data")
        values = np.array(values, dtype=object)
    if getattr(values, "ndim", 1) <= 1:
        yield name, values
        return
    if hasattr(values, "toarray"):  # a sparse matrix
        enforce_size(*values.shape)
        values = values.toarray()
    matrix = values if np.ma.isMA(values) else np.asarray(values)
    for place in np.ndindex(matrix.shape[1:]):
        yield f"{name}[{','.join(map(str, place))}]", matrix[:, *place]


def _length(name: str, values: Any) -> int:
    is_sequence = hasattr(values, "__len__") and not isinstance(values, str | bytes | Mapping | set)
    if not is_sequence or getattr(values, "ndim", 1) != 1:
        raise InputError(f"Column {shown(name)} must be a list of numbers, not {shown(values)}.", "data")
    return len(values)


def _finite(name: str, values: Any) -> Floats:
    try:
        cells = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    except ValueError:
        cells = np.fromiter(values, dtype=object)
    if cells.dtype.kind in "biuf":
        numbers = np.ma.filled(values.astype(float), np.nan) if np.ma.isMA(values) else cells.astype(float)
    else:
        numbers = np.array([as_number(cell) for cell in cells])
    if not np.isfinite(numbers).all():
        row = int(np.argmin(np.isfinite(numbers)))
        raise bad_cell(f"row {row + 1} of the data", name, values[row] if np.ma.isMA(values) else cells[row])
    return numbers


def as_number(cell: Any) -> float:
    if isinstance(cell, np.ndarray | np.complexfloating | np.datetime64 | np.timedelta64):
        return math.nan
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return _TRUTHS.get(cell.strip().lower(), math.nan) if isinstance(cell, str) else math.nan
