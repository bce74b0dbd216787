"""Which solver takes a problem. The laws and the studies reach every solver through here."""

from typing import Any, cast

from poisson_fem.errors import SAMPLE, LimitError, Remedy, setting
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
    """For work that only a mesh can do."""
    require_problem(problem)
    if problem.dimension > (most := MeshSolver.most_parameters):
        raise LimitError(
            f"This needs a mesh, which takes at most {most} parameters, and the problem has "
            f"{problem.dimension}.",
            "parameters",
            [
                f"hold all but {most} of them fixed, by writing their values into the formulas",
                Remedy("find the stationary bias of them all with {}", task="solve"),
            ],
        )
    return cast(TabulatingSolver, solver_for(problem, "mesh"))
