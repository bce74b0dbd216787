"""The signed density π^N = ρ (1 + η μ_1 + … + η^N μ_N) at one step size, and how far it can be trusted."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.problem.problem import Problem
from poisson_fem.solution.curvature import series_rate
from poisson_fem.solution.solution import Solution


@dataclass(frozen=True, eq=False)
class Density:
    """`order` may be below the solution's. A moment's series is taken to diverge at the step `radius`."""

    solution: Solution
    eta: float
    order: int
    radius: float = np.inf

    @property
    def problem(self) -> Problem:
        return self.solution.problem

    def __call__(self, points: Any) -> Floats:
        """π^N at points (m, d). Beyond the domain, where ρ is far below `tol`, it is zero."""
        rho, values, _ = self.solution.approximation.at(self.problem.points(points), slice(self.order))
        return rho * (self._powers[: self.order + 1] @ values)

    def expect(self, observable: Any) -> float:
        """∫ φ dπ^N. It is within `expect_error` of the chain's stationary mean."""
        return float((self.solution.coefficients(observable) * self._powers)[: self.order + 1].sum())

    def expect_error(self, observable: Any) -> float:
        """The terms left out, the size of the series' tail, and the solver's own error."""
        values, errors, spread = self.solution.integrals(observable)
        terms, last, ratio = abs(values * self._powers), self.solution.order, self._ratio
        if ratio >= 1:
            return np.inf
        # Any term can vanish by luck, and so can all: so each is carried forward, and φ's spread too.
        usual = self.eta * self.solution.curvatures.max() / 2
        carried = max(
            *terms[1:] * ratio ** np.arange(last)[::-1], 2 * spread * ratio**2 * usual ** (last - 1)
        )
        solving = 0.0 if errors is None else errors @ self._powers
        return float(terms[self.order + 1 :].sum() + carried / (1 - ratio) ** 2 + solving)

    @property
    def truncation_error(self) -> float:
        """A bound on the total variation from the chain's stationary law."""
        terms, sizes = self.solution.norms * self._powers, self.solution.sizes * self._powers
        # However the series behaves, the law has mass one.
        bound = 1 + terms[1 : self.order + 1].sum() / 2
        if self._ratio < 1:
            tail = sizes[-1] * (1 + 6 * sizes[-1] / max(sizes[-2], 1e-300))
            # On a ripple every other term nearly vanishes.
            rippling = self.eta * self.solution.ripple_rate
            tail += 6 * rippling * (terms[-1] + rippling * terms[-2])
            bound = min(bound, (terms[self.order + 1 :].sum() + tail / (1 - self._ratio) ** 2) / 2)
        return float(bound + self.discretization_error)

    @property
    def _ratio(self) -> float:
        """How successive terms of a moment compare, or infinity where the series says nothing."""
        solution = self.solution
        # Where a single step overshoots, the chain makes jumps that no power of η describes.
        if solution.order == 0 or self.eta * np.quantile(solution.tail_curvatures, 0.99) >= 2:
            return np.inf
        return self.eta * max(series_rate(solution), 1 / self.radius)

    @property
    def discretization_error(self) -> float:
        """A bound on the total variation from the exact π^N."""
        errors = self.solution.error_estimate
        return (
            0.0
            if errors is None
            else float((errors * self.solution.sizes * self._powers)[: self.order + 1].sum() / 2)
        )

    @cached_property
    def negative_mass(self) -> float:
        """∫ max(−π^N, 0), to about 1% (3% in 3-D). Being zero does not make π^N accurate."""
        _, volumes, values = self.quadrature({1: 5, 2: 1, 3: 0}[self.problem.dimension])
        return float(volumes @ np.maximum(-values, 0.0))

    def quadrature(self, refinement: int = 0) -> tuple[Floats, Floats, Floats]:
        """Points, their volumes and the density there. Each refinement doubles the points per axis."""
        approximation = self.solution.approximation
        points, volumes, rho, values = approximation.sampled(approximation.main, 2**refinement)
        density = rho * np.tensordot(self._powers[: self.order + 1], values[: self.order + 1], 1)
        return approximation.frame.to_user(points.reshape(volumes.size, -1)), volumes.ravel(), density.ravel()

    @property
    def _powers(self) -> Floats:
        return self.eta ** np.arange(self.solution.order + 1)
