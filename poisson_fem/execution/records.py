"""Values as a JSON tree beside a list of arrays: exact, typed, and with no pickle."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats

Tree = Any


def _unsupported(value: Any) -> Tree:
    raise TypeError(f"A {type(value).__name__} cannot be stored: use numbers, text, arrays and containers.")


def encode(value: Any, arrays: list[Floats], other: Callable[[Any], Tree] = _unsupported) -> Tree:
    """The tree of `value`. Its arrays are appended to `arrays`, and `other` describes what has no tree."""

    def each(values: Any) -> list[Tree]:
        return [encode(part, arrays, other) for part in values]

    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcU":
        arrays.append(np.asarray(value))
        return ["array" if isinstance(value, np.ndarray) else "scalar", len(arrays) - 1]
    if kind in (list, tuple):
        return [kind.__name__, each(value)]
    if kind is dict:
        return ["dict", each(value), each(value.values())]
    if names := _field_names(kind):
        return ["record", kind.__module__, kind.__name__, each(getattr(value, name) for name in names)]
    return other(value)


def decode(tree: Tree, arrays: list[Floats]) -> Any:
    def each(trees: list[Tree]) -> list[Any]:
        return [decode(part, arrays) for part in trees]

    match tree:
        case None | bool() | int() | float() | str():
            return tree
        case ["array", place]:
            return arrays[place]
        case ["scalar", place]:
            return arrays[place][()]
        case ["list", parts]:
            return each(parts)
        case ["tuple", parts]:
            return tuple(each(parts))
        case ["dict", keys, values]:
            return dict(zip(each(keys), each(values), strict=True))
        case ["record", module, name, parts] if names := _field_names(
            kind := getattr(sys.modules[module], name)
        ):
            return kind(**dict(zip(names, each(parts), strict=True)))
    raise ValueError("not a stored value")


def _field_names(kind: Any) -> list[str]:
    """Of this package's own dataclasses and named tuples: a stored name can call nothing else."""
    if not kind.__module__.startswith("poisson_fem."):
        return []
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind) if field.init]
    return list(getattr(kind, "_fields", ()))
