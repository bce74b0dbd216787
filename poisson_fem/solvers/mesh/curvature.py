"""The curvatures a of F that set how fast a series in η converges: its terms fall like powers of ηa."""

import numpy as np

from poisson_fem.expansion.landscapes import landscape_of
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.mesh import domain
from poisson_fem.solvers.mesh.solution import Solution


def curvature_at_modes(problem: Problem) -> float:
    """The largest eigenvalue of ∇²F in a well with mass, or what the lowest well's width makes of it."""
    hessians = np.array([well.hessian for well in domain.wells_with_mass(problem, 20.0)])
    narrowest = landscape_of(problem).frame.widths.min()
    return float(max(np.linalg.eigvalsh(hessians).max(), narrowest**-2) / problem.beta)


def curvature_in_bulk(solution: Solution) -> float:
    """Where ρ has its mass or, if that is more, where the last term has."""
    return float(max(solution.curvatures.max(), np.sqrt(np.mean(solution.tail_curvatures**2))))


def series_rate(solution: Solution) -> float:
    """Times η, how successive terms of a moment compare. For a Gaussian of curvature a it is exactly a/2."""
    return max(curvature_in_bulk(solution) / 2, solution.ripple_rate)
