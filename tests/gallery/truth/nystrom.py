"""The chain u' = u − h g(u) + sqrt(2h) ξ on a line, as a matrix on a graded grid.

Where the grid is finer than the noise, a row is the trapezoidal rule for the kernel: Nyström's method.
Elsewhere, as far out in a heavy tail, it takes the exact mean of the polynomial through the nodes around the
landing point. Grassmann, Taksar and Heyman's elimination keeps the law's digits in tails and over barriers.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import erfc

import numpy as np
from numba import njit
from scipy.interpolate import make_interp_spline
from scipy.sparse import csr_array
from scipy.special import sici

from tests.gallery.truth.batches import batch_gradients, batches, far_curvatures, tail_index, thrown_sides
from tests.gallery.truth.one_step import box, potential, slopes
from tests.gallery.truth.panels import Grading, scan

# With this many nodes to a standard deviation, the trapezoidal rule is right to exp(−2π²·1.3²) = 3e-15.
RESOLVED = 1.3
RADIUS = 8
# In standard deviations. A steep exponential's mean comes from jumps far into the noise's tail.
REACH, THOROUGH_REACH = 14.0, 37.0
MOST_NODES = 3000
THROW = 1e5  # in widths of ρ: how far a thorough lattice follows the chains that a wall throws
_ROOTS, _WEIGHTS = np.polynomial.hermite_e.hermegauss(RADIUS + 1)
_WEIGHTS /= _WEIGHTS.sum()


@dataclass(frozen=True, eq=False)
class Lattice:
    """A law on a line. `leaks` are the chances that a step leaves by either end, to restart at the mode."""

    grading: Grading
    nodes: np.ndarray
    masses: np.ndarray
    leaks: np.ndarray

    @property
    def widths(self):
        return 1 / self.grading.density(self.nodes)

    def cdf(self, u):
        index = self.grading(u) - self.grading(self.nodes[0])
        return self._cdf(np.clip(index, 0, len(self.nodes) - 1))

    def refined(self, factor):
        grading, indices = self.grading.finer(factor), np.arange(len(self.nodes))
        between = np.arange(indices[-1] * factor + 1) / factor
        nodes, masses = (
            make_interp_spline(indices, each, k=11)(between) for each in (self.nodes, self.masses)
        )
        return Lattice(grading, nodes, masses / factor, self.leaks)

    @cached_property
    def _cdf(self):
        """The masses sample a smooth function of the node's index, so its sinc series can be integrated."""
        size, phases = len(self.nodes), np.arange(4) / 4
        kernels = 0.5 + sici(np.pi * (np.arange(1 - size, size) + phases[:, None]))[0] / np.pi
        values = np.array([np.convolve(kernel, self.masses, "valid") for kernel in kernels])
        return make_interp_spline(np.arange(4 * size) / 4, values.T.ravel(), k=7)


def stationary(case, h, is_thorough=False):
    """The law on two lattices, of which the second is finer and wider. With h = 0 it is ρ.

    A thorough pair is up to four times as large, reaches as far as chains are thrown, and resolves where
    they land.
    """
    low, high = _extent(case)
    index = tail_index(case, h)
    counted = np.array([np.isinf(index) or each.growth < index for each in case.observables], bool)

    def sizes(law):
        return np.abs(np.vstack([np.ones_like(law.nodes), _observed(case, law)[counted]]) * law.masses)

    def open_ends(law):
        shares = sizes(law)
        shares /= shares.sum(axis=1, keepdims=True)
        edge = len(law.nodes) // 16
        outer = [each.sum(axis=1).max() for each in (shares[:, :edge], shares[:, -edge:])]
        return outer + 100 * law.leaks > 1e-14

    # Past the point where steps overshoot, a wider grid holds only chains that are escaping.
    for _ in range(2 if far_curvatures(case) is None else 8):
        coarse = _solved(case, h, low, high, 1.0, is_thorough)
        left, right = open_ends(coarse)
        if not (left or right) or len(coarse.nodes) > MOST_NODES / 1.25:
            break
        low, high = low - left * 0.6 * (high - low), high + right * 0.6 * (high - low)
    low, high, fineness = coarse.nodes[0], coarse.nodes[-1], 1.0
    effort, thrown = (4, thrown_sides(case, h) & open_ends(coarse)) if is_thorough else (1, np.zeros(2, bool))
    while True:
        margin = (0.08 if not is_thorough or open_ends(coarse).any() else 0.01) * (high - low)
        low, high, fineness = low - margin, high + margin, fineness * 1.35
        fine = _solved(case, h, low, high, fineness, is_thorough, thrown)
        change = sum(
            sign * _observed(case, each)[counted] @ each.masses for sign, each in ((1, fine), (-1, coarse))
        )
        is_settled = (np.abs(change) <= 1e-10 * sizes(fine)[1:].sum(axis=1)).all()
        if is_settled or len(fine.nodes) > effort * MOST_NODES / 3 or fineness > effort * 6:
            return coarse, fine
        coarse = fine


