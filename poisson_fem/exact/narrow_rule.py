"""Quadrature for a law that is known on a lattice, against a φ with details between the lattice's points."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from poisson_fem.arrays import Floats, product_grid
from poisson_fem.fem.adaptivity.details import Detail, Inspection
from poisson_fem.fem.adaptivity.resolving import pieces, too_narrow
from poisson_fem.fem.elements.cut_rule import CutRule, JumpFinder
from poisson_fem.fem.elements.measure import describe
from poisson_fem.fem.elements.quadrature import cube_rule
from poisson_fem.fem.mesh.cells import Cells, box_corners
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.parameters import ParameterSpace
from poisson_fem.problem.problem import Problem

_SPACINGS = 4  # along a box: two of the law's shortest waves
_POINTS = {1: 20, 2: 12}  # along a piece
_MOST_PIECES = 4000
_MOST_UNSEEN = 0.01


@dataclass(frozen=True, eq=False)
class NarrowRule:
    """`unseen` is the share of φ's spread that may still lie between the points."""

    cells: Cells
    frame: Frame
    density: Callable[[Floats], Floats]
    unseen: float
    jumps: JumpFinder

    def quadrature(self, refinement: int = 0) -> tuple[Floats, Floats, Floats]:
        """Points, their volumes and the density there, where that is not zero."""
        d = self.cells.dimension
        rule = cube_rule(d, _POINTS[d], 2**refinement)
        local = self.cells.mapped(rule.points)
        volumes: Floats = np.outer(self.cells.determinants, rule.weights)
        if self.jumps:
            cut = CutRule.of(self.cells, self.frame, self.jumps, _POINTS[d], 2**refinement)
            local = np.vstack([np.delete(local, cut.cut, axis=0).reshape(-1, d), cut.points])
            volumes = np.append(np.delete(volumes, cut.cut, axis=0), cut.volumes)
        points, volumes = self.frame.to_user(local.reshape(-1, d)), volumes.ravel() * self.frame.metric.volume
        density = self.density(points)
        return points[density > 0], volumes[density > 0], density[density > 0]

    def unresolved(self) -> float:
        """What jumps that no rule could follow may add to φ's mean."""
        if not self.jumps:
            return 0.0
        cut = CutRule.of(self.cells, self.frame, self.jumps, _POINTS[self.cells.dimension])
        masses = cut.volumes * self.density(self.frame.to_user(cut.points)) if len(cut.cut) else cut.volumes
        return float(masses @ np.fmin(cut.doubts, 1e100) * self.frame.metric.volume)


def narrow_rule(
    space: ParameterSpace,
    observable: Observable,
    density: Callable[[Floats], Floats],
    frame: Frame,
    nodes: Floats,
    spacing: Floats,
    allowed: float,
) -> NarrowRule | None:
    """None if the lattice, with these local `nodes`, misses no more than that share of φ's spread."""
    if not (observable.bends or observable.jumps):
        return None

    def levels(local: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return -np.log(density(frame.to_user(local)) * spacing.prod())

    detail = Detail(observable.label, observable.bends, values=observable)
    inspect = Inspection((detail,), levels, frame, degree=0)
    boxes = _boxes(nodes, spacing, np.eye(len(spacing)))
    cells, left = pieces(boxes, inspect, allowed, _MOST_PIECES)
    if cells is boxes and left.total <= allowed and not observable.jumps:
        return None
    if left.total > allowed:
        # Details that run across the grid take far more pieces than those along it.
        fewer, less = pieces(_boxes(nodes, spacing, left.axes(spacing)), inspect, allowed, _MOST_PIECES)
        if less.total < left.total:
            cells, left = fewer, less
    if left.unseen.sum() > _MOST_UNSEEN:
        raise too_narrow(left, cells, partial(describe, space, frame), field="observable")
    return NarrowRule(cells, frame, density, float(left.unseen.sum()), observable.jumps)


def _boxes(nodes: Floats, spacing: Floats, axes: Floats) -> Cells:
    """A grid along the axes, around the nodes. Its boxes share no corners."""
    if len(spacing) == 1:
        return _intervals(nodes[:, 0])
    steps = _SPACINGS / np.linalg.norm(axes / spacing[:, None], axis=0)
    around = nodes[:, None] + spacing * product_grid([np.array([-0.5, 0.5])] * len(axes))
    indices = np.unique(np.floor(around.reshape(-1, len(axes)) @ np.linalg.inv(axes).T / steps), axis=0)
    vertices = (indices[:, None] + box_corners(len(axes))).reshape(-1, len(axes)) * steps @ axes.T
    return Cells(vertices, np.arange(len(vertices)).reshape(len(indices), -1))


def _intervals(nodes: Floats) -> Cells:
    """Between increasing nodes on a line, however they are spaced."""
    ends = np.append(nodes[:-1:_SPACINGS], nodes[-1])
    return Cells(ends.repeat(2)[1:-1, None], np.arange(2 * len(ends) - 2).reshape(-1, 2))


def hidden_in_loss(
    problem: Problem, levels: Callable[[Floats], Floats], frame: Frame, nodes: Floats, allowed: float
) -> tuple[Floats, Floats]:
    """The middles and lengths of intervals that show the loss's details between the nodes of a line."""
    if not (bends := problem.bends):
        return np.empty(0), np.empty(0)
    inspect = Inspection([Detail("The loss", bends)], levels, frame, degree=0)
    cells, left = pieces(_intervals(nodes), inspect, allowed, _MOST_PIECES)
    if left.total > max(allowed, 1e-6):
        raise too_narrow(left, cells, partial(describe, problem.parameter_space, frame))
    return cells.origins[:, 0] + cells.jacobians[:, 0, 0] / 2, cells.determinants


def unseen_in_loss(
    problem: Problem, levels: Callable[[Floats], Floats], frame: Frame, nodes: Floats, spacing: Floats
) -> float:
    """The share of the mass that details of the loss may move, between the nodes of a uniform lattice."""
    if not (bends := problem.bends):
        return 0.0
    inspect = Inspection([Detail("The loss", bends)], levels, frame, degree=0)
    return inspect(_boxes(nodes, spacing, np.eye(len(spacing)))).plain
