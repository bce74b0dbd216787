"""One solution for all the jobs of a study."""

from dataclasses import dataclass
from functools import cached_property

from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.polynomial.solution import PolynomialSolution
from poisson_fem.solvers.polynomial.solver import PolynomialSolver


@dataclass(frozen=True, eq=False)
class Drawn:
    """A checkpoint knows it by its fields. Once solved for, the `solution` travels with it to the workers."""

    problem: Problem
    order: int
    tol: float | None
    seed: int
    effort: float

    @cached_property
    def solution(self) -> PolynomialSolution:
        return PolynomialSolver(self.problem).solve(
            self.order, tol=self.tol, seed=self.seed, effort=self.effort
        )
