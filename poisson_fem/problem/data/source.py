"""The bytes of a data file, which may be packed with gzip."""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from poisson_fem.errors import Error, InputError, LimitError
from poisson_fem.problem import limits
from poisson_fem.problem.data.table import FEWER_ROWS

_BLOCK_BYTES = 2**20
_UNPACK = "Unpack it, or use a random subsample of the rows."


class Survey(NamedTuple):
    size: int
    lines: int
    sample: bytes  # the first block with more than ASCII in it, since only that can show the encoding
    has_endless_line: bool


class Source:
    """Messages call the file `name`."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name, self._is_packed = path, name, False
        with self.open() as file:
            size = os.fstat(file.fileno()).st_size
            limits.enforce(size, limits.DATA_FILE_BYTES, f"bytes in {name}", FEWER_ROWS, "data")
            self._is_packed = file.read(2) == b"\x1f\x8b"
            file.seek(max(size - 4, 0))
            stated = int.from_bytes(file.read(), "little")
        # gzip ends with its size modulo 2³², unless it is cut short. Deflate packs at most 1032 to 1.
        if self._is_packed and stated <= 1032 * size:
            self._limit_unpacked(stated, " Or it is cut short: then copy it again.")
        with self.open() as file:
            self.start: bytes = file.read(4096)
        self._survey: Survey | None = None
        if self._is_packed:  # so that no reader unpacks it past the limit
            self.survey()

    def unreadable(self, cause: str) -> InputError:
        return InputError(f"Cannot read the data file {self.name}: {cause}.", "data")

    def _limit_unpacked(self, size: int, doubt: str = "") -> None:
        if size > limits.GZIP_BYTES:
            cause = f"{self.name} unpacks to more than the limit of {limits.GZIP_BYTES:,} bytes."
            raise LimitError(f"{cause} {_UNPACK}{doubt}", "data")

    @contextmanager
    def open(self) -> Iterator[Any]:
        try:
            if not self.path.is_file():
                raise self.unreadable("there is no such file. Check the path")
            with gzip.open(self.path) if self._is_packed else open(self.path, "rb") as file:
                yield file
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise self.unreadable("it is a damaged gzip file, or one cut short. Copy it again") from None
        except OSError as error:
            raise self.unreadable(f"{error.strerror}. Check the path") from None

    @contextmanager
    def open_as(self, kind: str) -> Iterator[Any]:
        """The file for a library's reader, which on a damaged one can raise anything."""
        with self.open() as file:
            try:
                yield file
            except (Error, ImportError, MemoryError):
                raise
            except Exception as error:
                raise self.unreadable(
                    f"it starts as {kind}, but is damaged, cut short or of a rare kind. Save it again"
                ) from error

    def survey(self) -> Survey:
        """One pass, a block at a time."""
        if self._survey is None:
            size, lines, sample, is_ascii, is_endless = 0, 0, b"", True, False
            with self.open() as file:
                while block := file.read(_BLOCK_BYTES):
                    size += len(block)
                    if self._is_packed:
                        self._limit_unpacked(size)
                    ends = block.count(b"\n") or block.count(b"\r")
                    lines, is_endless = lines + ends, is_endless or (not ends and len(block) == _BLOCK_BYTES)
                    if is_ascii and not (block.isascii() and sample):
                        sample, is_ascii = block, block.isascii()
            self._survey = Survey(size, lines, sample, is_endless)
        return self._survey
