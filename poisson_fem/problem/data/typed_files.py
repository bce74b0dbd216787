"""Parquet and Stata files, whose columns have names and types. Only the columns that are used are kept."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.data.csv_summaries import MOST_COLUMNS, summary_fault
from poisson_fem.problem.data.source import Source
from poisson_fem.problem.data.table import FEWER_ROWS, Columns, DataTable, enforce_size, label_of

_KEPT_ROWS = 1024  # at each end of the file, as text
_VALUES_AT_ONCE = 2**20


class TypedFile(DataTable):
    def __init__(self, source: Source, names: Sequence[str]) -> None:
        limits.enforce_columns(len(names))
        self.source, self.names = source, tuple(names)

    @abstractmethod
    def _chunks(self, names: list[str]) -> Iterator[Any]:
        """These columns, each named once, as pandas frames of successive rows."""

    def _frame(self, names: Sequence[str]) -> Any:
        import pandas as pd

        chunks, count = [], 0
        for chunk in self._chunks(list(dict.fromkeys(names))):
            chunks.append(chunk)
            enforce_size(count := count + len(chunk), len(names))
        enforce_size(count, len(names))
        return pd.concat(chunks, ignore_index=True)

    def _cells(self, places: Sequence[int]) -> Iterator[Sequence[Any]]:
        names = [self.names[place] for place in places]
        for chunk in self._chunks(list(dict.fromkeys(names))):
            # A repeated name is refused when it is used, and must not keep the other columns from being read.
            chunk = chunk.loc[:, ~chunk.columns.duplicated()]
            yield from chunk[names].itertuples(index=False, name=None)

    def _where(self, row: int) -> str:
        return f"{self.source.name}, row {row + 1}"

    def _numbers(self, places: Sequence[int]) -> Floats:
        used = [self.names[place] for place in places]
        frame = self._frame(used or self.names[:1])
        numbers = Columns(frame).numbers(used)
        # Where arithmetic alone may not tell a summary, the other columns are evidence.
        if len(frame) <= 2 * _KEPT_ROWS:
            frame = self._frame(self.names[: 2 * MOST_COLUMNS])
        else:
            frame = frame.iloc[[*range(_KEPT_ROWS), *range(-_KEPT_ROWS, 0)], : 2 * MOST_COLUMNS]
        cells = frame.astype(object).where(frame.notna(), "").to_numpy()
        kept = {row: list(map(str, each)) for row, each in zip(frame.index, cells, strict=True)}
        unused = [place for place, name in enumerate(frame.columns) if name not in used]
        if fault := summary_fault(numbers, kept, unused, set()):
            raise InputError(f"In {self._where(fault[0])}, the row {fault[1]}.", "data")
        return numbers


class ParquetFile(TypedFile):
    def __init__(self, source: Source) -> None:
        from pyarrow import parquet, types

        with source.open_as("Parquet") as file:
            self._metadata = parquet.read_metadata(file)
            schema = self._metadata.schema.to_arrow_schema()
            # Categories that are numbers are stored as plain numbers, and only pandas' note tells.
            notes = (schema.pandas_metadata or {}).get("columns", ())
            self._categorical = {each["name"] for each in notes if each["pandas_type"] == "categorical"}
            self._categorical |= {field.name for field in schema if types.is_dictionary(field.type)}
        super().__init__(source, [name for name in schema.names if not name.startswith("__index_level_")])
        enforce_size(self._metadata.num_rows, 1)

    def _frame(self, names: Sequence[str]) -> Any:
        enforce_size(self._metadata.num_rows, len(names))
        return super()._frame(names)

    def _chunks(self, names: list[str]) -> Iterator[Any]:
        from pyarrow import parquet

        with self.source.open_as("Parquet") as file:
            wanted = set(names)
            leaves = {k: leaf.path for k, leaf in enumerate(self._metadata.schema)}
            places = [k for k, path in leaves.items() if path in wanted or path.split(".")[0] in wanted]
            groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
            size = sum(group.column(k).total_uncompressed_size for group in groups for k in places)
            limits.enforce(size, limits.DATA_FILE_BYTES, "bytes in the used columns", FEWER_ROWS, "data")
            # As a dictionary, a text that recurs is held once.
            flat = [leaves[k] for k in places if leaves[k] in wanted]
            reader = parquet.ParquetFile(file, read_dictionary=flat, pre_buffer=False)
            for batch in reader.iter_batches(_VALUES_AT_ONCE // len(names), columns=names, use_threads=False):
                yield batch.to_pandas(ignore_metadata=True, use_threads=False)

    def _order(self, place: int) -> list[str]:
        if (name := self.names[place]) not in self._categorical:
            return []
        columns = (chunk[name].astype("category") for chunk in self._chunks([name]))
        return list(dict.fromkeys(label_of(each) for column in columns for each in column.cat.categories))


class StataFile(TypedFile):
    """A column with value labels is its codes as numbers, and its labels as groups."""

    def __init__(self, source: Source) -> None:
        with self._reader(source) as reader:
            names, sets = list(reader.variable_labels()), reader.value_labels()
            # pandas has no public call that says which set of labels is whose.
            self._sets = {
                name: sets[own] for name, own in zip(names, reader._lbllist, strict=True) if own in sets
            }
        super().__init__(source, names)

    @staticmethod
    @contextmanager
    def _reader(source: Source, **options: Any) -> Iterator[Any]:
        import pandas as pd

        with (
            source.open_as("a Stata file") as file,
            pd.read_stata(file, iterator=True, convert_categoricals=False, **options) as reader,
        ):
            yield reader

    def _chunks(self, names: list[str]) -> Iterator[Any]:
        with self._reader(self.source, columns=names, chunksize=_VALUES_AT_ONCE // len(self.names)) as reader:
            yield from reader

    @cached_property
    def _labels(self) -> dict[str, dict[int, str]]:
        """Labels on a few values, such as 99 for "refused", do not make a column one of groups."""
        if not self._sets:
            return {}
        start = next(self._chunks(list(self._sets)), ())
        return {name: self._sets[name] for name in start if start[name].dropna().isin(self._sets[name]).all()}

    def _cells(self, places: Sequence[int]) -> Iterator[Sequence[Any]]:
        sets = [self._labels.get(self.names[place]) for place in places]
        for cells in super()._cells(places):
            yield [own.get(cell, cell) if own else cell for own, cell in zip(sets, cells, strict=True)]

    def _order(self, place: int) -> list[str]:
        return [label_of(label) for _, label in sorted(self._labels.get(self.names[place], {}).items())]
