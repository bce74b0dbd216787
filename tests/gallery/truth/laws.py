"""The chain's stationary law at one step, in the user's units, from lattices or closed moments."""

from functools import cached_property, reduce

import numpy as np
from scipy.optimize import brentq

from tests.gallery.cases import Observable
from tests.gallery.truth.answers import Truth, product_points
from tests.gallery.truth.batches import far_curvatures, tail_index
from tests.gallery.truth.moments import linear_mean
from tests.gallery.truth.nystrom import evolved, stationary

# Of E|φ|: what two lattices can share of rounding and of the change between their two kinds of row.
ROUNDING = 1e-11


class Law:
    """With η = 0 it is ρ. A moment that does not exist is infinite, and one that is not known is NaN."""

    def __init__(self, case, eta, is_thorough=False):
        self.case, self.eta, self.is_thorough = case, eta, is_thorough
        self.indices = [tail_index(line, eta * line.rate) for line in case.lines]

    @cached_property
    def lattices(self):
        """For each line, the coarse and the fine."""
        return [stationary(line, self.eta * line.rate, self.is_thorough) for line in self.case.lines]

    @property
    def escape(self):
        """The chance that a step overshoots for good."""
        lines = [each for each, line in enumerate(self.case.lines) if far_curvatures(line) is None]
        return sum(self.lattices[each][1].leaks.sum() for each in lines)

    @property
    def is_surely_stable(self):
        """With a variance, and well clear of the one escape in 1e9 steps that is the manual's limit."""
        eta = 1.05 * self.eta
        if not self.case.lines:
            return np.isfinite(linear_mean(self.case, eta, Observable("", lambda u, v: u * u, 2)).value)
        return all(tail_index(line, eta * line.rate) > 2 for line in self.case.lines) and self.escape < 1e-15

    @cached_property
    def means(self):
        case = self.case
        if not case.lines:
            return Truth.joined(
                linear_mean(case, self.eta, each) if each.is_polynomial else Truth(np.nan, np.inf)
                for each in case.observables
            )
        return Truth.joined(
            self._mean(axis, each) for axis, line in enumerate(case.lines) for each in line.observables
        )

    def mean_and_sd(self, index):
        """Of one of the user's parameters. The lines must be independent."""
        first, second = (
            Truth.joined(
                self._mean(axis, Observable("", lambda u, power=power: u**power, power, True))
                for axis in range(self.case.dimension)
            )
            for power in (1, 2)
        )
        weights = self.case.rotation[index] * self.case.scales
        mean = Truth(self.case.shift[index] + weights @ first.value, np.abs(weights) @ first.doubt)
        if np.isinf(second.value).any():
            return mean, Truth(np.inf, 0.0)
        sd = np.sqrt(weights**2 @ (second.value - first.value**2))
        return mean, Truth(sd, weights**2 @ (second.doubt / 2 + np.abs(first.value) * first.doubt) / sd)

    def quantiles(self, index, levels):
        """Of one of the user's parameters. The lines must be independent."""
        weights = self.case.rotation[index] * self.case.scales
        coarse, fine = (_quantiles(each, weights, levels) for each in zip(*self.lattices, strict=True))
        doubt = 2 * np.abs(fine - coarse).max() + (ROUNDING + self._lost * 100) * np.ptp(fine)
        return Truth(self.case.shift[index] + fine, np.full(len(levels), doubt))

    def distance(self, density):
        """The total variation from a function of the user's points. The lines must be independent."""
        found, noise = [], 0.0
        for lattices in zip(*self.lattices, strict=True):
            if len(lattices) == 1:
                lattices = (lattices[0].refined(8),)  # a heavy tail leaves few nodes for a series' wiggles
            picks, volumes = product_points(
                [each.masses for each in lattices], [each.widths for each in lattices]
            )
            pairs = list(zip(lattices, picks, strict=True))
            points = self.case.to_user(np.column_stack([each.nodes[pick] for each, pick in pairs]))
            ours = np.prod([(each.masses / each.widths)[pick] for each, pick in pairs], axis=0)
            parts = volumes * np.abs(density(points) * self.case.scales.prod() - ours) / 2
            found.append(parts.sum())
            noise = 4 * parts.std() * np.sqrt(len(parts)) * (len(lattices) > 1)
        # Where the two kinds of row meet, the masses have a sawtooth, which no smooth mean shows.
        noise += sum(np.abs(np.diff(fine.masses, 16)).sum() / 2**16 for _, fine in self.lattices)
        # The kinks of |p − q| cost the trapezoidal rule a percent or so.
        return Truth(found[1], 2 * abs(found[1] - found[0]) + 0.02 * found[1] + noise + ROUNDING + self._lost)

    def after(self, observable, start, steps):
        """E φ(X_k) for each of `steps`, from a start in the case's own coordinates."""
        axis, place = [
            (a, p) for a, line in enumerate(self.case.lines) for p in range(len(line.observables))
        ][observable]
        line, found = self.case.lines[axis], []
        for lattice in self.lattices[axis]:
            masses = evolved(line, self.eta * line.rate, lattice, start[axis], steps)
            values = line.observed(lattice.nodes[:, None])[place]
            found.append(masses @ values)
        lost = np.abs(1 - masses.sum(axis=1)) * np.abs(values[np.abs(lattice.masses) > 1e-20]).max()
        return Truth(
            found[1], 2 * np.abs(found[1] - found[0]) + 1e-9 * np.abs(masses) @ np.abs(values) + lost
        )

    @property
    def _lost(self):
        """The mass that the grids' ends misplace: the leak over the steps that it takes to cross them."""
        return sum(self._lost_on(axis).sum() for axis in range(len(self.case.lines)))

    def _lost_on(self, axis):
        fine, h = self.lattices[axis][1], self.eta * self.case.lines[axis].rate
        variance = fine.masses @ (fine.nodes - fine.masses @ fine.nodes) ** 2
        steps = 10 * (1 + abs(variance) / h) if h else 1
        if h and far_curvatures(self.case.lines[axis]) is None:
            # Where an escaped chain restarts is a convention, which shows until it has crossed the passes.
            below = np.cumsum(fine.masses)
            inner = (below > 1e-3) & (below < 1 - 1e-3)
            resistances = (below * (1 - below) * fine.widths**2)[inner] / np.abs(fine.masses[inner])
            steps = max(steps, resistances.sum() / h)
        return fine.leaks * steps

    def _mean(self, axis, observable):
        line, index = self.case.lines[axis], self.indices[axis]
        if np.isfinite(index) and observable.growth >= index:
            return Truth(np.inf, 0.0)
        if line.is_linear and observable.is_polynomial and self.eta:
            return linear_mean(line, self.eta, observable)
        coarse, fine = self.lattices[axis]
        with np.errstate(over="ignore", invalid="ignore"):
            before, values = (observable.at(each.nodes[:, None]) for each in (coarse, fine))
            mean = values @ fine.masses
            size = np.abs(values) @ np.abs(fine.masses)
            lost = self._lost_on(axis) @ (np.abs(values[[0, -1]]) + size)
            # A power tail beyond the grid sums a geometric series of widenings by a tenth or more.
            slowness = 1 if np.isinf(index) else 1 / -np.expm1(-0.1 * (index - observable.growth))
            doubt = slowness * (2 * abs(mean - before @ coarse.masses) + lost) + ROUNDING * size
        return Truth(mean, doubt) if np.isfinite(mean + doubt) else Truth(np.nan, np.inf)


