"""Keeping away from values of U that rounding has destroyed.

Far from the mass, terms such as lgamma(k + r) − lgamma(r) cancel to noise that can be hugely negative. A
value is noise if the bound on its rounding error passes 0.01 + |U|/1000.
"""

from collections.abc import Callable

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.landscape.potential import Potential
from poisson_fem.landscape.samples import Samples

# Stands for a value that is noise: too high to matter, yet not undefined.
NOISE = 1e150
# The wall stands at this many times the allowed error, so that whatever stops at it is seen to be noise.
_WALL = 4.0


class Guarded:
    """A potential with a bound on its `rounding` error.

    The bound costs more than U, and most losses never need it. So it is taken where `is_noise` asks, and
    only once that has found some (`is_wary`) is every value checked, and noise walled off as NOISE.
    """

    def __init__(
        self, potential: Potential, rounding: Callable[[Floats], Floats], is_wary: bool = False
    ) -> None:
        self.coordinates, self.rounding, self.is_wary = potential.coordinates, rounding, is_wary
        self._potential = potential

    @property
    def relative_error(self) -> float:
        return getattr(self._potential, "relative_error", 0.0)

    def __call__(self, points: Floats) -> Floats:
        values = self._potential(points)
        return np.where(self._excess(points, values) > _WALL, NOISE, values) if self.is_wary else values

    def derivatives(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        values, gradients, hessians = self._potential.derivatives(points)
        if self.is_wary or not np.isfinite(hessians).all():
            # Of a moderate value made of huge terms, the curvature is the first to overflow.
            lost = (np.abs(values) + np.abs(gradients).sum(axis=1) < 1e30) & np.isnan(hessians).any(
                axis=(1, 2)
            )
            if self.is_wary:
                lost |= self._excess(points, values) > _WALL
            values[lost], gradients[lost], hessians[lost] = NOISE, 0.0, 0.0
        return values, gradients, hessians

    def is_noise(self, samples: Samples) -> Flags:
        return self.is_noise_at(samples.points, samples.values)

    def is_noise_at(self, points: Floats, values: Floats) -> Flags:
        if len(points) == 0:
            return np.zeros(0, bool)
        noisy = self._excess(points, values) > 1
        self.is_wary |= bool(noisy.any())
        return noisy | (values == NOISE)

    def _excess(self, points: Floats, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.rounding(points) / (0.01 + 1e-3 * np.abs(values))
