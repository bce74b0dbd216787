"""Following the profile p(t) = min {U(x) : x lies t along an axis} outwards, until it passes a ceiling.

Minimizing across the axis keeps to the floor of a curved valley, which a straight ray would leave.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.landscape import refusals
from poisson_fem.landscape.noise import NOISE, Guarded
from poisson_fem.landscape.potential import Frame
from poisson_fem.landscape.samples import Samples, stiffness, units, whiten
from poisson_fem.landscape.search.descent import Descent, descend
from poisson_fem.landscape.tails import HORIZON, is_unresolved, require_decay, require_rising

# A walk ends with a step of this share of its length, or of the smaller one if U is undefined there.
SLACK = 0.02
SLACK_AT_AN_EDGE = 1e-4
MOST_STEPS = 400
# A tail that turns to noise within NEAR widths is judged by its slope at these shares of the way there.
NEAR = 1e4
LOOKING_BACK = np.array([0.7, 0.85])


@dataclass(frozen=True)
class Faces:
    """Face k < d of a box looks up the frame's axis k, and face d + k looks down it."""

    frame: Frame

    def positions(self, points: Floats) -> Floats:
        """How far out each point is towards each face, in widths: (m, 2d)."""
        local = whiten(self.frame, points)
        return np.hstack([local, -local])

    def along(self, faces: Integers) -> Floats:
        return np.vstack([units(self.frame).T, -units(self.frame).T])[faces]

    def across(self, faces: Integers) -> Floats:
        dimension = len(self.frame.widths)
        others = (faces[:, None] + np.arange(1, dimension)) % dimension
        return units(self.frame).T[others].swapaxes(1, 2)


class Bounds(NamedTuple):
    """U's minimum, the value and the distance in widths at which to stop, and if U must be defined so far."""

    floor: float
    ceiling: float
    horizon: float = HORIZON
    must_be_defined: bool = True


class Walks(NamedTuple):
    """Each walk's last point under the ceiling, the step from it that was not, and all points passed."""

    ends: Samples
    last_steps: Floats
    passed: Samples
    is_blurred: Flags
    """Whether it was noise that ended a walk."""


def walk(
    potential: Guarded, starts: Samples, lengths: Floats, box: Faces, faces: Integers, bounds: Bounds
) -> Walks:
    """From each start, already `lengths` widths from its well, towards its face. Refuses an endless tail."""
    here, count, lengths = starts.copy(), len(starts), lengths + 0.1
    along, across = box.along(faces), box.across(faces)
    limits, last_steps = np.full(count, np.inf), np.zeros(count)
    passed, walkers, marks = starts[:0], np.empty(0, int), np.empty(0)
    active, is_blurred = np.arange(count), np.zeros(count, bool)
    for _ in range(MOST_STEPS):
        inside, length = here[active], lengths[active]
        tangents, slack = _tangents(inside, along[active], across[active]), SLACK * length
        steps = np.maximum(_distance_to(bounds.ceiling, inside, tangents) - slack / 3, slack)
        steps = np.minimum(steps, np.minimum(limits[active], 24 + 15 * length))
        trial, settled, _ = _floor_at(potential, inside, steps, tangents, along[active], across[active])
        under, undefined = trial.values < bounds.ceiling, trial.values == np.inf
        for index in np.flatnonzero(undefined & (steps <= SLACK_AT_AN_EDGE * length)):
            raise refusals.undefined(potential.coordinates, inside.points[index])
        # A profile that stops rising may have run into noise, which is a wall to close in on.
        noisy = under & ((trial.values <= inside.values) | ~settled | potential.is_wary)
        noisy[noisy] = potential.is_noise(trial[noisy])
        noisy |= trial.values == NOISE
        under &= ~noisy
        is_close = steps <= slack
        finished = ~under & (~undefined & is_close if bounds.must_be_defined else ~noisy | is_close)
        is_blurred[active] = noisy & finished

        # After a step too far, Newton's method says how far back to try, unless the wall is steep.
        back = (trial.values - bounds.ceiling) / np.abs((trial.gradients * along[active]).sum(axis=1))
        shorter = np.maximum(np.where(back < steps / 3, steps - back - slack / 3, steps / 2.5), 0.9 * slack)
        shorter = np.where(undefined | noisy, steps / 2.5, np.minimum(shorter, 0.9 * steps))
        limits[active] = np.where(under, np.maximum(limits[active], 3 * steps), shorter)
        last_steps[active] = steps
        here[active[under]] = trial[under]
        lengths[active[under]] += steps[under]

        marked = active[under & settled]
        passed += here[marked]
        walkers, marks = np.append(walkers, marked), np.append(marks, lengths[marked])
        is_near = is_blurred[active] & (lengths[active] < NEAR)
        for walker in active[is_near]:
            _look_back(
                potential, here[[walker]], lengths[walker], along[walker], across[walker], bounds.floor
            )
        unresolved = is_blurred[active] | (under & is_unresolved(trial))
        for walker in active[(unresolved & ~is_near) | (under & (lengths[active] > HORIZON))]:
            own = walkers == walker
            require_decay(potential, passed[own], marks[own], across[walker], bounds.floor)
        active = active[~(finished | unresolved | (lengths[active] > bounds.horizon))]
        if len(active) == 0:
            return Walks(here, last_steps, passed, is_blurred)
    raise refusals.endless_valley(potential.coordinates, here.points[active[0]])


def _look_back(
    potential: Guarded, end: Samples, length: float, way: Floats, span: Floats, floor: float
) -> None:
    ends, along, across = end + end, np.stack([way, way]), np.stack([span, span])
    tangents, steps = _tangents(ends, along, across), (LOOKING_BACK - 1) * length
    floors = _floor_at(potential, ends, steps, tangents, along, across).ends
    require_rising(potential, floors, _tangents(floors, along, across), LOOKING_BACK * length, floor)


def _tangents(samples: Samples, along: Floats, across: Floats) -> Floats:
    """The way that the minimizer moves for each width gained."""
    if across.shape[-1] == 0:
        return along
    curvatures, _, directions = samples.principal(across)
    coupling = np.einsum("mi,mij,mjr->mr", along, samples.hessians, directions)
    drift = np.where(curvatures > 0, -coupling / stiffness(curvatures), 0.0)
    return along + np.einsum("mdr,mr->md", directions, drift)


def _distance_to(ceiling: float, samples: Samples, tangents: Floats) -> Floats:
    """Where the profile's convex quadratic model meets the ceiling; infinite if it never does."""
    slope, room = (samples.gradients * tangents).sum(axis=1), ceiling - samples.values
    curvature = np.maximum(np.einsum("mi,mij,mj->m", tangents, samples.hessians, tangents), 0.0)
    pace = slope + np.sqrt(slope**2 + 2 * curvature * room)
    return np.where(pace > 0, 2 * room / pace, np.inf)


def _floor_at(
    potential: Guarded, samples: Samples, steps: Floats, tangents: Floats, along: Floats, across: Floats
) -> Descent:
    """The profile's minimizers `steps` further out, from the better of a straight and a tangent step."""
    count = len(samples)
    if across.shape[-1] == 0:
        ends = Samples.of(potential, samples.points + steps[:, None] * along)
        return Descent(ends, ends.values < np.inf, ends.values == np.inf)
    both = Samples.of(
        potential, np.vstack([samples.points + steps[:, None] * way for way in (tangents, along)])
    )
    better = both[np.arange(count) + count * (both.values[count:] < both.values[:count])]
    return descend(potential, better, across, 2 * np.abs(steps) + 1, tolerance=0.02, steps=12)
