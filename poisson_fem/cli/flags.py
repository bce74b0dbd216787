"""A task's options as command-line flags. Values arrive as text, and the task's own model judges them."""

import inspect
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from poisson_fem.errors import Wording
from poisson_fem.studies.options import FILE

# A step that may come in another library's units is still called --eta by those who know the other tasks.
_ALSO = {"step": ["--eta"]}


def _spelled(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _with_value(name: str, value: Any) -> str:
    if (name, value) == ("batch_size", None):
        return "--full-gradient"
    return _spelled(name) if value is True else f"{_spelled(name)} {value}"


WORDING = Wording(_spelled, _with_value, "poisson-fem {}".format)


def flag(name: str, kind: Any, description: str, *spellings: str, **details: Any) -> inspect.Parameter:
    """A parameter for Typer, which is None unless the flag is given."""
    option = typer.Option(*spellings, help=description, show_default=False, **details)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


def _leaves(annotation: Any) -> list[Any]:
    """The types and literal values inside an annotation, with `list` if it has one."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return list(inner)
    if origin is Annotated:
        return _leaves(inner[0])
    return [origin or annotation, *(leaf for each in inner for leaf in _leaves(each))]


def flag_for(name: str, field: FieldInfo) -> inspect.Parameter:
    leaves, description = _leaves(field.annotation), field.description or ""
    spelling = name.replace("_", "-")
    if FILE in field.metadata:
        return flag(name, Path, description, f"--{spelling}", metavar="FILE")
    if bool in leaves:
        negation = "" if field.default is False else f"/--no-{spelling}"
        return flag(name, bool, description, f"--{spelling}{negation}")
    if list in leaves:
        description += " Repeat it for more." if str in leaves else " Separate several with commas."
    if field.is_required():
        description += "  [required]"
    elif (default := field.get_default(call_default_factory=True)) not in (None, []):
        description += f"  [default: {','.join(map(str, default)) if isinstance(default, list) else default}]"
    choices = "|".join(leaf for leaf in leaves if isinstance(leaf, str))
    metavar = choices or ("NUMBER" if float in leaves else "INTEGER" if int in leaves else "TEXT")
    spellings = [*_ALSO.get(name, ()), f"--{spelling}"]
    return flag(name, list[str] if list in leaves else str, description, *spellings, metavar=metavar)


def value_for(given: Any, field: FieldInfo) -> Any:
    leaves = _leaves(field.annotation)
    if not isinstance(given, str | list) or str in leaves:
        return given
    if isinstance(given, list):
        return [_number(piece.strip()) for text in given for piece in text.split(",")]
    return _number(given)


def _number(text: str) -> Any:
    """1e6 counts as a whole number. Other text is left for the model to take or refuse."""
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        return int(number) if (number := float(text)).is_integer() and abs(number) < 2**53 else number
    return text
