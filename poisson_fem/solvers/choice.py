"""Which solver takes a problem. The laws and the studies reach every solver through here."""

from typing import Any, cast

from poisson_fem.errors import SAMPLE, LimitError, setting
from poisson_fem.problem.problem import require_problem
from poisson_fem.solvers.mesh.solver import MeshSolver
from poisson_fem.solvers.polynomial.solver import PolynomialSolver
from poisson_fem.solvers.protocol import Solver, TabulatingSolver

SOLVERS: list[type[Solver]] = [MeshSolver, PolynomialSolver]


def solver_for(problem: Any, method: str = "auto") -> Solver:
    """The first that takes so many parameters. It is quick: the loss is not looked at until it solves."""
    require_problem(problem)
    allowed = [each for each in SOLVERS if method in ("auto", each.method)]
    for each in allowed:
        if problem.dimension <= each.most_parameters:
            return each(problem)
    others = [each.method for each in SOLVERS if problem.dimension <= each.most_parameters]
    raise LimitError(
        f"The {allowed[-1].method} solver takes at most {allowed[-1].most_parameters} parameters, and this "
        f"problem has {problem.dimension}.",
        "parameters",
        [*(setting("use {}", method=other) for other in others), SAMPLE],
    )


def tabulating_solver(problem: Any) -> TabulatingSolver:
    return cast(TabulatingSolver, solver_for(problem, "mesh"))
