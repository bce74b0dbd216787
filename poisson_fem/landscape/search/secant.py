"""Limited-memory BFGS from many points at once, at one gradient for each point and step.

It works in a frame's widths, so near that frame's well its first guess at the curvature is right, whatever
the condition number.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.landscape.potential import Frame
from poisson_fem.landscape.search.descent import DEEPEST

Slopes = Callable[[Floats], tuple[Floats, Floats]]  # U and ∇U

_MEMORY = 10
_STEPS = 120
_TOLERANCE = 1e-3


class Ends(NamedTuple):
    """Lowest first, in widths."""

    points: Floats
    values: Floats
    settled: Flags


def roll_down(slopes: Slopes, frame: Frame, starts: Floats, ceilings: Floats) -> Ends:
    """From `starts`, in widths. Each is first pulled towards the origin until it is below its ceiling."""
    basis = frame.axes * frame.widths

    def evaluate(points: Floats) -> tuple[Floats, Floats]:
        values, gradients = slopes(frame.origin + points @ basis.T)
        gradients = gradients @ basis
        return np.where(np.isfinite(values + _dot(gradients, gradients)), values, np.inf), gradients

    points, values, gradients = starts.copy(), np.full(len(starts), np.inf), np.zeros_like(starts)
    for attempt in range(12):
        if (high := ~(values < ceilings)).any():
            points[high] *= 0.5 if attempt else 1.0
            values[high], gradients[high] = evaluate(points[high])
    points, values, gradients = (each[values < np.inf] for each in (points, values, gradients))
    count = len(points)
    pairs: deque[tuple[Floats, Floats, Floats]] = deque(maxlen=_MEMORY)
    strides, scales, calm = np.ones(count), np.ones(count), np.zeros(count, int)
    reach = 1 + np.linalg.norm(points, axis=1) / 4
    for _ in range(_STEPS):
        if not (active := (calm < 2) & (values > DEEPEST)).any():
            break
        moves = -strides[:, None] * _inverse_times(pairs, scales, gradients)
        moves *= np.minimum(1, reach / (np.linalg.norm(moves, axis=1) + 1e-300))[:, None]
        promised, lengths = -_dot(gradients, moves), np.linalg.norm(moves, axis=1)
        trial, changes = values.copy(), np.zeros_like(gradients)
        trial[active], changes[active] = evaluate(points[active] + moves[active])
        taken = active & (trial <= values - 1e-4 * promised)
        changes = np.where(taken[:, None], changes - gradients, 0.0)
        bends, sizes = _dot(moves, changes), _dot(changes, changes)
        learnt = bends > 1e-8 * lengths * np.sqrt(sizes)
        pairs.append((moves, changes, np.divide(1, bends, out=np.zeros(count), where=learnt)))
        np.divide(bends, sizes, out=scales, where=learnt)
        # The slope is still steep at the end of a step that fell short.
        short = taken & (bends < 0.3 * promised)
        strides = np.where(short, np.where(learnt, 1, 4 * np.maximum(strides, 1)), 1.0)
        reach = np.where(taken, np.maximum(reach, 3 * lengths), lengths / 4)
        calm = np.where(active, np.where((promised < _TOLERANCE) & ~short, calm + 1, 0), calm)
        points[taken] += moves[taken]
        values[taken], gradients = trial[taken], gradients + changes
    order = np.argsort(values, kind="stable")
    return Ends(points[order], values[order], calm[order] >= 2)


def _inverse_times(pairs: deque[tuple[Floats, Floats, Floats]], scales: Floats, vectors: Floats) -> Floats:
    """Nocedal's two loops. A pair from which nothing was learnt has no weight."""
    shares = []
    for moves, changes, weights in reversed(pairs):
        shares.append(weights * _dot(moves, vectors))
        vectors = vectors - shares[-1][:, None] * changes
    vectors = scales[:, None] * vectors
    for moves, changes, weights in pairs:
        vectors += (shares.pop() - weights * _dot(changes, vectors))[:, None] * moves
    return vectors


def _dot(first: Floats, second: Floats) -> Floats:
    return np.einsum("md,md->m", first, second)
