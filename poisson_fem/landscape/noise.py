"""Telling a real dip of U from one made by rounding.

Far from the mass, terms such as lgamma(k + r) − lgamma(r) cancel to noise that can be hugely negative. There
U does not answer a tiny move as its gradient says it should.
"""

import numpy as np

from poisson_fem.arrays import Flags
from poisson_fem.landscape.potential import Potential
from poisson_fem.landscape.probes import cube
from poisson_fem.landscape.samples import Samples

NUDGE = 1e-12
# Noise of a few units in the last place often repeats itself, so the lowest points are tried many times.
LOWEST = 3
TRIES = 10


def is_noise(potential: Potential, samples: Samples, thorough: bool = False) -> Flags:
    if thorough:
        return _misbehaves(potential, samples, TRIES)
    noisy = _misbehaves(potential, samples, 1)
    while not noisy.all():
        rows = np.flatnonzero(~noisy)
        rows = rows[np.argsort(samples.values[rows], kind="stable")[:LOWEST]]
        noisy[rows] = _misbehaves(potential, samples[rows], TRIES)
        if not noisy[rows].any():
            break
    return noisy


def _misbehaves(potential: Potential, samples: Samples, tries: int) -> Flags:
    if len(samples) == 0:
        return np.zeros(0, bool)
    stuck = _is_stuck(potential, samples)
    pattern = np.tile(2 * cube(tries, samples.dimension) - 1, (len(samples), 1))
    samples = samples[np.repeat(np.arange(len(samples)), tries)]
    shifts = NUDGE * samples.points * pattern
    changes, bend = samples.gradients * shifts, samples.curvature_along(shifts) / 2
    misses = np.abs(potential(samples.points + shifts) - samples.values - changes.sum(axis=1) - bend)
    allowed = 0.01 + 1e-3 * np.abs(samples.values) + 0.03 * (np.abs(changes).sum(axis=1) + np.abs(bend))
    return stuck | (misses > allowed).reshape(-1, tries).any(axis=1)


def _is_stuck(potential: Potential, samples: Samples) -> Flags:
    """Whether U stays exactly as it is where it should change: a huge term has swallowed the rest."""
    change, sizes = 0.1 + 1e-9 * np.abs(samples.values[:, None]), np.abs(samples.points)
    curvatures = np.abs(np.diagonal(samples.hessians, axis1=1, axis2=2))
    lengths = change / (np.abs(samples.gradients) + np.sqrt(change * curvatures))
    steps = np.copysign(lengths, samples.gradients)
    rows, axes = np.nonzero((lengths > NUDGE * sizes) & (lengths < 0.1 * sizes.max(axis=1, keepdims=True)))
    stuck = np.zeros(len(samples), bool)
    if len(rows):
        moved = samples.points[rows] + steps[rows, axes, None] * np.eye(samples.dimension)[axes]
        stuck[rows[potential(moved) == samples.values[rows]]] = True
    return stuck
