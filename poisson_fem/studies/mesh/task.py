"""The task `mesh-study`: the errors and observed orders of each μ_k."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from poisson_fem.errors import InputError
from poisson_fem.studies.options import FILE, Formula, Options, Positive, Tol
from poisson_fem.studies.task import Context, Outcome, Task

if TYPE_CHECKING:
    from poisson_fem.problem.problem import Problem


class MeshStudyOptions(Options):
    order: Annotated[int, Field(ge=1, le=8, description="Study μ_1 to μ_order.")] = 2
    degree: Annotated[int, Field(ge=1, le=28, description="The elements' degree as the cells shrink.")] = 3
    mesh: Annotated[Path | None, FILE, Field(description="A Gmsh, VTK or VTU mesh to start from.")] = None
    exact: Annotated[
        list[Formula],
        Field(
            max_length=8, description="The formula of μ_1, then of μ_2, and so on; or of μ_k, as k=formula."
        ),
    ] = []  # noqa: RUF012 (pydantic copies it)
    meshes: Annotated[
        int | None, Field(ge=3, le=16, description="How many meshes. By default, until the orders are plain.")
    ] = None
    tol: Tol = None
    cut: Annotated[
        Positive | None, Field(description="Reach at least as far as βF is this much above its minimum.")
    ] = None
    memory_limit: Annotated[Positive | None, Field(description="For each solve, in GB. By default 4.")] = None


def _work(problem: "Problem", options: MeshStudyOptions, context: Context) -> Outcome:
    from poisson_fem.studies.mesh.study import mesh_study

    given = {name: value for name, value in options if value is not None}
    given["exact"] = _by_term(options.exact)
    study = mesh_study(problem, **given, executor=context.executor, checkpoint=context.checkpoint)
    return Outcome.of(study)


def _check_inputs(problem: "Problem", options: MeshStudyOptions) -> None:
    from poisson_fem.studies.mesh.study import checked_exact

    checked_exact(_by_term(options.exact), problem, options.order)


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


TASK = Task(
    "mesh-study",
    "Measure each μ_k's error against cell size, degree and truncation.",
    MeshStudyOptions,
    _work,
    distributes=True,
    inputs=_check_inputs,
)
