"""Quadrature in the cells that a jump of the integrand cuts, by Saye's reduction to lines.

The jumps are the zeros of functions g_j. A cell is halved until those in each box are nearly linear. There
the innermost integral is split at their roots. It is smooth in the other coordinates, except where a root
leaves through an end or meets another, and those places split the next integral in the same way.
A simplex is the image of a cube under x_i = t_i Π_{j<i} (1 − t_j), and its boxes are that cube's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.polynomial.legendre import legvander

from poisson_fem.arrays import Flags, Floats, Integers, product_grid
from poisson_fem.fem.elements.quadrature import gauss_line
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.landscape.potential import Frame

Level = Callable[[Integers, Floats], Floats]  # in some boxes, at a point of the unit cube for each

_MOST_POINTS = 3_000_000
_MOST_HALVINGS = 40
_MOST_TOGETHER = 3  # jumps in one box, whose meetings are all followed
_SHORTEST = 1e-13  # of a box's edge
_ROOT_STEPS = 30


class JumpFinder(Protocol):
    def __len__(self) -> int: ...

    def __call__(self, which: int, points: Floats) -> Floats:
        """One g_j at users' points."""

    def within(self, centres: Floats, edges: Floats) -> tuple[Flags, Flags, Flags, Floats]:
        """For parallelepipeds: whether each g_j may vanish, is monotone along an edge, and is nearly linear.

        The last array is the integrand's range.
        """


class _Boxes(NamedTuple):
    owners: Integers
    lows: Floats
    sizes: Floats

    def __call__(self, which: Any) -> "_Boxes":
        return _Boxes(*(part[which] for part in self))

    def split(self, parts: int) -> "_Boxes":
        steps = product_grid([np.arange(parts)] * self.lows.shape[1]) / parts
        lows = (self.lows[:, None] + self.sizes[:, None, None] * steps).reshape(-1, steps.shape[1])
        return _Boxes(self.owners.repeat(len(steps)), lows, self.sizes.repeat(len(steps)) / parts)


@dataclass(frozen=True, eq=False)
class CutRule:
    """For the cells `cut`. Each point has an owner among them, a place in the cube and one in the mesh.

    `doubts` is the integrand's range in a box where a jump may hide, and elsewhere the roots' share of that.
    """

    cells: Cells
    cut: Integers
    owners: Integers
    cube: Floats
    points: Floats
    volumes: Floats
    doubts: Floats

    @classmethod
    def of(
        cls,
        cells: Cells,
        frame: Frame,
        jumps: JumpFinder,
        count: int,
        pieces: int = 1,
        which: Any = slice(None),
    ) -> Self:
        """With `count` points between jumps, in each of `pieces` parts of every axis of `which` cells."""
        d, chosen = cells.dimension, np.arange(len(cells))[which]
        whole = _Boxes(chosen, np.zeros((len(chosen), d)), np.ones(len(chosen)))
        whole = whole(_inspected(cells, frame, jumps, whole)[0].any(axis=1))
        boxes, crosses, doubts = _simple(
            cells, frame, jumps, whole.split(pieces), _MOST_POINTS // (2 * count) ** d
        )
        found = [(np.empty(0, int), np.empty((0, d)), np.empty(0))]
        for pattern in np.unique(crosses, axis=0):
            members = np.flatnonzero((crosses == pattern).all(axis=1))
            active = [partial(jumps, j) for j in np.flatnonzero(pattern)[:_MOST_TOGETHER]]
            places, cube, weights = _in_boxes(cells, frame, active, boxes(members), count)
            found.append((members[places], cube, weights))
        places, cube, weights = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(boxes.owners[places], kind="stable")
        places, cube, weights = places[order], cube[order], weights[order]
        owners = boxes.owners[places]
        weights *= stretch_of_cube(cells, cube)
        points, volumes = from_cube(cells, owners, cube), weights * cells.determinants[owners]
        return cls(cells, np.sort(whole.owners), owners, cube, points, volumes, doubts[places])

    def moved(self, amounts: Floats, count: int) -> Floats:
        """Amounts at its points, shared among the `count` Gauss points on each axis of the cut cells.

        They keep their sums against all polynomials of a lower degree than `count`.
        """
        d = self.cells.dimension
        lines = [gauss_line(count, (d - 1 - axis) * self.cells.are_simplices).points for axis in range(d)]
        inverses = [np.linalg.inv(legvander(2 * line - 1, count - 1)) for line in lines]
        moved = np.empty((len(self.cut), count**d))
        ends = np.searchsorted(self.owners, self.cut, side="right")
        for row, start, end in zip(moved, [0, *ends], ends, strict=False):
            *others, last = (
                legvander(2 * t - 1, count - 1) @ inverse
                for t, inverse in zip(self.cube[start:end].T, inverses, strict=True)
            )
            shares = amounts[start:end, None]
            for other in others:
                shares = (shares[:, :, None] * other[:, None]).reshape(end - start, -1)
            row[:] = (shares.T @ last).ravel()
        return moved


