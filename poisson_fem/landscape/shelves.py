"""Places that the diffusion is slow to leave, though they may have neither mass nor a minimum.

−L is similar to −Δ + |∇U|²/4 − ΔU/2. Across a valley, the last term only offsets the energy of confinement.
So a stretch of its floor drains at about the rate |∇U|²/4 + Σ max(−curvature, 0), whatever its level.
"""

from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.landscape.noise import NOISE, Guarded
from poisson_fem.landscape.samples import Samples
from poisson_fem.samplers.metric import Metric

_MOST_POINTS = 300
_NEWTON_STEPS = 6
# A mode of rate λ needs a stretch of π/(2√λ) or more. Within these multiples of 1/√λ from its middle, U
# falls by under _FALL, since its slope is under 2√λ.
_STRIDES = np.array([0.05, 0.2, 0.7])
_FALL = 2.0


class Shelves(NamedTuple):
    points: Floats
    levels: Floats
    rates: Floats


def find_shelves(
    potential: Guarded, seen: Samples, floor: float, level: float, rate: float, metric: Metric
) -> Shelves:
    """Points above `level` that drain more slowly than `rate`, on the valleys' floors near those `seen`."""
    axes, here = metric.to_user(np.eye(seen.dimension)).T, seen[seen.values < NOISE]
    found, rates = seen[:0], np.empty(0)
    for _ in range(_NEWTON_STEPS):
        here = here[(here.values > floor + level) & (here.values < NOISE)]
        curvatures, slopes, directions = here.principal(axes)
        is_stiff, shares = curvatures > rate, slopes**2 / 4 + np.maximum(-curvatures, 0.0)
        # Where every direction is stiff there is a well, or the way down to one.
        is_hopeful = ~is_stiff[:, 0] & (np.where(is_stiff, 0.0, shares).sum(axis=1) < 4 * rate)
        is_slow = is_hopeful & (shares.sum(axis=1) < rate)
        found, rates = found + here[is_slow], np.append(rates, shares.sum(axis=1)[is_slow])
        moves = np.where(is_stiff, -slopes / curvatures, 0.0)
        rows = np.flatnonzero(is_hopeful & ((shares * is_stiff).sum(axis=1) > rate / 100))
        rows = rows[:: len(rows) // _MOST_POINTS + 1]
        here = Samples.of(potential, (here.points + np.einsum("mdr,mr->md", directions, moves))[rows])
    rows = np.argsort(found.values, kind="stable")[:: len(found) // _MOST_POINTS + 1]
    found, rates = found[rows], rates[rows]
    if len(found):
        strides = np.concatenate([_STRIDES, -_STRIDES])[:, None, None, None] / np.sqrt(rate)
        around = found.points + strides * found.principal(axes)[2].transpose(2, 0, 1)
        lowest = np.fmin.reduce(potential(around.reshape(-1, seen.dimension)).reshape(-1, len(found)))
        is_long = (lowest > found.values - _FALL) & ~potential.is_noise(found)
        found, rates = found[is_long], rates[is_long]
    return Shelves(found.points, found.values - floor, rates)
