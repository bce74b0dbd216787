"""The Poisson equation L u = φ − ρ(φ) for any observable, and what it says of time averages.

The mean of φ over a time T = η·steps has the variance σ²/T, with σ² = −2 ∫ u (φ − ρ(φ)) dρ.
"""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import EPSILON, Floats, Integers
from poisson_fem.errors import AccuracyError, InputError, blaming, setting
from poisson_fem.fem.adaptivity import adapt as adaptivity
from poisson_fem.fem.adaptivity.adapt import MOST_RELIEF, Goal, require_memory
from poisson_fem.fem.adaptivity.estimate import SAFETY, CoarseAndFine, Verdict
from poisson_fem.fem.adaptivity.grid import first_grid, narrowed
from poisson_fem.fem.adaptivity.region import Region
from poisson_fem.fem.elements.measure import Measure
from poisson_fem.fem.elements.space import Field, Space
from poisson_fem.fem.linear.laplacian import Laplacian
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.options import MEMORY_LIMIT
from poisson_fem.problem import arguments
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.result import Result
from poisson_fem.solvers.mesh import domain, settings
from poisson_fem.solvers.mesh.approximation import Approximation, OnMesh, Solved
from poisson_fem.solvers.mesh.integrals import as_source, integrals
from poisson_fem.solvers.mesh.norms import NORMS, exact_jet, norms_of
from poisson_fem.solvers.mesh.points import LAYER, PointValues
from poisson_fem.solvers.mesh.widening import reaching
from poisson_fem.solvers.poisson.samples import ValuesAndSlopes, sampled
from poisson_fem.solvers.protocol import Integrals, Quadrature
from poisson_fem.solvers.wells import mass_level, solvable
from sgld_kernels.blas import one_blas_thread

_NEAR = 10.0  # above a cell's lowest level, where the two solves' largest difference is taken


