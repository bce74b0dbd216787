"""The terms of π^N = ρ (1 + η μ_1 + η² μ_2) for any number of parameters, and the chain's law at any step."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import SAMPLE, AccuracyError
from poisson_fem.problem.language import algebra
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.polynomial.chains.draws import Aims
from poisson_fem.solvers.polynomial.cloud import STANDARD_ERRORS, Bar
from poisson_fem.solvers.polynomial.galerkin import Steps
from poisson_fem.solvers.polynomial.gibbs import Gibbs
from poisson_fem.solvers.polynomial.law import Law
from poisson_fem.solvers.polynomial.meshless import needs_mesh, no_fields
from poisson_fem.solvers.polynomial.poisson import PolynomialPoissonSolution
from poisson_fem.solvers.polynomial.spectrum import Spectrum
from poisson_fem.solvers.polynomial.terms import StretchTerms, some_draws
from poisson_fem.solvers.protocol import Expansion, Integrals
from poisson_fem.stability.limit import stability_limit
from sgld_kernels.blas import one_blas_thread

if TYPE_CHECKING:
    from poisson_fem.laws.polynomial_density import PolynomialDensity

_HEAT = 0.08  # at the step, and at twice the step, where the terms are held against the chain's law
_SHARP = np.array([2, 25])  # times tol: relative errors of c_1 and c_2 that need no higher degree


class PolynomialSettings(NamedTuple):
    order: int
    tol: float
    seed: int
    effort: float


@dataclass(frozen=True, eq=False)
class PolynomialSolution(Expansion, report="solve.polynomial_report", task="solve"):
    """μ_1 and μ_2 for one problem of any size, from `solve` or `load`. Arrays run over k = 0..order.

    Where the polynomials' own bar on a number is too wide, the first call that needs it runs chains.

    Attributes:
        error_estimate: Bounds the L¹(ρ) error of μ_k relative to `sizes[k]`.
        norms, sizes: ‖μ_k‖ in L¹(ρ) as a mean over draws, and the size to which its error is relative.
        curvatures: ρ's means of ∇²F along its principal axes.
        draws: How many draws of ρ it rests on.
        spectral_gap, spectral_gap_error: The smallest non-zero eigenvalue of −L, and its bar. They are
            refused for several wells or heavy tails.
    """

    gibbs: Gibbs
    settings: PolynomialSettings

    @property
    def problem(self) -> Problem:
        return self.gibbs.problem

    @property
    def order(self) -> int:
        return self.settings.order

    @property
    def tol(self) -> float:
        return self.settings.tol

    @property
    def draws(self) -> int:
        return self.gibbs.cloud.count

    @property
    def curvatures(self) -> Floats:
        return np.sort(self.gibbs.stiffness)

    @property
    @one_blas_thread
    def norms(self) -> Floats:
        return np.append(1.0, self._terms.norms[: self.order] if self.order else [])

    @property
    @one_blas_thread
    def error_estimate(self) -> Floats:
        return np.append(0.0, self._terms.errors[: self.order] if self.order else []) / self.sizes

    @property
    @one_blas_thread
    def spectral_gap(self) -> float:
        return self._spectrum.gap.value

    @property
    @one_blas_thread
    def spectral_gap_error(self) -> float:
        return self._spectrum.gap.error

    def mu(self, k: int) -> Callable[[Any], Floats]:
        """The term μ_k of order `k`, as a function of points (m, d).

        >>> problem = pf.Problem(["a", "b", "c", "d"], "(a**2 + b**2 + c**2 + d**2)/2", beta=1)
        >>> pf.solve(problem).mu(1)([[0, 0, 0, 0], [2, 2, 0, 0]]).round(6)  # (|x|² − 4)/4
        array([-1.,  1.])
        """
        k = self.checked_term(k, "k")

        @one_blas_thread
        def mu(points: Any) -> Floats:
            points = self.problem.points(points)
            return self._terms.at(points)[k - 1] if k else np.ones(len(points))

        return mu

    def save(self, path: str | os.PathLike) -> None:
        """Write the whole solution to `path`, with its problem, data and draws, for `load`.

        >>> pf.solve(pf.Problem(["x"], "x**2/2", beta=1), method="polynomial").save("normal.pfem")
        """
        from poisson_fem.solvers.files.storage import save  # which builds solutions

        save(self, path)

    def rho(self, points: Any) -> NoReturn:
        raise needs_mesh(self.problem, "ρ's normalizing constant", "use marginal(name) for one parameter")

    @property
    def basis(self) -> NoReturn:
        raise needs_mesh(self.problem, "a finite-element basis", "use mu(k) for values at points")

    def vector(self, k: int) -> NoReturn:
        raise needs_mesh(self.problem, "vectors in a basis", "use mu(k) for values at points")

    def export(
        self, path: str | os.PathLike, eta: float | None = None, *, order: int | None = None
    ) -> NoReturn:
        raise no_fields(self.problem)

    @one_blas_thread
    def unbiased(self, observable: Any) -> Integrals:
        phi = self.problem.observable(observable)
        value, error = self.gibbs.mean(phi)
        if not math.isfinite(value + error):
            raise AccuracyError(
                f"Draws of ρ cannot give the mean of {phi.label}: it is undefined at some, or is decided by "
                "places too rare for them to see.",
                "observable",
                ["use an observable that is wider, or grows more slowly", SAMPLE],
            )
        return Integrals(np.array([value]), np.array([error]), self.gibbs.cloud.seen(phi).spread)

    @one_blas_thread
    def integrals(self, observable: Any) -> Integrals:
        phi = self.problem.observable(observable)
        value, error, spread = self.unbiased(phi)
        if not self.order:
            return Integrals(value, error, spread)
        values, errors = self._coefficients(phi)
        values, errors = np.append(value, values), np.append(error, errors)  # type: ignore[arg-type]
        return Integrals(values[: self.order + 1], errors[: self.order + 1], spread)

    @cached_property
    def aims(self) -> Aims:
        """For each parameter's y and y²: the errors that leave its sd within tol, its mean within 2·tol."""
        return dict.fromkeys(self.gibbs.standard_moments, 1.85 * self.tol)

    @one_blas_thread
    def law(self, eta: float, phi: Observable | None = None) -> Law:
        """The chain's, with chains if the parameters' moments need them, or φ's mean."""
        law = self.stretched(eta)
        aims = self.aims if phi is None else {phi: self._aim(phi)}
        if law.meets(aims) or (phi and law.after and self.gibbs.is_exact_at_steps(phi)):
            return law
        if isinstance(sharper := self._sharpened(eta, False), Law):
            return sharper if phi is None else min(law, sharper, key=lambda each: each.bias(phi).error)
        if law.is_useful(aims):
            return law
        raise sharper

    def stretched(self, eta: float) -> Law:
        """The chain's law by the polynomials alone."""
        return self._stretched(eta)

    @one_blas_thread
    def shaped(self, eta: float) -> Law:
        """The chain's law by chains that are long enough for quantiles, which no control variate gives."""
        if isinstance(law := self._sharpened(eta, True), Law):
            return law
        raise law

    @cached_property
    def _sources(self) -> Any:
        from poisson_fem.laws.polynomial_marginals import DrawnSources  # a layer above

        return DrawnSources(self)

    @one_blas_thread
    def poisson(self, observable: Any) -> PolynomialPoissonSolution:
        """As `solve_poisson`, from these draws."""
        phi = self.problem.observable(observable)
        (mean,), errors, _ = self.unbiased(phi)
        assert errors is not None
        return PolynomialPoissonSolution.solved(
            self._spectrum, phi, Bar(float(mean), float(errors[0])), self.tol
        )

    def _scattered(self, count: int) -> tuple[Floats, Floats]:
        points = some_draws(self.gibbs, count).reshape(
            len(self.gibbs.cloud.points), -1, self.problem.dimension
        )
        return points, np.zeros(points.shape[:2])

    def _density(self, eta: float, order: int | None) -> "PolynomialDensity":
        from poisson_fem.laws.polynomial_density import PolynomialDensity  # a layer above

        return PolynomialDensity(self, eta, order)

    @cached_property
    def _coefficients(self) -> Callable[[Observable], Floats]:
        return lru_cache(64)(self._sharpest)

    def _sharpest(self, phi: Observable) -> Floats:
        """c_1 and c_2 above their errors, each from the method with the least. The cheapest come first."""
        terms, order = self._terms, self.order
        if not phi.support or self.gibbs.is_exact(phi):
            return terms.coefficients(phi)
        best = np.array([[0, 0], [math.inf, math.inf]])
        if not self.problem.is_noisy:
            best = _sharper(best, np.column_stack([terms.first_coefficient(phi), best[:, 1]]))
        fits = self._steps.coefficients(phi)
        while not (best[1] <= self.tol * _SHARP * abs(best[0]))[:order].all():
            if (fit := next(fits, None)) is None:
                break
            best = _sharper(best, fit)
        # What the stretch misses at η and 2η is e_1 η + e_2 η², if it is measured closely enough to help.
        eta = min(_HEAT / terms.rate, stability_limit(self.problem).eta / 5)
        weights = np.array([[4, -1], [-2, 1]]) / [[2 * eta], [2 * eta**2]]
        if (best[1] <= abs(weights).sum(axis=1) * self._aim(phi))[:order].all():
            return best
        try:
            # Too few of the stretch's points cross a jump for a series, so there all of the bias is missed.
            missed = Law.bias if phi.jumps else Law.missed
            misses, errors = np.array([missed(self.law(k * eta, phi), phi) for k in (1, 2)]).T
        except AccuracyError:
            if np.isfinite(best[1, :order]).all():
                return best
            raise
        changes = weights @ misses
        doubts = abs(weights) @ errors + [abs(changes[1]) * eta, abs(changes) @ [terms.rate, 1]]
        # A change within one standard error would only add noise, and goes to the bar instead.
        taken = np.where(STANDARD_ERRORS * abs(changes) > abs(weights) @ errors, changes, 0)
        stretched = 0.0 if phi.jumps else terms.coefficients(phi)
        best = _sharper(best, stretched + np.array([taken, doubts + abs(changes - taken)]))
        if not np.isfinite(best[1, :order]).all():
            raise AccuracyError(
                f"The chains cannot give the coefficients of {phi.label}.", "observable", [SAMPLE]
            )
        return best

    def _aim(self, phi: Observable) -> float:
        return max(2.5 * self.tol * self.unbiased(phi).spread, 2 * self.gibbs.mean(phi).error)

    @cached_property
    def _steps(self) -> Steps:
        return Steps(self.gibbs, self.settings.effort)

    @cached_property
    def _spectrum(self) -> Spectrum:
        return Spectrum(self.gibbs)

    @cached_property
    def _terms(self) -> StretchTerms:
        return StretchTerms.solved(self.gibbs)

    @cached_property
    def _stretched(self) -> Callable[[float], Law]:
        return lru_cache(8)(lambda eta: Law.stretched(self.gibbs, eta))

    @cached_property
    def _sharpened(self) -> Callable[[float, bool], Law | AccuracyError]:
        @lru_cache(4)
        def sharpened(eta: float, with_shapes: bool) -> Law | AccuracyError:
            firsts = self.gibbs.standard_moments[: self.problem.dimension] if with_shapes else []
            # No quadratic takes the last 0.25 off the scatter of sin y, so this asks for (1.3/tol)² draws.
            waves = [Observable(y.label, algebra.call("sin", y.root), y.parameters) for y in firsts]
            aims = {**self.aims, **dict.fromkeys(waves, self.tol)}
            seed = np.random.default_rng([self.settings.seed, *eta.as_integer_ratio()]).integers(2**62)
            try:
                return self.stretched(eta).sharpened(
                    lambda _: aims, int(seed), self.settings.effort, 1.0 if with_shapes else 0.35
                )
            except AccuracyError as refusal:
                return refusal

        return sharpened


def _sharper(old: Floats, new: Floats) -> Floats:
    return np.where(new[1] < old[1], new, old)
