"""How the chain runs on a loss: its temperature, batches, scheme and starting points."""

from typing import Any

import numpy as np

from poisson_fem.errors import InputError, setting
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import hint, positive, shown, whole
from poisson_fem.problem.parameters import ParameterSpace
from poisson_fem.samplers.dynamics import DYNAMICS, Dynamics
from poisson_fem.samplers.gradients import (
    FullGradient,
    GradientEstimator,
    WithoutReplacement,
    WithReplacement,
)
from poisson_fem.samplers.sampler import Sampler


def dynamics_of(scheme: Any) -> Dynamics:
    if not isinstance(scheme, str) or scheme not in DYNAMICS:
        raise InputError(
            f"Unknown scheme {shown(scheme)}.{hint(shown(scheme), DYNAMICS)} "
            f"The schemes are {', '.join(DYNAMICS)}.",
            "scheme",
        )
    return DYNAMICS[scheme]


def checked_settings(
    space: ParameterSpace,
    rows: int,
    rows_differ: bool,
    *,
    beta: Any,
    batch_size: Any,
    replace: Any,
    scheme: Any,
    start: Any,
) -> dict[str, Any]:
    """The settings in their plain forms, by the names of `Problem`'s attributes."""
    if not isinstance(replace, bool | np.bool_):
        raise InputError(f"replace must be true or false, not {shown(replace)}.", "replace")
    dynamics = dynamics_of(scheme)
    estimator: GradientEstimator = FullGradient(rows)
    if batch_size is not None:
        batch_size = whole(batch_size, "batch_size", 1, limits.BATCH_SIZE)
        if not replace and batch_size > rows:
            raise InputError(
                f"batch_size is {batch_size}, but there are only {rows} rows to draw without replacement.",
                "batch_size",
                ["use a smaller batch", setting("{}", "problem", replace=True)],
            )
        estimator = (WithReplacement if replace else WithoutReplacement)(rows, batch_size, rows_differ)
        if not (dynamics.accepts_noise or estimator.exhausts(rows)):
            raise InputError(
                f"The {scheme} scheme needs the full gradient.",
                "scheme",
                [setting("use {}", "problem", batch_size=None), "use euler"],
            )
    starts = space.points([] if start is None else start, "start").copy()
    limits.enforce(len(starts), limits.STARTS, "starting points", "One near each mode is enough.", "start")
    return {
        "beta": float(rows) if beta is None else positive(beta, "beta"),
        "beta_follows_rows": beta is None,
        "batch_size": batch_size,
        "replace": bool(replace),
        "scheme": scheme,
        "sampler": Sampler(dynamics, estimator),
        "start": starts,
    }