def evolved(case, h, law, start, steps):
    """The masses on this law's nodes after each of `steps`, which ascend from 1 or more."""
    masses = _transition(case, h, law.grading, law.nodes, np.array([start]))[0][0]
    matrix = csr_array(_transition(case, h, law.grading, law.nodes, law.nodes)[0].T)
    found = []
    for count in np.diff([1, *steps]):
        for _ in range(count):
            masses = matrix @ masses
        found.append(masses)
    return np.array(found)


def _observed(case, law):
    return case.observed(law.nodes[:, None])


@lru_cache(maxsize=8)
def _extent(case):
    (low,), (high,) = box(case, 60)
    return low, high


def _solved(case, h, low, high, fineness, is_thorough, thrown=(False, False)):
    # The grid must resolve either the noise or ρ, or else the polynomial rows lose their stability.
    u, graded = scan(case, low, high, 300), Grading(0.0, 9.0, case.features)
    slope, curvature = np.array(slopes(case, u.astype(np.longdouble)), float)
    wanted = np.maximum(np.abs(slope), 4 * np.sqrt(np.abs(curvature)))
    wanted = np.minimum(wanted, 1.1 * RESOLVED / np.sqrt(2 * h)) if h else wanted
    base = np.clip((wanted - graded.density(u)).max(), 160 / (high - low), MOST_NODES / 1.2 / (high - low))
    features = case.features
    if any(thrown):
        # Broad features take the place of the even spacing, so that cells grow with the distance.
        first, last = _extent(case)
        width, wall = last - first, last if thrown[0] else first
        features += ((wall, width / 2),) * int(np.ceil(base * width / 2 / graded.strength))
        base, (low, high) = 0.0, np.array([low, high]) + THROW * width * fineness * thrown * [-1, 1]
    peaks = _peaks(case, h) if is_thorough and h else ()
    grading = Grading(base, graded.strength, features, peaks).finer(fineness)
    nodes = grading.inverse(np.arange(grading(low), grading(high)), low, high)
    levels = potential(case, nodes[:, None].astype(np.longdouble))
    if h:
        matrix, leaks = _transition(case, h, grading, nodes, nodes, THOROUGH_REACH if is_thorough else REACH)
        masses = _eliminated(matrix, leaks.sum(axis=1), levels.argmin())
    else:
        masses = np.exp(levels.min() - levels).astype(float) / grading.density(nodes)
        leaks = np.zeros((len(nodes), 2))
    masses /= masses.sum()
    return Lattice(grading, nodes, masses, abs(masses @ leaks))


def _peaks(case, h):
    """Narrow features and rows of high leverage throw neighbours far apart. The noise must fill the gaps."""
    low, high = _extent(case)
    places, peaks = [*case.features, ((low + high) / 2, (high - low) / 3)], []
    for at, width in places:
        u = at + width * np.linspace(-1.5, 1.5, 25, dtype=np.longdouble)[:, None]
        change = batch_gradients(case, u + 1e-3 * width) - batch_gradients(case, u)
        height = 1.5 * RESOLVED * np.sqrt(h / 2) * float(np.abs(change).max()) / 1e-3
        peaks.append((at, 1.5 * width, min(height, MOST_NODES / 3 / len(places))))
    return tuple(peaks)


