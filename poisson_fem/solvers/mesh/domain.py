"""Where a problem is solved: the wells that matter, the level that holds them, and users' meshes."""

from collections.abc import Sequence
from dataclasses import replace
from math import log
from typing import Any

import numpy as np
import skfem

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import EPSILON, Floats
from poisson_fem.errors import LimitError
from poisson_fem.expansion.potential import LossPotential
from poisson_fem.fem.adaptivity.adapt import Goal, cut_off
from poisson_fem.fem.adaptivity.details import Detail
from poisson_fem.fem.adaptivity.grid import first_grid
from poisson_fem.fem.adaptivity.region import Region, boundary_level
from poisson_fem.fem.elements.measure import FLOOR, Levels, Measure
from poisson_fem.fem.elements.space import Space
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.fem.mesh.files import read_mesh
from poisson_fem.landscape.survey import Mode
from poisson_fem.problem.findings import remembered
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.mesh.settings import HIGHEST_CUT, HIGHEST_PASS, usual_cut
from poisson_fem.solvers.wells import mass_level, wells_with_mass

_NO_ACCOUNT = 1e-5  # of tol: a share of ρ that stays negligible even times μ_k
_WORTH_CHANNELS = 8.0  # levels by which the passes must have raised the cut


def interpolation_accuracy(tol: float) -> float:
    return tol * 1e-6  # a margin, so that interpolated sums hardly show in a bar


def region_around(
    problem: Problem,
    wells: Sequence[Mode],
    cut: float,
    tol: float,
    order: int = 0,
    *,
    is_gentle: bool = False,
    highest: float = HIGHEST_CUT,
    discounts: Sequence[float] | None = None,
    accuracy: float | None = None,
) -> Region:
    """The region below `cut`, raised to hold the passes between `wells`, of which the lowest is first.

    `discounts` are −log of each well's part in the answer. With them a region in 3-D holds no more than it
    must: a light well's pass needs less room, and a high pass needs only a channel.
    `accuracy` is that of interpolated sums of U, if not the usual one.
    """
    landscape = landscape_of(problem)
    frame = landscape.frame
    landscape.require_sharp(log(1 / tol))
    potential = landscape.guarded(LossPotential(problem, frame, accuracy or interpolation_accuracy(tol), cut))
    levels = Levels(potential, landscape.minimum, frame, landscape.blur_level)
    points = frame.to_local(np.array([well.point for well in wells]))
    passes = [0.0, *(well.saddle_level for well in wells[1:])]
    pass_level, bulk = max(passes), None
    if len(wells) > 1:
        if discounts is not None and problem.dimension == 3:
            # The wells' errors add up.
            total = np.logaddexp.reduce(np.subtract(passes, np.clip(discounts, 0, None)))
            pass_level, bulk = min(pass_level, float(total)), cut
        cut = max(cut, pass_level + log(1 / tol) + 2 * order + 6, max(passes) + 3)
    if cut > highest:
        raise LimitError(
            f"The well at {levels.describe(points[np.argmax(passes)])} matters, but lies behind a barrier "
            f"of over {highest - 50:,.0f} in βF, which no chain will cross. Lower beta, or confine the "
            "loss to one well.",
            field="beta",
        )
    gentle_level = pass_level + max(4, log(300 * FLOOR / tol)) if len(wells) > 1 else 0.0
    if problem.dimension == 3:
        # Cells are dear, so they may be steep as long as their floors stay well above the pass.
        gentle_level = min(gentle_level, pass_level + log(300 * FLOOR / tol))
    if is_gentle or problem.dimension == 1:
        gentle_level = cut
    details = (Detail("The loss", problem.bends, order),)
    well_levels = np.array([well.level for well in wells])
    bulk = bulk if bulk and cut > bulk + _WORTH_CHANNELS else None
    return Region(levels, cut, points, well_levels, pass_level, gentle_level, details, bulk=bulk)


def details_of(observable: Observable) -> tuple[Detail, ...]:
    return (Detail(observable.label, observable.bends, values=observable),)


def observing(region: Region, observable: Observable) -> Region:
    """The region, for a mesh that must resolve φ too."""
    return replace(region, details=region.details + details_of(observable))


