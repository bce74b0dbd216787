"""Parts of ρ that chains cannot be trusted to have seen. Their own scatter says nothing of those.

Take a coordinate c, which is the distance from the mode or that along an axis, and a region {c > r} with the
mass m, which adds Φ = E[φ − mean; c > r] to a mean. By Dirichlet's principle, the diffusion enters it at most
once in the time

    R = β Σ Δ² / E[|∇c|²; shell],        over the shells of thickness Δ on the way,

and takes at least the time mR to fill it. So a run of total time T is in doubt by Φ·sqrt(2R/T), up to Φ, and
by the part of Φ that is not yet filled. Where the standard error is true, it is larger than that.

The step's own bias is allowed for: ρ is stretched as the linearized chain is, and shells that the chains have
reached in proportion are taken as open. A finding stands only if more points of ρ confirm it.
"""

import math
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.chains.importance import weighted_points
from poisson_fem.chains.statistics import Statistics
from poisson_fem.chains.wells import hold_chains, nearest_well
from poisson_fem.landscape.potential import Frame
from poisson_fem.landscape.wells import Well
from poisson_fem.problem.cloud_sums import cloud_sums
from poisson_fem.problem.findings import remembered
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem

# The shells' inner radii, in widths of the main well. The first shell is all that is nearer.
_PER_OCTAVE, _SHELLS = 3, 64
_THICKNESS = 2 ** (np.arange(-1, _SHELLS - 1) / _PER_OCTAVE) * (2 ** (1 / _PER_OCTAVE) - 1)
_MOST_AXES, _MANY_AXES = 4, 32
_WITNESSES = 512  # chains
# The doubt is a lower bound on the true standard error, so this many measured ones are no chance.
MOST_DOUBT = 2.0
# Among a hundred points, two fall beyond an empty shell on one of twenty axes about once in ten, and that
# looks like mass behind a barrier. With eight times as many, that shell stays empty once in a hundred.
_CONFIRMING_ROUNDS = 8


class Unseen(NamedTuple):
    """It holds `mass`, takes `steps` to fill, and is entered once in `wait` steps among all chains.

    `doubted` are the places of all the quantities that this region or another puts in doubt.
    """

    label: str
    doubt: float
    distance: float
    mass: float
    steps: float
    wait: float
    doubted: frozenset[int]


@dataclass(frozen=True, eq=False)
class _Shells:
    """ρ's weighted points, sorted into the shells of each coordinate."""

    points: Floats
    weights: Floats
    homes: Integers
    axes: Integers
    members: csr_array
    conductances: csr_array
    noise: Floats
    """The variance of a batch's gradient at the mode, along the frame's axes."""

    def access(self, weights: Floats, positions: Floats, eta: float) -> tuple[Floats, Flags, Floats]:
        """From each shell outwards: the mass, whether `positions` fall short of it, and R in steps."""
        masses = _beyond(self.members @ weights)
        counts = _beyond(np.bincount(_places(positions, self.axes).ravel(), minlength=masses.size))
        is_closed = (counts < np.maximum(masses * len(positions) / 2, 1)) & (masses < 0.5)
        conductances = eta * (self.conductances @ weights).reshape(masses.shape)
        waits = np.zeros_like(masses)
        waits[:, 1:] = np.where(is_closed, _THICKNESS**2 / conductances, 0).cumsum(axis=1)[:, :-1]
        return masses, is_closed, np.maximum(waits, 1 / masses)


def _places(points: Floats, axes: Integers) -> Integers:
    """For each coordinate and point, its shell among those of all the coordinates."""
    along = points[:, axes].T
    values = np.vstack([np.sqrt(np.einsum("nd,nd->n", points, points)), along, -along])
    shells = np.minimum(1 + _PER_OCTAVE * np.log2(np.maximum(values, 0.8)), _SHELLS - 1).astype(int)
    return shells + _SHELLS * np.arange(len(values))[:, None]


def _beyond(by_shell: Floats) -> Floats:
    """Sums over each shell and those outside it: (coordinates, shells, ...)."""
    return by_shell.reshape(-1, _SHELLS, *by_shell.shape[1:])[:, ::-1].cumsum(axis=1)[:, ::-1]


def _stretch(problem: Problem, eta: float, well: Well, noise: Floats) -> Floats:
    """How much wider than ρ the linearized chain's law is, along each axis."""
    curvatures = problem.sampler.tamed(eta, well.frame.widths**-2 / problem.beta, 0.75)
    chain = problem.sampler.linear(eta, curvatures, problem.beta)
    return np.sqrt(problem.beta * curvatures * chain.variances(noise)) if chain.is_stable else 1 + 0 * noise


