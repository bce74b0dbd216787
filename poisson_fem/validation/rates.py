"""Observed orders: the slope of log error against log size, from the points that stand above their floor."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from poisson_fem.arrays import Flags, Floats


@dataclass(frozen=True, eq=False)
class RateFit:
    """error ≈ constant × size^slope. With too few points the slope and constant are NaN."""

    sizes: Floats
    errors: Floats
    floors: Floats
    used: Flags
    slope: float
    constant: float

    @property
    def is_resolved(self) -> bool:
        return not np.isnan(self.slope)

    def verdict(self, expected: float, tolerance: float = 0.2) -> str:
        """One of "unresolved", "as expected", "faster" and "slower". Falling like 1/n is a slope of −1."""
        if not self.is_resolved:
            return "unresolved"
        if abs(self.slope - expected) <= tolerance:
            return "as expected"
        return "faster" if (self.slope > expected) == (expected >= 0) else "slower"

    def __call__(self, sizes: Any) -> Floats:
        """The fitted line."""
        return self.constant * np.asarray(sizes, float) ** self.slope

    def __str__(self) -> str:
        points = f"{self.used.sum()} of {len(self.used)} points"
        return f"{self.slope:.2f} ({points})" if self.is_resolved else f"unresolved ({points})"


def fit_rate(sizes: Any, errors: Any, floors: Any = 0.0, margin: float = 10.0, least: int = 3) -> RateFit:
    """Fit |errors| against `sizes`, leaving out those that are not above `margin` times their floor.

    A floor is what noise or discretization alone could make of an error: one number, or one for each point.
    An error that is NaN is left out too. Fewer than `least` different sizes leave the rate unresolved.
    """
    sizes, errors = np.asarray(sizes, float), np.abs(errors, dtype=float)
    floors = np.broadcast_to(np.abs(floors, dtype=float), sizes.shape)
    used = np.isfinite(errors) & (errors > margin * floors)
    if len(np.unique(sizes[used])) < max(least, 2):
        return RateFit(sizes, errors, floors, used, np.nan, np.nan)
    slope, intercept = np.polyfit(np.log(sizes[used]), np.log(errors[used]), 1)
    return RateFit(sizes, errors, floors, used, float(slope), float(np.exp(intercept)))
