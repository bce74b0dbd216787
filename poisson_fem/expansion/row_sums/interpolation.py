"""Sums over many rows at many points: interpolated where that is cheaper and passes its checks, else direct.

A patch grows until its last two degrees add nothing. It is then held against direct sums at some of the
points that were asked for. A narrow feature could hide from both, so each patch also carries a sentinel:
the potential of a few rows, which is cheap enough to be compared at every point.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from poisson_fem.arrays import EPSILON, Floats, Integers
from poisson_fem.expansion.row_sums.patch import HIGHEST_DEGREE, Patch
from sgld_kernels.threads import map_threaded

Result = TypeVar("Result")

_CHECKS = 16
_SAMPLE = 1024
_MOST_TERMS = 20_000
_MOST_PATCHES = 64
_POINTS_AT_ONCE = 2**16
# In a program's units of work: the least that is worth saving on one point, and in one fit.
_LEAST_WORK_OF_POINT = 1e4
_LEAST_WORK_OF_FIT = 1e8
_WORK_OF_ROUND = 1e7  # in Python, each time that a patch grows
_WORK_OF_SORTING = 100  # one point into a box's halves
_WORK_OF_HALVING = 2e5  # at one point, from which halved boxes get the whole allowance
# How far rounding at a patch's largest value may exceed that at its smallest.
_DYNAMIC_RANGE = 32
_PLATEAU = 16
_SENTINEL_MARGIN = 16


def may_pay(work: float, dimension: int) -> bool:
    """Whether sums that take so much work at each point are ever interpolated."""
    return work >= _LEAST_WORK_OF_POINT and dimension <= 3


def _in_parts(work: Callable[[slice], Result], count: int) -> list[Result]:
    return map_threaded(work, [slice(at, at + _POINTS_AT_ONCE) for at in range(0, count, _POINTS_AT_ONCE)])


def _put(values: Floats, places: Integers, found: Floats) -> None:
    # Row by row is several times as quick as one indexed assignment.
    for output, row in zip(values, found, strict=True):
        output[places] = row


class Sums(NamedTuple):
    """A function from points (m, d) to values (outputs, m), and how to measure it.

    Outputs come in groups, whose members are of one natural size once multiplied by `scales`.
    The first group, U or its gradient, then has the size 1.
    A `shortcut` gives the same values for less, each output within a given error, or else None.
    """

    direct: Callable[[Floats], Floats]
    work: float
    scales: Floats
    groups: list[int]
    shortcut: Callable[[Floats, Floats], Floats | None] | None = None


class _Box(NamedTuple):
    low: Floats
    high: Floats
    points: int

    def is_like(self, low: Floats, high: Floats, points: int) -> bool:
        """Whether another box holds nearly all of this one, and has few more points to pay for a patch."""
        margin = (self.high - self.low) / 10
        return points < 2 * self.points and all(low <= self.low + margin) and all(high >= self.high - margin)


class _Scales(NamedTuple):
    """Near the frame's origin: the outputs, and each group's natural size and rounding error."""

    values: Floats
    size: Floats
    noise: Floats


class Interpolated:
    """Patches reach `slack` further than asked. `relative_error` bounds each error over its group's size."""

    def __init__(
        self, sums: Sums, sentinel: Callable[[Floats], Floats], widths: Floats, accuracy: float, slack: float
    ) -> None:
        self._sums, self._sentinel = sums, sentinel
        self._widths, self._accuracy, self._slack = widths, accuracy, slack
        self._patches: list[tuple[Patch, float]] = []
        self._failed: list[_Box] = []
        self.relative_error = 0.0

    def __call__(self, points: Floats) -> Floats:
        if not may_pay(self._sums.work, len(self._widths)):
            return self._sums.direct(points)
        points = np.ascontiguousarray(points, float)
        values = np.empty((len(self._sums.scales), len(points)))
        with np.errstate(all="ignore"):
            left = self._fill(values, points, np.arange(len(points)), self._patches)
            if patches := self._cover(points if len(left) == len(points) else points.take(left, axis=0)):
                left = self._fill(values, points, left, patches)
        if len(left) == len(points):
            return self._sums.direct(points)
        direct = self._sums.direct(points.take(left, axis=0))
        _in_parts(lambda part: _put(values, left[part], direct[:, part]), len(left))
        return values

    def prepare(self, points: Floats) -> None:
        """Fit patches as if for these points, ahead of many calls that could not each pay for one."""
        if self._sums.work >= _LEAST_WORK_OF_POINT:
            with np.errstate(all="ignore"):
                self._cover(points)

    def _fill(
        self, values: Floats, points: Floats, left: Integers, patches: list[tuple[Patch, float]]
    ) -> Integers:
        """Write what the patches can vouch for, and return the points that are still left."""

        def fill(part: slice) -> Integers:
            places = left[part]
            own, is_left = points.take(places, axis=0), np.ones(len(places), bool)
            columns = np.asfortranarray(own)
            low, high = np.fmin.reduce(columns), np.fmax.reduce(columns)
            for patch, margin in patches:
                if all(low <= patch.high) and all(patch.low <= high):
                    inside = np.flatnonzero(patch.holds(columns) & is_left)
                    if len(inside):
                        guesses = patch(at := own.take(inside, axis=0))
                        _put(values, places[inside], guesses[:-1])
                        is_left[inside] = ~(np.abs(guesses[-1] - self._sentinel(at)[0]) <= margin)
            return places[is_left]

        return np.concatenate(_in_parts(fill, len(left))) if patches and len(left) else left

    def _cover(self, points: Floats) -> list[tuple[Patch, float]]:
        """New patches. Trying may waste half the cost of direct sums. A box that is too rough is halved."""
        if not np.isfinite(points.sum()):
            points = points[np.isfinite(points @ self._widths)]
        known = len(self._patches)
        self._credit = len(points) // 2
        pending = [(points, self._slack)]
        tried = []
        # Where rows are few a patch can afford few terms, so its halves seldom pay for the attempts.
        share = min(self._sums.work / _WORK_OF_HALVING, 1.0) / 2
        most_credit = int(share * len(points))
        while pending and self._credit > _CHECKS and len(self._patches) < _MOST_PATCHES:
            points, slack = pending.pop(0)
            if len(points) < 8 * _CHECKS or len(points) * self._sums.work < _LEAST_WORK_OF_FIT:
                continue
            low, high = np.array([(axis.min(), axis.max()) for axis in points.T]).T
            if any(box.is_like(low, high, len(points)) for box in self._failed):
                continue
            tried.append(_Box(low, high, len(points)))
            beyond = slack * (high - low) / 2 + 1e-3 * self._widths
            patch = Patch(low - beyond, high + beyond, len(self._sums.scales) + 1)
            is_too_rough = self._fit(patch, points, share)
            if len(tried) == 1:
                self._credit = min(self._credit, most_credit)
            self._credit -= int(len(points) * _WORK_OF_SORTING / self._sums.work)
            if is_too_rough and self._credit > _CHECKS:
                degrees = patch.indices.max(axis=0, initial=0)
                axis = np.argmax((high - low) / self._widths * (1 + degrees) ** 2)
                is_lower = points[:, axis] < (low[axis] + high[axis]) / 2
                if is_lower.any():
                    pending += [(points.compress(side, axis=0), slack / 2) for side in (is_lower, ~is_lower)]
        if len(self._patches) == known:
            self._failed += tried[:1]
        return self._patches[known:]

    def _fit(self, patch: Patch, points: Floats, share: float) -> bool:
        """Grow the patch, check it, and keep it if it passes. Returns whether the box is too rough.

        A patch that is kept earns that `share` of its points' direct sums for further attempts.
        """
        scales = self._scales
        budget = min(self._credit, len(points) // 2) - _CHECKS
        # Past this many terms, an interpolant would cost a third of what it replaces.
        most_terms = min(_MOST_TERMS, self._sums.work / (1.5 * (len(scales.values) + 2)))
        amplification = 2.0 ** (len(self._widths) + 1)
        values = np.empty((len(scales.values), 0))
        is_significant = np.empty(0, bool)
        negligible, newest = self._accuracy * scales.size / 4, np.full_like(scales.size, np.inf)

        while len(indices := patch.missing(is_significant)):
            terms = len(patch.indices) + len(indices)
            if terms > budget:
                return False
            if terms > most_terms or indices.max() > HIGHEST_DEGREE:
                return True
            self._credit -= len(indices) + int(_WORK_OF_ROUND / self._sums.work)
            new = self._both(patch.nodes(indices), negligible / 4)
            values = np.hstack([values, new])
            # Rounding at the largest value spreads over the whole patch.
            norms = self._norms(values)
            best, worst = (amplification * (scales.noise + EPSILON * n) for n in (norms.min(1), norms.max(1)))
            if not np.all(worst <= np.maximum(self._accuracy * self._size(values), _DYNAMIC_RANGE * best)):
                return True
            patch.extend(indices, new)
            surpluses = self._norms(patch.surpluses.T)
            # Surpluses that stop falling just above the estimate of rounding are rounding too.
            before, newest = newest, surpluses[:, -len(indices) :].max(axis=1)
            plateau = np.where((before / 2 < newest) & (newest < _PLATEAU * worst), 2 * newest, 0)
            negligible = np.max([negligible, worst, plateau], axis=0)
            is_significant = (surpluses > negligible[:, None]).any(axis=0)

        self._credit -= _CHECKS
        sample = points[np.random.default_rng(0).choice(len(points), _SAMPLE)]
        guesses = patch(sample)
        error = self._norms(guesses[:, :_CHECKS] - self._both(sample[:_CHECKS])).max(axis=1)
        if not np.all(error <= 2 * negligible):
            return True
        self._credit += int(share * len(points))
        size = self._size(guesses)
        bound = np.where(size > 0, 4 * negligible / size, 0)
        self.relative_error = max(self.relative_error, float(bound[:-1].max()))
        self._patches.append((patch, _SENTINEL_MARGIN * negligible[-1]))
        return False

    def _size(self, values: Floats) -> Floats:
        """Far from the mode a group may be large throughout a patch, and that is then its size."""
        return np.maximum(self._scales.size, self._norms(values - self._scales.values).min(axis=1))

    @cached_property
    def _scales(self) -> _Scales:
        """Sizes are the smaller of two values, a width each way from the mode. Noise is a 4th difference."""
        corner = self._widths * np.array([0.8, -0.6, 0.7])[: len(self._widths)]
        values = self._both(np.outer([-1, 1, *(0.03 + 3e-5 * np.arange(8))], corner))
        size = np.fmin(*self._norms(values[:, :2]).T)
        size[0] = size[-1] = 1.0
        return _Scales(values[:, 2:3], size, self._norms(np.diff(values[:, 2:], 4)).max(axis=1) / 8)

    def _both(self, points: Floats, allowed: Floats | None = None) -> Floats:
        """The sums and the sentinel. The sums are direct, unless each group is `allowed` some error."""
        sums, values = self._sums, None
        if sums.shortcut and allowed is not None:
            values = sums.shortcut(points, np.repeat(allowed[:-1], sums.groups) / sums.scales)
        return np.vstack([sums.direct(points) if values is None else values, self._sentinel(points)])

    def _norms(self, values: Floats) -> Floats:
        """Shape (groups + 1, m), the last being the sentinel's."""
        scaled = np.abs(values) * np.append(self._sums.scales, 1.0)[:, None]
        return np.maximum.reduceat(scaled, np.cumsum([0, *self._sums.groups]))
