"""Each well's share of ρ: the mass of the points that lead downhill to its mode."""

from contextlib import suppress

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import Floats, Integers
from poisson_fem.errors import AccuracyError, LimitError
from poisson_fem.expansion.potential import LossPotential
from poisson_fem.landscape.samples import Samples
from poisson_fem.landscape.search.descent import descend
from poisson_fem.laws.density import Density
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.choice import tabulating_solver
from poisson_fem.solvers.wells import mass_level

# By dimension: doublings of the solver's quadrature, and the neighbours among which a point descends.
_REFINEMENT = {1: 6, 2: 1, 3: 0}
_NEIGHBOURS = {1: 8, 2: 24, 3: 40}
_LIGHT = 1e-6


def well_masses(problem: Problem) -> Floats:
    """A well too light for the quadrature to see, or too well walled in to mesh, gets Laplace's estimate."""
    modes = landscape_of(problem).modes
    masses = np.exp([-mass_level(mode, modes[0]) for mode in modes])
    if len(modes) > 1:
        with suppress(AccuracyError, LimitError):
            measured = _integrated(problem)
            seen = measured > _LIGHT
            masses = np.where(seen, measured, np.minimum(masses / masses[seen].sum(), _LIGHT))
    return masses / masses.sum()


def _integrated(problem: Problem) -> Floats:
    from scipy.spatial import KDTree

    landscape, dimension = landscape_of(problem), problem.dimension
    points, volumes, rho = Density(tabulating_solver(problem).solve(0, tol=1e-3), 0.0, 0).quadrature(
        _REFINEMENT[dimension]
    )
    kept = volumes * rho > 1e-2 * _LIGHT / len(rho)
    masses, rho, frame = (volumes * rho)[kept], rho[kept], landscape.frame
    scaled = frame.to_local(points[kept]) / frame.widths
    distances, neighbours = KDTree(scaled).query(scaled, _NEIGHBOURS[dimension])
    slopes = np.log(rho[neighbours] / rho[:, None]) / np.maximum(distances, 1e-300)
    ends = neighbours[np.arange(len(rho)), slopes.argmax(axis=1)]
    for _ in range(len(rho).bit_length()):
        ends = ends[ends]
    pits, homes = np.unique(ends, return_inverse=True)
    return np.bincount(_modes_below(problem, points[kept][pits])[homes], masses, len(landscape.modes))


def _modes_below(problem: Problem, points: Floats) -> Integers:
    landscape, potential = landscape_of(problem), LossPotential(problem)
    basis = landscape.frame.axes * landscape.frame.widths
    with np.errstate(all="ignore"):
        ends = descend(
            potential, Samples.of(potential, points), basis, 0.1, tolerance=1e-6, steps=200, growth=1.3
        )
    offsets = ends.ends.points[:, None] - np.array([mode.point for mode in landscape.modes])
    return np.linalg.norm(offsets @ np.linalg.inv(basis).T, axis=2).argmin(axis=1)
