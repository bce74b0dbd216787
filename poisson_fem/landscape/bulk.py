"""Where a well's mass lies, when that is far from its minimum.

In a non-centred hierarchical model the minimum has a huge scale τ and tiny effects, and curvatures that no
chain ever meets. The Gaussian N(m, diag σ²) that maximizes Σ log σ − E U stands where the mass is, and that
maximum, plus d/2, is a lower bound on the log of the mass in Laplace's units.
"""

from collections.abc import Callable

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.landscape.potential import Frame, Potential
from poisson_fem.landscape.samples import Samples

DRAWS = 32
_MOST_STEPS = 400


def normals(dimension: int, seed: int = 0) -> Floats:
    """In opposite pairs, with a variance of exactly one."""
    half = np.random.default_rng(seed).standard_normal((DRAWS // 2, dimension))
    half /= np.sqrt((half**2).mean(axis=0))
    return np.stack([half, -half], axis=1).reshape(DRAWS, dimension)


def bulk_of(
    potential: Potential, gradient: Callable[[Floats], Floats], mode: Samples, frame: Frame
) -> Frame | None:
    """The fitted Gaussian, if it shows much more mass than Laplace's approximation in `frame` has."""
    d, floor, draws = mode.dimension, mode.values[0], normals(mode.dimension)
    # In a symmetric well the pulls on opposite draws cancel. What is left is the way to the bulk, in widths.
    pull = gradient(frame.to_user(draws * frame.widths)).mean(axis=0) @ frame.axes * frame.widths
    if not np.abs(pull).max() > 1:
        return None
    from scipy.optimize import minimize

    units = 1 / np.linalg.norm(frame.axes / frame.widths, axis=1)

    def gaussian(fit: Floats) -> Frame:
        return Frame(frame.origin + units * fit[:d], np.eye(d), units * np.exp(fit[d:]))

    def free_energy(fit: Floats) -> tuple[float, Floats]:
        trial = gaussian(fit)
        points = trial.origin + draws * trial.widths
        value, slopes = potential(points).mean() - floor - fit[d:].sum(), gradient(points)
        both = np.concatenate([units * slopes.mean(axis=0), (slopes * draws).mean(axis=0) * trial.widths - 1])
        return (value, both) if np.isfinite(value + both.sum()) else (1e10, np.zeros(2 * d))

    options = {"maxfun": _MOST_STEPS, "ftol": 1e-6}
    result = minimize(free_energy, np.zeros(2 * d), jac=True, method="L-BFGS-B", options=options)
    fitted = gaussian(result.x)
    # Other draws than those that it was fitted to.
    height = potential(fitted.origin + normals(d, 1) * fitted.widths).mean() - floor
    gain = np.log(fitted.widths / frame.widths).sum() - height + d / 2
    return fitted if gain > 2 else None
