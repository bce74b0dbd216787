"""Writing a file so that a crash or a full disk leaves either the old one or the whole new one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO


@contextmanager
def drafted(folder: Path, prefix: str = "", mode: int = 0o600) -> Iterator[IO[bytes]]:
    """A new open file in `folder`, which vanishes at the end unless it was published."""
    path = folder / f"{prefix}.{secrets.token_hex(8)}.part"
    try:
        with open(path, "x+b", opener=partial(os.open, mode=mode)) as draft:
            yield draft
    finally:
        with suppress(OSError):
            path.unlink()


def publish(draft: IO[bytes], target: Path, *, sync: bool = True) -> None:
    """Put it in the place of `target` in one step. Without `sync`, a power cut may leave it damaged."""
    draft.flush()
    if sync:
        os.fsync(draft.fileno())
    os.replace(draft.name, target)