def _transition(case, h, grading, nodes, sources, reach=REACH):
    moves = -h * batch_gradients(case, sources[:, None].astype(np.longdouble)).astype(float)
    return _rows(nodes, 1 / grading.density(nodes), sources, moves, batches(case)[1], np.sqrt(2 * h), reach)


@njit(cache=True, error_model="numpy")
def _rows(nodes, widths, sources, moves, chances, noise, reach):
    """The chance of going from each source to each node, and of leaving the grid by each end."""
    size = len(nodes)
    matrix, leaks = np.zeros((len(sources), size)), np.zeros((len(sources), 2))
    # Lagrange's denominators, for the stencil around each node. Stencils shrink towards the ends.
    scales, before = np.ones((size, 2 * RADIUS + 1)), np.ones(2 * RADIUS + 1)
    for centre in range(size):
        radius = min(RADIUS, centre, size - 1 - centre)
        for j in range(2 * radius + 1):
            for k in range(2 * radius + 1):
                if k != j:
                    scales[centre, j] *= widths[centre] / (
                        nodes[centre - radius + j] - nodes[centre - radius + k]
                    )
    for i, source in enumerate(sources):
        for b, chance in enumerate(chances):
            move = moves[i, b]
            landing = source + move
            centre = min(np.searchsorted(nodes, landing), size - 1)
            if centre and landing - nodes[centre - 1] < nodes[centre] - landing:
                centre -= 1
            radius = min(RADIUS, centre, size - 1 - centre)
            if radius == 0:
                leaks[i, min(centre, 1)] += chance
            elif noise >= RESOLVED * widths[centre]:
                first = np.searchsorted(nodes, landing - reach * noise)
                height, placed = chance / (noise * np.sqrt(2 * np.pi)), 0.0
                for j in range(first, np.searchsorted(nodes, landing + reach * noise)):
                    share = height * np.exp(-0.5 * ((nodes[j] - landing) / noise) ** 2) * widths[j]
                    matrix[i, j] += share
                    placed += share
                left = erfc((landing - nodes[0]) / (noise * np.sqrt(2))) / 2
                right = erfc((nodes[-1] - landing) / (noise * np.sqrt(2))) / 2
                # Elimination takes each row to sum to 1, so the end's half cell must not count twice.
                leaving = chance if left + right < 1e-12 else max(chance - placed, 0.0) / (left + right)
                leaks[i, 0] += leaving * left
                leaks[i, 1] += leaving * right
            else:
                first, count, unit = centre - radius, 2 * radius + 1, 1 / widths[centre]
                for q in range(len(_ROOTS)):
                    shift, product = move + noise * _ROOTS[q], chance * _WEIGHTS[q]
                    for j in range(count):
                        before[j] = product
                        product *= (source - nodes[first + j] + shift) * unit
                    product = 1.0
                    for j in range(count - 1, -1, -1):
                        matrix[i, first + j] += before[j] * product * scales[centre, j]
                        product *= (source - nodes[first + j] + shift) * unit
    return matrix, leaks


@njit(cache=True, error_model="numpy")
def _eliminated(matrix, leaks, mode):
    """The stationary masses, relative to the mode's. States go from both ends inwards."""
    size = len(leaks)
    low, high = 0, size
    order = np.empty((size - 1, 3), np.int64)
    for turn in range(size - 1):
        if mode - low > high - 1 - mode:
            k, low = low, low + 1
        else:
            k, high = high - 1, high - 1
        order[turn] = k, low, high
        first, last = low, high
        while first < last and matrix[k, first] == 0:
            first += 1
        while first < last and matrix[k, last - 1] == 0:
            last -= 1
        row = matrix[k, first:last].copy()
        leaving = row.sum() + leaks[k]
        for i in range(low, high):
            if matrix[i, k] != 0:
                matrix[i, k] /= leaving
                share, target = matrix[i, k], matrix[i, first:last]
                leaks[i] += share * leaks[k]
                for j in range(len(row)):
                    target[j] += share * row[j]
    masses = np.zeros(size)
    masses[mode] = 1
    for k, low, high in order[::-1]:
        for i in range(low, high):
            masses[k] += masses[i] * matrix[i, k]
    return masses
