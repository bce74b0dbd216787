"""A task's options as command-line flags. Values arrive as text, and the task judges them."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from poisson_fem.errors import Wording
from poisson_fem.options import REQUIRED, Option

# A step that may come in another library's units is still called --eta by those who know the other tasks.
_ALSO = {"step": ["--eta"]}
_UNSET = {
    "batch_size": "--full-gradient",
    "refresh": "--refresh 0",
    "preconditioner": "--preconditioner none",
}


def _spelled(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _with_value(name: str, value: Any) -> str:
    if value is None and name in _UNSET:
        return _UNSET[name]
    if value is False:
        return _spelled(f"no_{name}")
    if isinstance(value, list):
        return " ".join(f"{_spelled(name)} {shlex.quote(str(each))}" for each in value)
    return _spelled(name) if value is True else f"{_spelled(name)} {value}"


WORDING = Wording(_spelled, _with_value, "poisson-fem {}".format)
PATH = click.Path(path_type=Path)


def flag(name: str, kind: type, description: str, *spellings: str, **details: Any) -> click.Option:
    details |= {"is_flag": True} if kind is bool else {"type": {Path: PATH, int: _number}.get(kind, kind)}
    return click.Option([*(spellings or [_spelled(name)]), name], help=description, **details)


def flag_for(name: str, option: Option) -> click.Option:
    kind, description, default, spelling = option.kind, option.help, option.default, _spelled(name)
    if kind is Path and option.longest:
        return flag(name, Path, f"{description} Repeat it for more.", metavar="FILE", multiple=True)
    if kind is Path:
        return flag(name, Path, description, metavar="FILE")
    if kind is bool:
        return flag(name, bool, description, spelling + f"/--no-{spelling[2:]}" * (default is not False))
    if option.longest:
        description += " Repeat it for more." if kind is str else " Separate several with commas."
    if default is REQUIRED:
        description += "  [required]"
    elif default is not None:
        description += f"  [default: {','.join(map(str, default)) if option.longest else default}]"
    metavar = {float: "NUMBER", int: "INTEGER", str: "TEXT"}.get(kind) or "|".join(kind)
    spellings = [*_ALSO.get(name, ()), spelling]
    return flag(name, str, description, *spellings, metavar=metavar, multiple=bool(option.longest))


def value_for(given: Any, option: Option) -> Any:
    if option.kind not in (int, float):
        return list(given) if option.longest else given
    if option.longest:
        return [_number(piece.strip()) for text in given for piece in text.split(",")]
    return _number(given)


def _number(text: str) -> Any:
    """1e6 counts as a whole number. Other text is left to be refused by name."""
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        return int(number) if (number := float(text)).is_integer() and abs(number) < 2**53 else number
    return text
