"""One batch size's row of the bias map, by the polynomials.

Where the stretch's bar is too wide, a short run of chains measures the safe step, and is carried to the
cells. With an effort above 1, those that are still in doubt get runs of their own, from the cheapest down.
"""

import math

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError, LossError, StabilityError
from poisson_fem.solvers.polynomial.drawn import Drawn
from poisson_fem.solvers.polynomial.law import Law
from poisson_fem.stability.limit import stability_limit
from poisson_fem.studies.advice.polynomial.bracket import Bracket
from poisson_fem.studies.advice.polynomial.referee import PolynomialReferee
from poisson_fem.studies.advice.step_bias import IN_RANGE
from poisson_fem.studies.advice.targets import Goals

_AIM = 0.2  # the error of the worst bias at the safe step, as a share of its tolerance
_PART = 0.15  # of the work that advice may spend on a run
_FURTHEST = 5.0  # times the safe step, for a cell that gets a run
_WINDOW = 0.02  # below the tolerance, within which a step is taken as the safe one
_MOST_RUNS = 4


class PolynomialRow:
    def __init__(self, drawn: Drawn, goals: Goals, size: int | None) -> None:
        self._problem = drawn.problem.changed(batch_size=size)
        self._referee = PolynomialReferee(self._problem, goals, drawn.seed, drawn.effort, drawn.solution)
        self._runs_cells = drawn.effort > 1
        self._measured: list[Law] = []
        self.targets = self._referee.targets
        self._top = self.targets.ceiling / 2

    def guessed_step(self) -> float:
        """Where the stretch's excess is near 1, be it sure or not."""
        eta = min(self._referee.gibbs.step_for(0.1), self._top)
        for _ in range(3):
            law, excess, _ = self._referee.at(eta)
            eta = self._towards(eta, excess if law.after else math.inf, 1 - _AIM, 30)
        return eta

    def entries(self, etas: Floats) -> tuple:
        """Of the fields of `BiasMap`, from `excess` on."""
        near = self._measure_near(self.guessed_step())
        cells, steps = np.full((3, len(etas)), math.nan), etas[etas <= self.targets.ceiling].tolist()
        for eta in reversed([eta for eta in steps if self._runs_cells and eta < _FURTHEST * near]):
            if not self._measure_cell(eta) and eta < _FURTHEST / 2 * near:
                break
        for place, eta in enumerate(steps):
            law, excess, error = self._referee.at(eta, self._measured)
            if _is_trusted(excess, error):
                cells[:, place] = excess, error, self._cost(law)
            elif eta > near * (_FURTHEST if self._runs_cells else 1):  # from here on, the errors only grow
                break
        safe = self._safe_law(near)
        ends = (safe.eta, self._cost(safe)) if safe else (0.0, math.inf)
        return *cells, stability_limit(self._problem).eta, *ends

    def _measure_near(self, eta: float) -> float:
        """Gives a step near the safe one. If chains fail, the stretch may still vouch for a smaller step."""
        for _ in range(_MOST_RUNS):
            try:
                self._run(eta, _AIM)
            except (LossError, StabilityError):
                eta = self._top = eta / 2
                continue
            except AccuracyError:
                break
            _, excess, error = self._referee.at(eta, self._measured)
            if excess < 1 and 3 * _AIM < error < math.inf:
                break  # the work fell short, and a smaller step would need more
            most = excess + error
            if 0.8 < most < 1.1 or (most < 1 and eta == self._top):
                break
            eta = self._towards(eta, most, 0.95, 2.5)
        return eta

    def _measure_cell(self, eta: float) -> bool:
        """Whether it is trusted in the end."""
        _, excess, error = self._referee.at(eta, self._measured)
        if _is_trusted(excess, error):
            return True
        try:
            self._run(eta, 0.75 * IN_RANGE * max(excess, 1))
        except (AccuracyError, LossError, StabilityError):
            return False
        return _is_trusted(*self._referee.at(eta, self._measured)[1:])

    def _run(self, eta: float, share: float) -> None:
        if (law := self._referee.look(eta, share, _PART)).measured_at:
            self._measured.append(law)

    def _safe_law(self, eta: float) -> Law | None:
        """That whose excess and error together are just under 1, or that at the largest step to try."""
        order, safe = self._problem.sampler.dynamics.order, None
        bracket = Bracket(eta, order, self._top, _WINDOW, order / 2)
        for step in bracket:
            law, excess, error = self._referee.at(step, self._measured)
            bracket.add(excess + error)
            safe = law if excess + error < 1 else safe
        low = bracket.low
        # A law that no stretch can carry holds at its own step.
        found = (
            self._referee.at(law.eta, self._measured) for law in self._measured if low < law.eta <= self._top
        )
        sure = (law for law, excess, error in found if excess + error < 1)
        return max(sure, key=lambda law: law.eta, default=safe)

    def _towards(self, eta: float, excess: float, goal: float, leap: float) -> float:
        """Where the excess would be `goal` if it rose with the scheme's order, within a factor `leap`."""
        factor = (goal / max(excess, 1e-12)) ** (1 / self._problem.sampler.dynamics.order)
        return min(float(eta * np.clip(np.nan_to_num(factor), 1 / leap, leap)), self._top)

    def _cost(self, law: Law) -> float:
        return float(sum(self._referee.lengths(law)) * self._problem.sampler.gradients_per_step)


def polynomial_row(drawn: Drawn, goals: Goals, etas: Floats, size: int | None) -> tuple:
    return PolynomialRow(drawn, goals, size).entries(etas)


def _is_trusted(excess: float, error: float) -> bool:
    return error <= IN_RANGE * max(excess, 1)
