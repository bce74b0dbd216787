"""From a problem to its μ_1..μ_N."""

from dataclasses import replace
from typing import Any

import numpy as np

from poisson_fem.errors import InputError
from poisson_fem.expansion.coefficients import Coefficients
from poisson_fem.expansion.terrain import landscape_of
from poisson_fem.fem import adaptivity
from poisson_fem.fem.cells import Cells
from poisson_fem.fem.estimate import Comparison, Verdict
from poisson_fem.fem.grid import first_grid
from poisson_fem.fem.laplacian import Laplacian
from poisson_fem.fem.measure import Measure
from poisson_fem.fem.region import Region
from poisson_fem.fem.space import Space
from poisson_fem.problem.arguments import shown
from poisson_fem.problem.problem import Problem
from poisson_fem.solution import domain, settings
from poisson_fem.solution.approximation import Approximation, Solved
from poisson_fem.solution.hierarchy import Hierarchy, solve_hierarchy
from poisson_fem.solution.solution import Solution


def solve(
    problem: Problem,
    order: int = 2,
    *,
    tol: float | None = None,
    mesh: Any = None,
    degree: int | None = None,
    adapt: bool = True,
    refinement: str = "local",
    cut: float | None = None,
    memory_limit: float = settings.MEMORY_LIMIT,
) -> Solution:
    """Solve for μ_1..μ_order, refining until the relative L¹(ρ) error of each is within `tol`.

    `mesh` is a file or a scikit-fem mesh to start from. With `adapt=False` there is one solve, on exactly
    that mesh, and no error estimate. `refinement` is "local" or "uniform". The domain reaches at least as
    far as βF is within `cut` of its minimum. `memory_limit` is in GB.
    """
    if not isinstance(adapt, bool | np.bool_):
        raise InputError(f"adapt must be True or False, not {shown(adapt)}.", "adapt")
    if refinement not in ("local", "uniform"):
        raise InputError(f'refinement must be "local" or "uniform", not {shown(refinement)}.', "refinement")
    dimension = domain.solvable(problem).dimension
    order, tol = settings.checked_order(order, dimension), settings.checked_tol(tol, dimension)
    goal = settings.goal_for(dimension, order, tol, degree, memory_limit, uniform=refinement == "uniform")
    region = default_region(problem, order, tol, cut)
    cells = None if mesh is None else domain.users_cells(mesh, region, tol)
    if cells is not None and len(region.wells) > 1:
        # The user may leave a well out. What that costs is counted with the truncation error.
        region = default_region(problem, order, tol, cut, cells)
    if not adapt:
        space = Space(cells or first_grid(region), goal.degree)
        adaptivity.require_memory(space, goal, [])
        return Solver(problem, order, tol, region).once(space)
    return Solver(problem, order, tol, region).adaptively(goal, cells)


def default_region(
    problem: Problem, order: int, tol: float, cut: float | None = None, within: Cells | None = None
) -> Region:
    usual = settings.usual_cut(problem.dimension, order, tol)
    # A well is worth a mesh only if it holds more than the tails that the usual cut leaves out.
    wells = domain.wells_with_mass(problem, min(usual, np.log(1 / tol) + 20 + 4 * order), order)
    if within is not None:
        holders = within.locate(
            landscape_of(problem).frame.to_local(np.array([well.point for well in wells]))
        )[0]
        wells = [
            wells[0],
            *(well for well, holder in zip(wells[1:], holders[1:], strict=True) if holder >= 0),
        ]
    return domain.region_around(problem, wells, settings.checked_cut(cut, usual), tol, order)


class Solver:
    """Holds the flux coefficients of a problem, whose data sums serve many meshes."""

    def __init__(self, problem: Problem, order: int, tol: float, region: Region) -> None:
        self._problem, self._order, self._tol, self._region = problem, order, tol, region
        accuracy = domain.interpolation_accuracy(tol)
        self._coefficients = Coefficients(problem, order, landscape_of(problem).frame, accuracy)

    def once(self, space: Space) -> Solution:
        """One solve on exactly this space, which is in the region's local coordinates."""
        measure = Measure(space, self._region.levels(space.points))
        laplacian = Laplacian(measure, accuracy=None)
        fields, curvatures = solve_hierarchy(
            laplacian, self._coefficients, self._region.levels, self._problem.beta
        )
        approximation = Approximation.of(
            self._problem, self._tol, self._region, np.inf, Solved(measure, fields), None
        )
        return Solution(approximation, curvatures, None, np.zeros(self._order + 1), ())

    def adaptively(self, goal: adaptivity.Goal, mesh: Cells | None) -> Solution:
        outcome = adaptivity.adapt(self._region, self._judge, goal, mesh)
        main, check, curvatures = outcome.answer
        approximation = Approximation.of(
            self._problem, self._tol, outcome.region, outcome.boundary_level, main, check
        )
        return Solution(approximation, curvatures, outcome.errors, outcome.rounding, tuple(outcome.history))

    def _judge(self, coarse: Measure, fine: Measure, boundary_level: float) -> Verdict:
        main, rounding = self._solved(coarse)[1:]
        laplacian, check, _ = self._solved(fine)
        verdict = Comparison(coarse, laplacian, main.fields, check.fields).verdict(
            (Solved(coarse, main.fields), Solved(fine, check.fields), check.curvatures),
            ["ρ", *(f"μ_{k}" for k in range(1, self._order + 1))],
            (check.curvatures.mean() / 4) ** np.arange(1, self._order + 1),
            boundary_level,
            domain.input_noise(self._region.levels) + self._coefficients.relative_error + rounding,
        )
        missed = domain.missed_wells(self._problem, fine.space.cells, self._order)[1].sum(axis=1)
        return replace(verdict, truncation=verdict.truncation + missed)

    def _solved(self, measure: Measure) -> tuple[Laplacian, Hierarchy, float]:
        laplacian = Laplacian(measure, accuracy=self._tol * 1e-5)
        hierarchy = solve_hierarchy(laplacian, self._coefficients, self._region.levels, self._problem.beta)
        return laplacian, hierarchy, laplacian.rounding
