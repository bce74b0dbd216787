"""The chain's law on a graded line, as the masses w whose net flux over every soft boundary is zero:

    Σ_i w_i [E Φ((x_i + move − b_j)/s_j) − Φ((x_i − b_j)/s_j)] = 0   for each boundary b_j of width s_j.

The mean over the Gaussian increment only widens s_j. Each equation is local and conserves mass, so far tails
and the passes between deep wells keep their relative accuracy. It holds for a step of any length.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import fft
from scipy.linalg import lu_factor, lu_solve
from scipy.ndimage import convolve1d, gaussian_filter1d
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu
from scipy.special import binom, softmax

from poisson_fem.arrays import EPSILON, Floats, Integers
from poisson_fem.compiled import kernel
from poisson_fem.exact.line.graded import GradedLattice
from poisson_fem.exact.step import Step
from poisson_fem.progress import report

# s_j in cells. The sum over i then misses the integral by exp(−2π² × 1.3²) = 3e-15.
SOFTNESS = 1.3
_LEAN = 0.25  # in cells. At 0.5 the equations are singular.
_MOST_NODES = 4096
_SAWTOOTH = binom(32, np.arange(33)) / 2**32 * (-1) ** np.arange(33)
# Boundaries further off than this many widths, or increments, are surely crossed or surely not.
_WIDTHS, _INCREMENTS = 9.0, 26.0
_ROOT = math.sqrt(2)


class Moves(NamedTuple):
    """From each of `sources`, moves with their chances, each blurred by a Gaussian of that source's variance.

    Where a grid stands in for a list of batches, chances have both signs and variances may be negative. No
    boundary's variance is then taken below `floors`, which the grid resolves.
    """

    sources: Integers
    moves: Floats
    chances: Floats
    variances: Floats
    floors: Floats


class Routes(NamedTuple):
    """Where single batches take each point, as (points, routes), and the variance that blurs their ends."""

    ends: Floats
    chances: Floats
    blurs: Floats


@dataclass(frozen=True, eq=False)
class Balance:
    """`leaks` and `landings` have a column for each end: the chance of a jump past it, and the longest."""

    lattice: GradedLattice
    masses: Floats
    drifts: Floats
    variances: Floats
    leaks: Floats
    landings: Floats
    routes: Routes
    blurs: Floats
    """What a grid too coarse for a step's batches has added to its variance."""
    rounding: Floats
    """The masses' response to errors of rounding's size, in a few columns."""
    work: float
    """About how many nanoseconds it took."""

    @property
    def noise(self) -> Floats:
        return np.sqrt((self.rounding**2).mean(axis=1))


