"""Problem files: the keys of a `Problem`, in TOML."""

import os
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import hint, shown
from poisson_fem.problem.settings import DEFAULTS

SETTINGS = tuple(DEFAULTS)
KEYS = ("parameters", "loss", "log_likelihood", "log_prior", "data", *SETTINGS)


def refuse_unknown(keys: Iterable[Any], known: tuple[str, ...] = KEYS) -> None:
    for key in keys:
        if key not in known:
            advice = (
                " The step size is an option of each task."
                if key in ("eta", "step_size")
                else hint(key, known)
            )
            raise InputError(f"Unknown key {shown(key)}.{advice} The keys are {', '.join(known)}.", str(key))


def read_keys(path: Any) -> dict[str, Any]:
    """A problem file's keys, with the path of its data made relative to the file."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Give the path of a problem file, not {shown(path)}.", "problem")
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(limits.PROBLEM_FILE_BYTES + 1)
        remedy = "Put the data in a CSV file."
        limits.enforce(len(text), limits.PROBLEM_FILE_BYTES, f"characters in {path}", remedy, "problem")
        keys = tomllib.loads(text)
    except OSError as error:
        raise InputError(
            f"Cannot read the problem file {path}: {error.strerror}. Check the path.", "problem"
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"The problem file {path} is not UTF-8 text. Save it as UTF-8.", "problem") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"The problem file {path} is not valid TOML: {error}. "
            'Each line is key = value, with formulas and paths in quotes: loss = "x**2/2".',
            "problem",
        ) from None
    refuse_unknown(keys)
    if isinstance(keys.get("data"), str):
        keys["data"] = Path(path).parent / Path(keys["data"]).expanduser()
    return keys
