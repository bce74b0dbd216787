"""A box around {U < ceiling}: each face is pushed out until U's minimum over it is above the ceiling."""

from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.landscape.descent import descend
from poisson_fem.landscape.potential import Frame, Potential
from poisson_fem.landscape.profiles import Bounds, Faces, walk
from poisson_fem.landscape.samples import Samples

# The outermost modes from which each face is tried.
MODES_PER_FACE = 4


class Box(NamedTuple):
    """Corners in the frame's local coordinates, and the points under the ceiling that touch the faces."""

    low: Floats
    high: Floats
    tips: Samples


def enclose(potential: Potential, modes: Samples, seen: Samples, frame: Frame, bounds: Bounds) -> Box:
    """`modes` are lowest first, and `seen` is any other points."""
    dimension, box = modes.dimension, Faces(frame)
    modes = modes[:1] + modes[1:][modes.values[1:] < bounds.ceiling]
    seen, wells = seen[seen.values < bounds.ceiling], box.positions(modes.points)
    outermost = np.argsort(-wells, axis=0, kind="stable")[:MODES_PER_FACE]
    starts, faces = modes[outermost.ravel()], np.tile(np.arange(2 * dimension), len(outermost))
    reach, tips = np.full(2 * dimension, -np.inf), modes[:0]
    for _ in range(12):
        own = np.arange(len(faces)), faces
        lengths = np.abs(box.positions(starts.points)[own] - wells[:, faces]).min(axis=0)
        walks = walk(potential, starts, lengths, box, faces, bounds)
        np.maximum.at(reach, faces, box.positions(walks.ends.points)[own] + walks.last_steps)
        tips += walks.ends
        known = seen + tips
        positions = box.positions(known.points)
        faces = np.flatnonzero((positions.max(axis=0) > reach) & (reach < bounds.horizon))
        starts = known[positions.argmax(axis=0)[faces]]
        if len(faces) == 0 and dimension > 1:
            starts, faces = _leaks(potential, walks.ends, box, reach, bounds)
        if len(faces) == 0:
            break
    reach = np.maximum(reach, positions.max(axis=0))
    return Box(-reach[dimension:] * frame.widths, reach[:dimension] * frame.widths, tips)


def _leaks(
    potential: Potential, tips: Samples, box: Faces, reach: Floats, bounds: Bounds
) -> tuple[Samples, Integers]:
    """Points of the faces that are still under the ceiling: a valley may fork, and a walk takes one arm."""
    gaps = reach - box.positions(tips.points)
    breadths = np.tile(reach.reshape(2, -1).sum(axis=0), 2)
    rows, faces = np.nonzero(
        (gaps > 0.02 * breadths) & (gaps < 0.45 * breadths) & (breadths < bounds.horizon)
    )
    shadows = Samples.of(potential, tips.points[rows] + gaps[rows, faces, None] * box.along(faces))
    ends = descend(potential, shadows, box.across(faces), gaps[rows, faces], tolerance=0.02, steps=8).ends
    under = ends.values < bounds.ceiling - 0.1
    return ends[under], faces[under]
