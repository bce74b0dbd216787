"""The stationary law across high barriers: a positive kernel, and elimination that never subtracts.

On a lattice finer than the Gaussian increment, the trapezoid rule turns the chain into a finite one with a
banded matrix. The algorithm of Grassmann, Taksar and Heyman gives each of its stationary masses to full
relative accuracy, however rarely the wells exchange mass.
"""

import itertools
import math

import numba
import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import report
from poisson_fem.validation.collocation import Stationary
from poisson_fem.validation.lattice import Lattice
from poisson_fem.validation.step import Step

MOST_BATCHES = 5000
_MOST_ENTRIES = 6e7
_MOST_OPERATIONS = 2e10
# In standard deviations of the increment.
_REACH = 8.5


def batch_count(problem: Problem) -> float:
    """How many different batches there are, or infinity if they are far too many to list."""
    if not problem.is_noisy or problem.batch_size is None:
        return 1
    pool = problem.rows + (problem.batch_size - 1 if problem.replace else 0)
    chosen = min(problem.batch_size, pool - problem.batch_size)
    return math.comb(pool, chosen) if chosen < 20 else math.inf


def _batches(problem: Problem) -> tuple[Integers, Floats]:
    """Every batch as the number of times that it holds each row, and its chance."""
    if not problem.is_noisy or problem.batch_size is None:
        return np.zeros((1, 1)), np.ones(1)
    choose = itertools.combinations_with_replacement if problem.replace else itertools.combinations
    batches = choose(range(problem.rows), problem.batch_size)
    counts = np.array([np.bincount(batch, minlength=problem.rows) for batch in batches])
    log_factorials = np.concatenate([[0], np.cumsum(np.log(np.arange(1, problem.batch_size + 1)))])
    logs = -log_factorials[counts].sum(axis=1)
    chances = np.exp(logs - logs.max())
    return counts.astype(float), chances / chances.sum()


def stationary(step: Step, lattice: Lattice) -> Stationary | None:
    """The chain's stationary masses, or None if that is too much work. Mass that would leave stays put."""
    counts, chances = _batches(step.problem)
    count, dimension = lattice.points.shape
    if count * len(chances) * (2 * _REACH) ** dimension * 4 > _MOST_OPERATIONS / 10:
        return None
    moves = np.zeros((count, len(chances), 2))
    size = max(1, 2**18 // step.problem.rows)
    for first in range(0, count, size):
        drift, rows = step.drift_and_rows(lattice.points[first : first + size])
        moves[first : first + size, :, :dimension] = (drift[:, None] + counts @ rows) / lattice.spacing
    deviations = np.full(2, 1e-3)
    deviations[:dimension] = step.deviation / lattice.spacing

    numbers = np.full(lattice.shape, -1)
    numbers[lattice.inside] = np.arange(count)
    numbers = numbers.reshape(len(numbers), -1)
    indices = np.argwhere(numbers >= 0)
    # A barrier is climbed by steps that reverse the drift, so the kernel reaches as far on both sides.
    moves = np.clip(np.nan_to_num(moves, nan=np.inf), -1e6, 1e6)
    reach = np.minimum(np.abs(moves).max(axis=1) + _REACH * deviations, numbers.shape).astype(int)
    starts = np.searchsorted(indices[:, 0], indices[:, 0] - reach[:, 0])
    ends = np.searchsorted(indices[:, 0], indices[:, 0] + reach[:, 0], side="right")
    width = int(max((np.arange(count) - starts).max(), (ends - np.arange(count)).max()))
    if count * 2 * width > _MOST_ENTRIES or count * width**2 > _MOST_OPERATIONS:
        return None
    report("exact law")
    band = _kernel(numbers, indices, reach, moves, chances, deviations, width)
    kept = band.sum(axis=1) / np.prod(deviations[:dimension] * math.sqrt(2 * math.pi))
    masses = _eliminate(band)
    masses /= masses.sum()
    rounding = 8 * np.finfo(float).eps * math.sqrt(count * width)
    return Stationary(
        lattice, masses, max(0.0, float(masses @ np.where(kept < 1 - 1e-9, 1 - kept, 0))), rounding
    )


@numba.njit(cache=True, nogil=True)
def _kernel(
    numbers: Integers,
    indices: Integers,
    reach: Integers,
    moves: Floats,
    chances: Floats,
    deviations: Floats,
    width: int,
) -> Floats:
    """band[i, width + j − i] is proportional to the chance of a step from point i to point j."""
    band = np.zeros((len(indices), 2 * width + 1))
    across = np.zeros(numbers.shape[1])
    for i in range(len(indices)):
        row, column = indices[i, 0], indices[i, 1]
        left, right = max(0, column - reach[i, 1]), min(numbers.shape[1], column + reach[i, 1] + 1)
        for batch in range(len(chances)):
            for b in range(left, right):
                across[b] = math.exp(-0.5 * ((b - column - moves[i, batch, 1]) / deviations[1]) ** 2)
            for a in range(max(0, row - reach[i, 0]), min(numbers.shape[0], row + reach[i, 0] + 1)):
                along = chances[batch] * math.exp(
                    -0.5 * ((a - row - moves[i, batch, 0]) / deviations[0]) ** 2
                )
                for b in range(left, right):
                    # Smaller chances would only fill the elimination with slow subnormal numbers.
                    if numbers[a, b] >= 0 and along * across[b] > 1e-100:
                        band[i, width + numbers[a, b] - i] += along * across[b]
    return band


@numba.njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def _eliminate(band: Floats) -> Floats:
    """Remove the states from the last to the first, then put them back with their masses."""
    count, width = len(band), band.shape[1] // 2
    exits = np.zeros(count)
    for k in range(count - 1, 0, -1):
        span = min(k, width)
        onward = band[k, width - span : width].copy()
        exits[k] = max(onward.sum(), 1e-100)
        for i in range(k - span, k):
            share = band[i, width + k - i] / exits[k]
            if share > 1e-100:
                target = band[i, width + k - span - i : width + k - i]
                for j in range(span):
                    target[j] += share * onward[j]
    masses = np.zeros(count)
    masses[0] = 1.0
    for k in range(1, count):
        for i in range(max(0, k - width), k):
            masses[k] += masses[i] * band[i, width + k - i] / exits[k]
        if masses[k] > 1e20:
            scale = masses[k]
            for i in range(k + 1):
                masses[i] /= scale
    return masses
