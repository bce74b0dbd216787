"""What a saved solution of the Poisson equation holds: the solves, the right side, and any boundary."""

from typing import Any

from poisson_fem.problem.language import documents
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.files.archive import Contents, Reader, require
from poisson_fem.solvers.files.mesh_format import (
    approximation_contents,
    restored_approximation,
    restored_cells,
)
from poisson_fem.solvers.poisson.boundary import Boundary
from poisson_fem.solvers.poisson.bounded import BoundedPoissonSolution
from poisson_fem.solvers.poisson.equation import PoissonSolution


def contents(u: PoissonSolution) -> Contents:
    header, arrays = approximation_contents(u.approximation)
    header |= {"right_side": _formula(u.observable), "error_estimate": u.error_estimate, "boundary": None}
    arrays["rounding"] = u.rounding
    if isinstance(u, BoundedPoissonSolution):
        boundary = u.boundary
        header["boundary"] = [{"name": name, **_formula(value)} for name, value in boundary.values.items()]
        header["memory_limit"] = u.memory_limit
        arrays |= {"first_vertices": boundary.vertices, "first_corners": boundary.corners}
        arrays |= {f"sides_{place}": sides for place, sides in enumerate(boundary.sides.values())}
        arrays |= {"resolved": u.is_resolved, "followed": u.is_followed, "unshown": u.unshown}
        arrays["scales"] = u.scales
    return header, arrays


def restored(reader: Reader, problem: Problem) -> PoissonSolution:
    approximation, parts = restored_approximation(reader, problem, 1), reader.header["boundary"]
    common = (
        approximation,
        _observable(reader.header["right_side"], problem),
        reader.number("error_estimate") if approximation.check else None,
        reader.array("rounding", 2),
    )
    if parts is None:
        return PoissonSolution(*common)
    first, count = restored_cells(reader, problem.dimension, "first_"), len(approximation.cells)
    shape = len(first), len(first.element(1).facet_nodes)
    require(all(isinstance(part["name"], str) for part in parts))
    boundary = Boundary(
        approximation.frame,
        first.vertices,
        first.corners,
        {part["name"]: reader.array(f"sides_{place}", *shape) > 0 for place, part in enumerate(parts)},
        {part["name"]: _observable(part, problem) for part in parts},
    )
    return BoundedPoissonSolution(
        *common,
        boundary,
        reader.array("resolved", count) > 0,
        reader.array("followed", count) > 0,
        reader.array("unshown", count, finite=False),
        reader.array("scales", count),
        reader.number("memory_limit"),
    )


def _formula(formula: Observable) -> dict[str, Any]:
    return {"label": formula.label, "nodes": documents.encode(formula.root)}


def _observable(entry: dict[str, Any], problem: Problem) -> Observable:
    require(isinstance(entry["label"], str))
    return Observable(
        entry["label"], documents.decode(entry["nodes"], problem.dimension, ()), problem.parameters
    )