@remembered(depends_on_sampler=True, keyed=False)
def _first_shells(problem: Problem, wells: list[Well]) -> _Shells:
    return _shells(problem, wells, 1)


def _shells(problem: Problem, wells: list[Well], rounds: int) -> _Shells:
    frame = wells[0].frame
    points, weights = weighted_points(problem, [well.frame for well in wells], rounds)
    axes = np.argsort(-(weights @ points**4))[:_MOST_AXES]
    places = _places(points, axes)
    radial = points**2 @ frame.widths**-2 / (points**2).sum(axis=1)
    slopes = np.vstack([radial, np.outer(np.tile(frame.widths[axes] ** -2, 2), np.ones(len(points)))])
    index = places.ravel(), np.tile(np.arange(len(points)), len(places))
    shape = len(places) * _SHELLS, len(points)
    return _Shells(
        points,
        weights,
        nearest_well(wells, frame.to_user(points * frame.widths).T),
        axes,
        csr_array((np.ones(places.size), index), shape),
        csr_array((slopes.ravel() / problem.beta, index), shape),
        _noise(problem, frame),
    )


def _noise(problem: Problem, frame: Frame) -> Floats:
    if problem.dimension < _MANY_AXES or not problem.is_noisy:
        return problem.gradient_noise(frame.origin[None], frame.axes)[0]
    (scatter,) = cloud_sums(problem, sampled=True).gradients_and_scatter(frame.origin[None, None])[1]
    return problem.sampler.estimator.variance_factor * (frame.axes * (scatter @ frame.axes)).sum(axis=0).clip(
        0
    )


def unseen_region(
    problem: Problem,
    eta: float,
    wells: list[Well],
    gains: Floats,
    kept: Statistics,
    burn_in: int,
    observed: dict[int, Observable],
) -> Unseen | None:
    """The worst, if one puts a mean in doubt.

    The step may multiply the wells' masses by `gains`. `observed` are by their places among the quantities.
    """
    run = problem, eta, wells, gains, kept, burn_in, observed
    if not observed or _worst(_first_shells(problem, wells), *run) is None:
        return None
    return _worst(_shells(problem, wells, _CONFIRMING_ROUNDS), *run)


def _worst(
    shells: _Shells,
    problem: Problem,
    eta: float,
    wells: list[Well],
    gains: Floats,
    kept: Statistics,
    burn_in: int,
    observed: dict[int, Observable],
) -> Unseen | None:
    frame, places = wells[0].frame, list(observed)
    weights, units = shells.weights, frame.widths
    if len(wells) == 1:
        units = units * _stretch(problem, eta, wells[0], shells.noise)
    else:
        weights = weights * (gains * hold_chains(problem, eta, wells))[shells.homes]

    positions = kept.record.snapshots[1:, : problem.dimension, :_WITNESSES].swapaxes(1, 2)
    positions = frame.to_local(positions.reshape(-1, problem.dimension)) / units
    masses, is_closed, waits = shells.access(weights, positions, problem.sampler.dynamics.euler_step(eta))
    times = np.fmin(masses * waits, 1e300)
    unfilled = np.exp(-burn_in / times) * -np.expm1(-kept.steps / times) * times / kept.steps
    visits = kept.chains * (kept.steps / waits + masses * np.maximum(1 - unfilled, 0))
    shares = np.where(is_closed, np.maximum(unfilled, np.sqrt(2 / visits)), 0)

    points = frame.to_user(shells.points * units)
    values = np.column_stack([phi(points) for phi in observed.values()])
    pulls = np.clip(weights[:, None] * (values - kept.mean[places]) / kept.stderr[places], -1e100, 1e100)
    pulls[np.isnan(pulls)] = 0  # an observable need not be defined where no chain goes
    # Less the sum's own noise, so that no single point decides.
    squares = _beyond(shells.members @ pulls) ** 2 - 1.5 * _beyond(shells.members @ pulls**2)
    doubts = np.sqrt(np.maximum(squares, 0)) * np.minimum(shares, 1)[:, :, None]
    if not doubts.max() > MOST_DOUBT:
        return None
    coordinate, shell, k = np.unravel_index(doubts.argmax(), doubts.shape)
    outermost = np.flatnonzero(doubts[coordinate, :, k] > MOST_DOUBT)[-1]
    return Unseen(
        observed[places[k]].label,
        float(doubts.max() * kept.stderr[places[k]]),
        math.pow(2, (shell - 1) / _PER_OCTAVE),
        float(masses[coordinate, shell]),
        float(times[coordinate, outermost]),
        float(waits[coordinate, outermost]),
        frozenset(compress(places, doubts.max(axis=(0, 1)) > MOST_DOUBT)),
    )
