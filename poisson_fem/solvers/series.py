"""The signed density π^N = ρ (1 + η μ_1 + … + η^N μ_N) at one step size, as the solver alone knows it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.growth import curvature_in_bulk
from poisson_fem.solvers.protocol import TabulatedExpansion


@dataclass(frozen=True, eq=False)
class Series:
    """`order` may be below the solution's.

    The forecasts carry the last terms forward. They are quick, and good for guiding a search. They are no
    error bars, since they are blind to rare large jumps and to a term that vanishes by chance.
    """

    solution: TabulatedExpansion
    eta: float
    order: int

    @property
    def problem(self) -> Problem:
        return self.solution.problem

    def __call__(self, points: Any) -> Floats:
        """π^N at `points` (m, d). Beyond the domain, where ρ is far below `tol`, it is zero.

        >>> pf.solve(pf.Problem(["x"], "x**2/2", beta=1)).density(eta=0.1)([0.0, 1.0]).round(3)
        array([0.389, 0.242])
        """
        return self.problem.parameter_space.density_at(points, self.unconstrained)

    def unconstrained(self, points: Floats) -> Floats:
        """The density of the chain's coordinates, at those."""
        rho, values = self.solution.at(points, self.order)
        return rho * (self._powers[: self.order + 1] @ values)

    def expect(self, observable: Any) -> float:
        """The mean of `observable`, a formula in the parameters or a NumPy-style function of x.

        >>> round(pf.solve(pf.Problem(["x"], "x**2/2", beta=1)).density(eta=0.2).expect("x**2"), 6)
        1.11
        """
        return float((self.solution.coefficients(observable) * self._powers)[: self.order + 1].sum())

    def solver_error(self, observable: Any) -> float:
        """What the errors of all the solution's coefficients add up to at this step."""
        errors = self.solution.integrals(observable).errors
        return 0.0 if errors is None else float(errors @ self._powers)

    @property
    def discretization_error(self) -> float:
        """A bound on the total variation from the exact π^N."""
        if (errors := self.solution.error_estimate) is None:
            return 0.0
        return float((errors * self.solution.sizes * self._powers)[: self.order + 1].sum() / 2)

    @property
    def omitted_distance(self) -> float:
        """A bound on the total variation from the series with all the solution's terms."""
        return float((self.solution.norms * self._powers)[self.order + 1 :].sum() / 2)

    def forecast_error(self, observable: Any) -> float:
        """Of `expect`, from the chain's stationary mean."""
        omitted = abs(self.solution.coefficients(observable) * self._powers)[self.order + 1 :].sum()
        return float(omitted + self.forecast_tail(observable) + self.solver_error(observable))

    def forecast_tail(self, observable: Any) -> float:
        """The size of the terms of a mean that lie beyond the solution's order."""
        values, _, spread = self.solution.integrals(observable)
        terms, last, ratio = abs(values * self._powers), self.solution.order, self._ratio
        if ratio >= 1:
            return np.inf
        # Any term can vanish by luck, and so can all: so each is carried forward, and φ's spread too.
        usual = self.eta * self.solution.curvatures.max() / 2
        carried = max(
            *terms[1:] * ratio ** np.arange(last)[::-1], 2 * spread * ratio**2 * usual ** (last - 1)
        )
        return float(carried / (1 - ratio) ** 2)

    @property
    def forecast_tail_distance(self) -> float:
        """The same, in total variation."""
        if self._ratio >= 1:
            return np.inf
        terms, sizes = self.solution.norms * self._powers, self.solution.sizes * self._powers
        tail = sizes[-1] * (1 + 6 * sizes[-1] / max(sizes[-2], 1e-300))
        # On a ripple every other term nearly vanishes.
        rippling = self.eta * self.solution.ripple_rate
        tail += 6 * rippling * (terms[-1] + rippling * terms[-2])
        return float(tail / (1 - self._ratio) ** 2 / 2)

    @property
    def _ratio(self) -> float:
        """How successive terms of a moment compare, or infinity where the series says nothing."""
        solution = self.solution
        # Where a single step overshoots, the chain makes jumps that no power of η describes.
        if solution.order == 0 or self.eta * np.quantile(solution.tail_curvatures, 0.99) >= 2:
            return np.inf
        # For a Gaussian of curvature a, the ratio is exactly ηa/2.
        return self.eta * max(curvature_in_bulk(solution) / 2, solution.ripple_rate)

    @cached_property
    def negative_mass(self) -> float:
        """∫ max(−π^N, 0), to about 1% (3% in 3-D). Being zero does not make π^N accurate."""
        _, volumes, values = self.quadrature(None)
        return float(volumes @ np.maximum(-values, 0.0))

    def quadrature(self, refinement: int | None = 0) -> tuple[Floats, Floats, Floats]:
        """The chain's points, their volumes and `unconstrained` there. A refinement doubles them per axis."""
        points, volumes, rho, values = self.solution.tabulated(refinement)
        return points, volumes, rho * (self._powers[: self.order + 1] @ values[: self.order + 1])

    @property
    def _powers(self) -> Floats:
        return self.eta ** np.arange(self.solution.order + 1)
