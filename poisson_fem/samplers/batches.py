"""Every different batch with its chance, which is multinomial or hypergeometric."""

import itertools
import math

import numpy as np
from scipy.special import softmax

from poisson_fem.arrays import Floats, Integers

_NEVER = 1e-60


def listed(copies: Integers, size: int, most: int, *, replace: bool) -> tuple[Floats, Floats] | None:
    # A large batch without replacement is known by the rows that it leaves out.
    drawn, kinds = size if replace else min(size, int(copies.sum()) - size), len(copies)
    ranges = np.minimum(drawn, drawn if replace else copies) + np.ones(kinds, int)
    if kinds <= 4 and np.prod(ranges[order := np.argsort(copies)][:-1], dtype=float) < 1e5:
        counts = np.zeros((np.prod(ranges[order[:-1]]), kinds), int)
        counts[:, order[:-1]] = np.indices(ranges[order[:-1]].tolist()).reshape(kinds - 1, -1).T
        counts[:, order[-1]] = drawn - counts.sum(axis=1)
        counts = counts[counts.min(axis=1) >= 0]
    elif min(drawn, kinds - 1) <= 20 and math.comb(kinds + drawn - 1, drawn) <= most:
        batches = itertools.combinations_with_replacement(range(kinds), drawn)
        counts = np.array([np.bincount(batch, minlength=kinds) for batch in batches])
    else:
        return None
    counts = counts if replace else counts[(counts <= copies).all(axis=1)]
    logs = np.zeros(len(counts))
    for taken, whole in zip(counts.T, copies, strict=True):
        # By the ratios of neighbours: the logarithms of a long table's factorials would cost five digits.
        before = np.arange(taken.min(), taken.max())
        ratios = (whole - before * (not replace)) / (before + 1) * (drawn / copies.sum())
        logs += np.append(0, np.cumsum(np.log(ratios)))[taken - taken.min()]
    chances = softmax(logs)
    counts, chances = counts[chances > _NEVER], chances[chances > _NEVER]
    shares = (counts if drawn == size else copies - counts) / size
    return (shares, chances) if len(chances) <= most else None
