"""L u = f on a user's mesh, with u given on named parts of it, and reflection on the rest of its boundary."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.errors import LARGER, AccuracyError, Error, InputError, Remedy, setting
from poisson_fem.fem.adaptivity import adapt as adaptivity
from poisson_fem.fem.elements.measure import HIGHEST_LEVEL, STEEP_RISE, Levels, Measure
from poisson_fem.fem.elements.space import Space
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.options import MEMORY_LIMIT
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.mesh import domain, settings
from poisson_fem.solvers.mesh.approximation import Approximation, Solved
from poisson_fem.solvers.poisson.boundary import Boundary, Parts, finite
from poisson_fem.solvers.poisson.equation import PoissonSolution
from poisson_fem.solvers.poisson.pointwise import Judge, error_factor, solved_once, values_of
from poisson_fem.solvers.poisson.reach import HIGHEST_BARRIER, levels_in, region_on
from poisson_fem.solvers.poisson.samples import ValuesAndSlopes, sampled
from poisson_fem.solvers.protocol import Integrals
from sgld_kernels.blas import one_blas_thread

_PATIENCE = 12  # the error at a corner stays as it is until the cells there are tiny
_MANY_CELLS = {1: (2000, 20_000), 2: (300, 3000), 3: (200, 3000)}  # past each, a lower degree will do


@dataclass(frozen=True, eq=False)
class BoundedPoissonSolution(PoissonSolution):
    """u with L u = φ on a mesh, and given values on its named parts. Call it at points (m, d) for its values.

    If no part has a value, φ is centred and ∫ u dρ = 0. ρ is normalized over the mesh.

    Attributes:
        error_estimate: Bounds the relative error in L¹(ρ), and the error at each point relative to u's
            largest value. An exit time meets `tol` relative to its own value. It is None without `adapt`.
        boundary_values: The formula on each part.
    """

    boundary: Boundary
    is_resolved: Flags  # by cell
    is_followed: Flags  # by cell, whether it is resolved relative to u's size there too
    unshown: Floats  # by cell, the error beyond what the checking solve shows
    scales: Floats  # by cell, u's size there
    memory_limit: float

    @property
    def boundary_values(self) -> dict[str, str]:
        return {name: value.label for name, value in self.boundary.values.items()}

    @property
    def is_centred(self) -> bool:
        return not self.boundary.values

    @property
    def asymptotic_variance(self) -> float:
        """σ² of the reflected diffusion. With values on the boundary there is none."""
        if not self.is_centred:
            raise InputError(
                "With values on the boundary, u gives no asymptotic variance.",
                "boundary",
                [setting("solve with {} for that of the reflected diffusion", boundary={})],
            )
        return super().asymptotic_variance

    @property
    def asymptotic_variance_error(self) -> float | None:
        return super().asymptotic_variance_error if self.is_centred else None

    def chain_length(self, stderr: float, eta: float) -> int:
        raise InputError(
            "A chain does not reflect at a mesh, so this u says nothing of its length. Leave out boundary.",
            "boundary",
        )

    def vector(self) -> Floats:
        vector, approximation = super().vector(), self.approximation
        held, values = self._parts.held(approximation.main.measure.space, approximation.levels)
        vector[held] = values
        return vector

    def _users_cells(self) -> Cells:
        cells = super()._users_cells()
        sides = zip(self.boundary.values, self._parts.sides, strict=True)
        facets = {name: np.unique(cells.mesh.t2f.T[flags]) for name, flags in sides}
        vars(cells)["mesh"] = cells.mesh.with_boundaries(facets)
        return cells

    @cached_property
    def _reached(self) -> tuple[Approximation, Integrals]:
        approximation = self.approximation

        def by_cell(solved: Solved) -> Floats:
            measure, (u,) = solved
            weighted = measure.masses * values_of(self.observable, approximation.levels, measure)
            centred = weighted - measure.masses * weighted.sum()
            terms = np.array([weighted, centred * u.values])
            return np.vstack([terms, abs(terms)]).sum(axis=2)

        parts, errors = by_cell(approximation.main), None
        if approximation.check is not None:
            rounding = (self.rounding[1] + domain.input_noise(approximation.levels)) * parts[2:].sum(axis=1)
            errors = self._factor * abs(parts - by_cell(approximation.check))[:2].sum(axis=1) + rounding
        return approximation, Integrals(parts[:2].sum(axis=1), errors, float(parts[2].sum()))

    def samples(self, points: Floats, outside: float | None, *, with_slopes: bool = False) -> ValuesAndSlopes:
        local = self.approximation.frame.to_local(points)
        found = self._resolved(local, with_slopes, self.is_followed)
        if outside is not None or not (unknown := np.isnan(found.values)).any():
            return found
        self._require_reachable(local[unknown])
        further = vars(self).get("_further", self)
        more = further._resolved(local[unknown], with_slopes, further.is_followed)
        if np.isnan(more.values).any():
            try:
                further = vars(self)["_further"] = further._watching(local[unknown])
            except Error as refusal:
                raise self._unknown(
                    local[unknown][0], f"and a further solve fails. {refusal.cause}", *refusal.remedies
                ) from None
            more = further._resolved(local[unknown], with_slopes, further.is_followed)
        if (left := np.isnan(more.values)).any():
            raise self._unknown(local[unknown][left][0], "which a further solve does not resolve.")
        return found.filled(unknown, more)

    def shown(self, points: Floats, *, with_slopes: bool = False) -> ValuesAndSlopes:
        return self._resolved(self.approximation.frame.to_local(points), with_slopes, self.is_resolved)

    def _resolved(self, local: Floats, with_slopes: bool, is_trusted: Flags) -> ValuesAndSlopes:
        """NaN where this solve does not know u."""
        approximation = self.approximation
        cells, reference = approximation.cells.locate(local)
        known = (cells >= 0) & is_trusted[cells]
        if approximation.check is None:
            # Far up a steep cell, the equation was not what decided the values.
            ceilings = approximation.main.measure.levels.min(axis=1)[cells[known]] + STEEP_RISE
            known[known] = approximation.levels(local[known], strict=False) < ceilings
        found = ValuesAndSlopes.unknown(local, with_slopes)
        part = sampled(approximation, local[known], with_slopes, np.inf, self._factor)
        errors, slope_errors = part.errors + self.unshown[cells[known]], part.slope_errors
        # Both solves may miss alike what is too small to be worth refining, so no bar is below the estimate.
        estimate = self.error_estimate or 0.0
        errors = np.maximum(errors, estimate * self.scales[cells[known]])
        if with_slopes:
            slope_errors = slope_errors + (self.unshown * self._steepness)[cells[known], None]
            slope_errors += estimate * abs(part.slopes).max(axis=1, keepdims=True)
        found = found.filled(known, part._replace(errors=errors, slope_errors=slope_errors))
        near = np.flatnonzero((cells >= 0) & self._touches[cells])
        given, spread = self._given(local[near], cells[near], reference[near])
        on, given, spread = (each[~np.isnan(given)] for each in (near, given, spread))
        found.errors[on] = np.where(known[on], found.errors[on] + abs(found.values[on] - given), spread)
        found.values[on] = given
        return found

    @property
    def _factor(self) -> float:
        return error_factor(self.approximation.main.measure.space)

    @cached_property
    def _steepness(self) -> Floats:
        """Markov's bound on a polynomial's slope in each cell, over its size."""
        inverses = self.approximation.cells.inverses @ self.approximation.frame.dual.T
        return 2 * self.degree**2 * abs(inverses).sum(axis=1).max(axis=1)

    @cached_property
    def _parts(self) -> Parts:
        return self.boundary.on(self.approximation.cells)

    @cached_property
    def _exact_parts(self) -> list[tuple[Flags, Observable]]:
        """Each cell's nodes on a part, and its value. One solve is left with its interpolant of a formula."""
        space, parts = self.approximation.main.measure.space, self._parts
        return [
            (np.isin(space.dofs, unknowns), value)
            for unknowns, value in zip(parts.unknowns(space), parts.values, strict=True)
            if self.approximation.check or not value.support
        ]

    @cached_property
    def _touches(self) -> Flags:
        none = np.zeros(len(self.is_resolved), bool)
        return np.any([none, *(nodes.any(axis=1) for nodes, _ in self._exact_parts)], axis=0)

    def _given(self, local: Floats, cells: Integers, reference: Floats) -> tuple[Floats, Floats]:
        """The value at points on the parts, and NaN at others. Where two values meet, u lies between them."""
        if not len(cells):
            return np.empty(0), np.empty(0)
        is_felt = abs(self.approximation.cells.element(self.degree).values(reference)) > 1e-9
        low, high = np.full((2, len(local)), np.nan)
        for nodes, value in self._exact_parts:
            if (is_on := (nodes[cells] >= is_felt).all(axis=1)).any():
                given = finite(value, self.approximation.levels, local[is_on], "boundary")
                low[is_on], high[is_on] = np.fmin(low[is_on], given), np.fmax(high[is_on], given)
        return (low + high) / 2, (high - low) / 2

    def _require_reachable(self, local: Floats) -> None:
        approximation = self.approximation
        if (is_outside := approximation.cells.locate(local)[0] < 0).any():
            raise self._unknown(local[is_outside][0], "which is outside the mesh.")
        levels = np.fmin(approximation.levels(local, strict=False), np.inf)
        where = f"where βF is {levels.max():.3g} above its minimum."
        if levels.max() > HIGHEST_BARRIER:
            raise self._unknown(local[levels.argmax()], f"{where} The limit is {HIGHEST_BARRIER:g}.")
        if approximation.check is None:
            cause = f"{where} Its cell is too steep for one solve."
            raise self._unknown(local[levels.argmax()], cause, setting("solve with {}", adapt=True))

    def _unknown(self, point: Floats, reason: str, *remedies: Remedy) -> InputError:
        return InputError(
            f"u is not known at {self.approximation.levels.describe(point)}, {reason}",
            "points",
            [*remedies, "ask for other points", setting("pass {} to skip such points", outside=np.nan)],
        )

    def _watching(self, local: Floats) -> "BoundedPoissonSolution":
        goal = settings.goal_for(self.problem.dimension, 1, self.tol, self.degree, self.memory_limit)
        cells = self.approximation.cells
        return _adapted(self.problem, self.observable, self.boundary, cells, goal, 0.0, local)


