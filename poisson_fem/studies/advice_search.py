"""The first step at which a bias reaches its tolerance: where the excess, max |bias|/tolerance, is 1.

The series clears all steps up to where its excess and error together reach 1. From there the referees are
asked in short strides, so that no crossing is stepped over, and then by the secant rule on logarithms.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from poisson_fem.errors import AccuracyError, StabilityError
from poisson_fem.progress import report
from poisson_fem.studies.advice_referees import Evidence, Referees

_STRIDE = 1.4
_WINDOW = 2e-4  # either side of the aim, within which an excess is taken as the crossing
_MARGIN = 4e-3  # the most that the aim gives up to be surely within tolerance
_MOST_TRIALS = 60


def first_crossing(excess: Callable[[float], float], ceiling: float) -> float:
    """Of a cheap `excess`. It is `ceiling` if there is none, and zero if no step is small enough."""
    low = ceiling
    while not (excess(low) < 0.05 and excess(low / 3) < 0.05) and low > 1e-18 * ceiling:
        low /= 10
    if not excess(low) < 1:
        return 0.0
    while excess(high := min(1.15 * low, ceiling)) < 1:
        if (low := high) == ceiling:
            return ceiling
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if excess(middle) < 1 else (low, middle)
    return low


class Trial(NamedTuple):
    eta: float
    excess: float
    error: float
    evidence: Evidence

    @property
    def aim(self) -> float:
        return 1 - _WINDOW - min(self.error, _MARGIN)

    @property
    def is_crossing(self) -> bool:
        return abs(self.excess - self.aim) <= max(_WINDOW, (self.error - _MARGIN) / 2)


class Crossing(NamedTuple):
    """Unless it `is_reached`, the step is the largest that could be confirmed, and has no `error`."""

    evidence: Evidence
    error: float
    is_reached: bool
    trials: list[Trial]


def confirmed_crossing(referees: Referees) -> Crossing:
    gauge, trials = referees.gauge, []

    def series(eta: float) -> tuple[float, float]:
        return gauge.excess(gauge.series(eta))

    def trial(eta: float) -> Trial:
        report(f"Confirming η = {eta:.3g}")
        evidence = referees(eta)
        trials.append(Trial(eta, *gauge.excess(evidence.reading), evidence))
        return trials[-1]

    cleared = first_crossing(lambda eta: sum(series(eta)), gauge.ceiling)
    if not cleared:
        raise AccuracyError("The tolerance is below the error of ρ's own moments. Use a larger one.")
    guess = first_crossing(lambda eta: series(eta)[0] + 1.5 * _WINDOW, gauge.ceiling)
    # Near the stability limit the series can understate its error, so it clears no step there.
    last = trial(min(guess, _STRIDE * cleared, gauge.ceiling / 2))
    for _ in range(3):
        if not last.evidence.witness.agrees_with(gauge.series(last.evidence.witness.eta)):
            trials.clear()
            last = trial(last.eta / 3)

    for _ in range(_MOST_TRIALS):
        slope = _slope(last, trials, series)
        above = min((each.eta for each in trials if each.excess > each.aim), default=math.inf)
        below = max((each.eta for each in trials if each.eta < above), default=0.0)
        if last.is_crossing:
            return Crossing(
                last.evidence, 1.5 * last.eta * (abs(last.excess - 1) + last.error) / slope, True, trials
            )
        if below == gauge.ceiling:
            return Crossing(last.evidence, math.nan, False, trials)
        stride = math.log(last.aim / max(last.excess, 1e-300)) / slope
        eta = last.eta * math.exp(np.clip(stride, -2, math.log(_STRIDE)))
        if eta > gauge.ceiling / 1.1 and math.log(gauge.ceiling / last.eta) < stride:
            eta = gauge.ceiling
        if not below < eta < above:
            eta = math.sqrt(below * above) if below else above / 2
        try:
            last = trial(eta)
        except (AccuracyError, StabilityError):
            # Close to the limit, tails grow too heavy for either referee.
            if math.isfinite(above) or below < gauge.ceiling / 2:
                raise
            return Crossing(last.evidence, math.nan, False, trials)
    raise AccuracyError(
        "The bias is too noisy near the tolerance to place the step. Use a larger effort.", "effort"
    )


def _slope(last: Trial, trials: list[Trial], series: Callable[[float], tuple[float, float]]) -> float:
    """d log(excess)/d log(η): from the nearest trial that differs by more than noise, or from the series."""
    distinct = [each for each in trials if abs(each.excess - last.excess) > 2 * (each.error + last.error)]
    if distinct:
        eta, excess, *_ = min(distinct, key=lambda each: abs(math.log(each.eta / last.eta)))
        own = last.excess
    else:
        eta = 0.95 * last.eta
        excess, own = series(eta)[0], series(last.eta)[0]
    if not (excess and own) or eta == last.eta:
        return 1.0
    return float(np.clip(math.log(excess / own) / math.log(eta / last.eta), 0.02, 50))
