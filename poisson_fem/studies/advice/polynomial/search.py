"""The first step at which a bias reaches its tolerance, where laws are smooth in η but noisy and dear.

The stretch places the step, and chains, if the tolerance needs them, measure what it misses there. That is
carried to the crossing nearby, in place of a new run at each trial.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from poisson_fem.errors import ROUNDER, AccuracyError, LossError, StabilityError, setting
from poisson_fem.problem.limits import REFRESH
from poisson_fem.solvers.polynomial.law import Law
from poisson_fem.studies.advice.geometry import linear_chain, worst_bias
from poisson_fem.studies.advice.polynomial.bracket import LEAP, Bracket
from poisson_fem.studies.advice.polynomial.referee import AIM, STEEPEST, PolynomialReferee, is_near
from poisson_fem.studies.advice.referees import MORE_EFFORT
from poisson_fem.studies.advice.search import first_crossing
from poisson_fem.studies.advice.targets import Crossing
from sgld_kernels.blas import one_blas_thread

_WORST = 1.0  # the largest relative error with which a step is advised
_SURE = 0.9  # the share of a slope that is relied on, since it comes from a secant of the stretch
_WINDOW = 0.003  # below an excess of 1, within which a step counts as the crossing
_CARRIED = 0.3  # a relative error of the step that runs at a far smaller bias would not improve on
_NEAR_WALL = 1.3  # the ratio within which a step that fails is not approached further
_MOST_FLOOR = 0.9  # the share of the tolerance that a bias may keep at every step
_MOST_RUNS = 8


class _Trials:
    """The steps that were confirmed, and between which steps they leave the crossing.

    Near the tolerance the worst bias rises at least like η^slope, and may rise far faster.
    """

    def __init__(self) -> None:
        self.rows: list[tuple[float, float, float]] = []
        self.under, self.over = 0.0, math.inf  # the nearest steps that were found within tolerance, and not
        self._low, self._high = 0.0, math.inf

    def add(self, eta: float, least: float, excess: float, most: float, slope: float) -> None:
        self.rows.append((eta, excess, max(most - excess, excess - least)))
        self.under, self.over = (eta if most < 1 else self.under), (eta if least > 1 else self.over)
        low, high = eta / max(most, 1) ** (1 / slope), eta / min(max(least, 1e-9), 1) ** (1 / slope)
        # The slope is trusted only near the tolerance, and a later trial overrules an earlier one.
        low, high = (low if most < 2 else 0.0), (high if least > 0.4 else math.inf)
        self._low, self._high = (
            max(low, self._low * (self._low < high)),
            min(high, self._high if self._high > low else math.inf),
        )

    def next_step(self, guess: float) -> float:
        if self._low < guess < self._high or not (self._low and math.isfinite(self._high)):
            return min(max(guess, self._low), self._high)
        return math.sqrt(self._low * self._high)

    def is_placed(self, eta: float, aim: float) -> bool:
        return self.error(eta) < 1.45 * aim * eta

    def error(self, eta: float) -> float:
        return max(eta - self._low, self._high - eta)


@one_blas_thread
def placed_crossing(referee: PolynomialReferee, aim: float = AIM) -> Crossing:
    """`aim` is the error wanted in the worst bias, as a share of its tolerance. Sets `referee.law`."""
    sampler, top = referee.solution.problem.sampler, referee.targets.ceiling
    top = min(top, 0.95 * sampler.dynamics.longest_step(referee.gibbs.base.equations.rates))
    first, slope = _linear_guess(referee, top)
    law, slope = _root(referee, lambda eta: Law.stretched(referee.gibbs, eta), first, slope, top, aim)
    trials, best, wall = _Trials(), None, math.inf
    if carried := _carried_down(referee, law, top, aim):
        trials.add(carried.eta, *referee.excess(carried), _SURE * min(slope, sampler.dynamics.order))
        law, best, goal = Law.stretched(referee.gibbs, carried.eta), carried, carried.eta
    for left in reversed(range(0 if best and trials.error(best.eta) < _CARRIED * best.eta else _MOST_RUNS)):
        eta = law.eta
        try:
            measured = referee.sharpened(law, aim, may_stop=left > 1)
        except (StabilityError, LossError):
            measured = None
        except AccuracyError:
            if best is None:
                raise
            measured = None
        least, excess, most = referee.excess(measured) if measured else (0.0, math.inf, math.inf)
        if measured is None or math.isinf(most):  # the chains diverge, do not mix, or have heavy tails
            if (wall := eta) < _NEAR_WALL * trials.under:
                break
            law = Law.stretched(referee.gibbs, math.sqrt(wall * trials.under) or wall / 2)
            continue
        reach = min(top, 3 * eta, math.sqrt(eta * wall))
        if measured.measured_at and measured.after:
            law, slope = _root(referee, partial(_moved, measured), eta, slope, reach, aim, measured)
        slope, is_close = _SURE * min(slope, sampler.dynamics.order), is_near(least, excess, most, aim)
        trials.add(eta, least, excess, most, slope)
        guess = law.eta
        if measured.measured_at and (is_close or abs(guess / eta - 1) < 0.01):  # no stretch goes further
            guess = min(eta / max(excess, 0.5) ** (1 / slope), reach)
        best, goal = measured, min(trials.next_step(guess), top)
        is_stuck = abs(goal / eta - 1) < 0.01 or (excess < 1 and wall < _NEAR_WALL * eta)
        if trials.is_placed(goal, aim) or is_close or is_stuck or not measured.measured_at:
            break
        law = Law.stretched(referee.gibbs, goal)
    if best is None:
        raise AccuracyError(
            "At every step tried, the chains diverge or make rare large moves.", None, [ROUNDER]
        )
    if not sampler.dynamics.is_consistent and (least := referee.excess(best)[0]) > 1 and not trials.under:
        raise _always_biased(referee, least)
    is_reached = (
        referee.excess(best)[2] > 1 - _WINDOW
        or math.isfinite(trials.over)
        or (goal < top and trials.is_placed(goal, aim))
    )
    referee.law = best
    if is_reached and best.measured_at and goal != best.eta:
        with suppress(AccuracyError):
            referee.law = best.moved(goal, STEEPEST)
    if (error := trials.error(referee.law.eta)) > _WORST * referee.law.eta and is_reached:
        raise AccuracyError(
            "The bias is too noisy near the tolerance to place the step.", "effort", MORE_EFFORT
        )
    return Crossing(
        referee.reading(referee.law), best.source, error if is_reached else math.nan, is_reached, trials.rows
    )


def _linear_guess(referee: PolynomialReferee, top: float) -> tuple[float, float]:
    """A first step, and the slope there. Placing it by the linear chain's sds saves stretches."""
    goals, dynamics = referee.targets.goals, referee.gibbs.problem.sampler.dynamics
    tolerance, bias = min(goals.sd_tolerance, 0.05), partial(worst_bias, linear_chain(referee.targets)[0])
    usual, least = min(referee.gibbs.step_for(2 * tolerance), top), 0.0
    has_means = any(map(math.isfinite, goals.bias_tolerances))  # of which the linear chain knows nothing
    if not dynamics.is_consistent:  # heavy friction makes the bias dip before it rises
        least = float(min(np.geomspace(usual / 30, top, 40), key=bias))
        if has_means or bias(least) > tolerance / 2:
            if (excess := referee.excess(Law.stretched(referee.gibbs, least))[1]) > _MOST_FLOOR:
                raise _always_biased(referee, excess)
            return least, dynamics.order
    if has_means:
        return usual, dynamics.order
    top = min(LEAP * max(usual, least), top)  # further off, it might pass a crossing that it does not have
    goal = (1 - _WINDOW / 3) * tolerance
    eta = first_crossing(lambda at: bias(at) / goal if at > least else 0, top, 2, 14) or top
    with np.errstate(all="ignore"):
        slope = np.log(np.divide(bias(0.95 * eta), bias(eta))) / math.log(0.95)
    return eta, float(np.clip(np.nan_to_num(slope, nan=dynamics.order), _flattest(referee), 10))


