"""Solve, estimate, then refine the mesh or enlarge the domain, until the tolerance is met or cannot be."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic

import numpy as np

from poisson_fem import progress
from poisson_fem.arrays import Flags, Floats
from poisson_fem.errors import (
    LARGER,
    LOWER_ORDER,
    RAISE_MEMORY,
    RAISE_TOL,
    ROUNDER,
    SMALLER,
    AccuracyError,
    MeshError,
    Remedy,
    setting,
)
from poisson_fem.fem.adaptivity import degrees
from poisson_fem.fem.adaptivity.cost import Cost, cost_of, memory_allowing
from poisson_fem.fem.adaptivity.details import HiddenErrors
from poisson_fem.fem.adaptivity.estimate import Answer, Verdict
from poisson_fem.fem.adaptivity.grid import first_grid, narrowed
from poisson_fem.fem.adaptivity.region import Region, boundary_level
from poisson_fem.fem.adaptivity.resolving import resolving, resolving_nested
from poisson_fem.fem.elements.measure import Measure
from poisson_fem.fem.elements.space import Space
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.fem.mesh.refinement import as_simplices, fitted, refined, sheets, uniformly_refined
from sgld_kernels.blas import one_blas_thread

# A judge solves on the coarse and the fine measure, given the lowest level on the boundary.
Judge = Callable[[Measure, Measure, float], Verdict[Answer]]
Screen = Callable[[Cells, Region, "Goal"], None]

MOST_RELIEF = 3.0
LOOSEST_TOL = 0.1  # beyond which two degrees' difference is no estimate
_CUT_STEP = 10.0
_MOST_ENLARGEMENTS = {1: 6, 2: 2, 3: 2}
# Boxes give way to triangles once they are many, and sheets refine this many times the cells at fault.
_MANY_BOXES, _WASTE = 400, 5
_THINNEST_TO_SPLIT = 300
_FAVOUR = 0.88  # for each degree, since raising it keeps its promise better than halving does
_AIMS = (0.4, 0.8, 2.0)  # of tol: what the next round of a trunk space aims at, and else if that is too dear
_WORTH_NESTING = 0.7  # of the cells of a conforming first mesh
_LEAST_SPARED = {1: 1e-4, 2: 0.05, 3: 0.25}
# A round that multiplies the unknowns by _BROAD gives a rate, which is trusted for _MOST_ROOM times as many.
_BROAD, _MOST_ROOM = 1.5, 12.0
_LITTLE_MEMORY = 4e8  # the rounds up to one of this size take two or three seconds


@dataclass(frozen=True)
class Goal:
    """`memory` is in bytes, and `arrays` is how many numbers the judge holds for each quadrature point."""

    tol: float
    degree: int
    memory: float
    arrays: int = 30
    uniform: bool = False
    is_degree_free: bool = False
    outside: float = 1.0  # a bound on the share of ρ that lies outside the user's mesh
    worst: float = 0.0  # an error above `tol` that will do, once memory has run out
    patience: int = 5  # rounds in which the error must halve
    trunk_degree: int = 0  # if set, automatic boxes start from it, with a degree for each cell and axis
    effort: float = 1.0  # the judge's work at each quadrature point, over that of a few solves
    spent: float = 0.0  # the work of the rounds so far


@dataclass(frozen=True)
class Adapted(Generic[Answer]):
    answer: Answer
    errors: Floats
    rounding: Floats
    unseen: Floats  # the part of `rounding` that is for details between the samples
    region: Region
    boundary_level: float
    history: list[tuple[int, float]]  # unknowns and the largest error, round by round
    tol: float  # the goal's, or else the error that memory allowed, rounded up


@one_blas_thread
def adapt(
    region: Region,
    judge: Judge[Answer],
    goal: Goal,
    mesh: Cells | None = None,
    foresee: Judge[None] | None = None,
    screen: Screen | None = None,
) -> Adapted[Answer]:
    """Start from the user's `mesh`, which is never enlarged, or from an automatic grid.

    `foresee` guesses the tails without solving, which spares a large mesh that is still too short.
    `screen` sees the automatic grid before any work on it, and may refuse.
    """
    history: list[tuple[int, float]] = []
    tails: list[float] = []
    since, outcome = 0, None
    region = narrowed(region) if mesh is None else region
    space, hidden = _first_space(region, mesh, goal, screen)
    while True:
        cells = space.cells
        level, nearest = boundary_level(cells, region.levels)
        verdict: Verdict[Any] | None = None
        if foresee and mesh is None and since == len(history) and len(cells) > _MANY_BOXES:
            sketch = _measure(Space(cells, 2), region)
            verdict = foresee(sketch, sketch, level)
        if verdict is None or verdict.truncation.max() < goal.tol / 2:
            try:
                space = _affordable(space, goal, history, is_first=since == len(history))
            except AccuracyError:
                if outcome is None or not (error := outcome.errors.max()) <= goal.worst:
                    raise
                return replace(
                    outcome, history=history, tol=round(float(np.ceil(error / goal.tol)) * goal.tol, 12)
                )
            outcome, verdict = _solved(space, region, judge, goal, level, hidden)
            history += outcome.history
            if verdict.errors.max() <= goal.tol:
                return replace(outcome, history=history)
            if space.degrees is not None:
                goal = replace(goal, spent=goal.spent + _cost(space.checking, goal).work)
        if _is_truncated(verdict, goal, can_grow=mesh is None):
            tails.append(float(verdict.truncation.max()))
            if mesh is not None and level < region.cut:
                name = verdict.names[int(verdict.truncation.argmax())]
                raise cut_off(name, tails[-1], goal.tol, region.levels.describe(nearest))
            _require_settling(verdict, tails, goal.tol, level, _MOST_ENLARGEMENTS[cells.dimension])
            region = region.enlarged(max(level - region.covered, 0.0) + _CUT_STEP)
            (space, hidden), since = _first_space(region, mesh, goal), len(history)
        else:
            _require_progress(verdict, goal, history[since:])
            _require_reach(space, goal, history[since:])
            space = _improved(space, verdict, goal, region)


def _solved(
    space: Space, region: Region, judge: Judge[Answer], goal: Goal, level: float, hidden: HiddenErrors
) -> tuple[Adapted[Answer], Verdict[Answer]]:
    """One round, on a mesh whose boundary comes down to `level`."""
    progress.report(f"Solving with {space.free:,} unknowns")
    coarse, fine = _measure(space, region), _measure(space.checking, region)
    # Tails are judged as if all the boundary lay at its lowest level, which a box's does not.
    relief = np.clip(np.log(fine.outer_masses(level).sum() / (20 * goal.outside) + 1e-300), 0, MOST_RELIEF)
    verdict = judge(coarse, fine, level + relief)
    unseen = hidden.by_order(len(verdict.names))
    verdict = replace(
        verdict, truncation=verdict.truncation + region.pass_leak(level), rounding=verdict.rounding + unseen
    )
    history = [(space.free, float(verdict.errors.max()))]
    outcome = Adapted(
        verdict.answer, verdict.errors, verdict.rounding, unseen, region, level + relief, history, goal.tol
    )
    return outcome, verdict


def _is_truncated(verdict: Verdict[Any], goal: Goal, *, can_grow: bool) -> bool:
    # The user's mesh cannot grow, so its tails may take more of the tolerance.
    allowed = goal.tol * (0.5 if can_grow else 0.9)
    # A tail says little while the solution is still far from resolved.
    return bool(verdict.truncation.max() > max(allowed, min(verdict.discretization.max(), 1e-2) / 100))


def _measure(space: Space, region: Region) -> Measure:
    return Measure(space, region.levels(space.points))


def cut_off(name: str, share: float, tol: float, where: str) -> MeshError:
    return MeshError(
        f"The mesh cuts off about {min(share, 1):.1g} of {name}, more than tol = {tol:g} allows; the most "
        f"near {where}.",
        "mesh",
        [setting("extend the {} there", mesh=LARGER), RAISE_TOL, "leave the mesh to the solver"],
    )


def _memory_needed(space: Space, goal: Goal) -> float:
    return _cost(space, goal).memory


def _cost(space: Space, goal: Goal) -> Cost:
    return cost_of(space, goal.arrays, goal.memory, goal.effort)


def _limit_needed(space: Space, goal: Goal) -> float:
    """The least limit that allows it. Trunk spaces need so little memory that their work counts too."""
    memory, work = _cost(space, goal)
    return memory if space.degrees is None else max(memory, memory_allowing(goal.spent + work))


def _affordable(space: Space, goal: Goal, history: list[tuple[int, float]], *, is_first: bool) -> Space:
    """At a lower degree, if the first mesh has so many cells that it hardly needs a high one."""
    # In 3-D a degree is worth more than room to refine.
    least, share = (3, 1.0) if space.cells.dimension == 3 else (4, 1 / 3)
    while goal.is_degree_free and is_first and space.degree > least:
        if _limit_needed(space.checking, goal) < share * goal.memory:
            return space
        lower = space.degree - 1
        space = Space(space.cells, lower, None if space.degrees is None else space.degrees.clip(max=lower))
    require_memory(space.checking, goal, history)
    return space


def require_memory(space: Space, goal: Goal, history: list[tuple[int, float]]) -> None:
    needed, count = _limit_needed(space, goal), len(space.cells)
    if needed > goal.memory:
        cost = f"needs {needed / 1e9:.2g} GB, for {count:,} cells"
        if needed > _memory_needed(space, goal):
            cost = f"takes as long as a limit of {needed / 1e9:.2g} GB allows, for {count:,} cells"
        if history:
            best = min(error for _, error in history)
            reason = f"The error reached {best:.1e}; going on {cost}."
            remedies = [*[RAISE_TOL] * (best <= LOOSEST_TOL), LOWER_ORDER]
        else:
            reason = f"The first mesh {cost}."
            remedies = [
                setting("use a coarser {}", mesh=SMALLER),
                setting("lower the {}", degree=SMALLER),
                Remedy("lower beta if the wells are deep"),
            ]
        raise AccuracyError(
            f"tol = {goal.tol:g} cannot be met within the memory limit of {goal.memory / 1e9:g} GB. {reason}",
            "tol",
            [*remedies, RAISE_MEMORY],
        )


def _first_space(
    region: Region, mesh: Cells | None, goal: Goal, screen: Screen | None = None
) -> tuple[Space, HiddenErrors]:
    """And what may lie between its samples, which refinement only lessens."""
    grid = first_grid(region) if mesh is None else fitted(mesh, region)
    if screen and mesh is None:
        screen(grid, region, goal)
    cells, hidden = resolving(grid, region, goal.degree, goal.tol, is_free=mesh is None)
    cells = _joined(cells, region)
    if mesh is None and goal.trunk_degree:
        if (cells.are_simplices or len(cells) > _MANY_BOXES) and not region.is_channelled:
            most = int(len(cells) * (1 if cells.are_simplices else _WORTH_NESTING))
            cells, hidden = resolving_nested(grid, region, goal.degree, goal.tol, most) or (cells, hidden)
        if not cells.are_simplices:
            degree = max(goal.trunk_degree - (len(cells) > _MANY_BOXES), goal.degree)
            return Space(cells, degree, degrees.first_degrees(cells, region, degree)), hidden
    return Space(cells, goal.degree), hidden


def _joined(cells: Cells, region: Region) -> Cells:
    holders = cells.locate(region.wells)[0]
    apart = (holders < 0) | (cells.pieces[holders] != cells.pieces[holders[0]])
    if apart.any():
        raise MeshError(
            f"The mesh does not join the well at {region.levels.describe(region.wells[apart.argmax()])} "
            "to the others through their saddle.",
            "mesh",
            [setting("extend the {}", mesh=LARGER), setting("raise {}", cut=LARGER)],
        )
    return cells.kept(cells.pieces == cells.pieces[holders[0]])


def _require_settling(verdict: Verdict[Any], tails: list[float], tol: float, level: float, most: int) -> None:
    """Refuse as soon as the tails' decay shows that the remaining enlargements will not do."""
    left = most + 1 - len(tails)
    # Where ρ itself has settled, a term that lies mostly at the boundary has not even reached its peak.
    is_growing = tails[-1] > 0.3 and (len(verdict.names) == 1 or verdict.truncation[0] < 1e-3)
    if is_growing or left == 0 or (len(tails) > 1 and tails[-1] * (tails[-1] / tails[-2]) ** left > tol / 2):
        # The first of the quantities that suffer about as much as any.
        name = verdict.names[int(np.argmax(verdict.truncation > verdict.truncation.max() / 10))]
        raise AccuracyError(
            f"{name} does not settle in the tails: about {min(tails[-1], 1):.1g} of it "
            f"still lies where βF is {level:.0f} above its minimum, against tol = {tol:g}. The tails are "
            "too heavy, or the curvature grows too fast in them.",
            "order",
            [*[LOWER_ORDER] * (len(verdict.names) > 1), ROUNDER],
        )


