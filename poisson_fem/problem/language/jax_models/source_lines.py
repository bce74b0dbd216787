"""Where in the user's code an operation or an error comes from."""

import os
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax

_OURS = f"{Path(__file__).parents[3]}{os.sep}"
_STANDARD = f"{Path(traceback.__file__).parent}{os.sep}"


def is_library(filename: str) -> bool:
    return "-packages" in filename or filename.startswith((_OURS, _STANDARD, "<frozen"))


def is_jax(filename: str) -> bool:
    return filename.startswith(f"{Path(jax.__file__).parent}{os.sep}")


def _first_of_users(frames: Iterable[tuple[str, int | None]]) -> str:
    """Such as " (model.py, line 7)", or nothing."""
    return next((f" ({Path(name).name}, line {line})" for name, line in frames if not is_library(name)), "")


def frames_of(equation: Any) -> list[Any]:
    """The innermost first."""
    return getattr(equation.source_info.traceback, "frames", [])


def line_of(equation: Any) -> str:
    inside = []
    for frame in frames_of(equation):
        if frame.file_name.startswith(_OURS):
            break
        inside.append((frame.file_name, frame.line_num))
    return _first_of_users(inside)


def quoted(error: BaseException) -> str:
    """Its kind, its line, and the first line of its message."""
    frames = reversed(traceback.extract_tb(error.__traceback__))
    line = _first_of_users((frame.filename, frame.lineno) for frame in frames)
    cause = str(error).strip().partition("\n")[0].rstrip(".:")
    return f"{type(error).__name__}{line}: {cause}"
