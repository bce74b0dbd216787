"""How the chain runs on a loss: the keys of its temperature, sampler and starting points, checked."""

from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError, Remedy, setting
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import as_array, hint, positive, shown, whole
from poisson_fem.problem.arguments import points as points_of
from poisson_fem.problem.parameters import ParameterSpace
from poisson_fem.samplers.dynamics import DYNAMICS, Dynamics
from poisson_fem.samplers.gradients import (
    FullGradient,
    GradientEstimator,
    Reshuffled,
    WithoutReplacement,
    WithReplacement,
)
from poisson_fem.samplers.momentum import SGHMC

SAMPLER_DEFAULTS: dict[str, Any] = {
    "batch_size": None,
    "replace": True,
    "reshuffle": False,
    "drop_last": False,
    "control_variates": False,
    "preconditioner": None,
    "scheme": "euler",
    "friction": None,
    "refresh": None,
}
DEFAULTS: dict[str, Any] = {"beta": None, "smoothing": None, **SAMPLER_DEFAULTS, "start": None}
SCHEMES = (*DYNAMICS, SGHMC)
PRECONDITIONERS = ("diagonal", "dense")

_ASYMMETRY = 1e-4  # of a correlation: the inverse of a Hessian in single precision has up to this much


def checked_scheme(scheme: Any, known: Collection[str] = SCHEMES) -> str:
    if not isinstance(scheme, str) or scheme not in known:
        raise InputError(
            f"Unknown scheme {shown(scheme)}.{hint(shown(scheme), known)} "
            f"The schemes are {', '.join(known)}.",
            "scheme",
        )
    return scheme


def dynamics_of(scheme: Any) -> Dynamics:
    """Of those without momentum."""
    return DYNAMICS[checked_scheme(scheme, DYNAMICS)]


def checked_settings(space: ParameterSpace, rows: int, given: Mapping[str, Any]) -> dict[str, Any]:
    """Each of the `DEFAULTS`, in its plain form. Points stay on the user's scale."""
    keys = DEFAULTS | dict(given)
    for key in ("replace", "reshuffle", "drop_last"):
        if not isinstance(keys[key], bool | np.bool_):
            raise InputError(f"{key} must be true or false, not {shown(keys[key])}.", key)
        keys[key] = bool(keys[key])
    if isinstance(keys["smoothing"], Real) and not keys["smoothing"]:
        keys["smoothing"] = None
    for key in ("beta", "smoothing", "friction"):
        keys[key] = None if keys[key] is None else positive(keys[key], key)
    for key, least, most in (("batch_size", 1, limits.BATCH_SIZE), ("refresh", 2, limits.REFRESH)):
        keys[key] = None if keys[key] is None else whole(keys[key], key, least, most)
    keys["scheme"] = checked_scheme(keys["scheme"])
    keys["control_variates"] = _control_variates(space, keys["control_variates"])
    keys["preconditioner"] = _preconditioner(space.dimension, keys["preconditioner"])
    keys["start"] = starts = _within_bounds(space, [] if keys["start"] is None else keys["start"], "start")
    limits.enforce(len(starts), limits.STARTS, "starting points", "One near each mode is enough.", "start")
    _refuse_conflicts(rows, keys)
    return keys


