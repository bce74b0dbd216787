"""The task `mesh-study`: the errors and observed orders of each μ_k."""

import poisson_fem as pf
from poisson_fem.errors import InputError
from poisson_fem.options import MeshStudyOptions
from poisson_fem.studies.options import Options
from poisson_fem.studies.poisson.task import boundary_of
from poisson_fem.studies.task import Context, Outcome, Task


def _check_inputs(problem: "pf.Problem", options: Options) -> None:
    from poisson_fem.solvers.poisson.boundary import Boundary
    from poisson_fem.studies.mesh.study import checked_exact, checked_meshes, checked_right_side

    meshes, boundary = checked_meshes(options.mesh, options.meshes)[0], boundary_of(options.boundary)
    phi = checked_right_side(options.right_side, boundary, problem)
    checked_exact(_by_term(options.exact), problem, None if phi else options.order)
    for mesh in (meshes or [None]) if boundary is not None else ():
        Boundary.read(problem, mesh, boundary)


def _by_term(entries: list[str]) -> dict[str, str]:
    exact = {}
    for place, entry in enumerate(entries, 1):
        key, is_numbered, formula = entry.partition("=")
        key, formula = (
            (key.strip(), formula) if is_numbered and key.strip().isdigit() else (str(place), entry)
        )
        if key in exact:
            raise InputError(f"exact gives μ_{key} twice. Write each entry as k=formula.", "exact")
        exact[key] = formula.strip()
    return exact


@Task.of("mesh-study", MeshStudyOptions, distributes=True, needs_mesh=True, inputs=_check_inputs)
def task(problem: "pf.Problem", options: Options, context: Context) -> Outcome:
    """Measure the error of each μ_k, or of u, against cell size, degree and truncation."""
    given = options.keywords(exclude={"exact", "boundary"}, exclude_none=True) | context.where
    study = pf.mesh_study(
        problem, exact=_by_term(options.exact), boundary=boundary_of(options.boundary), **given
    )
    return Outcome.of(study)
