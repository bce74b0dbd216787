"""The refusals that cost no solve, for the service, which accepts a task long before it runs."""

from poisson_fem.fem.mesh.files import read_mesh
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.choice import solver_for
from poisson_fem.solvers.mesh.settings import checked_degree
from poisson_fem.studies.options import Options
from poisson_fem.studies.task import Task, observed


def vet(task: Task, problem: Problem, options: Options) -> None:
    """Raise now, in the same words, what `task.run` would about the options that depend on `problem`."""
    given = {name: value for name, value in vars(options).items() if value is not None}
    task.require_size(problem)
    options = task.with_baseline_read(options)
    if formulas := given.get("observe"):
        observed(problem, [formulas] if isinstance(formulas, str) else formulas)
    if task.inputs:
        task.inputs(problem, options)
    if "order" in task.options:
        solver = solver_for(problem, given.get("method", "auto"))
        if solver.method == "mesh":  # only some tasks ask the polynomials for a series, and they check it
            solver.checked_order(given.get("order", 0))
        solver.checked_tol(given.get("tol"))
    if "degree" in given:
        checked_degree(given["degree"], problem.dimension)
    for mesh in meshes if isinstance(meshes := given.get("mesh", []), list) else [meshes]:
        read_mesh(mesh, problem.dimension)