def overridden(keys: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A setting that belongs to one which is switched off goes with it."""
    ended = ["friction", "refresh"] * (str(changes.get("scheme", SGHMC)) != SGHMC)
    ended += ["drop_last"] * (changes.get("reshuffle") is False)
    return {**keys, **{key: SAMPLER_DEFAULTS[key] for key in ended if key in keys}, **changes}


def on_chain_scale(space: ParameterSpace, keys: dict[str, Any]) -> dict[str, Any]:
    places = [key for key in ("start", "control_variates") if isinstance(keys[key], np.ndarray)]
    return keys | {key: space.unconstrain(keys[key]) for key in places}


def estimator_of(keys: Mapping[str, Any], rows: int, rows_differ: bool) -> GradientEstimator:
    if (size := keys["batch_size"]) is None:
        return FullGradient(rows)
    if keys["reshuffle"]:
        return Reshuffled(rows, min(size, rows), rows_differ, keys["drop_last"])
    return (WithReplacement if keys["replace"] else WithoutReplacement)(rows, size, rows_differ)


def _refuse_conflicts(rows: int, keys: Mapping[str, Any]) -> None:
    scheme, size = keys["scheme"], keys["batch_size"]
    for key in ("friction", "refresh"):
        if keys[key] is not None and scheme != SGHMC:
            remedies = [setting("use {}", "problem", scheme=SGHMC), Remedy("leave it out")]
            raise InputError(f"{key} belongs to SGHMC, and the scheme is {scheme}.", key, remedies)
    if keys["drop_last"] and not keys["reshuffle"]:
        remedies = [setting("use {}", "problem", reshuffle=True), Remedy("leave it out")]
        raise InputError("drop_last belongs to reshuffled epochs.", "drop_last", remedies)
    if size is None:
        return
    if size > rows and (keys["drop_last"] if keys["reshuffle"] else not keys["replace"]):
        other = {"drop_last": False} if keys["reshuffle"] else {"replace": True}
        raise InputError(
            f"batch_size is {size}, but there are only {rows} rows to draw without replacement.",
            "batch_size",
            ["use a smaller batch", setting("{}", "problem", **other)],
        )
    if not (
        scheme == SGHMC or DYNAMICS[scheme].accepts_noise or estimator_of(keys, rows, True).exhausts(rows)
    ):
        raise InputError(
            f"The {scheme} scheme needs the full gradient.",
            "scheme",
            [setting("use {}", "problem", batch_size=None), "use euler"],
        )


def _control_variates(space: ParameterSpace, given: Any) -> bool | Floats:
    key = "control_variates"
    if isinstance(given, bool | np.bool_ | None):
        return bool(given)
    if isinstance(given, Mapping) and set(given) == set(space.names):
        given = [given[name] for name in space.names]
    if isinstance(given, str | Mapping) or len(points := _within_bounds(space, given, key)) != 1:
        raise InputError(
            f"control_variates must be true, false, or one point with a value for each parameter, not "
            f"{shown(given)}.",
            key,
        )
    return points[0]


def _within_bounds(space: ParameterSpace, given: Any, field: str) -> Floats:
    space.points(given, field)
    return points_of(given, space.dimension, field).copy()


def _preconditioner(d: int, given: Any) -> str | Floats | None:
    if given is None or (isinstance(given, str) and given in PRECONDITIONERS):
        return given
    matrix = as_array(given)
    if matrix.dtype.kind not in "iuf" or matrix.shape not in ((d,), (d, d), *[()] * (d == 1)):
        raise InputError(
            f'preconditioner must be "diagonal", "dense", the {d} numbers of a diagonal or a {d} × {d} '
            f"matrix, not {shown(given)}.{hint(shown(given), PRECONDITIONERS)}",
            "preconditioner",
        )
    matrix = matrix.astype(float) if matrix.ndim == 2 else np.diag(np.ravel(matrix).astype(float))
    remedies = [
        Remedy("give a covariance or the inverse of a Hessian"),
        setting("use {}", "problem", preconditioner="dense"),
    ]
    if not (np.isfinite(matrix).all() and ((np.diag(matrix) > 1e-100) & (np.diag(matrix) < 1e100)).all()):
        raise InputError(
            "preconditioner must be finite, with a positive diagonal.", "preconditioner", remedies
        )
    units = np.sqrt(np.diag(matrix))
    if abs((matrix - matrix.T) / np.outer(units, units)).max() > _ASYMMETRY:
        raise InputError(
            "preconditioner is not symmetric: it is P, and not a root of P.", "preconditioner", remedies
        )
    try:
        np.linalg.cholesky(matrix := (matrix + matrix.T) / 2)
    except np.linalg.LinAlgError:
        raise InputError("preconditioner is not positive definite.", "preconditioner", remedies) from None
    return matrix
