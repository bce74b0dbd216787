"""What a saved solution on a mesh holds: the mesh, the solve, and the finer solve that checks it."""

from dataclasses import replace

import numpy as np

from poisson_fem.fem.adaptivity import degrees
from poisson_fem.fem.elements.measure import Levels, Measure
from poisson_fem.fem.elements.space import CHECK_DEGREES, Field, Space
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.arguments import whole
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.files.archive import Contents, Reader, require
from poisson_fem.solvers.mesh import settings
from poisson_fem.solvers.mesh.approximation import Approximation, Solved
from poisson_fem.solvers.mesh.solution import Solution


def contents(solution: Solution) -> Contents:
    header, arrays = approximation_contents(solution.approximation)
    history = [[int(unknowns), float(error)] for unknowns, error in solution.history]
    arrays |= {"curvatures": solution.curvatures, "rounding": solution.rounding}
    if solution.error_estimate is not None:
        arrays["error_estimate"] = solution.error_estimate
    return {"order": solution.order, **header, "history": history}, arrays


def approximation_contents(approximation: Approximation) -> Contents:
    cells, frame, boundary = approximation.cells, approximation.frame, approximation.boundary_level
    solves = {"main": approximation.main} | ({"check": approximation.check} if approximation.check else {})
    header = {
        "tol": approximation.tol,
        "minimum": float(approximation.minimum),
        "cut": float(approximation.cut),
        "boundary_level": float(boundary) if np.isfinite(boundary) else None,
        "degrees": {name: solved.measure.space.degree for name, solved in solves.items()},
    }
    arrays = {
        "origin": frame.origin,
        "axes": frame.axes,
        "widths": frame.widths,
        "vertices": cells.vertices,
        "corners": cells.corners,
    }
    for name, (measure, fields) in solves.items():
        element = measure.space.element
        shape = (len(fields), len(cells), len(element.nodes))
        arrays |= {
            f"{name}_nodes": element.nodes,
            f"{name}_offsets": np.reshape([field.offset for field in fields], shape[:2]),
            f"{name}_variations": np.reshape([field.variation for field in fields], shape),
            f"{name}_points": element.rule.points,
            f"{name}_levels": measure.levels,
        }
    return header, arrays


def restored(reader: Reader, problem: Problem) -> Solution:
    header = reader.header
    order = settings.checked_order(header["order"], problem.dimension)
    approximation = restored_approximation(reader, problem, order)
    return Solution(
        approximation,
        reader.array("curvatures", problem.dimension),
        reader.array("error_estimate", order + 1) if approximation.check else None,
        reader.array("rounding", order + 1),
        tuple((int(unknowns), float(error)) for unknowns, error in header["history"]),
    )


def restored_cells(reader: Reader, dimension: int, prefix: str = "") -> Cells:
    corners = reader.array(f"{prefix}corners", None, None, kind="<i8")
    require(corners.shape[1] in (dimension + 1, 2**dimension) and corners.min() >= 0)
    return Cells(reader.array(f"{prefix}vertices", None, dimension), corners)


def restored_approximation(reader: Reader, problem: Problem, order: int) -> Approximation:
    header, dimension = reader.header, problem.dimension
    frame = Frame(
        reader.array("origin", dimension),
        reader.array("axes", dimension, dimension),
        reader.array("widths", dimension),
        problem.sampler.metric,
    )
    cells = restored_cells(reader, dimension)
    # The solves come last, since they may need its levels.
    approximation = Approximation(
        problem,
        settings.checked_tol(reader.number("tol"), dimension),
        frame,
        reader.number("minimum"),
        reader.number("cut"),
        np.inf if header["boundary_level"] is None else reader.number("boundary_level"),
        None,  # type: ignore[arg-type]
        None,
    )
    solves = {name: _solved(reader, name, cells, order, approximation.levels) for name in header["degrees"]}
    return replace(approximation, main=solves["main"], check=solves.get("check"))


def _solved(reader: Reader, name: str, cells: Cells, order: int, levels: Levels) -> Solved:
    most = max(settings.MOST_DEGREE[cells.dimension], degrees.HIGHEST) + CHECK_DEGREES
    space = Space(cells, whole(reader.header["degrees"][name], "degree", 1, most))
    nodes, rule = space.element.nodes, space.element.rule
    require(np.allclose(reader.array(f"{name}_nodes", *nodes.shape), nodes, rtol=0, atol=1e-12))
    offsets = reader.array(f"{name}_offsets", order, len(cells))
    variations = reader.array(f"{name}_variations", order, len(cells), len(nodes))
    points = reader.array(f"{name}_points", None, cells.dimension)
    stored = reader.array(f"{name}_levels", len(cells), len(points), finite=False)
    # The quadrature rule is no part of the format: on another one, the levels are taken from the loss again.
    is_same_rule = points.shape == rule.points.shape and np.allclose(points, rule.points, rtol=0, atol=1e-12)
    measure = Measure(space, stored if is_same_rule else levels(space.points))
    return Solved(measure, [Field(space, *parts) for parts in zip(offsets, variations, strict=True)])
