"""The search for wells where there is no survey: in more than three dimensions, or if U has kinks.

Newton's method finds a first well. Its frame then scales the starts of many cheap descents, which use a
sample of a long table, and those that end somewhere new are finished on all the rows. No search can cover
such a space: a well that few starts drain into is missed, unless the user gives a start near it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.errors import LossError, UnconfinedError
from poisson_fem.landscape import refusals
from poisson_fem.landscape.bulk import bulk_of, is_lopsided, smoothed_frame
from poisson_fem.landscape.necks import Bulk, bulk_by_scales, log_volumes, require_valley_ends
from poisson_fem.landscape.noise import Guarded
from poisson_fem.landscape.potential import Frame
from poisson_fem.landscape.samples import Samples, whiten
from poisson_fem.landscape.search.descent import Descent, has_escaped, settle, slide
from poisson_fem.landscape.search.scatter import (
    RiseBound,
    distinct,
    first_seeds,
    highest_level,
    scattered,
    sound,
)
from poisson_fem.landscape.search.secant import Slopes, roll_down
from poisson_fem.landscape.tails import is_unresolved
from poisson_fem.landscape.wells import MOST_WELLS, Well, bulk_well, gaussian_well, wells_around
from poisson_fem.landscape.widths import principal_axes
from poisson_fem.progress import report

_TOLERANCE = 1e-7
_STEPS = 300
_FEW_STEPS = 40  # with scales or kinks, where a descent that takes longer is in a neck or stalls
_MOST_GUIDES = 4  # a search is repeated around a well much deeper than the one that scaled it
_MOST_SCALES = 8
_COSTLY_HESSIANS = 128  # parameters, from which one costs more than several gradients
_RADII = (3, 10, 30, 10, 100, 30)  # of the starts' spread along each axis, in widths
_MOST_ROUNDS = 6
_MOST_FINISHED = 24
# On a sample of some thousand rows, differences of level scatter by about the root of that number.
_SAMPLE_SLACK = 200.0
# The least share of the mass that is kept, as a level.
_NEGLIGIBLE = 28.0


class Subsampled(NamedTuple):
    """U on a `share` of the rows."""

    potential: Guarded
    slopes: Slopes
    share: float


@dataclass(frozen=True)
class Roaming:
    """`pairs` of descents make a round. The rest is what the formula shows, such as its terms' `centres`."""

    whole: Subsampled
    sample: Subsampled
    pairs: int
    is_convex: bool
    has_kinks: bool
    scales: Sequence[int]
    alike: Sequence[Sequence[int]]
    centres: Callable[[Floats], Floats]
    least_rises: RiseBound | None
    _bulks: dict[float | None, Bulk | None] = field(default_factory=dict)  # by the level of the first well

    def wells(self, starts: Floats, spare: Floats) -> list[Well]:
        """Heaviest first."""
        seeds = first_seeds(
            self.sample.potential,
            starts[: 2 * self.pairs],
            1,
            spare,
            one_will_do=self.is_convex and not self.scales,
        )
        start = seeds.points[0] if self.scales else seeds.lowest(1).points[0]
        seeds = seeds.lowest(1) if self.is_convex else seeds
        ends = self._finished(rolled := self._rolled(seeds), is_near=rolled is not seeds)
        if self.is_convex and (self.has_kinks or ends.settled.all()):
            return self._wells(ends, start)
        try:
            wells = self._wells(ends, start)
        except LossError:
            # A plateau, say, beside a well that is still to be found.
            point = ends.ends.lowest(1).points[0]
            point = start if self.scales or not np.abs(point).max() < 1e10 else point
            plain = Frame(point, np.eye(len(point)), np.ones(len(point)))
            if not len(others := self._others([plain], starts)):
                raise
            ends = self._joined(ends, others)
            wells = self._wells(ends, start)
        for _ in range(_MOST_GUIDES):
            if not len(others := self._others([well.frame for well in wells], starts)):
                break
            ends, floor = self._joined(ends, others), wells[0].minimum.values[0]
            wells = self._wells(ends, start)
            if wells[0].minimum.values[0] > floor - 3:
                break
        return wells

    def _rolled(self, seed: Samples) -> Samples:
        """Most of the way down a convex U, with no other Hessian than the seed's."""
        if seed.dimension < _COSTLY_HESSIANS or self.has_kinks or not self.is_convex:
            return seed
        curvatures, axes = principal_axes(seed.hessians[0])
        if not curvatures.min() > 1e-12 * curvatures.max():
            return seed
        frame, origin = Frame(seed.points[0], axes, curvatures**-0.5), np.zeros((1, seed.dimension))
        end = roll_down(self.sample.slopes, frame, origin, np.full(1, np.inf)).points
        ends = seed + Samples.of(self.sample.potential, frame.to_user(end * frame.widths))
        return ends[sound(self.sample.potential, ends)].lowest(1)

    def _joined(self, ends: Descent, points: Floats) -> Descent:
        more = self._finished(Samples.of(self.sample.potential, points), is_near=True)
        settled, blocked = (np.concatenate(both) for both in zip(ends[1:], more[1:], strict=True))
        return Descent(ends.ends + more.ends, settled, blocked)

    def _descend(self, table: Subsampled, seeds: Samples, is_near: bool = False) -> Descent:
        potential, steps = table.potential, _FEW_STEPS if self.scales or self.has_kinks else _STEPS
        was_wary, descent = potential.is_wary, settle(potential, seeds, _TOLERANCE, steps, is_near=is_near)
        if potential.is_noise(descent.ends).any() and not was_wary and not self.scales:
            return settle(potential, seeds, _TOLERANCE, steps, is_near=is_near)
        return descent

    def _finished(self, seeds: Samples, is_near: bool = False) -> Descent:
        """Down on the sample, and from its distinct ends on all the rows."""
        descent = self._descend(self.sample, seeds, is_near)
        if self.sample.share == 1:
            return descent
        report("Searching for modes")
        ends = descent.ends.lowest(len(descent.ends))
        ends = distinct(self.sample.potential, ends, _SAMPLE_SLACK)[:_MOST_FINISHED]
        # Where a sample's classes are separable, its descent has run far past the table's minimum.
        points = np.vstack([ends.points, np.zeros(ends.dimension)])
        values = np.nan_to_num(self.whole.slopes(points)[0], nan=np.inf)
        points = ends.points if values[:-1].min() < values[-1] or not self.is_convex else points[-1:]
        return self._descend(self.whole, Samples.of(self.whole.potential, points), is_near=True)

    def _others(self, frames: list[Frame], starts: Floats) -> Floats:
        """Where descents end, away from the known wells. Rounds go on for as long as they find new ones."""
        table, d = self.sample, len(frames[0].origin)
        frames = [Frame(each.origin, each.axes, each.widths / np.sqrt(table.share)) for each in frames]
        guide, random = frames[0], np.random.default_rng(0)
        known = whiten(guide, np.array([each.origin for each in frames]))
        floor = table.slopes(guide.origin[None])[0][0]
        if table.share < 1:
            known = roll_down(table.slopes, guide, known, np.full(len(known), np.inf)).points
        ceiling = floor + highest_level(d) + _SAMPLE_SLACK * (table.share < 1)
        found, stalled = len(known), known[:0]
        special = np.vstack([starts, -guide.origin, self.centres(guide.origin), self._exchanged(guide)])
        for turn in range(_MOST_ROUNDS):
            report("Searching for modes")
            near = random.standard_normal((self.pairs, d)) * np.resize(_RADII, (self.pairs, 1))
            homes = known[-1 - np.arange(self.pairs) % len(known)]
            points = np.vstack([special, scattered(d, self.pairs // 2, random)])
            local = np.vstack([whiten(guide, points), homes + near, homes - near])
            local = np.vstack([local, _along_axes(guide, self.pairs // 2)]) if not turn else local
            ceilings = floor + 100 * (1 + (local**2).sum(axis=1))
            ends, before, special = roll_down(table.slopes, guide, local, ceilings), len(known), special[:0]
            for point, value, settled in zip(*ends, strict=True):
                if value < ceiling and len(known) < MOST_WELLS and self._is_new(guide, point, value, known):
                    if settled:
                        known = np.vstack([known, point])
                    elif len(stalled) < 3:
                        stalled = np.vstack([stalled, point])
            if len(known) == before or ends.values[0] < floor - 3:
                break
        return guide.to_user(np.vstack([known[found:], stalled]) * guide.widths)

    def _exchanged(self, frame: Frame) -> Floats:
        """The origin with a mixture's labels switched, and with one component moved beside another."""
        random, starts = np.random.default_rng(0), [np.empty((0, len(frame.origin)))]
        deviations = np.linalg.norm(frame.axes * frame.widths, axis=1)
        for size in {len(each) for each in self.alike}:
            places = np.array([each for each in self.alike if len(each) == size])
            labels = np.arange(size)
            orders = [*permutations(labels)] if size < 5 else [random.permutation(size) for _ in range(24)]
            splits = [np.where(labels == j, k, labels) for j, k in islice(permutations(labels, 2), 20)]
            sources = places[:, np.array(orders + splits)].swapaxes(0, 1)
            starts.append(np.tile(frame.origin, (len(sources), 1)))
            starts[-1][:, places] = frame.origin[sources] + deviations[sources] * random.normal(
                size=sources.shape
            )
        return np.vstack(starts)

    def _is_new(self, guide: Frame, point: Floats, value: float, known: Floats) -> bool:
        """Whether the straight way to the nearest known wells climbs, or leads to higher ground."""
        distances = np.linalg.norm(known - point, axis=1)
        if not distances.min(initial=np.inf) > 0.5:
            return False
        along = np.array([0.05, 0.25, 0.5, 0.75, 1.0])[:, None, None]
        between = (point + along * (known[np.argsort(distances)[:2]] - point)).reshape(-1, len(point))
        heights = self.sample.slopes(guide.to_user(between * guide.widths))[0].reshape(len(along), -1)
        return not (heights < value + 0.1).all(axis=0).any()

    def _wells(self, descent: Descent, start: Floats) -> list[Well]:
        potential, order = self.whole.potential, np.argsort(descent.ends.values, kind="stable")
        ends, settled = descent.ends[order], descent.settled[order]
        is_sound = sound(potential, ends)
        if is_sound.any() and has_escaped(lowest := ends[is_sound][:1])[0]:
            raise refusals.unbounded(potential.coordinates, lowest.points[0])
        if self.scales and (in_neck := self._in_neck(ends, settled & is_sound))[0]:
            with suppress(_NoBulk):
                return self._beside_necks(ends[~in_neck], start)
        if not is_sound.any():
            raise refusals.rounded_away(potential.coordinates, start)
        settled |= self.has_kinks  # where descents stall
        settled[is_sound.argmax()] = True
        minima = distinct(potential, ends[settled & is_sound])
        if self.sample.share < 1 and len(minima) == 1 and (well := gaussian_well(potential, minima)):
            return [well]
        wells = self._wells_at(minima)
        if len(wells) > 1:
            return wells
        if self.has_kinks and not wells[0].has_hessian:
            frame = smoothed_frame(potential.coordinates, self._gradient, wells[0].frame)
            return [bulk_well(potential, frame, wells[0])]
        if 0 < len(self.scales) <= _MOST_SCALES:
            with suppress(_NoBulk):
                return self._at_bulk(wells, start)
        if self.is_convex or not is_lopsided(self._gradient, wells[0].frame):
            return wells
        bulk = bulk_of(potential, self._gradient, wells[0].minimum, wells[0].frame)
        return [bulk_well(potential, bulk, wells[0])] if bulk else wells

    def _gradient(self, points: Floats) -> Floats:
        return self.whole.slopes(points)[1]

    def _wells_at(self, minima: Samples) -> list[Well]:
        potential = self.whole.potential
        try:
            wells = wells_around(potential, minima, self.least_rises)
        except UnconfinedError:
            # Newton's steps have no scale on a straight flank, and can stall far short of its kink.
            if not self.has_kinks or (lower := slide(potential, minima[:1])) is None:
                raise
            wells = wells_around(potential, distinct(potential, lower + minima))
        frame, curvatures = wells[0].frame, wells[0].curvatures
        for axis in np.argsort(curvatures * frame.widths**2)[: 0 if self.has_kinks else 2]:
            if not wells[0].is_curved[axis]:
                require_valley_ends(potential, wells[0].minimum, frame.axes[:, axis] * frame.widths[axis])
        return wells

    def _in_neck(self, ends: Samples, settled: Flags) -> Flags:
        """Ends that are not at rest, and those that are deep but hold no mass."""
        levels = ends.values - log_volumes(ends.hessians)
        slopes, bends = ends.gradients[:, self.scales], ends.hessians[:, self.scales, self.scales]
        is_well = settled & ~is_unresolved(ends) & (slopes**2 < 0.01 * bends).all(axis=1)
        is_well &= np.isfinite(levels)
        return ~is_well | (levels > levels[is_well].min(initial=np.inf) + _NEGLIGIBLE)

    def _beside_necks(self, ends: Samples, start: Floats) -> list[Well]:
        wells = []
        if len(ends):
            with suppress(LossError):
                wells = self._wells_at(distinct(self.whole.potential, ends))
        return self._at_bulk(wells, start)

    def _at_bulk(self, wells: list[Well], start: Floats) -> list[Well]:
        """The `wells`, unless there is at most one and the mass lies elsewhere. A funnel is refused."""
        potential, scales = self.whole.potential, self.scales
        if (key := round(wells[0].minimum.values[0], 2) if wells else None) not in self._bulks:
            self._bulks[key] = self._bulk(wells, start)
        if not (bulk := self._bulks[key]):
            raise _NoBulk
        if not wells:
            end = self._descend(self.whole, Samples.of(potential, bulk.frame.origin[None]), is_near=True)
            if not self._in_neck(end.ends, end.settled)[0]:
                with suppress(LossError):
                    wells = self._wells_at(end.ends)
        offsets = np.abs(wells[0].frame.origin - bulk.frame.origin)[scales] if wells else np.inf
        if len(wells) > 1 or (offsets < bulk.deviations).all():
            return wells
        return [bulk_well(potential, bulk.frame, wells[0] if wells else None)]

    def _bulk(self, wells: list[Well], start: Floats) -> Bulk | None:
        potential, scales = self.whole.potential, self.scales
        # The profile tests its own ends for noise, and needs no wall.
        potential.is_wary, bulk = False, None
        if wells:
            frame = wells[0].frame
            steps = np.minimum(np.linalg.norm((frame.axes * frame.widths)[scales], axis=1), 1)
            bulk = bulk_by_scales(potential, frame.origin, scales, steps)
        return bulk or bulk_by_scales(potential, start, scales, np.ones(len(scales)))


class _NoBulk(Exception):
    """The trouble is not in the scales."""


def _along_axes(frame: Frame, count: int) -> Floats:
    """Starts on the widest axes, in widths. Random ones hardly single out an axis among many."""
    lines = np.eye(len(frame.widths))[np.argsort(-frame.widths)[: max(count // 2, 1)]]
    return np.vstack([distance * lines for distance in (8, -8, 30, -30)])
