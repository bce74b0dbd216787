"""A measured rate in η, held against the guaranteed N and the expected N + 1.

An error a·η^p·(1 + bη) has the slope p + bη on log-log axes, and the curvature bη there. So the curvature
tells how far the slope is from its limit, with no knowledge of p.
"""

from dataclasses import dataclass

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.validation.rates import RateFit, fit_rate

TOLERANCE = 0.2
LEAST_POINTS = 3
_STRAIGHT = 0.05


@dataclass(frozen=True, eq=False)
class Rate:
    """The errors of π^N at each step size, where `guaranteed` is N. An error that is NaN was not measured.

    Points that are `at_floor`, and steps so large that the curve still bends, are not `used` in the fit.
    With too few points left, the `slope` is NaN. `doubt` is how far noise and the remaining bend could move
    it. The `verdict` is "as expected", "faster", "slower", "below the guarantee" or "unresolved".
    """

    guaranteed: int
    expected: int
    errors: Floats
    floors: Floats
    at_floor: Flags
    used: Flags
    slope: float
    doubt: float
    verdict: str

    @property
    def clear(self) -> int:
        """How many points stand clear of the floor."""
        return int((np.isfinite(self.errors) & ~self.at_floor).sum())


def measured_rate(
    order: int, expected: int, etas: Floats, errors: Floats, floors: Floats, margin: float = 10.0
) -> Rate:
    """From the errors at the step sizes `etas`, largest first. They may have either sign."""
    fit = fit_rate(etas, errors, floors, margin, LEAST_POINTS)
    at_floor, doubt = np.isfinite(errors) & ~fit.used, np.nan
    is_rising = False
    while fit.is_resolved:
        bend, bend_noise = _derivative(fit, 2)
        turns = np.ptp(np.sign(errors[fit.used])) > 0
        if fit.used.sum() == LEAST_POINTS or (abs(bend) <= _STRAIGHT + bend_noise and not turns):
            noise = np.inf if turns else 3 * _derivative(fit, 1)[1]
            doubt = 2 * abs(bend) + noise
            # Only an upward bend explains a slope between p and p + 1.
            is_rising = TOLERANCE + 2 * max(bend + bend_noise, 0) + noise < fit.slope - expected < 1
            break
        finer = np.where(np.arange(len(etas)) > fit.used.argmax(), errors, np.nan)
        fit = fit_rate(etas, finer, floors, margin, LEAST_POINTS)
    verdict = fit.verdict(expected, TOLERANCE)
    if verdict != "as expected" and abs(fit.slope - expected) <= TOLERANCE + doubt and not is_rising:
        verdict = "unresolved"
    elif fit.slope < order - TOLERANCE - doubt:
        verdict = "below the guarantee"
    return Rate(order, expected, abs(errors), fit.floors, at_floor, fit.used, fit.slope, doubt, verdict)


def _derivative(fit: RateFit, degree: int) -> tuple[float, float]:
    """The slope or curvature of the polynomial of that degree, and what the floors could add to it."""
    x, errors = np.log(fit.sizes[fit.used]), fit.errors[fit.used]
    weights = degree * np.linalg.pinv(np.vander(x - x.mean(), degree + 1))[0]
    return float(weights @ np.log(errors)), float(np.linalg.norm(weights * fit.floors[fit.used] / errors))
