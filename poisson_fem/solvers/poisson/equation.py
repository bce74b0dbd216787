"""The Poisson equation L u = φ − ρ(φ) for any observable, and what it says of time averages.

The mean of φ over a time T = η·steps has the variance σ²/T, with σ² = −2 ∫ u (φ − ρ(φ)) dρ.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import Floats, Integers
from poisson_fem.fem.adaptivity.adapt import MOST_RELIEF, Goal, adapt
from poisson_fem.fem.adaptivity.estimate import Comparison, Verdict
from poisson_fem.fem.adaptivity.region import Region
from poisson_fem.fem.elements.measure import Measure
from poisson_fem.fem.linear.laplacian import Laplacian
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.options import MEMORY_LIMIT
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.result import Result
from poisson_fem.solvers.mesh import domain, settings
from poisson_fem.solvers.mesh.approximation import Approximation, Solved
from poisson_fem.solvers.mesh.integrals import as_source, integrals
from poisson_fem.solvers.mesh.points import LAYER, PointValues
from poisson_fem.solvers.mesh.widening import reaching
from poisson_fem.solvers.protocol import Integrals, Quadrature
from poisson_fem.solvers.wells import mass_level, solvable


@dataclass(frozen=True, eq=False)
class PoissonSolution(Result, report="solve.poisson_report"):
    """u with L u = φ − ρ(φ) and ∫ u dρ = 0. Call it at points (m, d) for its values.

    Attributes:
        mean: ρ(φ).
        asymptotic_variance, asymptotic_variance_error: σ² of the diffusion, and its bar. The mean of φ over a
            time T has the variance σ²/T.
        error_estimate: A bound on the relative error of u in L¹(ρ).
    """

    approximation: Approximation
    observable: Observable
    error_estimate: float
    rounding: Floats

    @property
    def problem(self) -> Problem:
        return self.approximation.problem

    def __call__(self, points: Any, outside: float | None = None) -> Floats:
        """u at `points` (m, d). Beyond the domain, and for `outside`, see `Solution.mu`.

        >>> pf.solve_poisson(pf.Problem(["x"], "x**2/2", beta=1), "x")([1.0, 2.0]).round(6)
        array([-1., -2.])
        """
        # Unlike a flux, a source beyond the boundary counts on a line too.
        layer = max(LAYER, MOST_RELIEF - np.log(self.approximation.tol))
        at = PointValues(self.approximation, 0, "u", self._size, layer, self._widened)
        return self.problem.parameter_space.values_at(points, lambda inside: at(inside, outside), outside)

    @property
    def mean(self) -> float:
        """ρ(φ)."""
        return float(self._reached[1].values[0])

    @property
    def asymptotic_variance(self) -> float:
        """σ² of the diffusion, per unit of time. The chain's differs from it by O(η)."""
        return float(-2 * self._reached[1].values[1])

    @property
    def asymptotic_variance_error(self) -> float:
        assert self._reached[1].errors is not None
        return float(2 * self._reached[1].errors[1])

    def chain_length(self, stderr: float, eta: float) -> int:
        """The steps of size `eta`, over all chains and after burn-in, that give φ's mean this `stderr`.

        They count the batch noise and the step's own effect, which `asymptotic_variance` does not.

        >>> u = pf.solve_poisson(pf.Problem(["x"], "x**2/2", beta=1), "x")
        >>> round(u.chain_length(stderr=0.01, eta=0.1), -4)
        200000
        """
        from poisson_fem.laws.chain_variance import chain_length  # a layer above

        return chain_length(self, stderr, eta)

    def quadrature(self) -> Quadrature:
        return self._reached[0].quadrature()

    def slopes(self) -> Floats:
        return self._reached[0].main.fields[0].gradient().reshape(self.problem.dimension, -1).T

    def hessians(self, places: Integers) -> Floats:
        d, (field,) = self.problem.dimension, self._reached[0].main.fields
        axes = np.eye(d, dtype=int)
        indices = [(0,) * d, *map(tuple, axes), *map(tuple, (axes[:, None] + axes).reshape(-1, d))]
        return field.derivatives(indices)[d + 1 :].reshape(d * d, -1)[:, places].T.reshape(-1, d, d)

    def _widened(self, cut: float) -> Approximation:
        problem, tol = self.problem, self.approximation.tol
        region, goal = _region(problem, tol, cut), settings.goal_for(problem.dimension, 2, tol, is_aim=True)
        return _solved(problem, self.observable, replace(region, gentle_level=region.cut), goal).approximation

    @cached_property
    def _size(self) -> float:
        measure, (field,) = self.approximation.main
        return measure.mean(abs(field.values))

    @cached_property
    def _reached(self) -> tuple[Approximation, Integrals]:
        """On a domain that holds σ², which may be wider than u needs."""
        phi, sizes = self.observable, np.array([1.0, self._size])
        return reaching(
            self.approximation,
            phi,
            lambda each: integrals(each, phi, sizes, self.rounding, is_source=True),
            self._widened,
        )


def solve_on_mesh(
    problem: Problem,
    observable: Any,
    *,
    tol: float | None = None,
    mesh: Any = None,
    degree: int | None = None,
    cut: float | None = None,
    memory_limit: float = MEMORY_LIMIT,
) -> PoissonSolution:
    dimension, is_aim = solvable(problem).dimension, tol is None
    observable, tol = problem.observable(observable), settings.checked_tol(tol, dimension)
    goal = settings.goal_for(dimension, 2, tol, degree, memory_limit, is_aim=is_aim)
    region = _region(problem, tol, cut)
    cells = None if mesh is None else domain.users_cells(mesh, problem, region, tol)
    return _solved(problem, observable, region, domain.goal_on(cells, goal, problem), cells)


def _region(problem: Problem, tol: float, cut: float | None) -> Region:
    cut = settings.checked_cut(cut, settings.usual_cut(problem.dimension, 2, tol))
    lowest, *others = landscape_of(problem).modes
    # A well adds mass²/(rate of crossing) to σ², so a light one can matter if it is deep.
    wells = [
        mode for mode in others if 2 * mass_level(mode, lowest) - mode.saddle_level < np.log(1 / tol) + 10
    ]
    return domain.region_around(problem, [lowest, *wells], cut, tol)


def _solved(
    problem: Problem, observable: Observable, region: Region, goal: Goal, cells: Cells | None = None
) -> PoissonSolution:
    tol = goal.tol

    def judge(coarse: Measure, fine: Measure, boundary_level: float) -> Verdict:
        laplacians = [Laplacian(measure, accuracy=tol * 1e-5) for measure in (coarse, fine)]
        sources = [as_source(observable, region.levels, measure) for measure in (coarse, fine)]
        # Less one of its own values, a constant gives exactly zero.
        centre = sources[0].flat[coarse.masses.argmax()]
        sources = [problem.beta * (centre - phi) for phi in sources]
        main, check = ([each.solve(source=source)] for each, source in zip(laplacians, sources, strict=True))
        return Comparison(coarse, laplacians[1], main, check, sources).verdict(
            (Solved(coarse, main), Solved(fine, check)),
            ["ρ", "u"],
            np.array([1e-300]),
            boundary_level,
            domain.input_noise(region.levels) + laplacians[0].rounding,
        )

    outcome = adapt(domain.observing(region, observable), judge, goal, cells)
    approximation = Approximation.of(
        problem, outcome.tol, outcome.region, outcome.boundary_level, *outcome.answer
    )
    return PoissonSolution(approximation, observable, float(outcome.errors[1]), outcome.rounding)
