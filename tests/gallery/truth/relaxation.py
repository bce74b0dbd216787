"""The spectral gap of −L, and the asymptotic variance σ² of each observable, in the user's units.

On a line, with J = ∫ρ (φ − ρ(φ)) up to u, the solution of −L v = φ − ρ(φ) has v' = −J/ρ, and σ² = 2 ∫ J²/ρ.
The gap is one over the largest eigenvalue of φ → v, which no barrier makes ill-conditioned.
"""

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigs

from tests.gallery.truth.answers import Truth
from tests.gallery.truth.batches import gibbs_tail_index
from tests.gallery.truth.one_step import potential
from tests.gallery.truth.panels import NODES, Panels
from tests.gallery.truth.plane import relax_in_a_plane


def relaxation(case):
    """The gap, which is zero under a power tail, and the variances."""
    if case.terms:
        gaps, variances = zip(*map(relaxation, case.terms), strict=True)
        return min(gaps), Truth.joined(variances)
    if case.dimension == 2:
        found = [relax_in_a_plane(case, *each) for each in ((20, 72), (30, 96))]
    else:
        resolutions = (
            ((48, 75), (72, 110)) if np.isfinite(gibbs_tail_index(case)) else ((96, 150), (192, 300))
        )
        found = [_relax_on_a_line(case, *each) for each in resolutions]
    gaps, variances = zip(*found, strict=True)
    return (
        Truth.between(*(each * case.rate for each in gaps), rounding=1e-11),
        Truth.between(*(each / case.rate for each in variances), rounding=1e-12),
    )


def _relax_on_a_line(case, count, cut):
    panels = Panels(case, count, cut, float)
    levels = potential(case, panels.points[:, None].astype(np.longdouble))
    rho = np.exp(levels.min() - levels).astype(float)
    rho /= rho @ panels.widths
    weights, mode = rho * panels.widths, rho.argmax()

    def flux(values):
        """From the nearer end, so that it keeps its digits in the tails."""
        source = rho * (values - weights @ values)
        return np.append(
            panels.integral(source, 0)[:mode], panels.integral(source, len(panels.halves))[mode:]
        )

    def inverse(scaled):
        solution = -panels.integral(flux(scaled / np.sqrt(weights)) / rho, mode // NODES)
        return (solution - weights @ solution) * np.sqrt(weights)

    variances = np.array(
        [2 * panels.widths @ (flux(each) ** 2 / rho) for each in case.observed(panels.points[:, None])]
    )
    if np.isfinite(gibbs_tail_index(case)):
        return 0.0, variances
    operator, start = LinearOperator((len(rho),) * 2, inverse, dtype=float), np.linspace(-1, 2, len(rho))
    return 1 / eigs(operator, 1, v0=start, tol=1e-12, return_eigenvectors=False)[0].real, variances
