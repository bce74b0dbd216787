"""The task `poisson`: u with L u = φ, on all of space or on a mesh with values on its named parts."""

from typing import Any

import poisson_fem as pf
from poisson_fem.errors import Error, InputError, Remedy, blaming
from poisson_fem.options import PoissonOptions
from poisson_fem.studies.options import Options
from poisson_fem.studies.task import Context, Outcome, Task

_REFLECT = "reflect"
_VARIANCES = Remedy('find asymptotic variances with {} and its option "poisson"', task="solve")


def boundary_of(given: list[str] | dict[str, Any]) -> dict[str, Any] | None:
    """The library's `boundary`, from the option of that name."""
    if isinstance(given, dict):
        return given
    if given in ([], [_REFLECT]):
        return {} if given else None
    values: dict[str, str] = {}
    for entry in given:
        name, has_value, formula = map(str.strip, entry.partition("="))
        if not has_value or name in values:
            fault = (
                f"gives {name[:60]!r} twice" if has_value else f"has the entry {entry[:60]!r}, with no value"
            )
            raise InputError(
                f"boundary {fault}. Write each part once, as NAME=FORMULA. Those left out reflect.",
                "boundary",
            )
        values[name] = formula
    return values


def _inputs(problem: "pf.Problem", options: Options) -> tuple[dict[str, Any] | None, list[Any]]:
    """The boundary and the points."""
    from poisson_fem.solvers.poisson.boundary import Boundary

    for name in ("right_side", "exact"):
        with blaming(name):
            problem.observable(getattr(options, name) or "0")
    if (boundary := boundary_of(options.boundary)) is not None:
        Boundary.read(problem, options.mesh, boundary)
    points, d = options.points, problem.dimension
    if not any(isinstance(each, list) for each in points):
        if len(points) % d:
            raise InputError(
                f"points has {len(points)} numbers, and each point needs {d}. Give them all.", "points"
            )
        points = [points[start : start + d] for start in range(0, len(points), d)]
    if points:
        problem.points(points)
    return boundary, points


@Task.of("poisson", PoissonOptions, gives_solution=True, needs_mesh=True, instead=_VARIANCES, inputs=_inputs)
def task(problem: "pf.Problem", options: Options, _: Context) -> Outcome:
    """Solve L u = φ: exit times, committors, manufactured solutions."""
    from poisson_fem.studies.poisson import report

    boundary, points = _inputs(problem, options)
    given = options.keywords(exclude={"right_side", "boundary", "points", "exact"}, exclude_none=True)
    try:
        u = pf.solve_poisson(problem, options.right_side, boundary=boundary, **given)
    except Error as refusal:
        refusal.field = "right_side" if refusal.field == "observable" else refusal.field
        raise
    document = report.document(u) | (report.points_document(u, points) if points else {})
    if options.exact:
        document |= {"exact": options.exact, "errors": u.errors(options.exact)}
    return Outcome(document, lambda: report.report_of(u, document), u)
