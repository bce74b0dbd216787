"""Finished jobs on disk, one file each, so that an interrupted study resumes."""

import json
import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
import platformdirs

from poisson_fem.arrays import Floats
from poisson_fem.drafts import drafted, publish
from poisson_fem.errors import InputError
from poisson_fem.execution.records import decode, encode
from poisson_fem.problem.arguments import shown

FORMAT = 1
PATIENCE = 1.0  # seconds: a shorter study is cheaper to repeat than to store
LIFETIME = 30 * 86400.0  # seconds for which the cache holds the jobs of a study that nobody resumed

_OURS = re.compile(r"[0-9a-f]{64}\.(npz|\w+\.part)")


class Checkpoint:
    """The results of one study. In a `lasting` folder they stay; in the cache, only until the study ends."""

    def __init__(self, folder: Path, lasting: bool) -> None:
        self._folder, self._lasting = folder, lasting
        self._started = time.monotonic()
        self._unwritten: dict[str, tuple[str, list[Floats]]] = {}
        self._used: set[str] = set()

    def find(self, key: str) -> list[Any]:
        """The stored result in a list, which is empty if there is none or it is damaged."""
        self._used.add(key)
        # The archive's checksums catch damage, which surfaces as almost any kind of exception.
        with suppress(Exception), open(self._path(key), "rb") as file, np.load(file) as archive:
            header = json.loads(archive["header"].tobytes())
            if (header["format"], header["key"]) == (FORMAT, key):
                return [decode(header["tree"], [archive[f"arr_{i}"] for i in range(len(archive) - 1)])]
        return []

    def add(self, key: str, result: Any) -> None:
        arrays: list[Floats] = []
        header = json.dumps({"format": FORMAT, "key": key, "tree": encode(result, arrays)})
        # The layout is kept, since it decides the order of later sums, and so their last digit.
        self._unwritten[key] = header, [array.copy(order="A") for array in arrays]
        self.write_if_due()

    def write_if_due(self) -> None:
        if self._lasting or time.monotonic() - self._started > PATIENCE:
            self.write()

    def write(self) -> None:
        try:
            while self._unwritten:
                key = next(iter(self._unwritten))
                self._write(key, *self._unwritten[key])
                del self._unwritten[key]
        except OSError as error:
            if self._lasting:
                raise _unwritable(self._folder, error) from error
            # A full or read-only cache costs the ability to resume, and must not cost the study.
            self._unwritten.clear()

    def _write(self, key: str, header: str, arrays: list[Floats]) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with drafted(self._folder, key) as draft:
            np.savez(draft, *arrays, header=np.frombuffer(header.encode(), np.uint8))
            publish(draft, self._path(key), sync=False)  # `find` notices damage

    def finish(self) -> None:
        """Take this study's jobs out of the cache, and those abandoned long ago."""
        if self._lasting:
            return
        for path in self._folder.glob("*"):
            with suppress(OSError):
                if _OURS.fullmatch(path.name) and (
                    path.name[:64] in self._used or time.time() - path.stat().st_mtime > LIFETIME
                ):
                    path.unlink()

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.npz"


Place = str | os.PathLike | Checkpoint | Literal[False] | None


def cache_folder() -> Path:
    cache = os.environ.get("POISSON_FEM_CACHE") or platformdirs.user_cache_path("poisson-fem")
    return Path(cache) / "checkpoints"


@contextmanager
def keeping(place: Place) -> Iterator[Checkpoint | Literal[False]]:
    """The checkpoint of a whole study, to hand to each of its `run_all` calls.

    `place` is a folder to keep results in, None for the user's cache, False for nowhere, or the checkpoint
    of a study that this one is part of.
    """
    if place is False or isinstance(place, Checkpoint):
        yield place
        return
    checkpoint = Checkpoint(cache_folder(), False) if place is None else Checkpoint(_prepared(place), True)
    try:
        yield checkpoint
    except Exception:
        checkpoint.write_if_due()
        raise
    except BaseException:
        checkpoint.write()
        raise
    checkpoint.finish()


def _prepared(place: Any) -> Path:
    if not isinstance(place, str | os.PathLike) or place == "":
        raise InputError(
            f"checkpoint must be the path of a folder, or False, not {shown(place)}.", "checkpoint"
        )
    folder = Path(place)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, ValueError) as error:
        raise _unwritable(folder, error) from error
    return folder


def _unwritable(folder: Path, error: Exception) -> InputError:
    return InputError(
        f"Results cannot be kept in {shown(str(folder))}: {getattr(error, 'strerror', error)}. "
        "Give a folder that can be written to and has room.",
        "checkpoint",
    )
