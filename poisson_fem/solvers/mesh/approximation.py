"""Functions that were solved for on a domain, with the finer solve that checks them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.expansion.potential import LossPotential
from poisson_fem.fem.adaptivity.region import Region
from poisson_fem.fem.elements.cut_rule import from_cube, stretch_of_cube
from poisson_fem.fem.elements.element import EXTRA_POINTS
from poisson_fem.fem.elements.measure import STEEP_RISE, Levels, Measure
from poisson_fem.fem.elements.space import Field, Space, fields_at, fields_in_cells
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.mesh.domain import interpolation_accuracy
from poisson_fem.solvers.mesh.rays import Rays
from poisson_fem.solvers.protocol import Quadrature

_GROUPS = 32


class Solved(NamedTuple):
    measure: Measure
    fields: list[Field]


@dataclass(frozen=True, eq=False)
class Approximation:
    """The mesh is in the frame's local coordinates. `cut` and `boundary_level` count from `minimum`."""

    problem: Problem
    tol: float
    frame: Frame
    minimum: float
    cut: float
    boundary_level: float
    main: Solved
    check: Solved | None

    @classmethod
    def of(
        cls,
        problem: Problem,
        tol: float,
        region: Region,
        boundary_level: float,
        main: Solved,
        check: Solved | None,
    ) -> Self:
        levels = region.levels
        approximation = cls(
            problem, tol, levels.frame, levels.minimum, region.covered, boundary_level, main, check
        )
        # The solve's potential already holds the data sums.
        vars(approximation)["levels"] = levels
        return approximation

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "levels"}

    @cached_property
    def levels(self) -> Levels:
        potential = LossPotential(self.problem, self.frame, interpolation_accuracy(self.tol))
        return Levels(potential, self.minimum, self.frame)

    @cached_property
    def left_out(self) -> Rays:
        """What lies well past the boundary, of which the fall towards it tells nothing."""
        rays = Rays.of(self.levels, nearest=5.0)
        is_past = rays.levels > self.boundary_level + 4
        reach = abs(self.cells.vertices).max(axis=0)
        near = is_past & (abs(rays.points) <= reach).all(axis=1)
        if near.any():
            is_past[near] = self.cells.locate(rays.points[near])[0] < 0
        return Rays(*(each[is_past] for each in rays))

    @property
    def cells(self) -> Cells:
        return self.main.measure.space.cells

    def rho(self, levels: Floats) -> Floats:
        """Per volume in the user's coordinates."""
        return np.exp(-np.fmin(levels, np.inf)) / self.normalizer

    @property
    def normalizer(self) -> float:
        return (self.check or self.main).measure.normalizer * self.frame.metric.volume

    def quadrature(self, *, finer: bool = False) -> Quadrature:
        measure, fields = (self.check if finer else None) or self.main
        return Quadrature(
            self.frame,
            self.levels.potential,
            self.minimum,
            measure.space.points,
            measure.levels.ravel(),
            measure.masses.ravel(),
            (measure.outer_masses(self.boundary_level) if self.check else 0 * measure.masses).ravel(),
            np.array([np.ones(measure.masses.size), *(field.values.ravel() for field in fields)]),
        )

    def at(self, points: Floats, which: slice = slice(None)) -> tuple[Floats, Floats, Flags]:
        """At users' points: ρ, 1 and the fields (all zero outside the mesh), and where those are resolved."""
        local = self.frame.to_local(points)
        cells, reference = self.cells.locate(local)
        inside = cells >= 0
        levels = np.full(len(points), np.inf)
        levels[inside] = self.levels(local[inside], strict=False)
        fields = self.main.fields[which]
        values = np.zeros((1 + len(fields), len(points)))
        values[0] = inside
        values[1:, inside] = fields_at(fields, cells[inside], reference[inside])
        # Far up a steep cell, the equation was not what decided the values.
        ceilings = np.maximum(self.main.measure.levels.min(axis=1) + STEEP_RISE, self.cut)
        return self.rho(levels), values, levels < ceilings[cells]

    def in_pieces(self, pieces: Cells) -> Self:
        """The same functions, on parts of the cells."""
        parents = self.cells.locate(pieces.vertices[pieces.corners].mean(axis=1))[0]
        parts = np.flatnonzero(pieces.determinants < 0.75 * self.cells.determinants[parents])

        def restricted(solved: Solved) -> Solved:
            space = Space(pieces, solved.measure.space.degree)
            nodes = pieces.mapped(space.element.nodes, parts) - self.cells.origins[parents[parts], None]
            reference = (nodes @ self.cells.inverses[parents[parts]].transpose(0, 2, 1)).reshape(
                -1, pieces.dimension
            )
            variations = [Field(field.space, 0 * field.offset, field.variation) for field in solved.fields]
            nodal = fields_at(variations, parents[parts].repeat(nodes.shape[1]), reference)
            fields = [
                Field(space, field.offset[parents], field.variation[parents]) for field in solved.fields
            ]
            for field, values in zip(fields, nodal, strict=True):
                field.variation[parts] = values.reshape(nodes.shape[:2])
            measure = Measure(space, np.fmin(self.levels(space.points, strict=False), np.inf))
            measure.is_steep = solved.measure.is_steep[parents]  # as they were when the fields were solved
            return Solved(measure, fields)

        other = replace(self, main=restricted(self.main), check=self.check and restricted(self.check))
        vars(other)["levels"] = self.levels
        return other

    def sampled(self, solved: Solved, pieces: int, which: Any = slice(None)) -> tuple[Floats, ...]:
        """Local points (cells, m, d), their volumes in x, ρ there, and the constant 1 followed by the fields.

        They are in the chosen cells, on the solve's own rule repeated `pieces` times along each axis.
        """
        space = solved.measure.space
        rule = space.element.composite_rule(space.degree + EXTRA_POINTS, pieces)
        points = self.cells.mapped(rule.points, which)
        levels = solved.measure.levels[which] if pieces == 1 else self.levels(points, strict=False)
        values = np.ones((1 + len(solved.fields), *levels.shape))
        if solved.fields:
            values[1:] = fields_in_cells(solved.fields, rule.points, which)
        volumes = np.outer(self.cells.determinants[which] * self.frame.metric.volume, rule.weights)
        return points, volumes, self.rho(levels), values

    def scattered(self, count: int) -> tuple[Floats, Floats]:
        """Users' points (groups, m, d) from independently scrambled Sobol sequences, and their log masses.

        The first coordinate also picks the cell. Small cells, at the loss's bends, get more than their share.
        """
        from scipy.stats import qmc

        cells, generator = self.cells, np.random.default_rng(0)
        chances = np.sqrt(self.main.measure.masses.sum(axis=1)) + 1e-100
        ends = np.cumsum(chances := chances / chances.sum())
        size, d = count // _GROUPS, cells.dimension
        cube = np.vstack([qmc.Sobol(d, seed=generator).random(size) for _ in range(_GROUPS)])
        owners = np.searchsorted(ends, cube[:, 0]).clip(max=len(cells) - 1)
        cube[:, 0] = ((ends[owners] - cube[:, 0]) / chances[owners]).clip(0, 1)
        volumes = cells.determinants[owners] / chances[owners] * stretch_of_cube(cells, cube)
        local = from_cube(cells, owners, cube)
        logs = np.log(volumes + 1e-300) - np.fmin(self.levels(local, strict=False), np.inf)
        return self.frame.to_user(local).reshape(_GROUPS, size, d), logs.reshape(_GROUPS, size)

    def tabulated(self, pieces: int) -> tuple[Floats, Floats, Floats, Floats]:
        """The same for the main solve, as flat lists and in the user's coordinates."""
        local, volumes, rho, values = self.sampled(self.main, pieces)
        points = self.frame.to_user(local.reshape(rho.size, -1))
        return points, volumes.ravel(), rho.ravel(), values.reshape(-1, rho.size)


class OnMesh:
    """What a solution says of the space that its `approximation` is in."""

    approximation: Approximation

    @property
    def problem(self) -> Problem:
        return self.approximation.problem

    @property
    def tol(self) -> float:
        return self.approximation.tol

    @property
    def degree(self) -> int:
        return self.approximation.main.measure.space.degree

    @property
    def unknowns(self) -> int:
        return self.approximation.main.measure.space.size

    @cached_property
    def basis(self) -> Any:
        """The space as a scikit-fem `Basis`, on the mesh in the chain's coordinates, such as log(tau)."""
        return Space(self._users_cells(), self.degree).basis()

    def _users_cells(self) -> Cells:
        cells = self.approximation.cells
        return Cells(self.approximation.frame.to_user(cells.vertices), cells.corners)
