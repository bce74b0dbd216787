"""Which spaces a mesh study solves on. Each must fit in memory, and the optional ones in a budget."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import numpy as np

from poisson_fem.arrays import Flags
from poisson_fem.errors import RAISE_MEMORY, SMALLER, AccuracyError, LimitError, setting
from poisson_fem.fem.adaptivity.adapt import require_memory
from poisson_fem.fem.adaptivity.region import boundary_level
from poisson_fem.fem.elements.space import Space
from poisson_fem.fem.elements.subcells import subdivided
from poisson_fem.options import MeshStudyOptions
from poisson_fem.solvers.mesh import settings
from poisson_fem.studies.mesh.errors import TrialSpace
from poisson_fem.studies.mesh.subject import Subject, below

# Steps of about √2 reach the asymptotic range with fewer unknowns than halving does.
_PIECES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)

# Budgets of quadrature points, by dimension.
_FINEST_POINTS = {1: 60_000, 2: 1_500_000, 3: 3_500_000}
_REFERENCE_POINTS = {1: 1_200, 2: 130_000, 3: 1_300_000}
_REFERENCE_DEGREE = {1: 18, 2: 12, 3: 8}
_LEVELS = 6
_CELL_TYPES = {(1, 2): "lines", (2, 3): "triangles", (2, 4): "quadrilaterals", (3, 4): "tetrahedra"}


class SweepPlan:
    """The spaces for a `subject`: its one mesh cut finer, or its several meshes as they are."""

    def __init__(self, subject: Subject, degree: int, count: int | None, memory_limit: Any) -> None:
        self.subject, self.degree = subject, degree
        self.cells, self.region, dimension = subject.meshes[0], subject.region, subject.problem.dimension
        self._goal = settings.goal_for(dimension, subject.order, subject.tol, degree, memory_limit)
        self.cell_type = _CELL_TYPES.get((dimension, self.cells.corners.shape[1]), "hexahedra")
        ladder = _PIECES if dimension < 3 else range(1, len(_PIECES) + 1)
        self.required = [
            TrialSpace(pieces, self.degree) for pieces in ladder[: count or MeshStudyOptions.meshes.least]
        ]
        self._further = ladder[MeshStudyOptions.meshes.least :] if count is None else ()
        self.reference = self._reference()
        if subject.boundaries and None not in subject.exact:  # it only gives the norms
            self.reference = self.reference._replace(pieces=1)
        if len(subject.meshes) > 1:
            self.required, self._further = [TrialSpace(1, degree, i) for i in range(len(subject.meshes))], ()
            if None in subject.exact:
                self.reference = TrialSpace(1, degree + 3, len(subject.meshes) - 1)
        for trial in (self.required[-1], self.reference):
            if not self._fits(trial):
                raise LimitError(
                    f"The study needs {self._count(trial):,} cells of degree "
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
        return self.reference._replace(degree=self.reference.degree - 1)

    @property
    def degrees(self) -> list[TrialSpace]:
        return [TrialSpace(1, degree) for degree in range(1, self.reference.degree - 1)]

    @property
    def whole_domain(self) -> TrialSpace:
        """The space to truncate: every μ_k converges at its degree, and its cells follow U's levels."""
        degree = max(self.degree, self.subject.order)
        budget = _REFERENCE_POINTS[self.cells.dimension] / 2
        trials = [TrialSpace(pieces, degree) for pieces in _PIECES[:4]]
        return max(trial for trial in trials if trial.pieces == 1 or self._points(trial) < budget)

    def truncations(self) -> dict[float, Flags]:
        """The cells of `whole_domain` to keep, by the lowest level on their boundary. All hold every pass."""
        if self.region is None:
            return {}
        cells = subdivided(self.cells, self.whole_domain.pieces)
        top = min(self.subject.boundary_level, self.region.cut, self.region.pass_level + 36) - 4
        found = {}
        for level in np.linspace(self.region.pass_level + 3, max(top, self.region.pass_level + 3), _LEVELS):
            if (keep := below(cells, level, self.region)) is not None and not keep.all():
                found[round(boundary_level(cells.kept(keep), self.region.levels)[0], 2)] = keep
        return {level: found[level] for level in sorted(found) if level < self.subject.boundary_level - 2}

    def _reference(self) -> TrialSpace:
        """The most accurate space within the budget. A higher degree counts for more than smaller cells."""
        dimension, least = self.cells.dimension, self.degree + 3
        degrees = range(least, max(least + (dimension < 3), _REFERENCE_DEGREE[dimension]) + 1)
        trials = [TrialSpace(pieces, degree) for degree in degrees for pieces in _PIECES[:6]]
        ranked = sorted(trials, key=lambda trial: -trial.pieces * trial.degree**2)
        budget = _REFERENCE_POINTS[dimension]
        return next((each for each in ranked if self._points(each) <= budget and self._fits(each)), trials[0])

    def _points(self, trial: TrialSpace) -> int:
        return self._count(trial) * len(self.subject.meshes[trial.mesh].element(trial.degree).rule.weights)

    def _count(self, trial: TrialSpace) -> int:
        return len(self.subject.meshes[trial.mesh]) * trial.pieces**self.cells.dimension

    def _fits(self, trial: TrialSpace) -> bool:
        # Before the mesh is made, which for a hopeless one would itself be too much.
        if 8 * self._goal.arrays * self._points(trial) > self._goal.memory:
            return False
        try:
            cells = subdivided(self.subject.meshes[trial.mesh], trial.pieces)
            require_memory(Space(cells, trial.degree), self._goal, [])
        except AccuracyError:
            return False
        return True
