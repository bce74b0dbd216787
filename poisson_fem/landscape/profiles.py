"""Following the profile p(t) = min {U(x) : x lies t along an axis} outwards, until it passes a ceiling.

Minimizing across the axis keeps to the floor of a curved valley, which a straight ray would leave. The
profile also gives the marginal density, exp(−p)/sqrt(det ∇²U across), and so says if a tail is integrable.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.landscape import refusals
from poisson_fem.landscape.descent import descend
from poisson_fem.landscape.potential import Frame, Potential
from poisson_fem.landscape.samples import EPSILON, Samples, stiffness, units, whiten

# A walk ends with a step of this share of its length, or of the smaller one if U is undefined there.
SLACK = 0.02
SLACK_AT_AN_EDGE = 1e-4
# From this many widths on, a tail is taken to go on as it is.
HORIZON = 1e12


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


class Walks(NamedTuple):
    """The last point of each walk under the ceiling, and the step from it that was over, in widths."""

    ends: Samples
    last_steps: Floats


def walk(
    potential: Potential,
    starts: Samples,
    box: Faces,
    faces: Integers,
    floor: float,
    ceiling: float,
    horizon: float,
) -> Walks:
    """From each start towards its face. `floor` is U's minimum. Refuses an undefined or an endless tail."""
    here, count = starts.copy(), len(starts)
    along, across = box.along(faces), box.across(faces)
    travelled, limits, last_steps = np.zeros(count), np.full(count, np.inf), np.zeros(count)
    trails: list[list[tuple[float, float, float]]] = [[] for _ in range(count)]
    active = np.arange(count)
    for _ in range(400):
        inside, length = here[active], travelled[active] + 1
        tangents = _tangents(inside, along[active], across[active])
        slack = SLACK * np.minimum(length, np.maximum(length - 1, 0.1))
        steps = _distance_to(ceiling, inside, tangents)
        steps = np.minimum(np.maximum(steps - slack / 3, slack), np.minimum(limits[active], 24 + 7 * length))
        trial = _floor_at(potential, inside, steps, tangents, along[active], across[active])
        under, undefined = trial.values < ceiling, trial.values == np.inf

        for index in np.flatnonzero(undefined & (steps <= SLACK_AT_AN_EDGE * length)):
            raise refusals.undefined(potential.names, inside.points[index])
        finished = ~under & ~undefined & (steps <= slack)
        last_steps[active] = steps
        here[active[under]] = trial[under]
        travelled[active[under]] += steps[under]
        back = (trial.values - ceiling) / np.maximum((trial.gradients * along[active]).sum(axis=1), 1e-300)
        shorter = np.where(
            undefined | (back > steps / 3), steps / 2.5, np.minimum(steps - back - slack / 3, 0.9 * steps)
        )
        limits[active] = np.where(
            under,
            np.maximum(limits[active], 3 * steps),
            np.where(undefined, shorter, np.maximum(shorter, 0.9 * slack)),
        )

        lost = under & ((travelled[active] > HORIZON) | _is_unresolved(trial))
        for index in np.flatnonzero(under & (lost | (travelled[active] > 100))):
            walker = active[index]
            trails[walker].append(_marginal(trial[[index]], across[walker], travelled[walker]))
            if lost[index]:
                vector = trial.points[index] - starts.points[walker]
                _require_decay(potential.names, np.array(trails[walker]), vector, floor)
                finished[index] = travelled[walker] > horizon or travelled[walker] <= HORIZON
        active = active[~finished]
        if len(active) == 0:
            return Walks(here, last_steps)
    raise refusals.heavy_tail(potential.names, here.points[active[0]] - starts.points[active[0]])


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
    curvature = np.maximum(samples.curvature_along(tangents), 0.0)
    pace = slope + np.sqrt(slope**2 + 2 * curvature * room)
    return np.where(pace > 0, 2 * room / pace, np.inf)


def _floor_at(
    potential: Potential, samples: Samples, steps: Floats, tangents: Floats, along: Floats, across: Floats
) -> Samples:
    """The profile's minimizers `steps` further out, from the better of a straight and a tangent step."""
    count = len(samples)
    if across.shape[-1] == 0:
        return Samples.of(potential, samples.points + steps[:, None] * along)
    both = Samples.of(
        potential, np.vstack([samples.points + steps[:, None] * way for way in (tangents, along)])
    )
    better = both[np.arange(count) + count * (both.values[count:] < both.values[:count])]
    return descend(potential, better, across, 2 * steps + 1, tolerance=0.02, steps=12).ends


def _is_unresolved(samples: Samples) -> Flags:
    """Whether the valley is as narrow as the spacing of floating-point numbers."""
    spacing = EPSILON * np.abs(samples.points)
    return np.einsum("mi,mij,mj->m", spacing, np.abs(samples.hessians), spacing) > 1e-6


def _marginal(sample: Samples, across: Floats, distance: float) -> tuple[float, float, float]:
    """log t, the profile, and the log of the valley's breadth."""
    curvatures = np.abs(np.linalg.eigvalsh(across.T @ sample.hessians[0] @ across))
    # A valley with a level floor is no broader than it is long.
    breadth = -0.5 * np.log(np.maximum(curvatures, (1e3 * distance) ** -2)).sum()
    return np.log(distance), sample.values[0], breadth


def _require_decay(names: tuple[str, ...], trail: Floats, vector: Floats, floor: float) -> None:
    """Refuse unless t times the marginal density fell over the last two decades of t."""
    earlier = trail[max(np.searchsorted(trail[:, 0], trail[-1, 0] - np.log(100)) - 1, 0)]
    span, rise, broadening = trail[-1] - earlier
    level = trail[-1, 1] - floor
    if span > 0 and rise < -0.01:
        raise refusals.unbounded(names, vector, vector)
    if level < 0.01:
        raise refusals.flat(names, vector)
    if span > 0 and rise < 0.01 * span:
        raise refusals.levels_off(names, vector, level)
    if span > 0 and rise - broadening < 1.02 * span:
        raise refusals.heavy_tail(names, vector)
