"""What sets the growth of a series in η: the curvature where its terms live, and the loss's finest features.

On a ripple of wavenumber K, the chain's means have poles at ηK²/β = ±2πi, however faint the ripple is.
K² is taken as E|∂²H|²/E|∂H|² along each axis, for the Hessian H at points spread like ρ.
"""

from typing import TYPE_CHECKING

import numpy as np

from poisson_fem.arrays import Floats

if TYPE_CHECKING:
    from poisson_fem.solvers.protocol import TabulatedExpansion

_STEP = 3e-3  # of the differences, in widths of the lowest well
_FAINT = 1e-5  # a mean square change of H over one width, relative to H, that is taken for rounding


def tail_curvatures(solution: "TabulatedExpansion") -> Floats:
    """The size of ∇²F at points spread like ρ|μ_N|, or like ρ if μ_N is far below its natural size."""
    rule = solution.quadrature()
    points = rule.points[rule.spread_like(solution.sizes[-1] / 10 + abs(rule.terms[-1]))]
    return abs(np.linalg.eigvalsh(rule.potential.derivatives(points)[2])).max(axis=1) / solution.problem.beta


def ripple_rate(solution: "TabulatedExpansion") -> float:
    """K²/(2πβ). Times η, it is the ratio of successive terms."""
    rule = solution.quadrature()
    points = rule.points[rule.spread_like(1.0)]
    widths, derivatives = rule.frame.widths, rule.potential.derivatives
    middle, squares = derivatives(points)[2], []
    for width, step in zip(widths, np.diag(_STEP * widths), strict=True):
        up, down = derivatives(points + step)[2], derivatives(points - step)[2]
        first, second = (up - down) / (2 * _STEP), (up - 2 * middle + down) / _STEP**2
        squares.append(np.mean(second**2) / (np.mean(first**2) + _FAINT * np.mean(middle**2)) / width**2)
    return float(max(squares) / (2 * np.pi * solution.problem.beta))


def curvature_in_bulk(solution: "TabulatedExpansion") -> float:
    """Where ρ has its mass or, if that is more, where the last term has."""
    return float(max(solution.curvatures.max(), np.sqrt(np.mean(solution.tail_curvatures**2))))