def balance(step: Step, lattice: GradedLattice, wells: Floats) -> Balance:
    """Jumps off the lattice return to the nearest of `wells`, so that they move no mass between wells."""
    places, count, size = lattice.places, lattice.count, max(1, 2**18 // step.distinct_rows)
    homes = np.searchsorted(places, wells)[np.abs(places[:, None] - wells).argmin(axis=1)]
    fluxes, leaks, landings = np.zeros((count, count)), np.zeros((count, 2)), np.zeros((count, 2))
    (drifts, variances, blurs), parts, routes = np.zeros((3, count)), list[Moves](), []
    with np.errstate(all="ignore"):
        for first in range(0, count, size):
            report("exact law", first / count)
            some, route = _moves(step, lattice, np.arange(first, min(first + size, count)))
            parts += some
            routes.append(route)
        for each in parts:
            drifts[each.sources] += (each.chances * each.moves).sum(axis=1)
        for each in parts:
            blurs[each.sources] = (
                each.floors - each.variances - (SOFTNESS * lattice.spacings[each.sources]) ** 2
            )
            squares = (each.moves - drifts[each.sources, None]) ** 2 + each.variances[:, None]
            variances[each.sources] += (each.chances * squares).sum(axis=1)
        bounds, widths = _boundaries(lattice, parts, homes)
    for each in parts:
        ends = places[each.sources, None] + each.moves
        stays = (ends >= places[0]) & (ends <= places[-1])
        lost, is_right = np.where(stays, 0, each.chances), each.moves > 0
        for side, chances in enumerate((lost * ~is_right, lost * is_right)):
            leaks[each.sources, side] += chances.sum(axis=1)
            longest = np.where(abs(chances) > 1e-15, abs(each.moves), 0).max(axis=1)
            landings[each.sources, side] = np.fmax(landings[each.sources, side], longest)
        order = np.argsort(moves := np.where(stays, each.moves, 0), axis=1, kind="stable")
        moves, chances = (np.take_along_axis(a, order, 1) for a in (moves, each.chances - lost))
        _add_fluxes(fluxes, places, bounds, widths, *each._replace(moves=moves, chances=chances))
    gone = np.flatnonzero(leaks.any(axis=1))
    returns = (places[homes] - places)[gone, None], leaks[gone].sum(axis=1, keepdims=True)
    _add_fluxes(fluxes, places, bounds, widths, gone, *returns, (3 * widths[homes[gone]]) ** 2, 0.0 * gone)
    masses, rounding = _null_vector(fluxes.T, int(np.searchsorted(places, wells[0])))
    rows, atoms = step.distinct_rows, sum(each.moves.size for each in parts)
    work = 600.0 * atoms + 100.0 * count * (rows + count)
    joined = Routes(*map(np.concatenate, zip(*routes, strict=True)))
    return Balance(
        lattice,
        _filtered(masses),
        drifts,
        variances,
        leaks,
        landings,
        joined,
        blurs.clip(0),
        _filtered(rounding),
        work,
    )


def _filtered(masses: Floats) -> Floats:
    """Rounding comes out as a sawtooth, ten thousand times as large. This takes sin³²(k/2) off a mode."""
    return masses - convolve1d(masses, _SAWTOOTH, axis=0, mode="nearest")


def _boundaries(lattice: GradedLattice, parts: list[Moves], homes: Integers) -> tuple[Floats, Floats]:
    """Midway between points, but shifted so as to see a sawtooth in the masses as well as they can.

    The grading and the step each turn the sawtooth's phase. At a right angle, the equations are singular.
    """
    places, spacings, damping = lattice.places, lattice.spacings, np.zeros(lattice.count, complex)
    for sources, moves, chances, variances, _ in parts:
        k = np.pi / spacings[sources, None]
        damping[sources] -= np.nansum(chances * np.expm1(-1j * k * moves - variances[:, None] * k**2 / 2), 1)
    phases, grades = np.angle(damping[1:] + damping[:-1]), np.diff(np.log(spacings))
    shifts = gaussian_filter1d(phases / np.pi, 3) + grades * SOFTNESS**2 * ((np.pi * SOFTNESS) ** 2 - 1) / 2
    # With a lean away from the wells, a sawtooth of rounding errors dies out sooner in the tails.
    shifts -= _LEAN * gaussian_filter1d(np.sign(np.arange(lattice.count) - homes + 0.5)[:-1], 3)
    bounds = (places[1:] + places[:-1]) / 2 - shifts * np.diff(places)
    return bounds, SOFTNESS * np.diff(places)


def _null_vector(matrix: Any, peak: int) -> tuple[Floats, Floats]:
    """Of all rows but the last, scaled to sum to 1. Rows are scaled by the sizes that a first solve finds."""
    unit, masses = np.zeros(len(matrix)), np.ones(len(matrix))
    unit[-1] = matrix[-1, peak] = 1
    is_banded = len(matrix) > 400 and np.count_nonzero(matrix) < matrix.size / 4
    matrix = csc_array(matrix) if is_banded else matrix
    sizes = abs(matrix)
    for _ in range(3):
        scales = np.maximum(sizes @ np.abs(masses), 1e-200)
        if is_banded:
            solved = splu(csc_array(matrix / scales[:, None]), permc_spec="NATURAL").solve
        else:
            solved = partial(lu_solve, lu_factor(matrix / scales[:, None], True, False), check_finite=False)
        masses = solved(unit / scales)
        masses += solved((unit - matrix @ masses) / scales)
        terms = sizes @ np.abs(masses)
        errors = np.maximum(np.abs(unit - matrix @ masses), EPSILON * terms)
        if (errors <= 2e-15 * terms + 1e-200).all():
            break
    signs = np.random.default_rng(0).standard_normal((len(unit), 4))
    rounding = solved((errors / scales)[:, None] * signs) / masses.sum()
    masses /= masses.sum()
    return masses, rounding - np.outer(masses, rounding.sum(axis=0))


def _moves(step: Step, lattice: GradedLattice, sources: Integers) -> tuple[list[Moves], Routes]:
    states, ones = lattice.places[sources, None], np.ones((len(sources), 1))
    increment = step.deviation**2 * ones
    if step.has_stages:
        return [*_staged(step, lattice, sources)], Routes(states + step.mean_move(states), ones, increment)
    if step.chances is not None:
        moves, chances = step.batch_moves(states)[..., 0], ones * step.chances
        listed = Moves(sources, moves, chances, increment[:, 0], 0 * ones[:, 0])
        return [listed], Routes(states + moves, chances, increment)
    drift, rows = (np.nan_to_num(each[..., 0]).clip(-1e100, 1e100) for each in step.drift_and_rows(states))
    # The mean move stands for the common rows, and the extremes for the rare ones, blurred by the other rows.
    size, extremes = step.estimator.size, np.column_stack([rows.min(axis=1), rows.max(axis=1)])
    common = np.abs(rows).mean(axis=1, keepdims=True) ** 2
    rare = min(size / step.problem.rows, 1)
    routes = Routes(
        states + drift[:, None] + np.hstack([0 * ones, extremes]),
        ones * [1, rare, rare],
        increment + common * [size, size - 1, size - 1],
    )
    return [*_gridded(step, lattice, sources, drift, rows)], routes


def _staged(step: Step, lattice: GradedLattice, sources: Integers) -> Iterator[Moves]:
    """The trapezoid rule over the increment, which the stages see."""
    states = lattice.places[sources, None]
    finest = _finest(lattice, states[:, 0], np.full(len(sources), 18 * step.deviation))
    for count, some in _by_size(30 * step.deviation / np.minimum(finest, step.deviation)):
        noise, zeros = np.linspace(-10, 10, count), np.zeros(len(some))
        moves = step.staged_moves(states[some], step.deviation * noise[:, None])[..., 0]
        yield Moves(sources[some], moves, np.tile(softmax(-(noise**2) / 2), (len(some), 1)), zeros, zeros)


def _gridded(
    step: Step, lattice: GradedLattice, sources: Integers, drift: Floats, rows: Floats
) -> Iterator[Moves]:
    """The batch's law from its characteristic function, blurred so that a grid can hold it.

    The blur is taken back from the boundary's own width. Both are wide enough for 1e-15 at a spacing δ if
    their variances are 7.3 δ² and 2.7 δ².
    """
    states, size = lattice.places[sources, None], step.estimator.size
    variance = size * (rows**2).mean(axis=1)
    below, above = (_reach(size, variance, np.maximum(most, 1e-100)) for most in (-rows.min(1), rows.max(1)))
    middle, reach = (above - below) / 2, (above + below) / 2
    finest = 0.98 * np.minimum(
        _finest(lattice, states[:, 0] + drift + middle, reach + 10 * step.deviation),
        lattice.spacings[sources],
    )
    spacings = np.sqrt((step.deviation**2 + (SOFTNESS * finest) ** 2) / 10)
    spacings = np.maximum(spacings, 2 * reach / (_MOST_NODES - 48))
    for count, some in _by_size(2 * reach / spacings + 48):
        spacing, k = spacings[some, None], 2 * np.pi * fft.rfftfreq(count)
        shifts = np.rint(middle[some, None] / spacing) - count // 2
        symbol = step.estimator.characteristic((rows[some] / spacing)[..., None], [k])
        # The symbol is less one, so that small moves lose no digits. The drift alone makes up the rest.
        excess = fft.irfft(symbol * np.exp(-7.3 * k**2 / 2 + 1j * k * shifts), count)
        moves = drift[some, None] + spacing * (shifts + np.arange(count))
        increment, squares = np.full(len(some), step.deviation**2), spacing[:, 0] ** 2
        excess[np.abs(excess) < 1e-15 * np.abs(excess).max(axis=1, keepdims=True)] = 0
        yield Moves(sources[some], moves, excess, increment - 7.3 * squares, 2.7 * squares)
        yield Moves(sources[some], drift[some, None], np.ones((len(some), 1)), increment, 10 * squares)


def _reach(size: int, variance: Floats, most: Floats) -> Floats:
    """What a sum of `size` terms, each below `most`, exceeds with a chance of e⁻³⁷: Bennett's inequality."""
    goal = 37 * most**2 / np.maximum(variance, 1e-200)
    ratio = goal + np.sqrt(2 * goal)
    for _ in range(5):
        ratio -= ((1 + ratio) * np.log1p(ratio) - ratio - goal) / np.log1p(ratio)
    return np.fmin(size * most, ratio * variance / most)


def _finest(lattice: GradedLattice, middles: Floats, radii: Floats) -> Floats:
    """The least spacing within these intervals."""
    ends = np.searchsorted(lattice.places, np.column_stack([middles - radii, middles + radii]))
    ends = (ends + np.array([-8, 8])).clip([0, 1], [lattice.count - 2, lattice.count - 1])
    return np.minimum.reduceat(lattice.spacings, ends.ravel())[::2]


def _by_size(sizes: Floats) -> Iterator[tuple[int, Integers]]:
    """Groups whose sizes round up to one count."""
    counts = 2 * np.ceil(2 ** (np.ceil(2 * np.log2(np.fmin(sizes, _MOST_NODES))) / 2 - 1)).astype(int)
    return ((int(count), np.flatnonzero(counts == count)) for count in np.unique(counts))


@kernel(error_model="numpy")
def _add_fluxes(
    fluxes: Floats,
    places: Floats,
    bounds: Floats,
    widths: Floats,
    sources: Integers,
    moves: Floats,
    chances: Floats,
    variances: Floats,
    floors: Floats,
) -> None:
    """fluxes[i, j] is the flux to the right over boundary j, of a unit mass at point i. Moves are sorted."""
    count = moves.shape[1]
    below, above = np.zeros(count + 1), np.zeros(count + 1)
    for n in range(len(sources)):
        i, first, last = sources[n], 0, 0
        for a in range(count):
            below[a + 1] = below[a] + chances[n, a]
            above[count - a - 1] = above[count - a] + chances[n, count - a - 1]
        for j in range(len(bounds)):
            gap, variance = bounds[j] - places[i], max(variances[n], floors[n] - widths[j] ** 2)
            reach = _WIDTHS * widths[j] + _INCREMENTS * math.sqrt(max(variance, 0.0))
            # The moves that end near the boundary.
            while first > 0 and moves[n, first - 1] >= gap - reach:
                first -= 1
            while first < count and moves[n, first] < gap - reach:
                first += 1
            while last < count and moves[n, last] < gap + reach:
                last += 1
            start = -gap / widths[j]
            if abs(start) > _WIDTHS:
                flux = above[last] if gap > 0 else -below[first]
            else:
                flux = (above[last] * math.erfc(start / _ROOT) - below[first] * math.erfc(-start / _ROOT)) / 2
            if first < last:
                variance /= widths[j] ** 2
                width = math.sqrt(1 + variance)
                pull = start * variance / (1 + width)
                tail = _tail(start) if abs(start) < _WIDTHS + 1 else 0.0
                for a in range(first, last):
                    if chances[n, a]:
                        flux += chances[n, a] * _crossing(start, moves[n, a] / widths[j], width, pull, tail)
            fluxes[i, j] += flux


@kernel(error_model="numpy")
def _tail(z: float) -> float:
    """Φ(z), less 1 if z is positive."""
    return (-0.5 if z > 0 else 0.5) * math.erfc(abs(z) / _ROOT)


@kernel(error_model="numpy")
def _crossing(start: float, move: float, width: float, pull: float, tail: float) -> float:
    """Φ((start + move)/width) − Φ(start), to its own relative accuracy. `pull` is (width − 1)·start."""
    change, end = (move - pull) / width, (start + move) / width
    if abs(change) < 0.02:
        z, d = (start + change / 2) ** 2, change**2
        series = (z - 1) / 24 + d * (((z - 6) * z + 3) / 1920 + d * (((z - 15) * z + 45) * z - 15) / 322560)
        return change * (1 + d * series) * math.exp(-z / 2) / math.sqrt(2 * math.pi)
    crossed = 1.0 * (end > 0) - 1.0 * (start > 0)
    if not crossed or abs(end) < _WIDTHS:
        crossed += _tail(end)
    return crossed - tail
