"""Which solver takes a problem. The laws and the studies reach every solver through here."""

from typing import Any

from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.mesh.solver import MeshSolver
from poisson_fem.solvers.protocol import Solver
from poisson_fem.solvers.wells import solvable

SOLVERS: list[type[Solver]] = [MeshSolver]


def solver_for(problem: Any) -> Solver:
    """The first that takes so many parameters. It is quick: the loss is not looked at until it solves."""
    if not isinstance(problem, Problem) or problem.dimension > max(each.most_parameters for each in SOLVERS):
        solvable(problem)  # which refuses
    return next(each for each in SOLVERS if problem.dimension <= each.most_parameters)(problem)
