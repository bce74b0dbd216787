"""One batch size's row of the bias map, by the polynomials. Any chains run near its safe step."""

import math
from contextlib import suppress

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError, LossError, StabilityError
from poisson_fem.solvers.polynomial.drawn import Drawn
from poisson_fem.solvers.polynomial.law import Law
from poisson_fem.stability.limit import stability_limit
from poisson_fem.studies.advice.polynomial import PolynomialReferee
from poisson_fem.studies.advice.step_bias import IN_RANGE
from poisson_fem.studies.advice.targets import Goals

_EFFORT = 0.25  # of what advice may spend on chains, for each row
_MOST_TRIALS = 12


class PolynomialRow:
    def __init__(self, drawn: Drawn, goals: Goals, size: int | None) -> None:
        self._problem = drawn.problem.changed(batch_size=size)
        self._referee = PolynomialReferee(
            self._problem, goals, drawn.seed, _EFFORT * drawn.effort, drawn.solution
        )
        self._measured: Law | None = None
        self.targets = self._referee.targets

    def guessed_step(self) -> float:
        """Where the stretch's excess would be 1, if it rose with the scheme's order."""
        eta = min(0.1 / self._referee.solution.gibbs.heating.max(), self.targets.ceiling / 2)
        excess = max(self._referee.at(eta)[1], 1e-6)
        return float(
            min(eta / excess ** (1 / self._problem.sampler.dynamics.order), self.targets.ceiling / 2)
        )

    def entries(self, etas: Floats) -> tuple:
        """Of the fields of `BiasMap`, from `excess` on."""
        top = self.targets.ceiling / 2
        start = self.guessed_step()
        # Where chains fail, the stretch may still vouch for a smaller step.
        with suppress(AccuracyError, LossError, StabilityError):
            start = top = min(self._referee.crossing(IN_RANGE).reading.eta, top)
            self._measured = self._referee.law if self._referee.law.measured_at else None
        safe = self._safe_law(start, top)
        cells = np.full((3, len(etas)), math.nan)
        for place, eta in enumerate(etas[etas <= self.targets.ceiling].tolist()):
            law, excess, error = self._referee.at(eta, self._measured)
            if error <= IN_RANGE * max(excess, 1):
                cells[:, place] = excess, error, self._cost(law)
            elif eta > start:  # from here on, the errors only grow
                break
        ends = (safe.eta, self._cost(safe)) if safe else (0.0, math.inf)
        return *cells, stability_limit(self._problem).eta, *ends

    def _safe_law(self, eta: float, top: float) -> Law | None:
        """That whose excess and error together are just under 1, or that at `top`."""
        low, high, safe = 0.0, math.inf, None
        for _ in range(_MOST_TRIALS):
            law, excess, error = self._referee.at(eta, self._measured)
            if (most := excess + error) < 1:
                low, safe = eta, law
            else:
                high = eta
            if 0.98 < most < 1 or low == top or high < 1.02 * low:
                break
            factor = (0.99 / max(most, 1e-12)) ** (1 / self._problem.sampler.dynamics.order)
            eta = min(eta * float(np.clip(np.nan_to_num(factor), 0.3, 3)), top)
            eta = eta if low < eta < high else math.sqrt(low * high)
        return safe

    def _cost(self, law: Law) -> float:
        return float(sum(self._referee.lengths(law)) * self._problem.sampler.gradients_per_step)


def polynomial_row(drawn: Drawn, goals: Goals, etas: Floats, size: int | None) -> tuple:
    return PolynomialRow(drawn, goals, size).entries(etas)
