"""Every batch with its chance, and what the batches' slopes far out say of the chain's tails.

Where a step is u' ≈ a u with a random a, the law's moments exist below the α with E|a|^α = 1 (Kesten).
"""

from itertools import combinations_with_replacement
from math import comb

import numpy as np
from scipy.optimize import brentq
from scipy.special import factorial, logsumexp

from tests.gallery.truth.one_step import row_potentials

FAR = np.longdouble(1e9)


def batches(case):
    """Each batch's share of each distinct row (batches, rows), and its chance."""
    size, rows = case.batch_size, len(case.counts)
    if size is None:
        return case.shares[None], np.ones(1)
    taken = np.array(
        [np.bincount(each, minlength=rows) for each in combinations_with_replacement(range(rows), size)]
    )
    if case.replace:
        ways = case.shares**taken / factorial(taken)
    else:
        ways = np.vectorize(comb, [float])(case.counts, taken)  # SciPy's loses four digits from 20 rows on
    chances = ways.prod(axis=1)
    return taken[chances > 0] / size, chances[chances > 0] / chances.sum()


def batch_gradients(case, points, axis=0):
    """∂U along one axis at points (m, d), for each batch."""
    return row_potentials(case, points, axis, 2).terms[1] @ batches(case)[0].T


def gibbs_tail_index(case):
    """The power from which ρ's moments are infinite."""
    with np.errstate(over="ignore", invalid="ignore"):
        index = FAR * (row_potentials(case, np.array([[FAR]]), 0, 2).terms[1, 0] @ case.shares) - 1
    return float(index) if index < 1e3 else np.inf


def far_curvatures(case):
    """Each batch's U'' far out, or None where the gradient grows faster than linearly."""
    curvatures = _secants(case)
    return curvatures[1].astype(float) if (np.abs(curvatures) < FAR).all() else None


def thrown_sides(case, h):
    """For the left and the right, whether a wall opposite throws chains there, and they all come back."""
    if not h or far_curvatures(case) is not None:
        return np.zeros(2, bool)
    return (np.abs(1 - h * _secants(case)) <= 1).all(axis=1)


def _secants(case):
    points = FAR * np.array([[-1], [1]])
    with np.errstate(over="ignore", invalid="ignore"):
        return batch_gradients(case, points) / points


def tail_index(case, h):
    """The power from which the chain's moments are infinite. It is zero if there is no law.

    A gradient that grows faster than linearly has the law of the chains that have not escaped.
    """
    curvatures, chances = far_curvatures(case), batches(case)[1]
    logs = np.zeros(1) if curvatures is None else np.log(np.abs(1 - h * curvatures) + 1e-300)
    if logs.max() < 1e-6:
        return gibbs_tail_index(case)

    def growth(power):
        return logsumexp(power * logs, b=chances)

    return 0.0 if growth(1e-3) >= 0 else brentq(growth, 1e-3, 1e10)
