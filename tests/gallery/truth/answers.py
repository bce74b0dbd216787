"""Answers for the gallery that share no code and no method with the solver, in the user's units.

Each is computed on ever finer domains, quadratures and bases until two agree. Its accuracy is twice their
difference, plus what rounding to double precision in the user's coordinates costs.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tests.gallery.truth.line import solve_on_a_line
from tests.gallery.truth.plane import solve_in_a_plane

EPSILON = np.finfo(float).eps
# By dimension: the method, its resolutions, and the relative L¹(ρ) difference that is close enough.
METHODS = {
    1: (solve_on_a_line, [(32, 75), (48, 85), (80, 90), (128, 95), (200, 100)], 1e-12),
    2: (solve_in_a_plane, [(20, 72), (26, 86), (34, 104), (45, 130)], 1e-9),
}


SAMPLES = 20_000


class Truth(NamedTuple):
    """Numbers and their absolute accuracy."""

    value: Any
    doubt: Any

    @classmethod
    def between(cls, coarse, fine, rounding):
        return cls(fine, 2 * np.abs(fine - coarse) + rounding * np.abs(fine))

    @classmethod
    def joined(cls, truths):
        return cls(
            *(np.concatenate([np.atleast_1d(part) for part in each]) for each in zip(*truths, strict=True))
        )

    def at(self, index):
        return Truth(self.value[index], self.doubt[index])

    def less(self, other):
        return Truth(self.value - other.value, self.doubt + other.doubt)


@dataclass(frozen=True)
class Answer:
    """∫φ μ_k dρ and ∫|φ μ_k| dρ by observable and k, and μ_k (order + 1, m) on a quadrature for ρ.

    The μ_k of a sum are known only if its lines are independent, and their quadrature is then random.
    """

    coefficients: Truth
    sizes: np.ndarray
    points: np.ndarray | None = None
    weights: np.ndarray | None = None
    mu: np.ndarray | None = None
    mu_accuracy: np.ndarray | None = None


def answer(case):
    if case.terms:
        return _of_a_sum(case)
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
    blur = EPSILON * np.abs(case.shift).max() / case.scales.min() * 4 / _shortest_length(case)
    # In two dimensions the sums are in double precision, and each order loses some of it.
    rounding = 4 * EPSILON * (4 if case.dimension == 2 else 1) ** np.arange(2, case.order + 3)
    to_eta = (case.gain / (case.beta * np.longdouble(case.scales[0]) ** 2)) ** np.arange(case.order + 1)
    mu_accuracy = (2 * differences + (rounding + blur) * (np.abs(mu) @ weights)) * to_eta
    mu_accuracy[0] = 0
    accuracy = (2 * np.abs(means - earlier) + rounding * sizes) * to_eta
    points, weights, mu = _bulk(points, weights, mu)
    return Answer(
        coefficients=Truth((means * to_eta).astype(float), accuracy.astype(float)),
        sizes=(sizes * to_eta).astype(float),
        points=case.to_user(points).astype(float),
        weights=weights.astype(float),
        mu=(mu * to_eta[:, None]).astype(float),
        mu_accuracy=mu_accuracy.astype(float),
    )


def product_points(masses, weights):
    """Indices into each line's nodes, and their weights, for an integral over all the lines.

    One line keeps all its nodes. More are sampled, with chances that favour the tails and narrow features.
    """
    if len(masses) == 1:
        return [np.arange(len(masses[0]))], weights[0]
    rng, picks, product = np.random.default_rng(0), [], 1 / SAMPLES
    for mass, weight in zip(masses, weights, strict=True):
        chances = np.abs(mass) ** 0.4 / (np.abs(mass) ** 0.4).sum()
        picks.append(rng.choice(len(mass), SAMPLES, p=chances))
        product = product * (weight / np.maximum(chances, 1e-300))[picks[-1]]
    return picks, product


def _of_a_sum(case):
    """The law of independent lines is a product, and so is its series."""
    lines = [answer(line) for line in case.terms]
    known = Truth.joined(each.coefficients for each in lines), np.concatenate([each.sizes for each in lines])
    if not case.is_product:
        return Answer(*known)

    def times(first, second):
        return np.array([sum(first[j] * second[k - j] for j in range(k + 1)) for k in range(case.order + 1)])

    picks, weights = product_points(*[[each.weights for each in lines]] * 2)
    pairs = list(zip(lines, picks, strict=True))
    points = np.column_stack([each.points[pick] for each, pick in pairs]) / case.scales
    mu = reduce(times, [each.mu[:, pick] for each, pick in pairs])
    norms = [np.abs(each.mu) @ each.weights for each in lines]
    loose = reduce(times, [norm + each.mu_accuracy for norm, each in zip(norms, lines, strict=True)])
    blur = EPSILON * (
        16 + np.abs(case.shift).max() / case.scales.min() * 4 / min(map(_shortest_length, case.terms))
    )
    return Answer(*known, case.to_user(points), weights, mu, loose * (1 + blur) - reduce(times, norms))


def _shortest_length(case):
    return min([case.beta**-0.5, *(width for _, width in case.features)])


def _means(case, points, weights, mu, outer=np.positive):
    """∫ outer(φ μ_k) dρ, for each observable and each k."""
    return (outer(case.observed(points)[:, None] * mu) * weights).sum(axis=-1)


def _bulk(points, weights, mu):
    """Leave out the points that add nothing to any ∫|μ_k| dρ."""
    shares = np.abs(mu) * weights
    kept = (shares > 1e-20 * shares.sum(axis=1, keepdims=True)).any(axis=0) & (weights > 1e-30)
    return points[kept], weights[kept], mu[:, kept]
