"""Starts at many scales for the descents of a search, and which of their ends are distinct wells."""

from collections.abc import Callable

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.landscape import refusals
from poisson_fem.landscape.noise import NOISE, Guarded
from poisson_fem.landscape.potential import Frame, Potential
from poisson_fem.landscape.samples import Samples
from poisson_fem.landscape.search.descent import Descent, descend

RiseBound = Callable[[Floats, Floats], Floats]  # from a point and moves, the least by which U rises

_SCALES = (1, 10, 3, 100, 0.1)


def first_seeds(
    potential: Guarded, starts: Floats, pairs: int, spare: Floats, *, one_will_do: bool
) -> Samples:
    """`starts`, zero and opposite `pairs` of points. `spare` ones serve if U is undefined at those."""
    d = potential.coordinates.dimension
    cloud = scattered(d, pairs, np.random.default_rng(0))
    usual = np.vstack([starts, np.zeros(d), cloud])
    lowest = [usual[np.nan_to_num(potential(usual), nan=np.inf).argmin()]] if one_will_do else []
    for points in (
        *([each] for each in lowest),
        [usual],
        [spare[:pairs], np.abs(cloud[:pairs]), np.full(d, 0.5)],
    ):
        seeds = Samples.of(potential, np.vstack(points))
        if len(seeds := seeds[sound(potential, seeds)]):
            return seeds
    raise refusals.nowhere_defined(potential.coordinates)


def scattered(dimension: int, pairs: int, random: np.random.Generator) -> Floats:
    cloud = random.standard_normal((pairs, dimension)) * np.resize(_SCALES, (pairs, 1))
    return np.vstack([cloud, -cloud])


def highest_level(dimension: int) -> float:
    """Of a well that may hold mass. Among many dimensions, a wider well makes up for much height."""
    return 60.0 + 2 * max(dimension - 3, 0)


def drain(potential: Potential, seeds: Samples, radius: float) -> Descent:
    """Far enough down to tell which well each seed belongs to."""
    return descend(potential, seeds, np.eye(seeds.dimension), radius, tolerance=1e-4, steps=200)


def sound(potential: Guarded, samples: Samples) -> Flags:
    return ~potential.is_noise(samples) & (samples.values < NOISE)


def distinct(potential: Potential, ends: Samples, slack: float = 0.0) -> Samples:
    """Ends, lowest first, that no straight path joins to a lower one without a climb."""
    kept, along = [0], np.array([0.05, 0.25, 0.5, 0.75])[:, None, None]
    for k in np.flatnonzero(ends.values < ends.values[0] + highest_level(ends.dimension) + slack)[1:]:
        between = ends.points[k] + along * (ends.points[kept] - ends.points[k])
        heights = potential(between.reshape(-1, ends.dimension)).reshape(len(along), -1)
        if not (heights < ends.values[k] + 0.1).all(axis=0).any():
            kept.append(int(k))
    return ends[kept]


def require_rise(potential: Potential, frame: Frame, floor: float, bound: RiseBound | None) -> None:
    """Far out along each axis and coordinate, and along the line from zero, where separable classes lead."""
    outward = frame.origin * (frame.widths.max() / np.linalg.norm(frame.origin))  # NaN at zero
    basis = frame.axes * frame.widths
    rays = np.vstack([basis.T, outward, np.diag(np.linalg.norm(basis, axis=1))])
    rays = np.vstack([rays, -rays])
    if bound and not len(rays := rays[~(bound(frame.origin, 1e8 * rays) > 1e3) & ~np.isnan(rays[:, 0])]):
        return
    rises = potential(frame.origin + 1e8 * rays) - floor
    if (low := np.flatnonzero(rises < 10)).size:
        if rises[low[0]] < -1:
            raise refusals.unbounded(potential.coordinates, rays[low[0]])
        raise refusals.levels_off(potential.coordinates, rays[low[0]], max(rises[low[0]], 0))
