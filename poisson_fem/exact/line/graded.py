"""Points on a line whose spacing varies smoothly: those where t(x) = Σ_k c Φ((x − y_k)/s_k) is whole.

The map is analytic, so the trapezoid rule in t keeps its spectral accuracy, over any range of scales.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import binom

from poisson_fem.arrays import Floats
from poisson_fem.compiled import kernel
from poisson_fem.exact.lattice import local_interpolant

# The most by which one cell is longer than the last.
GRADE = 0.07
# c, and s_k over the gap between the y_k. Where gaps grow, the sum's ripple is exp(−π²/(2c GRADE)) = 5e-16.
_CELLS_PER_TERM, _OVERLAP = 2, 3.5
_SMOOTHING = binom(24, np.arange(25)) / 2**24
_SPARE_TERMS, _PADDING = 30, 8


@dataclass(frozen=True, eq=False)
class GradedLattice:
    """Its points have t = first, first + 1, …"""

    centres: Floats
    first: float
    count: int

    @classmethod
    def covering(cls, low: float, high: float, places: Floats, spacings: Floats) -> "GradedLattice":
        """With about these spacings at these places, and growing by GRADE away from them."""
        centres = np.convolve(_marched(low, high, places, spacings), _SMOOTHING, "valid")
        first, last = _map(np.array([low, high]), centres, _OVERLAP * np.gradient(centres))[0]
        return cls(centres, first, math.ceil(last - first) + 1)

    @cached_property
    def _widths(self) -> Floats:
        return _OVERLAP * np.gradient(self.centres)

    @cached_property
    def _padded(self) -> tuple[Floats, Floats]:
        """The places and spacings, and a few more at each end."""
        indices = np.arange(-_PADDING, self.count + _PADDING)
        places = np.interp(indices, self._index(self.centres)[0], self.centres)
        for _ in range(3):
            found, slopes = self._index(places)
            places += (indices - found) / slopes
        return places, 1 / self._index(places)[1]

    @property
    def places(self) -> Floats:
        return self._padded[0][_PADDING:-_PADDING]

    @property
    def spacings(self) -> Floats:
        return self._padded[1][_PADDING:-_PADDING]

    def refined(self, masses: Floats, factor: int) -> tuple[Floats, Floats, Floats]:
        """The places, spacings and masses of `factor` points to each cell."""
        indices = np.arange((self.count - 1) * factor + 1) / factor
        places, spacings = (local_interpolant(each, indices + _PADDING) for each in self._padded)
        return places, spacings / factor, local_interpolant(masses, indices) / factor

    def density(self, masses: Floats, places: Floats) -> Floats:
        """Between the points. It is local, and so as accurate in a tail, for its size, as in the bulk."""
        indices, slopes = self._index(places)
        inside = (indices > -1e-9) & (indices < self.count - 1 + 1e-9)
        values = np.zeros(len(places))
        values[inside] = local_interpolant(masses, indices[inside]) * slopes[inside]
        return values

    def _index(self, places: Floats) -> tuple[Floats, Floats]:
        t, slopes = _map(np.ascontiguousarray(places), self.centres, self._widths)
        return t - self.first, slopes


def graded(places: Floats, spacings: Floats) -> Floats:
    """The largest spacings under these that change by at most GRADE of the distance."""
    rising = np.minimum.accumulate(spacings - GRADE * places) + GRADE * places
    falling = np.minimum.accumulate((spacings + GRADE * places)[::-1])[::-1] - GRADE * places
    return np.minimum(rising, falling)


@kernel()
def _marched(low: float, high: float, places: Floats, spacings: Floats) -> Floats:
    """The y_k, outwards from the finest place, to some way beyond both ends."""
    start = places[np.argmin(spacings)]
    centres = [start]
    for sign, end in ((-1.0, low), (1.0, high)):
        centres.reverse()
        spare = 0
        while spare < _SPARE_TERMS and len(centres) < 10_000:
            gap = 0.0
            for _ in range(2):
                middle = min(max(centres[-1] + sign * gap / 2, low), high)
                gap = _CELLS_PER_TERM * (spacings + GRADE * np.abs(places - middle)).min()
            centres.append(centres[-1] + sign * gap)
            spare += sign * (centres[-1] - end) > 0
    return np.array(centres)


@kernel()
def _map(places: Floats, centres: Floats, widths: Floats) -> tuple[Floats, Floats]:
    """t and its derivative."""
    t, slopes = np.zeros(len(places)), np.zeros(len(places))
    for i in range(len(places)):
        whole = 0
        for k in range(len(centres)):
            z = (places[i] - centres[k]) / widths[k]
            whole += z > 0
            if abs(z) < 9:
                t[i] += (-0.5 if z > 0 else 0.5) * math.erfc(abs(z) / math.sqrt(2))
                slopes[i] += math.exp(-z * z / 2) / widths[k]
        t[i] += whole
    return _CELLS_PER_TERM * t, _CELLS_PER_TERM / math.sqrt(2 * math.pi) * slopes
