"""The law of u' = u − h g(u) + sqrt(2h) ξ on a periodic grid, by its Fourier coefficients.

With a = −k² + ikg for a batch's gradient g, the masses π_u satisfy Σ_u π_u exp(−iku) E[expm1(ha)/h] = 0
for each frequency k. That holds its digits as h → 0, and its powers of h give the law's series.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from math import factorial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lu_factor, lu_solve
from scipy.optimize import brentq

from tests.many_gallery.case import ORDER

NEGLIGIBLE = 1e-10
MOST_NODES = 500


class Law(NamedTuple):
    """`masses` has one row, or one for each power of h."""

    nodes: np.ndarray
    masses: np.ndarray


@dataclass(eq=False)
class Line:
    """`gradients(u)` has a row for each batch, whose chances are `chances`. The mode is within ±10."""

    gradients: Callable
    chances: np.ndarray
    _laws: dict = field(default_factory=dict)

    def slope(self, u):
        return self.chances @ self.gradients(np.atleast_1d(u))

    @cached_property
    def mode(self):
        return brentq(lambda u: self.slope(u)[0], -10, 10)

    @cached_property
    def curvature(self):
        return np.diff(self.slope(self.mode + np.array([-1e-5, 1e-5])))[0] / 2e-5

    @cached_property
    def noise(self):
        return self.chances @ self.gradients(np.array([self.mode]))[:, 0] ** 2

    def extent(self, cuts):
        """Where U − min U reaches the first cut on the left, and the second on the right."""
        distances, ends = np.geomspace(0.01, 200, 2000), []
        for sign, cut in zip((-1, 1), cuts, strict=True):
            rise = np.cumsum(sign * self.slope(self.mode + sign * distances) * np.gradient(distances))
            ends.append(self.mode + sign * np.interp(cut, rise, distances))
        return ends

    @cached_property
    def safe_step(self):
        """Up to this h, no likely batch throws the mode far, or moves another point away from it."""
        cut = 45 if len(self.chances) == 1 else 120  # batches carry it further up
        u = np.linspace(*self.extent([cut, cut]), 400)
        slopes, kicks = (self.gradients(each)[self.chances > 1e-6] for each in (u, np.array([self.mode])))
        return 1.5 / max(((slopes - kicks) / (u - self.mode)).max(), np.abs(kicks).max())

    def laws(self, h):
        """On three grids, each finer and wider than the last. With h = 0, they hold the series."""
        if h not in self._laws:
            cuts, count = np.full(2, 28.0 if h else 34.0), 65
            while True:
                law = self._solved(h, *self.extent(cuts), count)
                is_rough = np.abs(np.fft.rfft(law.masses[0])[-4:]).max() > NEGLIGIBLE
                is_short = np.abs(law.masses[0, [0, -1]]) > NEGLIGIBLE
                if count > MOST_NODES or not (is_rough or is_short.any()):
                    break
                cuts, count = cuts * 1.5 ** (is_short & ~is_rough), round(1.25 * count) | 1
            others = (
                self._solved(h, *self.extent(cuts * by), round(by**2 * count) | 1) for by in (1.08, 1.16)
            )
            self._laws[h] = law, *others
        return self._laws[h]

    def _solved(self, h, low, high, count):
        nodes = np.linspace(low, high, count, endpoint=False)
        k = 2 * np.pi * np.arange(1, count // 2 + 1)[:, None] / (high - low)
        rates, waves = -(k**2) + 1j * k * self.gradients(nodes)[:, None], np.exp(-1j * k * nodes)

        def equations(factors, total):
            rows = waves * np.tensordot(self.chances, factors, 1) / k**2
            return np.vstack([np.full(count, total), rows.real, rows.imag])

        factors = lu_factor(equations(np.expm1(h * rates) / h if h else rates, 1.0))
        masses, later = [lu_solve(factors, np.eye(count)[0])], []
        for power in () if h else range(2, ORDER + 2):
            later.append(equations(rates**power / factorial(power), 0.0))
            masses.append(-lu_solve(factors, sum(a @ b for a, b in zip(later, masses[::-1], strict=True))))
        return Law(nodes, np.array(masses))


def quantiles(laws, weights, levels):
    """Of Σ weight·u for independent u, from the product of their characteristic functions."""
    used = [(law, weight) for law, weight in zip(laws, weights, strict=True) if weight]
    spans = np.array([abs(weight) * np.ptp(law.nodes) for law, weight in used])
    centre = sum(weight * law.masses[0] @ law.nodes for law, weight in used)
    period = 2 * np.linalg.norm(spans)
    highest = min(np.pi * (len(law.nodes) - 1) / span for (law, _), span in zip(used, spans, strict=True))
    k = np.arange(2 * np.pi / period, highest, 2 * np.pi / period)
    transform = np.ones(len(k), complex)
    for law, weight in used:
        is_alive = np.abs(transform) > 1e-15
        transform[is_alive] *= np.exp(1j * weight * np.outer(k[is_alive], law.nodes)) @ law.masses[0]

    def shortfall(x, level):
        waves = (transform * np.exp(-1j * k * x)).imag / k
        return 0.5 + (x - centre - 2 * waves.sum()) / period - level

    ends = centre - period / 2, centre + period / 2
    return [brentq(shortfall, *ends, args=(level,), xtol=1e-14 * period) for level in levels]
