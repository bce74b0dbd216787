"""Tables from CSV files as people save them. Every row below the header is used, is blank, or is refused."""

import csv
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from poisson_fem import progress
from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import shown
from poisson_fem.problem.data.csv_layout import NUMBER, find_layout, is_blank, records
from poisson_fem.problem.data.csv_numbers import GROUPED, Column, doubtful
from poisson_fem.problem.data.csv_summaries import MOST_COLUMNS, find_summary
from poisson_fem.problem.data.table import FEWER_ROWS, DataTable, bad_cell, enforce_size

_SAMPLE_CHARACTERS = 2**20
_CELLS_AT_ONCE = 2**11
_KEPT_BLOCKS = 8  # at each end of the file, as text
_TOTAL = re.compile(r"\s*(grand )?totals?\s*:?\s*", re.IGNORECASE)
_NOT_DATA = "Delete it and any other summary rows. If it is data, move it in among the other rows"
_PLAIN_NUMBERS = "Save the file with commas between columns, decimal points, and no thousands separators."
_OPEN_QUOTE = 'has a quotation mark that is not closed where its cell ends. Remove it, or double it ("")'

Rows = list[list[str]]


def read_table(path: str | os.PathLike, name: str | None = None) -> "CsvFile":
    """The table in a CSV file: `.names` are its columns, and `.numbers(names)` reads those.

    It can be given to a `Problem` as its data. Messages call the file `name`, if there is one.
    """
    return CsvFile(Path(path), name or os.fspath(path), set())


