"""The numbers that have bars, read from a document that may be anybody's file."""

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from poisson_fem.studies.gates.layouts import LAYOUTS, Barred

Path = tuple[str, ...]

# A bias is of first or second order in the step, and steeper only near the stability limit.
_STEEPEST = 3.0
_FEWEST = 10  # samples: where chains are fewer, their standard error is from batch means


class Number(NamedTuple):
    """A `bound` of None says that there is none. If it `borrows`, the other side's is its own too."""

    value: float | None
    bound: float | None
    stderr: float = 0.0
    samples: float = math.inf
    borrows: bool = False

    @property
    def is_barred(self) -> bool:
        return self.value is not None and (self.bound is not None or self.borrows)


def numbers_of(task: str, document: Mapping[str, Any]) -> dict[Path, Number]:
    """By their paths. A document that is not laid out like the task's raises `ValueError`."""
    found: dict[Path, Number] = {}
    for rule in LAYOUTS[task]:
        for path, keys in _parts((), ChainMap(dict(document)), [*filter(None, rule.place.split("/"))]):
            if rule.value in (part := keys.maps[0]):
                bars = [part.get(key) if key else 0.0 for key in (rule.bound, rule.stderr)]
                found.update(_leaves((*path, rule.value), part[rule.value], bars, rule.axes, rule, keys))
    return found


def _parts(path: Path, keys: ChainMap, steps: list[str], part: Any = None) -> Iterator[tuple[Path, ChainMap]]:
    """Each part that the `steps` lead to, as its own keys before those further out."""
    if not steps:
        yield path, keys
        return
    step, _, known_by = steps[0].partition("@")
    part = keys.maps[0] if part is None else part
    children = dict(enumerate(part)) if isinstance(part, list) else part
    for key in children if step == "*" else children.keys() & {step}:
        if (child := children[key]) is None:
            continue
        if not isinstance(child, dict if known_by or len(steps) == 1 else dict | list):
            raise _fault((*path, str(key)), "is not laid out as it was written")
        name = _named(known_by, child.get(known_by)) if known_by else ""
        name = name if name and isinstance(part, list) else f"{key} at {name}" if name else str(key)
        inner = keys.new_child(child) if isinstance(child, dict) else keys
        yield from _parts((*path, name), inner, steps[1:], child)


def _leaves(
    path: Path, value: Any, bars: list[Any], axes: tuple[str, ...], rule: Barred, keys: ChainMap
) -> Iterator[tuple[Path, Number]]:
    if not isinstance(value, dict | list):
        yield path, _number(path, value, bars, rule, keys)
        return
    if isinstance(value, dict):
        names: Mapping[Any, str] = {key: key for key in value}
    else:
        axis, axes = (axes[0], axes[1:]) if axes else ("", ())
        labels = keys.get(axis) if axis else range(len(value))
        if not isinstance(labels, list | range) or len(labels) != len(value):
            raise _fault(path, f"has not one entry for each of {axis}")
        names = {place: _named(axis, label) for place, label in enumerate(labels)}
    for key, name in names.items():
        try:
            own = [bar[key] if isinstance(bar, dict | list) else bar for bar in bars]
        except (LookupError, TypeError):
            raise _fault((*path, name), "has no error bar") from None
        yield from _leaves((*path, name), value[key], own, axes, rule, keys)


def _number(path: Path, value: Any, bars: list[Any], rule: Barred, keys: ChainMap) -> Number:
    value, (bound, stderr) = _finite(path, value), (_finite(path, bar, least=0) for bar in bars)
    if value is None or bound is None or stderr is None:
        return Number(value, None, borrows=rule.is_bar_recent and rule.bound not in keys.maps[0])
    bound += abs(value) * (_finite(path, keys.maps[0].get(rule.relative), least=0) or 0)
    if rule.moves_with:
        step, doubt = (_finite(path, keys.get(rule.moves_with + end), least=0) for end in ("", "_error"))
        bound += _STEEPEST * abs(value) * doubt / step if step and doubt else 0.0
    counts = keys.get(rule.samples) if isinstance(rule.samples, str) else rule.samples
    counts = [_finite(path, each) or 0 for each in (counts if isinstance(counts, list) else [counts])]
    return Number(value, bound, stderr, max(min(counts, default=0), _FEWEST))


def _finite(path: Path, value: Any, least: float = -1e308) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= 1e308:
        raise _fault(path, f"has {value!r:.40} for a number or its bar")
    return float(value)


def _named(key: str, label: Any) -> str:
    """Rounded, so that a step which was computed has the same name on another machine."""
    if isinstance(label, list):
        return f"{key} = ({', '.join(f'{each:.9g}' if type(each) is float else str(each) for each in label)})"
    text = f"{label:.9g}" if type(label) is float else str(label)
    return f"{key} = {text}" if key and not isinstance(label, str) else text


def _fault(path: Path, fault: str) -> ValueError:
    return ValueError(f"{' / '.join(path)[:100]} {fault}")
