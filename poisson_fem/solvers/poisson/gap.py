"""The spectral gap of −L. A well or a shelf with no mass can set it, so it has a domain of its own."""

from contextlib import suppress
from dataclasses import replace
from math import log
from typing import Any

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.errors import AccuracyError, LimitError, with_own_remedies
from poisson_fem.fem.adaptivity.adapt import Goal, adapt
from poisson_fem.fem.adaptivity.estimate import Verdict
from poisson_fem.fem.adaptivity.region import Region
from poisson_fem.fem.elements.measure import Measure
from poisson_fem.fem.linear.spectrum import judge_gap
from poisson_fem.landscape.search.probing import OUTLOOK
from poisson_fem.landscape.shelves import Shelves
from poisson_fem.landscape.survey import Mode
from poisson_fem.problem.findings import remembered
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import progress_shown
from poisson_fem.solvers.mesh import domain
from poisson_fem.solvers.poisson.gap_line import gap_on_line
from poisson_fem.solvers.wells import wells_with_mass

GAP_TOL = {1: 1e-7, 2: 5e-5, 3: 5e-3}
_DEGREE = {1: 10, 2: 6, 3: 3}
_TRUNK_DEGREE = 4
_MEMORY = {1: 2e9, 2: 2e9, 3: 4e9}
_UNDERFLOW = 800.0  # a barrier whose rate of crossing rounds to zero
_REACH = {1: 600.0, 2: 600.0, 3: 150.0}  # the highest cut, before ρ underflows or the cells are too many
_EDGE = 10.0  # levels by which the cut must clear a shelf
# A shelf that is this many widths out, or this high, is near where the search ends, and is taken to go on.
_ENDLESS, _ENDLESS_LEVEL = 1e10, OUTLOOK / 20
_REMEDY = "A narrower prior, or parameters in which the posterior is rounder, bring the slowest mode closer."


@progress_shown()
@with_own_remedies
def spectral_gap(problem: Problem) -> float:
    """To the relative error GAP_TOL."""
    return _gap_of_potential(problem) / problem.beta


def spectral_gap_error(problem: Problem) -> float:
    return GAP_TOL[problem.dimension] * spectral_gap(problem)


def relaxation_rate(problem: Problem) -> float:
    """The gap, to 1%, of the diffusion that is reflected where ρ has all but 1e-6 of its mass inside.

    Unlike the spectral gap it always exists, and it is what sets a burn-in.
    """
    region = _region(problem, wells_with_mass(problem, 14.0), 14.0, 1e-2)

    def judge(coarse: Measure, fine: Measure, _: float) -> Verdict[float]:
        return judge_gap(coarse, fine, np.inf, region.levels, tol=1e-2)

    return adapt(region, judge, _goal(problem, 1e-2)).answer / problem.beta


def _region(problem: Problem, wells: list[Mode], cut: float, tol: float) -> Region:
    """Every well counts in full, however light. An error δ in U moves the gap by a factor e^2δ at most."""
    return domain.region_around(
        problem, wells, cut, tol, is_gentle=True, discounts=[0.0] * len(wells), accuracy=tol / 1000
    )


def _goal(problem: Problem, tol: float) -> Goal:
    d = problem.dimension
    return Goal(tol, _DEGREE[d], _MEMORY[d], arrays=100, trunk_degree=_TRUNK_DEGREE * (d == 3))


@remembered(depends_on_sampler=False, depends_on_metric=True)
def _gap_of_potential(problem: Problem) -> float:
    others = landscape_of(problem).modes[1:]
    if any(_UNDERFLOW < mode.saddle_level - mode.level < np.inf for mode in others):
        return 0.0
    wells = wells_with_mass(problem, 20.0)
    gap = _gap_on(problem, wells)
    slow = [mode for mode in others if mode not in wells and _escape_rate(mode) < 100 * gap]
    return _gap_on(problem, wells + slow) if slow else gap


def _escape_rate(mode: Mode) -> float:
    """Kramers' estimate, from the well's softest direction."""
    return float(
        abs(np.linalg.eigvalsh(mode.hessian)).min() * np.exp(mode.level - mode.saddle_level) / (2 * np.pi)
    )


