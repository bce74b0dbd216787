"""From a problem to its μ_1..μ_N."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from poisson_fem.analysis import landscape_of, require_harmless_tips
from poisson_fem.arrays import Floats
from poisson_fem.errors import Error
from poisson_fem.expansion.coefficients import Coefficients
from poisson_fem.fem.adaptivity import adapt as adaptivity
from poisson_fem.fem.adaptivity.estimate import CoarseAndFine, Verdict
from poisson_fem.fem.adaptivity.grid import first_grid, grid_along, narrowed
from poisson_fem.fem.adaptivity.region import Region
from poisson_fem.fem.elements.measure import Measure
from poisson_fem.fem.elements.space import Space
from poisson_fem.fem.linear.laplacian import Laplacian
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.options import MEMORY_LIMIT, ORDER, SolveOptions
from poisson_fem.problem.arguments import checked
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.mesh import domain, settings
from poisson_fem.solvers.mesh.approximation import Approximation, Solved
from poisson_fem.solvers.mesh.hierarchy import Hierarchy, solve_hierarchy
from poisson_fem.solvers.mesh.reach import require_reach
from poisson_fem.solvers.mesh.solution import Solution
from poisson_fem.solvers.wells import mass_level, solvable, wells_with_mass
from sgld_kernels.blas import one_blas_thread


@one_blas_thread
def solve(
    problem: Problem,
    order: int = ORDER.default,
    *,
    tol: float | None = None,
    mesh: Any = None,
    degree: int | None = None,
    adapt: bool = SolveOptions.adapt.default,
    refinement: str = SolveOptions.refinement.default,
    cut: float | None = None,
    memory_limit: float = MEMORY_LIMIT,
) -> Solution:
    """`pf.solve` on a mesh."""
    adapt, refinement = checked(SolveOptions.adapt, adapt), checked(SolveOptions.refinement, refinement)
    dimension, is_aim = solvable(problem).dimension, tol is None
    order, tol = settings.checked_order(order, dimension), settings.checked_tol(tol, dimension)
    if order:
        problem.require_expansion("A series in η")
    goal = settings.goal_for(
        dimension, order, tol, degree, memory_limit, uniform=refinement == "uniform", is_aim=is_aim
    )
    region = default_region(problem, order, tol, cut)
    cells = None if mesh is None else domain.users_cells(mesh, problem, region, tol)
    if cells is not None and len(region.wells) > 1 and (cells.locate(region.wells)[0] < 0).any():
        # The user may leave a well out. What that costs is counted with the truncation error.
        region = default_region(problem, order, tol, cut, cells)
    if not adapt:
        region = region if cells else narrowed(region)
        space = Space(cells or first_grid(region), goal.degree)
        adaptivity.require_memory(space, goal, [])
        return HierarchySolver(problem, order, tol, region).once(space)
    return HierarchySolver(problem, order, tol, region).adaptively(
        domain.goal_on(cells, goal, problem), cells
    )


def default_region(
    problem: Problem, order: int, tol: float, cut: float | None = None, within: Cells | None = None
) -> Region:
    # Each order makes μ_k more singular at the tip of a cone, which must lie that much higher.
    require_harmless_tips(problem, landscape_of(problem), np.log(1 / tol) + 2 + 7 * order)
    usual = settings.usual_cut(problem.dimension, order, tol)
    # A well is worth a mesh only if it holds more than the tails that the usual cut leaves out.
    wells = wells_with_mass(problem, min(usual, np.log(1 / tol) + 20 + 4 * order), order)
    if within is not None:
        points = landscape_of(problem).frame.to_local(np.array([well.point for well in wells]))
        wells = [wells[0], *compress(wells[1:], within.locate(points)[0][1:] >= 0)]
    cut, highest = settings.checked_cut(cut, usual), settings.HIGHEST_PASS[problem.dimension]
    # An error in a well's offset is at most of the size of μ_k at its pass, which grows like U^k.
    discounts = [
        mass_level(well, wells[0], order) - order * np.log1p(well.saddle_level) - 1 for well in wells[1:]
    ]
    return domain.region_around(problem, wells, cut, tol, order, highest=highest, discounts=[0, *discounts])


def widened(solution: Solution, cut: float) -> Approximation:
    """The same solve on a domain that is resolved all the way up to `cut`."""
    problem, order, tol = solution.problem, solution.order, solution.tol
    region = default_region(problem, order, tol, cut)
    solver = HierarchySolver(problem, order, tol, replace(region, gentle_level=region.cut))
    return solver.adaptively(
        settings.goal_for(problem.dimension, order, tol, is_aim=True), None
    ).approximation


def turned(solved: Approximation, axes: Floats) -> Approximation | None:
    """The same solve on a grid along other axes, if that is within reach."""
    problem, order, tol = solved.problem, len(solved.main.fields), solved.tol
    with suppress(Error):
        region = default_region(problem, order, tol, solved.cut)
        if cells := grid_along(region, axes, 10 * len(solved.cells)):
            goal = settings.goal_for(problem.dimension, order, tol)
            return HierarchySolver(problem, order, tol, region).adaptively(goal, cells).approximation
    return None


class _Unfactored(Laplacian):
    """At order 0 there is nothing to solve for."""

    def __init__(self, measure: Measure) -> None:
        self.measure, self.space, self.rounding = measure, measure.space, 0.0


class HierarchySolver:
    """Holds the flux coefficients of a problem, whose data sums serve many meshes."""

    def __init__(self, problem: Problem, order: int, tol: float, region: Region) -> None:
        self._problem, self._order, self._tol, self._region = problem, order, tol, region
        self._names = ["ρ", *(f"μ_{k}" for k in range(1, order + 1))]
        accuracy = domain.interpolation_accuracy(tol)
        self._coefficients = Coefficients(problem, order, landscape_of(problem).frame, accuracy)

    @one_blas_thread
    def once(self, space: Space) -> Solution:
        """One solve on exactly this space, which is in the region's local coordinates."""
        measure = Measure(space, self._region.levels(space.points))
        _, (fields, curvatures), _ = self._solved(measure, None)
        approximation = Approximation.of(
            self._problem, self._tol, self._region, np.inf, Solved(measure, fields), None
        )
        return Solution(approximation, curvatures, None, np.zeros(self._order + 1), ())

    def adaptively(self, goal: adaptivity.Goal, mesh: Cells | None) -> Solution:
        screen = partial(require_reach, self._problem, self._order)
        outcome = adaptivity.adapt(self._region, self._judge, goal, mesh, self._foresee, screen)
        main, check, curvatures = outcome.answer
        approximation = Approximation.of(
            self._problem, outcome.tol, outcome.region, outcome.boundary_level, main, check
        )
        return Solution(approximation, curvatures, outcome.errors, outcome.rounding, tuple(outcome.history))

    def _foresee(self, measure: Measure, _: Measure, boundary_level: float) -> Verdict[None]:
        """In the tails μ_k grows like |∇U|^2k."""
        sums = Coefficients(self._problem, 0, self._region.levels.frame, 1e-3)
        slopes = np.nan_to_num(sums.flux(measure.space.points).gradient).clip(-1e15, 1e15)
        growth = np.where(measure.masses > 0, slopes.reshape(-1, *measure.masses.shape), 0)
        terms = [(growth**2).sum(axis=0) ** k for k in range(self._order + 1)]
        tails = np.array(
            [np.vdot(measure.outer_masses(boundary_level), term) / measure.mean(term) for term in terms]
        )
        # The solved terms' tails come out ten to a hundred times larger.
        return Verdict(None, self._names, 0 * tails, 30 * tails, 0 * tails, lambda _: tails)

    def _judge(self, coarse: Measure, fine: Measure, boundary_level: float) -> Verdict:
        main, rounding = self._solved(coarse, 1e-5 * self._tol)[1:]
        laplacian, check, _ = self._solved(fine, 1e-5 * self._tol)
        verdict = CoarseAndFine(coarse, laplacian, main.fields, check.fields).verdict(
            (Solved(coarse, main.fields), Solved(fine, check.fields), check.curvatures),
            self._names,
            (check.curvatures.mean() / 4) ** np.arange(1, self._order + 1),
            boundary_level,
            domain.input_noise(self._region.levels) + self._coefficients.relative_error + rounding,
        )
        missed = domain.missed_wells(self._problem, fine.space.cells, self._order)[1].sum(axis=1)
        return replace(verdict, truncation=verdict.truncation + missed)

    def _solved(self, measure: Measure, accuracy: float | None) -> tuple[Laplacian, Hierarchy, float]:
        laplacian = Laplacian(measure, accuracy=accuracy) if self._order else _Unfactored(measure)
        hierarchy = solve_hierarchy(laplacian, self._coefficients, self._region.levels, self._problem.beta)
        return laplacian, hierarchy, laplacian.rounding
