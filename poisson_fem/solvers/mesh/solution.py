"""The terms of π^N = ρ (1 + η μ_1 + … + η^N μ_N) for one problem."""

import os
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError
from poisson_fem.problem.observable import Observable
from poisson_fem.solvers.mesh.approximation import Approximation, OnMesh
from poisson_fem.solvers.mesh.integrals import integrals
from poisson_fem.solvers.mesh.points import LAYER, PointValues
from poisson_fem.solvers.mesh.widening import reaching, remembering
from poisson_fem.solvers.poisson.gap import spectral_gap, spectral_gap_error
from poisson_fem.solvers.protocol import Integrals, Quadrature, TabulatedExpansion

_KINK_REFINEMENT = {1: 5, 2: 1, 3: 0}


@dataclass(frozen=True, eq=False)
class Solution(OnMesh, TabulatedExpansion, report="solve.report", task="solve"):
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

    @property
    def order(self) -> int:
        return len(self.approximation.main.fields)

    def quadrature(self, *, finer: bool = False) -> Quadrature:
        return self.approximation.quadrature(finer=finer)

    def at(self, points: Floats, order: int) -> tuple[Floats, Floats]:
        return self.approximation.at(points, slice(order))[:2]

    def tabulated(self, refinement: int | None) -> tuple[Floats, Floats, Floats, Floats]:
        halvings = _KINK_REFINEMENT[self.problem.dimension] if refinement is None else refinement
        return self.approximation.tabulated(2**halvings)

    def _scattered(self, count: int) -> tuple[Floats, Floats]:
        return self.approximation.scattered(count)

    def _has_variance(self, index: int) -> bool:
        try:
            self.integrals(self.problem.parameter_space.observables()[index].standardized(0.0, 1.0)[1])
        except AccuracyError:
            return False
        return True

    def fresh(self) -> Self:
        # A copy forgets its interpolants.
        return replace(self, approximation=copy(self.approximation))

    @property
    def spectral_gap(self) -> float:
        """The smallest non-zero eigenvalue of −L. It takes a solve of its own, on first use."""
        return spectral_gap(self.problem)

    @property
    def spectral_gap_error(self) -> float:
        """Its bar: the fixed tolerance to which it is found."""
        return spectral_gap_error(self.problem)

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

        def unconstrained(points: Floats) -> Floats:
            return approximation.rho(approximation.levels(approximation.frame.to_local(points), strict=False))

        return self.problem.parameter_space.density_at(points, unconstrained)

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
            return self.problem.parameter_space.values_at(
                points, lambda inside: at(inside, outside) if k else np.ones(len(inside)), outside
            )

        return mu

    def save(self, path: str | os.PathLike) -> None:
        """Write the whole solution to `path`, with its problem and data, for `load`.

        >>> pf.solve(pf.Problem(["x"], "x**2/2", beta=1)).save("normal.pfem")
        """
        from poisson_fem.solvers.files.storage import save  # which builds Solutions

        save(self, path)

    def export(self, path: str | os.PathLike, eta: float | None = None, *, order: int | None = None) -> None:
        """Write ρ, each μ_k and, given `eta`, π^N to `path`: .vtu or .vtk for ParaView, or .msh for Gmsh.

        N is `order`, and by default the solution's.

        >>> pf.solve(pf.Problem(["x"], "x**2/2", beta=1)).export("fields.vtu", eta=0.1)
        """
        from poisson_fem.solvers.files.export import export

        export(self, path, None if eta is None else self.density(eta, order), order)

    def integrals(self, observable: Any) -> Integrals:
        return self._integrals(self.problem.observable(observable))

    @cached_property
    def _integrals(self) -> Callable[[Observable], Integrals]:
        from poisson_fem.solvers.mesh.solve import turned, widened  # which builds Solutions

        wider = remembering(partial(widened, self), 2)

        def of(phi: Observable) -> Integrals:
            return reaching(
                self.approximation,
                phi,
                lambda each: integrals(each, phi, lambda: self.sizes, self.rounding, partial(turned, each)),
                wider,
            )[1]

        return remembering(of, None)
