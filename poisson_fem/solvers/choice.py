"""Which solver takes a problem. The laws and the studies reach every solver through here."""

from functools import cache
from pkgutil import resolve_name
from typing import Any, cast

from poisson_fem.errors import SAMPLE, LimitError, Remedy, setting
from poisson_fem.problem.problem import require_problem
from poisson_fem.solvers.protocol import Solver, TabulatingSolver

# By name, so that a solve on a mesh does not wait for the other solver's imports.
SOLVERS = {
    "mesh": "poisson_fem.solvers.mesh.solver:MeshSolver",
    "polynomial": "poisson_fem.solvers.polynomial.solver:PolynomialSolver",
}

_resolved = cache(resolve_name)


def solver_for(problem: Any, method: str = "auto") -> Solver:
    """The first that takes so many parameters. It is quick: the loss is not looked at until it solves."""
    require_problem(problem)
    for name in SOLVERS if method == "auto" else [method]:
        if problem.dimension <= (solver := _resolved(SOLVERS[name])).most_parameters:
            return solver(problem)
    others = [name for name, path in SOLVERS.items() if problem.dimension <= _resolved(path).most_parameters]
    raise LimitError(
        f"The {solver.method} solver takes at most {solver.most_parameters} parameters, and this "
        f"problem has {problem.dimension}.",
        "parameters",
        [*(setting("use {}", method=other) for other in others), SAMPLE],
    )


def takes_series(problem: Any) -> bool:
    """Whether a mesh's series gives its bias. The polynomials give that of any other chain, with none."""
    return solver_for(problem).method == "mesh" and problem.sampler.has_expansion


def tabulating_solver(problem: Any) -> TabulatingSolver:
    """For work that only a mesh can do."""
    require_problem(problem)
    if problem.dimension > (most := resolve_name(SOLVERS["mesh"]).most_parameters):
        raise LimitError(
            f"This needs a mesh, which takes at most {most} parameters, and the problem has "
            f"{problem.dimension}.",
            "parameters",
            [
                Remedy("find the stationary bias of them all with {}", task="solve"),
            ],
        )
    return cast(TabulatingSolver, solver_for(problem, "mesh"))
