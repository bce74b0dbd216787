"""The chain on a lattice by Fourier collocation: the matrix P − I, and its null vector.

Column j of P − I is the inverse transform of exp(−ik·x_j) (E exp(−ik·move) − 1).
"""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import fft

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.exact import dense
from poisson_fem.exact.lattice import Interpolant, Lattice
from poisson_fem.exact.long_tables import InterpolatedStep, interpolated_step
from poisson_fem.exact.step import Step
from poisson_fem.progress import report
from sgld_kernels.blas import one_blas_thread
from sgld_kernels.threads import map_threaded, thread_count

MOST_POINTS = 7000
_CHUNK = 2**16


@dataclass(frozen=True, eq=False)
class Transition:
    change: Floats
    """P − I. Column j is what one step does to a unit mass at point j."""
    line_change: Floats
    """Its sums over each line along the stiffest axis, free of that axis's rounding."""
    escape: Floats
    """The chance that a step from each point jumps out of the box."""
    error: float
    """What interpolated sums may cost the law, in total variation."""


@dataclass(frozen=True, eq=False)
class Stationary:
    lattice: Lattice
    masses: Floats
    escape_rate: float
    rounding: float
    """What rounding and interpolated sums may have cost, in total variation."""
    leakage: float = 0.0
    """How far the mass that leaks out has shifted the rest, in total variation."""
    unsettled: Floats | float = 0.0
    """What an iteration left unbalanced at each point, times the steps for which it may linger."""

    @property
    def doubts(self) -> Floats:
        """What is known to be wrong in each mass. The negative ones are read as zero."""
        return self.unsettled + np.maximum(-self.masses, 0)

    @cached_property
    def density(self) -> Interpolant:
        return Interpolant(self.lattice, self.masses / self.lattice.volume)

    def rule(self, factor: int) -> tuple[Floats, Floats, Floats]:
        """States, their volumes and the density there, with `factor` points along each axis of a cell."""
        lattice = self.lattice.refined(factor)
        values = self.density(lattice.points) if factor > 1 else self.masses / lattice.volume
        return lattice.points, np.full(len(values), lattice.volume), values


@one_blas_thread
def transition(step: Step, lattice: Lattice, allowance: float = 0.0) -> Transition:
    """Sums over a long table are interpolated, if that moves the law by less than `allowance`."""
    count, shape, step = len(lattice.points), lattice.shape, step.on(lattice)
    soft = int(np.argmax(step.frame.widths))
    change, line_change, escape = np.empty((count, count)), np.empty((count, shape[soft])), np.empty(count)
    inside = np.flatnonzero(lattice.inside)
    shifts = [
        np.exp(-2j * np.pi / n * np.arange(n))[np.outer(np.arange(n), np.arange(len(k))) % n]
        for n, k in zip(shape, lattice.wavenumbers, strict=True)
    ]

    def fill(piece: tuple[Step | InterpolatedStep, Integers]) -> None:
        mover, some = piece
        with np.errstate(all="ignore"):
            symbol, escape[some] = mover.symbol(lattice.points[some], lattice)
        symbol[escape[some] >= 1] = -1
        phases = [shift[index] for shift, index in zip(shifts, lattice.indices[some].T, strict=True)]
        symbol *= reduce(lambda a, b: a[:, :, None] * b[:, None, :], phases)
        line = symbol if len(shape) == 1 else symbol.take(0, axis=2 - soft)
        line_change[some] = fft.irfft(line, shape[soft])
        change[some] = fft.irfftn(symbol, shape, overwrite_x=True).reshape(len(symbol), -1)[:, inside]

    rows = 1 if step.has_stages else step.problem.rows
    size = max(1, min(_CHUNK // lattice.inside.size, 4 * _CHUNK // rows))
    quick = interpolated_step(step, lattice, allowance)
    covered = quick.covers if quick else np.zeros(count, bool)
    pieces: list[tuple[Step | InterpolatedStep, Integers]] = [(step, run) for run in _runs(~covered, size)]
    if quick:
        pieces += [(quick, run) for run in _runs(covered, 256)]
    group = 16 * thread_count()
    for first in range(0, len(pieces), group):
        report("exact law", first / len(pieces))
        map_threaded(fill, pieces[first : first + group])
    return Transition(change.T, line_change.T, escape, quick.error if quick else 0.0)


def _runs(chosen: Flags, size: int) -> list[Integers]:
    places = np.flatnonzero(chosen)
    return [places[first : first + size] for first in range(0, len(places), size)]


def stationary(step: Step, lattice: Lattice, guess: Floats, allowance: float) -> Stationary:
    """The masses that a step keeps. `guess` guesses their logarithms, and leaks return to its peak."""
    moved = transition(step, lattice, allowance)
    matrix, peak = moved.change, int(np.argmax(guess))
    leaks, edge = -matrix.sum(axis=0), lattice.rim * np.exp(guess - guess.max())
    if len(lattice.shape) == 2:
        # Along a soft axis a step changes little, and the stiff axis's rounding would drown that. So one
        # equation of each line gives way to the balance of the whole line.
        lines = lattice.indices[:, np.argmax(step.frame.widths)]
        order = np.argsort(-guess, kind="stable")
        numbers, firsts = np.unique(lines[order], return_index=True)
        matrix[order[firsts]] = moved.line_change[numbers]
    matrix[peak] = 1
    matrix /= (scales := np.maximum(matrix.max(axis=1), -matrix.min(axis=1)))[:, None]
    unit = np.zeros(len(matrix))
    unit[peak] = 1 / scales[peak]
    solved = dense.solved(matrix, unit)
    # The solve's rounding is sampled with four sets of random signs. The 6 is a margin over that.
    masses, rounding = solved.solution, 6 * solved.rounding
    escape_rate = max(abs(float(leaks @ masses)), float(moved.escape @ masses))

    # A small leak still moves mass between wells that seldom exchange it. Return it at the rim, to see.
    returned = escape_rate * edge / edge.sum()
    if len(lattice.shape) == 2:
        line_leak = abs(moved.line_change[numbers].sum(axis=0) @ masses)
        returned[order[firsts]] = line_leak * np.bincount(lines, edge)[numbers] / edge.sum()
    returned[peak] = 0
    leakage = np.abs(solved.response(returned / scales)).sum() / 2
    return Stationary(lattice, masses, escape_rate, rounding + moved.error, float(leakage))
