"""How many cells the loss's sharp bends will take, from a sample of the cells that would be halved.

At a bend μ_N has a spike, the 2N-th derivative of U, with poles of order 2N about π widths off the axis. On
an edge that spans s widths, a polynomial of degree p misses the share

    C(p + 2N, 2N − 1) exp(−(p + 1) asinh(2π/s))

of it (Bernstein). Boxes are halved until those errors add up to `tol`. A few of each generation stand for the
rest (Knuth). They need not meet face to face, and a solve has other errors too, so a mesh takes more.
"""

from math import comb
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.fem.adaptivity.details import HiddenErrors
from poisson_fem.fem.adaptivity.estimate import SAFETY
from poisson_fem.fem.adaptivity.grid import grid_along
from poisson_fem.fem.adaptivity.region import Region
from poisson_fem.fem.mesh.cells import Cells

# In widths along an edge: what makes a bend near a well worth a forecast, and what any cell follows.
_SHARP, _SLIGHT = 16.0, 1.5
_NEAREST, _SAMPLE, _MOST_GENERATIONS = 12, 96, 40
OBLIQUE_COST = 10.0  # the cells that oblique bends take, over their forecast, at least
_SMOOTH_PART = 100.0  # of μ_N, in units of the stiffest curvature: a margin, since it hides faint spikes


class Shortfall(NamedTuple):
    """The place of a bend that all the cells allowed do not follow. So many `times` as wide, it is easy."""

    where: Floats
    times: float


class _Boxes(NamedTuple):
    """Each stands for `counts` like it. `edges` is (boxes, edges, coordinates)."""

    centres: Floats
    edges: Floats
    counts: Floats

    def at(self, which: Flags | Integers) -> "_Boxes":
        return _Boxes(*(each[which] for each in self))

    def halved(self, marked: Flags) -> "_Boxes":
        boxes = self
        for axis in range(marked.shape[1]):
            owners = np.append(np.arange(len(marked)), np.flatnonzero(marked[:, axis]))
            sides = np.where(np.arange(len(owners)) < len(marked), 0.25, -0.25)
            boxes, marked = boxes.at(owners), marked[owners]
            boxes.centres[:] += (sides * marked[:, axis])[:, None] * boxes.edges[:, axis]
            boxes.edges[marked[:, axis], axis] /= 2
        return boxes


def is_sharp(grid: Cells, region: Region) -> bool:
    """Whether a forecast is worth its time."""
    if not region.details[0].bends:
        return False
    boxes = _boxes(grid)
    distances = np.linalg.norm((boxes.centres - region.wells[0]) / region.levels.frame.widths, axis=1)
    return bool(_bends(boxes.at(distances.argsort()[:_NEAREST]), region, _SHARP)[0].any())


def shortfall(grid: Cells, region: Region, degree: int, tol: float, most: float) -> Shortfall | None:
    """None unless over `most` boxes are needed, both on this `grid` and on one that runs along the bends."""
    found, axes = _descent(_boxes(grid), region, degree, tol, most)
    if found and (turned := grid_along(region, axes, 3 * len(grid))):
        return _descent(_boxes(turned), region, degree, tol, most)[0]
    return found


def _boxes(cells: Cells) -> _Boxes:
    edges = cells.jacobians.transpose(0, 2, 1)
    return _Boxes(cells.origins + edges.sum(axis=1) / 2, edges, np.ones(len(cells)))


def _bends(boxes: _Boxes, region: Region, resolution: float) -> tuple[Floats, Floats, Floats]:
    """By edge: the spikes' mean size over the box, the widths that it spans, and the bend's slope."""
    frame, (loss, *_) = region.levels.frame, region.details
    lengths = np.linalg.norm(boxes.edges / frame.widths, axis=2)
    effects, heights, _, slopes = loss.bends(
        frame.to_user(boxes.centres), boxes.edges @ frame.axes.T, lengths, resolution, loss.order
    )
    spans = (lengths * (effects / (heights[:, None] + 1e-300)) ** (0.5 / loss.order)).clip(min=_SLIGHT)
    return effects.max(axis=1) / spans.max(axis=1), spans, slopes


def _descent(
    boxes: _Boxes, region: Region, degree: int, tol: float, most: float
) -> tuple[Shortfall | None, Floats]:
    """And the axes that follow the bends."""
    random, widths, d = np.random.default_rng(0), region.levels.frame.widths, boxes.centres.shape[1]
    whole, done, order = _masses(boxes, region).sum(), 0.0, region.details[0].order
    size = _SMOOTH_PART * (widths.max() / widths.min()) ** (2 * order)
    for _ in range(_MOST_GENERATIONS):
        count, masses = boxes.counts.sum(), _masses(boxes, region) / whole
        kept, chances = _drawn(boxes.counts * masses**0.2, random)
        boxes = boxes.at(kept)._replace(counts=boxes.counts[kept] / chances)
        spikes, spans, slopes = _bends(boxes, region, _SLIGHT)
        spikes *= masses[kept]
        errors = spikes[:, None] * _missed(spans, degree, order)
        errors /= size + boxes.counts @ spikes
        # Where errors are shared out equally, the worst is several times the mean.
        marked = errors > 2**d * tol / most
        if boxes.counts @ errors.sum(axis=1) < tol or not marked.any():
            break
        if done + count > most:
            shares = boxes.counts[:, None] * errors
            normals = np.linalg.solve(boxes.edges, slopes[..., None])[..., 0]
            worst = errors.max(axis=1).argmax()
            found = Shortfall(boxes.centres[worst], OBLIQUE_COST * float(spans[worst].max()))
            return found, HiddenErrors(shares, shares, 0.0, normals, "").axes(widths)
        is_left = ~marked.any(axis=1)
        done, size = done + boxes.counts @ is_left, size + boxes.counts @ (spikes * is_left)
        boxes = boxes.at(~is_left).halved(marked[~is_left])
    return None, np.eye(d)


def _missed(spans: Floats, degree: int, order: int) -> Floats:
    """The share of a spike that the error estimate finds missing. Its poles are of order 2N."""
    tail = comb(degree + 2 * order, 2 * order - 1) * np.exp(-(degree + 1) * np.arcsinh(2 * np.pi / spans))
    return SAFETY * np.where(spans > _SLIGHT, tail.clip(max=1), 0.0)


def _masses(boxes: _Boxes, region: Region) -> Floats:
    levels = np.fmin(region.levels(boxes.centres, strict=False), 600.0)
    return abs(np.linalg.det(boxes.edges)) * np.exp(-levels)


def _drawn(weights: Floats, random: np.random.Generator) -> tuple[Integers, Floats]:
    """About _SAMPLE indices, and the chance that each had."""
    chances = (_SAMPLE * weights / weights.sum()).clip(max=1) if len(weights) > _SAMPLE else 1 + 0 * weights
    order = random.permutation(len(weights))
    kept = order[np.diff(np.floor(np.append(0, chances[order].cumsum()) + random.random())) > 0]
    return kept, chances[kept]
