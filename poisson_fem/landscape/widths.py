"""The frame at a mode: the Hessian's axes, and along each the distance at which U has risen by a half.

That is the standard deviation of a Gaussian, and it still means something where the Hessian is singular
(x⁴, a ring) or misleading (a skewed well). Of the two sides, the steeper one counts.
"""

import numpy as np

from poisson_fem.landscape import refusals
from poisson_fem.landscape.descent import FARTHEST
from poisson_fem.landscape.potential import Frame, Potential
from poisson_fem.landscape.samples import Samples

RISE = 0.5
# Terms of this size that cancel to less than RISE leave only rounding.
CANCELLATION = 1e14


def frame_at(potential: Potential, mode: Samples) -> Frame:
    """Raises a LossError if U does not rise along one of the axes."""
    origin, hessian, dimension = mode.points[0].copy(), mode.hessians[0], mode.dimension
    # With its diagonal descending, a badly scaled matrix keeps its small eigenvalues.
    order = np.argsort(-np.abs(np.diag(hessian)), kind="stable")
    curvatures, rotation = np.linalg.eigh(hessian[np.ix_(order, order)])
    axes = rotation[np.argsort(order)]
    leading = np.abs(axes).argmax(axis=0)
    arranged = np.argsort(leading, kind="stable")
    axes = (axes * np.sign(axes[leading, np.arange(dimension)]))[:, arranged]
    curvatures = curvatures[arranged]

    cancelling = np.einsum("ik,ij,jk->k", np.abs(axes), np.abs(hessian), np.abs(axes))
    longest = np.minimum(np.sqrt(CANCELLATION / cancelling), FARTHEST)
    widths = np.minimum(np.where(curvatures > 0, np.abs(curvatures) ** -0.5, 1.0), longest)
    below, above = np.zeros(dimension), np.full(dimension, np.inf)
    for attempt in range(100):
        shifts = (axes * widths).T
        rises = potential(np.concatenate([origin + shifts, origin - shifts])) - mode.values[0]
        rises = np.where(np.isfinite(rises), rises, np.inf).reshape(2, dimension).max(axis=0)
        found = (np.abs(rises / RISE - 1) < 0.05) | (above < 1.01 * below)
        if found.all():
            break
        for axis in np.flatnonzero(~found & (rises < RISE) & (widths >= longest)):
            if rises[axis] < 0.05:
                raise refusals.flat(potential.names, axes[:, axis])
            raise refusals.levels_off(potential.names, axes[:, axis], rises[axis])
        below, above = np.where(rises < RISE, widths, below), np.where(rises < RISE, above, widths)
        guess = widths * np.clip(np.sqrt(RISE / np.maximum(rises, 1e-300)), 1e-3, 1e3)
        bracketed = (below > 0) & (above < np.inf)
        if attempt > 2:
            guess = np.where(rises < RISE, np.maximum(guess, 8 * widths), np.minimum(guess, widths / 8))
        guess = np.where(
            bracketed & ((guess <= below) | (guess >= above) | (attempt > 2)), np.sqrt(below * above), guess
        )
        widths = np.where(found, widths, np.minimum(guess, longest))
    return Frame(origin, axes, widths)
