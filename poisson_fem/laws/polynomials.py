"""Polynomials that are orthonormal under ρ, on a lattice that reaches as far as they do."""

from functools import cached_property

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import Floats, product_grid
from poisson_fem.expansion.power_series import power_series
from poisson_fem.problem.observable import Observable
from poisson_fem.solvers.protocol import Quadrature, TabulatedExpansion

_DEGREE = {1: 16, 2: 12, 3: 8}
_POINTS_PER_AXIS = {1: 256, 2: 48, 3: 26}
_FINER = (1.0, 1.5, 2.0)  # times so many, in the order of trial
_RESOLVED = 0.008  # a lattice's error in ρ's whitened moments: about 1% of their spreads
_EVEN_WIDTH = 5.0  # in standard deviations: beyond it the lattice's spacing grows


class Polynomials:
    """A polynomial is a vector of coefficients, by degree, so that a lower degree is a prefix.

    `points` are in the solution's local coordinates, and `weights` are their shares of ρ. `gram` holds the
    coefficients of the Hermite products in `whitening`·(point − `centre`), whose values are `hermite`.
    """

    def __init__(self, solution: TabulatedExpansion) -> None:
        self.solution, dimension = solution, solution.problem.dimension
        self.degree, self.series = _DEGREE[dimension], power_series(dimension, _DEGREE[dimension])
        self.rule = solution.quadrature()
        self.centre, self.whitening = _whitening(self.rule)
        self.points, self.weights = self._resolving_lattice()
        self.hermite = self._hermite(self.points)
        basis, self.gram = np.linalg.qr((self.hermite * np.sqrt(self.weights)).T)
        self._weighted = basis.T * np.sqrt(self.weights)

    def size(self, degree: int) -> int:
        return int((self.series.degrees <= degree).sum())

    def projected(self, values: Floats) -> Floats:
        """∫ f q dρ for each basis function q, given f at the points along the last axis."""
        return values @ self._weighted.T

    def norm(self, polynomial: Floats, factor: Floats | float = 1.0) -> float:
        """Of its product with a factor at the points, in L¹(ρ)."""
        return float(abs(polynomial @ self._weighted[: len(polynomial)] * factor).sum())

    def values(self, observable: Observable) -> Floats:
        return observable(self.rule.frame.to_user(self.points))

    def misfit(self, terms: Floats) -> float:
        """The largest share of a μ_k that these polynomials, one for each k ≥ 1, miss in L¹(ρ)."""
        basis, weights, fields = self._probes
        return float(
            (abs(terms @ basis[: terms.shape[1]] - fields) @ weights / self.solution.sizes[1:]).max()
        )

    @cached_property
    def _probes(self) -> tuple[Floats, Floats, Floats]:
        """The basis, quadrature weights and the μ_k, at points that are spread like the μ_k."""
        rule, values = self.rule, self.rule.terms[1:]
        factor = 1 + (abs(values) / self.solution.sizes[1:, None]).sum(axis=0)
        chosen = rule.spread_like(factor)
        basis = np.linalg.solve(self.gram.T, self._hermite(rule.points[chosen]))
        return basis, rule.masses @ factor / len(chosen) / factor[chosen], values[:, chosen]

    def _hermite(self, local: Floats) -> Floats:
        return self.series.hermite((local - self.centre) @ self.whitening.T)

    def _resolving_lattice(self) -> tuple[Floats, Floats]:
        """The first that has ρ's mean and covariance, which narrow wells deny a coarse one. Else that one."""
        dimension = len(self.centre)
        for factor in _FINER:
            points, weights = self._lattice(round(factor * _POINTS_PER_AXIS[dimension]))
            y = np.column_stack([np.ones(len(points)), (points - self.centre) @ self.whitening.T])
            if abs(y.T * weights @ y - np.eye(dimension + 1)).max() <= _RESOLVED:
                return points, weights
        return self._lattice(_POINTS_PER_AXIS[dimension])

    def _lattice(self, count: int) -> tuple[Floats, Floats]:
        """Under exponential tails, a polynomial of degree p reaches the level 4p."""
        rule, level = self.rule, 4.0 * self.degree + 10
        scales = _EVEN_WIDTH * np.linalg.norm(np.linalg.inv(self.whitening), axis=1)
        box = np.array(landscape_of(self.solution.problem).extent(level, rule.frame))
        ends = np.arcsinh((box - self.centre) / scales)
        grid = product_grid(list(np.linspace(ends[0], ends[1], count).T))
        points = self.centre + scales * np.sinh(grid)
        levels = rule.potential(points) - rule.minimum
        weights = np.exp(-levels[levels < level]) * np.cosh(grid[levels < level]).prod(axis=1)
        if len(weights) < 2 * len(self.series.degrees):
            raise np.linalg.LinAlgError("ρ fills too little of its box for the lattice to hold it")
        return points[levels < level], weights / weights.sum()


def _whitening(rule: Quadrature) -> tuple[Floats, Floats]:
    """ρ's mean, and a matrix that takes its covariance to the identity.

    It is triangular, softest axis first: a share of a stiff coordinate would drown a soft one's equations.
    """
    masses, order = rule.masses, np.argsort(-rule.frame.widths)
    centre = masses @ rule.points
    offsets = (rule.points - centre)[:, order]
    return centre, np.linalg.inv(np.linalg.cholesky(offsets.T * masses @ offsets))[:, np.argsort(order)]
