"""How often an explicit chain overshoots so far that it diverges.

Rates near 1e-9 are far too small to count, so they come from a weighted ensemble: at each step the
walkers are resampled to the same number in each shell around the mode, and their weights keep the
estimate unbiased. The Gaussian increments are drawn too wide, and weighted likewise.
"""

import itertools
import math
from weakref import WeakKeyDictionary

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.expansion.terrain import landscape_of
from poisson_fem.problem.problem import Problem
from poisson_fem.validation.linearized import batch_variance_factor, linearized_modes
from poisson_fem.validation.tabulated import Field
from sgld_kernels.schemes import SCHEMES

_WALKERS = 512
_STEPS = 40
# A walker has escaped at this many times the law's extent.
_FAR = 100.0
_MOST_ROW_VISITS = 2**19
_MOST_ROWS = 512
_LARGEST_BATCH = 64
_LEVEL = 25.0

_boxes: WeakKeyDictionary[Problem, tuple[Floats, Floats]] = WeakKeyDictionary()


def _directions(dimension: int) -> Floats:
    directions = np.array([d for d in itertools.product((-1.0, 0.0, 1.0), repeat=dimension) if any(d)])
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def _box(problem: Problem) -> tuple[Floats, Floats]:
    if problem not in _boxes:
        _boxes[problem] = landscape_of(problem).extent(_LEVEL)
    return _boxes[problem]


def _extent(problem: Problem, eta: float) -> Floats:
    """Half the sides of a box that holds the law, in the landscape's frame."""
    landscape, well = landscape_of(problem), linearized_modes(problem)[0]
    turn = landscape.frame.axes.T @ well.axes
    deviations = np.sqrt(np.diag(turn @ well.covariance(eta) @ turn.T))
    return np.maximum(np.ptp(_box(problem), axis=0) / 2, 7 * deviations)


def safe_step(problem: Problem, limit: float) -> float:
    """A step up to `limit` at which no escape need be looked for."""
    frame, extent = landscape_of(problem).frame, _extent(problem, limit / 2)

    def steepest(radii: list[float]) -> float:
        """The largest of |∇F|/|x − mode| at these multiples of the extent."""
        local = (np.multiply.outer(radii, _directions(problem.dimension)) * extent).reshape(-1, len(extent))
        gradients = np.nan_to_num(problem.mean_gradient(frame.to_user(local)), nan=np.inf)
        with np.errstate(over="ignore"):
            return float((np.linalg.norm(gradients, axis=1) / np.linalg.norm(local, axis=1)).max())

    if limit * steepest([_FAR / 3, _FAR]) <= 2.001:
        return limit
    return min(limit / 2, 1 / steepest([1.0, 2.0]))