@one_blas_thread
def solve_bounded(
    problem: Problem,
    observable: Any,
    boundary: Any,
    *,
    tol: float | None = None,
    mesh: Any = None,
    degree: int | None = None,
    adapt: bool = True,
    cut: float | None = None,
    memory_limit: float = MEMORY_LIMIT,
) -> BoundedPoissonSolution:
    dimension, is_aim = problem.dimension, tol is None
    right_side, tol = problem.observable(observable), settings.checked_tol(tol, dimension)
    goal = settings.goal_for(dimension, 1, tol, degree, memory_limit, is_aim=is_aim)
    cut, whole = settings.checked_cut(cut, 0.0), Boundary.read(problem, mesh, boundary)
    if degree is None:
        fewer = sum(len(whole.cells) > many for many in _MANY_CELLS[dimension])
        goal = replace(goal, degree=goal.degree - fewer * {1: 4, 2: 2, 3: 1}[dimension])
    if adapt:
        return _adapted(problem, right_side, whole, whole.cells, goal, cut, np.empty((0, dimension)))
    space = Space(whole.cells, goal.degree)
    adaptivity.require_memory(space, goal, [])
    approximation = solved_on(space, problem, right_side, whole, tol)
    measure = approximation.main.measure
    is_resolved, zeros = measure.cell_levels < HIGHEST_LEVEL, np.zeros(len(space.cells))
    return BoundedPoissonSolution(
        approximation,
        right_side,
        None,
        np.zeros(2),
        whole,
        is_resolved,
        is_resolved,
        zeros,
        zeros,
        goal.memory / 1e9,
    )


