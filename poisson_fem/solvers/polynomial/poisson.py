"""The Poisson equation L u = φ − ρ(φ) in any dimension, with its asymptotic variance between two bounds.

For any v ≈ −u, with the residual r = φ − ρ(φ) + Lv,

    J ≤ σ²/2 ≤ J + ‖r‖²/gap,        J = ρ(|∇v|²)/β + 2ρ(r v),        ‖u + v‖ ≤ ‖r‖/gap.

The first v is the quadratic that is exact if ρ is Gaussian and φ is quadratic. Least squares on r then add
powers of φ's own direction, products of the softest axes, and products of the two.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from poisson_fem.arrays import EPSILON, Floats
from poisson_fem.errors import ROUNDER, SAMPLE, AccuracyError
from poisson_fem.problem.arguments import positive
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import report
from poisson_fem.result import Result
from poisson_fem.solvers.polynomial.cloud import Bar, quadratic_controls, regressed
from poisson_fem.solvers.polynomial.equations import Stationarity
from poisson_fem.solvers.polynomial.law import stretch_at
from poisson_fem.solvers.polynomial.spectrum import Spectrum
from poisson_fem.solvers.polynomial.trial import Product, Trial, left_out
from poisson_fem.stability.limit import require_stable
from sgld_kernels.blas import one_blas_thread

# On the softest axes, and in φ's own direction. That comes first alone, free of the soft axes' noise.
_DEGREES = ((0, 4), (0, 9), (1, 4), (3, 6), (5, 10))


class Polynomial(NamedTuple):
    """v = slope·y + yᵀ·bend·y/2, and a weighted sum of products."""

    slope: Floats
    bend: Floats
    products: list[Product]
    weights: Floats

    def values(self, at: Trial) -> Floats:
        quadratic = (at.local * (self.slope + at.local @ self.bend / 2)).sum(axis=1)
        return quadratic + self.weights @ at.values(self.products)

    def slopes(self, at: Trial) -> Floats:
        return self.slope + at.local @ self.bend + at.slopes(self.products, self.weights)

    def decays(self, at: Trial) -> Floats:
        """−L v."""
        drift = (at.drifts * (self.slope + at.local @ self.bend)).sum(axis=1)
        return drift - at.equations.rates @ np.diag(self.bend) + self.weights @ at.decays(self.products)


class FittedSolution(NamedTuple):
    """v and its mean, J with its error from the draws, ‖r‖²/gap, and the relative bound on ‖u + v‖."""

    v: Polynomial
    centre: float
    energy: Bar
    excess: float
    error: float


@dataclass(frozen=True, eq=False)
class PolynomialPoissonSolution(Result, report="solve.poisson_report:polynomial"):
    """u with L u = φ − ρ(φ) and ∫ u dρ = 0, as a polynomial. Call it at points (m, d) for its values.

    Attributes:
        mean, mean_error: ρ(φ), and its bar.
        asymptotic_variance, asymptotic_variance_error: σ² of the diffusion, and its bar. The mean of φ over a
            time T has the variance σ²/T.
        error_estimate: A bound on the relative error of u in L¹(ρ), which may be infinite. It says nothing
            of u far from ρ's mass.
    """

    spectrum: Spectrum = field(repr=False)
    observable: Observable
    mean: float
    mean_error: float
    asymptotic_variance: float
    asymptotic_variance_error: float
    error_estimate: float
    lines: Floats
    fit: FittedSolution

    @classmethod
    def solved(cls, spectrum: Spectrum, phi: Observable, mean: Bar, tol: float) -> Self:
        """With ever more trial functions, until σ² has the relative error `tol`."""
        report("Solving the Poisson equation")
        fitting, fits = _Fitting(spectrum, phi), []
        for fit in fitting.fits():
            if math.isfinite(fit.energy.error + fit.excess):
                fits.append(fit)
                if fit.energy.error + fit.excess <= tol * fit.energy.value:
                    break
        if not fits:
            raise AccuracyError(
                f"Draws of ρ cannot give the asymptotic variance of {phi.label}: it is undefined at some, or "
                "is decided by places too rare for them to see.",
                "observable",
                ["use an observable that is wider, or grows more slowly", SAMPLE],
            )
        # Every fit bounds σ² from both sides, and J is the nearer bound.
        best = max(fits, key=lambda each: each.energy.value - each.energy.error)
        low = max(best.energy.value - best.energy.error, 0.0)
        high = min(each.energy.value + each.energy.error + each.excess for each in fits)
        value = max(min(best.energy.value, high), low)
        nearest = min([best, *fits], key=lambda each: each.error)
        variance = 2 * value, 2 * max(value - low, abs(high - value))
        return cls(spectrum, phi, *mean, *variance, nearest.error, fitting.trial.lines, nearest)

    @property
    def problem(self) -> Problem:
        return self.spectrum.gibbs.problem

    @one_blas_thread
    def __call__(self, points: Any) -> Floats:
        """u at `points` (m, d).

        >>> problem = pf.Problem(["a", "b", "c", "d"], "(a**2 + b**2 + c**2 + d**2)/2", beta=1)
        >>> pf.solve_poisson(problem, "a*b")([[1, 2, 0, 0]]).round(6)
        array([-1.])
        """
        return self.unconstrained(self.problem.points(points))

    def unconstrained(self, points: Floats) -> Floats:
        """u at the chain's coordinates."""
        equations = self.spectrum.gibbs.base.equations
        at = Trial(equations, equations.to_local(points), self.lines)
        return self.fit.centre - self.fit.v.values(at)

    @one_blas_thread
    def chain_length(self, stderr: float, eta: float) -> int:
        """The steps of size `eta`, over all chains and after burn-in, that give φ's mean this `stderr`.

        σ² is scaled by what the batch noise and the step do to a Gaussian chain with the same moments.

        >>> u = pf.solve_poisson(pf.Problem(["x"], "x**2/2", beta=1), "x", method="polynomial")
        >>> round(u.chain_length(stderr=0.01, eta=0.1), -2)
        200000
        """
        stderr, eta, phi = positive(stderr, "stderr"), positive(eta, "eta"), self.observable
        self.problem.require_expansion("A length from the Poisson equation")
        require_stable(self.problem, eta)
        if not phi.support:
            return 0
        if self.asymptotic_variance_error > self.asymptotic_variance:
            raise AccuracyError(
                f"The asymptotic variance of {phi.label} is too uncertain to give a length: it is "
                f"{self.asymptotic_variance:.2g} ± {self.asymptotic_variance_error:.2g}.",
                None,
                [SAMPLE, ROUNDER],
            )
        base = self.spectrum.gibbs.base
        if (stretch := stretch_at(self.spectrum.gibbs, eta)) is None:
            raise AccuracyError(
                f"At η = {eta:g} the chain's law is too far from ρ to give a length.",
                "eta",
                ["use a smaller step", SAMPLE],
            )
        instant = 1e-9 / base.equations.rates.max()
        diffusion = instant * replace(base, equations=replace(base.equations, eta=instant)).step_variance(phi)
        return math.ceil(stretch.step_variance(phi) * self.asymptotic_variance / diffusion / stderr**2)


