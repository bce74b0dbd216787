"""A box around {U < ceiling}: each face is pushed out until U's minimum over it is above the ceiling."""

from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.landscape.noise import Guarded
from poisson_fem.landscape.potential import Frame
from poisson_fem.landscape.profiles import Bounds, Faces, walk
from poisson_fem.landscape.samples import Samples
from poisson_fem.landscape.search.descent import descend

# The outermost modes from which each face is tried.
MODES_PER_FACE = 4
OUTLIERS_PER_FACE = 3


class Box(NamedTuple):
    """Corners in the frame's local coordinates, and the points under the ceiling that touch the faces."""

    low: Floats
    high: Floats
    tips: Samples
    blurred: Samples
    """Those tips beyond which U is noise."""


def enclose(potential: Guarded, modes: Samples, seen: Samples, frame: Frame, bounds: Bounds) -> Box:
    """`modes` are lowest first, and `seen` is any other points."""
    dimension, box = modes.dimension, Faces(frame)
    modes = modes[:1] + modes[1:][modes.values[1:] < bounds.ceiling]
    inside, wells = seen[seen.values < bounds.ceiling], box.positions(modes.points)
    outermost = np.argsort(-wells, axis=0, kind="stable")[:MODES_PER_FACE]
    # The lowest mode always walks too: a tail is judged over a long trail.
    chosen = np.zeros(wells.shape, bool)
    chosen[0] = chosen[outermost, np.arange(2 * dimension)] = True
    rows, faces = np.nonzero(chosen)
    starts = modes[rows]
    reach, tips, blurred = np.full(2 * dimension, -np.inf), modes[:0], modes[:0]
    for _ in range(40):
        own = np.arange(len(faces)), faces
        lengths = np.abs(box.positions(starts.points)[own] - wells[:, faces]).min(axis=0)
        walks = walk(potential, starts, lengths, box, faces, bounds)
        np.maximum.at(reach, faces, box.positions(walks.ends.points)[own] + walks.last_steps)
        tips += walks.ends
        blurred += walks.ends[walks.is_blurred]
        strays = np.flatnonzero((box.positions(inside.points) > reach).any(axis=1))
        inside = inside[np.delete(np.arange(len(inside)), strays[potential.is_noise(inside[strays])])]
        known = inside + tips
        positions = box.positions(known.points)
        faces = np.flatnonzero((positions.max(axis=0) > reach) & (reach < bounds.horizon))
        starts = known[positions.argmax(axis=0)[faces]]
        if len(faces) == 0 and dimension > 1:
            starts, faces = _leaks(potential, walks.ends, seen, box, reach, bounds)
        if len(faces) == 0:
            break
    reach = np.maximum(reach, positions.max(axis=0))
    return Box(-reach[dimension:] * frame.widths, reach[:dimension] * frame.widths, tips, blurred)


def _leaks(
    potential: Guarded, tips: Samples, seen: Samples, box: Faces, reach: Floats, bounds: Bounds
) -> tuple[Samples, Integers]:
    """Points on or beyond the faces that are under the ceiling.

    A walk takes one arm of a valley that forks, and stops where one doubles back. So descents within each
    face start again from the shadows of the other faces' tips, and of the lowest points seen beyond it.
    """
    gaps = reach - box.positions(tips.points)
    breadths = np.tile(reach.reshape(2, -1).sum(axis=0), 2)
    rows, faces = np.nonzero((gaps > 0.02 * breadths) & (gaps < 0.45 * breadths))
    points = [tips.points[rows] + gaps[rows, faces, None] * box.along(faces)]
    gaps = reach - box.positions(seen.points)
    heights = np.where(gaps < -0.05 * breadths, seen.values[:, None], np.inf)
    rows = np.argpartition(heights, OUTLIERS_PER_FACE, axis=0)[:OUTLIERS_PER_FACE].ravel()
    sides = np.arange(len(rows)) % len(reach)
    rows, sides = (each[heights[rows, sides] < np.inf] for each in (rows, sides))
    points += [seen.points[rows], seen.points[rows] + gaps[rows, sides, None] * box.along(sides)]
    faces = np.concatenate([faces, sides, sides])
    near = breadths[faces] < bounds.horizon
    shadows, faces = Samples.of(potential, np.vstack(points)[near]), faces[near]
    ends = descend(potential, shadows, box.across(faces), breadths[faces] / 8, tolerance=0.02, steps=8).ends
    under = np.flatnonzero(ends.values < bounds.ceiling - 0.1)
    under = under[~potential.is_noise(ends[under])]
    # One start is enough for each face: the farthest.
    outward = box.positions(ends.points)[under, faces[under]]
    order = under[np.argsort(-outward, kind="stable")]
    faces, first = np.unique(faces[order], return_index=True)
    return ends[order[first]], faces