class CsvFile(DataTable):
    def __init__(self, path: Path, name: str, mentioned: set[str]) -> None:
        self.path, self.name = path, name
        with self._open() as file:
            self._size = os.fstat(file.fileno()).st_size
            limits.enforce(self._size, limits.DATA_FILE_BYTES, f"bytes in {name}", FEWER_ROWS, "data")
            start = file.read(_SAMPLE_CHARACTERS)
            if "\0" in start or start.startswith("\x1f\ufffd"):
                raise self._unreadable('it is not UTF-8 text. Save it as "CSV UTF-8"')
            if not start.strip():
                raise self._unreadable("it is empty. It needs a row of column names, and then the numbers")
        try:
            self._layout = find_layout(start, mentioned)
        except InputError as error:
            raise self._unreadable(str(error)) from None
        self._places = [place for place, name in enumerate(self._layout.names) if name]
        self.names = tuple(self._layout.names[place] for place in self._places)
        limits.enforce(
            len(self.names), limits.COLUMNS, "columns", "Leave out those that are not used.", "data"
        )

    def expecting(self, words: set[str]) -> DataTable:
        return CsvFile(self.path, self.name, words)

    def _unreadable(self, cause: str) -> InputError:
        return InputError(f"Cannot read the data file {self.name}: {cause}.", "data")

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            if not self.path.is_file():
                raise self._unreadable("there is no such file. Check the path")
            # Text in another encoding is harmless in the columns that are not used.
            with open(self.path, encoding="utf-8-sig", errors="replace", newline="") as file:
                yield file
        except OSError as error:
            raise self._unreadable(f"{error.strerror}. Check the path") from None

    def _where(self, row: int) -> str:
        """The place of a row of data, counted from 0. Only a refusal needs it, so the file is read again."""
        with self._open() as file:
            reader = records(file, self._layout.separator, padded=len(self._layout.names) > 1)
            line, count = 1, 0
            with suppress(csv.Error):
                for place, cells in enumerate(reader):
                    count += place > self._layout.header and self._counts(cells)
                    if count > row:
                        break
                    line = reader.line_num + 1
        return f"{self.name}, line {line} (row {row + 1} of the data)"

    def _counts(self, cells: list[str]) -> bool:
        # In a file of one column, "" is how programs write a missing value.
        return not is_blank(cells) or (len(self._layout.names) == 1 and cells == [""])

    def _numbers(self, places: Sequence[int]) -> Floats:
        places = [self._places[place] for place in places]
        names = [self._layout.names[place] for place in places]
        columns = [Column() for _ in places]
        self._refuse_many_lines(len(places))
        values, count = bytearray(), 0
        head: list[tuple[int, Rows]] = []
        tail: deque[tuple[int, Rows]] = deque(maxlen=_KEPT_BLOCKS)
        gaps: set[int] = set()
        for rows in self._blocks(gaps):
            (head if len(head) < _KEPT_BLOCKS else tail).append((count, rows))
            enforce_size(count + len(rows), len(places))
            block = np.empty((len(rows), len(places)))
            cells = list(zip(*rows, strict=False))
            for target, place in enumerate(places):
                block[:, target] = columns[target].read(cells[place], count)
            if not np.isfinite(block).all():
                row, target = np.argwhere(~np.isfinite(block))[0].tolist()
                cell = rows[row][places[target]]
                if GROUPED.fullmatch(cell):
                    raise self._bad_marks(
                        count + row, names[target], f"{cell!r}, with more than one separator"
                    )
                raise bad_cell(self._where(count + row), names[target], cell)
            values += block.data
            count += len(rows)
        enforce_size(count, len(places))
        if fault := doubtful(columns, self._layout):
            raise self._bad_marks(fault[1], names[fault[0]], fault[2])
        numbers = np.frombuffer(values).reshape(count, len(places))
        kept = {row: cells for first, rows in (*head, *tail) for row, cells in enumerate(rows, first)}
        self._refuse_summary(numbers, places, kept, gaps)
        return numbers

    def _cells(self, places: Sequence[int]) -> Iterator[list[str]]:
        places = [self._places[place] for place in places]
        return ([cells[place] for place in places] for rows in self._blocks(set()) for cells in rows)

    def _bad_marks(self, row: int, name: str, fault: str) -> InputError:
        return InputError(
            f"In {self._where(row)}, column {shown(name)} holds {fault}. {_PLAIN_NUMBERS}", "data"
        )

    def _refuse_many_lines(self, columns: int) -> None:
        if self._size > 2 * limits.ROWS:
            with self._open() as file:
                lines = sum(text.count("\n") for text in iter(lambda: file.read(2**20), ""))
            enforce_size(max(1, lines - self._layout.header - 1), columns)

    def _blocks(self, gaps: set[int]) -> Iterator[Rows]:
        """The rows of data, a few at a time, with a cell for every name. `gaps` gets those after a blank."""
        width = len(self._layout.names)
        count, gap = 0, False
        with self._open() as file:
            for _ in islice(records(file, self._layout.separator), self._layout.header + 1):
                pass
            reader = records(file, self._layout.separator, strict=True, padded=width > 1)
            while True:
                block: Rows = []
                line = reader.line_num
                try:
                    block.extend(islice(reader, max(_CELLS_AT_ONCE // width, 128)))
                except csv.Error:
                    raise self._bad_row(count + sum(map(self._counts, block)), _OPEN_QUOTE) from None
                if not block:
                    break
                is_regular = set(map(len, block)) == {width} and reader.line_num - line == len(block)
                if gap or not is_regular or not all(map(str.strip, next(zip(*block, strict=True)))):
                    block, gap = self._sifted(block, count, gap, gaps)
                if block:
                    yield block
                    count += len(block)
                    if count % 2**17 < len(block) < count:
                        progress.report("Reading the data", file.buffer.tell() / self._size)

    def _sifted(self, block: Rows, count: int, gap: bool, gaps: set[int]) -> tuple[Rows, bool]:
        """The block without its blank rows, and whether it ends in one that follows data."""
        width = len(self._layout.names)
        rows: Rows = []
        for cells in block:
            if not self._counts(cells):
                gap = width == 1 and count + len(rows) > 0
                if count + len(rows) > 0 and len(gaps) < _CELLS_AT_ONCE:
                    gaps.add(count + len(rows))
                continue
            if gap:
                fault = (
                    "follows a blank row, which in a single column may be a missing value. Fill or delete it"
                )
            elif len(cells) < width or not is_blank(cells[width:]):
                fault = (
                    f"has {len(cells)} cell{'s' * (len(cells) > 1)}, but the header has {width}. Give each "
                    "row one cell for each column, quote cells that hold the separator, and delete notes"
                )
            elif any(self._swallows_rows(cell) for cell in cells if "\n" in cell or "\r" in cell):
                fault = _OPEN_QUOTE
            else:
                rows.append(cells)
                continue
            raise self._bad_row(count + len(rows), fault)
        return rows, gap

    def _swallows_rows(self, cell: str) -> bool:
        """Whether a quoted cell of several lines holds what look like rows of data."""
        separator = self._layout.separator
        pieces = [piece for line in cell.splitlines() for piece in line.split(separator)]
        return cell.count(separator) >= len(self._layout.names) - 1 and any(map(NUMBER.fullmatch, pieces))

    def _refuse_summary(
        self, numbers: Floats, used: list[int], kept: dict[int, list[str]], gaps: set[int]
    ) -> None:
        if len(kept) == len(numbers) and len(used) < MOST_COLUMNS:
            # The columns that the loss leaves out are evidence too.
            unused = [place for place in self._places if place not in used][: 2 * MOST_COLUMNS]
            others = (Column().read([cells[place] for cells in kept.values()], 0) for place in unused)
            numbers = np.column_stack([numbers, *(each for each in others if np.isfinite(each).mean() > 0.5)])
        if found := find_summary(numbers, kept, gaps - {len(numbers)}):
            rows = f"{found.rows:,} row{'s' * (found.rows > 1)}"
            cause = f"holds the {found.statistic} of the {rows} {found.side} it"
            raise self._bad_row(found.row, f"{cause}, like a summary. {_NOT_DATA}")
        # A total of a few small counts, or one that is out of date, shows only in its label.
        *earlier, last = kept.values()
        for place, cell in enumerate(last[: len(self._layout.names)] if earlier else ()):
            if _TOTAL.fullmatch(cell) and not any(_TOTAL.fullmatch(cells[place]) for cells in earlier):
                raise self._bad_row(
                    len(numbers) - 1, f"is labelled {shown(cell)}, like a summary. {_NOT_DATA}"
                )

    def _bad_row(self, row: int, fault: str) -> InputError:
        return InputError(f"In {self._where(row)}, the row {fault}.", "data")
