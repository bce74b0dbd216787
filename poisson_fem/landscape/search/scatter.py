"""The search where there is no survey, as when U has kinks: descents from points at many scales."""

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.landscape import refusals
from poisson_fem.landscape.noise import NOISE, Guarded
from poisson_fem.landscape.potential import Frame, Potential
from poisson_fem.landscape.samples import Samples
from poisson_fem.landscape.search.descent import Descent, descend, has_escaped

_SCALES = (1, 10, 3, 100, 0.1)


def scattered_minima(potential: Guarded, starts: Floats, pairs: int, spare: Floats) -> Samples:
    """The distinct ends of descents from the `first_seeds`, lowest first."""
    seeds = first_seeds(potential, starts, pairs, spare)
    radii, was_wary = 1 + np.abs(seeds.points).max(axis=1), potential.is_wary
    ends = _sound(potential, drain(potential, seeds, radii).ends)
    if potential.is_wary and not was_wary:
        ends = _sound(potential, drain(potential, seeds, radii).ends)
    if len(ends) == 0:
        raise refusals.rounded_away(potential.coordinates, seeds.lowest(1).points[0])
    ends = ends.lowest(len(ends))
    if has_escaped(ends)[0]:
        raise refusals.unbounded(potential.coordinates, ends.points[0])
    ends = distinct(potential, ends)
    return distinct(potential, _confirmed(potential, ends)) if len(ends) > 1 else ends


def first_seeds(potential: Guarded, starts: Floats, pairs: int, spare: Floats) -> Samples:
    """`starts`, zero and opposite `pairs` of points. `spare` ones serve if U is undefined at those."""
    d = potential.coordinates.dimension
    cloud = scattered(d, pairs, np.random.default_rng(0))
    for points in ([starts, np.zeros(d), cloud], [spare[:pairs], np.abs(cloud[:pairs]), np.full(d, 0.5)]):
        if len(seeds := _sound(potential, Samples.of(potential, np.vstack(points)))):
            return seeds
    raise refusals.nowhere_defined(potential.coordinates)


def scattered(dimension: int, pairs: int, random: np.random.Generator) -> Floats:
    cloud = random.standard_normal((pairs, dimension)) * np.resize(_SCALES, (pairs, 1))
    return np.vstack([cloud, -cloud])


def highest_level(dimension: int) -> float:
    """Of a well that may hold mass. Among many dimensions, a wider well makes up for much height."""
    return 60.0 + 2 * max(dimension - 3, 0)


def drain(
    potential: Potential, seeds: Samples, radii: Floats | float, basis: Floats | None = None
) -> Descent:
    """Far enough down to tell which well each seed belongs to."""
    basis = np.eye(seeds.dimension) if basis is None else basis
    return descend(potential, seeds, basis, radii, tolerance=1e-4, steps=200)


def sound(potential: Guarded, samples: Samples) -> Flags:
    return ~potential.is_noise(samples) & (samples.values < NOISE)


def _sound(potential: Guarded, samples: Samples) -> Samples:
    return samples[sound(potential, samples)]


def _confirmed(potential: Guarded, ends: Samples) -> Samples:
    """In a funnel's neck, huge curvatures stall a descent. It goes on in each coordinate's own unit."""
    curvatures = np.abs(np.diagonal(ends.hessians, axis1=1, axis2=2))
    units = np.where(curvatures > 0, curvatures**-0.5, 1.0)
    ends, settled, _ = drain(potential, ends, 1.0, units[:, None, :] * np.eye(ends.dimension))
    settled[ends.values.argmin()] = True
    return ends[settled].lowest(len(ends))


def distinct(potential: Potential, ends: Samples, slack: float = 0.0) -> Samples:
    """Ends, lowest first, that no straight path joins to a lower one without a climb."""
    kept, along = [0], np.array([0.05, 0.25, 0.5, 0.75])[:, None, None]
    for k in np.flatnonzero(ends.values < ends.values[0] + highest_level(ends.dimension) + slack)[1:]:
        between = ends.points[k] + along * (ends.points[kept] - ends.points[k])
        heights = potential(between.reshape(-1, ends.dimension)).reshape(len(along), -1)
        if not (heights < ends.values[k] + 0.1).all(axis=0).any():
            kept.append(int(k))
    return ends[kept]


def require_rise(potential: Potential, frame: Frame, floor: float) -> None:
    """Far out along each axis and coordinate, and along the line from zero, where separable classes lead."""
    outward = frame.origin * (frame.widths.max() / np.linalg.norm(frame.origin))  # NaN at zero
    basis = frame.axes * frame.widths
    rays = np.vstack([basis.T, outward, np.diag(np.linalg.norm(basis, axis=1))])
    rays = np.vstack([rays, -rays])
    rises = potential(frame.origin + 1e8 * rays) - floor
    if (low := np.flatnonzero(rises < 10)).size:
        if rises[low[0]] < -1:
            raise refusals.unbounded(potential.coordinates, rays[low[0]])
        raise refusals.levels_off(potential.coordinates, rays[low[0]], max(rises[low[0]], 0))
