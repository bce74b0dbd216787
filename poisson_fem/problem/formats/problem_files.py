"""Problem files: the keys of a `Problem`, in TOML."""

import os
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import hint, shown
from poisson_fem.problem.settings import DEFAULTS
from poisson_fem.problem.text import DECEPTIVE, encoding_of, named, plain, retype

SETTINGS = tuple(DEFAULTS)
KEYS = (
    "parameters",
    "loss",
    "log_likelihood",
    "log_prior",
    "regression",
    "family",
    "prior_sd",
    "data",
    *SETTINGS,
)
_FORMULAS = ("loss", "log_likelihood", "log_prior", "regression")


def refuse_unknown(keys: Iterable[Any], known: tuple[str, ...] = KEYS) -> None:
    for key in keys:
        if key not in known:
            advice = (
                " The step size is an option of each task."
                if key in ("eta", "step_size")
                else hint(key, known)
            )
            raise InputError(f"Unknown key {shown(key)}.{advice} The keys are {', '.join(known)}.", str(key))


def _text_of(path: str | os.PathLike) -> str:
    try:
        with open(path, "rb") as file:
            content = file.read(limits.PROBLEM_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(
            f"Cannot read the problem file {path}: {cause}. Check the path.", "problem"
        ) from None
    remedy = "Put the data in a CSV file."
    limits.enforce(len(content), limits.PROBLEM_FILE_BYTES, f"bytes in {path}", remedy, "problem")
    if not (encoding := encoding_of(content)):
        raise InputError(f"The problem file {path} is not text. Save it as plain text in UTF-8.", "problem")
    return re.sub(r"\r\n?", "\n", content.decode(encoding, "backslashreplace"))


def _refuse_deceptive(path: str | os.PathLike, number: int, line: str, found: re.Match | None) -> None:
    if found:
        raise InputError(
            f"The problem file {path} has {named(found[0])}, in line {number} "
            f"at character {found.start() + 1}. "
            f"{retype(found[0])}, here and wherever else it was pasted: {plain(line)[:100]}",
            "problem",
        )


def _refuse_deceptive_values(path: str | os.PathLike, text: str, keys: dict[str, Any]) -> None:
    """Inside quotes any character is valid TOML. Only labels, paths and a formula's spaces may be odd."""
    for key, value in keys.items():
        if key == "data" and not (isinstance(value, str) and not os.path.exists(_beside(path, value))):
            continue
        for each in value if isinstance(value, list | dict) else [value]:
            if not isinstance(each, str):
                continue
            # Backticks and straight quotes hold the names and labels of the data, as those are spelled.
            bare = re.sub(r"""`[^`]*`|'[^']*'|"[^"]*"|\s""", "", each) if key in _FORMULAS else each
            if found := DECEPTIVE.search(bare):
                # A comment may hold the same character, so the search is for its line of the value.
                part = next(line for line in each.split("\n") if found[0] in line)
                for number, line in enumerate(text.split("\n"), 1):
                    if part in line:
                        _refuse_deceptive(
                            path, number, line, re.compile(found[0]).search(line, line.index(part))
                        )


def _beside(path: str | os.PathLike, data: str) -> Path:
    return Path(path).parent / os.path.expanduser(data)


def read_keys(path: Any) -> dict[str, Any]:
    """A problem file's keys, with the path of its data made relative to the file."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Give the path of a problem file, not {shown(path)}.", "problem")
    text = _text_of(path)
    try:
        keys = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # The parser stops in the line at fault, or at the end if a long string is not closed.
        line = re.search(r"line (\d+), column (\d+)\)$", str(error))
        lines = text.split("\n")
        for number in [int(line[1])] if line else range(len(lines), 0, -1):
            _refuse_deceptive(
                path, number, lines[number - 1], DECEPTIVE.search(lines[number - 1].split("#")[0])
            )
        raise InputError(
            f"The problem file {path} is not valid TOML: {error}. "
            'Each line is key = value, with formulas and paths in quotes: loss = "x**2/2".',
            "problem",
        ) from None
    _refuse_deceptive_values(path, text, keys)
    refuse_unknown(keys)
    if isinstance(keys.get("data"), str):
        keys["data"] = _beside(path, keys["data"])
    return keys
