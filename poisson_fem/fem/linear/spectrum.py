"""The smallest non-zero eigenvalue λ of ∫ρ ∇u·∇v = λ ∫ρ u v, by Lanczos on the inverse."""

import numpy as np
from scipy.linalg import eigh_tridiagonal, norm

from poisson_fem.arrays import Floats
from poisson_fem.fem.adaptivity.estimate import SAFETY, Verdict, axis_shares
from poisson_fem.fem.elements.measure import Levels, Measure
from poisson_fem.fem.elements.space import Field, Space
from poisson_fem.fem.linear.laplacian import Laplacian

_MOST_STEPS = 120
# By dimension, the degrees added for the rule that checks the fine one, which about double its points.
_RICHER = {1: 16, 2: 6, 3: 2}


def judge_gap(
    coarse: Measure, fine: Measure, boundary_level: float, levels: Levels, *, tol: float
) -> Verdict[float]:
    laplacian, check = Laplacian(coarse), Laplacian(fine)
    gap, mode, residual = _slowest_mode(laplacian, _generic_start(coarse), tol)
    start = mode.raised(fine.space)
    # A sliver of the generic start lets the fine space find a mode that the coarse one ranks wrongly.
    finer_gap, finer_mode, finer_residual = _slowest_mode(
        check, start.values + 1e-2 * _generic_start(fine), tol
    )

    change = SAFETY * abs(gap / finer_gap - 1)
    # Near a sharp bend a rule's error swings slowly with its degree, so two degrees can share most of it.
    missed = np.zeros(len(fine.masses))
    if change <= tol:
        richer = Space(fine.space.cells, fine.space.degree + _RICHER[fine.space.cells.dimension])
        missed = _defects(Measure(richer, levels(richer.points)), finer_mode.raised(richer), finer_gap)
        missed = 2 * abs(missed - _defects(fine, finer_mode, finer_gap))  # half may be left in that rule too

    def blame(_: object) -> Floats:
        improved = check.solve(source=gap * start.values)
        difference = improved.plus(start, -1)
        energies = (fine.stiffness * difference.gradient() ** 2).sum(axis=(0, 2))
        return (change * energies / (energies.sum() or 1) + missed)[:, None] * axis_shares(difference, fine)

    return Verdict(
        finer_gap,
        ["The slowest mode of L"],
        np.array([change + missed.sum()]),
        np.array([np.vdot(fine.outer_masses(boundary_level), finer_mode.values**2)]),
        np.array([residual + finer_residual + check.rounding]),
        blame,
    )


def _defects(measure: Measure, mode: Field, gap: float) -> Floats:
    """Each cell's ∫ρ (|∇u|²/λ − u²). An error in their sum is the relative error of λ."""
    roots = np.sqrt(measure.masses)  # behind a barrier, u² alone can overflow
    energies = ((roots / np.sqrt(gap) * mode.gradient()) ** 2).sum(axis=(0, 2))
    return energies - ((roots * mode.values) ** 2).sum(axis=1)


def _generic_start(measure: Measure) -> Floats:
    """A smooth function with no symmetry, of about unit size in every cell however little mass it has."""
    points = measure.space.points
    spread = np.sqrt(measure.masses.ravel() @ points**2)
    slopes = np.sqrt([2.0, 3.0, 5.0])[: points.shape[1]] / spread
    values = np.arcsinh(points @ slopes + 0.5 + 0.3 * np.sum((points / spread) ** 2, axis=1))
    noise = np.random.default_rng(0).standard_normal(len(measure.cell_levels)) * np.exp(
        measure.cell_levels / 2
    )
    return values.reshape(measure.masses.shape) + noise[:, None] / np.sqrt(len(noise))


def _slowest_mode(laplacian: Laplacian, start: Floats, tol: float) -> tuple[float, Field, float]:
    """The eigenvalue, its normalized eigenfunction, and a bound on the iteration's relative error."""
    measure = laplacian.measure
    # Vectors are held times √ρ, so that inner products are plain ones. Rows cost memory only once written.
    roots = np.sqrt(measure.masses)
    unweighted = np.divide(1, roots, out=np.zeros_like(roots), where=roots > 0)
    basis = np.empty((_MOST_STEPS + 1, roots.size))

    def inverse(vector: Floats) -> Field:
        return laplacian.solve(source=vector.reshape(roots.shape) * unweighted)

    basis[0] = (roots * (start - measure.mean(start))).ravel()
    basis[0] /= norm(basis[0])
    diagonal: list[float] = []
    couplings: list[float] = []
    for step in range(1, _MOST_STEPS + 1):
        vector = (roots * inverse(basis[step - 1]).values).ravel()
        overlaps = basis[:step] @ vector
        vector -= overlaps @ basis[:step]
        vector -= (basis[max(step - 2, 0) : step] @ vector) @ basis[max(step - 2, 0) : step]
        # Behind a barrier the entries' squares can overflow: hence the scale, and BLAS's norm.
        diagonal.append(overlaps[-1])
        scale = max(diagonal)
        values, vectors = eigh_tridiagonal(np.array(diagonal) / scale, np.array(couplings) / scale)
        couplings.append(norm(vector))
        residual = couplings[-1] * abs(vectors[-1, -1]) / (values[-1] * scale)
        if residual < tol / 8:
            break
        basis[step] = vector / couplings[-1]
    gap = 1 / (values[-1] * scale)
    return float(gap), inverse(vectors[:, -1] @ basis[:step]).times(gap), float(residual)
