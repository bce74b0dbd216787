"""The frame at a mode: the Hessian's axes, and along each the distance at which U has risen by a half.

That is the standard deviation of a Gaussian, and it still means something where the Hessian is singular
(x⁴, a ring) or misleading (a skewed well). Of the two sides, the steeper one counts.
"""

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.landscape import refusals
from poisson_fem.landscape.noise import Guarded
from poisson_fem.landscape.potential import Frame
from poisson_fem.landscape.samples import Samples
from poisson_fem.landscape.search.descent import FARTHEST

RISE = 0.5
# Terms of this size that cancel to less than RISE leave only rounding.
CANCELLATION = 1e14
# A curvature this much larger than the width suggests belongs to a kink.
SHARPEST = 1e10
_MANY_AXES, _POOLED = 64, 8
_TOLERANCE = 0.05  # of RISE


def frame_at(potential: Guarded, mode: Samples) -> Frame:
    """Raises a LossError if U does not rise along one of the axes, or if the mode is a kink."""
    origin, hessian = mode.points[0].copy(), mode.hessians[0]
    curvatures, axes = principal_axes(hessian)
    cancelling = (np.abs(axes) * (np.abs(hessian) @ np.abs(axes))).sum(axis=0)
    longest = np.minimum(np.sqrt(CANCELLATION / cancelling), FARTHEST)
    widths = np.minimum(np.where(curvatures > 0, np.abs(curvatures) ** -0.5, 1.0), longest)
    below, above = np.zeros_like(widths), np.full_like(widths, np.inf)
    rises, found = np.full_like(widths, RISE), _is_parabolic(potential, mode, axes * widths)
    for attempt in range(100):
        rises[~found] = _rises(potential, mode, (axes * widths).T[~found]).max(axis=0)
        found = (np.abs(rises / RISE - 1) < _TOLERANCE) | (above < 1.01 * below)
        endless = ~found & (rises < RISE) & (widths >= longest)
        if (found | endless).all():
            break
        below, above = np.where(rises < RISE, widths, below), np.where(rises < RISE, above, widths)
        # A parabola's answer at first; then long strides to a bracket, and bisection.
        guess = widths * np.clip(np.sqrt(RISE / np.maximum(rises, 1e-300)), 1e-3, 1e3)
        if attempt > 2:
            guess = np.where(rises < RISE, np.maximum(guess, 8 * widths), np.minimum(guess, widths / 8))
        poor = (below > 0) & (above < np.inf) & ((guess <= below) | (guess >= above) | (attempt > 2))
        widths = np.where(found, widths, np.minimum(np.where(poor, np.sqrt(below * above), guess), longest))
    if (curvatures * widths**2 > SHARPEST).any():
        raise refusals.singular(potential.coordinates, origin)
    if widths.max() > 1e5 * widths.min():
        # Along a flat direction, rounding alone may add up to a rise.
        ends = origin + (axes * widths).T
        noisy = potential.is_noise_at(ends, potential(ends))
        endless, rises = endless | noisy, np.where(noisy, 0.0, rises)
    for axis in np.flatnonzero(endless):
        if rises[axis] < 0.05:
            raise refusals.flat(potential.coordinates, axes[:, axis])
        raise refusals.levels_off(potential.coordinates, axes[:, axis], rises[axis])
    return Frame(origin, axes, widths)


def _rises(potential: Guarded, mode: Samples, shifts: Floats) -> Floats:
    """On either side: (2, shifts)."""
    if not len(shifts):
        return np.empty((2, 0))
    rises = potential(mode.points[0] + np.concatenate([shifts, -shifts])) - mode.values[0]
    return np.where(np.isfinite(rises), rises, np.inf).reshape(2, -1)


def _is_parabolic(potential: Guarded, mode: Samples, basis: Floats) -> Flags:
    """Of many axes, several are tried at once, since a parabola's rises add up. False means untried."""
    if (d := len(basis)) < _MANY_AXES:
        return np.zeros(d, bool)
    pools = np.arange(d) // _POOLED
    members = pools == np.arange(pools[-1] + 1)[:, None]
    signs = np.random.default_rng(0).choice([-1, 1], d)
    excess = _rises(potential, mode, members * signs @ basis.T) / RISE - members.sum(axis=1)
    return (np.abs(excess).max(axis=0) < _TOLERANCE)[pools]


def principal_axes(hessian: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues and eigenvectors, in the order and sense of the coordinates that they are closest to."""
    # With its diagonal descending, a badly scaled matrix keeps its small eigenvalues.
    order = np.argsort(-np.abs(np.diag(hessian)), kind="stable")
    curvatures, rotation = np.linalg.eigh(hessian[np.ix_(order, order)])
    axes = rotation[np.argsort(order)]
    leading = np.abs(axes).argmax(axis=0)
    arranged = np.argsort(leading, kind="stable")
    return curvatures[arranged], (axes * np.sign(axes[leading, np.arange(len(axes))]))[:, arranged]
