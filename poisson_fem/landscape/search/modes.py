"""The minima found so far: each kept once, the lowest polished and framed, and failed descents refused."""

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.landscape import refusals
from poisson_fem.landscape.noise import Guarded
from poisson_fem.landscape.potential import Frame
from poisson_fem.landscape.samples import Samples, distances, units, whiten
from poisson_fem.landscape.search.descent import Descent, descend, has_escaped
from poisson_fem.landscape.tails import is_unresolved
from poisson_fem.landscape.widths import frame_at

MOST_MODES = 256
# Above this level exp(−U) is nothing, and U may be undefined.
NO_MASS = 200.0
# How many points, by dimension, stand for a continuum of minima such as a ring.
CONTINUUM = {1: 2, 2: 20, 3: 32}


class Minima:
    """`samples` are lowest first, and `frame` is at the lowest. `isolated` marks those that curve up."""

    def __init__(self, potential: Guarded) -> None:
        self.potential = potential
        self.frame = Frame.identity(potential.coordinates.dimension)
        self.samples = Samples.of(potential, np.empty((0, potential.coordinates.dimension)))
        self.isolated = np.zeros(0, bool)

    @property
    def floor(self) -> float:
        return float(self.samples.values.min(initial=np.inf))

    def admit(self, descent: Descent) -> None:
        self._refuse_failures(descent)
        found = descent.ends[descent.settled & ~descent.blocked & ~has_escaped(descent.ends)]
        # Where a valley is narrower than rounding, every step of it looks like a well.
        found = found[~is_unresolved(found) | (found.values < self.floor + NO_MASS / 2)]
        if len(found) and found.values.min() < self.floor - 1e-7:
            self.samples = self._rebase(found.lowest(1)) + self.samples
        minima = _distinct(self.samples + found, self.frame)
        curvatures, slopes, _ = minima.principal(units(self.frame))
        stiffest = np.abs(curvatures[:, -1:])
        level = curvatures <= np.maximum(1e-4 * np.minimum(stiffest, 1.0), 1e-13 * stiffest)
        # Far down a heavy tail the slope is too gentle for a descent to see, but it adds up on the way back.
        gaps = distances(self.frame, minima.points, minima.points[:1])
        real = np.flatnonzero(~(level & (np.abs(slopes) * gaps > 0.1)).any(axis=1))
        minima, isolated = minima[real], ~level[real, 0]
        kept = np.flatnonzero(isolated | self._spread_out(minima, ~isolated))[:MOST_MODES]
        self.samples, self.isolated = minima[kept], isolated[kept]
        self._refuse_recurrence()

    def metric(self) -> Frame:
        """The frame in which to join the minima: one that makes a ring of them round, if there is one."""
        return self._rounding(self.samples.points[~self.isolated & (self.samples.values < self.floor + 1e-6)])

    def _rounding(self, points: Floats) -> Frame:
        if len(points) <= self.samples.dimension:
            return self.frame
        spread = np.vstack([(points - points.mean(axis=0)) / len(points) ** 0.5, units(self.frame).T])
        _, widths, axes = np.linalg.svd(spread, full_matrices=False)
        return Frame(self.frame.origin, axes.T, widths)

    def _spread_out(self, minima: Samples, continuous: Flags) -> Flags:
        """Of the points of each continuum, which share a level, a few that are far apart."""
        kept = continuous.copy()
        most = CONTINUUM[minima.dimension]
        if continuous.sum() <= most:
            return kept
        levels = np.cumsum(np.diff(minima.values, prepend=-np.inf) > 1e-6)
        for level in np.flatnonzero(np.bincount(levels[continuous]) > most):
            rows = np.flatnonzero(continuous & (levels == level))
            points = minima.points[rows]
            apart, chosen = distances(self._rounding(points), points, points), [0]
            while len(chosen) < most:
                chosen.append(int(apart[chosen].min(axis=0).argmax()))
            kept[np.delete(rows, chosen)] = False
        return kept

    def _rebase(self, mode: Samples) -> Samples:
        """Move the frame to a new lowest mode, which is then polished in units that suit it."""
        frame = frame_at(self.potential, mode)
        polished = descend(self.potential, mode, units(frame), 0.5, tolerance=1e-20, steps=8).ends
        if polished.values[0] < mode.values[0] - 1e-3:
            frame = frame_at(self.potential, polished)
        self.frame = Frame(polished.points[0].copy(), frame.axes, frame.widths)
        return polished

    def _refuse_failures(self, descent: Descent) -> None:
        """A descent that ends lowest of all must end at a minimum, and none with mass at an edge."""
        ends, settled, blocked = descent
        coordinates, lowest = self.potential.coordinates, int(ends.values.argmin())
        point, depth, escaped = ends.points[lowest], ends.values[lowest], has_escaped(ends)[lowest]
        unresolved = is_unresolved(ends)[lowest]
        if depth <= self.floor and (escaped or unresolved or not settled[lowest]):
            if blocked[lowest] and not escaped:
                raise refusals.undefined(coordinates, point)
            # A fall to infinity is gentle over the distance come. A fall into a singularity is not.
            steep = abs(ends.gradients[lowest] @ point) > 1e4 * (1 + abs(depth))
            if point @ point < 1e-20 or (steep and point @ point < 1e18):
                raise refusals.singular(coordinates, point)
            if escaped or depth < -1e6:
                raise refusals.unbounded(coordinates, point)
            raise (refusals.rounded_away if unresolved else refusals.no_minimum)(coordinates, point)
        floor = min(ends.values[lowest], self.floor)
        for row in np.flatnonzero(blocked & settled & (ends.values < floor + NO_MASS)):
            raise refusals.undefined(coordinates, ends.points[row])

    def _refuse_recurrence(self) -> None:
        """Wells as deep as the lowest, at distances of many different magnitudes, are a periodic loss."""
        points = self.samples.points[self.isolated & (self.samples.values < self.floor + 1e-3)]
        if len(points) > 5:
            shifts = points - points[np.abs(points).max(axis=1).argmin()]
            lengths = np.linalg.norm(whiten(self.frame, self.frame.origin + shifts), axis=1)
            if len(np.unique(np.floor(np.log10(lengths + 1)))) > 5:
                raise refusals.recurring(self.potential.coordinates, shifts[lengths.argmax()])


def _distinct(minima: Samples, frame: Frame) -> Samples:
    """The earliest of each cluster. The very first stays first, and the rest are put in order."""
    shifts = minima.points[:, None] - minima.points
    climbs = np.abs(((shifts @ minima.hessians) * shifts).sum(axis=2))
    same = (np.maximum(climbs, climbs.T) < 1e-6) & (distances(frame, minima.points, minima.points) < 0.5)
    kept = minima[~np.tril(same, -1).any(axis=1)]
    return kept[:1] + kept[1:].lowest(len(kept))
