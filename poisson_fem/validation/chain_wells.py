"""The wells in which chains start, each with its Laplace approximation.

Chains that all start in one well look mixed whether or not they ever leave it. So every well that could
move a mean gets some, in proportion to its mass exp(−U)·Π widths.
"""

import math
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.errors import Error, UnconfinedError
from poisson_fem.expansion.terrain import landscape_of
from poisson_fem.landscape import refusals
from poisson_fem.landscape.descent import descend, has_escaped
from poisson_fem.landscape.potential import Frame
from poisson_fem.landscape.samples import Samples
from poisson_fem.landscape.widths import frame_at
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import report

_POOL = 32  # starting points in a well
_MOST_WELLS = 64
_HIGHEST_LEVEL = 60.0
_LEAST_MASS = 1e-12
_SEARCH_VALUES = 1e5  # rows × parameters × starting points, in a search by descent
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, eq=False)
class Well:
    frame: Frame
    mass: float
    curvatures: Floats
    """Of F, along the frame's axes."""
    pool: Floats


@dataclass(frozen=True)
class PlainPotential:
    """U = βF in NumPy, for any dimension, with or without kinks."""

    problem: Problem

    @property
    def names(self) -> tuple[str, ...]:
        return self.problem.parameters

    def __call__(self, points: Floats) -> Floats:
        return self.problem.beta * self.problem.mean_loss(points)

    def derivatives(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        problem = self.problem
        return (
            self(points),
            problem.beta * problem.mean_gradient(points),
            problem.beta * problem.mean_hessian(points),
        )


_found: WeakKeyDictionary[Problem, list[Well]] = WeakKeyDictionary()


def wells_of(problem: Problem, hints: Floats) -> list[Well]:
    """Heaviest first. `hints` are tried only if the loss is undefined wherever else the search begins."""
    if problem not in _found:
        potential = PlainPotential(problem)
        with np.errstate(all="ignore"):
            minima = _minima(potential, hints)
            minima = minima[minima.values < minima.values[0] + _HIGHEST_LEVEL][:_MOST_WELLS]
            frames = [frame_at(potential, minima[[k]]) for k in range(len(minima))]
            _require_rise(potential, frames[0], minima.values[0])
            weights = np.array([np.log(frame.widths).sum() for frame in frames]) - minima.values
            masses = np.exp(weights - weights.max())
            _found[problem] = [
                Well(
                    frames[k],
                    float(masses[k] / masses.sum()),
                    (frames[k].axes * (minima.hessians[k] @ frames[k].axes)).sum(axis=0) / problem.beta,
                    _pool(potential, frames[k], minima.values[k]),
                )
                for k in np.argsort(-masses, kind="stable")
                if masses[k] > _LEAST_MASS
            ]
    return _found[problem]


def _minima(potential: PlainPotential, hints: Floats) -> Samples:
    try:
        return Samples.of(potential, np.array([mode.point for mode in landscape_of(potential.problem).modes]))
    except UnconfinedError:
        raise
    except Error:
        pass  # chains take kinks, many parameters, and a loss that is undefined where they do not go
    return _descended(potential, hints)


def _descended(potential: PlainPotential, hints: Floats) -> Samples:
    """The distinct ends of descents from points at many scales, in opposite pairs."""
    report("Searching for modes")
    problem, d = potential.problem, potential.problem.dimension
    pairs = int(np.clip(_SEARCH_VALUES / (d * (problem.rows + d)), 2, 32))
    cloud = np.random.default_rng(0).standard_normal((pairs, d)) * np.resize([1, 10, 3, 100, 0.1], (pairs, 1))
    starts = Samples.of(potential, np.vstack([problem.start, np.zeros(d), cloud, -cloud]))
    if not (starts.values < np.inf).any():
        starts = Samples.of(potential, np.vstack([hints[:pairs], np.abs(cloud), np.full(d, 0.5)]))
    if not (starts.values < np.inf).any():
        raise refusals.nowhere_defined(potential.names)
    ends = _ends(potential, starts, 1 + np.abs(starts.points).max(axis=1))
    ends = ends[np.argsort(ends.values)[: np.count_nonzero(ends.values < np.inf)]]
    if has_escaped(ends)[0]:
        raise refusals.unbounded(potential.names, ends.points[0])
    distinct = [0]
    for k in np.flatnonzero(ends.values < ends.values[0] + _HIGHEST_LEVEL)[1:]:
        along = np.array([0.05, 0.25, 0.5, 0.75])[:, None, None]
        between = ends.points[k] + along * (ends.points[distinct] - ends.points[k])
        is_below = potential(between.reshape(-1, d)).reshape(len(along), -1) < ends.values[k] + 0.1
        if not is_below.all(axis=0).any():
            distinct.append(int(k))
    return ends[distinct]


def _ends(potential: PlainPotential, starts: Samples, radii: Floats | float) -> Samples:
    return descend(potential, starts, np.eye(starts.dimension), radii, tolerance=1e-4, steps=200).ends


def is_stranded(problem: Problem, well: Well, path: Floats) -> bool:
    """Whether positions (times, d, chains) are too far from a well for its mass, and do not drain into it.

    Such chains are held in a well too high to be listed.
    """
    frame, potential = well.frame, PlainPotential(problem)
    local = frame.axes.T @ (path[..., :256] - frame.origin[:, None])
    spread = local.std(axis=(0, 2))
    if not (well.mass * local.mean(axis=(0, 2)) ** 2 > 4 * spread**2).any():
        return False
    ends = _ends(potential, Samples.of(potential, path[-1, :, :4].T), float(spread.max()))
    return bool((np.abs(frame.to_local(ends.points)) > 3 * frame.widths).any())


def _require_rise(potential: PlainPotential, frame: Frame, floor: float) -> None:
    """Far out along each axis, and along the line from zero, where separable classes lead."""
    outward = frame.origin * (frame.widths.max() / np.linalg.norm(frame.origin))  # NaN at zero
    rays = np.vstack([(frame.axes * frame.widths).T, outward])
    rays = np.vstack([rays, -rays])
    rises = potential(frame.origin + 1e8 * rays) - floor
    if (low := np.flatnonzero(rises < 10)).size:
        if rises[low[0]] < -1:
            raise refusals.unbounded(potential.names, rays[low[0]])
        raise refusals.levels_off(potential.names, rays[low[0]], max(rises[low[0]], 0))


def _pool(potential: PlainPotential, frame: Frame, floor: float) -> Floats:
    """Draws of the Laplace approximation, pulled in where the well is steeper than that, or undefined."""
    d = len(frame.origin)
    normals = np.random.default_rng(0).standard_normal((_POOL // 2, d))
    normals /= np.sqrt((normals**2).mean(axis=0))
    normals = np.stack([normals, -normals], axis=1).reshape(_POOL, d)
    ceilings = floor + (normals**2).sum(axis=1) + 1
    points, high = frame.to_user(normals * frame.widths), np.arange(_POOL)
    for _ in range(40):
        high = high[~(potential(points[high]) < ceilings[high])]
        if not len(high):
            break
        points[high] = frame.origin + 0.7 * (points[high] - frame.origin)
    return points


def place_of(problem: Problem, point: Floats) -> str:
    """A point's first few coordinates, for a message."""
    return refusals.place(problem.parameters[:6], point[:6]) + ", ..." * (len(point) > 6)


def starting_points(wells: list[Well], chains: int) -> Floats:
    """A chain's start depends on its index alone, and not on how many chains there are."""
    index = np.arange(chains)
    homes = np.searchsorted(np.cumsum([well.mass for well in wells])[:-1], index * _GOLDEN % 1)
    # A light well gets one chain as soon as there are enough for its share of the variance to show.
    main, place = wells[0].frame, 0
    for k, well in enumerate(wells[1:], 1):
        leverage = 1 + ((main.to_local(well.frame.origin) / main.widths) ** 2).sum()
        place = max(place + 1, math.ceil(0.01 / (well.mass * leverage)))
        homes[place : place + 1] = k
    return np.stack([well.pool for well in wells])[homes, index % _POOL]


def nearest_well(wells: list[Well], points: Floats) -> Integers:
    """For points (..., d, m), the well whose Gaussian, without its mass, is highest at each."""
    least, nearest = np.inf, np.zeros(points[..., 0, :].shape, np.int8)
    for k, well in enumerate(wells):
        frame = well.frame
        turn, offsets = (frame.axes / frame.widths).T, points - frame.origin[:, None]
        scaled = turn @ offsets if len(turn) > 1 else turn[0, 0] * offsets  # NumPy is slow at 1 × 1
        score = np.einsum("...dm,...dm->...m", scaled, scaled) + 2 * np.log(frame.widths).sum()
        np.maximum(nearest, (score < least) * np.int8(k), out=nearest)
        least = np.minimum(least, score)
    return nearest
