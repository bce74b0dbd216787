"""Trust-region Newton descent from many points at once.

Along each principal direction of ∇²U the step is −slope/|curvature|, cut to the point's own radius. Cutting
each direction by itself lets stiff ones converge while soft ones still travel, whatever their ratio.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import EPSILON, Flags, Floats, Integers
from poisson_fem.landscape.potential import Potential
from poisson_fem.landscape.samples import Samples, stiffness

# No loss has its mass beyond these, so a descent that passes one is falling for good.
FARTHEST = 1e40
DEEPEST = -1e17
_STRETCH = 20
_MOST_SLIDES = 200  # each gains half a digit or more in one coordinate


class Descent(NamedTuple):
    """Where each descent ended, whether it had come to rest, and whether undefined values stopped it."""

    ends: Samples
    settled: Flags
    blocked: Flags


def descend(
    potential: Potential,
    starts: Samples,
    basis: Floats,
    radius: Floats | float,
    *,
    tolerance: float,
    steps: int,
    growth: float = 4.0,
    least_gain: float = -np.inf,
) -> Descent:
    """Lower U in the span of `basis`, (d, r) or (m, d, r), until less than `tolerance` is left to gain.

    A step that gains less than `least_gain` of what it promised is taken, but shrinks the radius.
    """
    count = len(starts)
    best = starts.copy()
    settled, blocked = np.zeros(count, bool), np.zeros(count, bool)
    if basis.shape[-1] == 0:
        return Descent(best, ~settled, blocked)
    radii, boosts, refused = np.full(count, radius), np.ones(count), np.zeros(count, bool)
    active = np.flatnonzero(best.values < np.inf)
    for _ in range(steps):
        here = best[active]
        span = basis if basis.ndim == 2 else basis[active]
        curvatures, slopes, directions = here.principal(span)
        sizes, reach = stiffness(curvatures), radii[active]
        newton = -slopes / sizes
        moves = np.clip(newton * boosts[active, None], -reach[:, None], reach[:, None])
        promised = -(slopes * moves).sum(axis=1)
        resting = np.where(refused[active], promised, -(slopes * newton).sum(axis=1)) < tolerance
        # A stationary point that curves down is left along that direction.
        least = curvatures[:, 0]
        ridge = resting & (least < -1e-4 * sizes[:, -1]) & (-least * reach**2 > tolerance)
        if ridge.any():
            moves[ridge, 0] = np.copysign(np.minimum(reach, sizes[:, 0] ** -0.5), newton[:, 0])[ridge]
        settled[active] = resting & ~ridge
        going = ~settled[active] & ~has_escaped(here)
        if not going.any():
            break
        shifts = np.einsum("mdr,mr->md", directions, moves)[going]
        active, here, lengths = active[going], here[going], np.abs(moves[going]).max(axis=1)
        trial = Samples.of(potential, here.points + shifts)
        ceiling = here.values + 4 * EPSILON * np.abs(here.values)
        astray = (trial.values > ceiling) & (trial.values < np.inf)
        if basis.shape[-1] > 1 and astray.any():
            span = basis if basis.ndim == 2 else basis[active[astray]]
            trial[astray] = _back_to_the_floor(potential, trial[astray], span, lengths[astray])
        taken = (trial.values <= ceiling) & (trial.points != here.points).any(axis=1)
        best[active[taken]] = trial[taken]
        # Newton's step falls short on x⁴ or exp(x), where the slope is still steep at its end.
        short = taken & ((trial.gradients * shifts).sum(axis=1) < -0.25 * promised[going])
        shrunk = np.where(boosts[active] > 1, lengths, lengths / 4)
        gains = taken & ~(here.values - trial.values < least_gain * promised[going])
        radii[active] = np.where(gains, np.maximum(reach[going], growth * lengths), shrunk)
        boosts[active] = np.where(short, 2 * boosts[active], 1.0)
        refused[active] = ~taken
        blocked[active] = (trial.values == np.inf) | (blocked[active] & (lengths >= reach[going]))
    return Descent(best, settled, blocked)


def settle(
    potential: Potential,
    starts: Samples,
    tolerance: float,
    steps: int,
    free: Integers | None = None,
    *,
    is_near: bool = False,
) -> Descent:
    """Lower U in the `free` coordinates, each in its own unit, which is taken anew every few steps.

    Far from a well the curvatures say little, so a search of all coordinates begins in the user's units.
    """
    ends, d = starts.copy(), starts.dimension
    axes = np.eye(d) if free is None else np.eye(d)[:, free]
    # Among many directions, a step may overshoot along one and be brought back, over and over.
    stretch = partial(descend, potential, tolerance=tolerance, steps=_STRETCH, least_gain=0.02)
    if free is None and not is_near:
        radii = 1 + np.abs(ends.points).max(axis=1)
        ends = stretch(ends, axes, radii).ends
    settled, blocked = np.zeros(len(ends), bool), np.zeros(len(ends), bool)
    for _ in range(-(-steps // _STRETCH)):
        if not (going := ~settled & (ends.values < np.inf) & ~has_escaped(ends)).any():
            break
        here = ends[going]
        curvatures, sizes = np.abs(np.diagonal(here.hessians, axis1=1, axis2=2)), 1 + np.abs(here.points)
        units = np.where(curvatures > 0, np.minimum(curvatures**-0.5, 1e4 * sizes), sizes)
        radii = 10 + 100 * np.minimum(np.linalg.norm((here.gradients * units) @ axes, axis=1), 1e8)
        ends[going], settled[going], blocked[going] = stretch(here, units[:, :, None] * axes, radii)
    return Descent(ends, settled, blocked)


def slide(potential: Potential, start: Samples) -> Samples | None:
    """Lower U from one point by the best of steps of all lengths, along the slope and the steepest axes.

    None if that gains nothing, or has no end.
    """
    here, lengths = start, np.outer([-1, 1], 2.0 ** np.arange(-4, 60)).reshape(-1, 1, 1)
    for _ in range(_MOST_SLIDES):
        slope = here.gradients[0]
        axes = np.eye(len(slope))[np.argsort(-abs(slope))[:8]]
        rays = np.vstack([axes, slope / (np.linalg.norm(slope) or 1)])
        points = (here.points + lengths * rays).reshape(-1, len(slope))
        values = np.nan_to_num(potential(points), nan=np.inf)
        if not values.min() < here.values[0] - 0.1:
            return None if here is start else here
        here = Samples.of(potential, points[[values.argmin()]])
        if has_escaped(here)[0] or abs(lengths[values.argmin() // len(rays)]) == lengths.max():
            break
    return None


def has_escaped(samples: Samples) -> Flags:
    return (samples.values < DEEPEST) | (np.abs(samples.points).max(axis=1) > FARTHEST)


def _back_to_the_floor(potential: Potential, strays: Samples, basis: Floats, lengths: Floats) -> Samples:
    """A straight step leaves a curved valley: follow it with a Newton step across the valley alone."""
    curvatures, slopes, directions = strays.principal(basis)
    moves = np.clip(-slopes / stiffness(curvatures), -lengths[:, None], lengths[:, None])
    moves[np.arange(len(moves)), np.abs(curvatures).argmin(axis=1)] = 0.0
    return Samples.of(potential, strays.points + np.einsum("mdr,mr->md", directions, moves))
