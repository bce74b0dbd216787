"""The order in the cell size h that μ_k should reach at degree p, and the order that it is seen to reach.

The flux J_k holds derivatives of order r = k − 1 of the discrete μ_1, taken cell by cell. Their error is
O(h^(p+1−r)), and passes straight into ∇μ_k. Only its mean over a cell reaches μ_k itself, and on a uniformly
cut mesh that mean cancels to leading order when p + 1 − r is odd. So

    H¹: min(p, p + 1 − r)        L¹ and L²: p + 1 for r ≤ 1, else p + 1 − r rounded up to an even number.
"""

from dataclasses import dataclass

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.validation.rates import RateFit, fit_rate

MARGIN = 5.0  # by which an error must stand above its floor to be fitted

_FITTED = 3  # the finest meshes above the floor
_DRIFT = 0.05  # between the slopes of successive pairs of them, in the asymptotic range
_EXACT = 1e-8


def predicted_order(norm: str, k: int, degree: int, scheme: str = "euler") -> int:
    # Heun's μ_1 is zero, so its first inexact term is μ_2.
    derivatives = k - (2 if scheme == "heun" else 1)
    if derivatives <= 1:
        return degree + (norm != "H1")
    order = max(degree + 1 - derivatives, 0)
    return order if norm == "H1" else order + order % 2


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
        usable = np.logical_and.accumulate(self.above_floor(norm)[:, k])
        usable[: max(usable.sum() - _FITTED, 0)] = False
        errors = np.where(usable, self.errors[norm][:, k], np.nan)
        return fit_rate(self.values if sizes is None else sizes, errors, least=_FITTED)

    def verdict(self, norm: str, k: int, predicted: float) -> str:
        """One of "as expected", "faster", "slower", "pre-asymptotic", "exact" and "unresolved"."""
        fit = self.fit(norm, k)
        if not fit.is_resolved:
            return "exact" if (self.errors[norm][:, k] < _EXACT).all() else "unresolved"
        verdict = fit.verdict(predicted)
        return "pre-asymptotic" if verdict != "as expected" and self._drift(fit) > _DRIFT else verdict

    def is_final(self, norm: str, k: int, predicted: float) -> bool:
        """Whether a finer mesh has nothing to add: the floor is reached, or the order is plain."""
        fit = self.fit(norm, k)
        is_plain = abs(fit.slope - predicted) < 0.1 and self._drift(fit) < 2 * _DRIFT
        return is_plain or not self.above_floor(norm)[:, k].all()

    @staticmethod
    def _drift(fit: RateFit) -> float:
        return float(np.ptp(np.diff(np.log(fit.errors[fit.used])) / np.diff(np.log(fit.sizes[fit.used]))))
