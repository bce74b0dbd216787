"""Numbers as spreadsheets write them. 1,234 and 1.234 are read only where the file shows which is meant."""

import re
from collections.abc import Sequence

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.problem.data.csv_layout import NUMBER, Layout
from poisson_fem.problem.data.table import as_number

_THOUSANDS = re.compile(r"\s*[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*")
GROUPED = re.compile(r"\s*[-+−]?[0-9]{1,3}([.,'’ \xa0\u202f][0-9]{2,3})+([.,][0-9]*)?\s*")


def _decimal_marks(cells: Sequence[str], marks: str) -> set[str]:
    """Those of `marks` that stand in some cell where they cannot be separating thousands."""
    return {mark for mark in marks if any(mark in cell and not _THOUSANDS.fullmatch(cell) for cell in cells)}


class ColumnReader:
    """Reads one column a block at a time, and remembers which marks it met."""

    def __init__(self) -> None:
        self.first: dict[str, tuple[int, str]] = {}  # the first row and cell with each mark
        self.decimal: set[str] = set()

    def read(self, cells: Sequence[str], row: int) -> Floats:
        """The values of the cells from `row` on, with NaN for what is not a number."""
        text = "".join(cells)
        marks = "".join(mark for mark in ".," if mark in text and mark not in self.decimal)
        for mark in marks:
            self.first.setdefault(mark, next((row + i, cell) for i, cell in enumerate(cells) if mark in cell))
        self.decimal |= _decimal_marks(cells, marks)
        if "," in text:
            cells = [cell.replace(",", ".") for cell in cells]
        try:
            return np.fromiter(map(float, cells), float, len(cells))
        except ValueError:
            return np.fromiter((as_number(cell.replace("−", "-")) for cell in cells), float, len(cells))


def doubtful(columns: Sequence[ColumnReader], layout: Layout) -> tuple[int, int, str] | None:
    """The column, the row and the fault of a cell whose point or comma may not be a decimal mark."""
    sampled = [cell for cells in layout.sample for cell in cells if NUMBER.fullmatch(cell)]
    decimal = _decimal_marks(sampled, ".,").union(*(column.decimal for column in columns))
    if not decimal and layout.separator != ";":
        decimal = {"."}
    for place, column in enumerate(columns):
        for mark, (row, cell) in sorted(column.first.items(), key=lambda item: -item[1][0]):
            if mark not in column.decimal and decimal != {mark}:
                return place, row, f"{cell!r}, in which {mark!r} may mark decimals or thousands"
        if len(column.first) > 1:
            row, cell = max(column.first.values())
            return place, row, f"{cell!r}, but {min(column.first.values())[1]!r} has another decimal mark"
    return None
