"""Trial functions for the diffusion, and what its generator makes of them at ρ's draws.

On ρ's scaled axes y, L v = Σ_a D_a (∂²v/∂y_a² − ∂U/∂y_a · ∂v/∂y_a). Under a Gaussian ρ, a product of Hermite
polynomials He_n(y_a) is an eigenfunction of −L, with the rate Σ n_a D_a.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, combinations_with_replacement
from typing import Self

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy.linalg import orth

from poisson_fem.arrays import Floats
from poisson_fem.problem.cloud_sums import cloud_sums
from poisson_fem.solvers.polynomial.equations import Stationarity
from poisson_fem.solvers.polynomial.gibbs import WORK, Gibbs

Product = tuple[tuple[int, int], ...]  # each factor's axis and degree

_SOFTEST = {2: 12, 3: 6, 4: 4, 5: 2}  # the axes that the products of each degree take
_FEWEST, _MOST = 1024, 2**15
_SHELL, _SHELLS = 1.3, 8  # the ratio of their radii, and their number
_DRAWS_EACH = 40  # for each trial function


@dataclass(frozen=True, eq=False)
class Trial:
    """At the points `local` (m, d). `lines` (d, k) are further unit directions, numbered after the axes."""

    equations: Stationarity
    local: Floats
    lines: Floats

    @classmethod
    def on_draws(cls, gibbs: Gibbs) -> Self:
        """As many as the work allows, one group after another."""
        equations, (groups, count, d) = gibbs.base.equations, gibbs.cloud.points.shape
        most = np.clip(WORK / 8 / cloud_sums(gibbs.problem).cost, max(_FEWEST, 8 * d), _MOST)
        points = gibbs.cloud.points[:, :: math.ceil(count * groups / most)]
        return cls(equations, equations.to_local(points.reshape(-1, d)), np.empty((d, 0)))

    def along(self, lines: Floats) -> Self:
        other = replace(self, lines=lines)
        vars(other)["gradients"] = self.gradients
        return other

    @cached_property
    def gradients(self) -> Floats:
        return cloud_sums(self.equations.problem).gradients(self.equations.to_user(self.local))

    @cached_property
    def drifts(self) -> Floats:
        """−L y."""
        return self.gradients @ (self.equations.frame.axes / self.equations.frame.widths)

    @cached_property
    def outskirts(self) -> tuple[Self, Floats]:
        """Points beyond the draws, and their shares of ρ. A fit to the draws alone has no boundary there.

        The outermost draws are dilated in the directions of the high powers, to cover one shell at a time.
        """
        equations, d = self.equations, len(self.lines)
        softest = np.eye(d)[:, np.argsort(equations.rates)[: _SOFTEST[4]]]
        span = orth(np.hstack([softest, self.lines]))
        radii = np.linalg.norm(self.local @ span, axis=1)
        outer = np.argsort(-radii)[: len(radii) // 32]
        outer = outer[radii[outer] < _SHELL * radii[outer[-1]]]
        factors = _SHELL ** np.arange(_SHELLS + 1.0)[:, None]
        local = self.local[outer] + (factors[..., None] - 1) * (self.local[outer] @ span @ span.T)
        losses = cloud_sums(equations.problem).losses(equations.to_user(local.reshape(-1, d)))
        levels = equations.problem.beta * losses.reshape(len(factors), -1)
        with np.errstate(all="ignore"):
            masses = (factors ** span.shape[1] * np.exp(levels[0] - levels))[1:] / len(radii)
        return replace(self, local=local[1:][masses > 1e-40]), masses[masses > 1e-40]

    def products(self, degree: int) -> list[Product]:
        """All the axes, and products of the softest up to `degree`, as far as the draws bear them."""
        softest = np.argsort(self.equations.rates).tolist()
        found: list[Product] = []
        for n in range(2, degree + 1):
            chosen = combinations_with_replacement(softest[: _SOFTEST[n]], n)
            found += [tuple(Counter(each).items()) for each in chosen]
        found = sorted(found, key=self.rate)[: len(self.local) // _DRAWS_EACH]
        return sorted([((axis, 1),) for axis in softest] + found, key=self.rate)

    def line_products(self, degree: int, *, is_crossed: bool) -> list[Product]:
        """Powers of the first line up to `degree`, and perhaps its first two times each axis."""
        line = len(self.lines)
        axes = np.argsort(self.equations.rates)[: is_crossed * len(self.local) // (4 * _DRAWS_EACH)].tolist()
        powers: list[Product] = [((line, n),) for n in range(1, degree + 1)]
        return powers + [((line, n), (axis, 1)) for n in (1, 2) for axis in axes]

    def rate(self, product: Product) -> float:
        return sum(n * self._metric[axis, axis] for axis, n in product)

    def values(self, products: list[Product]) -> Floats:
        """(products, m)."""
        return np.array([self._rest(each) for each in products]).reshape(len(products), len(self.local))

    def decays(self, products: list[Product]) -> Floats:
        """−L of each."""
        found = np.zeros((len(products), len(self.local)))
        for row, product in zip(found, products, strict=True):
            for axis, n in product:
                own = n * self._drifts[axis] * self._hermite(axis, n - 1)
                own -= n * (n - 1) * self._metric[axis, axis] * self._hermite(axis, max(n - 2, 0))
                row += own * self._rest(product, axis)
            for (a, n), (b, k) in combinations(product, 2):
                if shared := 2 * n * k * self._metric[a, b]:
                    both = self._hermite(a, n - 1) * self._hermite(b, k - 1)
                    row -= shared * both * self._rest(product, a, b)
        return found

    def slopes(self, products: list[Product], weights: Floats) -> Floats:
        """The gradient (m, d) of their weighted sum."""
        found = np.zeros((self._directions.shape[1], len(self.local)))
        for product, weight in zip(products, weights, strict=True):
            for axis, n in product:
                found[axis] += weight * n * self._hermite(axis, n - 1) * self._rest(product, axis)
        return found.T @ self._directions.T

    def _rest(self, product: Product, *without: int) -> Floats | float:
        return math.prod(self._hermite(axis, n) for axis, n in product if axis not in without)

    def _hermite(self, axis: int, n: int) -> Floats:
        if len(self._tables.get(axis, ())) <= n:
            self._tables[axis] = hermevander(self._coordinates[axis], max(n, 1)).T
        return self._tables[axis][n]

    @cached_property
    def _tables(self) -> dict[int, Floats]:
        return {}

    @cached_property
    def _directions(self) -> Floats:
        return np.hstack([np.eye(len(self.lines)), self.lines])

    @cached_property
    def _metric(self) -> Floats:
        return self._directions.T * self.equations.rates @ self._directions

    @cached_property
    def _coordinates(self) -> Floats:
        return self._directions.T @ self.local.T

    @cached_property
    def _drifts(self) -> Floats:
        return self._directions.T @ self.drifts.T


def left_out(residuals: Floats, orthonormal: Floats) -> Floats:
    """Each point's residual of a fit by these rows, had the fit been made without that point."""
    return residuals / np.maximum(1 - np.einsum("km,km->m", orthonormal, orthonormal), 1e-6)
