"""Whether a valley's tail is integrable.

At distance t along it the marginal density is exp(−U)/sqrt(det ∇²U across). The tail has finite mass if
t times that falls as a power of t.
"""

import numpy as np

from poisson_fem.arrays import EPSILON, Flags, Floats
from poisson_fem.landscape import refusals
from poisson_fem.landscape.noise import Guarded
from poisson_fem.landscape.samples import Samples

# From this many widths on, a tail is taken to go on as it is.
HORIZON = 1e12


def is_unresolved(samples: Samples) -> Flags:
    """Whether the valley is nearly as narrow as the spacing of floating-point numbers."""
    spacing = EPSILON * np.abs(samples.points)
    return np.einsum("mi,mij,mj->m", spacing, np.abs(samples.hessians), spacing) > 1e-6


def require_decay(potential: Guarded, trail: Samples, lengths: Floats, across: Floats, floor: float) -> None:
    """Judge by the last two decades of `trail`: points on the valley's floor, `lengths` widths out."""
    sound = ~potential.is_noise(trail)
    trail, lengths = trail[sound], lengths[sound]
    if len(trail) == 0 or lengths[-1] < 3 * lengths[0]:
        return
    rows = [max(int(np.searchsorted(lengths, lengths[-1] / 100)) - 1, 0), len(lengths) - 1]
    ends, lengths = trail[rows], lengths[rows]
    span, rise, level = np.log(lengths[1] / lengths[0]), np.diff(ends.values)[0], ends.values[1] - floor
    # A valley with a level floor is taken to be not much broader than it is long.
    curvatures = np.maximum(np.abs(ends.principal(across)[0]), (1e3 * lengths[:, None]) ** -2.0)
    broadening = -0.5 * np.diff(np.log(curvatures).sum(axis=1))[0]
    coordinates, vector = potential.coordinates, np.diff(ends.points, axis=0)[0]
    if level < -1:
        raise refusals.unbounded(coordinates, vector)
    if level < 0.01:
        raise refusals.flat(coordinates, vector)
    if rise < 0.01 * span:
        raise refusals.levels_off(coordinates, vector, level)
    if rise - broadening < 1.02 * span:
        raise refusals.heavy_tail(coordinates, vector)


def require_rising(
    potential: Guarded, floors: Samples, tangents: Floats, lengths: Floats, floor: float
) -> None:
    """Judge by two points, where noise ends a valley too soon for its last decades to be all tail.

    A likelihood that levels off loses its slope. A prior keeps t·U′ above 1, or U′ itself growing.
    """
    slopes = (floors.gradients * tangents).sum(axis=1)
    # Terms that grow exponentially have slopes as large as themselves, and so have their errors.
    errors = potential.rounding(floors.points) * np.linalg.norm(tangents, axis=1)
    is_steep = slopes[1] * lengths[1] > 1.02 and slopes[1] > slopes[0] / 2
    if not (is_steep or floors.values[1] > floors.values[0] + 1 or slopes[1] > max(slopes[0], errors[1])):
        raise refusals.levels_off_into_noise(
            potential.coordinates, floors.points[1], floors.values[1] - floor
        )
