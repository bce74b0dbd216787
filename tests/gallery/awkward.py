"""Losses that a smooth, well-scaled picture gets wrong. Each returns a `Draw`, as those in `families` do."""

import numpy as np

from tests.gallery.families import Draw, between, labels, noise, spread
from tests.gallery.terms import (
    cos,
    exp,
    log,
    log_beta_binomial,
    log_rising,
    logaddexp,
    logcosh,
    softplus,
    sqrt,
)


def rare_events(rng, rows):
    """A handful of events in thousands of rows."""
    kind, total = rng.choice(["logistic", "poisson"]), int(spread(rng, 300, 10_000))
    events, prior = int(rng.integers(1, 7)), 1 / (total * spread(rng, 2, 10) ** 2)
    link, size = (softplus, 1) if kind == "logistic" else (exp, rng.integers(1, 4))

    def loss(u, z):
        return link(u) - u * z["p"] + u**2 * prior / 2

    return Draw(kind, loss, {"p": np.array([0.0, size])}, float(total), np.array([total - events, events]))


def _one_odd_row(rng, most):
    """Three rows that repeat, and a last that stands once."""
    return np.append(rng.integers(1, 4, 3) * int(spread(rng, 3, most / 6)), 1)


def outlier(rng, rows):
    kind, counts = rng.choice(["linear", "huber", "rippled"]), _one_odd_row(rng, 2000)
    total, frequency = float(counts.sum()), between(rng, 1, 3)
    far = rng.choice([-1, 1]) * round(spread(rng, 0.5, 5) * total**0.5, 1)
    columns = {"p": np.append(noise(rng, 3, spread(rng, 0.05, 1)), far)}
    loss, beta = {
        "linear": (lambda u, z: (u - z["p"]) ** 2 / 2, total),
        "huber": (lambda u, z: sqrt((u - z["p"]) ** 2 / 25 + 1) * 25, total),
        "rippled": (lambda u, z: (u - z["p"]) ** 2 / 2 + cos(u * frequency) * 0.3, spread(rng, 1, 30)),
    }[kind]
    return Draw(kind, loss, columns, beta, counts)


def leverage(rng, rows):
    """One row is far more curved than the rest, which gives the chain's law a power tail."""
    kind, counts = rng.choice(["linear", "logcosh", "logistic"]), _one_odd_row(rng, 1000)
    total, prior = float(counts.sum()), spread(rng, 0.1, 2)
    covariate = np.append(np.round(rng.uniform(0.3, 1.5, 3), 2), spread(rng, 4, 30))
    if kind == "logistic":
        columns = {"p": covariate, "q": np.append([1, -1], labels(rng, np.zeros(2)))}

        def fit(u, z):
            return softplus(-u * z["p"] * z["q"]) + u**2 * (prior / total) / 2

        return Draw(kind, fit, columns, total, counts, ((0.0, 3 / covariate[-1]),))
    loss, beta = {
        "linear": (lambda u, z: (u * z["p"] - z["q"]) ** 2 / 2, spread(rng, 1, total)),
        "logcosh": (
            lambda u, z: (u**2 / 2 + logcosh(u) * 0.3) * z["p"] ** 2 + u * z["q"],
            spread(rng, 1, 10),
        ),
    }[kind]
    return Draw(kind, loss, {"p": covariate, "q": noise(rng, 4, spread(rng, 0.05, 1))}, beta, counts)


def heavy_tails(rng, rows):
    kind, columns = rng.choice(["student", "exponential", "weak prior", "wide"]), {"p": noise(rng, rows, 0.4)}
    freedom, prior = spread(rng, 4, 15), 1 / spread(rng, 100, 3000)
    width, odds = spread(rng, 5, 100), between(rng, 5, 40)
    loss = {
        "student": lambda u, z: log((u - z["p"]) ** 2 / freedom + 1) * ((freedom + 1) / 2),
        "exponential": lambda u, z: logcosh(u - z["p"]),
        "weak prior": lambda u, z: logcosh(u - z["p"]) + u**2 * prior / 2,
        "wide": lambda u, z: -logaddexp(-((u / width) ** 2) / 2 - odds, -((u - z["p"]) ** 2) / 2),
    }[kind]
    # The wide component takes over within a fraction of the narrow one's width.
    handover = (2 * odds) ** 0.5
    edges = ((-handover, 1.0), (handover, 1.0)) if kind == "wide" else ()
    return Draw(kind, loss, columns, 1.0, features=((0.0, 2.0), *edges))


