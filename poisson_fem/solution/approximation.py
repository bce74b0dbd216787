"""Functions that were solved for on a domain, with the finer solve that checks them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.errors import InputError
from poisson_fem.expansion.potential import LossPotential
from poisson_fem.fem.adaptivity import MOST_RELIEF
from poisson_fem.fem.cells import Cells
from poisson_fem.fem.element import EXTRA_POINTS
from poisson_fem.fem.measure import STEEP_RISE, Levels, Measure
from poisson_fem.fem.region import Region
from poisson_fem.fem.space import Field, fields_at, fields_in_cells
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.problem import Problem
from poisson_fem.solution.domain import interpolation_accuracy


class Solved(NamedTuple):
    measure: Measure
    fields: list[Field]


class Sampled(NamedTuple):
    """Local points (cells, m, d), their volumes, ρ there, and the constant 1 followed by the fields."""

    points: Floats
    volumes: Floats
    rho: Floats
    values: Floats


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
            problem, tol, levels.frame, levels.minimum, region.cut, boundary_level, main, check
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

    @property
    def cells(self) -> Cells:
        return self.main.measure.space.cells

    def rho(self, levels: Floats) -> Floats:
        return np.exp(-np.fmin(levels, np.inf)) / (self.check or self.main).measure.normalizer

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

    def field_at(self, index: int, points: Floats, size: float) -> Floats:
        """One field, of that natural size, at users' points; NaN where it is not known.

        An error in L¹(ρ) says nothing of points with next to no mass, so there the two solves must agree.
        """
        rho, values, known = self.at(points, slice(index, index + 1))
        if self.check is not None:
            measure, fields = self.check
            share = rho * measure.normalizer
            if self.cells.dimension > 1:
                # The natural boundary condition bends the solution in a layer along the boundary.
                known &= share > np.exp(5 + MOST_RELIEF - self.boundary_level)
            light = np.flatnonzero(known & (share < np.sqrt(self.tol)))
            (finer,) = fields_at([fields[index]], *self.cells.locate(self.frame.to_local(points[light])))
            known[light] = abs(values[1, light] - finer) <= np.sqrt(self.tol) * (abs(finer) + size)
        return np.where(known, values[1], np.nan)

    def filled(self, values: Floats, points: Floats, name: str, outside: float | None) -> Floats:
        """`values`, with `outside` where they are not known. Without it, such a point is refused."""
        unknown = np.isnan(values)
        if outside is not None:
            return np.where(unknown, outside, values)
        if unknown.any():
            local = self.frame.to_local(points[unknown.argmax()])
            raise InputError(
                f"{name} is not known at {self.levels.describe(local)}, where βF is "
                f"{self.levels(local, strict=False):.3g} above its minimum: that is outside the part of the "
                "domain that the solve resolves. Pass outside=np.nan to skip such points, or solve with a "
                "larger cut or mesh.",
                field="points",
            )
        return values

    def sampled(self, solved: Solved, pieces: int, which: Any = slice(None)) -> Sampled:
        """In the chosen cells, on the solve's own rule repeated `pieces` times along each axis."""
        space = solved.measure.space
        rule = space.element.composite_rule(space.degree + EXTRA_POINTS, pieces)
        points = self.cells.mapped(rule.points, which)
        levels = solved.measure.levels[which] if pieces == 1 else self.levels(points, strict=False)
        values = np.ones((1 + len(solved.fields), *levels.shape))
        if solved.fields:
            values[1:] = fields_in_cells(solved.fields, rule.points, which)
        return Sampled(
            points, np.outer(self.cells.determinants[which], rule.weights), self.rho(levels), values
        )