def _collapsed(cells: Cells, cube: Floats, others: Floats) -> Floats:
    if not cells.are_simplices:
        return cube
    return np.column_stack([cube[:, 0], cube[:, 1:] * np.cumprod(1 - others[:, :-1], axis=1)])


def from_cube(cells: Cells, owners: Integers, cube: Floats) -> Floats:
    return cells.origins[owners] + np.einsum(
        "mja,ma->mj", cells.jacobians[owners], _collapsed(cells, cube, cube)
    )


def stretch_of_cube(cells: Cells, cube: Floats) -> Floats:
    """The determinant of the map from the cube to the reference cell."""
    return ((1 - cube) ** (np.arange(cells.dimension)[::-1] * cells.are_simplices)).prod(axis=1)


def _inspected(
    cells: Cells, frame: Frame, jumps: JumpFinder, boxes: _Boxes
) -> tuple[Flags, Flags, Flags, Floats]:
    highs = boxes.lows + boxes.sizes[:, None]
    low, high = _collapsed(cells, boxes.lows, highs), _collapsed(cells, highs, boxes.lows)
    jacobians = cells.jacobians[boxes.owners]
    centres = cells.origins[boxes.owners] + np.einsum("mja,ma->mj", jacobians, (low + high) / 2)
    edges = (jacobians * (high - low)[:, None]).transpose(0, 2, 1)
    return jumps.within(frame.to_user(centres), edges @ frame.axes.T)


def _simple(
    cells: Cells, frame: Frame, jumps: JumpFinder, boxes: _Boxes, most: int
) -> tuple[_Boxes, Flags, Floats]:
    """Boxes with few and flat jumps, as far as about `most` allow; the jumps in each; and its doubt."""
    done = [(*boxes(slice(0)), np.zeros((0, len(jumps)), bool), np.empty(0))]
    for left in reversed(range(_MOST_HALVINGS)):
        if not len(boxes.owners):
            break
        crosses, is_monotone, is_flat, heights = _inspected(cells, frame, jumps, boxes)
        is_blind = (crosses & ~is_monotone).any(axis=1) | (crosses.sum(axis=1) > _MOST_TOGETHER)
        # A box without a jump has far fewer points, and halving doubles those along a surface.
        costs, growth = np.where(crosses.any(axis=1), 1.0, 2.0**-cells.dimension), 2 ** (cells.dimension - 1)
        is_kept = np.ones(len(costs), bool)
        for wanted in (is_blind | (crosses & ~is_flat).any(axis=1), is_blind):
            if left and costs.sum() + growth * wanted.sum() <= most / (1 if wanted is is_blind else 2):
                is_kept = ~wanted
                break
        most -= int(costs[is_kept].sum())
        doubts = np.where(is_blind, heights, _SHORTEST * np.nan_to_num(heights, posinf=0))
        done.append((*boxes(is_kept), crosses[is_kept], doubts[is_kept]))
        boxes = boxes(~is_kept).split(2)
    *parts, crosses, doubts = map(np.concatenate, zip(*done, strict=True))
    return _Boxes(*parts), crosses, doubts


