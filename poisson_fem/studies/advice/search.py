"""The first step at which a bias reaches its tolerance: where the excess, max |bias|/tolerance, is 1.

The series only says where to begin. From well below that, the referees are asked in short strides, so that no
crossing is stepped over, and then by the secant rule on logarithms.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from poisson_fem.errors import AccuracyError, StabilityError
from poisson_fem.progress import report
from poisson_fem.studies.advice.referees import MORE_EFFORT, AdviceReferees, Evidence
from poisson_fem.studies.advice.series_targets import SeriesTargets
from poisson_fem.studies.advice.targets import Crossing

_STRIDE = 1.4
_CLEAR = 0.5  # an excess from which the search may begin
_WINDOW = 2e-4  # either side of the aim, within which an excess is taken as the crossing
_MARGIN = 4e-3  # the most that the aim gives up to be surely within tolerance
_MOST_TRIALS = 60


def first_crossing(
    excess: Callable[[float], float], ceiling: float, stride: float = 1.15, halvings: int = 20
) -> float:
    """Of a cheap `excess`. It is `ceiling` if there is none, and zero if no step is small enough."""
    low = ceiling
    while not (excess(low) < 0.05 and excess(low / 3) < 0.05) and low > 1e-18 * ceiling:
        low /= 10
    if not excess(low) < 1:
        return 0.0
    while excess(high := min(stride * low, ceiling)) < 1:
        if (low := high) == ceiling:
            return ceiling
    for _ in range(halvings):
        middle = (low + high) / 2
        low, high = (middle, high) if excess(middle) < 1 else (low, middle)
    return low


def guessed_step(targets: SeriesTargets) -> float:
    """Where the series reaches the tolerance. Without one, where a Gaussian as stiff as ρ is 5% too wide."""
    if not targets.solution.order:
        return min(0.2 / float(targets.solution.curvatures.max()), targets.ceiling)
    return first_crossing(lambda eta: targets.excess(targets.series(eta))[0] + 1.5 * _WINDOW, targets.ceiling)


def _aim(trial: Evidence) -> float:
    return 1 - _WINDOW - min(trial.error, _MARGIN)


def _crossing(last: Evidence, trials: list[Evidence], error: float = math.nan) -> Crossing:
    return Crossing(last.reading, last.witness, error, not math.isnan(error), [each[:3] for each in trials])


def confirmed_crossing(referees: AdviceReferees) -> Crossing:
    targets, trials = referees.targets, []
    quick = partial(referees.quick, doubt=_CLEAR / 2, most_dimensions=2)

    def trial(eta: float) -> Evidence:
        report(f"Confirming η = {eta:.3g}")
        trials.append(referees(eta))
        return trials[-1]

    if not sum(targets.excess(targets.unmoved)) < 1:
        raise AccuracyError("The tolerance is below the error of ρ's own moments. Use a larger one.")
    cleared, doubtful = _first_in_doubt(quick, min(guessed_step(targets), targets.ceiling / 2))
    try:
        last = trial(doubtful)
    except AccuracyError:
        if not cleared:
            raise
        return _furthest(quick, cleared, doubtful)

    for _ in range(_MOST_TRIALS):
        slope = _slope(last, trials, targets)
        above = min((each.eta for each in trials if each.excess > _aim(each)), default=math.inf)
        below = max((each.eta for each in trials if each.eta < above), default=0.0)
        if abs(last.excess - _aim(last)) <= max(_WINDOW, (last.error - _MARGIN) / 2):
            return _crossing(last, trials, 1.5 * last.eta * (abs(last.excess - 1) + last.error) / slope)
        if below == targets.ceiling:
            return _crossing(last, trials)
        stride = math.log(_aim(last) / max(last.excess, 1e-300)) / slope
        eta = last.eta * math.exp(np.clip(stride, -2, math.log(_STRIDE)))
        if eta > targets.ceiling / 1.1 and math.log(targets.ceiling / last.eta) < stride:
            eta = targets.ceiling
        if not below < eta < above:
            eta = math.sqrt(below * above) if below else above / 2
        try:
            last = trial(eta)
        except (AccuracyError, StabilityError):
            # Close to the limit, tails grow too heavy for any referee.
            if math.isfinite(above):
                raise
            return _crossing(last, trials)
    raise AccuracyError("The bias is too noisy near the tolerance to place the step.", "effort", MORE_EFFORT)


def _first_in_doubt(quick: Callable[[float], Evidence], guess: float) -> tuple[Evidence | None, float]:
    """The last step that the quick referees find within tolerance, and the next, up to `guess`."""
    cleared = quick(guess / 4)
    while not cleared.most < _CLEAR:
        if cleared.eta < (1e-6 if math.isfinite(cleared.most) else 0.02) * guess:
            return None, guess / _STRIDE  # only chains can tell, and they cannot see a slight bias
        cleared = quick(cleared.eta / 4)
    while (eta := _STRIDE * cleared.eta * (1.3 if cleared.most < _CLEAR else 1)) < guess:
        if not (trial := quick(eta)).most < 1:
            return cleared, eta
        cleared = trial
    return cleared, guess


def _furthest(quick: Callable[[float], Evidence], cleared: Evidence, beyond: float) -> Crossing:
    """The largest step that can be confirmed, where no referee reaches the crossing."""
    for _ in range(4):
        trial = quick(math.sqrt(cleared.eta * beyond))
        cleared, beyond = (trial, beyond) if trial.most < 1 else (cleared, trial.eta)
    return _crossing(cleared, [cleared])


def _slope(last: Evidence, trials: list[Evidence], targets: SeriesTargets) -> float:
    """d log(excess)/d log(η): from the nearest trial that differs by more than noise, or from the series."""
    distinct = [each for each in trials if abs(each.excess - last.excess) > 2 * (each.error + last.error)]
    if distinct:
        eta, excess, *_ = min(distinct, key=lambda each: abs(math.log(each.eta / last.eta)))
        own = last.excess
    else:
        eta = 0.95 * last.eta
        excess, own = (targets.excess(targets.series(each))[0] for each in (eta, last.eta))
    if not (excess and own) or eta == last.eta:
        return 1.0
    return float(np.clip(math.log(excess / own) / math.log(eta / last.eta), 0.02, 50))
