"""Checks of users' arguments. Each returns the value in its plain form, or refuses and names the field."""

import difflib
import math
import numbers
import reprlib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError, LimitError
from poisson_fem.options import Option
from poisson_fem.problem.limits import FORMULA_LENGTH
from poisson_fem.problem.text import DECEPTIVE, garbles, named


def shown(value: object) -> str:
    """A value as a message quotes it: short, whatever its size."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge integer"
    if isinstance(value, str):
        found = DECEPTIVE.search(value)
        text = repr(value if len(value) <= 60 else value[:57] + "...")
        return f"{text} ({'with ' * (len(value) > 1)}{named(found[0])})" if found else text
    return reprlib.repr(value)


def _real(value: Any) -> float:
    """NaN for whatever is not a real number."""
    if isinstance(value, bool | np.bool_):
        return math.nan
    if isinstance(value, numbers.Real) or (getattr(value, "shape", None) == () and value.dtype.kind in "iuf"):
        try:
            return float(value)
        except OverflowError:
            return math.inf
    return math.nan


def positive(value: Any, field: str) -> float:
    """A number above zero, whose cube neither overflows nor underflows."""
    number = _real(value)
    if not 0 < number < math.inf:
        raise InputError(f"{field} must be a finite number above zero, not {shown(value)}.", field)
    if not 1e-100 <= number <= 1e100:
        raise LimitError(f"{field} is {number:g}, and must lie between 1e-100 and 1e100. Rescale it.", field)
    return number


def whole(value: Any, field: str, least: int, most: int | None = None) -> int:
    """A whole number from `least` to `most`. 1e6 counts as one; True does not."""
    if not _real(value).is_integer() or value < least:
        raise InputError(f"{field} must be a whole number, at least {least}, not {shown(value)}.", field)
    if most is not None and value > most:
        raise LimitError(f"{field} is {shown(value)}, and the limit is {most:,}. Ask for less.", field)
    return int(value)


def entries(values: Any, field: str, longest: int) -> list:
    """A list, tuple, range or flat array of 1 to `longest` values."""
    is_list = isinstance(values, Collection) and not isinstance(values, str)
    if not is_list or getattr(values, "ndim", 1) != 1 or not len(values):
        raise InputError(f"{field} must be a list of numbers, not {shown(values)}.", field)
    if len(values) > longest:
        cause = f"{field} has {len(values):,} entries, and the limit is {longest:,}."
        raise LimitError(cause, field, ["give fewer"])
    return list(values)


def checked(option: Option, value: Any) -> Any:
    """An option's value, or its list of values. A single count passes for a list of one."""
    if value is None and option.default is None:
        return None
    if not option.longest:
        return _single(option, value)
    values = [value] if option.kind is int and not np.iterable(value) else value
    return [_single(option, each) for each in entries(values, option.name, option.longest)]


def _single(option: Option, value: Any) -> Any:
    kind, field, most = option.kind, option.name, option.most
    if kind is int:
        return whole(value, field, option.least or 0, most)
    if kind is Path:  # its reader judges it
        return value
    if kind is str:
        if not (isinstance(value, str) and 0 < len(value) <= FORMULA_LENGTH):
            raise InputError(
                f"{field} must be text of 1 to {FORMULA_LENGTH:,} characters, not {shown(value)}.", field
            )
        return value
    if kind is float and option.least is None:
        if not math.isfinite(number := _real(value)):
            raise InputError(f"{field} must be a finite number, not {shown(value)}.", field)
        return number
    if kind is float:
        if (number := positive(value, field)) > (most or math.inf):
            raise LimitError(f"{field} is {number:g}, and the limit is {most:g}. Ask for less.", field)
        return number
    if kind is bool:
        if not isinstance(value, bool | np.bool_):
            raise InputError(f"{field} must be True or False, not {shown(value)}.", field)
        return bool(value)
    if not isinstance(value, str) or value not in kind:
        raise InputError(f"{field} must be {' or '.join(map(repr, kind))}, not {shown(value)}.", field)
    return value


def hint(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or nothing if none is close."""
    folded = {candidate.casefold(): candidate for candidate in known}
    for candidate in folded.values():
        if garbles(str(name), candidate):
            return f" If {shown(candidate)} is that name with the wrong letters, save its file as UTF-8."
    close = difflib.get_close_matches(str(name)[:100].casefold(), folded, n=1, cutoff=0.65)
    return f" Did you mean {shown(folded[close[0]])}?" if close else ""


def listed(names: Iterable[str], most: int = 12) -> str:
    """The first few names, for a message."""
    names = [name[:40] for name in names]
    return ", ".join(names[:most]) + (f", ... ({len(names):,} in all)" if len(names) > most else "")


def as_array(raw: Any) -> NDArray[Any]:
    """What NumPy cannot make an array of becomes one that holds no numbers."""
    try:
        return np.asarray(raw)
    except (ValueError, TypeError):
        return np.asarray(None)


def points(raw: Any, dimension: int, field: str) -> Floats:
    """Finite points as an (m, d) array. One point may be given flat, and so may many on a line."""
    array = as_array(raw)
    if array.dtype.kind not in "iuf":
        raise InputError(f"{field} must be numbers, {dimension} for each point, not {shown(raw)}.", field)
    if array.ndim < 2 and (dimension == 1 or array.size in (0, dimension)):
        array = array.reshape(-1, dimension)
    if array.ndim < 2:
        raise InputError(
            f"{field} must have {dimension} numbers for each point, one for each parameter, and not "
            f"{array.size:,}. Give several points in the shape (m, {dimension}).",
            field,
        )
    if array.ndim != 2 or array.shape[1] != dimension:
        raise InputError(
            f"{field} has shape {array.shape}, but must have shape (m, {dimension}): "
            "one row for each point, and one column for each parameter.",
            field,
        )
    if not np.isfinite(array).all():
        row = np.flatnonzero(~np.isfinite(array).all(axis=1))[0]
        raise InputError(f"{field} must be finite, but point {row + 1} is {array[row].tolist()}.", field)
    return np.ascontiguousarray(array, dtype=float)