def solved_on(
    space: Space, problem: Problem, right_side: Observable, boundary: Boundary, tol: float
) -> Approximation:
    """One solve on exactly this space, whose cells refine the boundary's mesh."""
    potential = levels_in(problem, boundary.frame, tol)
    heights = potential(space.points)
    levels = Levels(potential.potential, float(heights.min()), boundary.frame)
    measure = Measure(space, heights - levels.minimum)
    main = solved_once(measure, boundary.on(space.cells), right_side, problem.beta, levels).solved
    return Approximation(problem, tol, boundary.frame, levels.minimum, 0.0, np.inf, main, None)


def _adapted(
    problem: Problem,
    right_side: Observable,
    boundary: Boundary,
    cells: Cells,
    goal: adaptivity.Goal,
    cut: float,
    watched: Floats,
) -> BoundedPoissonSolution:
    region, cells = region_on(problem, boundary, cells, goal.tol, cut, watched)
    judge = Judge(boundary, right_side, problem.beta, region, goal.tol, watched)
    try:
        outcome = adaptivity.adapt(
            domain.observing(region, right_side), judge, replace(goal, patience=_PATIENCE), cells
        )
    except AccuracyError as refusal:
        if "memory" in refusal.cause and goal.degree < settings.MOST_DEGREE[cells.dimension] // 2:
            refusal.remedies.insert(0, setting("raise the {}", degree=LARGER))
        raise
    main, check, *by_cell, unshown, scales = outcome.answer
    ratios, own_ratios = np.array(by_cell) + outcome.unseen[2]
    is_resolved, is_followed = (each <= outcome.tol * (1 + 1e-9) for each in (ratios, own_ratios))
    error = max(float(outcome.errors[1]), ratios[is_resolved].max(initial=0.0))
    unshown = unshown + outcome.unseen[2] * abs(main.fields[0].nodal()).max(axis=1)
    approximation = Approximation.of(problem, outcome.tol, region, np.inf, main, check)
    return BoundedPoissonSolution(
        approximation,
        right_side,
        error,
        outcome.rounding[:2],
        boundary,
        is_resolved,
        is_followed,
        unshown,
        scales,
        goal.memory / 1e9,
    )