def _require_progress(verdict: Verdict[Answer], goal: Goal, history: list[tuple[int, float]]) -> None:
    errors, patience = [error for _, error in history], goal.patience
    is_rounded = verdict.rounding.max() > max(goal.tol, verdict.discretization.max() / 30)
    # Behind a barrier, a coarse mesh amplifies rounding errors that a finer one does not.
    is_rounded &= len(errors) > 2 or errors[-1] < 1e-3
    is_stuck = len(errors) > patience and min(errors[-patience:]) > min(errors[:-patience]) / 2
    if is_rounded or (is_stuck and history[-1][0] > 3 * history[-patience - 1][0]) or len(errors) > 60:
        raise AccuracyError(
            f"tol = {goal.tol:g} cannot be met for {verdict.names[int(verdict.errors.argmax())]}: the "
            f"error reached {min(errors):.1e} and stopped falling, most likely at the rounding errors of "
            "the loss and its derivatives.",
            "tol",
            [RAISE_TOL, LOWER_ORDER, "centre the data"],
        )


def _require_reach(space: Space, goal: Goal, history: list[tuple[int, float]]) -> None:
    """Refuse as soon as the rate of convergence shows that memory will run out first.

    Once simplices are refined along whole lines or sheets, the error falls like unknowns^(−degree/d).
    """
    cells = space.cells
    if not cells.are_simplices or len(history) < 3:
        return
    (before, earlier), (unknowns, error) = history[-2:]
    if unknowns < _BROAD * before or error > earlier / 2:
        return
    room = goal.memory / _memory_needed(space.checking, goal)
    rate = max(np.log(earlier / error) / np.log(unknowns / before), space.degree / cells.dimension)
    # While little is spent, a `tol` that may give way is not worth the whole memory.
    bearable = goal.worst if cells.dimension == 3 or goal.memory > _LITTLE_MEMORY * room else 0.0
    if room < _MOST_ROOM and error * room**-rate > max(goal.tol, bearable):
        # Rounds overshoot, so the remedy counts on a part of the room only.
        within = 10 ** np.ceil(np.log10(error * max(room / 3, 1) ** (-0.75 * rate)))
        raise AccuracyError(
            f"tol = {goal.tol:g} cannot be met within the memory limit of {goal.memory / 1e9:g} GB: the "
            f"error reached {error:.1e} with {len(cells):,} cells, and falls too slowly.",
            "tol",
            [
                "if the loss has a smoothed kink or another sharp bend, widen it",
                *[setting("use {}", tol=float(f"{within:g}"))] * bool(within <= LOOSEST_TOL),
                LOWER_ORDER,
                RAISE_MEMORY,
            ],
        )


