"""The finite elements as a `TabulatingSolver`, with what they can afford in each dimension."""

from typing import Any

from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.mesh import settings
from poisson_fem.solvers.mesh.solve import solve
from poisson_fem.solvers.poisson import gap
from poisson_fem.solvers.poisson.equation import solve_on_mesh
from poisson_fem.solvers.protocol import PoissonEquation, TabulatedExpansion, TabulatingSolver

_HIGH_ORDER = {1: 6, 2: 4, 3: 2}
_USUAL_ORDER = {1: 6, 2: 3, 3: 2}
_USUAL_SOLVES = {1: 100, 2: 60, 3: 30}


class MeshSolver(TabulatingSolver):
    method = "mesh"
    most_parameters = max(settings.MOST_ORDER)

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        d = problem.dimension
        self.most_order, self.high_order = settings.MOST_ORDER[d], _HIGH_ORDER[d]
        self.usual_order, self.usual_solves = _USUAL_ORDER[d], _USUAL_SOLVES[d]

    def solve(self, order: int, **options: Any) -> TabulatedExpansion:
        return solve(self.problem, order, **options)

    def poisson(self, observable: Observable, tol: float | None, **options: Any) -> PoissonEquation:
        return solve_on_mesh(self.problem, observable, tol=tol, **options)

    def relaxation_rate(self) -> float:
        return gap.relaxation_rate(self.problem)

    def spectral_gap(self) -> float:
        return gap.spectral_gap(self.problem)

    def spectral_gap_error(self) -> float:
        return gap.spectral_gap_error(self.problem)

    def look_ahead(self, order: int) -> int:
        return min(order + 2, self.most_order) if self.problem.dimension == 1 else super().look_ahead(order)

    def checked_order(self, order: Any) -> int:
        return settings.checked_order(order, self.problem.dimension)

    def checked_tol(self, tol: Any) -> float:
        return settings.checked_tol(tol, self.problem.dimension)
