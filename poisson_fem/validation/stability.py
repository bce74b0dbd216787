"""The step size beyond which the chain has no law worth the name.

It is the least of three limits: where the scheme's |R(−ηa)| reaches 1 at a curvature a of a mode; where
batches with random Hessians H_ζ make M ↦ E (I − ηH_ζ) M (I − ηH_ζ) expand; and where the chain
escapes to infinity at a rate that a run would meet.
"""

import math
from dataclasses import dataclass
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import eigvalsh

from poisson_fem.arrays import Floats
from poisson_fem.errors import LossError, StabilityError
from poisson_fem.expansion.terrain import landscape_of
from poisson_fem.problem.arguments import positive
from poisson_fem.problem.problem import Problem
from poisson_fem.validation import escape
from poisson_fem.validation.linearized import (
    Linearized,
    amplification,
    batch_variance_factor,
    linearized_modes,
)

# The chance of escape per step that a run of a few hundred million steps in all would begin to meet.
ESCAPE_RATE = 1e-9
_NEGLIGIBLE_MASS = 1e-9


@dataclass(frozen=True)
class StabilityLimit:
    eta: float
    kind: str
    """One of "curvature", "batch noise", "escape", "concavity" and "none"."""
    reason: str

    def __float__(self) -> float:
        return self.eta

    def __str__(self) -> str:
        return f"η = {self.eta:.4g}: {self.reason}"


_local: WeakKeyDictionary[Problem, tuple[StabilityLimit, float]] = WeakKeyDictionary()
_overall: WeakKeyDictionary[Problem, StabilityLimit] = WeakKeyDictionary()


def stability_limit(problem: Problem) -> StabilityLimit:
    """The largest step with a stationary law, and what sets it."""
    if problem not in _overall:
        limit, safe = _local_limit(problem)
        if safe < limit.eta and (eta := escape.onset(problem, safe, limit.eta, ESCAPE_RATE)) < limit.eta:
            reason = (
                "the gradient grows so fast that a chain overshoots and diverges "
                f"about once in {1 / ESCAPE_RATE:.0e} steps, and far more often at larger ones"
            )
            limit = StabilityLimit(eta, "escape", reason)
        _overall[problem] = limit
    return _overall[problem]


def require_stable(problem: Problem, eta: float) -> None:
    """Refuse a step at or past the stability limit."""
    eta = positive(eta, "eta")
    limit, safe = _local_limit(problem)
    if eta < safe:
        return
    # Escapes grow with the step, so one rate well below the limit's saves the search for that limit.
    if problem not in _overall and eta < limit.eta and escape.escape_rate(problem, eta) < ESCAPE_RATE / 1000:
        return
    limit = stability_limit(problem)
    if eta >= limit.eta:
        remedy = ", or a larger batch" if limit.kind == "batch noise" else ""
        raise StabilityError(
            f"η = {eta:g} is past the chain's stability limit of {limit.eta:.4g}, at which {limit.reason}. "
            f"Use a step below that{remedy}.",
            field="eta",
        )


def _local_limit(problem: Problem) -> tuple[StabilityLimit, float]:
    """The limit at the modes, and a step that is surely stable. Both are cheap."""
    if problem not in _local:
        limits = [StabilityLimit(math.inf, "none", "the scheme is stable at every step")]
        wells, modes = linearized_modes(problem), landscape_of(problem).modes
        for mode, well in zip(modes, wells, strict=True):
            mass = math.exp(-mode.level) * math.sqrt(np.prod(wells[0].curvatures / well.curvatures))
            if mass < _NEGLIGIBLE_MASS:
                continue
            place = ", ".join(f"{n} = {x:.4g}" for n, x in zip(problem.parameters, mode.point, strict=True))
            curvature = float(well.curvatures[-1])
            reason = f"a step overshoots the mode at {place}, where the curvature is {curvature:.4g}"
            limits.append(
                StabilityLimit(_stability_interval(problem.scheme) / curvature, "curvature", reason)
            )
            if problem.is_noisy and (eta := _mean_square_limit(well)) < 0.999 * limits[-1].eta:
                reason = f"the batches' random curvatures make the variance grow at the mode at {place}"
                limits.append(StabilityLimit(eta, "batch noise", reason))
        if math.isinf(_stability_interval(problem.scheme)):
            if (concavity := escape.concavity(problem)) > 0:
                reason = f"the implicit step has no unique solution where the curvature is {-concavity:.4g}"
                limits.append(StabilityLimit(1 / concavity, "concavity", reason))
            limit = min(limits, key=float)
            _local[problem] = limit, limit.eta
        else:
            limit = min(limits, key=float)
            _local[problem] = limit, escape.safe_step(problem, limit.eta)
    return _local[problem]


@cache
def _stability_interval(scheme: str) -> float:
    """The first u > 0 with |R(−u)| = 1."""
    grid = np.geomspace(1e-3, 1e9, 400)
    unstable = np.abs(1 + amplification(scheme, -grid)[0]) >= 1
    if not unstable.any():
        return math.inf
    low, high = grid[np.argmax(unstable) - 1 :][:2]
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (
            (low, middle)
            if abs(1 + amplification(scheme, np.array([-middle]))[0][0]) >= 1
            else (middle, high)
        )
    return float(high)


def _mean_square_limit(well: Linearized) -> float:
    """1 over the largest eigenvalue of E H_ζ ⊗ H_ζ relative to H ⊗ I + I ⊗ H."""
    problem, curvatures = well.problem, well.curvatures
    lengths = np.minimum(
        1e-3 / np.sqrt(problem.beta * curvatures), 1e-3 * landscape_of(problem).frame.widths.max()
    )
    offsets = (well.axes * lengths).T
    slopes = problem.row_gradients(well.point + offsets) - problem.row_gradients(well.point - offsets)
    hessians = (slopes @ well.axes / (2 * lengths[:, None, None])).transpose(1, 0, 2)
    deviations = (hessians + hessians.transpose(0, 2, 1)).reshape(problem.rows, -1) / 2
    size = len(curvatures)
    spread = np.cov(deviations.T, bias=True).reshape((size,) * 4).transpose(0, 2, 1, 3).reshape(size**2, -1)
    products = np.diag(np.outer(curvatures, curvatures).ravel()) + batch_variance_factor(problem) * spread
    return float(1 / eigvalsh(products, np.diag(np.add.outer(curvatures, curvatures).ravel()))[-1])


def lyapunov_estimate(problem: Problem, eta: float) -> tuple[Floats, Floats]:
    """The mean and covariance of the chain linearized at the lowest mode."""
    eta = positive(eta, "eta")
    mode = landscape_of(problem).modes[0]
    linear = Linearized.at(problem, mode.point, mode.hessian)
    if linear.curvatures[0] <= 0:
        raise LossError(
            "The loss has no curvature along one direction at its lowest mode, so the Lyapunov estimate "
            "does not exist. Use pf.exact_law or pf.sample."
        )
    return mode.point.copy(), linear.axes @ linear.covariance(eta) @ linear.axes.T
