"""Tables from files. A file's content decides its format, whatever its name."""

import os
import re
from pathlib import Path

from poisson_fem.problem.data.csv_files import CsvFile
from poisson_fem.problem.data.source import Source
from poisson_fem.problem.data.table import DataTable
from poisson_fem.problem.data.typed_files import ParquetFile, StataFile
from poisson_fem.problem.data.workbooks import Workbook

# Before release 13, a Stata file starts with its version, its byte order and its type.
_STATA = re.compile(rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01")


def read_table(path: str | os.PathLike, name: str | None = None) -> DataTable:
    """The table in a CSV, .xlsx, Parquet or Stata file, perhaps packed with gzip.

    `.names` are its columns, and `.numbers(names)` reads those. It can be given to a `Problem` as its data.
    Messages call the file `name`, if there is one.
    """
    source = Source(Path(path), name or os.fspath(path))
    if source.start.startswith(b"PK\x03\x04"):
        return Workbook(source).best_sheet(set())
    if source.start.startswith(b"PAR1\x15"):
        return ParquetFile(source)
    if _STATA.match(source.start):
        return StataFile(source)
    if source.start.startswith(b"\xd0\xcf\x11\xe0"):
        raise source.unreadable("it is an old .xls workbook, or has a password. Save it as a plain .xlsx")
    return CsvFile(source, set())
