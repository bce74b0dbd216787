"""How fast a series in η grows where the loss has features that are fine beside one step's noise.

On a ripple of wavenumber K, the chain's means have poles at ηK²/β = ±2πi, however faint the ripple is.
K² is taken as E|∂²H|²/E|∂H|² along each axis, for the Hessian H at points spread like ρ.
"""

import numpy as np

from poisson_fem.solution.solution import Solution

_POINTS = 512
_STEP = 3e-3  # of the differences, in widths of the lowest well
_FAINT = 1e-5  # a mean square change of H over one width, relative to H, that is taken for rounding


def ripple_rate(solution: Solution) -> float:
    """K²/(2πβ). Times η, it is the ratio of successive terms."""
    approximation = solution.approximation
    measure, widths = approximation.main.measure, approximation.frame.widths
    shares = np.cumsum(measure.masses)
    points = measure.space.points[np.searchsorted(shares, shares[-1] * (np.arange(_POINTS) + 0.5) / _POINTS)]
    derivatives = approximation.levels.potential.derivatives
    middle, squares = derivatives(points)[2], []
    for width, step in zip(widths, np.diag(_STEP * widths), strict=True):
        up, down = derivatives(points + step)[2], derivatives(points - step)[2]
        first, second = (up - down) / (2 * _STEP), (up - 2 * middle + down) / _STEP**2
        squares.append(np.mean(second**2) / (np.mean(first**2) + _FAINT * np.mean(middle**2)) / width**2)
    return float(max(squares) / (2 * np.pi * solution.problem.beta))
