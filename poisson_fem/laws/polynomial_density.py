"""The chain's stationary law at one step, as the polynomials know it: moments and marginal intervals."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from poisson_fem.distribution import WithMarginals
from poisson_fem.laws.polynomial_marginals import DrawnSources
from poisson_fem.laws.referees import Estimate
from poisson_fem.problem.problem import Problem
from poisson_fem.result import Result
from poisson_fem.solvers.polynomial.meshless import needs_mesh
from poisson_fem.solvers.polynomial.solution import PolynomialSolution
from poisson_fem.stability.limit import require_stable
from poisson_fem.stability.power_tails import has_no_mean
from sgld_kernels.blas import one_blas_thread


@dataclass(frozen=True, eq=False)
class PolynomialDensity(WithMarginals, Result, report="solve.polynomial_report:density"):
    """From `PolynomialSolution.density`. Its means hold all orders in η, unless `order` cuts their series."""

    solution: PolynomialSolution
    eta: float
    order: int | None

    def __post_init__(self) -> None:
        require_stable(self.problem, self.eta)

    @property
    def problem(self) -> Problem:
        return self.solution.problem

    @one_blas_thread
    def chain_mean(self, observable: Any, aim: float | None = None) -> Estimate:
        """The chain's own stationary mean, with its error and source."""
        phi = self.problem.observable(observable)
        law = self.solution.law(self.eta, phi)
        mean, error = law.mean(phi)
        return Estimate(mean, math.inf if has_no_mean(self.problem, self.eta, phi) else error, law.source)

    def expect(self, observable: Any) -> float:
        """The mean of `observable`, a formula in the parameters or a NumPy-style function of x.

        >>> solution = pf.solve(pf.Problem(["x"], "x**2/2", beta=1), method="polynomial")
        >>> round(solution.density(eta=0.4).expect("x**2"), 6)  # 1/(1 − η/2)
        1.25
        """
        if self.order is None:
            return self.chain_mean(observable).mean
        integrals = (self.solution.integrals if self.order else self.solution.unbiased)(observable)
        return float(integrals.values[: self.order + 1] @ self.eta ** np.arange(self.order + 1))

    def expect_error(self, observable: Any) -> float:
        """A bound on the distance of `expect` from the chain's mean of `observable`. It may be infinite.

        >>> solution = pf.solve(pf.Problem(["x"], "x**2/2", beta=1), method="polynomial")
        >>> round(solution.density(eta=0.4, order=1).expect_error("x**2"), 2)
        0.05
        """
        return self.chain_mean(observable).bound_on(self.expect(observable))

    def __call__(self, points: Any) -> NoReturn:
        raise needs_mesh(
            self.problem, "the density at points", "use marginal(name) for that of one parameter"
        )

    def quadrature(self, refinement: int = 0) -> NoReturn:
        raise needs_mesh(
            self.problem, "integrals of the whole density", "compare means, or each parameter's marginal"
        )

    @property
    def truncation_error(self) -> NoReturn:
        raise needs_mesh(self.problem, "the whole density's error", "use expect_error, or a marginal's error")

    negative_mass = in_range = truncation_error

    @cached_property
    def _sources(self) -> Any:
        return DrawnSources(self.solution, self.eta)
