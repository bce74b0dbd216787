"""A long table of few features, condensed to a grid of weighted rows.

    mean_i g(x_i) ≈ Σ_j w_j g(t_j),      w_j = mean_i ℓ_j(x_i)

The ℓ_j are Lagrange's basis on the grid, which has each feature's own values if they are few, and otherwise
Chebyshev points. A grid serves at a point only if a coarser one agrees there. A narrow feature could hide
from both, so it must also give the potential that all the rows give, which is far cheaper than the sums.
"""

from collections.abc import Callable
from functools import cache, cached_property
from math import prod

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from poisson_fem.arrays import EPSILON, Floats

_SIZES = (8, 12, 17, 24, 34, 48, 68, 96, 136)  # along a feature
_MOST_ROWS = 1200  # past which grids that fail would waste a tenth of a solve
_LEAST_GAIN = 8  # in rows
_ROWS_AT_ONCE = 2**12
_ROUNDING = 16 * EPSILON  # of the potential


class Condensed:
    """`weighted` takes a table that ends with its weights, and points. It gives the sums, and then U."""

    def __init__(
        self,
        table: Floats,
        weighted: Callable[[Floats, Floats], Floats],
        potential: Callable[[Floats], Floats],
        accuracy: float,
    ) -> None:
        self._weighted, self._potential, self._accuracy = weighted, potential, accuracy
        self._table = table
        self._sizes = list(_SIZES)
        self._grids: list[Floats] = []

    def __call__(self, points: Floats, allowed: Floats) -> Floats | None:
        """The sums, each within its `allowed` error. Once no grid can vouch for them, it gives only None."""
        exact = cache(lambda: self._potential(points)[0])
        while self._has_two_grids():
            coarse, fine = (self._weighted(grid, points) for grid in self._grids)
            if np.all(abs(fine - coarse)[:-1] <= allowed[:, None]) and np.all(
                abs(fine[-1] - exact()) <= self._accuracy / 4 + _ROUNDING * abs(exact())
            ):
                return fine[:-1]
            del self._grids[0]
        return None

    @cached_property
    def _distinct(self) -> list[Floats]:
        return list(map(np.unique, self._table))

    def _has_two_grids(self) -> bool:
        most = min(_MOST_ROWS, self._table.shape[1] / _LEAST_GAIN)
        while len(self._grids) < 2 and self._sizes:
            size = self._sizes.pop(0)
            if prod(min(size, len(values)) for values in self._distinct) <= most:
                self._grids.append(_grid(self._table, self._distinct, size))
        return len(self._grids) == 2


def _grid(table: Floats, distinct: list[Floats], size: int) -> Floats:
    """Shape (features + 1, rows). The last is the weights, whose mean is 1."""
    weights = _moments(table, distinct, size)
    axes, points = list(distinct), chebpts1(size)
    # ℓ_j in terms of the Chebyshev polynomials, which are orthogonal on their points.
    lagrange = chebvander(points, size - 1) * np.where(np.arange(size), 2, 1) / size
    for axis, values in enumerate(distinct):
        if len(values) > size:
            axes[axis] = np.interp(points, (-1, 1), values[[0, -1]])
            weights = np.moveaxis(np.tensordot(lagrange, weights, (1, axis)), 0, axis)
    used = weights != 0
    return np.array([*(axis[used] for axis in np.meshgrid(*axes, indexing="ij")), weights[used] * used.sum()])


def _moments(table: Floats, distinct: list[Floats], size: int) -> Floats:
    """The means over the rows of every product that takes one function of each feature."""
    sums = []
    for part in np.array_split(table, 1 + table.shape[1] // _ROWS_AT_ONCE, axis=1):
        *others, last = (_basis(column, values, size) for column, values in zip(part, distinct, strict=True))
        products = np.ones((1, part.shape[1]))
        for basis in others:
            products = (products[:, None] * basis).reshape(-1, part.shape[1])
        sums.append(products @ last.T)
    return np.sum(sums, axis=0).reshape([min(size, len(values)) for values in distinct]) / table.shape[1]


def _basis(column: Floats, distinct: Floats, size: int) -> Floats:
    """Indicators of a few values, or Chebyshev polynomials on the range of many: (functions, rows)."""
    if len(distinct) <= size:
        return 1.0 * (distinct[:, None] == column)
    return chebvander(2 * (column - distinct[0]) / (distinct[-1] - distinct[0]) - 1, size - 1).T
