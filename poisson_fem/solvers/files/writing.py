"""Writing to a path that a user names: whole, or not at all and with a refusal."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from poisson_fem.drafts import drafted, publish
from poisson_fem.errors import InputError
from poisson_fem.problem.arguments import shown


def checked_path(path: Any, field: str = "path") -> Path:
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str) or not name or "\0" in name:
        raise InputError(f"{field} must be the name of a file, not {shown(path)}.", field)
    return Path(os.path.expanduser(name))


@contextlib.contextmanager
def replacing(path: Any, field: str = "path") -> Iterator[Path]:
    """An empty file to write, which takes the place of `path` if the block ends without an exception."""
    with writable(path, field) as target, drafted(target.parent, mode=0o666) as draft:
        if target.exists():
            shutil.copymode(target, draft.name)
        yield Path(draft.name)
        publish(draft, target)


@contextlib.contextmanager
def writable(path: Any, field: str, label: str = "") -> Iterator[Path]:
    """The file behind any links. The system's errors in the block become a refusal that shows the `label`."""
    target = Path(os.path.realpath(checked_path(path, field)))
    try:
        # A rename would replace a device or a protected file just as readily.
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise OSError("it is a folder, a device or a read-only file")
        yield target
    except OSError as error:
        raise InputError(
            f"Cannot write {label or path}: {error.strerror or error}. "
            "Name a file in a folder that exists, is writable and has room.",
            field,
        ) from error
