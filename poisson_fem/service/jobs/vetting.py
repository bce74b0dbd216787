"""The refusals that cost no solve, for a front that accepts a task long before it runs."""

from typing import TYPE_CHECKING

from poisson_fem.studies.options import Options
from poisson_fem.studies.task import Task, observed

if TYPE_CHECKING:
    from poisson_fem.problem.problem import Problem


def vet(task: Task, problem: "Problem", options: Options) -> None:
    """Raise now, in the same words, what `task.run` would raise about its options and files."""
    from poisson_fem.fem.mesh.files import read_mesh
    from poisson_fem.solvers.mesh import settings
    from poisson_fem.solvers.wells import solvable

    given, dimension = {name: value for name, value in options if value is not None}, problem.dimension
    if formulas := given.get("observe"):
        observed(problem, [formulas] if isinstance(formulas, str) else formulas)
    if "order" in type(options).model_fields:
        if dimension not in settings.MOST_ORDER:
            solvable(problem)
        order = settings.checked_order(given.get("order", 0), dimension)
        settings.goal_for(dimension, order, settings.checked_tol(None, dimension), given.get("degree"))
        settings.checked_cut(given.get("cut"), 0.0)
    if "mesh" in given:
        read_mesh(given["mesh"], dimension)
    if task.inputs:
        task.inputs(problem, options)
