"""Whether the places where U is undefined are walled off from the mass."""

import numpy as np

from poisson_fem.landscape import refusals
from poisson_fem.landscape.noise import NOISE
from poisson_fem.landscape.potential import Frame, Potential
from poisson_fem.landscape.samples import Samples, distances

MOST_PAIRS = 8


def require_defined(potential: Potential, seen: Samples, frame: Frame, ceiling: float) -> None:
    """Bisect between undefined points and their nearest neighbours under the ceiling, to find a wall."""
    bad, low = seen.points[seen.values == np.inf], seen.points[seen.values < ceiling]
    if len(bad) == 0:
        return
    low = low[:: len(low) // 500 + 1]
    apart = distances(frame, bad, low)
    rows = np.argsort(apart.min(axis=1), kind="stable")[:MOST_PAIRS]
    outer, inner = bad[rows], low[apart[rows].argmin(axis=1)]
    # One bad point by itself, such as 0 in sin(x)/x, does no harm.
    confirmed = np.zeros(len(rows), bool)
    for _ in range(24):
        middle = (inner + outer) / 2
        values = np.where(Samples.of(potential, middle).values == NOISE, NOISE, potential(middle))
        defined = np.isfinite(values)
        inner, outer = np.where(defined[:, None], middle, inner), np.where(defined[:, None], outer, middle)
        unwalled = ~(defined & (values >= ceiling))
        inner, outer, confirmed = inner[unwalled], outer[unwalled], (confirmed | ~defined)[unwalled]
        if len(inner) == 0:
            return
    if confirmed.any():
        raise refusals.undefined(potential.coordinates, outer[confirmed][0])
