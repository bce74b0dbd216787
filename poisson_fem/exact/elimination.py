"""The stationary law across high barriers: a positive kernel, and elimination that never subtracts.

On a lattice finer than the Gaussian increment, the trapezoid rule turns the chain into a finite one with a
banded matrix. The algorithm of Grassmann, Taksar and Heyman gives each of its stationary masses to full
relative accuracy, however rarely the wells exchange mass.
"""

import math

import numpy as np

from poisson_fem.arrays import EPSILON, Floats, Integers
from poisson_fem.compiled import kernel
from poisson_fem.exact.collocation import Stationary
from poisson_fem.exact.lattice import Lattice
from poisson_fem.exact.step import Step
from poisson_fem.progress import report

_MOST_ENTRIES = 8e7
_MOST_OPERATIONS = 3e10
_ROWS_IN_CACHE = 16
# Smaller chances would only fill the elimination with slow subnormal numbers.
_UNDERFLOW = 1e-150


def stationary(step: Step, lattice: Lattice, cut: float, effort: float) -> Stationary | None:
    """The chain's stationary masses, or None if they take more than `effort` times the limit of work.

    Increments less likely than exp(−cut) are left out, and mass that would leave the lattice stays put.
    """
    chances = step.chances
    assert chances is not None
    count, dimension = lattice.points.shape
    if count * len(chances) > effort * _MOST_ENTRIES / 8:
        return None
    moves = np.zeros((count, len(chances), 2))
    size = max(1, 2**18 // step.distinct_rows)
    for first in range(0, count, size):
        some = slice(first, first + size)
        moves[some, :, :dimension] = step.batch_moves(lattice.points[some]) / lattice.spacing
    moves = np.clip(np.nan_to_num(moves, nan=np.inf), -1e6, 1e6)
    deviations = np.full(2, 1e-3)
    deviations[:dimension] = step.deviation / lattice.spacing

    # Points are numbered across the short side of the box first, which keeps the band narrow.
    inside = lattice.inside.reshape(len(lattice.inside), -1)
    axes = [1, 0] if inside.shape[1] > inside.shape[0] else [0, 1]
    numbers = np.full(inside.transpose(axes).shape, -1)
    numbers[inside.transpose(axes)] = np.arange(count)
    order, indices = numbers.transpose(axes)[inside], np.argwhere(numbers >= 0)
    moves = np.ascontiguousarray(moves[np.argsort(order)][..., axes])

    # A barrier is climbed by steps that reverse the drift, so the kernel reaches as far on both sides.
    reach = np.abs(moves).max(axis=1) + math.sqrt(2 * max(cut, 36)) * deviations[axes]
    reach = np.minimum(reach, numbers.shape).astype(int)
    starts = np.searchsorted(indices[:, 0], indices[:, 0] - reach[:, 0])
    ends = np.searchsorted(indices[:, 0], indices[:, 0] + reach[:, 0], side="right")
    widths = np.maximum(np.arange(count) - starts, ends - np.arange(count))
    width = int(widths.max())
    work = (widths**2.0).sum() + len(chances) * (2.0 * reach + [1, 1]).prod(axis=1).sum() * 40 / dimension**2
    if count * 2 * width > effort * _MOST_ENTRIES or work > effort * _MOST_OPERATIONS:
        return None
    report("exact law")
    band = _kernel(numbers, indices, reach, moves, chances, deviations[axes], width)
    leaks = 1 - band.sum(axis=1) / np.prod(deviations[:dimension] * math.sqrt(2 * math.pi))
    masses = _eliminate(band)
    masses /= masses.sum()
    # Nothing cancels, so the band's roundings add up like a random walk. The 8 is a margin.
    rounding = 8 * EPSILON * math.sqrt(count * width)
    return Stationary(lattice, masses[order], float(masses @ np.where(leaks > 1e-9, leaks, 0)), rounding)


@kernel()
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
                    if numbers[a, b] >= 0 and along * across[b] > _UNDERFLOW:
                        band[i, width + numbers[a, b] - i] += along * across[b]
    return band


@kernel(fastmath={"contract"}, error_model="numpy")
def _eliminate(band: Floats) -> Floats:
    """Remove the states from the last to the first, then put them back with their masses."""
    count, width = len(band), band.shape[1] // 2
    exits, spans = np.zeros(count), np.zeros(count, np.int64)
    # A few rows at a time take all their updates, so that they stay in the cache.
    for last in range(count, 0, -_ROWS_IN_CACHE):
        first = max(0, last - _ROWS_IN_CACHE)
        for k in range(min(count, last + width) - 1, max(first, 1) - 1, -1):
            if k < last:
                spans[k] = min(k, width)
                while spans[k] > 1 and band[k, width - spans[k]] == 0:
                    spans[k] -= 1
                exits[k] = max(band[k, :width].sum(), _UNDERFLOW)
            onward = band[k, width - spans[k] : width]
            for i in range(max(first, k - width), min(k, last)):
                share = band[i, width + k - i] / exits[k]
                if share > _UNDERFLOW:
                    target = band[i, width + k - spans[k] - i : width + k - i]
                    for j in range(len(onward)):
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
