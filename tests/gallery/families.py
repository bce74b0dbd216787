"""Random losses in their own coordinates, where the mass lies within a few units of the origin.

Each takes a generator and a number of rows, and returns the fields of a `Draw`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tests.gallery.terms import cos, exp, log, logaddexp, softplus


class Draw(NamedTuple):
    kind: str  # "linear" promises that every row's gradient is
    loss: Callable  # of (u, [v,] z)
    columns: dict
    beta: float
    counts: np.ndarray | None = None  # how often each row stands in the table
    features: tuple = ()  # (centre, width) of what a uniform grid would miss


def between(rng, low, high):
    return round(float(rng.uniform(low, high)), 3)


def spread(rng, low, high):
    """Uniform in the logarithm."""
    return round(float(np.exp(rng.uniform(np.log(low), np.log(high)))), 3)


def noise(rng, rows, size):
    return np.round(size * rng.standard_normal(rows), 2)


def labels(rng, predictor):
    return np.where(rng.random(len(predictor)) < 1 / (1 + np.exp(-predictor)), 1.0, -1.0)


def wells_on_a_line(rng, rows):
    kind = rng.choice(["double", "deep", "triple", "quartic"])
    beta = spread(rng, 30, 200) if kind == "deep" else spread(rng, 1, 20)
    tilt, gap = between(rng, -2, 2) / (beta + 4), between(rng, 0.9, 1.3)
    shape = {
        "triple": lambda u: u**2 * (u**2 - gap**2) ** 2 / 2,
        "quartic": lambda u: u**4 / 4,
    }.get(kind, lambda u: (u**2 - gap**2) ** 2 / 4)
    push = noise(rng, rows, spread(rng, 0.5, 2) / beta**0.5)
    columns = {"p": push - np.round(push.mean(), 3), "q": noise(rng, rows, 0.5 / beta**0.5)}
    return kind, lambda u, z: shape(u) + u * tilt + u * z["p"] + u**2 * z["q"] / 2, columns, beta


def ripples_on_a_line(rng, rows):
    frequency, height, phase = between(rng, 1.5, 7), between(rng, 0.1, 1), between(rng, 0, 6)
    columns = {"p": noise(rng, rows, 0.7), "q": phase + noise(rng, rows, 0.4)}

    def loss(u, z):
        return (u - z["p"]) ** 2 / 2 + cos(u * frequency + z["q"]) * height

    return "cosine", loss, columns, spread(rng, 0.5, 5)


def regression_on_a_line(rng, rows):
    kind = rng.choice(["linear", "logistic", "poisson", "robust"])
    covariate, truth, prior = noise(rng, rows, 1), between(rng, -1, 1), spread(rng, 0.03, 0.5)
    response, misfit = {
        "linear": (truth * covariate + noise(rng, rows, 1), lambda t, w: (t - w) ** 2 / 2),
        "logistic": (labels(rng, 2 * truth * covariate), lambda t, w: softplus(-t * w)),
        "poisson": (rng.poisson(np.exp(truth * covariate / 2)), lambda t, w: exp(t / 2) - t * w / 2),
        "robust": (truth * covariate + rng.standard_t(2, rows), lambda t, w: log((t - w) ** 2 / 3 + 1) * 2),
    }[kind]
    columns = {"p": covariate, "q": np.round(response, 2)}
    return (
        kind,
        lambda u, z: misfit(u * z["p"], z["q"]) + u**2 * prior / 2,
        columns,
        rows * spread(rng, 1, 10),
    )


def mixture_on_a_line(rng, rows):
    centre, narrow, odds = between(rng, 0.8, 2.5), between(rng, 0.4, 1), between(rng, -1, 1)
    if rng.random() < 0.5:
        columns = {"p": np.round(centre * rng.choice([-1, 1], rows) / 2 + noise(rng, rows, 0.7), 2)}

        def fit(u, z):
            return -logaddexp(-((u - z["p"]) ** 2) / 2 + odds, -((u + z["p"]) ** 2) / 2) + u**2 / 20

        return "labels", fit, columns, float(rows)

    def density(u, z):
        near, far = (u - z["p"] - centre) / narrow, u - z["p"] + centre
        return -logaddexp(-(near**2) / 2 + odds, -(far**2) / 2)

    return "gaussians", density, {"p": noise(rng, rows, 0.3)}, spread(rng, 1, 4)


def wells_in_a_plane(rng, rows):
    kind = rng.choice(["double", "four", "curved", "quartic"])
    tilt, coupling, beta = between(rng, -0.15, 0.15), between(rng, 0.1, 0.6), spread(rng, 2, 20)
    shape = {
        "double": lambda u, v: (u**2 - 1) ** 2 / 4 + (v - u * coupling) ** 2 / 2,
        "four": lambda u, v: (u**2 - 1) ** 2 / 4 + (v**2 - 0.7) ** 2 / 4 + u * v * coupling / 4,
        "curved": lambda u, v: u**4 / 8 + u**2 / 4 + (v - u**2 * coupling / 2) ** 2 / 2,
        "quartic": lambda u, v: (u**2 + v**2 - coupling) ** 2 / 4 + u * v / 5,
    }[kind]
    columns = {name: noise(rng, rows, size) for name, size in (("p", 0.4), ("q", 0.4), ("r", 0.15))}
    return (
        kind,
        lambda u, v, z: shape(u, v) + u * (z["p"] + tilt) + v * z["q"] + u * v * z["r"],
        columns,
        beta,
    )


def ripples_in_a_plane(rng, rows):
    across, up, phase = between(rng, 1.5, 2.6), between(rng, 1, 2.2), between(rng, 0, 6)
    height, slant = between(rng, 0.15, 0.6), between(rng, -0.5, 0.5)

    def loss(u, v, z):
        bowl = ((u - z["p"]) ** 2 + (v - z["q"]) ** 2) / 2 + (u**2 + v**2) ** 2 / 12
        return bowl + (cos(u * across + v * slant + z["r"]) + cos(v * up + phase)) * height

    columns = {name: noise(rng, rows, 0.4) for name in "pqr"}
    return "cosine", loss, columns, spread(rng, 2, 6)


def regression_in_a_plane(rng, rows):
    kind = rng.choice(["linear", "logistic", "poisson", "robust"])
    covariate, prior = noise(rng, rows, 1) + between(rng, -0.5, 0.5), spread(rng, 0.15, 1)
    predictor = between(rng, -0.5, 0.5) + between(rng, -1, 1) * covariate
    response, misfit = {
        "linear": (predictor + noise(rng, rows, 1), lambda t, w: (t - w) ** 2 / 2),
        "logistic": (labels(rng, predictor), lambda t, w: softplus(-t * w)),
        "poisson": (rng.poisson(np.exp(predictor / 2)), lambda t, w: exp(t / 2) - t * w / 2),
        "robust": (predictor + rng.standard_t(4, rows), lambda t, w: log((t - w) ** 2 / 9 + 1) * 5),
    }[kind]
    columns = {"p": np.round(covariate, 2), "q": np.round(response, 2)}

    def loss(u, v, z):
        return misfit(u + v * z["p"], z["q"]) + (u**2 + v**2) * prior / 2

    return kind, loss, columns, rows * spread(rng, 1.5, 15)


def mixture_in_a_plane(rng, rows):
    odds, prior = between(rng, -0.5, 0.5), spread(rng, 0.04, 0.12)
    if rng.random() < 0.5:
        columns = {"p": np.round(between(rng, 1, 2.2) * rng.choice([-1, 1], rows) + noise(rng, rows, 0.7), 2)}

        def fit(u, v, z):
            likelihood = logaddexp(-((u - z["p"]) ** 2) / 6 + odds, -((v - z["p"]) ** 2) / 6)
            return -likelihood + (u**2 + v**2) ** 2 * prior / 2

        return "labels", fit, columns, rows * spread(rng, 1, 3)
    centre, slant = between(rng, 1.1, 1.5), between(rng, -0.4, 0.4)

    def density(u, v, z):
        first = (u - z["p"] - centre) ** 2 + (v - z["q"] - slant) ** 2
        second = (u - z["p"] + centre) ** 2 + (v - z["q"] + slant) ** 2
        return -logaddexp(-first / 2 + odds, -second / 2) + (u**2 + v**2) ** 2 * prior

    return "gaussians", density, {name: noise(rng, rows, 0.3) for name in "pq"}, spread(rng, 4, 12)
