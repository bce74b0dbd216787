"""Passes between wells, and the tree in which the wells merge as the level rises.

The path between two modes is built by bisection: the midpoint of each segment slides down across it. The
path's top is then closed in on, and Newton's method takes it to the saddle. Where that fails, the top
stands as an upper bound.
"""

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.landscape.potential import Frame, Potential
from poisson_fem.landscape.samples import Samples, distances, stiffness, units, whiten
from poisson_fem.landscape.search.descent import descend

# How far a midpoint may slide at each bisection, as a share of its segment. Segments must shrink, or the
# path would jump over a ridge that it crosses at a slant.
SLIDES = (0.8, 0.4, 0.25, 0.2)


def merges(potential: Potential, modes: Samples, frame: Frame) -> Samples:
    """For each mode, lowest first, the pass where its well joins an earlier one; U is +∞ if none does."""
    result = modes.copy()
    result.values[:] = np.inf
    if len(modes) == 1:
        return result
    pairs = _neighbours(modes, frame)
    passes = _passes(potential, modes[pairs[:, 0]], modes[pairs[:, 1]], frame)
    deepest = np.arange(len(modes))
    for index in np.argsort(passes.values, kind="stable"):
        elder, younger = sorted(deepest[pairs[index]])
        if elder != younger:
            result.table[younger] = passes.table[index]
            deepest[deepest == younger] = elder
    return result


def _neighbours(modes: Samples, frame: Frame) -> Integers:
    """Pairs with no other mode well inside the ball that has them for a diameter. They connect all."""
    if modes.dimension == 1:
        order = np.argsort(modes.points[:, 0])
        return np.column_stack([order[:-1], order[1:]])
    squares = distances(frame, modes.points, modes.points) ** 2
    # Among a few modes, the lowest path need not be a short one.
    margin = 0.7 if len(modes) <= 6 else 1.001
    others = squares + np.diag(np.full(len(modes), np.inf))
    detours = np.stack([(row + others).min(axis=1) for row in others])
    return np.argwhere(np.triu(detours > margin * squares, 1))


def _passes(potential: Potential, first: Samples, second: Samples, frame: Frame) -> Samples:
    count, dimension = len(first), first.dimension
    paths = np.stack([first.table, second.table], axis=1)
    for slide in SLIDES:
        paths = _bisect(potential, paths, frame, slide)
    # The top of each path with a node to either side, halved until it is nearly level.
    windows, active = _summits(paths), np.arange(count)
    for _ in range(30):
        heights = windows[active, :, 0]
        active = active[(heights[:, 1] < np.inf) & (heights[:, 1] - heights.min(axis=1) > 0.5)]
        if len(active) == 0:
            break
        windows[active] = _summits(_bisect(potential, windows[active], frame, SLIDES[-1]))
    tops = Samples(windows[np.arange(count), windows[:, :, 0].argmax(axis=1)], dimension)
    ends = [whiten(frame, windows[:, side, 1 : 1 + dimension]) for side in (0, 2)]
    return _polish(potential, tops, np.linalg.norm(ends[1] - ends[0], axis=1), frame)


def _summits(paths: Floats) -> Floats:
    tops = np.clip(paths[:, :, 0].argmax(axis=1), 1, paths.shape[1] - 2)
    return paths[np.arange(len(paths))[:, None], tops[:, None] + np.arange(-1, 2)]


def _bisect(potential: Potential, paths: Floats, frame: Frame, slide: float) -> Floats:
    """`paths` holds rows of `Samples`, (paths, nodes, row). Put a new node between each two."""
    dimension, (count, nodes, size) = len(frame.widths), paths.shape
    points = paths[:, :, 1 : 1 + dimension]
    middles = Samples.of(potential, (points[:, 1:] + points[:, :-1]).reshape(-1, dimension) / 2)
    if dimension > 1:
        chords = np.diff(whiten(frame, points), axis=1).reshape(-1, dimension)
        across = units(frame) @ np.linalg.qr(chords[:, :, None], mode="complete").Q[:, :, 1:]
        limits = slide * np.linalg.norm(chords, axis=1)
        straight = middles.points
        middles = descend(potential, middles, across, limits / 3, tolerance=1e-3, steps=6, growth=1.0).ends
        excess = np.linalg.norm(whiten(frame, middles.points) - whiten(frame, straight), axis=1) / limits
        held = straight + (middles.points - straight) / np.maximum(excess, 1.0)[:, None]
        middles[excess > 1] = Samples.of(potential, held[excess > 1])
    finer = np.empty((count, 2 * nodes - 1, size))
    finer[:, ::2], finer[:, 1::2] = paths, middles.table.reshape(count, nodes - 1, size)
    return finer


def _polish(potential: Potential, tops: Samples, spans: Floats, frame: Frame) -> Samples:
    """Climb along the softest direction and descend along the others, a few spans at most."""
    result, active = tops.copy(), np.flatnonzero(tops.values < np.inf)
    here = tops[active]
    for _ in range(12):
        curvatures, slopes, directions = here.principal(units(frame))
        moves = -slopes / stiffness(curvatures)
        moves[:, 0] *= -1
        arrived = np.abs(slopes * moves).sum(axis=1) < 1e-10
        saddle = arrived & ((curvatures < 0).sum(axis=1) == 1) & (here.values < tops.values[active] + 1)
        result[active[saddle]] = here[saddle]
        going = ~arrived & (here.values < np.inf)
        if not going.any():
            break
        moves = np.clip(moves, -spans[active, None] / 2, spans[active, None] / 2)
        here = Samples.of(potential, (here.points + np.einsum("mdr,mr->md", directions, moves))[going])
        active = active[going]
    return result
