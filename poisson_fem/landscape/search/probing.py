"""The global search for modes.

Probes are spread at every scale around the origin, the starts and the modes found, through the box that
holds the mass, and down the valleys that leave it. A probe is explained if U there leads back to the nearest
known mode. Descents start from the others, so a convex potential costs little more than its probes.
"""

from collections.abc import Callable

import numpy as np

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.landscape import refusals
from poisson_fem.landscape.extent import enclose
from poisson_fem.landscape.noise import NOISE, Guarded
from poisson_fem.landscape.profiles import Bounds, Faces, walk
from poisson_fem.landscape.samples import Samples, distances, stiffness, units
from poisson_fem.landscape.search import probes
from poisson_fem.landscape.search.descent import Descent
from poisson_fem.landscape.search.edges import require_defined
from poisson_fem.landscape.search.modes import MOST_MODES, NO_MASS, Minima
from poisson_fem.landscape.search.settling import settle

# Valleys are followed up to this level, to see that they do not level off or fall again.
OUTLOOK = 1e9
# log₁₀ of the probes' radii: in the user's units around the origin, and in widths around a mode.
AROUND_ORIGIN = (-8.0, -2.0, 4.0, 12.0)
AROUND_MODE = (-0.5, 0.0, 3.5, 12.0)

# Given a point, others that the form of the loss suggests for wells.
Hints = Callable[[Floats], Floats]


