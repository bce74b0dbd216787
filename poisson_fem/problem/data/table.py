"""Data as named columns. Only the columns that the loss uses have to be numbers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import hint, listed, shown

FEWER_ROWS = "Use a random subsample of the rows."
_MISSING = {"", "na", "nan", "nat", "n/a", "#n/a", "<na>", "null", "none", "masked", "."}


class DataTable(ABC):
    names: tuple[str, ...]

    def numbers(self, names: Sequence[str]) -> Floats:
        """The named columns as a finite array (rows, len(names))."""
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
        return self._numbers([places[name][0] for name in names])

    def expecting(self, words: set[str]) -> "DataTable":
        """The table, given that its columns' names are probably among `words`."""
        return self

    @abstractmethod
    def _numbers(self, places: Sequence[int]) -> Floats: ...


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
    """Columns in memory: a mapping of names to sequences, a data frame, or a structured array."""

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
                'data must be the path of a CSV file, a data frame, or named columns such as {"y": [1, 2]}, '
                f"not {shown(data)}.",
                "data",
            )
        limits.enforce(len(pairs), limits.COLUMNS, "columns", "Leave out those that are not used.", "data")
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


def _length(name: str, values: Any) -> int:
    is_sequence = hasattr(values, "__len__") and not isinstance(values, str | bytes | Mapping | set)
    if not is_sequence or getattr(values, "ndim", 1) != 1:
        raise InputError(f"Column {shown(name)} must be a flat list of numbers, not {shown(values)}.", "data")
    return len(values)


def _finite(name: str, values: Any) -> Floats:
    try:
        cells = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    except ValueError:
        cells = np.fromiter(values, dtype=object)
    if cells.dtype.kind in "biuf":
        numbers = np.ma.filled(values.astype(float), np.nan) if np.ma.isMA(values) else cells.astype(float)
    else:
        numbers = np.array([_number(cell) for cell in cells])
    if not np.isfinite(numbers).all():
        row = int(np.argmin(np.isfinite(numbers)))
        raise bad_cell(f"row {row + 1} of the data", name, values[row] if np.ma.isMA(values) else cells[row])
    return numbers


def _number(cell: Any) -> float:
    if isinstance(cell, np.ndarray | np.complexfloating | np.datetime64 | np.timedelta64):
        return math.nan
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return math.nan
