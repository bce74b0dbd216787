"""Weighted walkers, copied into the shells that chains seldom reach and thinned in the others."""

import numpy as np

from poisson_fem.arrays import Floats, Integers


def resampled(
    shells: Integers, weights: Floats, count: int, generator: np.random.Generator
) -> tuple[Integers, Floats]:
    """`count` walkers, shared equally by the occupied shells, with their new weights, which sum to 1."""
    order = np.argsort(shells, kind="stable")
    chances = (weights / np.bincount(shells, weights)[shells])[order]
    chances /= chances.sum()
    places = np.searchsorted(np.cumsum(chances), (np.arange(count) + generator.random()) / count)
    places = np.minimum(places, len(order) - 1)
    weights = weights[order[places]] / chances[places]
    return order[places], weights / weights.sum()