def _flattest(referee: PolynomialReferee) -> float:
    return 0.3 if referee.gibbs.problem.sampler.dynamics.is_consistent else 1 - _MOST_FLOOR


def _always_biased(referee: PolynomialReferee, excess: float) -> AccuracyError:
    updates = referee.solution.problem.sampler.dynamics.stages
    enough = 10 * math.ceil((updates - 1) * min(excess, 1e6) / 4 + 0.1)  # for 0.4 of the tolerance
    return AccuracyError(
        f"With new momenta after {updates} updates, SGHMC's variances tend to {updates}/{updates - 1} of ρ's "
        f"as the step shrinks. At its best step, the bias is {excess:.0%} of the tolerance.",
        "refresh",
        [
            *[setting("use {} or more", "problem", refresh=enough)] * (enough <= REFRESH),
            setting("keep the momenta, with {}", "problem", refresh=None),
        ],
    )


def _carried_down(referee: PolynomialReferee, law: Law, top: float, aim: float) -> Law | None:
    """Under a tight tolerance, chains see what the stretch misses better at a larger step."""
    visible = law.visible_step(top / 2)
    is_linear = referee.solution.problem.sampler.dynamics.is_consistent
    if not is_linear or law.eta > visible / 2 or referee.excess(law)[2] < 1 + aim:
        return None
    with suppress(AccuracyError, StabilityError, LossError):
        share = aim * referee.excess(Law.stretched(referee.gibbs, visible))[1]
        if (measured := referee.look(visible, max(share, aim), 1.0)).measured_at:
            order = referee.gibbs.problem.sampler.dynamics.order
            law = _root(referee, partial(_moved, measured), law.eta, order, visible, 0.0)[0]
            return law if math.isfinite(referee.excess(law)[2]) else None
    return None


def _moved(law: Law, eta: float) -> Law:
    try:
        return law.moved(eta)
    except AccuracyError:
        return Law.stretched(law.gibbs, eta)


def _root(
    referee: PolynomialReferee,
    law_at: Callable[[float], Law],
    eta: float,
    slope: float,
    top: float,
    aim: float,
    law: Law | None = None,
) -> tuple[Law, float]:
    """The law whose excess is just under 1, or that at `top`; and d log(excess)/d log(η) there.

    A law that is in doubt by more than the `aim` only says where to run chains, and need not be as near.
    """
    best = law = law or law_at(eta)
    bracket = Bracket(eta, slope, top, _WINDOW, _flattest(referee))
    for step in bracket:
        law = law if step == law.eta else law_at(step)
        _, excess, most = referee.excess(law) if law.after or law.measured_at else (0.0, math.inf, math.inf)
        bracket.add(excess)
        if abs(excess - 1) < aim / 4 and most > excess + aim:
            return law, bracket.slope
        best = law if excess < 1 else best
    return best, bracket.slope