class Search:
    """Holds the `minima`, and all the other points that were `seen`."""

    def __init__(self, potential: Guarded, starts: Floats, hints: Hints | None, effort: int) -> None:
        """Every start is descended from. `effort` probes go around one centre."""
        self.potential, self.effort, self.dimension = potential, effort, potential.coordinates.dimension
        self.hints = hints or (lambda point: starts[:0])
        self.minima = Minima(potential)
        self.seen, self.untried = self.minima.samples, np.zeros(0, bool)
        self.blur = self.seen  # the last sound points of the valleys that run into noise
        self._begin(starts)
        self._look_around_modes()
        self._fill_the_box()
        minima = self.minima
        require_defined(potential, minima.samples + self.seen, minima.frame, minima.floor + NO_MASS)

    def _begin(self, starts: Floats) -> None:
        around = [
            start + probes.burst(self.effort // 8, self.dimension, AROUND_ORIGIN) for start in starts[:4]
        ]
        around.append(probes.burst(self.effort // 2, self.dimension, AROUND_ORIGIN))
        origin = np.zeros(self.dimension)
        self._probe(np.vstack([starts, origin, self.hints(origin), *around]))
        given = self.seen[: len(starts)].copy()
        order = np.argsort(self.seen.values, kind="stable")
        for rows in np.split(order, [3, 32]):
            lowest = self._sound(rows)[:3]
            if len(lowest):
                break
        seeds = given + self.seen[lowest]
        seeds = seeds[seeds.values < np.inf]
        if len(seeds) == 0:
            raise refusals.nowhere_defined(self.potential.coordinates)
        sizes = np.abs(seeds.points).max(axis=1)
        self._descend(seeds, np.where(sizes > 0, sizes / 2, 1.0), steps=40)

    def _look_around_modes(self) -> None:
        """The lowest mode gets the full effort. So does a lower one found on the way, and a few get less."""
        centres = np.empty((0, self.dimension))
        for _ in range(4):
            frame, points, before = self.minima.frame, self.minima.samples.points, len(centres)
            worthy = self.minima.isolated | (np.arange(len(points)) == 0)
            for _ in range(3):
                far = distances(frame, points, centres).min(axis=1, initial=np.inf) > 10
                for index in np.flatnonzero(far & worthy)[:1]:
                    burst = probes.burst(self.effort // (4 if index else 1), self.dimension, AROUND_MODE)
                    hints = points[:0] if index else self.hints(points[0])
                    self._probe(np.vstack([points[index] + burst @ units(frame).T, hints]))
                    centres = np.vstack([centres, points[index]])
            if len(centres) == before:
                return
            self._explain()

    def _fill_the_box(self) -> None:
        """Walk the tails, and probe between them more finely for as long as that finds modes."""
        minima, done, count = self.minima, 0, self.effort // 4
        for _ in range(4):
            frame, floor, before = minima.frame, minima.floor, minima.isolated.sum()
            box = enclose(self.potential, minima.samples, self.seen, frame, Bounds(floor, floor + NO_MASS))
            self._keep(box.tips)
            self.blur = box.blurred
            self._look_out(box.tips)
            # As many go to the part of the box where mass was seen as to the whole of it.
            known = minima.samples + self.seen
            core = frame.to_local(known.points[known.values < floor + NO_MASS / 5])
            corners = (box.low, box.high), (core.min(axis=0), core.max(axis=0))
            spread = probes.cube(count, self.dimension, done)
            self._probe(frame.to_user(np.vstack([low + (high - low) * spread for low, high in corners])))
            done += count
            self._explain()
            wells = int(minima.isolated.sum())
            crowded = wells > 4 and 40 * wells > done
            if (wells == before and minima.floor > floor - 1e-6 and not crowded) or wells == MOST_MODES:
                break
            count = max(count, 40 * wells) if crowded else count

    def _look_out(self, tips: Samples) -> None:
        """Go on from the box's faces, and from the lowest plateau beyond them if there is one."""
        minima, box = self.minima, Faces(self.minima.frame)
        plateau = minima.samples[~minima.isolated & (minima.samples.values > minima.floor + NO_MASS)][:1]
        starts = (
            tips[box.positions(tips.points).argmax(axis=0)] + plateau[[0] * 2 * self.dimension * len(plateau)]
        )
        faces = np.arange(len(starts)) % (2 * self.dimension)
        lengths = np.abs(box.positions(starts.points)[np.arange(len(starts)), faces])
        bounds = Bounds(minima.floor, minima.floor + OUTLOOK, must_be_defined=False)
        walks = walk(self.potential, starts, lengths, box, faces, bounds)
        self._keep(walks.passed)
        self.blur += walks.ends[walks.is_blurred]

    def _probe(self, points: Floats) -> None:
        self._keep(Samples.of(self.potential, points))

    def _keep(self, samples: Samples, untried: bool = True) -> None:
        self.seen += samples
        self.untried = np.concatenate([self.untried, (samples.values < NOISE) & untried])

    def _sound(self, rows: Integers) -> Integers:
        """Those of `rows` whose values are not noise. The others are put out of reach."""
        noisy = self.potential.is_noise(self.seen[rows])
        self.seen.values[rows[noisy]], self.untried[rows[noisy]] = NOISE, False
        return rows[~noisy]

    def _explain(self) -> None:
        """Descend from the probes that the known modes do not account for, until that finds no more."""
        minima = self.minima
        for _ in range(8):
            rows, wells, floor = np.flatnonzero(self.untried), int(minima.isolated.sum()), minima.floor
            doubtful, gaps = self._doubtful(self.seen[rows])
            order = np.searchsorted(rows, self._sound(rows[doubtful]))
            order = order[np.argsort(self.seen.values[rows[order]], kind="stable")]
            quota = max(self.effort // 16, 12, 2 * wells)
            if len(order) > quota:
                # The lowest, and an even share of the rest: a far well is first met high on its wall.
                rest = np.linspace(quota // 3, len(order) - 1, quota - quota // 3).astype(int)
                order = np.concatenate([order[: quota // 3], order[rest]])
            if len(order) == 0:
                return
            self.untried[rows[order]] = False
            self._descend(self.seen[rows[order]], gaps[order] / 4, steps=12)
            if minima.isolated.sum() <= wells and minima.floor > floor - 1e-6:
                return

    def _doubtful(self, samples: Samples) -> tuple[Flags, Floats]:
        """Which probes hint at an unknown well, and how many widths each is from the nearest mode."""
        frame, modes = self.minima.frame, self.minima.samples
        apart = distances(frame, samples.points, modes.points)
        nearest, gaps = modes[apart.argmin(axis=1)], apart.min(axis=1)
        outward = (samples.gradients * (samples.points - nearest.points)).sum(axis=1)
        levels = samples.values - nearest.values
        curvatures, slopes, _ = samples.principal(units(frame))
        newton = slopes / stiffness(curvatures)
        # A short Newton step marks a well nearby, unless it gains half the level, as on any steep wall.
        gain = (slopes * newton).sum(axis=1) / 2
        close = (curvatures[:, 0] > 0) & (np.linalg.norm(newton, axis=1) < 0.15 * gaps)
        close &= (gain < 0.35 * levels) | (gain > 0.7 * levels)
        return ((outward <= 0) | (levels < -1e-6) | close) & (gaps > 1e-3), gaps

    def _descend(self, seeds: Samples, radii: Floats, steps: int) -> None:
        descent = settle(self.potential, seeds, self.minima.frame, radii, self.minima.floor, steps)
        sound = ~self.potential.is_noise(descent.ends)
        descent = Descent(descent.ends[sound], descent.settled[sound], descent.blocked[sound])
        if sound.any():
            self.minima.admit(descent)
        if seeds.values.min() < self.minima.floor - 1:
            raise refusals.rounded_away(self.potential.coordinates, seeds.lowest(1).points[0])
        # Those that are still on their way lie on the floors of valleys, where few probes land.
        self._keep(descent.ends[~descent.settled], untried=False)
