"""Whether a valley's tail is integrable.

At distance t along it the marginal density is exp(−U)/sqrt(det ∇²U across). The tail has finite mass if
t times that falls as a power of t.
"""

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.landscape import refusals
from poisson_fem.landscape.noise import is_noise
from poisson_fem.landscape.potential import Potential
from poisson_fem.landscape.samples import EPSILON, Samples

# From this many widths on, a tail is taken to go on as it is.
HORIZON = 1e12


def is_unresolved(samples: Samples) -> Flags:
    """Whether the valley is nearly as narrow as the spacing of floating-point numbers."""
    spacing = EPSILON * np.abs(samples.points)
    return np.einsum("mi,mij,mj->m", spacing, np.abs(samples.hessians), spacing) > 1e-6


def require_decay(
    potential: Potential, trail: Samples, lengths: Floats, across: Floats, floor: float
) -> None:
    """Judge by the last two decades of `trail`: points on the valley's floor, `lengths` widths out."""
    sound = ~is_noise(potential, trail, thorough=True)
    trail, lengths = trail[sound], lengths[sound]
    if len(trail) == 0 or lengths[-1] < 3 * lengths[0]:
        return
    rows = [max(int(np.searchsorted(lengths, lengths[-1] / 100)) - 1, 0), len(lengths) - 1]
    ends, lengths = trail[rows], lengths[rows]
    span, rise, level = np.log(lengths[1] / lengths[0]), np.diff(ends.values)[0], ends.values[1] - floor
    # A valley with a level floor is taken to be not much broader than it is long.
    curvatures = np.maximum(np.abs(ends.principal(across)[0]), (1e3 * lengths[:, None]) ** -2.0)
    broadening = -0.5 * np.diff(np.log(curvatures).sum(axis=1))[0]
    names, vector = potential.names, np.diff(ends.points, axis=0)[0]
    if level < -1:
        raise refusals.unbounded(names, vector)
    if level < 0.01:
        raise refusals.flat(names, vector)
    if rise < 0.01 * span:
        raise refusals.levels_off(names, vector, level)
    if rise - broadening < 1.02 * span:
        raise refusals.heavy_tail(names, vector)
