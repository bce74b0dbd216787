"""The order in the cell size h that μ_k should reach at degree p, and the order that it is seen to reach.

The flux J_k holds derivatives of the earlier, discrete μ, taken cell by cell. Those of order r are off by
O(h^(p+1−r)), which passes straight into ∇μ_k. Only their mean error over a cell reaches μ_k itself, and on a
uniformly cut mesh that cancels to leading order when p + 1 − r is odd. So the orders are

    H¹: p + 1 − r        L¹ and L²: p + 1 if r = 1, and else p + 1 − r rounded up to an even number,

where r_k = max(1, m_l + r_{k−l} − 1 over l < k), and m_l is the highest derivative in the table B_l.
"""

from dataclasses import dataclass

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.expansion.indices import multi_indices
from poisson_fem.expansion.operators.tables import flux_tables
from poisson_fem.problem.problem import Problem
from poisson_fem.validation.rates import RateFit, fit_rate

MARGIN = 5.0  # by which an error must stand above its floor to be fitted

_FITTED = 3  # the finest meshes above the floor
_DRIFT = 0.05  # between the slopes of successive pairs of them, in the asymptotic range
_EXACT = 1e-8


def predicted_orders(
    problem: Problem | None, order: int, degree: int, *, is_uniform: bool = True
) -> dict[str, Floats]:
    """By norm, for k = 0..order, with NaN at 0. With no `problem` they are for a given right side."""
    derivatives = np.ones(order) if problem is None else _derivatives(problem, order)
    in_slope = np.maximum(degree + 1 - derivatives, 0)
    in_value = np.where(derivatives == 1, degree + 1, in_slope + in_slope % 2 * is_uniform)
    orders = {"L1": in_value, "L2": in_value, "H1": in_slope}
    return {norm: np.append(np.nan, each) for norm, each in orders.items()}


def _derivatives(problem: Problem, order: int) -> Floats:
    """r_1..r_order. A table that is empty, as Heun's first is, gives a μ_k that is zero and has no error."""
    dimension = problem.dimension
    alphas = multi_indices(dimension, order)
    highest = [
        max((sum(alphas[place // dimension]) for place, entry in enumerate(table) if entry), default=-np.inf)
        for table in flux_tables(dimension, order, problem.sampler.dynamics, problem.is_noisy)
    ]
    found: list[float] = []
    for k, own in enumerate(highest):
        inherited = [highest[k - 1 - j] + earlier - 1 for j, earlier in enumerate(found)]
        found.append(max([min(own + 1, 1), *inherited]))
    return np.maximum(found, 1)


@dataclass(frozen=True, eq=False)
class Sweep:
    """Relative errors as one thing varies: `values` are cell sizes, degrees or truncation levels.

    `errors[norm][i, k]` is that of μ_k in solve i, and NaN for k = 0. `floors` is laid out alike, and holds
    what rounding, truncation and the reference alone could make of it.
    """

    values: Floats
    cells: Floats
    unknowns: Floats
    errors: dict[str, Floats]
    floors: dict[str, Floats]

    def above_floor(self, norm: str) -> Flags:
        return self.errors[norm] > MARGIN * self.floors[norm]

    def fit(self, norm: str, k: int, sizes: Floats | None = None) -> RateFit:
        """The slope of the last few errors before the floor, against `sizes` or else `values`."""
        usable = self.above_floor(norm)[:, k]
        usable &= usable[::-1].cumsum()[::-1] <= _FITTED
        errors = np.where(usable, self.errors[norm][:, k], np.nan)
        return fit_rate(self.values if sizes is None else sizes, errors, least=_FITTED)

    def verdict(self, norm: str, k: int, predicted: float) -> str:
        """One of "as expected", "faster", "slower", "pre-asymptotic", "exact" and "unresolved"."""
        fit = self.fit(norm, k)
        if not fit.is_resolved:
            is_exact = self.errors[norm][:, k].min() < _EXACT and not self.above_floor(norm)[:, k].any()
            return "exact" if is_exact else "unresolved"
        verdict = fit.verdict(predicted)
        return "pre-asymptotic" if verdict != "as expected" and self._drift(fit) > _DRIFT else verdict

    def shortfall(self, norm: str, k: int, predicted: float) -> str | None:
        """How the order is missed or unresolved. Errors that fall faster at every step miss nothing."""
        fit, verdict = self.fit(norm, k), self.verdict(norm, k, predicted)
        if verdict == "unresolved":
            return f"is unresolved against {predicted:g}: too few errors stand above their floor"
        if verdict == "slower" or (verdict == "pre-asymptotic" and self._slopes(fit).min() < predicted):
            changing = ", and still changing" * (verdict != "slower")
            return f"is {round(fit.slope, 2) + 0.0:.2f} against {predicted:g}{changing}"
        return None

    def is_final(self, norm: str, k: int, predicted: float) -> bool:
        """Whether a finer mesh has nothing to add: the floor is reached, or the order is plain."""
        fit = self.fit(norm, k)
        is_plain = abs(fit.slope - predicted) < 0.1 and self._drift(fit) < 2 * _DRIFT
        return is_plain or not self.above_floor(norm)[-1, k]

    def _drift(self, fit: RateFit) -> float:
        return float(np.ptp(self._slopes(fit)))

    @staticmethod
    def _slopes(fit: RateFit) -> Floats:
        return np.diff(np.log(fit.errors[fit.used])) / np.diff(np.log(fit.sizes[fit.used]))