@dataclass(frozen=True, eq=False)
class PoissonSolution(OnMesh, Result, report="poisson.report", task="poisson"):
    """u with L u = φ − ρ(φ) and ∫ u dρ = 0. Call it at points (m, d) for its values.

    With `adapt=False` it has no bars: those that are numbers are None, and those at points are NaN.

    Attributes:
        mean, mean_error: ρ(φ), and its bar.
        asymptotic_variance, asymptotic_variance_error: σ² of the diffusion, and its bar. The mean of φ over a
            time T has the variance σ²/T.
        error_estimate: A bound on the relative error of u in L¹(ρ).
        basis: The space as a scikit-fem `Basis`, in which `vector()` gives the coefficients of u.
    """

    approximation: Approximation
    observable: Observable
    error_estimate: float | None
    rounding: Floats

    @property
    def is_centred(self) -> bool:
        return True

    def __call__(self, points: Any, outside: float | None = None) -> Floats:
        """u at `points` (m, d). Beyond the domain, and for `outside`, see `Solution.mu`.

        >>> pf.solve_poisson(pf.Problem(["x"], "x**2/2", beta=1), "x")([1.0, 2.0]).round(6)
        array([-1., -2.])
        """
        return self._at(points, outside, "values")

    def error(self, points: Any, outside: float | None = None) -> Floats:
        """The bar of u at each of the `points`, which are taken with `outside` as for the values.

        >>> bool(pf.solve_poisson(pf.Problem(["x"], "x**2/2", beta=1), "x").error([1.0]) < 1e-6)
        True
        """
        return self._at(points, outside, "errors")

    def gradient(self, points: Any, outside: float | None = None) -> Floats:
        """∇u, of shape (m, d), at `points`, which are taken with `outside` as for the values.

        >>> pf.solve_poisson(pf.Problem(["x"], "x**2/2", beta=1), "x**2").gradient([1.0, 2.0]).round(6)
        array([[-1.],
               [-2.]])
        """
        return self._at(points, outside, "slopes")

    def gradient_error(self, points: Any, outside: float | None = None) -> Floats:
        """The bar of each entry of `gradient`, for the same `points` and `outside`. `tol` does not hold it.

        >>> pf.solve_poisson(pf.Problem(["x"], "x**2/2", beta=1), "x").gradient_error([1.0]).shape
        (1, 1)
        """
        return self._at(points, outside, "slope_errors")

    def _at(self, raw: Any, outside: float | None, part: str) -> Floats:
        space, with_slopes = self.problem.parameter_space, part.startswith("slope")
        if outside is None:
            points = space.points(raw)
        else:
            points = space.unconstrain(arguments.points(raw, space.dimension, "points"))
        inside = np.isfinite(points.sum(axis=1))
        some = self.samples(points[inside], outside, with_slopes=with_slopes)
        if with_slopes:
            some = some.on_own_scale(space.slopes(points[inside]))
        found = ValuesAndSlopes.unknown(points, with_slopes).filled(inside, some)
        result = getattr(found, part)
        is_unknown = np.isnan(found.slopes[:, 0] if with_slopes else found.values)
        if outside is not None:
            result[is_unknown] = outside
        elif is_unknown.any():
            raise InputError(
                f"u has its given value at {space.describe(points[is_unknown][0], 6)}, but the solve does "
                "not resolve its gradient there, which may be infinite.",
                "points",
                ["ask for a point just inside", setting("pass {} to skip such points", outside=np.nan)],
            )
        return result

    def samples(self, points: Floats, outside: float | None, *, with_slopes: bool = False) -> ValuesAndSlopes:
        # At the chain's coordinates. With `outside`, it is NaN where u is not known.
        # Unlike a flux, a source beyond the boundary counts on a line too.
        layer = max(LAYER, MOST_RELIEF - np.log(self.tol))
        at = PointValues(self.approximation, 0, "u", self._size, layer, self._widened)
        found = ValuesAndSlopes.unknown(points, with_slopes)
        for approximation, served in at.sources(points, outside):
            local = approximation.frame.to_local(points[served])
            values, errors, slopes, slope_errors = sampled(approximation, local, with_slopes, _NEAR, SAFETY)
            # The boundary bends both solves alike, and the mean that was taken out has its own error.
            bent = SAFETY * np.exp(approximation.levels(local) + MOST_RELIEF - approximation.boundary_level)
            share = bent + self.rounding[1]
            errors += share * (abs(values) + self._size) + (self.error_estimate or 0.0) * self._size
            if with_slopes:
                slope_errors += share[:, None] * (abs(slopes).max(axis=1, keepdims=True) + self._slope_size)
            found.filled(served, ValuesAndSlopes(values, errors, slopes, slope_errors))
        return found

    def shown(self, points: Floats, *, with_slopes: bool = False) -> ValuesAndSlopes:
        # The same for a picture, which needs no digits of a value far below the largest.
        return self.samples(points, np.nan, with_slopes=with_slopes)

    def vector(self) -> Floats:
        """The coefficients of u in `basis`.

        >>> u = pf.solve_poisson(pf.Problem(["x"], "x**2/2", beta=1), "x")
        >>> len(u.vector()) == u.unknowns
        True
        """
        return self.approximation.main.fields[0].vector()

    def errors(self, exact: Any) -> dict[str, float]:
        """The errors against an `exact` formula or function in "L1", "L2" and "H1", weighted by ρ.

        They are relative to the same norms of `exact`, and absolute where such a norm is zero. If u is
        centred, so is `exact`.

        >>> bool(pf.solve_poisson(pf.Problem(["x"], "x**2/2", beta=1), "x").errors("-x")["L2"] < 1e-9)
        True
        """
        with blaming("exact"):
            values, gradient = exact_jet(self.problem.observable(exact), self.approximation)
        measure, (field,) = self.approximation.main
        values = values - measure.mean(values) * self.is_centred
        errors = norms_of(measure.masses, field.values - values, field.gradient() - gradient)
        sizes = norms_of(measure.masses, values, gradient)
        return {norm: float(e / (size or 1)) for norm, e, size in zip(NORMS, errors, sizes, strict=True)}

    def save(self, path: str | os.PathLike) -> None:
        """Write the whole solution to `path`, with its problem and data, for `load`.

        >>> pf.solve_poisson(pf.Problem(["x"], "x**2/2", beta=1), "x").save("u.pfem")
        """
        from poisson_fem.solvers.files.storage import save  # which builds solutions

        save(self, path)

    def export(self, path: str | os.PathLike) -> None:
        """Write u, its gradient and bar, and ρ to `path`: .vtu or .vtk for ParaView, or .msh for Gmsh.

        >>> pf.solve_poisson(pf.Problem(["x"], "x**2/2", beta=1), "x").export("u.vtu")
        """
        from poisson_fem.solvers.files.poisson_export import export

        export(self, path)

    @property
    def mean(self) -> float:
        """ρ(φ)."""
        return float(self._reached[1].values[0])

    @property
    def mean_error(self) -> float | None:
        errors = self._reached[1].errors
        return None if errors is None else float(errors[0])

    @property
    def asymptotic_variance(self) -> float:
        """σ² of the diffusion, per unit of time. The chain's differs from it by O(η)."""
        return float(0.0 - 2 * self._reached[1].values[1])  # and never −0

    @property
    def asymptotic_variance_error(self) -> float | None:
        errors = self._reached[1].errors
        return None if errors is None else float(2 * errors[1])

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
        region, goal = (
            region_for(problem, tol, cut),
            settings.goal_for(problem.dimension, 2, tol, is_aim=True),
        )
        return _solved(problem, self.observable, replace(region, gentle_level=region.cut), goal).approximation

    @cached_property
    def _size(self) -> float:
        measure, (field,) = self.approximation.main
        return measure.mean(abs(field.values))

    @cached_property
    def _slope_size(self) -> float:
        measure, (field,) = self.approximation.main
        slopes = np.tensordot(self.approximation.frame.dual, field.gradient(), 1)
        return measure.mean(abs(slopes).max(axis=0))

    @cached_property
    def _reached(self) -> tuple[Approximation, Integrals]:
        """On a domain that holds σ², which may be wider than u needs."""
        phi, sizes = self.observable, np.array([1.0, self._size])
        return reaching(
            self.approximation,
            phi,
            lambda each: integrals(each, phi, lambda: sizes, self.rounding, is_source=True),
            self._widened,
        )


