"""Bumps, spikes and steps that may lie between a cell's samples, and the share of an integral that they hold.

Two solves that both miss one agree, so it must be bounded from the function itself. A cell of volume V whose
lowest level is U hides at most height × V e^(−U)/Z, and a detail of U itself may lower that level too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from poisson_fem.arrays import Floats, Integers, product_grid
from poisson_fem.fem.elements.element import EXTRA_POINTS
from poisson_fem.fem.elements.measure import Measure
from poisson_fem.fem.elements.space import Space
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.landscape.potential import Frame

# Widths of a bend for each Gauss point. The nearest point then sees a sixth of a logistic step's slope.
_WIDTHS_PER_POINT = 4.0
_LEAST_SINE = 0.2  # of the angle between two faces of a box
_PARTS = {1: 4, 2: 4, 3: 3}


class BendFinder(Protocol):
    """The sharp bends of one function. It is false if there can be none."""

    def __call__(
        self, centres: Floats, edges: Floats, lengths: Floats, resolution: float, order: int
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """For parallelepipeds in the user's coordinates, the bends of which over `resolution` fit an edge.

        Their effects on derivatives up to 2·order, by edge; their heights; the share of those that the
        corners do not show; and the slopes along the edges of the function whose level sets they follow.
        """


class Detail(NamedTuple):
    """Of U, as the terms up to `order` feel it, or of a function with these `values` at users' points."""

    name: str
    bends: BendFinder
    order: int = 0
    values: Callable[[Floats], Floats] | None = None


class HiddenErrors(NamedTuple):
    """Relative errors, by cell and reference axis: all, and those that no comparison of samples reveals."""

    shares: Floats
    unseen: Floats
    plain: float  # the sum of `unseen` for order 0
    normals: Floats  # (cells, d)
    name: str  # of the detail with the most

    @property
    def total(self) -> float:
        return float(self.shares.sum())

    def by_order(self, count: int) -> Floats:
        """The unseen errors of so many terms, from order 0 up, by Hölder's inequality."""
        steps = np.linspace(1, 0, count)[::-1]
        return self.plain ** (1 - steps) * float(self.unseen.sum()) ** steps

    def leniently(self) -> "HiddenErrors":
        return self._replace(shares=self.unseen)

    def axes(self, widths: Floats) -> Floats:
        """Axes, as columns, for a grid whose faces follow the heaviest sheets of details.

        Measured in `widths` they are otherwise orthogonal, so that the grid fits ρ as well as before.
        """
        normals = self.normals * widths
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-300
        faces, free = np.empty((0, len(widths))), np.eye(len(widths))
        while free.size:
            weights = self.shares.sum(axis=1) * (np.linalg.norm(normals @ free, axis=1) > _LEAST_SINE)
            faces = np.vstack([faces, normals[weights.argmax()] if weights.any() else free.T])
            free = np.linalg.svd(faces)[2][len(faces) :].T
        axes = widths[:, None] * np.linalg.inv(faces)
        return axes / np.linalg.norm(axes, axis=0)


@dataclass(frozen=True, eq=False)
class Inspection:
    """Of local cells, sampled for this `degree`. Levels below `flat_level` count alike."""

    details: Sequence[Detail]
    levels: Callable[[Floats], Floats]
    frame: Frame
    degree: int
    flat_level: float = -np.inf

    def __call__(self, cells: Cells) -> HiddenErrors:
        zeros, edges = np.zeros(cells.origins.shape), cells.jacobians.transpose(0, 2, 1)
        found, measure = [HiddenErrors(zeros, zeros, 0.0, zeros, "")], None
        for detail in (each for each in self.details if each.bends):
            effects, _, unseen, slopes = self._bends(detail, cells.origins, edges)
            if effects.any():
                if measure is None:
                    sketch = Space(cells, 2)
                    measure = Measure(sketch, np.fmin(self.levels(sketch.points), np.inf))
                normals = np.einsum("ca,caj->cj", slopes, cells.inverses)
                if detail.values is None:
                    shares, plain = self._of_potential(detail, measure, np.flatnonzero(effects.any(axis=1)))
                    found.append(HiddenErrors(shares, shares, plain, normals, detail.name))
                else:
                    masses = self._masses(measure.levels.min(axis=1), cells.determinants, measure)
                    shares = effects * masses[:, None] / self._spread(detail.values, measure)
                    unseen = shares * unseen[:, None]
                    found.append(HiddenErrors(shares, unseen, float(unseen.sum()), normals, detail.name))
        shares, unseen = np.sum([(each.shares, each.unseen) for each in found], axis=0)
        most = max(found, key=lambda each: each.total)
        return HiddenErrors(shares, unseen, sum(each.plain for each in found), most.normals, most.name)

    def _bends(self, detail: Detail, origins: Floats, edges: Floats, parts: int = 1) -> tuple[Floats, ...]:
        """In boxes of which so many `parts` fit along a cell."""
        centres = self.frame.to_user(origins + edges.sum(axis=1) / 2)
        lengths = np.linalg.norm(edges / self.frame.widths, axis=2)
        resolution = _WIDTHS_PER_POINT * (self.degree + EXTRA_POINTS) / parts
        return detail.bends(centres, edges @ self.frame.axes.T, lengths, resolution, detail.order)

    def _of_potential(self, detail: Detail, measure: Measure, which: Integers) -> tuple[Floats, float]:
        """From parts of those cells, since a bend often lies only where a cell has little mass."""
        cells = measure.space.cells
        d, parts = cells.dimension, _PARTS[cells.dimension]
        steps = product_grid([np.arange(parts)] * d)
        steps = steps[steps.sum(axis=1) < parts] if cells.are_simplices else steps
        owners = which.repeat(len(steps))
        origins = cells.mapped(steps / parts, which).reshape(-1, d)
        edges = cells.jacobians[owners].transpose(0, 2, 1) / parts
        effects, heights, *_ = self._bends(detail, origins, edges, parts)
        kept, shares = np.flatnonzero(heights), np.zeros(cells.origins.shape)
        if not len(kept):
            return shares, 0.0
        points = origins[kept, None] + product_grid([np.linspace(0, 1, 3)] * d) @ edges[kept]
        lowest, heights = np.fmin.reduce(self.levels(points), axis=1, initial=np.inf), heights[kept]
        # No detail leads below the minimum, or takes more than all of the mass there.
        masses = self._masses(lowest - heights, cells.determinants[owners[kept]] / parts**d, measure)
        masses /= heights.clip(min=1)
        np.add.at(shares, owners[kept], masses[:, None] * effects[kept])
        return shares, float(masses @ heights)

    def _masses(self, lowest: Floats, volumes: Floats, measure: Measure) -> Floats:
        flat = self.flat_level
        levels = (lowest - flat).clip(min=0) if flat >= 0 else lowest
        # A mass that would overflow is far past any tolerance as it is.
        return volumes * np.exp(-levels.clip(min=-200)) / max(measure.normalizer, 1e-100)

    def _spread(self, function: Callable[[Floats], Floats], measure: Measure) -> float:
        """As far as the samples show it. While they show nothing, every detail matters."""
        values = function(self.frame.to_user(measure.space.points)).reshape(measure.masses.shape)
        values = np.where(np.isfinite(values) & (measure.masses > 0), values, 0.0)
        return measure.mean(abs(values - measure.mean(values)) + 1e-15 * abs(values)) + 1e-100
