"""Assertions for a test suite of your own. They raise `AssertionError`, and need no test framework."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from poisson_fem.errors import InputError
from poisson_fem.result import Result, strict_json
from poisson_fem.studies.gates import report
from poisson_fem.studies.gates.baseline import compared, read_baseline
from poisson_fem.studies.gates.layouts import LAYOUTS
from poisson_fem.validation.rates import fit_rate

if TYPE_CHECKING:
    from poisson_fem.studies.mesh.study import MeshStudy
    from poisson_fem.studies.step_size.study import StepSizeStudy

__all__ = ["assert_matches_baseline", "assert_orders", "assert_rate", "assert_within", "save_baseline"]
__tracebackhide__ = True  # pytest then points at the caller's line


def save_baseline(result: Result | Mapping[str, Any], path: str | os.PathLike) -> None:
    """Write the document of `result` to `path`, as `--json` prints it. One with no bars is refused."""
    document = _document(result)
    read_baseline(document, document["task"])
    Path(path).expanduser().write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")


def assert_matches_baseline(
    result: Result | Mapping[str, Any], baseline: str | os.PathLike | Mapping[str, Any]
) -> None:
    """Every number that has a bar agrees with `baseline`, as with `--baseline`. Either may be a document.

    No part may be missing on one side, since nothing here takes its options from the baseline.
    """
    document = _document(result)
    saved = read_baseline(baseline if isinstance(baseline, Mapping) else Path(baseline), document["task"])
    comparison = compared(document["task"], saved, document, may_choose=False)
    if not comparison["passed"]:
        moved = [
            "{quantity} was {baseline!r} and is {value!r}, where {allowed:.2g} is allowed.".format(**each)
            for each in comparison["offenders"]
            if each["difference"] is not None
        ]
        raise AssertionError("\n".join(report.warnings({"baseline": comparison}) + moved))


def assert_orders(study: "StepSizeStudy | MeshStudy") -> None:
    """No order of `study` is missed or unresolved, as with `--require-order`."""
    if study.missed_orders:
        raise AssertionError("\n".join(study.missed_orders))


def assert_within(
    value: Any, expected: Any, error: Any, *, widest: Any = np.inf, known_to: Any = 0.0
) -> None:
    """|`value` − `expected`| ≤ `error` + `known_to`, and `error` < `widest`, for numbers or arrays.

    `known_to` is the error of `expected`. No bar, an infinite one, NaN and an empty array all fail.
    """
    given = (np.asarray(each, float) for each in (value, expected, error, widest, known_to))
    value, expected, error, widest, known_to = np.broadcast_arrays(*given)
    if not value.size:
        raise AssertionError("There are no values to compare.")
    with np.errstate(invalid="ignore"):
        missed = abs(value - expected)
    for place in map(tuple, np.argwhere(~((missed <= error + known_to) & (error < widest)))):
        found = f"{value[place]:.16g} ± {error[place]:.3g}" + f" at {[*map(int, place)]}" * bool(place)
        if not error[place] < widest[place]:
            raise AssertionError(f"The bar of {found} is not below {widest[place]:.3g}.")
        raise AssertionError(f"{found} is {missed[place]:.3g} from the expected {expected[place]:.16g}.")


def assert_rate(
    sizes: Any, errors: Any, order: float, *, tolerance: float = 0.2, finest: float = np.inf
) -> None:
    """`errors` go as `sizes` to the power `order` ± `tolerance`, and end below `finest`.

    The end is the smallest size, or the largest for a negative order. An error of zero or NaN fails.
    """
    fit = fit_rate(sizes, errors, least=2)
    if not fit.used.all():
        raise AssertionError(f"No orders can be read from errors that are zero or not finite: {fit.errors}.")
    if fit.verdict(order, tolerance) != "as expected":
        raise AssertionError(f"The orders differ: {fit} is observed, and {order:g} ± {tolerance:g} expected.")
    if not (last := fit.errors[np.argmin(np.copysign(fit.sizes, order))]) < finest:
        raise AssertionError(f"The finest error is {last:.3g}, and not below {finest:.3g}.")


def _document(result: Result | Mapping[str, Any]) -> dict[str, Any]:
    document = result.to_document() if isinstance(result, Result) else strict_json(result)
    if not isinstance(document, dict) or document.get("task") not in LAYOUTS:
        raise InputError(
            f"This {type(result).__name__} is not the result of a task ({', '.join(LAYOUTS)}), so it has no "
            "baseline. Hold its numbers with assert_within.",
            "result",
        )
    return document
