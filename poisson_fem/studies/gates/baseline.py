"""A result against a saved one. Two numbers with bounds b and standard errors s agree if

    |x − x'| ≤ b + b' + t √(s² + s'²),

where t is Student's quantile, at Welch's degrees of freedom, for a share of `FALSE_ALARMS`.
"""

import json
import math
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path as File
from typing import Any

from poisson_fem.errors import InputError, LimitError
from poisson_fem.result import FORMAT
from poisson_fem.studies.gates.layouts import ASKED_FOR
from poisson_fem.studies.gates.numbers import Number, Path, numbers_of

FALSE_ALARMS = 1e-4  # the chance that noise fails a result, shared among its standard errors
_ROUNDING = 4 * 2.0**-52  # which a bar of zero leaves out
_MOST_BYTES = 2**25


def read_baseline(source: File | Mapping[str, Any], task: str) -> dict[str, Any]:
    """The saved document, if a result of `task` can be held against it."""
    remedy = f"Give the JSON document of an earlier `{task}`."
    saved = _parsed(source, remedy) if isinstance(source, File) else source
    if not isinstance(saved, Mapping):
        fault = "is not the document of a result"
    elif saved.get("task", task) != task:
        fault = f"is of the task {saved['task']!r:.40}, and this is {task!r}"
    elif saved.get("format", FORMAT) != FORMAT:
        fault = f"has the format {saved['format']!r:.40}, and this version reads {FORMAT}"
    else:
        try:
            if any(each.is_barred for each in numbers_of(task, saved).values()):
                return dict(saved)
            fault, remedy = "has no number with an error bar", "Save a result that has error bars."
        except (ValueError, RecursionError) as error:
            fault = f"is damaged: {error}"
    raise InputError(f"The baseline {fault}. {remedy}", "baseline")


def compared(
    task: str, saved: Mapping[str, Any], document: Mapping[str, Any], *, may_choose: bool = True
) -> dict[str, Any]:
    """The entry `baseline` of the document. `skipped` has what was neither compared nor held against it.

    If it `may_choose`, the task's options can add parts to the baseline's, or leave some out.
    """
    before, now = numbers_of(task, saved), numbers_of(task, document)
    shared_parts = _parts(before) & _parts(now)
    pairs: dict[Path, tuple[Number, Number]] = {}
    offenders: list[dict[str, Any]] = []
    skipped: list[dict[str, Any]] = []
    for path in before | now:
        old, new = before.get(path), now.get(path)
        if old and new and old.is_barred and new.is_barred:
            pairs[path] = old._replace(bound=new.bound) if old.borrows else old, new
        elif not any(each and each.value is not None for each in (old, new)):
            continue
        elif old and new and None not in (old.value, new.value) and old.bound is new.bound is None:
            skipped.append(_entry(path, old, new, "no bar on either side"))
        else:
            is_excused = may_choose and not (old and new) and _is_asked_for(task, path, shared_parts)
            (skipped if is_excused else offenders).append(_entry(path, old, new, _lack(old, new)))
    noisy = sum(bool(old.stderr or new.stderr) for old, new in pairs.values())
    for path, (old, new) in pairs.items():
        assert old.value is not None and new.value is not None
        difference, allowed = new.value - old.value, _allowed(old, new, noisy)
        if not abs(difference) <= allowed:
            gap = {"difference": difference, "allowed": allowed}
            offenders.append(_entry(path, old, new, "outside the bars") | gap)
    passed = bool(pairs) and not offenders
    return {"passed": passed, "compared": len(pairs), "offenders": offenders, "skipped": skipped}


def _allowed(old: Number, new: Number, noisy: int) -> float:
    allowed = sum((each.bound or 0) + _ROUNDING * abs(each.value or 0) for each in (old, new))
    if not (noise := math.hypot(old.stderr, new.stderr)):
        return allowed
    from scipy.special import stdtrit

    freedom = 1 / sum((each.stderr / noise) ** 4 / (each.samples - 1) for each in (old, new))
    return allowed - float(stdtrit(freedom, FALSE_ALARMS / (2 * noisy))) * noise


def _parts(paths: Iterable[Path]) -> set[Path]:
    return {path[:end] for path in paths for end in range(1, len(path) + 1)}


def _is_asked_for(task: str, path: Path, shared_parts: set[Path]) -> bool:
    """Whether the outermost part that one side lacks is one that options choose."""
    part = min(_parts([path]) - shared_parts, key=len, default=path)
    patterns = (each.split("/") for each in ASKED_FOR.get(task, ()))
    return any(len(steps) == len(part) and all(map(fnmatchcase, part, steps)) for steps in patterns)


def _lack(old: Number | None, new: Number | None) -> str:
    sides = (new, "this result"), (old, "the baseline")
    for number, side in sides:
        if number is None or number.value is None:
            return f"not in {side}" if number is None else f"null in {side}"
    return next(f"no bar in {side}" for number, side in sides if number and not number.is_barred)


def _entry(path: Path, old: Number | None, new: Number | None, reason: str) -> dict[str, Any]:
    entry = {"quantity": " / ".join(path), "reason": reason}
    is_coefficient = len(path) == 3 and path[0] == "coefficients" and path[2].isdigit()
    term = {"observable": path[1], "k": int(path[2])} if is_coefficient else {"observable": None, "k": None}
    values = {"baseline": old and old.value, "value": new and new.value, "difference": None, "allowed": None}
    return entry | term | values


def _parsed(path: File, remedy: str) -> Any:
    try:
        with open(path.expanduser(), "rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise LimitError(f"The baseline is larger than {_MOST_BYTES:,} bytes. {remedy}", "baseline")
        return json.loads(content)
    except OSError as error:
        raise InputError(
            f"Cannot read the baseline {path}: {error.strerror}. Check the path.", "baseline"
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"The baseline is not JSON ({error}). {remedy}", "baseline") from None