def _improved(space: Space, verdict: Verdict[Answer], goal: Goal, region: Region) -> Space:
    if goal.uniform:
        return Space(fitted(uniformly_refined(space.cells), region), space.degree)
    blame = verdict.blame(
        np.flatnonzero(verdict.discretization > min(goal.tol, verdict.discretization.max()) / 3).tolist()
    )
    if space.degrees is None:
        return Space(fitted(_refined(space.cells, blame, verdict, goal, region), region), space.degree)
    errors = blame * (verdict.discretization.max() / blame.sum())
    for aim in (goal.tol * share for share in _AIMS if share < 1 or goal.worst):
        spaces = degrees.improvements(space, errors, aim, region)
        needs = {each: _limit_needed(each.checking, goal) for each in spaces}
        finer = min(needs, key=lambda each: (needs[each] > goal.memory, needs[each] * _FAVOUR**each.degree))
        if needs[finer] <= goal.memory:
            break
    return finer


def _refined(cells: Cells, blame: Floats, verdict: Verdict[Answer], goal: Goal, region: Region) -> Cells:
    # What may be left unrefined: most of the tolerance, or a share of an error that is still far from it.
    spared = float(
        np.clip(0.3 * goal.tol / verdict.discretization.max(), _LEAST_SPARED[cells.dimension], 0.5)
    )
    widths = region.levels.frame.widths
    if cells.are_simplices:
        return refined(cells, _largest(blame.sum(axis=1), spared)[:, None], widths)
    layers = sheets(cells)
    marked = _largest(np.bincount(layers.ravel(), blame.ravel()), spared)[layers]
    if cells.dimension == 2 and len(cells) > _MANY_BOXES:
        is_wasteful = marked.any(axis=1).sum() > _WASTE * _largest(blame.sum(axis=1), spared).sum()
        # Triangles that are cut from slivers lose the alignment that made those work.
        if is_wasteful and np.linalg.cond(cells.jacobians / widths[:, None]).max() < _THINNEST_TO_SPLIT:
            return as_simplices(cells)
    return refined(cells, marked, widths)


def _largest(errors: Floats, spared: float) -> Flags:
    """The fewest items that hold all but the share `spared` of the errors (Dörfler's marking)."""
    ascending = np.sort(errors)
    # Mirror images differ by rounding, and should be refined together.
    return errors >= 0.999 * ascending[np.searchsorted(np.cumsum(ascending), spared * errors.sum())]