def _quantiles(lattices, weights, levels):
    """Of Σ weights·u: the widest term's distribution function, averaged over the other terms."""
    spreads = [
        np.diff(each.nodes[np.searchsorted(np.cumsum(each.masses), [0.1, 0.9])])[0] for each in lattices
    ]
    main = int(np.argmax(np.abs(weights) * spreads))
    others = [(each, weights[axis]) for axis, each in enumerate(lattices) if axis != main and weights[axis]]
    offsets = np.ravel(reduce(np.add.outer, [weight * each.nodes for each, weight in others], 0.0))
    masses = np.ravel(reduce(np.multiply.outer, [each.masses for each, _ in others], 1.0))
    kept = np.abs(masses) > 1e-16
    offsets, masses = offsets[kept], masses[kept]

    def excess(t, level):
        below = masses @ lattices[main].cdf((t - offsets) / weights[main])
        return (below if weights[main] > 0 else 1 - below) - level

    ends = np.array(
        [each.nodes[np.searchsorted(np.cumsum(each.masses), [1e-4, 1 - 1e-4])] for each in lattices]
    )
    low, high = np.sort(ends * weights[:, None]).sum(axis=0)
    width = high - low
    return np.array(
        [brentq(excess, low - width, high + width, level, xtol=1e-13 * width) for level in levels]
    )
