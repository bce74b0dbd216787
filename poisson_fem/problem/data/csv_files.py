"""Tables from CSV files as people save them. Every row below the header is used, is blank, or is refused."""

import csv
import io
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import TextIO

import numpy as np

from poisson_fem import progress
from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import shown
from poisson_fem.problem.data.csv_layout import NUMBER, Layout, find_layout, is_blank, records
from poisson_fem.problem.data.csv_numbers import GROUPED, ColumnReader, doubtful
from poisson_fem.problem.data.csv_summaries import summary_fault
from poisson_fem.problem.data.source import Source
from poisson_fem.problem.data.table import DataTable, bad_cell, enforce_size
from poisson_fem.problem.text import encoding_of

_SAMPLE_CHARACTERS = 2**20
_CELLS_AT_ONCE = 2**11
_KEPT_BLOCKS = 8  # at each end of the file, as text
_NO_TEXT = "it is neither plain text nor .xlsx, Parquet or Stata. Save it as one of those, or as CSV"
_OPEN_QUOTE = 'has a quotation mark that is not closed where its cell ends. Remove it, or double it ("")'

Rows = list[list[str]]


class CsvFile(DataTable):
    plain_numbers = "Save the file with commas between columns, decimal points, and no thousands separators."

    def __init__(self, source: Source, mentioned: set[str]) -> None:
        self._source, self.name = source, source.name
        self._size, self._lines, sample, has_endless_line = source.survey()
        self._encoding = encoding_of(sample)
        if not self._encoding:
            raise source.unreadable(_NO_TEXT)
        with self._open() as file:
            start = file.read(_SAMPLE_CHARACTERS)
        if "\0" in start:
            raise source.unreadable(_NO_TEXT)
        if has_endless_line:
            raise source.unreadable("it has a line of over a megabyte. Put each row on a line of its own")
        if not start.strip():
            raise source.unreadable("it is empty. It needs a row of column names, and then the numbers")
        try:
            self._lay_out(find_layout(start, mentioned))
        except InputError as error:
            raise source.unreadable(str(error)) from None

    def _lay_out(self, layout: Layout) -> None:
        self._layout, self._is_single = layout, len(layout.names) == 1
        self._places = [place for place, name in enumerate(layout.names) if name]
        self.names = tuple(layout.names[place] for place in self._places)
        limits.enforce_columns(len(self.names))

    def expecting(self, words: set[str]) -> DataTable:
        return DataTable.expecting(CsvFile(self._source, words), words)

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        # A stray byte is harmless in a column that is not used, and keeps two labels apart in one that is.
        with (
            self._source.open() as content,
            io.TextIOWrapper(content, self._encoding, "backslashreplace", newline="") as file,
        ):
            yield file

    def _header_place(self) -> str:
        with self._open() as file:
            return f"{self.name}, line {self._skip(file, self._layout.header) + 1}"

    def _skip(self, file: TextIO, count: int) -> int:
        """Reads so many records, and says how many lines they took."""
        deque(islice(reader := records(file, self._layout.separator), count), maxlen=0)
        return reader.line_num

    def _where(self, row: int) -> str:
        return f"{self.name}, line {self._line(row)} (row {row + 1} of the data)"

    def _line(self, row: int) -> int:
        """The line of a row of data, counted from 0. Only a refusal needs it, so the file is read again."""
        with self._open() as file:
            reader = records(file, self._layout.separator, padded=len(self._layout.names) > 1)
            line, count = 1, 0
            with suppress(csv.Error):
                for place, cells in enumerate(reader):
                    count += place > self._layout.header and self._counts(cells)
                    if count > row:
                        break
                    line = reader.line_num + 1
        return line

    def _counts(self, cells: list[str]) -> bool:
        # In a file of one column, "" is how programs write a missing value.
        return not is_blank(cells) or (len(self._layout.names) == 1 and cells == [""])

    def _numbers(self, places: Sequence[int]) -> Floats:
        places = [self._places[place] for place in places]
        names = [self._layout.names[place] for place in places]
        columns = [ColumnReader() for _ in places]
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
                raise self._bad_cell(count + row, places[target], cell)
            values += block.data
            count += len(rows)
        enforce_size(count, len(places))
        if fault := doubtful(columns, self._layout):
            raise self._bad_marks(fault[1], names[fault[0]], fault[2])
        numbers = np.frombuffer(values).reshape(count, len(places))
        kept = {row: cells for first, rows in (*head, *tail) for row, cells in enumerate(rows, first)}
        unused = [place for place in self._places if place not in places]
        if summary := summary_fault(numbers, kept, unused, gaps):
            raise self._bad_row(*summary)
        return numbers

    def _bad_cell(self, row: int, place: int, cell: str) -> InputError:
        return bad_cell(self._where(row), self._layout.names[place], cell)

    def _cells(self, places: Sequence[int]) -> Iterator[list[str]]:
        places = [self._places[place] for place in places]
        return ([cells[place] for place in places] for rows in self._blocks(set()) for cells in rows)

    def _bad_marks(self, row: int, name: str, fault: str) -> InputError:
        return InputError(
            f"In {self._where(row)}, column {shown(name)} holds {fault}. {self.plain_numbers}", "data"
        )

    def _refuse_many_lines(self, columns: int) -> None:
        if self._size > 2 * limits.ROWS:
            enforce_size(max(1, self._lines - self._layout.header - 1), columns)

    def _blocks(self, gaps: set[int]) -> Iterator[Rows]:
        """The rows of data, a few at a time, with a cell for every name. `gaps` gets those after a blank."""
        width = len(self._layout.names)
        count, gap = 0, False
        with self._open() as file:
            self._skip(file, self._layout.header + 1)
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
                gap = self._is_single and count + len(rows) > 0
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

    def _bad_row(self, row: int, fault: str) -> InputError:
        return InputError(f"In {self._where(row)}, the row {fault}.", "data")