def kinks(rng, rows, narrowest=0.005):
    """The smooth forms that the manual recommends."""
    kind, width = rng.choice(["sqrt", "logcosh", "hinge"]), spread(rng, narrowest, 0.3)
    weight, beta = spread(rng, 0.3, 2), spread(rng, 0.5, 4)
    if kind == "hinge":
        covariate = np.round(rng.uniform(0.4, 2, 3) * rng.choice([-1, 1], 3), 2)

        def margin(u, z):
            return softplus((1 - u * z["p"]) / width) * width + u**2 * weight / 4

        features = tuple((1 / each, width / abs(each)) for each in covariate)
        return Draw(kind, margin, {"p": covariate}, beta, rng.multinomial(rows, [1 / 3] * 3) + 1, features)
    corner = {"sqrt": lambda u: sqrt(u**2 + width**2), "logcosh": lambda u: logcosh(u / width) * width}[kind]
    columns = {"p": between(rng, -1, 1) + noise(rng, rows, 0.7)}
    return Draw(
        kind, lambda u, z: (u - z["p"]) ** 2 / 2 + corner(u) * weight, columns, beta, None, ((0.0, width),)
    )


def spikes(rng, rows, narrowest=0.002):
    """A narrow well, ridge or component, or a smooth loss whose observables are narrow."""
    kind, width = rng.choice(["well", "ridge", "component", "observable"]), spread(rng, narrowest, 0.15)
    centre, depth = between(rng, -2, 2), spread(rng, 0.1, 3)

    def loss(u, z):
        bowl, spike = (u - z["p"]) ** 2 / 2, -(((u - centre) / width) ** 2) / 2
        if kind == "observable":
            return bowl + logcosh(u) * depth
        if kind == "component":
            return -logaddexp(-bowl, spike + (depth - 2))
        return bowl + exp(spike) * (depth if kind == "ridge" else -depth)

    return Draw(kind, loss, {"p": noise(rng, rows, 0.5)}, 1.0, None, ((centre, width),))


def _counts(rng, rows):
    """A likelihood of (log mean or log odds, log dispersion, z), and its data."""
    kind = rng.choice(["negative binomial", "beta-binomial"])
    if kind == "negative binomial":

        def negative_binomial(mean, size, z):
            odds = mean - size
            return log_rising(size, z["p"]) - softplus(-odds) * z["p"] - exp(size) * softplus(odds)

        return kind, negative_binomial, {"p": np.minimum(rng.negative_binomial(2, 0.45, rows), 9) * 1.0}

    def beta_binomial(odds, size, z):
        return log_beta_binomial(size - softplus(-odds), size - softplus(odds), z["p"], z["q"])

    trials = rng.integers(3, 9, rows)
    hits = rng.binomial(trials, rng.beta(2, 3, rows))
    return kind, beta_binomial, {"p": hits * 1.0, "q": (trials - hits) * 1.0}


def counts_on_a_line(rng, rows):
    """The dispersion is unknown. Far out, each lgamma is huge and their difference is not."""
    (kind, likelihood, columns), counts = _counts(rng, rows), rng.integers(1, 6, rows)
    location, prior = between(rng, -0.5, 1), 1 / (counts.sum() * spread(rng, 0.7, 3) ** 2)

    def loss(u, z):
        return u**2 * prior / 2 - likelihood(u * 0 + location, u, z)

    return Draw(kind, loss, columns, float(counts.sum()), counts)


def counts_in_a_plane(rng, rows):
    (kind, likelihood, columns), counts = _counts(rng, rows), rng.integers(2, 8, rows)
    prior = 1 / (counts.sum() * spread(rng, 0.5, 2) ** 2)

    def loss(u, v, z):
        return (u**2 + v**2) * prior / 2 - likelihood(u, v, z)

    return Draw(kind, loss, columns, float(counts.sum()), counts)


def leverage_in_a_plane(rng, rows):
    counts = _one_odd_row(rng, 300)
    covariate = np.append(noise(rng, 3, 0.3) + np.arange(-1, 2), spread(rng, 4, 20))

    def loss(u, v, z):
        return (u + v * z["p"] - z["q"]) ** 2 / 2

    return Draw("linear", loss, {"p": covariate, "q": noise(rng, 4, 1)}, float(counts.sum()), counts)
