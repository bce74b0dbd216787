"""What every solver takes from the landscape: that it passes the survey, and the wells that matter."""

from math import log
from typing import Any

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.landscape.survey import Mode
from poisson_fem.problem.problem import Problem, require_problem


def solvable(problem: Any) -> Problem:
    """The problem, once its landscape has passed the survey."""
    require_problem(problem)
    landscape_of(problem)
    return problem


def mass_level(mode: Mode, lowest: Mode, order: int = 0) -> float:
    """−log of a well's share of ρ|μ_order|: a wide well holds more, and a narrow one has larger μ_k."""
    own, other = ([*map(log, each.curvatures)] for each in (mode, lowest))
    gains = (sum(other) - sum(own)) / 2, order * (max(own) - max(other))
    return float(mode.level - sum(min(max(gain, 0), 40) for gain in gains))


def wells_with_mass(problem: Problem, cut: float, order: int = 0) -> list[Mode]:
    modes = landscape_of(problem).modes
    return [modes[0], *(mode for mode in modes[1:] if mass_level(mode, modes[0], order) < cut)]


def curvature_at_modes(problem: Problem) -> float:
    """The largest eigenvalue of ∇²F in a well with mass, or what the lowest well's width makes of it."""
    hessians = np.array([well.hessian for well in wells_with_mass(problem, 20.0)])
    narrowest = landscape_of(problem).frame.widths.min()
    return float(max(np.linalg.eigvalsh(hessians).max(), narrowest**-2) / problem.beta)
