"""One solved lattice on a line: how far it is in doubt, and the lattice that should follow it.

A relative error in the density at a point shifts all the mass beyond it. So each cell's doubt is its
roughness, in the masses or in the step, times that mass. For a mean, masses are weighted by the observable.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import binom

from poisson_fem.arrays import Floats
from poisson_fem.exact.line.fluxes import SOFTNESS, Balance
from poisson_fem.exact.line.graded import GRADE, GradedLattice, graded
from poisson_fem.stability.limit import ESCAPE_RATE

if TYPE_CHECKING:
    from poisson_fem.exact.line.law import Line

Function = Callable[[Floats], Floats]

ORDER = 16
_SMOOTH = binom(ORDER, np.arange(ORDER + 1)) / 2**ORDER
_ROUGH = _SMOOTH * (-1) ** np.arange(ORDER + 1)
_EDGE = ORDER // 2
_SHIFTS = np.linspace(-8, 8, 9)  # of a landing, in deviations of the increment


def _filtered(values: Floats, weights: Floats) -> Floats:
    return np.abs(np.concatenate([np.zeros(_EDGE), np.convolve(values, weights, "valid"), np.zeros(_EDGE)]))


def _graded_comb(grades: Floats) -> Floats:
    """By how much a boundary's sum over the points x = (e^{gt} − 1)/g misses its integral: at the saddle."""
    g = np.maximum(np.abs(grades), 1e-4)
    w = (1 + np.sqrt(1 + 8j * np.pi * SOFTNESS**2 * g)) / 2
    return np.abs(np.exp(2j * np.pi * np.log(w) / g - ((w - 1) / g / SOFTNESS) ** 2 / 2))


