"""The usual shortcut, for comparison: the chain linearized at the lowest mode, against Laplace's Gaussian.

It has no error bar. It moves no parameter's mean, and it widens a standard deviation by sqrt(C_η/C_0). That
holds for the chain's coordinates, and a bounded parameter has the moments of their image.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import numpy as np

from poisson_fem.arrays import Floats, product_grid
from poisson_fem.errors import StabilityError
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.stability.linearized import Linearized, linearized_minimum
from poisson_fem.studies.advice.search import first_crossing
from poisson_fem.studies.advice.targets import BiasTargets

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(12)


def lyapunov_biases(targets: BiasTargets) -> Callable[[float], Floats]:
    """By step, as in a `Reading`. NaN at a flat or kinked mode, and for a step that overshoots the mode."""
    unknown = np.full(len(targets.labels), math.nan)
    if (mode := linearized_minimum(targets.problem)) is None:
        return lambda eta: unknown
    observables = list(targets.goals.observables.values())
    laplace = _moments(mode, observables, 0.0)

    def biases(eta: float) -> Floats:
        try:
            moments = _moments(mode, observables, eta)
        except StabilityError:
            return unknown
        with np.errstate(invalid="ignore"):
            shifts = moments - laplace
            shifts[targets.sds] = moments[targets.sds] / laplace[targets.sds] - 1
        return shifts

    return biases


def lyapunov_excess(targets: BiasTargets) -> Callable[[float], float]:
    """By step, the largest share of a tolerance."""
    biases = lyapunov_biases(targets)
    return lambda eta: float(targets.shares(biases(eta)).max())


def lyapunov_step(targets: BiasTargets) -> float | None:
    """None if there is no estimate, or it never reaches the tolerance."""
    if (mode := linearized_minimum(targets.problem)) is None:
        return None
    eta = first_crossing(excess := lyapunov_excess(targets), ceiling := 1e3 / mode.curvatures[0])
    return eta if 0 < eta < ceiling and excess(eta) > 0.99 else None


def _moments(mode: Linearized, observables: list[Observable], eta: float) -> Floats:
    """The parameters' means and standard deviations, and then the observables' means."""
    space, covariance = mode.problem.parameter_space, _covariance(mode, eta)
    centres, deviations = mode.point.copy(), np.sqrt(np.diag(covariance))
    images = space.constrain(centres + np.outer(_NODES, deviations))[:, space.bounded]
    centres[space.bounded] = _WEIGHTS @ images / _WEIGHTS.sum()
    deviations[space.bounded] = np.sqrt(_WEIGHTS @ (images - centres[space.bounded]) ** 2 / _WEIGHTS.sum())
    means = [_gaussian_mean(phi, mode.point, covariance) for phi in observables]
    return np.concatenate([centres, deviations, means])


def _covariance(mode: Linearized, eta: float) -> Floats:
    on_axes = mode.covariance(eta) if eta else np.diag(1 / (mode.problem.beta * mode.curvatures))
    return mode.axes @ on_axes @ mode.axes.T


def lyapunov_bounded_ends(problem: Problem, eta: float, ends: Floats) -> Floats:
    """The shifts of ρ's intervals `ends` (2, d), if each widens on the chain's scale as the Gaussian does."""
    space = problem.parameter_space
    if (mode := linearized_minimum(problem)) is not None:
        with suppress(StabilityError), np.errstate(invalid="ignore"):
            ratios = np.sqrt(np.diag(_covariance(mode, eta)) / np.diag(_covariance(mode, 0.0)))
            places = space.unconstrain(ends)
            return space.constrain(places + (ratios - 1) * (places - places.mean(axis=0))) - ends
    return np.full(ends.shape, math.nan)


@lru_cache(4)
def _even_normals(count: int) -> Floats:
    """Sobol's points, for a jump, which a rule of a few nodes cannot place."""
    from scipy.stats import qmc

    return qmc.MultivariateNormalQMC(np.zeros(count), seed=0).random(2**16 if count < 32 else 2**12)


def _gaussian_mean(phi: Observable, mean: Floats, covariance: Floats) -> float:
    """By Gauss and Hermite's rule on up to three parameters, and by a rule of degree three on more."""
    count = len(support := phi.support)
    if phi.jumps:
        normals = _even_normals(count)
        masses = np.ones(len(normals))
    elif count > 3:
        normals = math.sqrt(count) * np.vstack([np.eye(count), -np.eye(count)])
        masses = np.ones(2 * count)
    elif count:
        normals, masses = product_grid([_NODES] * count), product_grid([_WEIGHTS] * count).prod(axis=1)
    else:
        return 0.0  # a constant has no bias
    variances, axes = np.linalg.eigh(covariance[np.ix_(support, support)])
    points = np.tile(mean, (len(masses), 1))
    points[:, support] += normals @ (axes * np.sqrt(abs(variances)) @ axes.T)
    with np.errstate(all="ignore"):
        return float(np.average(phi.on_columns(points), weights=masses))
