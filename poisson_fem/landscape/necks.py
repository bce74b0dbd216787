"""Following U with some coordinates held, and the others at their lowest.

The minimum of a hierarchical model may lie in a neck, where a scale s is tiny or huge, and there may be none.
What counts is the mass. By Laplace's approximation in the other coordinates θ, s has the density exp(−M) with

    M(s) = min_θ U + ½ log det ∇²_θθ U.

The bulk is at the mean of s. If curvatures grow a thousandfold where s still has mass, the law is a funnel.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import EPSILON, Floats
from poisson_fem.landscape import refusals
from poisson_fem.landscape.noise import Guarded
from poisson_fem.landscape.potential import Frame, Potential
from poisson_fem.landscape.samples import Samples
from poisson_fem.landscape.search.descent import settle
from poisson_fem.landscape.tails import is_unresolved
from poisson_fem.landscape.widths import principal_axes

# All but about 1e-4 of the mass lies below this level of M.
_LEVEL = 8.0
_FUNNEL = 1e3
# At the usual effort, draws of ρ still mix in Neal's funnel where this is 1,300, and no longer at 15,000.
_DEEP_FUNNEL = 3e4
_MOST_POINTS = 50
_MOST_ROUNDS = 5


class Bulk(NamedTuple):
    frame: Frame
    deviations: Floats
    """Of the scales."""


class _Profile:
    """M along one scale, on a grid that grows until it covers the mass and resolves it."""

    def __init__(self, potential: Guarded, centre: Floats, scales: Sequence[int], k: int, step: float):
        self._potential, self._scales, self._k = potential, scales, k
        self._free = np.delete(np.arange(len(centre)), scales)
        self._found: dict[float, tuple[float, Samples]] = {}
        self._add(centre[k], centre, 60)
        self.places, self.levels = self._grid()
        while (
            self.levels.min() < np.inf and len(self.places) < _MOST_POINTS and (wanted := self._wanted(step))
        ):
            for place in wanted:
                self._add(place, self._near(place), 15)
            self.places, self.levels = self._grid()

    def _near(self, place: float) -> Floats:
        sound = self.places[self.levels < np.inf]
        return self._found[sound[np.abs(sound - place).argmin()]][1].points[0]

    def _grid(self) -> tuple[Floats, Floats]:
        places = np.array(sorted(self._found))
        levels = np.array([self._found[place][0] for place in places])
        return places, levels - levels.min() if levels.min() < np.inf else levels

    def _wanted(self, step: float) -> list[float]:
        places, levels = self.places, self.levels
        gaps = np.diff(places)
        first, last = (2 * gaps[0], 2 * gaps[-1]) if len(gaps) else (step, step)
        outer = [places[0] - first] * int(levels[0] < _LEVEL) + [places[-1] + last] * int(levels[-1] < _LEVEL)
        low, high = np.minimum(levels[:-1], levels[1:]), np.maximum(levels[:-1], levels[1:])
        coarse = (low < _LEVEL) & (high > 2 * low + 3) & ((high < np.inf) | (gaps > 0.5))
        coarse |= (low < 2) & (high < np.inf) & (gaps > gaps[low < _LEVEL].sum() / 6)
        return outer or (places[:-1] + gaps / 2)[coarse].tolist()

    def _add(self, place: float, near: Floats, steps: int) -> None:
        start = np.where(np.arange(len(near)) == self._k, place, near)
        end, settled, _ = settle(
            self._potential, Samples.of(self._potential, start[None]), 1e-3, steps, self._free
        )
        volume = log_volumes(end.hessians[:, self._free][:, :, self._free])[0]
        is_sound = settled[0] and not is_unresolved(end)[0] and not self._potential.is_noise(end)[0]
        self._found[place] = end.values[0] - volume if is_sound and volume < np.inf else np.inf, end

    @property
    def best(self) -> Samples:
        return self._found[self.places[self.levels.argmin()]][1]

    def middle(self) -> tuple[Samples, float]:
        """The point at the scale's mean, and the scale's standard deviation."""
        fine = np.interp(np.arange(8 * len(self.places) - 7) / 8, range(len(self.places)), self.places)
        # In a Gaussian, the signed root of the level is linear.
        roots = np.sqrt(self.levels.clip(max=1e3)) * np.sign(
            np.arange(len(self.places)) - self.levels.argmin()
        )
        masses = np.exp(-(np.interp(fine, self.places, roots) ** 2)) * np.gradient(fine)
        mean = np.average(fine, weights=masses)
        self._add(mean, self._near(mean), 15)
        level, end = self._found[mean]
        return end if level < np.inf else self.best, float(np.sqrt(np.cov(fine, aweights=masses, bias=True)))

    def require_round(self) -> None:
        """Refuse mass that has no end, or that reaches into a neck."""
        space, sound = self._potential.coordinates, np.flatnonzero(self.levels < np.inf)
        for end in sound[[0, -1]]:
            if self.levels[end] < 1:
                raise refusals.endless_scale(space, self._k, 1 if end > sound.mean() else -1)
        usual = np.diag(self.best.hessians[0])[self._free]
        for place in sorted(self.places[self.levels < _LEVEL], key=lambda place: self._found[place][0]):
            if (np.diag(self._found[place][1].hessians[0])[self._free] > _FUNNEL * usual).any():
                raise refusals.funnel(space, self._k, place, _FUNNEL)

    def require_shallow(self) -> None:
        """Judge where M crosses _LEVEL, between the grid's places."""
        if len(sound := np.flatnonzero(self.levels < np.inf)) < 2:
            return
        places, roots = self.places[sound], np.sqrt(self.levels[sound])
        logs = np.log([np.diag(self._found[place][1].hessians[0])[self._free] for place in places])
        growths = (logs - np.average(logs, 0, np.exp(-(roots**2)) * np.gradient(places))).max(axis=1)
        for j in np.flatnonzero(np.diff(roots**2 < _LEVEL)):
            share = (_LEVEL**0.5 - roots[j]) / (roots[j + 1] - roots[j])
            place, growth = (each[j] + share * (each[j + 1] - each[j]) for each in (places, growths))
            if growth > np.log(_DEEP_FUNNEL):
                raise refusals.funnel(self._potential.coordinates, self._k, place, _DEEP_FUNNEL)


