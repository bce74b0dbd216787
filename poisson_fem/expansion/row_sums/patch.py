"""A polynomial interpolant on a box, in Newton's form on Leja points.

    g(y) = Σ_α surplus_α Π_i N_{α_i}(y_i),      N_k(t) = Π_{j<k} (t − t_j)/(t_k − t_j)

Leja points crowd to the ends as Chebyshev points do, but each set extends the last, and |N_k| ≤ 1. So terms
can be added where they are needed, no value is wasted, and a surplus bounds what its term contributes.
"""

from functools import cache
from math import prod

import numpy as np

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.expansion.jets.machine import sum_newton
from sgld_kernels.threads import map_threaded

HIGHEST_DEGREE = 80
_PRODUCTS_OF_PIECE = 2 * 10**8


class Patch:
    def __init__(self, low: Floats, high: Floats, outputs: int) -> None:
        self.low, self.high = low, high
        self._centre, self._radius = (low + high) / 2, (high - low) / 2
        self.indices = np.empty((0, len(low)), np.int64)
        self.surpluses = np.empty((0, outputs))

    def holds(self, points: Floats) -> Flags:
        inside = np.ones(len(points), bool)
        for axis, low, high in zip(points.T, self.low, self.high, strict=True):
            inside &= (low <= axis) & (axis <= high)
        return inside

    def nodes(self, indices: Integers) -> Floats:
        return self._centre + self._radius * _leja()[0][indices]

    def missing(self, significant: Flags) -> Integers:
        """The terms that would leave two more degrees beyond each significant one.

        One degree is not enough, since a symmetry can make every other surplus small.
        """
        dimension = len(self.low)
        wanted = np.zeros(self.indices.max(axis=0, initial=1) + 3, bool)
        wanted[(0,) * dimension] = wanted[tuple(self.indices[significant].T)] = True
        for _ in range(2):
            wanted = np.any([wanted, *(np.roll(wanted, 1, axis) for axis in range(dimension))], axis=0)
        for axis in range(dimension):
            wanted = np.flip(np.logical_or.accumulate(np.flip(wanted, axis), axis), axis)
        wanted[tuple(self.indices.T)] = False
        return np.argwhere(wanted)

    def extend(self, indices: Integers, values: Floats) -> None:
        """Add terms, given the values at their nodes. No earlier surplus changes."""
        nodes, _, newton = _leja()
        residuals = values - self._sum(nodes[indices])
        # A term vanishes at the nodes of all others of its total degree or less.
        degrees = indices.sum(axis=1)
        for degree in np.unique(degrees)[:-1]:
            now, later = degrees == degree, degrees > degree
            basis = prod(newton[np.ix_(axis[now], axis[later])] for axis in indices.T)
            residuals[:, later] -= residuals[:, now] @ basis
        self.indices = np.concatenate([self.indices, indices])
        self.surpluses = np.concatenate([self.surpluses, residuals.T])
        self._pack()

    def __call__(self, points: Floats) -> Floats:
        """Shape (outputs, m)."""
        size = 1 + _PRODUCTS_OF_PIECE // self.surpluses.size
        pieces = np.array_split((points - self._centre) / self._radius, 1 + len(points) // size)
        return np.hstack(map_threaded(self._sum, pieces))

    def _pack(self) -> None:
        """Sort the terms into lines along the last axis, for the kernel."""
        order = np.lexsort(self.indices.T[::-1])
        indices, size = self.indices[order], self.indices.max() + 1
        firsts = np.flatnonzero(indices[:, -1] == 0)
        lines = np.zeros((len(firsts), 4), np.int64)
        for axis in range(1, len(self.low)):
            lines[:, axis - 1] = axis * size + indices[firsts, -1 - axis]
        lines[:, 2], lines[:, 3] = firsts, np.diff(firsts, append=len(indices))
        weights = np.zeros((len(indices), len(self.surpluses.T) + len(self.surpluses.T) % 2))
        weights[:, : len(self.surpluses.T)] = self.surpluses[order]
        self._packed = lines, weights, _leja()[0][:size], _leja()[1]

    def _sum(self, points: Floats) -> Floats:
        terms, outputs = self.surpluses.shape
        values = np.zeros((outputs + outputs % 2, len(points)))
        if terms:
            sum_newton(*self._packed, np.ascontiguousarray(points), values)
        return values[:outputs]


@cache
def _leja() -> tuple[Floats, Floats, Floats]:
    """Each t_k, where N_k is largest; the factors in N_{k+1} = N_k (t − t_k) factor_k; and N_k(t_j)."""
    candidates = np.append(0.1, np.cos(np.linspace(0, np.pi, 4096)))
    chosen, factors = [0], []  # the first is off the centre, where symmetric functions vanish
    newton = np.ones_like(candidates)
    for _ in range(HIGHEST_DEGREE + 1):
        newton *= candidates - candidates[chosen[-1]]
        chosen.append(int(np.argmax(np.abs(newton))))
        factors.append(1 / newton[chosen[-1]])
        newton *= factors[-1]
    nodes = candidates[chosen]
    steps = (nodes - nodes[:-1, None]) * np.array(factors)[:, None]
    return nodes, np.array(factors), np.cumprod([np.ones_like(nodes), *steps], axis=0)
