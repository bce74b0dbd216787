"""The task `mesh-study`: the errors and observed orders of each μ_k."""

import poisson_fem as pf
from poisson_fem.errors import InputError
from poisson_fem.options import MeshStudyOptions
from poisson_fem.studies.options import Options
from poisson_fem.studies.task import Context, Outcome, Task


def _check_inputs(problem: "pf.Problem", options: Options) -> None:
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


@Task.of("mesh-study", MeshStudyOptions, distributes=True, needs_mesh=True, inputs=_check_inputs)
def task(problem: "pf.Problem", options: Options, context: Context) -> Outcome:
    """Measure each μ_k's error against cell size, degree and truncation."""
    given = options.model_dump(exclude={"exact"}, exclude_none=True) | context.where
    return Outcome.of(pf.mesh_study(problem, exact=_by_term(options.exact), **given))