def solve_on_mesh(
    problem: Problem,
    observable: Any,
    *,
    tol: float | None = None,
    mesh: Any = None,
    degree: int | None = None,
    adapt: bool = True,
    cut: float | None = None,
    memory_limit: float = MEMORY_LIMIT,
) -> PoissonSolution:
    dimension, is_aim = solvable(problem).dimension, tol is None
    observable, tol = problem.observable(observable), settings.checked_tol(tol, dimension)
    goal = settings.goal_for(dimension, 2, tol, degree, memory_limit, is_aim=is_aim)
    region = region_for(problem, tol, cut)
    cells = None if mesh is None else domain.users_cells(mesh, problem, region, tol)
    if adapt:
        return _solved(problem, observable, region, domain.goal_on(cells, goal, problem), cells)
    region = region if cells else narrowed(region)
    space = Space(cells or first_grid(region), goal.degree)
    require_memory(space, goal, [])
    return PoissonSolution(solved_on(space, problem, observable, region, tol), observable, None, np.zeros(2))


@one_blas_thread
def solved_on(
    space: Space, problem: Problem, observable: Observable, region: Region, tol: float
) -> Approximation:
    """One solve on exactly this space, which is in the region's local coordinates."""
    measure = Measure(space, region.levels(space.points))
    phi = as_source(observable, region.levels, measure)
    field = Laplacian(measure).solve(source=problem.beta * (phi.flat[measure.masses.argmax()] - phi))
    return Approximation.of(problem, tol, region, np.inf, Solved(measure, [field]), None)


def region_for(problem: Problem, tol: float, cut: float | None) -> Region:
    cut = settings.checked_cut(cut, settings.usual_cut(problem.dimension, 2, tol))
    lowest, *others = landscape_of(problem).modes
    # A well adds mass²/(rate of crossing) to σ², so a light one can matter if it is deep.
    wells = [
        mode for mode in others if 2 * mass_level(mode, lowest) - mode.saddle_level < np.log(1 / tol) + 10
    ]
    discounts = [2 * mass_level(mode, lowest) - mode.saddle_level - 5 for mode in wells]
    return domain.region_around(problem, [lowest, *wells], cut, tol, discounts=[0, *discounts])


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
        verdict = CoarseAndFine(coarse, laplacians[1], main, check, sources).verdict(
            (Solved(coarse, main), Solved(fine, check)),
            ["ρ", "u"],
            np.array([1e-300]),
            boundary_level,
            domain.input_noise(region.levels) + laplacians[0].rounding,
        )
        if len(region.wells) > 1 and verdict.discretization.max() > tol:
            _require_imbalance(laplacians[1], sources[1], check[0], observable, tol)
        return verdict

    outcome = adaptivity.adapt(domain.observing(region, observable), judge, goal, cells)
    approximation = Approximation.of(
        problem, outcome.tol, outcome.region, outcome.boundary_level, *outcome.answer
    )
    return PoissonSolution(approximation, observable, float(outcome.errors[1]), outcome.rounding)


def _require_imbalance(laplacian: Laplacian, source: Floats, u: Field, phi: Observable, tol: float) -> None:
    """u differs between two wells by the difference of φ's means in them, times the time to cross."""
    measure = laplacian.measure
    worst = laplacian.solve(source=EPSILON * abs(source) * np.sign(u.values))
    if measure.mean(abs(worst.values)) > min(100 * tol, 0.1) * measure.mean(abs(u.values)):
        raise AccuracyError(
            f"{phi.label} has the same mean in wells between which the diffusion hardly ever crosses, to "
            "within rounding. So the last digits of the loss decide u and σ², and no mesh can help.",
            "beta",
            ["lower beta", "confine the loss to one well"],
        )
