"""How often an explicit chain overshoots so far that it diverges.

Rates near 1e-9 are far too small to count, so they come from a weighted ensemble: at each step the
walkers are resampled to the same number in each shell around the mode, and their weights keep the
estimate unbiased. The Gaussian increments are drawn too wide, and weighted likewise. A walker that is
thrown far out counts only if it does not come back, as it may from a wall such as exp(x).
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import Floats, VectorField
from poisson_fem.problem.findings import remembered
from poisson_fem.problem.problem import Problem, subsample
from poisson_fem.stability.linearized import linearized_modes
from poisson_fem.stability.splitting import resampled

_WALKERS = 512
_STEPS = 40
# A walker has left the ensemble at this many times the law's extent.
_FAR = 100.0
_SLOWEST_RETURN = 1e-7  # the share of its way in a dozen steps: any slower, and no run sees it again
_MOST_ROW_VISITS = 2**19
_MOST_ROWS = 512
_LARGEST_BATCH = 64
_LEVEL = 25.0


def _directions(dimension: int) -> Floats:
    directions = np.array([d for d in itertools.product((-1.0, 0.0, 1.0), repeat=dimension) if any(d)])
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


@remembered(depends_on_sampler=False, depends_on_metric=True)
def _box(problem: Problem) -> tuple[Floats, Floats]:
    return landscape_of(problem).extent(_LEVEL)


def _extent(problem: Problem, eta: float) -> Floats:
    """Half the sides of a box that holds the law, in the landscape's frame."""
    landscape, well = landscape_of(problem), linearized_modes(problem, eta)[0]
    turn = landscape.frame.dual.T @ well.axes
    deviations = np.sqrt(np.diag(turn @ well.covariance(eta) @ turn.T))
    return np.maximum(np.ptp(_box(problem), axis=0) / 2, 7 * deviations)


def safe_step(problem: Problem, usual: float) -> float:
    """A step at which no escape need be looked for: up to twice the law's extent, no step overshoots."""
    frame, extent = landscape_of(problem).frame, _extent(problem, usual / 2)
    local = (np.multiply.outer([1.0, 2.0], _directions(problem.dimension)) * extent).reshape(-1, len(extent))
    points = frame.to_user(local)
    with np.errstate(all="ignore"):
        slopes = np.linalg.norm(frame.metric.slopes(problem.mean_gradient(points)), axis=1)
        if problem.is_noisy:
            slopes += problem.gradient_noise(points, frame.axes).sum(axis=1) / slopes
        steepest = np.nan_to_num(slopes / np.linalg.norm(local, axis=1), nan=np.inf).max()
    return float(np.clip(1 / steepest, 1e-12 * usual, usual / 2))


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
    hessians = problem.mean_hessian(np.vstack([points, landscape.frame.origin, *saddles]))
    curvatures = np.linalg.eigvalsh(problem.sampler.metric.hessians(hessians))
    return float(max(0.0, -(curvatures[:, 0] + 1e-13 * curvatures[:, -1]).min()))


def onset(chance: Callable[[float], float], rate: float, low: float, guess: float, high: float) -> float:
    """The step between `low` and `high` at which the `chance` of escape reaches `rate`; `high` if none."""
    top = 0.99 * min(guess, high)
    while low >= top or chance(top) < rate:
        if top >= 0.99 * high or top > 1e9 * guess:
            return high
        low, top = max(low, top), min(4 * top, 0.99 * high)
    while top > 1.03 * low:
        middle = max(math.sqrt(low * top), top / 4)
        low, top = (middle, top) if chance(middle) < rate else (low, middle)
    return top