def bulk_by_scales(potential: Guarded, start: Floats, scales: Sequence[int], steps: Floats) -> Bulk | None:
    """One scale after another, with first `steps`. None if θ has no minimum with the scales of `start`."""
    centre, deviations = start, steps.copy()
    for turn in range(_MOST_ROUNDS):
        is_still = True
        for j, k in enumerate(scales):
            profile = _Profile(potential, centre, scales, k, deviations[j])
            if profile.levels.min() == np.inf:
                return None
            best, deviation = profile.middle()
            deviations[j] = np.clip(deviation, 1e-6, 10)
            has_moved = len(scales) > 1 and abs(best.points[0, k] - centre[k]) > deviations[j]
            # With the other scales far from their mass, the data may seem to say nothing of this one.
            if turn == _MOST_ROUNDS - 1 or (not has_moved and (turn or len(scales) == 1)):
                profile.require_round()
            else:
                is_still = False
            centre = best.points[0]
        if is_still:
            break
    precision, free = best.hessians[0].copy(), np.delete(np.arange(len(centre)), scales)
    across = precision[free][:, scales]
    explained = across.T @ np.linalg.solve(precision[np.ix_(free, free)], across)
    precision[np.ix_(scales, scales)] = np.diag(deviations**-2.0) + explained
    curvatures, axes = principal_axes(precision)
    return Bulk(Frame(centre.copy(), axes, np.abs(curvatures) ** -0.5), deviations)


def require_no_deep_neck(potential: Guarded, frame: Frame, scales: Sequence[int]) -> None:
    """Of a well that was found without profiles. Each scale is followed with the other coordinates free."""
    for k in scales:
        step = min(float(np.linalg.norm(frame.axes[k] * frame.widths)), 1.0)
        _Profile(potential, frame.origin, [k], k, step).require_shallow()


def log_volumes(hessians: Floats) -> Floats:
    """−½ log det of each. It is infinite if the matrix is not positive beyond rounding."""
    roots = np.sqrt(np.abs(np.diagonal(hessians, axis1=1, axis2=2))) + 1e-150
    values = np.linalg.eigvalsh(np.clip(hessians / roots[:, None] / roots[:, :, None], -2, 2))
    volumes = -np.log(np.abs(values)).sum(axis=1) / 2 - np.log(roots).sum(axis=1)
    return np.where((values > 100 * EPSILON).all(axis=1), volumes, np.inf)


def require_valley_ends(potential: Potential, mode: Samples, line: Floats) -> None:
    """Follow the floor of a valley that leaves the `mode` along `line`, which is one width long.

    A straight ray climbs the side of a curved valley, such as that of a·b, and misses that it has no end.
    """
    k = int(np.abs(line).argmax())
    free = np.delete(np.arange(len(line)), k)
    for stride in (line, -line):
        here = mode
        for _ in range(12):
            ahead = here.points + np.array([stride, np.where(np.arange(len(line)) == k, stride, 0.0)])
            end = settle(potential, Samples.of(potential, ahead).lowest(1), 1e-3, 30, free).ends
            if not (rise := end.values[0] - mode.values[0]) < 3:
                break
            here, stride = end, 3 * (end.points[0] - here.points[0])
        else:
            if rise < -1:
                raise refusals.unbounded(potential.coordinates, stride)
            raise refusals.flat(potential.coordinates, stride if np.abs(stride).argmax() == k else line)
