"""The spectral gap of −L. A well with no mass to speak of can set it, so it has a domain of its own."""

from functools import partial
from math import log
from weakref import WeakKeyDictionary

import numpy as np

from poisson_fem.errors import AccuracyError
from poisson_fem.expansion.terrain import landscape_of
from poisson_fem.fem.adaptivity import Goal, adapt
from poisson_fem.fem.estimate import Verdict
from poisson_fem.fem.measure import Measure
from poisson_fem.fem.spectrum import judge_gap
from poisson_fem.landscape.survey import Mode
from poisson_fem.problem.problem import Problem
from poisson_fem.solution import domain

GAP_TOL = {1: 1e-7, 2: 5e-5, 3: 5e-3}
_DEGREE = {1: 10, 2: 6, 3: 3}
_MEMORY = 2e9
_UNDERFLOW = 800.0  # a barrier whose rate of crossing rounds to zero

_gaps: WeakKeyDictionary[Problem, float] = WeakKeyDictionary()


def spectral_gap(problem: Problem) -> float:
    """To the relative error GAP_TOL."""
    if problem not in _gaps:
        _gaps[problem] = _gap_of_potential(problem) / problem.beta
    return _gaps[problem]


def relaxation_rate(problem: Problem) -> float:
    """The gap, to 1%, of the diffusion that is reflected where ρ has all but 1e-6 of its mass inside.

    Unlike the spectral gap it always exists, and it is what sets a burn-in.
    """
    region = domain.region_around(problem, domain.wells_with_mass(problem, 14.0), 14.0, 1e-2, is_gentle=True)

    def judge(coarse: Measure, fine: Measure, _: float) -> Verdict[float]:
        return judge_gap(coarse, fine, np.inf, tol=1e-2)

    return adapt(region, judge, _goal(problem, 1e-2)).answer / problem.beta


def _goal(problem: Problem, tol: float) -> Goal:
    return Goal(tol, _DEGREE[problem.dimension], _MEMORY, arrays=100)


def _gap_of_potential(problem: Problem) -> float:
    others = landscape_of(problem).modes[1:]
    if any(_UNDERFLOW < mode.saddle_level - mode.level < np.inf for mode in others):
        return 0.0
    wells = domain.wells_with_mass(problem, 20.0)
    gap = _gap_on(problem, wells)
    slow = [mode for mode in others if mode not in wells and _escape_rate(mode) < 100 * gap]
    return _gap_on(problem, wells + slow) if slow else gap


def _escape_rate(mode: Mode) -> float:
    """Kramers' estimate, from the well's softest direction."""
    return float(
        abs(np.linalg.eigvalsh(mode.hessian)).min() * np.exp(mode.level - mode.saddle_level) / (2 * np.pi)
    )


def _gap_on(problem: Problem, wells: list[Mode]) -> float:
    tol = GAP_TOL[problem.dimension]
    region = domain.region_around(problem, wells, log(1 / tol) + 10, tol, is_gentle=True)
    try:
        return adapt(region, partial(judge_gap, tol=tol), _goal(problem, tol)).answer
    except AccuracyError as error:
        raise AccuracyError(
            "The spectral gap does not settle as the domain grows and the mesh is refined. With tails that "
            "are exponential or heavier, L may have no gap or no slowest mode. A Gaussian prior gives it one."
        ) from error