def escape_rate(problem: Problem, has_edge: bool, eta: float) -> float:
    """The chance per step of diverging, or of crossing the loss's edge, to within a factor of about ten."""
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
    middle = weights @ frame.to_local(points)

    def advance(points: Floats) -> tuple[Floats, Floats]:
        """Where walkers are heading, and how far out that is."""
        ahead = points + problem.sampler.dynamics.move(eta, points, 0.0, mean_gradient)
        radii = np.linalg.norm((frame.to_local(ahead) - middle) / extent, axis=1)
        return ahead, np.where(np.isnan(problem.mean_loss(ahead)), np.nan, radii) if has_edge else radii

    def diverging(thrown: list[tuple[Floats, Floats]]) -> float:
        """The weight of those that do not come back, from a sample of them."""
        points, weights = map(np.concatenate, zip(*thrown, strict=True))
        if not len(points):
            return 0.0
        chosen, shares = resampled(np.log10(weights / weights.min()).astype(int), weights, 64, generator)
        points, path = points[chosen], list[Floats]()
        while len(path) < _STEPS // 2 and np.isfinite(points).any():
            points, radii = advance(points)
            path.append(radii)
        early, late = np.max(path[: (len(path) + 1) // 2], axis=0), np.max(path[len(path) // 2 :], axis=0)
        return float(weights.sum() * (shares @ ~((late < _FAR) | (late < (1 - _SLOWEST_RETURN) * early))))

    thrown = []
    with np.errstate(all="ignore"):
        for _ in range(_STEPS):
            # Walkers are sorted by where they are heading, which tells an overshoot one step sooner.
            radii = advance(points)[1]
            stays, leaves = (radii < _FAR) & (weights > 0), ~(radii < _FAR) & (weights > 1e-200)
            thrown.append((points[leaves], weights[leaves]))
            if not stays.any():
                return diverging(thrown[-1:])
            if (
                len(thrown) == _STEPS // 4
                and weights[leaves].sum() > 1e-3
                and (lost := diverging(thrown)) > 1e-3
            ):
                return lost / len(thrown)
            shells = np.where(radii < 1.5, 20 * radii, 30 + 2 * np.log(radii / 1.5))[stays].astype(int)
            chosen, weights = resampled(shells, weights[stays], count, generator)
            points = points[stays][chosen]
            scales = np.where(generator.random((count, 1)) < 0.5, 1.0, 2.5)
            noise = scales * generator.standard_normal((count, dimension))
            ratio = np.exp((noise**2).sum(axis=1) * (1 - 2.5**-2) / 2) / 2.5**dimension
            weights = weights * 2 / (1 + ratio)
            noise = frame.metric.to_user(noise * math.sqrt(2 * eta / problem.beta))
            points = points + problem.sampler.dynamics.move(eta, points, noise, batch_gradient)
        return diverging(thrown[_STEPS // 4 :]) / (_STEPS - _STEPS // 4)


def _gradients(problem: Problem, generator: np.random.Generator) -> tuple[VectorField, VectorField]:
    """The mean gradient and a random batch's, each times the preconditioner.

    A sample stands in for a long table, corrected to the table's gradient and Hessian at the mode.
    """
    # Without a batch, the rows would lose their control variates.
    sample = subsample(problem.changed(batch_size=1 if problem.is_noisy else None), _MOST_ROWS, generator)
    drifts = problem.sampler.metric.drifts
    origin = landscape_of(problem).frame.origin[None]
    offset = problem.mean_gradient(origin) - sample.mean_gradient(origin)
    bend = (problem.mean_hessian(origin) - sample.mean_hessian(origin))[0]

    def mean(points: Floats) -> Floats:
        return drifts(sample.mean_gradient(points) + offset + (points - origin) @ bend)

    def batch(points: Floats) -> Floats:
        # A small batch drawn with replacement, with its deviation scaled to the true batch's variance.
        size = min(problem.sampler.estimator.size, _LARGEST_BATCH)
        gradients = sample.row_gradients(points)
        chosen = np.take_along_axis(
            gradients, generator.integers(sample.rows, size=(len(points), size, 1)), axis=1
        )
        centre = gradients.mean(axis=1)
        deviation = (chosen.mean(axis=1) - centre) * math.sqrt(
            size * problem.sampler.estimator.variance_factor
        )
        return drifts(centre + offset + (points - origin) @ bend + deviation)

    return mean, batch if problem.is_noisy else mean
