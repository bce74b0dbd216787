"""What a mesh study is of: the μ_k, or u for a right side; and the meshes on which it starts.

An ordinary solve comes first. It refuses what cannot be solved, and finds the domain and the natural sizes.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.errors import MeshError
from poisson_fem.fem.adaptivity.grid import first_grid
from poisson_fem.fem.adaptivity.region import Region, boundary_level
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.fem.mesh.refinement import fitted
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.mesh import domain
from poisson_fem.solvers.mesh.approximation import Approximation
from poisson_fem.solvers.mesh.solve import default_region, solve
from poisson_fem.solvers.poisson.boundary import Boundary
from poisson_fem.solvers.poisson.bounded import solve_bounded
from poisson_fem.solvers.poisson.equation import region_for, solve_on_mesh
from poisson_fem.studies.mesh.orders import predicted_orders

_FAR = 10.0  # times tol, from which a given answer is doubted
_LEAST_STEP = 1.1  # between the cell sizes of two meshes


@dataclass(frozen=True, eq=False)
class Subject:
    """`meshes` run from the coarsest, to whose cells `sizes` are relative. `region` is None if bounded.

    By term: errors are relative to at least `least_norms` (3, order). A given answer that `may_be_wrong` is
    doubted if it is further than `doubt` from a fine solve, in L¹(ρ). `noise` is the relative rounding error.
    """

    problem: Problem
    right_side: Observable | None
    exact: tuple[Observable | None, ...]
    tol: float
    meshes: list[Cells]
    sizes: Floats
    boundaries: tuple[Boundary, ...]
    region: Region | None
    boundary_level: float
    least_norms: Floats
    doubt: Floats
    may_be_wrong: bool
    noise: float

    @property
    def order(self) -> int:
        return len(self.exact)

    def predicted(self, degree: int) -> dict[str, Floats]:
        problem = None if self.right_side else self.problem
        return predicted_orders(problem, self.order, degree, is_uniform=len(self.meshes) == 1)


def of_terms(
    problem: Problem, exact: tuple[Observable | None, ...], given: list[Any], options: dict[str, Any]
) -> Subject:
    solution = solve(problem, len(exact), mesh=given[0] if given else None, **options)
    solved, tol = solution.approximation, solution.tol
    region = default_region(problem, len(exact), tol, solved.cut, solved.cells)
    meshes, sizes, level = _trimmed(given, solved, region)
    slope = np.sqrt(problem.beta * solution.curvatures.mean())
    least = (solution.sizes * (solution.sizes > solution.norms))[1:] * np.array([[1], [1], [slope]])
    doubt, noise = _FAR * tol * solution.sizes[1:], domain.input_noise(region.levels)
    return Subject(problem, None, exact, tol, meshes, sizes, (), region, level, least, doubt, True, noise)


def of_right_side(
    problem: Problem,
    phi: Observable,
    boundary: Any,
    exact: tuple[Observable | None, ...],
    given: list[Any],
    options: dict[str, Any],
) -> Subject:
    boundaries, region, level = [], None, np.inf
    if boundary is None:
        u = solve_on_mesh(problem, phi, mesh=given[0] if given else None, **options)
        region = region_for(problem, u.tol, u.approximation.cut)
        meshes, sizes, level = _trimmed(given, u.approximation, region)
    else:
        first = Boundary.read(problem, given[0] if given else None, boundary)
        boundaries = [first, *(Boundary.read(problem, mesh, boundary, first.frame) for mesh in given[1:])]
        ranks, sizes = _ranked([each.cells for each in boundaries])
        boundaries, meshes = [boundaries[i] for i in ranks], [boundaries[i].cells for i in ranks]
        u = solve_bounded(problem, phi, boundary, mesh=given[ranks[0]], **options)
    measure, (field,) = u.approximation.main
    # A u that is constant has its slope measured against its size over the domain's.
    size = measure.mean(abs(field.values)) + 1e-280
    least = np.array([[1e-280], [1e-280], [size / np.ptp(meshes[0].vertices, axis=0).max() / _FAR]])
    # The ordinary solve follows a singularity, which the study's fine solve does not.
    may_be_wrong = exact[0] is not None and u.errors(exact[0])["L1"] > _FAR * u.tol
    doubt, noise = (
        np.array([_FAR * u.tol * size]),
        domain.input_noise(u.approximation.levels) + u.rounding[1] * (region is None),
    )
    return Subject(
        problem,
        phi,
        exact,
        u.tol,
        meshes,
        sizes,
        tuple(boundaries),
        region,
        level,
        least,
        doubt,
        may_be_wrong,
        noise,
    )


def _trimmed(given: list[Any], solved: Approximation, region: Region) -> tuple[list[Cells], Floats, float]:
    """The meshes without their cells far above the mass, their sizes, and the lowest level on a boundary."""
    sizes = np.ones(1)
    if given:
        wholes = [domain.users_cells(mesh, solved.problem, region, solved.tol) for mesh in given]
        ranks, sizes = _ranked(wholes)
        keeps = [(wholes[i], below(wholes[i], region.cut, region)) for i in ranks]
        meshes = [cells if keep is None else cells.kept(keep) for cells, keep in keeps]
    elif solved.cells.dimension < 3:
        # L² and H¹ see much further into the tails than the L¹ norm to which the mesh was adapted.
        meshes = [fitted(solved.cells, replace(region, gentle_level=region.cut))]
    else:
        # The adapted mesh would leave no room for cutting.
        meshes = [first_grid(region)]
    return meshes, sizes, min(boundary_level(cells, region.levels)[0] for cells in meshes)


def _ranked(meshes: list[Cells]) -> tuple[list[int], Floats]:
    """From the coarsest, and their cell sizes in that order: the d-th roots of the cells' mean volumes."""
    if len({cells.are_simplices for cells in meshes}) > 1:
        raise MeshError(
            "The meshes have different types of cell, so no order compares them. Use one.", "mesh"
        )
    sizes = np.array([cells.determinants.mean() ** (1 / cells.dimension) for cells in meshes])
    ranks = np.argsort(-sizes)
    if (is_alike := sizes[ranks[:-1]] < _LEAST_STEP * sizes[ranks[1:]]).any():
        first, second = sorted(ranks[is_alike.argmax() :][:2] + 1)
        raise MeshError(
            f"The cells of meshes {first} and {second} differ in size by less than a tenth, which shows no "
            "order. Leave one out, or make it finer.",
            "mesh",
        )
    return ranks.tolist(), sizes[ranks] / sizes.max()


def below(cells: Cells, level: float, region: Region) -> Flags | None:
    """The cells that meet {U < level} around the wells, or None if those fall apart."""
    samples = region.levels(cells.mapped(cells.element(4).nodes), strict=False)
    holders = cells.locate(region.wells)[0]
    keep = region.lowest_levels(samples, holders) < level
    pieces = np.full(len(cells), -1)
    pieces[keep] = cells.kept(keep).pieces
    return pieces == pieces[holders[0]] if np.ptp(pieces[holders]) == 0 else None
