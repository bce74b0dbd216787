"""What the laws and the studies know of a solver. A new one subclasses `Solver` and `Expansion`.

An expansion holds the terms of π^N = ρ (1 + η μ_1 + … + η^N μ_N). Its solver also answers for the diffusion
itself: how fast it relaxes, and the Poisson equation L u = φ − ρ(φ). `choice.solver_for` picks the solver.
Distances between densities, and the moment equations of high degree, need a tabulated expansion.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.distribution import WithMarginals
from poisson_fem.errors import ADAPT, AccuracyError, InputError, setting
from poisson_fem.landscape.potential import Frame, Potential
from poisson_fem.options import MEMORY_LIMIT
from poisson_fem.problem.arguments import positive, whole
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.result import Result
from poisson_fem.solvers import growth
from poisson_fem.solvers.smoothing import SmoothingShift, smoothing_shift

if TYPE_CHECKING:
    from poisson_fem.laws.density import Density


class Integrals(NamedTuple):
    """∫ φ μ_k dρ for each k, their absolute bars, and φ's mean absolute deviation under ρ."""

    values: Floats
    errors: Floats | None
    spread: float

    def required_errors(self) -> Floats:
        if self.errors is None:
            raise InputError("A solve that does not adapt has no error estimate.", "adapt", [ADAPT])
        return self.errors


class Quadrature(NamedTuple):
    """A rule for ρ. Its `points` (m, d) are in `frame`, where `potential` is βF = `minimum` + `levels`.

    `masses` sum to 1, and `terms` (functions, m) holds the constant 1 and then the solved functions.
    `outer_masses` integrate a function to more than what the rule leaves out of it in the tails.
    """

    frame: Frame
    potential: Potential
    minimum: float
    points: Floats
    levels: Floats
    masses: Floats
    outer_masses: Floats
    terms: Floats

    def spread_like(self, factor: Floats | float, count: int = 512) -> Integers:
        """The places of points that have the density ρ·factor."""
        shares = np.cumsum(self.masses * factor)
        return np.searchsorted(shares, shares[-1] * (np.arange(count) + 0.5) / count)


class Expansion(WithMarginals, Result, ABC):
    """μ_1..μ_N for one problem. Arrays indexed by k run over k = 0..order. A subclass names its report."""

    if TYPE_CHECKING:  # a subclass may have them as fields

        @property
        def curvatures(self) -> Floats:
            """The eigenvalues of ρ's mean of ∇²F."""

        @property
        def error_estimate(self) -> Floats | None:
            """Bounds the L¹(ρ) error of μ_k relative to `sizes[k]`."""

    @property
    @abstractmethod
    def problem(self) -> Problem: ...

    @property
    @abstractmethod
    def order(self) -> int: ...

    @property
    @abstractmethod
    def tol(self) -> float: ...

    @abstractmethod
    def integrals(self, observable: Any) -> Integrals:
        """It is asked often for the same φ, and refuses one whose integrals it cannot vouch for."""

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not key.startswith("_")}

    @property
    @abstractmethod
    def norms(self) -> Floats:
        """‖μ_k‖ in L¹(ρ)."""

    @property
    def sizes(self) -> Floats:
        """max(‖μ_k‖, (λ/4)^k), to which `tol` is relative. λ is ρ's mean of ΔF/d."""
        return np.maximum(self.norms, (self.curvatures.mean() / 4) ** np.arange(self.order + 1))

    @cached_property
    def smoothing(self) -> SmoothingShift | None:
        """How far the problem's `smoothing` has moved ρ, if it has that key."""
        return (
            smoothing_shift(self.problem, self._scattered, self._has_variance)
            if self.problem.smoothing
            else None
        )

    def _scattered(self, count: int) -> tuple[Floats, Floats]:
        """About so many random points (groups, m, d) in independent groups, and their log masses under ρ."""
        raise AccuracyError("This solver cannot say how far the smoothing moved ρ.", "smoothing")

    def _has_variance(self, index: int) -> bool:
        """Whether a parameter's is within the solver's reach."""
        return True

    def unbiased(self, observable: Any) -> Integrals:
        """As `integrals`, but at least for k = 0 alone, which may cost far less."""
        return self.integrals(observable)

    def density(self, eta: float, order: int | None = None) -> Any:
        """The chain's law at the step `eta`, with all the terms or those up to `order`.

        On a mesh it is a `Density`, and otherwise a `PolynomialDensity`. An unstable step is refused.

        >>> solution = pf.solve(pf.Problem(["x"], "x**2/2", beta=1))
        >>> round(solution.density(eta=0.2, order=1).expect("x**2"), 6)
        1.1
        """
        return self._density(
            positive(eta, "eta"), None if order is None else self.checked_term(order, "order")
        )

    @abstractmethod
    def _density(self, eta: float, order: int | None) -> Any: ...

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
        return self.integrals(observable).required_errors().copy()

    def checked_term(self, k: Any, field: str) -> int:
        k = whole(k, field, 0)
        if k > self.order:
            raise InputError(
                f"This solution has terms up to order {self.order}, not {k}.",
                field,
                [setting("solve with {}", order=k)],
            )
        return k


