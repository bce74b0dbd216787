"""How far up a bounded domain a solve must be resolved.

What lies at a level ℓ reaches a point with the weight exp(s − ℓ), where s is the level to which the point's
basin fills before it spills into a part with values. So the cells must be gentle some way above every s that
matters, and higher ones may stay as the user gave them.
"""

from math import log

import numpy as np

from poisson_fem.arrays import Floats, product_grid
from poisson_fem.errors import LimitError
from poisson_fem.expansion.potential import LossPotential
from poisson_fem.fem.adaptivity.details import Detail
from poisson_fem.fem.adaptivity.region import Region
from poisson_fem.fem.elements.measure import Levels
from poisson_fem.fem.linear.wells import spill_levels
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.fem.mesh.refinement import fitted
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.mesh.domain import interpolation_accuracy
from poisson_fem.solvers.mesh.settings import HIGHEST_CUT
from poisson_fem.solvers.poisson.boundary import Boundary, Parts

HIGHEST_BARRIER = 500.0  # which leaves room to resolve its pass before ρ underflows
GENTLE_RISE = 16.0  # by which a pass may lie above the lowest level of its cell

_HEADROOM = {1: 60.0, 2: 30.0, 3: 8.0}  # above the passes, for users' points
_WITH_MASS = 20.0  # the level below which a well counts for ρ
_ZOOMS = 16
_MOST_ROUNDS = 30


def levels_in(problem: Problem, frame: Frame, tol: float) -> Levels:
    """βF itself."""
    return Levels(LossPotential(problem, frame, interpolation_accuracy(tol)), 0.0, frame)


def layer(tol: float) -> float:
    """Below the steep cells, in which their errors fall to a twentieth of tol."""
    return log(200 / tol)


def spills_of(parts: Parts, lowest: Floats) -> Floats:
    """From each cell's `lowest` level. If all of the boundary reflects, the deepest well is the drain."""
    drains = np.any(parts.sides, axis=(0, 2)) if parts.sides else np.arange(len(lowest)) == lowest.argmin()
    return spill_levels(lowest, parts.cells.corners, drains)


def region_on(
    problem: Problem, boundary: Boundary, cells: Cells, tol: float, cut: float, watched: Floats
) -> tuple[Region, Cells]:
    """And the cells, made gentle in it. It resolves the `watched` local points, and all below `cut`."""
    potential = levels_in(problem, boundary.frame, tol)
    wells = _hidden_dips(cells, potential)
    depths = potential(wells)
    for _ in range(_MOST_ROUNDS):
        lowest = potential(cells.mapped(cells.element(2).rule.points)).min(axis=1)
        np.minimum.at(lowest, cells.locate(wells)[0], depths)
        levels = Levels(potential.potential, float(lowest.min()), boundary.frame)
        needed = _highest_pass(boundary.on(cells), lowest - levels.minimum, levels, watched)
        top = max(needed + GENTLE_RISE + _HEADROOM[cells.dimension], cut) + layer(tol)
        top = min(top, HIGHEST_CUT)
        details = (Detail("The loss", problem.bends),)
        region = Region(levels, top, wells, depths - levels.minimum, -np.inf, top, details, is_bounded=True)
        if (finer := fitted(cells, region)) is cells:
            break
        cells = finer
    return region, cells


def _highest_pass(parts: Parts, lowest: Floats, levels: Levels, watched: Floats) -> float:
    """Between ρ's mass and the parts, or above a watched point. A part may be too high to matter."""
    cells, spills = parts.cells, spills_of(parts, lowest)
    deepest = np.where(lowest < _WITH_MASS, spills, -1).argmax()
    if spills[deepest] > HIGHEST_BARRIER:
        where = levels.describe(cells.vertices[cells.corners[deepest]].mean(axis=0))
        raise LimitError(
            f"The well near {where} lies behind a barrier of over {HIGHEST_BARRIER:g} in βF, past which "
            "numbers overflow. Lower beta, or give values on a part of the mesh that is nearer.",
            "beta",
        )
    joins = spill_levels(lowest, cells.corners, np.arange(len(cells)) == lowest.argmin())
    reaches = [joins[sides.any(axis=1)].min() for sides in parts.sides]
    passes = [spills[deepest], *(each for each in reaches if each < HIGHEST_BARRIER)]
    if len(watched):
        passes += [spills[cells.locate(watched)[0]].max(), levels(watched).max()]
    return float(max(passes))


def _hidden_dips(cells: Cells, potential: Levels) -> Floats:
    """The lowest point, and those of steep cells that lie well below the cell's samples."""
    d, rule = cells.dimension, cells.element(2).rule
    samples = potential(cells.mapped(rule.points))
    seen = samples.min(axis=1)
    steep = np.flatnonzero((samples.max(axis=1) > seen + GENTLE_RISE) | (seen == seen.min()))
    best, steps = rule.points[samples[steep].argmin(axis=1)], product_grid([np.linspace(-1, 1, 5)] * d)
    for zoom in range(_ZOOMS):
        trials = (best[:, None] + 0.3 * 0.5**zoom * steps).clip(1e-3, 1 - 1e-3)
        if cells.are_simplices:
            trials /= np.maximum(trials.sum(axis=2, keepdims=True) / (1 - 1e-3), 1)
        points = cells.origins[steep, None] + trials @ cells.jacobians[steep].transpose(0, 2, 1)
        found = potential(points)
        chosen = np.arange(len(steep)), found.argmin(axis=1)
        best = trials[chosen]
    kept = found[chosen] < seen[steep] - 3
    kept[found[chosen].argmin()] = True
    return points[chosen][kept]
