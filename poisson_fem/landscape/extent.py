"""A box around {U < ceiling}: each face is pushed out until U's minimum over it is above the ceiling."""

from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.landscape.descent import descend
from poisson_fem.landscape.potential import Frame, Potential
from poisson_fem.landscape.profiles import HORIZON, Faces, walk
from poisson_fem.landscape.samples import Samples

# The outermost modes from which each face is tried.
MODES_PER_FACE = 4


class Box(NamedTuple):
    """Corners in the frame's local coordinates, and the points under the ceiling that touch the faces."""

    low: Floats
    high: Floats
    tips: Samples


def enclose(
    potential: Potential,
    modes: Samples,
    seen: Samples,
    frame: Frame,
    ceiling: float,
    horizon: float = HORIZON,
) -> Box:
    """`modes` are lowest first, and `seen` is any other points. No walk goes beyond `horizon` widths."""
    dimension, box, floor = modes.dimension, Faces(frame), modes.values[0]
    modes, seen = modes[:1] + modes[1:][modes.values[1:] < ceiling], seen[seen.values < ceiling]
    every = np.arange(2 * dimension)
    outermost = np.argsort(-box.positions(modes.points), axis=0, kind="stable")[:MODES_PER_FACE]
    starts, faces = modes[outermost.ravel()], np.tile(every, len(outermost))
    reach, tips = np.full(2 * dimension, -np.inf), modes[:0]
    for _ in range(12):
        walks = walk(potential, starts, box, faces, floor, ceiling, horizon)
        arrived = box.positions(walks.ends.points)[np.arange(len(faces)), faces]
        np.maximum.at(reach, faces, arrived + walks.last_steps)
        tips += walks.ends
        known = seen + tips
        positions = box.positions(known.points)
        faces = np.flatnonzero(positions.max(axis=0) > reach)
        starts = known[positions.argmax(axis=0)[faces]]
        if len(faces) == 0 and dimension > 1:
            starts, faces = _leaks(potential, walks.ends, box, reach, ceiling, horizon)
        if len(faces) == 0:
            break
    reach = np.maximum(reach, box.positions((seen + tips).points).max(axis=0))
    return Box(-reach[dimension:] * frame.widths, reach[:dimension] * frame.widths, tips)


def _leaks(
    potential: Potential, tips: Samples, box: Faces, reach: Floats, ceiling: float, horizon: float
) -> tuple[Samples, Floats]:
    """Points of the faces that are still under the ceiling: a valley may fork, and a walk takes one arm."""
    gaps = reach - box.positions(tips.points)
    breadths = np.tile(reach.reshape(2, -1).sum(axis=0), 2)
    rows, faces = np.nonzero((gaps > 0.02 * breadths) & (gaps < 0.45 * breadths) & (breadths < horizon))
    shadows = Samples.of(potential, tips.points[rows] + gaps[rows, faces, None] * box.along(faces))
    ends = descend(potential, shadows, box.across(faces), gaps[rows, faces], tolerance=0.02, steps=8).ends
    under = ends.values < ceiling - 0.1
    return ends[under], faces[under]
