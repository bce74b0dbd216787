"""What a density π^N and an exact law have in common."""

from typing import Any, Protocol

from poisson_fem.arrays import Floats
from poisson_fem.problem.problem import Problem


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

    def expect(self, observable: Any) -> float: ...

    def quadrature(self, refinement: int = 0) -> tuple[Floats, Floats, Floats]:
        """Points, their volumes and the density there. Each refinement doubles the points per axis."""
