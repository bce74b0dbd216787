"""A user's mesh as the whole domain, with the values that u takes on its named parts."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.errors import LARGER, RAMP, Error, InputError, Remedy, setting
from poisson_fem.fem.elements.measure import Levels
from poisson_fem.fem.elements.space import Space
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.fem.mesh.parts import inherited, parents_of, read_parts
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.arguments import shown
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem

_WIDTHS_ACROSS = 8  # as a Gaussian's bulk has


@dataclass(frozen=True, eq=False)
class Boundary:
    """The mesh is in the frame's local coordinates. `sides` and `values` have the same names, in order."""

    frame: Frame
    vertices: Floats
    corners: Integers
    sides: dict[str, Flags]
    values: dict[str, Observable]

    @classmethod
    def read(cls, problem: Problem, mesh: Any, boundary: Any, frame: Frame | None = None) -> Self:
        """From the user's `mesh` and `boundary`. The loss is not looked at: it need not confine."""
        values = _checked_values(problem, mesh, boundary)
        read, sides = read_parts(mesh, problem.dimension, values)
        frame = frame or _frame_for(problem, read.p.T, read.t.T)
        return cls(frame, frame.to_local(read.p.T), read.t.T, sides, values)

    @cached_property
    def cells(self) -> Cells:
        return Cells(self.vertices, self.corners)

    def on(self, cells: Cells) -> "Parts":
        """On a refinement of its mesh."""
        parents = np.arange(len(cells)) if cells is self.cells else parents_of(cells, self.cells)
        sides = [inherited(each, self.cells, cells, parents) for each in self.sides.values()]
        return Parts(cells, parents, sides, list(self.values.values()))


@dataclass(frozen=True, eq=False)
class Parts:
    """Each part's `sides` of these cells, and its `values`. `parents` are the cells of the user's mesh."""

    cells: Cells
    parents: Integers
    sides: list[Flags]
    values: list[Observable]

    def unknowns(self, space: Space) -> list[Integers]:
        """Those on each part."""
        found = [np.nonzero(sides) for sides in self.sides]
        return [np.unique(space.dofs[cell[:, None], space.element.facet_nodes[side]]) for cell, side in found]

    def held(self, space: Space, levels: Levels) -> tuple[Integers, Floats]:
        """The unknowns on any part, and their values. Where parts meet, that is the mean of theirs."""
        places = np.empty(space.size, np.int64)
        places[space.dofs.ravel()] = np.arange(space.dofs.size)
        totals, counts = np.zeros((2, space.size))
        for unknowns, value in zip(self.unknowns(space), self.values, strict=True):
            cell, node = np.divmod(places[unknowns], space.dofs.shape[1])
            # From the corners, so that a node on a side such as x = 0 is not rounded off it.
            weights = self.cells.element(1).values(space.element.nodes).round(15)[node]
            corners = self.cells.corners[cell][:, self.cells.element(1).by_entity.argsort()]
            points = np.einsum("nc,ncj->nj", weights, self.cells.vertices[corners])
            totals[unknowns] += finite(value, levels, points, "boundary")
            counts[unknowns] += 1
        held = np.flatnonzero(counts)
        return held, totals[held] / counts[held]


def finite(formula: Observable, levels: Levels, local: Floats, field: str) -> Floats:
    """Its values at local points (m, d)."""
    with np.errstate(all="ignore"):
        values = formula(levels.frame.to_user(local))
    if not (is_finite := abs(values) < 1e100).all():
        raise InputError(
            f"{formula.label} is undefined or infinite at {levels.describe(local[is_finite.argmin()])}, "
            "which is on the mesh. Give a formula that is finite there.",
            field,
        )
    return values


def _checked_values(problem: Problem, mesh: Any, boundary: Any) -> dict[str, Observable]:
    if not isinstance(boundary, Mapping):
        raise InputError(
            "boundary must give values by the names of the mesh's parts, as in {'right': 0}, and not be "
            f"{shown(boundary)}.",
            "boundary",
        )
    if mesh is None:
        remedies = [setting("give the domain as a {}", mesh=LARGER), Remedy("leave the boundary out")]
        raise InputError("A boundary is that of a mesh, and there is none.", "mesh", remedies)
    if bounded := problem.parameter_space.bounded:
        raise InputError(
            f"{problem.parameters[bounded[0]]} has a bound, so the chain moves on "
            f"{problem.parameter_space.labels[bounded[0]]}, where the sides of a mesh are not straight. "
            "Declare it without the bound: the mesh is the domain, and its boundary reflects.",
            "parameters",
        )
    values = {}
    for name, spec in boundary.items():
        try:
            values[str(name)] = problem.observable(spec)
        except Error as error:
            raise error.after(f"In the value on {shown(name)}:", "boundary") from None
        if values[str(name)].jumps and problem.dimension > 1:
            raise InputError(
                f"The value on {shown(name)} jumps, which the nodes along it may miss.",
                "boundary",
                ["name each piece as a part of its own", RAMP],
            )
    return values


def _frame_for(problem: Problem, vertices: Floats, corners: Integers) -> Frame:
    """With axes in which the diffusion is plain, and widths in the proportions of the mesh's cells.

    A mesh near the origin is not shifted, which would round its coordinates.
    """
    centre, span = (vertices.min(axis=0) + vertices.max(axis=0)) / 2, np.ptp(vertices, axis=0)
    metric = problem.sampler.metric
    axes, local = metric.to_user(np.eye(problem.dimension)).T, metric.to_chain(vertices)
    shape = np.median(np.ptp(local[corners], axis=1), axis=0)
    widths = shape * (np.ptp(local, axis=0) / shape).max() / _WIDTHS_ACROSS
    return Frame(np.where(abs(centre) > 4 * span, centre, 0.0), axes, widths, metric)