def concavity(problem: Problem) -> float:
    """Minus the lowest curvature of F where ρ lies, or 0 if F is convex there."""
    landscape = landscape_of(problem)
    count = min(4096, max(64, _MOST_ROW_VISITS // problem.rows))
    local = np.random.default_rng(0).uniform(*_box(problem), (count, problem.dimension))
    points = landscape.frame.to_user(local)
    points = points[problem.beta * problem.mean_loss(points) < landscape.minimum + _LEVEL]
    saddles = [
        mode.saddle_point
        for mode in landscape.modes
        if mode.saddle_point is not None and mode.saddle_level < _LEVEL
    ]
    curvatures = np.linalg.eigvalsh(
        problem.mean_hessian(np.vstack([points, landscape.frame.origin, *saddles]))
    )
    return float(max(0.0, -(curvatures[:, 0] + 1e-13 * curvatures[:, -1]).min()))


def onset(problem: Problem, low: float, high: float, rate: float) -> float:
    """The step between `low` and `high` at which the chance of escape reaches `rate`; `high` if none."""
    top = 0.99 * high
    if low >= top or escape_rate(problem, top) < rate:
        return high
    while top > 1.03 * low:
        middle = max(math.sqrt(low * top), top / 4)
        low, top = (middle, top) if escape_rate(problem, middle) < rate else (low, middle)
    return top


def escape_rate(problem: Problem, eta: float) -> float:
    """The chance per step of diverging, to within a factor of about ten."""
    frame, dimension = landscape_of(problem).frame, problem.dimension
    generator, extent = np.random.default_rng(0), _extent(problem, eta)
    mean_gradient, batch_gradient = _gradients(problem, generator)
    count = min(_WALKERS, max(192, _MOST_ROW_VISITS // (8 * problem.rows)))

    # Start from ρ, so that the far ends of slow valleys are in the ensemble at once.
    landscape = landscape_of(problem)
    proposals = min(8 * count, max(64, 8 * _MOST_ROW_VISITS // problem.rows))
    local = generator.uniform(*_box(problem), (proposals, dimension))
    points = np.vstack([frame.to_user(local), *(mode.point for mode in landscape.modes)])
    weights = np.nan_to_num(np.exp(landscape.minimum - problem.beta * problem.mean_loss(points)))
    weights /= weights.sum()
    lost, middle = [], weights @ frame.to_local(points)
    with np.errstate(all="ignore"):
        for _ in range(_STEPS):
            # Walkers are sorted by where they are heading, which tells an overshoot one step sooner.
            ahead = _advance(problem, eta, points, np.zeros(dimension), mean_gradient)
            radii = np.linalg.norm((frame.to_local(ahead) - middle) / extent, axis=1)
            stays = (radii < _FAR) & (weights > 0)
            lost.append(weights[~stays].sum())
            if lost[-1] > 1e-3:
                return float(lost[-1])
            shells = np.where(radii < 1.5, 20 * radii, 30 + 2 * np.log(radii / 1.5))[stays].astype(int)
            chosen, weights = _resample(shells, weights[stays], count, generator)
            points = points[stays][chosen]
            scales = np.where(generator.random((count, 1)) < 0.5, 1.0, 2.5)
            noise = scales * generator.standard_normal((count, dimension))
            ratio = np.exp((noise**2).sum(axis=1) * (1 - 2.5**-2) / 2) / 2.5**dimension
            weights = weights * 2 / (1 + ratio)
            points = _advance(problem, eta, points, math.sqrt(2 * eta / problem.beta) * noise, batch_gradient)
    return float(np.mean(lost[_STEPS // 4 :]))


def _resample(
    shells: Floats, weights: Floats, count: int, generator: np.random.Generator
) -> tuple[Floats, Floats]:
    """`count` walkers, shared equally by the occupied shells, with their new weights."""
    order = np.argsort(shells, kind="stable")
    chances = (weights / np.bincount(shells, weights)[shells])[order]
    chances /= chances.sum()
    places = np.searchsorted(np.cumsum(chances), (np.arange(count) + generator.random()) / count)
    places = np.minimum(places, len(order) - 1)
    weights = weights[order[places]] / chances[places]
    return order[places], weights / weights.sum()


def _gradients(problem: Problem, generator: np.random.Generator) -> tuple[Field, Field]:
    """The mean gradient and a random batch's.

    A sample stands in for a long table, corrected to the table's gradient and Hessian at the mode.
    """
    sample, origin = problem, landscape_of(problem).frame.origin[None]
    if problem.rows > _MOST_ROWS:
        rows = problem.table[generator.choice(problem.rows, _MOST_ROWS, replace=False)]
        sample = problem.changed(batch_size=None).with_table(rows)
    offset = problem.mean_gradient(origin) - sample.mean_gradient(origin)
    bend = (problem.mean_hessian(origin) - sample.mean_hessian(origin))[0]

    def mean(points: Floats) -> Floats:
        return sample.mean_gradient(points) + offset + (points - origin) @ bend

    def batch(points: Floats) -> Floats:
        # A small batch drawn with replacement, with its deviation scaled to the true batch's variance.
        size = min(problem.batch_size or 1, _LARGEST_BATCH)
        gradients = sample.row_gradients(points)
        chosen = np.take_along_axis(
            gradients, generator.integers(sample.rows, size=(len(points), size, 1)), axis=1
        )
        centre = gradients.mean(axis=1)
        deviation = (chosen.mean(axis=1) - centre) * math.sqrt(size * batch_variance_factor(problem))
        return centre + offset + (points - origin) @ bend + deviation

    return mean, batch if problem.is_noisy else mean


def _advance(problem: Problem, eta: float, points: Floats, noise: Floats, gradient: Field) -> Floats:
    """One step of an explicit scheme."""
    scheme = SCHEMES[problem.scheme]
    slopes: list[Floats] = []
    for row, share in zip(scheme.stages, scheme.noise, strict=True):
        pull = sum(float(a) * slope for a, slope in zip(row, slopes, strict=False))
        slopes.append(gradient(points + float(share) * noise - eta * pull))
    return points + noise - eta * sum(float(w) * s for w, s in zip(scheme.weights, slopes, strict=True))
