"""Where a well's mass lies, when that is far from its minimum.

In a non-centred hierarchical model the minimum has a huge scale τ and tiny effects, and curvatures that no
chain ever meets. The Gaussian N(m, diag σ²) that maximizes Σ log σ − E U stands where the mass is, and that
maximum, plus d/2, is a lower bound on the log of the mass in Laplace's units.
"""

from collections.abc import Callable

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.landscape import refusals
from poisson_fem.landscape.potential import Coordinates, Frame, Potential
from poisson_fem.landscape.samples import Samples

DRAWS = 32
_MOST_STEPS = 400
_MOST_SMOOTHINGS = 60


def normals(dimension: int, seed: int = 0) -> Floats:
    """In opposite pairs, with a variance of exactly one."""
    half = np.random.default_rng(seed).standard_normal((DRAWS // 2, dimension))
    half /= np.sqrt((half**2).mean(axis=0))
    return np.stack([half, -half], axis=1).reshape(DRAWS, dimension)


def is_lopsided(gradient: Callable[[Floats], Floats], frame: Frame) -> bool:
    """In a symmetric well the pulls on opposite draws cancel. What is left is the way to the bulk."""
    pulls = gradient(frame.to_user(normals(len(frame.origin)) * frame.widths))
    return bool(np.abs(pulls.mean(axis=0) @ frame.axes * frame.widths).max() > 1)


def bulk_of(
    potential: Potential, gradient: Callable[[Floats], Floats], mode: Samples, frame: Frame
) -> Frame | None:
    """The fitted Gaussian, if it shows much more mass than Laplace's approximation in `frame` has."""
    d, floor, draws = mode.dimension, mode.values[0], normals(mode.dimension)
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


def smoothed_frame(space: Coordinates, gradient: Callable[[Floats], Floats], frame: Frame) -> Frame:
    """The Gaussian with any covariance that fits a well with kinks, where Hessians say nothing.

    In its own units, the best one has E ∇U = 0 and E ∇U zᵀ = I over its draws z.
    """
    d, centre, root = len(frame.origin), frame.origin, frame.axes * frame.widths
    half = np.linalg.qr(np.random.default_rng(0).standard_normal((2 * d + 64, d)))[0] * np.sqrt(2 * d + 64)
    draws, boost, last = np.vstack([half, -half]), 1.0, np.zeros(d)
    for _ in range(_MOST_SMOOTHINGS):
        pulls = gradient(centre + draws @ root.T) @ root
        if not np.isfinite(pulls).all():
            return frame
        moments, pull = pulls.T @ draws / len(draws), pulls.mean(axis=0)
        bends, turn = np.linalg.eigh((moments + moments.T) / 2)
        if (misfit := max(np.abs(bends - 1).max(), np.abs(pull).max())) < 0.1:
            break
        # Beyond a width or two, the slope seen says nothing: far from a kink it is the same everywhere.
        move = -turn @ (pull @ turn / np.maximum(bends, 1)).clip(-1, 1)
        boost, last = 1.5 * boost if move @ last > 0.7 * (last @ last) > 0 else 0.7, move
        centre = centre + boost * root @ move
        root = root @ (turn * np.clip(bends, 1 / 8, 64) ** (-1 / 3)) @ turn.T
        if np.linalg.cond(root / np.linalg.norm(root, axis=1)[:, None]) > 1e9:
            raise refusals.flat(space, np.linalg.svd(root)[0][:, 0])
    if not misfit < 2:
        raise refusals.no_minimum(space, centre)
    axes, widths, _ = np.linalg.svd(root)
    return Frame(centre, axes, widths)
