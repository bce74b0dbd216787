"""What sets the growth of a series in η: the curvature where its terms live, and the loss's finest features.

On a ripple of wavenumber K, the chain's means have poles at ηK²/β = ±2πi, however faint the ripple is.
K² is taken as E|∂²H|²/E|∂H|² along each axis, for the Hessian H at points spread like ρ.
"""

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.fem.elements.measure import Measure
from poisson_fem.solvers.mesh.approximation import Approximation

_POINTS = 512
_STEP = 3e-3  # of the differences, in widths of the lowest well
_FAINT = 1e-5  # a mean square change of H over one width, relative to H, that is taken for rounding


def spread_like(measure: Measure, factor: Floats | float) -> Integers:
    """The places of quadrature points that have the density ρ·factor."""
    shares = np.cumsum(measure.masses * factor)
    return np.searchsorted(shares, shares[-1] * (np.arange(_POINTS) + 0.5) / _POINTS)


def _spread_like(approximation: Approximation, factor: Floats | float) -> Floats:
    measure = approximation.main.measure
    return measure.space.points[spread_like(measure, factor)]


def tail_curvatures(approximation: Approximation, size: float) -> Floats:
    """The size of ∇²F at points spread like ρ|μ_N|. `size` is μ_N's natural one, in case it is zero."""
    fields = approximation.main.fields
    points = _spread_like(approximation, size / 10 + (abs(fields[-1].values) if fields else 0))
    hessians = approximation.levels.potential.derivatives(points)[2]
    return abs(np.linalg.eigvalsh(hessians)).max(axis=1) / approximation.problem.beta


def ripple_rate(approximation: Approximation) -> float:
    """K²/(2πβ). Times η, it is the ratio of successive terms."""
    points, widths = _spread_like(approximation, 1.0), approximation.frame.widths
    derivatives = approximation.levels.potential.derivatives
    middle, squares = derivatives(points)[2], []
    for width, step in zip(widths, np.diag(_STEP * widths), strict=True):
        up, down = derivatives(points + step)[2], derivatives(points - step)[2]
        first, second = (up - down) / (2 * _STEP), (up - 2 * middle + down) / _STEP**2
        squares.append(np.mean(second**2) / (np.mean(first**2) + _FAINT * np.mean(middle**2)) / width**2)
    return float(max(squares) / (2 * np.pi * approximation.problem.beta))