def missed_wells(problem: Problem, cells: Cells, order: int) -> tuple[Floats, Floats]:
    """The modes outside a mesh, and generous estimates of their shares of each ρ|μ_k|: (order + 1, modes)."""
    landscape = landscape_of(problem)
    points = np.array([mode.point for mode in landscape.modes])
    missed = np.flatnonzero(cells.locate(landscape.frame.to_local(points))[0] < 0)
    shares = np.zeros((order + 1, len(missed)))
    for k, column in np.ndindex(shares.shape):
        mode = landscape.modes[missed[column]]
        # Laplace's mass, times (1 + level)^k for the growth of μ_k. The 10 is a margin.
        shares[k, column] = 10 * np.exp(k * np.log1p(mode.level) - mass_level(mode, landscape.modes[0], k))
    return points[missed], shares


def input_noise(levels: Levels, margin: float = 1000.0) -> float:
    """The relative error of ρ from rounding U and the points at which it is taken, and from interpolation."""
    frame = levels.frame
    distance = (abs(frame.origin) @ abs(frame.dual) / frame.widths).sum()
    # Rounding moves U by ε|U|, and a point by ε times its distance in widths.
    return float(
        EPSILON * (margin + abs(levels.minimum) + distance) + getattr(levels.potential, "relative_error", 0.0)
    )


def users_cells(mesh: Any, problem: Problem, region: Region, tol: float) -> Cells:
    """A user's mesh in local coordinates. It is refused if it cuts off more than `tol` of ρ, or a pass."""
    levels = region.levels
    cells = _local_cells(mesh, problem)
    level, nearest = boundary_level(cells, levels)
    points, heights, masses = _cloud(problem, tol)
    held = cells.locate(region.wells)[0] >= 0
    if held.sum() > 1 and (share := region.pass_leak(level)) > tol:
        raise cut_off("the pass between the wells", share, tol, _on_mesh(problem, nearest))
    # With every well inside, all that is outside lies above the boundary's level.
    if not held.all() or masses[np.searchsorted(heights, level - 1, "right") :].sum() > tol:
        outside = masses * (cells.locate(points)[0] < 0)
        if outside.sum() > tol:
            where = nearest if outside.sum() < 100 * np.exp(-level) else points[outside.argmax()]
            raise cut_off("ρ", outside.sum(), tol, _on_mesh(problem, where))
    return cells


def _on_mesh(problem: Problem, local: Floats) -> str:
    space = problem.parameter_space
    where = space.unbounded.describe(landscape_of(problem).frame.to_user(local), digits=6)
    return where + f" (a mesh is on the chain's scale: {space.scale_note})" * bool(space.bounded)


def goal_on(cells: Cells | None, goal: Goal, problem: Problem) -> Goal:
    """The goal, told how much of ρ the user's mesh leaves out."""
    if cells is None:
        return goal
    points, _, masses = _cloud(problem, goal.tol)
    return replace(goal, outside=float(masses @ (cells.locate(points)[0] < 0)) + _NO_ACCOUNT * goal.tol)


def _local_cells(mesh: Any, problem: Problem) -> Cells:
    """The last scikit-fem mesh stays checked, with its topology, for sweeps over order and degree.

    It is known by its contents, since its arrays can be changed in place.
    """
    contents = (type(mesh), mesh.p.tobytes(), mesh.t.tobytes()) if isinstance(mesh, skfem.Mesh) else None
    key = _local_cells, problem.sampler.metric.key
    last = problem.findings.of_target.get(key)
    if contents and last and last[0] == contents:
        return last[1]
    read = read_mesh(mesh, problem.dimension)
    cells = Cells(landscape_of(problem).frame.to_local(read.p.T), read.t.T)
    problem.findings.of_target[key] = contents, cells
    return cells


@remembered(depends_on_sampler=False, depends_on_metric=True)
def _cloud(problem: Problem, tol: float) -> tuple[Floats, Floats, Floats]:
    """Points all over ρ, lowest first, their levels and their shares of it, but for those of no account.

    They serve every solve at this `tol`, so they depend on nothing else of any.
    """
    d, depth = problem.dimension, log(1 / (_NO_ACCOUNT * tol))
    wells, cut = wells_with_mass(problem, depth + 5), max(usual_cut(d, 0, tol), depth + 2)
    region = region_around(problem, wells, cut, tol, highest=HIGHEST_PASS[d])
    whole = Space(first_grid(region), {1: 30, 2: 14, 3: 5}[d])
    measure = Measure(whole, region.levels(whole.points))
    heavy = np.flatnonzero(measure.masses > _NO_ACCOUNT * tol / measure.masses.size)
    heavy = heavy[np.argsort(measure.levels.ravel()[heavy])]
    return whole.points[heavy], measure.levels.ravel()[heavy], measure.masses.ravel()[heavy]