@dataclass(frozen=True, eq=False)
class LineAttempt:
    """A solved lattice, judged for the law, or for the mean of `phi`."""

    line: "Line"
    balance: Balance
    phi: Function | None = None

    def _weight(self, places: Floats) -> Floats:
        """One, and φ's deviation in units of its mean deviation."""
        if self.phi is None or not len(places):
            return np.ones(len(places))
        centre, unit = self._scale
        with np.errstate(all="ignore"):
            return 1 + np.abs(self.phi(places) - centre) / unit

    @cached_property
    def _scale(self) -> tuple[float, float]:
        assert self.phi is not None
        masses, values = self.balance.masses, self.phi(self.balance.lattice.places)
        with np.errstate(invalid="ignore"):
            return (centre := values[np.argmax(masses)]), np.abs(masses) @ np.abs(values - centre) or 1.0

    @cached_property
    def importance(self) -> Floats:
        """A tail from which steps overshoot counts as much as where they land: the other tail, or a pass."""
        places, (ends, chances, blurs) = self.balance.lattice.places, self.balance.routes
        own = self._weight(places)
        found, wells = own.copy(), self.line.wells
        for sign, near, far in ((1, wells.max(), wells.min()), (-1, wells.min(), wells.max())):
            overshoots = (sign * (places[:, None] - near) > 0) & (sign * (ends - near) < 0)
            between = np.flatnonzero((places >= wells.min()) & (places <= wells.max()))[::-sign]
            masses, weights = np.abs(self.balance.masses[between]) + 1e-300, own.copy()
            if len(between):
                # What lands short of a pass crosses it with a chance of about the ratio of their masses.
                depths = masses[0] / np.minimum.accumulate(masses)
                weights[between] += depths * (depths > 1e6)
                weights[sign * (places - far) < 0] += depths[-1] * (depths[-1] > 1e6)
            if overshoots.any() and np.isfinite(weights.max()) and weights.max() > 1e3:
                landings = ends[overshoots, None] + np.sqrt(blurs * overshoots)[overshoots, None] * _SHIFTS
                logs = np.zeros(ends.shape)
                logs[overshoots] = (np.interp(landings, places, np.log(weights)) - _SHIFTS**2 / 2).max(axis=1)
                found = np.maximum(found, (chances * np.exp(logs)).sum(axis=1))
        return found

    @cached_property
    def shares(self) -> Floats:
        return np.abs(self.balance.masses) * self.importance

    @cached_property
    def _peak(self) -> int:
        return int(np.searchsorted(self.balance.lattice.places, self.line.wells[0]))

    @cached_property
    def beyond(self) -> Floats:
        """The weighted mass on the far side of each point. A well counts even if this lattice lost it."""
        shares, peak = self.shares.copy(), self._peak
        wells = np.searchsorted(self.balance.lattice.places, self.line.wells)
        shares[wells] += self.line.expected.masses * self.importance[wells] / 10
        return np.concatenate([np.cumsum(shares[:peak]), np.cumsum(shares[: peak - 1 : -1])[::-1]])

    @cached_property
    def doubts(self) -> Floats:
        found, spacings = self.balance, self.balance.lattice.spacings
        # No refinement helps against rounding, unless that has drowned a tail.
        sizes, noise = (_filtered(np.abs(each), _SMOOTH) for each in (found.masses, found.noise))
        # Steps leap a valley that is narrower than they are, so its banks set the scale.
        places, stride = found.lattice.places, np.sqrt(np.nan_to_num(found.variances).clip(0))
        banks = np.minimum(*(np.interp(places + each, places, sizes) for each in (-stride, stride)))
        sizes = np.maximum(sizes, banks)
        roughness = (_filtered(found.masses, _ROUGH) - np.minimum(2 * noise, 1e-7 * sizes)) / (sizes + 1e-300)
        # The potential changes over a cell by about drift × spacing/variance.
        with np.errstate(all="ignore"):
            for values, unit in ((found.drifts, found.variances / spacings), (found.variances, 0)):
                own = _filtered(values, _ROUGH) / (_filtered(np.abs(values), _SMOOTH) + unit)
                roughness = np.fmax(roughness, own)
        combs = 2 * self.shares * _graded_comb(np.gradient(np.log(spacings)))
        return np.maximum(roughness - self.line.blur, 0) * self.beyond * self._traffic(sizes) / 16 + combs

    def _traffic(self, sizes: Floats) -> Floats:
        """The share of the flux past each point that its neighbourhood carries, with a margin of 100.

        It is small in a valley that steps leap both ways, as they do where they overshoot the mode.
        """
        lattice, (ends, chances, _) = self.balance.lattice, self.balance.routes
        flows, cells = np.abs(self.balance.masses)[:, None] * chances, np.arange(lattice.count)[:, None]
        landings, leaps = np.searchsorted(lattice.places, ends), []
        for first, last in ((cells + _EDGE, landings - _EDGE), (landings + _EDGE, cells - _EDGE)):
            is_leap = (first < last) & (landings > 0) & (landings < lattice.count)
            starts, stops = (
                np.bincount(np.broadcast_to(each, ends.shape)[is_leap], flows[is_leap], lattice.count)
                for each in (first, last)
            )
            leaps.append(np.cumsum(starts - stops) - 1e-12)  # less the sum's rounding
        strides = np.sqrt(np.nan_to_num(self.balance.variances).clip(0))
        local = 100 * sizes * np.maximum(strides / lattice.spacings, _EDGE) + 1e-300
        return local / np.maximum(local, np.minimum(*leaps))

    @cached_property
    def _stretches(self) -> Floats:
        with np.errstate(all="ignore"):
            stretches = np.gradient(self.balance.routes.ends, axis=0) / self.balance.lattice.spacings[:, None]
        places, ends = self.balance.lattice.places, self.balance.routes.ends
        return np.where((ends > places[0]) & (ends < places[-1]), np.nan_to_num(np.abs(stretches)), 0) + 1e-9

    @cached_property
    def aliasing(self) -> float:
        """Points that land r of the cells there apart, and blurred by v, make a comb of relative height

        exp(−2π² τ² (2/r − 1) − 2π² v/(their distance)²), with τ the boundaries' softness.
        """
        lattice, (ends, chances, blurs) = self.balance.lattice, self.balance.routes
        gaps = self._stretches * lattice.spacings[:, None]
        ratios = np.interp(np.nan_to_num(ends), lattice.places, lattice.spacings) / gaps
        heights = np.exp(-2 * np.pi**2 * (SOFTNESS**2 * np.maximum(2 * ratios - 1, 0) + blurs / gaps**2))
        blurred = np.fmin(self.balance.blurs / self.balance.variances, 1)
        return float(self.shares @ ((chances * heights).sum(axis=1) + blurred))

    def _unaliased(self, spacings: Floats, target: float) -> Floats:
        """Finer where points would land too far apart: a comb there is the fault of their own spacing."""
        places, (ends, chances, blurs) = self.balance.lattice.places, self.balance.routes
        # A point's routes share its allowance.
        excess = 30 * self.shares[:, None] * chances * chances.shape[1] / target
        folds = np.log(np.maximum(excess, 1 + 1e-9)) / (2 * np.pi**2)
        ratios = np.minimum((1 + folds / SOFTNESS**2) / 2, 0.9)
        for _ in range(4):
            spacings = graded(places, spacings)
            gaps = np.maximum(
                np.interp(np.nan_to_num(ends), places, spacings) / ratios, np.sqrt(blurs / folds)
            )
            spacings = np.minimum(spacings, (gaps / self._stretches).min(axis=1))
        return spacings

    @cached_property
    def tails(self) -> list[tuple[float, float, bool]]:
        return [self._tail(side) for side in (0, 1)]

    def _tail(self, side: int) -> tuple[float, float, bool]:
        """The weighted mass past this end, its rate of decay per cell, and whether it is a far power law."""
        lattice, inward = self.balance.lattice, slice(None, None, -1 if side else 1)
        shares, cells = self.shares[inward], lattice.count - self._peak if side else self._peak
        window = max(cells // 6, 1)
        outer, inner = shares[window : 3 * window].reshape(2, -1).sum(axis=1) + 1e-300
        rate = math.log(inner / outer) / window
        distances = abs(lattice.places[[0, -1]] - self.line.wells[0]) / self.spread
        is_far = distances[side] > 100 and distances.max() > 1e3
        factor = max(3.0, 1 / max(2 * rate, 1e-3)) if is_far else 8.0
        return max(factor * float(shares[:3].sum()), self._shelves[side]), rate, bool(is_far)

    @cached_property
    def _shelves(self) -> list[float]:
        """The weighted mass past each end if the law goes on as ρ does, which a wide component flattens."""
        lattice, found = self.balance.lattice, []
        for side, edge in enumerate((self.balance.masses[:3], self.balance.masses[-3:])):
            places, masses = self.line.far.past(side, lattice.places[-side])
            beyond = np.nansum(masses[masses > 0] * self._weight(places[masses > 0]))
            found.append(float(2 * beyond * np.abs(edge).mean() / lattice.spacings[-side]))
        return found

    @cached_property
    def spread(self) -> float:
        places, masses = self.balance.lattice.places, np.cumsum(np.abs(self.balance.masses))
        return float(np.ptp(np.interp([0.1, 0.9], masses / masses[-1], places)))

    def leaks(self, side: int) -> Floats:
        """What the jumps from each point past this end would add, were they followed back."""
        found = self.balance
        rate = np.abs(found.masses) @ np.minimum(np.nan_to_num(found.variances, nan=np.inf), self.spread**2)
        stay = 1.0 if self.is_at_limit(side) else max(1.0, 10 * self.spread**2 / rate)
        return np.abs(found.masses * found.leaks[:, side]) * stay * self.importance[-side]

    def is_at_limit(self, side: int) -> bool:
        end, limit = self.balance.lattice.places[-side], self.line.far.limits[side]
        return bool(abs(end) >= 0.999 * abs(limit))

    @cached_property
    def outer(self) -> list[float]:
        return [self.tails[side][0] + float(self.leaks(side).sum()) for side in (0, 1)]

    @property
    def doubt(self) -> float:
        return float(self.doubts.sum() + self.aliasing + sum(self.outer))

    def is_settled(self, target: float) -> bool:
        """Whether a better lattice would bring the doubt no nearer to `target`."""
        stuck = sum(self.outer[side] for side in (0, 1) if self.is_at_limit(side) and not self._drowned(side))
        if self.phi is None and self.line.far.is_walled:
            # A stable step loses no more than this. The rest is a rough lattice's ringing at its ends.
            stuck = min(stuck, 10 * ESCAPE_RATE)
        return self.doubt <= target + 10 * stuck

    def successor(self, target: float, finer: float) -> GradedLattice:
        lattice, ends = self.balance.lattice, []
        # An end that cuts off mass rings, which says nothing of the spacing there.
        cells, doubts = np.arange(lattice.count), self.doubts
        for side in (0, 1):
            ringing = (
                10
                * self.tails[side][0]
                * self._is_clean(side)
                * np.exp(-0.25 * (cells[::-1] if side else cells))
            )
            doubts = np.where(doubts > ringing * self.importance / self.importance[-side], doubts, 0)
            ends.append(self._end(side, target / 8, _EDGE / 2 * (finer > 1)))
        ratios = np.clip((100 * doubts / target) ** (1 / (ORDER - 2)), finer, 3)
        keep = (lattice.places >= ends[0]) & (lattice.places <= ends[1])
        spacings = np.maximum(self._unaliased(lattice.spacings / ratios, target), lattice.spacings / 5)[keep]
        return GradedLattice.covering(ends[0], ends[1], lattice.places[keep], spacings)

    def _is_clean(self, side: int) -> bool:
        """Whether the masses near this end are the law's own, and not noise from a rough place further in."""
        inward = slice(None, None, -1 if side else 1)
        is_shelf = self._shelves[side] > 30 * self.shares[inward][:3].sum()  # whose cut rings far inwards
        return bool(is_shelf or (self.balance.masses[inward][12:20] > 0).all())

    def _drowned(self, side: int) -> int:
        """How many cells at this end hold only noise, which φ magnifies."""
        inward, sign, wells = slice(None, None, -1 if side else 1), 2 * side - 1, self.line.wells
        is_outside = sign * self.balance.lattice.places > (sign * wells).max()
        cells = int(np.flatnonzero((is_outside & (self.balance.masses < 0))[inward]).max(initial=0))
        shares = self.shares[inward]
        return cells if self.phi and shares[:cells].sum() > 100 * shares[cells : cells + 3].sum() else 0

    def _end(self, side: int, target: float, least: float) -> float:
        lattice, sign, inward = self.balance.lattice, 2 * side - 1, slice(None, None, -1 if side else 1)
        end, spacing = sign * lattice.places[-side], lattice.spacings[-side]
        (tail, rate, is_far), distance = self.tails[side], end - sign * self.line.wells[0]
        if not least and (noise := self._drowned(side)) and self.shares[inward][:noise].sum() > target:
            return float(lattice.places[inward][noise])
        spare = int(np.searchsorted(self.beyond[inward], target / 1000)) - 2 * _EDGE
        if not least and spare > 0 and self.importance.max() == 1 and self.outer[side] < target / 100:
            return float(lattice.places[inward][spare])
        cells = least + (tail > target and (is_far or self._is_clean(side))) * (
            4 + math.log(1 + tail / target) / max(rate, 0.03)
        )
        # Only a power law is worth a long stride.
        most = 1e10 if is_far else 30.0 if distance > 30 * self.spread else 0.5
        if not is_far and not np.isfinite(self._weight(np.array([sign * (end + most * distance)]))).all():
            most = 0.5  # an exponential would overflow there, though its share may end much nearer
        end += min(spacing * math.expm1(GRADE * min(cells, 400)) / GRADE, most * distance)
        if (jumps := self.leaks(side) > target / 30).any():
            landings = sign * lattice.places + self.balance.landings[:, side]
            end = max(end, min(1.1 * landings[jumps].max(), end + 1e3 * distance))
        return float(sign * min(end, abs(self.line.far.limits[side])))
