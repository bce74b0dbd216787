"""What a density π^N and an exact law have in common, and the marginals that a solution has too."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem.arguments import positive
from poisson_fem.problem.problem import Problem

if TYPE_CHECKING:
    from poisson_fem.laws.quantiles import Marginal, Quantiles, Sources


class Distribution(Protocol):
    @property
    def problem(self) -> Problem: ...

    @property
    def eta(self) -> float: ...

    @property
    def negative_mass(self) -> float: ...

    @property
    def truncation_error(self) -> float:
        """How far it may be from the chain's stationary law, in total variation."""

    def __call__(self, points: Any) -> Floats:
        """The density at points of shape (m, d); zero outside its domain."""

    def unconstrained(self, points: Floats) -> Floats:
        """The density of the chain's coordinates, at those."""

    def expect(self, observable: Any) -> float: ...

    def quadrature(self, refinement: int = 0) -> tuple[Floats, Floats, Floats]:
        """The chain's points, their volumes and `unconstrained` there. A refinement doubles them per axis."""


class WithMarginals:
    """A solution's are those of ρ. The others' are the chain's, and never from a π^N outside its range."""

    def marginal(self, name: str) -> "Marginal":
        """The law of the parameter `name`: under ρ for a solution, and otherwise the chain's.

        >>> solution = pf.solve(pf.Problem(["x"], "x**2/2", beta=1))
        >>> print(f"{solution.marginal('x').cdf(1.0):.4f}", solution.density(eta=0.01).marginal("x").source)
        0.8413 series
        """
        return self._sources.marginal(name)

    def quantile(self, name: str, levels: Any) -> "Quantiles":
        """The quantiles of the marginal of `name`: an array like `levels`, with `.source` and `.error`.

        >>> pf.exact_law(pf.Problem(["x"], "x**2/2", beta=1), 0.72).quantile("x", [0.9]).round(3).tolist()
        [1.602]
        """
        return self._sources.quantile(name, levels)

    def interval(self, name: str, probability: float = 0.95) -> "Quantiles":
        """The ends of the central interval that holds this `probability` of the marginal of `name`.

        >>> pf.solve(pf.Problem(["x"], "x**2/2", beta=1)).interval("x").round(2).tolist()
        [-1.96, 1.96]
        """
        if (probability := positive(probability, "probability")) >= 1:
            raise InputError(
                f"probability must be below 1, such as 0.95, not {probability:g}.", "probability"
            )
        return self.quantile(name, [(1 - probability) / 2, (1 + probability) / 2])

    @cached_property
    def _sources(self: Any) -> "Sources":
        from poisson_fem.laws.quantiles import Sources  # a layer above

        return Sources(self)
