"""Which spaces a mesh study solves on. Each must fit in memory, and the optional ones in a budget."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from poisson_fem.arrays import Flags
from poisson_fem.errors import RAISE_MEMORY, SMALLER, AccuracyError, LimitError, setting
from poisson_fem.fem.adaptivity.adapt import require_memory
from poisson_fem.fem.adaptivity.estimate import CHECK_DEGREES
from poisson_fem.fem.adaptivity.grid import first_grid
from poisson_fem.fem.adaptivity.region import boundary_level
from poisson_fem.fem.elements.space import Space
from poisson_fem.fem.elements.subcells import subdivided
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.fem.mesh.refinement import fitted
from poisson_fem.options import MeshStudyOptions
from poisson_fem.problem.arguments import checked, whole
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.mesh import domain, settings
from poisson_fem.solvers.mesh.solve import default_region, solve
from poisson_fem.studies.mesh.errors import TrialSpace

# Steps of about √2 reach the asymptotic range with fewer unknowns than halving does.
_PIECES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)

# Budgets of quadrature points, by dimension.
_FINEST_POINTS = {1: 60_000, 2: 1_500_000, 3: 3_500_000}
_REFERENCE_POINTS = {1: 1_200, 2: 130_000, 3: 1_300_000}
_REFERENCE_DEGREE = {1: 18, 2: 12, 3: 8}
_LEVELS = 6
_CELL_TYPES = {(1, 2): "lines", (2, 3): "triangles", (2, 4): "quadrilaterals", (3, 4): "tetrahedra"}


class SweepPlan:
    """`solution` is an ordinary solve. It refuses what cannot be solved, and finds the domain and a mesh."""

    def __init__(self, problem: Problem, order: int, degree: Any, meshes: Any, **options: Any) -> None:
        dimension, mesh = problem.dimension, options["mesh"]
        tol = settings.checked_tol(options["tol"], dimension)
        self.degree = whole(degree, "degree", 1, settings.MOST_DEGREE[dimension] - CHECK_DEGREES)
        count = checked(MeshStudyOptions.meshes, meshes)
        self._goal = settings.goal_for(dimension, order, tol, self.degree, options["memory_limit"])
        self.solution = solve(problem, order, **options)
        solved = self.solution.approximation
        self.region = default_region(problem, order, tol, solved.cut, solved.cells)
        if mesh is not None:
            cells = domain.users_cells(mesh, problem, self.region, tol)
            keep = self._below(cells, self.region.cut)
            self.cells = cells if keep is None else cells.kept(keep)
        elif dimension < 3:
            # L² and H¹ see much further into the tails than the L¹ norm to which the mesh was adapted.
            self.cells = fitted(solved.cells, replace(self.region, gentle_level=self.region.cut))
        else:
            # The adapted mesh would leave no room for cutting.
            self.cells = first_grid(self.region)
        self.cell_type = _CELL_TYPES.get((dimension, self.cells.corners.shape[1]), "hexahedra")
        self.boundary_level = boundary_level(self.cells, self.region.levels)[0]
        ladder = _PIECES if dimension < 3 else range(1, len(_PIECES) + 1)
        self.required = [
            TrialSpace(pieces, self.degree) for pieces in ladder[: count or MeshStudyOptions.meshes.least]
        ]
        self._further = ladder[MeshStudyOptions.meshes.least :] if count is None else ()
        self.reference = self._reference()
        for trial in (self.required[-1], self.reference):
            if not self._fits(trial):
                raise LimitError(
                    f"The study needs {len(self.cells) * trial.pieces**dimension:,} cells of degree "
                    f"{trial.degree}, which do not fit in {self._goal.memory / 1e9:g} GB.",
                    "memory_limit",
                    [
                        setting("start from a coarser {}", mesh=SMALLER),
                        setting("ask for a lower {}", degree=SMALLER),
                        setting("ask for fewer {}", meshes=SMALLER),
                        RAISE_MEMORY,
                    ],
                )

    def optional(self) -> Iterator[TrialSpace]:
        """The finer meshes that may follow the required ones."""
        trials = [TrialSpace(pieces, self.degree) for pieces in self._further]
        budget = _FINEST_POINTS[self.cells.dimension]
        if self.cell_type == "hexahedra":
            budget = budget * 2 // 5  # they have six times the unknowns of tetrahedra for each point
        return takewhile(lambda trial: self._points(trial) <= budget and self._fits(trial), trials)

    @property
    def check(self) -> TrialSpace:
        """Its distance from the reference bounds the reference's error."""
        return TrialSpace(self.reference.pieces, self.reference.degree - 1)

    @property
    def degrees(self) -> list[TrialSpace]:
        return [TrialSpace(1, degree) for degree in range(1, self.reference.degree - 1)]

    @property
    def whole_domain(self) -> TrialSpace:
        """The space to truncate: every μ_k converges at its degree, and its cells follow U's levels."""
        degree = max(self.degree, self.solution.order)
        budget = _REFERENCE_POINTS[self.cells.dimension] / 2
        trials = [TrialSpace(pieces, degree) for pieces in _PIECES[:4]]
        return max(trial for trial in trials if trial.pieces == 1 or self._points(trial) < budget)

    def truncations(self) -> dict[float, Flags]:
        """The cells of `whole_domain` to keep, by the lowest level on their boundary. All hold every pass."""
        cells = subdivided(self.cells, self.whole_domain.pieces)
        top = min(self.boundary_level, self.region.cut, self.region.pass_level + 36) - 4
        found = {}
        for level in np.linspace(self.region.pass_level + 3, max(top, self.region.pass_level + 3), _LEVELS):
            if (keep := self._below(cells, level)) is not None and not keep.all():
                found[round(boundary_level(cells.kept(keep), self.region.levels)[0], 2)] = keep
        return {level: found[level] for level in sorted(found) if level < self.boundary_level - 2}

    def _below(self, cells: Cells, level: float) -> Flags | None:
        """The cells that meet {U < level} around the wells, or None if those fall apart."""
        samples = self.region.levels(cells.mapped(cells.element(4).nodes), strict=False)
        holders = cells.locate(self.region.wells)[0]
        keep = self.region.lowest_levels(samples, holders) < level
        pieces = np.full(len(cells), -1)
        pieces[keep] = cells.kept(keep).pieces
        return pieces == pieces[holders[0]] if np.ptp(pieces[holders]) == 0 else None

    def _reference(self) -> TrialSpace:
        """The most accurate space within the budget. A higher degree counts for more than smaller cells."""
        dimension, least = self.cells.dimension, self.degree + 3
        degrees = range(least, max(least + (dimension < 3), _REFERENCE_DEGREE[dimension]) + 1)
        trials = [TrialSpace(pieces, degree) for degree in degrees for pieces in _PIECES[:6]]
        ranked = sorted(trials, key=lambda trial: -trial.pieces * trial.degree**2)
        budget = _REFERENCE_POINTS[dimension]
        return next((each for each in ranked if self._points(each) <= budget and self._fits(each)), trials[0])

    def _points(self, trial: TrialSpace) -> int:
        rule = self.cells.element(trial.degree).rule
        return len(self.cells) * trial.pieces**self.cells.dimension * len(rule.weights)

    def _fits(self, trial: TrialSpace) -> bool:
        # Before the mesh is made, which for a hopeless one would itself be too much.
        if 8 * self._goal.arrays * self._points(trial) > self._goal.memory:
            return False
        try:
            require_memory(Space(subdivided(self.cells, trial.pieces), trial.degree), self._goal, [])
        except AccuracyError:
            return False
        return True
