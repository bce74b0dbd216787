"""Shelves, such as a wide component, onto which a long step lifts chains far oftener than ρ has them there.

Walkers that start on one linger. The way there leads through the tail of the chain's own law, which is taken
to be Gaussian: splitting gains nothing where one step forgets the last. Lengths are in the run's own standard
deviations, along the axes of the main well.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Floats

_NEAREST, _FURTHEST = 3.5, 8.0  # a run meets what is nearer, and the Gaussian's mass further out is 1e-15
_MOST_AXES, _PROBES, _WALKERS = 8, 16, 1024
_PROBE_TIMES, _WALK_TIMES = 3, 12  # after which a quadratic well leaves 5% of the way, and none
_LINGERING = 0.75  # of the way is left on a shelf, and under half in an exponential tail
_LEAST_KURTOSIS = 2.7  # below it, as with two wells, a Gaussian overstates the tail


class Shelves(NamedTuple):
    """`walked` takes points through so many steps. Each axis relaxes in one of `times`."""

    walked: Callable[[Floats, int], Floats]
    positions: Floats
    times: Floats

    def arrivals(self, spare_steps: float) -> tuple[Floats, Floats]:
        """Where chains are once they have strayed onto a shelf, and the rates of that per step."""
        d = len(self.times)
        landings, rates = [np.empty((0, d))], [np.empty(0)]
        for way in self._lingering(spare_steps):
            time = max(self.times @ abs(way), 1.0)
            radii, gap = np.linspace(_NEAREST, _FURTHEST, _WALKERS, retstep=True)
            starts = np.resize(self.positions, (_WALKERS, d)) * (1 - abs(way)) + np.outer(radii, way)
            ends = self.walked(starts, round(_WALK_TIMES * time))
            # At r, a Gaussian chain's tail is renewed r² times in a relaxation time, or at every step.
            flux = gap * np.exp(-(radii**2) / 2) / np.sqrt(2 * np.pi) * np.minimum(radii**2 / time, 1)
            is_out = (ends @ way > _NEAREST + 1) & np.isfinite(ends).all(axis=1)
            landings.append(ends[is_out])
            rates.append(flux[is_out])
        return np.concatenate(landings), np.concatenate(rates)

    def _lingering(self, spare_steps: float) -> Floats:
        """The directions of shelves, among the quickest axes."""
        axes = np.argsort(self.times)[:_MOST_AXES]
        lengths = np.ceil(_PROBE_TIMES * self.times[axes])
        is_tried = 2 * _PROBES * lengths * np.arange(1, len(axes) + 1) <= spare_steps
        own = self.positions[:, axes]
        is_tried &= (own**4).mean(axis=0) > _LEAST_KURTOSIS * (own**2).mean(axis=0) ** 2
        ways = np.vstack([sign * np.eye(len(self.times))[axes[is_tried]] for sign in (1, -1)])
        if not len(ways):
            return ways
        ends = self.walked(_FURTHEST * ways.repeat(_PROBES, axis=0), int(lengths[is_tried].max()))
        along = np.einsum("wpd,wd->wp", ends.reshape(len(ways), _PROBES, -1), ways)
        return ways[np.median(along, axis=1) > _LINGERING * _FURTHEST]
