"""The terms of π^N = ρ (1 + η μ_1 + … + η^N μ_N) for one problem."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.fem.elements.space import Space
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.problem.arguments import whole
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.mesh import growth
from poisson_fem.solvers.mesh.approximation import Approximation
from poisson_fem.solvers.mesh.integrals import Integrals, integrals
from poisson_fem.solvers.mesh.points import LAYER, PointValues
from poisson_fem.solvers.poisson.gap import spectral_gap


@dataclass(frozen=True, eq=False)
class Solution:
    """μ_1..μ_N for one problem, from `solve` or `load`. Arrays indexed by k run over k = 0..order.

    Attributes:
        error_estimate: Bounds the L¹(ρ) error of μ_k relative to `sizes[k]`. It is None with `adapt=False`.
        norms, sizes: ‖μ_k‖ in L¹(ρ), and the size to which `tol` is relative.
        spectral_gap: The smallest non-zero eigenvalue of −L. It takes a solve of its own, on first use.
        curvatures: The eigenvalues of ρ's mean of ∇²F.
        basis: The space as a scikit-fem `Basis`, in which `vector(k)` gives the coefficients of μ_k.
        history: The unknowns and the largest error of each round of refinement.
    """

    approximation: Approximation
    curvatures: Floats
    error_estimate: Floats | None
    rounding: Floats
    history: tuple[tuple[int, float], ...]

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not key.startswith("_")}

    @property
    def problem(self) -> Problem:
        return self.approximation.problem

    @property
    def order(self) -> int:
        return len(self.approximation.main.fields)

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
    def norms(self) -> Floats:
        """‖μ_k‖ in L¹(ρ)."""
        measure, fields = self.approximation.main
        return np.array([1.0, *(measure.mean(abs(field.values)) for field in fields)])

    @property
    def sizes(self) -> Floats:
        """max(‖μ_k‖, (λ/4)^k), to which `tol` is relative. λ is ρ's mean of ΔF/d."""
        return np.maximum(self.norms, (self.curvatures.mean() / 4) ** np.arange(self.order + 1))

    @cached_property
    def tail_curvatures(self) -> Floats:
        return growth.tail_curvatures(self.approximation, self.sizes[-1])

    @cached_property
    def ripple_rate(self) -> float:
        return growth.ripple_rate(self.approximation)

    @property
    def spectral_gap(self) -> float:
        """The smallest non-zero eigenvalue of −L. It takes a solve of its own, on first use."""
        return spectral_gap(self.problem)

    @cached_property
    def basis(self) -> Any:
        """The space as a scikit-fem `Basis`, on the mesh in the user's coordinates."""
        cells = self.approximation.cells
        return Space(
            Cells(self.approximation.frame.to_user(cells.vertices), cells.corners), self.degree
        ).basis()

    def vector(self, k: int) -> Floats:
        """The coefficients of μ_k in `basis`."""
        k = self.checked_term(k, "k")
        return self.approximation.main.fields[k - 1].vector() if k else np.ones(self.unknowns)

    def rho(self, points: Any) -> Floats:
        """The Gibbs density at `points` (m, d), or (m,) on a line.

        >>> pf.solve(pf.Problem(["x"], "x**2/2", beta=1)).rho([0.0, 1.0]).round(4)
        array([0.3989, 0.242 ])
        """
        approximation = self.approximation
        local = approximation.frame.to_local(self.problem.points(points))
        return approximation.rho(approximation.levels(local, strict=False))

    def mu(self, k: int) -> Callable[..., Floats]:
        """The term μ_k of order `k`, as a function of points (m, d).

        For points beyond the domain it solves again on a larger one, and refuses those that are still
        too far. With `outside=` it gives such points that value instead.

        >>> pf.solve(pf.Problem(["x"], "x**2/2", beta=1)).mu(1)([0.0, 3.0]).round(6)  # (x² − 1)/4
        array([-0.25,  2.  ])
        """
        from poisson_fem.solvers.mesh.solve import widened  # which builds Solutions

        k = self.checked_term(k, "k")
        # On a line μ_k' = J_k, wherever the domain ends.
        layer = LAYER if self.problem.dimension > 1 else -np.inf
        at = PointValues(self.approximation, k - 1, f"μ_{k}", self.sizes[k], layer, partial(widened, self))

        def mu(points: Any, outside: float | None = None) -> Floats:
            points = self.problem.points(points)
            return at(points, outside) if k else np.ones(len(points))

        return mu

    def coefficients(self, observable: Any) -> Floats:
        """∫ φ μ_k dρ for k = 0..order: the coefficients in η of the chain's mean of the `observable` φ.

        >>> pf.solve(pf.Problem(["x"], "x**2/2", beta=1)).coefficients(lambda x: x[0] ** 4).round(6)
        array([3.  , 3.  , 2.25])
        """
        return self.integrals(observable).values.copy()

    def coefficient_errors(self, observable: Any) -> Floats:
        """Absolute bars of the `observable`'s coefficients, for discretization, truncation and rounding.

        >>> pf.solve(pf.Problem(["x"], "x**2/2", beta=1)).coefficient_errors("x**2") < 1e-6
        array([ True,  True,  True])
        """
        errors = self.integrals(observable).errors
        if errors is None:
            raise InputError(
                "A solve with adapt=False has no error estimate. Solve with adapt=True.", "adapt"
            )
        return errors.copy()

    def integrals(self, observable: Any) -> Integrals:
        from poisson_fem.solvers.mesh.solve import turned  # which builds Solutions

        observable = self.problem.observable(observable)
        if observable not in self._integrals:
            self._integrals[observable] = integrals(
                self.approximation, observable, self.sizes, self.rounding, partial(turned, self)
            )
        return self._integrals[observable]

    def checked_term(self, k: Any, field: str) -> int:
        k = whole(k, field, 0)
        if k > self.order:
            raise InputError(
                f"This solution has terms up to order {self.order}, not {k}. Solve with order={k}.", field
            )
        return k

    @cached_property
    def _integrals(self) -> dict[Observable, Integrals]:
        return {}