def _in_boxes(
    cells: Cells, frame: Frame, jumps: Sequence[Callable[[Floats], Floats]], boxes: _Boxes, count: int
) -> tuple[Integers, Floats, Floats]:
    """Each point's box, its place in the cell's cube, and its weight there."""
    d, every = cells.dimension, np.arange(len(boxes.owners))
    ranks = np.tile(np.arange(d), (len(every), 1))

    def in_cube(places: Integers, at: Floats) -> Floats:
        return boxes.lows[places] + boxes.sizes[places, None] * np.take_along_axis(at, ranks[places], axis=1)

    def level(jump: Callable[[Floats], Floats], places: Integers, at: Floats) -> Floats:
        return jump(frame.to_user(from_cube(cells, boxes.owners[places], in_cube(places, at))))

    levels: list[Level] = [partial(level, jump) for jump in jumps]
    # The innermost lines cross the jumps most steeply.
    steepness, middles = np.zeros(ranks.shape), np.full(ranks.shape, 0.5)
    for g in levels:
        changes = abs(np.array([g(every, middles + h) - g(every, middles - h) for h in np.eye(d) / 2]).T)
        steepness += changes / (changes.max(axis=1, keepdims=True) + 1e-300)
    ranks = steepness.argsort(axis=1).argsort(axis=1)
    places, at, weights = _nested(levels, d, (every, 0 * middles, boxes.sizes**d), count)
    return places, in_cube(places, at), weights


def _nested(
    levels: list[Level], axes: int, start: tuple[Integers, Floats, Floats], count: int
) -> tuple[Integers, Floats, Floats]:
    """The rule on the first `axes`, for an integrand that is smooth but for the zeros of the `levels`."""
    if not axes:
        return start
    axis = axes - 1
    ends = [(partial(_pinned, g, axis, 0.0), partial(_pinned, g, axis, 1.0)) for g in levels]
    meetings = [partial(_meeting, *first, *second) for first, second in combinations(ends, 2)]
    places, at, weights = _nested([*(g for pair in ends for g in pair), *meetings], axis, start, count)
    breaks = [np.zeros(len(places)), np.ones(len(places))]
    for g in levels:
        breaks += [_roots(g, axis, places, at, low, low + 0.5) for low in (0.0, 0.5)]
    edges = np.sort(breaks, axis=0).T
    lengths, line = np.diff(edges), gauss_line(count)
    rows, columns = np.nonzero(lengths > _SHORTEST)
    lengths, at = lengths[rows, columns, None], at[rows].repeat(count, axis=0)
    at[:, axis] = (edges[rows, columns, None] + lengths * line.points).ravel()
    return places[rows].repeat(count), at, (weights[rows, None] * lengths * line.weights).ravel()


def _pinned(g: Level, axis: int, value: Floats | float, places: Integers, at: Floats) -> Floats:
    at = at.copy()
    at[:, axis] = value
    return g(places, at)


def _meeting(f0: Level, f1: Level, g0: Level, g1: Level, places: Integers, at: Floats) -> Floats:
    """Zero where the secants of f and g have one root."""
    return f0(places, at) * g1(places, at) - f1(places, at) * g0(places, at)


def _roots(g: Level, axis: int, places: Integers, at: Floats, low: float, high: float) -> Floats:
    """On each line, by the Illinois method; or 1 if g has the same sign at both ends."""
    roots, (fa, fb) = np.ones(len(places)), (_pinned(g, axis, end, places, at) for end in (low, high))
    rows = np.flatnonzero(((fa > 0) != (fb > 0)) & np.isfinite(fa - fb))
    a, b, fa, fb = np.full(len(rows), low), np.full(len(rows), high), fa[rows], fb[rows]
    for _ in range(_ROOT_STEPS):
        roots[rows] = c = b - fb * (b - a) / (fb - fa)
        goes = abs(c - b) > _SHORTEST
        if not goes.any():
            break
        rows, a, b, c, fa, fb = (each[goes] for each in (rows, a, b, c, fa, fb))
        fc = _pinned(g, axis, c, places[rows], at[rows])
        is_past = (fc > 0) != (fb > 0)
        a, fa, b, fb = np.where(is_past, b, a), np.where(is_past, fb, fa / 2), c, fc
    return np.nan_to_num(roots, nan=1.0)