def _gap_on(problem: Problem, wells: list[Mode]) -> float:
    """Raise the cut until it holds every slower shelf, and the slowest mode's tail."""
    landscape, tol, reach = landscape_of(problem), GAP_TOL[problem.dimension], _REACH[problem.dimension]
    margin = log(1 / tol) + 10
    # A heavy tail is slower than any rate, so it needs no solve to be seen.
    _require_steepening(problem, landscape.shelves(margin, 1e-10 / landscape.frame.widths.max() ** 2))
    region = _region(problem, wells, margin, tol)
    try:
        gap, tail = _solved(problem, region)
    except AccuracyError as error:
        raise AccuracyError(f"The spectral gap does not settle as the mesh is refined. {_REMEDY}") from error
    last_cut, last_tail = 0.0, np.inf
    while True:
        cut, shelves = region.cut, landscape.shelves(region.cut - _EDGE, gap)
        _require_steepening(problem, shelves)
        rise = max(_EDGE, cut / 3)
        if len(shelves.levels):
            slowest = np.where(shelves.levels + margin < reach, shelves.rates, np.inf).argmin()
            rise, tail = max(rise, shelves.levels[slowest] + margin - cut), np.inf
        elif tail <= tol / 2:
            return gap
        elif tail < last_tail < np.inf:
            rise = min(max((cut - last_cut) * log(8 * tail / tol) / log(last_tail / tail), _EDGE), cut)
        last_cut, last_tail = cut, tail
        if cut + rise < reach:
            with suppress(AccuracyError, LimitError):
                gap, tail = _solved(problem, larger := region.enlarged(float(rise)))
                region = larger
                continue
        return _gap_beyond_reach(problem, region, gap, shelves)


def _solved(problem: Problem, region: Region) -> tuple[float, float]:
    """The gap and its relative error from truncation. If that is too large, the gap is rough too."""
    tol = GAP_TOL[problem.dimension]

    def judge(coarse: Measure, fine: Measure, level: float) -> Verdict[tuple[float, float]]:
        verdict: Verdict[Any] = judge_gap(coarse, fine, level, region.levels, tol=tol)
        tail, zero = float(verdict.truncation[0]), np.zeros(1)
        verdict = replace(verdict, answer=(verdict.answer, tail))
        if tail <= tol / 2:
            return verdict
        is_resolved = verdict.discretization[0] < min(100 * tail, 0.1)
        return replace(verdict, truncation=zero, discretization=verdict.discretization * (not is_resolved))

    return adapt(region, judge, _goal(problem, tol)).answer


def _require_steepening(problem: Problem, shelves: Shelves) -> None:
    frame = landscape_of(problem).frame
    distances = np.abs(frame.to_local(shelves.points) / frame.widths).max(axis=1)
    endless = shelves.points[(distances > _ENDLESS) | (shelves.levels > _ENDLESS_LEVEL)]
    if len(endless):
        heading = problem.parameter_space.heading(endless[-1] - frame.origin)
        raise AccuracyError(
            f"The spectral gap does not settle: the slope stays small {heading}, so that tail is exponential "
            "or heavier, and L has no gap or no slowest mode. A term that grows as the square of the "
            "distance in that direction gives it one."
        )


def _gap_beyond_reach(problem: Problem, region: Region, gap: float, shelves: Shelves) -> float:
    landscape = landscape_of(problem)
    if problem.dimension == 1:
        # Each domain reaches four times as high as the last. The mode dies off faster than exponentially.
        last = None
        for level in max(region.cut, shelves.levels.max(initial=0.0)) * 4.0 ** np.arange(1, 6):
            found = gap_on_line(region.levels, np.concatenate(landscape.extent(level)), GAP_TOL[1])
            if found is None or level > landscape.blur_level:
                break
            if last and abs(found / last - 1) < GAP_TOL[1]:
                return found
            last = found
    cause = f"its mode still reaches past where βF is {region.cut:.0f} above its minimum"
    if len(shelves.levels):
        slowest = shelves.rates.argmin()
        cause = (
            f"the diffusion is slower near {problem.parameter_space.describe(shelves.points[slowest])}, "
            f"where βF is {shelves.levels[slowest]:.3g} above its minimum, which no mesh can reach"
        )
    raise AccuracyError(
        f"The spectral gap does not settle: {cause}. Lower down, it relaxes at the rate "
        f"{gap / problem.beta:.3g}. {_REMEDY}"
    )
