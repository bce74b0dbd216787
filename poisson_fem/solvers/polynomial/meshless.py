"""The refusal of what only a mesh can give."""

from poisson_fem.analysis import MOST_PARAMETERS
from poisson_fem.errors import InputError, Remedy, setting
from poisson_fem.problem.problem import Problem


def needs_mesh(problem: Problem, what: str, instead: str | Remedy, field: str | None = None) -> InputError:
    on_mesh = [setting("solve with {}", method="mesh")] * (problem.dimension <= MOST_PARAMETERS)
    return InputError(
        f"Only a mesh gives {what}, and the polynomials have none: they rest on draws.",
        field,
        [*on_mesh, instead],
    )


def no_fields(problem: Problem, field: str | None = None) -> InputError:
    return needs_mesh(problem, "fields for a viewer", "take the report or the saved solution instead", field)
