"""Excel workbooks. A sheet's values become CSV text, and are read and checked as its export would be."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import islice
from typing import Any, TextIO

from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import listed, shown
from poisson_fem.problem.data.csv_files import CsvFile
from poisson_fem.problem.data.csv_layout import SAMPLE_ROWS, Layout, find_layout
from poisson_fem.problem.data.source import Source
from poisson_fem.problem.data.table import DataTable, bad_cell
from poisson_fem.problem.text import plain

_KIND = "an Excel workbook"
_MOST_ROWS = 2**20  # Excel's own limit
_AS_CSV = "Save the table's sheet as CSV."


def _text(value: Any) -> str:
    if isinstance(value, float):
        text = repr(value)
        return text + "0" if text[-4:-3] == "." and "e" not in text else text  # 1.234 could be thousands
    if hasattr(value, "ref"):  # a formula over a range
        return "=..."
    if isinstance(value, bool):
        return str(value).upper()
    return "" if value is None else " ".join(str(value).splitlines()).removesuffix(" 00:00:00")


class Workbook:
    """The first rows of each visible sheet."""

    def __init__(self, source: Source) -> None:
        self.source = source
        with source.open_as(_KIND) as file, zipfile.ZipFile(file) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                raise source.unreadable(
                    "it is a zip archive, but no .xlsx workbook. Unpack it, or save it as .xlsx or CSV"
                )
            # zipfile reads no part past its stated size.
            self._limit(sum(part.file_size for part in archive.infolist()))
            # Programs that calculate nothing store 0 or no value with a formula, and ask Excel to do it.
            self._is_stale = bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))
        with self._open() as book:
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            self._starts = {sheet.title: self._start(sheet) for sheet in visible}

    def _limit(self, size: int) -> None:
        limits.enforce(size, limits.WORKBOOK_BYTES, f"bytes in {self.source.name}, unpacked", _AS_CSV, "data")

    @contextmanager
    def _open(self, formulas: bool = False) -> Iterator[Any]:
        import openpyxl

        # It warns of each style and extension that it would lose on saving.
        warnings.filterwarnings("ignore", category=UserWarning, module=r"openpyxl\.(styles|.*reader)")
        values = not (formulas or self._is_stale)
        with (
            self.source.open_as(_KIND) as file,
            closing(openpyxl.load_workbook(file, read_only=True, data_only=values, keep_links=False)) as book,
        ):
            yield book

    def _rows(self, sheet: Any, width: int | None = None) -> Iterator[list[str]]:
        """Every row from the first. An empty one has no cells."""
        sheet.reset_dimensions()  # some programs state them wrongly
        size = 0
        for row in islice(sheet.iter_rows(max_col=width, values_only=True), _MOST_ROWS):
            cells = list(map(_text, row)) if row.count(None) < len(row) else []
            self._limit(size := size + len(row) + len("".join(cells)))
            yield cells

    def _start(self, sheet: Any) -> str:
        rows = dict(islice(((k, row) for k, row in enumerate(self._rows(sheet)) if row), SAMPLE_ROWS))
        width, text = max(map(len, rows.values()), default=0), io.StringIO()
        padded = {k: row + [""] * (width - len(row)) for k, row in rows.items()}
        csv.writer(text).writerows(padded.get(k, ()) for k in range(max(rows, default=-1) + 1))
        return text.getvalue()

    def text(self, title: str, width: int) -> bytes:
        """A sheet's first columns as CSV, with a line for each row."""
        content = io.BytesIO()
        with self._open() as book, io.TextIOWrapper(content, "utf-8", "replace", newline="") as file:
            csv.writer(file).writerows(self._rows(book[title], width))
            file.flush()
            return content.getvalue()

    def has_formula(self, title: str, row: int, column: int) -> bool:
        with self._open(formulas=True) as book:
            return book[title].cell(row, column).data_type == "f"

    def best_sheet(self, mentioned: set[str]) -> "Sheet":
        """The sheet with the `mentioned` columns. It knows of any other that might be meant."""
        layouts, faults = {}, []
        for title, start in self._starts.items():
            try:
                if start:
                    layouts[title] = find_layout(start, mentioned, ",")
            except InputError as error:
                faults.append(f"in sheet {shown(title)}, {error}")
        found = {title: mentioned.intersection(map(plain, each.names)) for title, each in layouts.items()}
        if not layouts:
            raise self.source.unreadable(faults[0] if faults else "its visible sheets are empty")
        ranks = {title: (len(found[title]), bool(layouts[title].sample)) for title in layouts}
        titles = [title for title, rank in ranks.items() if rank == max(ranks.values())]
        return Sheet(self, titles, layouts[titles[0]])


class Sheet(CsvFile):
    """The first of `titles`. What stands to the right of its header is left out."""

    plain_numbers = "Convert the cells that hold text to numbers."

    def __init__(self, book: Workbook, titles: list[str], layout: Layout) -> None:
        self._book, self._titles = book, titles
        self.name = f"{book.source.name}, sheet {shown(titles[0])}"
        self._lay_out(layout)
        self._is_single = len(self.names) == 1

    def expecting(self, words: set[str]) -> DataTable:
        return DataTable.expecting(self._book.best_sheet(words), words)

    @cached_property
    def _text(self) -> bytes:
        if len(self._titles) > 1:
            raise self._book.source.unreadable(
                f"the sheets {listed(map(shown, self._titles))} could each be the table. "
                "Hide or delete all but one"
            )
        return self._book.text(self._titles[0], len(self._layout.names))

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        self._size = len(self._text)
        yield io.TextIOWrapper(io.BytesIO(self._text), "utf-8", newline="")

    def _refuse_many_lines(self, columns: int) -> None:
        """A sheet is within the limits on rows and values, or its text is past the one on bytes."""

    def _header_place(self) -> str:
        return f"{self.name}, row {self._layout.header + 1}"

    def _where(self, row: int) -> str:
        return f"{self.name}, row {self._line(row)}"

    def _bad_cell(self, row: int, place: int, cell: str) -> InputError:
        name = self._layout.names[place]
        if cell[:1] in ("", "=") and self._book.has_formula(self._titles[0], self._line(row), place + 1):
            return InputError(
                f"In {self._where(row)}, column {shown(name)} has a formula with no stored value. "
                "Open the workbook in a spreadsheet program, and save it with a number in that cell.",
                "data",
            )
        return bad_cell(self._where(row), name, cell)
