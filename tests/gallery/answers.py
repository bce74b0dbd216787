"""Answers for the gallery that share no code and no method with the solver, in the user's units.

Each is computed on ever finer domains, quadratures and bases until two agree. Its accuracy is twice their
difference, plus what rounding to double precision in the user's coordinates costs.
"""

from dataclasses import dataclass

import numpy as np

from tests.gallery.line import solve_on_a_line
from tests.gallery.plane import solve_in_a_plane
from tests.gallery.terms import Jet

EPSILON = np.finfo(float).eps
# By dimension: the method, its resolutions, and the relative L¹(ρ) difference that is close enough.
METHODS = {
    1: (solve_on_a_line, [(32, 75), (48, 85), (80, 90), (128, 95), (200, 100)], 1e-12),
    2: (solve_in_a_plane, [(20, 72), (26, 86), (34, 104), (45, 130)], 1e-9),
}


@dataclass(frozen=True)
class Answer:
    """∫φ μ_k dρ for each formula, and μ_k (order + 1, m) on a quadrature for ρ. Accuracies are absolute."""

    coefficients: dict
    accuracy: dict
    points: np.ndarray
    weights: np.ndarray
    mu: np.ndarray
    mu_accuracy: np.ndarray


def answer(case):
    method, resolutions, goal = METHODS[case.dimension]
    points, weights, mu, _ = method(case, np.empty((0, case.dimension)), *resolutions[0])
    for resolution in resolutions[1:]:
        earlier, (some, masses, fields) = _means(case, points, weights, mu), _bulk(points, weights, mu)
        points, weights, mu, again = method(case, some, *resolution)
        differences = np.abs(again - fields) @ masses
        if (differences <= goal * (np.abs(mu) @ weights)).all():
            break
    means, sizes = _means(case, points, weights, mu), _means(case, points, weights, mu, np.abs)
    # A point in the user's coordinates is off by this share of the length over which μ_k varies.
    blur = EPSILON * np.abs(case.shift).max() / case.scales.min() * 4 * np.sqrt(case.beta)
    # In two dimensions the sums are in double precision, and each order loses some of it.
    rounding = 4 * EPSILON * (4 if case.dimension == 2 else 1) ** np.arange(2, case.order + 3)
    to_eta = (case.gain / (case.beta * np.longdouble(case.scales[0]) ** 2)) ** np.arange(case.order + 1)
    mu_accuracy = (2 * differences + (rounding + blur) * (np.abs(mu) @ weights)) * to_eta
    mu_accuracy[0] = 0
    accuracy = (2 * np.abs(means - earlier) + rounding * sizes) * to_eta
    points, weights, mu = _bulk(points, weights, mu)
    return Answer(
        coefficients=dict(zip(case.observables, (means * to_eta).astype(float), strict=True)),
        accuracy=dict(zip(case.observables, accuracy.astype(float), strict=True)),
        points=case.to_user(points).astype(float),
        weights=weights.astype(float),
        mu=(mu * to_eta[:, None]).astype(float),
        mu_accuracy=mu_accuracy.astype(float),
    )


def _means(case, points, weights, mu, outer=np.positive):
    """∫ outer(φ μ_k) dρ, for each observable and each k."""
    coordinates = [Jet(column[None]) for column in points.T]
    values = np.array([function(*coordinates).terms for function in case.functions])
    return (outer(values * mu) * weights).sum(axis=-1)


def _bulk(points, weights, mu):
    """Leave out the points that add nothing to any ∫|μ_k| dρ."""
    shares = np.abs(mu) * weights
    kept = (shares > 1e-20 * shares.sum(axis=1, keepdims=True)).any(axis=0) & (weights > 1e-30)
    return points[kept], weights[kept], mu[:, kept]
