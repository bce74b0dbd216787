"""π^N with its error bars: its distance from the chain's stationary law, as a referee measures it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from poisson_fem.distribution import WithMarginals
from poisson_fem.laws.referees import Estimate, Referees
from poisson_fem.result import Result
from poisson_fem.solvers.series import Series
from poisson_fem.stability.limit import require_stable

IN_RANGE = 1e-3  # in total variation


@dataclass(frozen=True, eq=False)
class Density(WithMarginals, Series, Result, report="solve.density_report"):
    """π^N = ρ (1 + η μ_1 + … + η^N μ_N). Call it at points (m, d) for its values, which may be negative.

    Attributes:
        truncation_error: A bound on the total variation from the chain's stationary law.
        negative_mass: ∫ max(−π^N, 0). Being zero does not make π^N accurate.
    """

    def __post_init__(self) -> None:
        self.solution.checked_term(self.order, "order")
        if self.eta != 0:
            require_stable(self.problem, self.eta)

    @property
    def in_range(self) -> bool:
        """Whether it is close enough to give quantiles. Its moments reach further: see `expect_error`."""
        return self.solution.error_estimate is not None and self.truncation_error <= IN_RANGE

    def chain_mean(self, observable: Any, aim: float | None = None) -> Estimate:
        """The chain's own stationary mean, with its error and source. Sources are tried until `aim`."""
        return Referees.of(self.solution).mean(self, self.problem.observable(observable), aim)

    def expect_error(self, observable: Any) -> float:
        """A bound on the distance of `expect` from the chain's mean of `observable`. It may be infinite.

        >>> round(pf.solve(pf.Problem(["x"], "x**2/2", beta=1)).density(eta=0.2).expect_error("x**2"), 4)
        0.0012
        """
        return self.chain_mean(observable).bound_on(self.expect(observable))

    @cached_property
    def truncation_error(self) -> float:
        """A bound on the total variation from the chain's stationary law."""
        return Referees.of(self.solution).distance(self)