@dataclass(frozen=True, eq=False)
class _Fitting:
    spectrum: Spectrum
    phi: Observable

    @property
    def equations(self) -> Stationarity:
        return self.spectrum.gibbs.base.equations

    @cached_property
    def trial(self) -> Trial:
        """With the direction in which φ changes most."""
        trial, phi = self.spectrum.trial, self.phi
        if not phi.support:
            return trial
        some = self.equations.to_user(trial.local[:: 1 + len(trial.local) // 1024])
        slopes = np.nan_to_num(phi.slopes_on_columns(some), posinf=0, neginf=0)
        line = np.linalg.svd(slopes @ self.equations.basis[phi.support], full_matrices=False)[2][:1]
        return trial.along(line.T)

    def fits(self) -> Iterator[FittedSolution]:
        trial, first = self.trial, self._quadratic()
        if not self.phi.support:
            yield FittedSolution(first, 0.0, Bar(0.0, 0.0), 0.0, 0.0)
            return
        lacking = self._residuals(first, trial)
        if not np.isfinite(lacking).all():
            return
        yield self._judged(first, lacking - lacking.mean(), lacking.mean())
        for soft, own in _DEGREES:
            products = trial.products(soft) if soft else []
            products += trial.line_products(own, is_crossed=soft > 1)
            decays = trial.decays(products)
            offsets = decays.mean(axis=1)
            decays -= offsets[:, None]
            gram = decays @ decays.T
            sizes = np.sqrt(np.diag(gram))
            squares, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
            kept = squares > 1e-10
            whitening = (vectors[:, kept] / np.sqrt(squares[kept])).T / sizes
            basis = whitening @ decays
            v = first._replace(products=products, weights=basis @ (lacking - lacking.mean()) @ whitening)
            residuals = left_out(lacking - lacking.mean() - v.weights @ decays, basis)
            yield self._judged(v, residuals, lacking.mean() - v.weights @ offsets)

    def _quadratic(self) -> Polynomial:
        equations, support, cloud = self.equations, self.phi.support, self.spectrum.gibbs.cloud
        rates, basis = equations.rates, equations.basis[support]
        if not support:
            return Polynomial(0 * rates, np.diag(0 * rates), [], np.empty(0))
        seen = cloud.seen(self.phi)
        slope = seen.slope + seen.bend @ (equations.frame.origin - cloud.centre)[support]
        bend = basis.T @ seen.bend @ basis
        return Polynomial(slope @ basis / rates, bend / np.add.outer(rates, rates), [], np.empty(0))

    def _residuals(self, v: Polynomial, at: Trial) -> Floats:
        """r + ρ(φ)."""
        with np.errstate(all="ignore"):
            return self.phi.on_columns(self.equations.to_user(at.local)) - v.decays(at)

    def _judged(self, v: Polynomial, residuals: Floats, mean: float) -> FittedSolution:
        trial, rates, (rate, doubt) = self.trial, self.equations.rates, self.spectrum.relaxation_rate
        values, slopes, groups = v.values(trial), v.slopes(trial), len(self._balance[0])
        centre = float(values.mean())
        values -= centre
        # The energy of v's quadratic part is itself a quadratic, which ρ's own equations control.
        pull = 2 * v.bend * rates
        controls = quadratic_controls(*self._balance, pull @ v.slope, pull @ v.bend)
        terms = slopes**2 @ rates + 2 * residuals * values
        value, error = regressed(terms.reshape(groups, -1).mean(axis=1), controls)
        square = _upper_mean(residuals**2, groups)
        excess, distance = square / (rate - doubt), square / (rate - doubt) ** 2
        for at, masses in (trial.outskirts, self._far):
            slowest = self.spectrum.escape_rates(self.equations.to_user(at.local), at.gradients)
            slowest, left = np.minimum(slowest, rate - doubt), self._residuals(v, at) - mean
            with np.errstate(all="ignore"):
                excess += float(masses @ (left**2 / slowest))
                distance += float(masses @ (left / slowest) ** 2)
                uncontrolled = (v.slopes(at) ** 2 - (v.slope + at.local @ v.bend) ** 2) @ rates
                error += masses @ abs(uncontrolled + 2 * left * (v.values(at) - centre))
        # A gradient's rounding, beside the softest force, grows with the condition number.
        frame = self.equations.frame
        reach = 1 + frame.metric.size(frame.origin) / frame.widths.max()
        rounding = 100 * EPSILON * reach * (100 + rates.max() / rates.min())
        controls = quadratic_controls(*self._balance, v.slope, v.bend)
        offset = regressed(values.reshape(groups, -1).mean(axis=1) + centre, controls)
        size, distance = abs(values).mean(), math.sqrt(distance) + offset.error
        relative = float(distance / (size - distance) + rounding) if distance < size else math.inf
        energy = Bar(value, float(error + rounding * abs(value)))
        return FittedSolution(v, offset.value, energy, float(excess), relative)

    @cached_property
    def _balance(self) -> tuple[Floats, Floats]:
        trial, (groups, _, d) = self.trial, self.spectrum.gibbs.cloud.points.shape
        local, gradients = (each.reshape(groups, -1, d) for each in (trial.local, trial.gradients))
        return self.equations.residuals(local, known=(gradients @ self.equations.to_drift, 0.0))[:2]

    @cached_property
    def _far(self) -> tuple[Trial, Floats]:
        gibbs = self.spectrum.gibbs
        return replace(self.trial, local=self.equations.to_local(gibbs.far_points)), gibbs.far_masses


def _upper_mean(values: Floats, groups: int) -> float:
    return sum(regressed(values.reshape(groups, -1).mean(axis=1), np.empty((groups, 0))))
