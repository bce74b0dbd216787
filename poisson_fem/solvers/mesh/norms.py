"""A solve against a formula: ‖e‖_L1 = ∫ρ|e|, ‖e‖_L2 = (∫ρ e²)^½ and ‖e‖_H1 = (∫ρ|∇e|²)^½."""

import numpy as np
from scipy.linalg import norm

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem.observable import Observable
from poisson_fem.solvers.mesh.approximation import Approximation

NORMS = ("L1", "L2", "H1")

# A function's values (cells, points) and its gradient (d, cells, points).
Jet = tuple[Floats, Floats]


def norms_of(masses: Floats, values: Floats, gradient: Floats) -> list[float]:
    # BLAS's norm, since the square of an exit time can overflow.
    roots = [norm((np.sqrt(masses) * each).ravel(), check_finite=False) for each in (values, gradient)]
    return [np.vdot(masses, abs(values)), *roots]


def exact_jet(exact: Observable, approximation: Approximation) -> Jet:
    """At the main solve's quadrature points, with the gradient in its local coordinates."""
    measure, frame = approximation.main.measure, approximation.frame
    points = frame.to_user(measure.space.points)
    with np.errstate(all="ignore"):
        jet = np.vstack([exact(points), (exact.gradient(points) @ frame.axes).T])
    jet[:, measure.masses.ravel() == 0] = 0
    if not (abs(jet) < 1e280).all():
        where = approximation.levels.describe(measure.space.points[(abs(jet) < 1e280).all(axis=0).argmin()])
        raise InputError(
            f"{exact.label} or its gradient is not finite at {where}, so it is no solution. Correct it.",
            "exact",
        )
    jet = jet.reshape(-1, *measure.masses.shape)
    return jet[0], jet[1:]