class TabulatedExpansion(Expansion):
    """One that has ρ and the μ_k at every point, closely enough to integrate them in any way."""

    rounding: Floats
    """The share of `error_estimate` that no finer solve removes."""

    @abstractmethod
    def quadrature(self, *, finer: bool = False) -> Quadrature:
        """With the μ_k on it. The `finer` one is from a second solve, and their difference shows errors."""

    @abstractmethod
    def at(self, points: Floats, order: int) -> tuple[Floats, Floats]:
        """ρ, and μ_0..μ_order, at the chain's points. They are zero where ρ is too small to solve for."""

    @abstractmethod
    def tabulated(self, refinement: int | None) -> tuple[Floats, Floats, Floats, Floats]:
        """The chain's points, their volumes, ρ and the μ_k. Each refinement doubles the points per axis.

        With None, there are enough of them to integrate a function with kinks to a few percent.
        """

    def fresh(self) -> Self:
        """The same terms, with answers whose last digits do not depend on what was asked before."""
        return self

    @cached_property
    def norms(self) -> Floats:
        rule = self.quadrature()
        return np.append(1.0, abs(rule.terms[1:]) @ rule.masses)

    tail_curvatures = cached_property(growth.tail_curvatures)
    ripple_rate = cached_property(growth.ripple_rate)

    def _density(self, eta: float, order: int | None) -> "Density":
        from poisson_fem.laws.density import Density  # a layer above

        return Density(self, eta, self.order if order is None else order)


class PoissonEquation(Protocol):
    """u with L u = φ − ρ(φ) and ∫ u dρ = 0. Its derivatives are at the quadrature's points, in its frame."""

    @property
    def problem(self) -> Problem: ...

    @property
    def observable(self) -> Observable: ...

    @property
    def mean(self) -> float: ...

    @property
    def asymptotic_variance(self) -> float: ...

    def quadrature(self) -> Quadrature: ...

    def slopes(self) -> Floats:
        """∇u, of shape (m, d)."""

    def hessians(self, places: Integers) -> Floats:
        """∇²u at some of the points."""


class Solver(ABC):
    """For one problem, with its limits there: `most_order` is the highest order that it takes."""

    method: ClassVar[str]
    most_parameters: ClassVar[int]
    most_order: int

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @abstractmethod
    def solve(self, order: int, *, tol: float | None = None) -> Expansion: ...

    @abstractmethod
    def relaxation_rate(self) -> float:
        """The diffusion's slowest rate where ρ has mass: to about 1% on a mesh. It sets a burn-in."""

    def spectral_gap(self) -> float:
        """The smallest non-zero eigenvalue of −L, which a region with no mass can set."""
        raise AccuracyError("This solver does not find the spectral gap.")

    def spectral_gap_error(self) -> float:
        """Its bar."""
        raise AccuracyError("This solver gives the spectral gap no bar.")

    @abstractmethod
    def checked_order(self, order: Any) -> int:
        """A user's order, if it is within `most_order`."""

    @abstractmethod
    def checked_tol(self, tol: Any) -> float:
        """A user's `tol`, or the default for None."""


class TabulatingSolver(Solver):
    """One whose expansions are tabulated.

    Attributes:
        high_order: The highest that is cheap enough to ask for unbidden, where more terms tighten a bound.
        usual_order: The one for a picture of the series, or a map that rests on it.
        usual_solves: How many problems of this kind a study may solve by default.
    """

    high_order: int
    usual_order: int
    usual_solves: int

    @abstractmethod
    def solve(
        self,
        order: int,
        *,
        tol: float | None = None,
        cut: float | None = None,
        memory_limit: float = MEMORY_LIMIT,
    ) -> TabulatedExpansion: ...

    @abstractmethod
    def poisson(self, observable: Observable, tol: float) -> PoissonEquation: ...

    def look_ahead(self, order: int) -> int:
        """The order of a rough solve that shows what a series of this order leaves out."""
        return min(max(order + 1, 2), self.high_order)
