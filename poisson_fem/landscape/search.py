"""The global search for modes.

Probes are spread at every scale around the origin, the starts and the modes found, and through the box that
holds the mass. A probe is explained if U there leads back to the nearest known mode. Descents start from
the others, so a convex potential costs little more than its probes.
"""

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.landscape import probes, refusals
from poisson_fem.landscape.descent import Descent, descend, has_escaped
from poisson_fem.landscape.edges import require_defined
from poisson_fem.landscape.extent import enclose
from poisson_fem.landscape.potential import Frame, Potential
from poisson_fem.landscape.samples import Samples, distances, stiffness, units, whiten
from poisson_fem.landscape.widths import frame_at

MOST_MODES = 256
# Above this level exp(−U) is nothing, and U may be undefined.
NO_MASS = 200.0
SETTLED = 1e-11
# log₁₀ of the probes' radii: in the user's units around the origin, and in widths around a mode.
AROUND_ORIGIN = (-8.0, -2.0, 4.0, 12.0)
AROUND_MODE = (-0.5, 0.0, 3.5, 12.0)


class Search:
    """`modes`, lowest first; the `frame` at the lowest; and all the other points that were `seen`."""

    def __init__(self, potential: Potential, starts: Floats, effort: int) -> None:
        """`effort` is the number of probes to spend around one centre."""
        self.potential, self.effort, self.dimension = potential, effort, len(potential.names)
        self.frame = Frame.identity(self.dimension)
        self.modes = self.seen = Samples.of(potential, np.empty((0, self.dimension)))
        self.fresh = np.zeros(0, bool)
        self._begin(starts)
        self._look_around_modes()
        self._fill_the_box()

    def _begin(self, starts: Floats) -> None:
        given = self._probe(np.vstack([starts, np.zeros(self.dimension)]))
        self._probe(self._burst(self.effort // 2, AROUND_ORIGIN))
        for start in starts[: 4 if self.effort > 100 else 0]:
            self._probe(start + self._burst(self.effort // 8, AROUND_ORIGIN))
        seeds = given + self.seen.lowest(3)
        seeds = seeds[seeds.values < np.inf]
        if len(seeds) == 0:
            raise refusals.nowhere_defined(self.potential.names)
        sizes = np.abs(seeds.points).max(axis=1)
        self._admit(self._descend(seeds, np.where(sizes > 0, sizes / 2, 1.0), steps=40))

    def _look_around_modes(self) -> None:
        """The lowest mode gets the full effort. So does a lower one found on the way, and a few get less."""
        centres = np.empty((0, self.dimension))
        for _ in range(4):
            far = distances(self.frame, self.modes.points, centres).min(axis=1, initial=np.inf) > 10
            chosen: list[int] = []
            for index in np.flatnonzero(far):
                apart = distances(self.frame, self.modes.points[[index]], self.modes.points[chosen])
                if len(chosen) < 3 and (apart > 10).all():
                    chosen.append(index)
            if not chosen:
                return
            for index in chosen:
                burst = self._burst(self.effort if index == 0 else self.effort // 4, AROUND_MODE)
                self._probe(self.modes.points[index] + burst @ units(self.frame).T)
            centres = np.vstack([centres, self.modes.points[chosen]])
            self._explain()

    def _fill_the_box(self) -> None:
        """Walk the tails, and probe between them more finely for as long as that finds modes."""
        done, count = 0, self.effort // 2
        for _ in range(4):
            frame, before, ceiling = self.frame, len(self.modes), self.modes.values[0] + NO_MASS
            box = enclose(self.potential, self.modes, self.seen, frame, ceiling)
            self._keep(box.tips)
            # Half go to the whole box, and half to the part of it where the mass was seen.
            core = frame.to_local(np.vstack([self.modes.points, self.seen.points]))
            core = core[np.concatenate([self.modes.values, self.seen.values]) < ceiling - 0.8 * NO_MASS]
            for low, high in ((box.low, box.high), (core.min(axis=0), core.max(axis=0))):
                self._probe(frame.to_user(low + (high - low) * probes.cube(count // 2, self.dimension, done)))
            done += count // 2
            self._explain()
            crowded = 40 * len(self.modes) > done and len(self.modes) > 4 and self.are_isolated().all()
            if (len(self.modes) == before and not crowded) or len(self.modes) == MOST_MODES:
                break
            count = max(count, 40 * len(self.modes)) if crowded else count
        require_defined(self.potential, self.modes + self.seen, self.frame, self.modes.values[0] + NO_MASS)

    def are_isolated(self) -> Flags:
        """Which modes curve up in every direction, unlike the points of a ring."""
        curvatures = self.modes.principal(units(self.frame))[0]
        return curvatures[:, 0] > 1e-4 * np.minimum(curvatures[:, -1], 1.0) + 1e-300

    def _burst(self, count: int, decades: tuple[float, float, float, float]) -> Floats:
        if self.dimension == 1:
            return probes.shells(count, 1, decades)
        spread = probes.shells(count - count // 6, self.dimension, decades)
        return np.vstack([spread, probes.rays(count // 6, self.dimension, decades)])

    def _probe(self, points: Floats) -> Samples:
        return self._keep(Samples.of(self.potential, points))

    def _keep(self, samples: Samples) -> Samples:
        self.seen += samples
        self.fresh = np.concatenate([self.fresh, samples.values < np.inf])
        return samples

    def _explain(self) -> None:
        """Descend from the probes that the known modes do not account for, until that finds no more."""
        for _ in range(8):
            rows = np.flatnonzero(self.fresh)
            doubtful, gaps = self._doubtful(self.seen[rows])
            quota = max(self.effort // 16, 12, 2 * len(self.modes) * bool(self.are_isolated().all()))
            order = np.flatnonzero(doubtful)[np.argsort(self.seen.values[rows[doubtful]], kind="stable")]
            if len(order) > quota:
                # The lowest, and an even share of the rest: a far well is first met high on its wall.
                rest = np.linspace(quota // 3, len(order) - 1, quota - quota // 3).astype(int)
                order = np.concatenate([order[: quota // 3], order[rest]])
            if len(order) == 0:
                return
            self.fresh[rows[order]] = False
            before = self.are_isolated().sum(), self.modes.values[0]
            self._admit(self._descend(self.seen[rows[order]], gaps[order] / 4, steps=12))
            if self.are_isolated().sum() <= before[0] and self.modes.values[0] > before[1] - 1e-6:
                return

    def _doubtful(self, samples: Samples) -> tuple[Flags, Floats]:
        """Which probes hint at an unknown well, and how many widths each is from the nearest mode."""
        apart = distances(self.frame, samples.points, self.modes.points)
        nearest, gaps = self.modes[apart.argmin(axis=1)], apart.min(axis=1)
        outward = (samples.gradients * (samples.points - nearest.points)).sum(axis=1)
        levels = samples.values - nearest.values
        curvatures, slopes, _ = samples.principal(units(self.frame))
        newton = slopes / stiffness(curvatures)
        # A short Newton step marks a well nearby, unless it gains half the level, as on any steep wall.
        gain = (slopes * newton).sum(axis=1) / 2
        close = (curvatures[:, 0] > 0) & (np.linalg.norm(newton, axis=1) < 0.15 * gaps)
        close &= (gain < 0.35 * levels) | (gain > 0.7 * levels)
        return ((outward < 0) | (levels < -1e-6) | close) & (gaps > 1e-3), gaps

    def _descend(self, seeds: Samples, radii: Floats, steps: int) -> Descent:
        """All go a short way. Those that may yet matter then go on to the end."""
        basis = units(self.frame)
        ends, settled, blocked = descend(self.potential, seeds, basis, radii, tolerance=SETTLED, steps=steps)
        floor = min(ends.values.min(), self.modes.values.min(initial=np.inf))
        curvatures, slopes, _ = ends.principal(basis)
        gain = (slopes**2 / stiffness(curvatures)).sum(axis=1)
        rows = np.flatnonzero(
            ~settled & ((ends.values < floor + NO_MASS) | (gain < 1e-2 * (ends.values - floor)))
        )
        rows = rows[np.argsort(ends.values[rows], kind="stable")]
        for chosen, more in ((rows[: max(8, len(seeds) // 4)], 30), (rows[:1], 400)):
            chosen = chosen[~settled[chosen] & ((more < 400) | (ends.values[chosen] <= floor))]
            if len(chosen):
                moved = np.abs(
                    whiten(self.frame, ends.points[chosen]) - whiten(self.frame, seeds.points[chosen])
                )
                later = descend(
                    self.potential,
                    ends[chosen],
                    basis,
                    moved.max(axis=1) / 16 + radii[chosen] / 64,
                    tolerance=SETTLED,
                    steps=more,
                )
                ends[chosen], settled[chosen], blocked[chosen] = later
        return Descent(ends, settled, blocked)

    def _admit(self, descent: Descent) -> None:
        """Add the new minima to the modes, and refuse the loss if a descent that matters found none."""
        ends, settled, blocked = descent
        names, lowest = self.potential.names, int(ends.values.argmin())
        floor = min(ends.values[lowest], self.modes.values.min(initial=np.inf))
        if ends.values[lowest] <= floor and (has_escaped(ends)[lowest] or not settled[lowest]):
            point = ends.points[lowest]
            if blocked[lowest] and not has_escaped(ends)[lowest]:
                raise refusals.undefined(names, point)
            outward = (
                (ends.gradients[lowest] @ point < 0)
                and np.abs(point).max() > 10
                or has_escaped(ends)[lowest]
                and np.abs(point).max() > 1
            )
            raise refusals.unbounded(names, point, point if outward else None)
        for row in np.flatnonzero(blocked & settled & (ends.values < floor + NO_MASS)):
            raise refusals.undefined(names, ends.points[row])
        found = ends[settled & ~blocked & ~has_escaped(ends)]
        if len(found) and (len(self.modes) == 0 or found.values.min() < self.modes.values[0] - 1e-7):
            self.modes = self._rebase(found.lowest(1)) + self.modes
        self.modes = _distinct(self.modes + found, self.frame)

    def _rebase(self, mode: Samples) -> Samples:
        """Move the frame to a new lowest mode, which is then polished in units that suit it."""
        self.frame = frame_at(self.potential, mode)
        polished = descend(self.potential, mode, units(self.frame), 0.5, tolerance=1e-20, steps=8).ends
        if polished.values[0] < mode.values[0] - 1e-3:
            self.frame = frame_at(self.potential, polished)
        self.frame = Frame(polished.points[0].copy(), self.frame.axes, self.frame.widths)
        return polished


def _distinct(minima: Samples, frame: Frame) -> Samples:
    """The earliest of each cluster. The very first stays first, and the rest are put in order."""
    shifts = minima.points[:, None] - minima.points
    climbs = np.abs(((shifts @ minima.hessians) * shifts).sum(axis=2))
    same = (np.maximum(climbs, climbs.T) < 1e-6) & (distances(frame, minima.points, minima.points) < 0.5)
    kept = minima[~np.tril(same, -1).any(axis=1)]
    return kept[:1] + kept[1:].lowest(MOST_MODES - 1)
