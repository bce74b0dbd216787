"""Refusals from the first grid alone, of what no amount of refinement would reach."""

from poisson_fem.errors import RAISE_TOL, SAMPLE, AccuracyError, Remedy
from poisson_fem.fem.adaptivity.adapt import Goal
from poisson_fem.fem.adaptivity.cost import most_cells
from poisson_fem.fem.adaptivity.degrees import HIGHEST
from poisson_fem.fem.adaptivity.forecast import OBLIQUE_COST, is_sharp, shortfall
from poisson_fem.fem.adaptivity.region import Region
from poisson_fem.fem.elements.space import Space
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.mesh.domain import input_noise
from poisson_fem.solvers.sharp_bends import sharp_bends, widening


def require_reach(problem: Problem, order: int, grid: Cells, region: Region, goal: Goal) -> None:
    """On a line the solve itself is quick, and says more."""
    if grid.dimension == 1:
        return
    if (noise := input_noise(region.levels)) > max(goal.tol, goal.worst):
        raise AccuracyError(
            f"tol = {goal.tol:g} cannot be met: the rounding errors of the loss alone are {noise:.1e}.",
            "tol",
            [RAISE_TOL, "centre the data"],
        )
    # Below the scheme's own order the μ_k vanish, and have no spikes.
    if order >= problem.sampler.dynamics.order and is_sharp(grid, region):
        _require_wide_bends(problem, grid, region, goal)


def _require_wide_bends(problem: Problem, grid: Cells, region: Region, goal: Goal) -> None:
    """A trunk's cells are taken to be as cheap as at its first degree, and as good as at its highest."""
    is_trunk = bool(goal.trunk_degree)
    space = Space(grid, goal.trunk_degree or goal.degree).checking
    most = most_cells(space, goal.arrays, goal.memory, is_trunk=is_trunk)
    tol = max(goal.tol, goal.worst * (grid.dimension == 3))
    bends = sharp_bends(problem)
    boxes = most / OBLIQUE_COST if bends and bends.are_oblique else most
    if short := shortfall(grid, region, HIGHEST if is_trunk else goal.degree, tol, boxes):
        raise AccuracyError(
            f"tol = {goal.tol:g} cannot be met within the memory limit of {goal.memory / 1e9:g} GB: the loss "
            f"has sharp bends, as near {region.levels.describe(short.where)}, and the μ_k would need over "
            f"{float(f'{most:.1g}'):,.0f} cells to follow them.",
            "tol",
            [widening(problem, short.times), Remedy("find the step with {}", task="advise"), SAMPLE],
        )
