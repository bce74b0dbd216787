"""The usual shortcut, for comparison: the chain linearized at the lowest mode, against Laplace's Gaussian.

It has no error bar. It moves no parameter's mean, and it widens a standard deviation by sqrt(C_η/C_0).
"""

import math

import numpy as np

from poisson_fem.arrays import Floats, product_grid
from poisson_fem.errors import StabilityError
from poisson_fem.problem.observable import Observable
from poisson_fem.stability.linearized import Linearized, linearized_minimum
from poisson_fem.studies.advice.search import first_crossing
from poisson_fem.studies.advice.targets import BiasTargets

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(12)


def lyapunov_biases(targets: BiasTargets, eta: float) -> Floats:
    """As in a `Reading`. They are NaN at a flat or kinked mode, and for a step that overshoots the mode."""
    biases = np.full(len(targets.labels), math.nan)
    if mode := linearized_minimum(targets.problem):
        observables = list(targets.goals.observables.values())
        biases = _biases(mode, observables, eta, _moments(mode, observables, 0.0))
    return biases


def lyapunov_excess(targets: BiasTargets, etas: Floats) -> Floats:
    """The largest share of a tolerance at each step."""
    return np.array([targets.shares(lyapunov_biases(targets, eta)).max() for eta in etas])


def lyapunov_step(targets: BiasTargets) -> float | None:
    """None if there is no estimate, or it never reaches the tolerance."""
    if (mode := linearized_minimum(targets.problem)) is None:
        return None
    observables = list(targets.goals.observables.values())
    laplace = _moments(mode, observables, 0.0)

    def excess(eta: float) -> float:
        return float(targets.shares(_biases(mode, observables, eta, laplace)).max())

    eta = first_crossing(excess, ceiling := 1e3 / mode.curvatures[0])
    return eta if 0 < eta < ceiling and excess(eta) > 0.99 else None


def _biases(mode: Linearized, observables: list[Observable], eta: float, laplace: Floats) -> Floats:
    try:
        moments = _moments(mode, observables, eta)
    except StabilityError:
        return np.full(len(mode.point) + len(laplace), math.nan)
    d = len(mode.point)
    with np.errstate(invalid="ignore"):
        return np.concatenate([np.zeros(d), moments[:d] / laplace[:d] - 1, (moments - laplace)[d:]])


def _moments(mode: Linearized, observables: list[Observable], eta: float) -> Floats:
    """The standard deviations, and then the observables' means."""
    on_axes = mode.covariance(eta) if eta else np.diag(1 / (mode.problem.beta * mode.curvatures))
    covariance = mode.axes @ on_axes @ mode.axes.T
    means = [_gaussian_mean(phi, mode.point, covariance) for phi in observables]
    return np.append(np.sqrt(np.diag(covariance)), means)


def _gaussian_mean(phi: Observable, mean: Floats, covariance: Floats) -> float:
    """By Gauss and Hermite's rule on up to three parameters, and by a rule of degree three on more."""
    if (count := len(support := phi.support)) > 3:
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
