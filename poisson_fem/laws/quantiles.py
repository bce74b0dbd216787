"""Marginals and quantiles of the chain's stationary law, from a source that is good for them.

The sources are π^N while it is in its range, then the exact law, then ρ stretched to the series' mean and
covariance, and last an exact law that is slow to solve. If a source's distribution function is off by δ at
the level p, the true quantile lies between its own at p − δ and p + δ. For the first two, δ is their total-
variation error. For the stretch it is Edgeworth's series, δ ≈ Σ_j |He_(j−1)(z)| φ(z) |Δ_j|/j!, where Δ_j is
its misfit in the mean of He_j.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import factorial
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermeval
from scipy.special import ndtri

from poisson_fem.arrays import Floats
from poisson_fem.distribution import Distribution
from poisson_fem.errors import ADAPT, RAISE_ORDER, SAMPLE, AccuracyError, Error
from poisson_fem.exact.law import ExactLaw, exact_law, quick_law
from poisson_fem.laws.density import IN_RANGE, Density
from poisson_fem.laws.marginals import Curve, Stretched, marginal_law, moments
from poisson_fem.laws.referees import LAW
from poisson_fem.problem.observable import Observable
from poisson_fem.result import Result
from poisson_fem.solvers.protocol import TabulatedExpansion
from poisson_fem.solvers.wells import wells_with_mass

SERIES, STRETCH, GIBBS = "series", "stretch of ρ", "Gibbs density"

# What integrating a marginal may add to the error of its distribution function, by dimension.
_INTEGRATION = {1: 1e-11, 2: 3e-6, 3: 1e-4}  # margins of 10 to 100 over a panel's tolerance
# Edgeworth's series is about a Gaussian: the largest skewness, and the range of the excess kurtosis.
_SKEWNESS, _KURTOSIS = 1.0, (-0.7, 2.0)
_SAFETY = 2.0  # times the misfit of four Hermite moments: a margin for the higher ones, not derived
_WORST_STRETCH = 0.1
_LAW_TOLS = (None, 1e-4, IN_RANGE)  # a rough law is still as good as a series in its range


class Quantiles(np.ndarray):
    """An array of floats that knows its `source` and each entry's `error`. Arithmetic gives plain arrays."""

    source: str
    error: Floats

    def __new__(cls, values: Any, source: str, error: Any) -> "Quantiles":
        quantiles = np.asarray(values, float).view(cls)
        quantiles.source, quantiles.error = source, error
        return quantiles

    def __array_finalize__(self, parent: Any) -> None:
        # A copy may be reordered, so only the largest error is sure to hold for each entry.
        self.source = getattr(parent, "source", "")
        self.error = np.full(self.shape, np.max(getattr(parent, "error", 0.0), initial=0.0))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __reduce__(self) -> tuple:
        return type(self), (np.asarray(self), self.source, self.error)

    def __repr__(self) -> str:
        error = np.array2string(np.asarray(self.error), formatter={"float_kind": "{:.1e}".format})
        return f"{np.asarray(self)} ± {error} (from the {self.source})"


@dataclass(frozen=True, eq=False)
class Marginal(Result, report="solve.density_report:marginal"):
    """One parameter's stationary law. Call it for its density. Its calls keep the shape of their argument.

    Attributes:
        cdf, quantile: Its distribution function, and the inverse of that as `Quantiles`.
        source, error: Where it comes from, and how far `cdf` may be off.
    """

    law: Curve
    source: str
    floor: float
    misfits: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def name(self) -> str:
        return self.law.name

    @property
    def error(self) -> float:
        """How far `cdf` may be off, anywhere."""
        return float(self._doubt(np.linspace(0.01, 0.99, 99)).max())

    def __call__(self, values: Any) -> Floats:
        return np.maximum(self.law(values), 0.0)

    def cdf(self, values: Any) -> Floats:
        return np.clip(self.law.cdf(values), 0.0, 1.0)

    def quantile(self, levels: Any) -> Quantiles:
        values = self.law.quantile(levels)
        levels = np.asarray(levels, float)
        doubt = self._doubt(levels)
        if (unsure := doubt > 0.8 * np.minimum(levels, 1 - levels)).any():
            raise AccuracyError(
                f"The quantile of {self.name} at {levels[unsure][0]:g} is too far in the tail: "
                f"the {self.source} has the probability there only to {doubt[unsure][0]:.1g}.",
                "levels",
                ["use a level nearer to 0.5", "use a smaller step", RAISE_ORDER, SAMPLE],
            )
        below, above = self.law.quantile([levels - doubt, levels + doubt])
        error = np.maximum(abs(values - below), abs(above - values)) + 4 * np.spacing(abs(values))
        return Quantiles(values, self.source, error)

    def _doubt(self, levels: Floats) -> Floats:
        z, doubt = ndtri(levels), np.zeros(levels.shape)
        for degree, misfit in enumerate(self.misfits):
            # The modulus of He_j at an imaginary point is an envelope with no zeros.
            envelope = abs(hermeval(1j * np.maximum(abs(z), 1), np.eye(degree + 1)[-1]))
            doubt = doubt + envelope * misfit / factorial(degree + 1)
        return self.floor + doubt * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


def _marginal(distribution: Distribution, name: str, source: str) -> Marginal:
    # A law's lattice has its mass only to the law's own error.
    slack = distribution.truncation_error * (source == LAW)
    floor = distribution.truncation_error + slack + _INTEGRATION[distribution.problem.dimension]
    return Marginal(marginal_law(distribution, name, slack), source, floor)


def gibbs_marginal(solution: TabulatedExpansion, name: str) -> Marginal:
    """The marginal of ρ itself, which no step size has touched."""
    error = float(_estimate(solution)[0])
    floor = 2 * error + _INTEGRATION[solution.problem.dimension]
    return Marginal(marginal_law(Density(solution, 0.0, 0), name, error), GIBBS, floor)


def _estimate(solution: TabulatedExpansion) -> Floats:
    if solution.error_estimate is None:
        raise AccuracyError("A solve that does not adapt has no error estimate.", "adapt", [ADAPT])
    return solution.error_estimate


class Sources:
    """The marginals of one solution's ρ, density or exact law. Each is computed once."""

    def __init__(self, distribution: TabulatedExpansion | Density | ExactLaw) -> None:
        self._distribution = distribution
        self._found: dict[tuple[str, str], Marginal] = {}

    def marginal(self, name: str) -> Marginal:
        density = self._distribution
        density.problem.parameter_space.index(name)  # which refuses any other name
        if isinstance(density, TabulatedExpansion):
            return gibbs_marginal(density, name)
        if isinstance(density, ExactLaw):
            return self._once(name, LAW, density)
        if density.in_range:
            return self._once(name, SERIES, density)
        if not isinstance(law := self._law, Error):
            return self._once(name, LAW, law)
        try:
            return self._once(name, STRETCH, density)
        except AccuracyError as error:
            if not isinstance(law := self._slow_law, Error):
                return self._once(name, LAW, law)
            raise AccuracyError(
                f"At η = {density.eta:g} the marginal of {name} has no good source. The series may be "
                f"off by {density.truncation_error:.2g} in total variation. {error.cause} "
                f"(The exact law is refused too: {law.cause})",
                "eta",
                error.remedies,
            ) from None

    def quantile(self, name: str, levels: Any) -> Quantiles:
        """A level far in the tail can need a better source than the bulk does."""
        marginal = self.marginal(name)
        marginal.law.quantile(levels)  # which checks them
        tail = 0.5 - np.max(abs(np.asarray(levels, float) - 0.5), initial=0.0)
        if marginal.source == SERIES and marginal.floor > tail / 20 and not isinstance(self._law, Error):
            marginal = self._once(name, LAW, self._law)
        return marginal.quantile(levels)

    def _once(self, name: str, source: str, of: Any) -> Marginal:
        if (name, source) not in self._found:
            found = stretched_marginal(of, name) if source == STRETCH else _marginal(of, name, source)
            self._found[name, source] = found
        return self._found[name, source]

    @cached_property
    def _law(self) -> ExactLaw | Error:
        return self._solved(quick_law, _LAW_TOLS)

    @cached_property
    def _slow_law(self) -> ExactLaw | Error:
        """Only in the plane does patience help."""
        return (
            self._solved(exact_law, _LAW_TOLS[1:]) if self._distribution.problem.dimension == 2 else self._law
        )

    def _solved(self, solver: Callable[..., ExactLaw], tols: tuple[float | None, ...]) -> ExactLaw | Error:
        assert isinstance(self._distribution, Density)
        for tol in tols:
            try:
                return solver(self._distribution.problem, self._distribution.eta, tol)
            except AccuracyError as error:
                refusal = error
            except Error as error:
                return error
        return refusal


def stretched_marginal(density: Density, name: str) -> Marginal:
    """From ρ stretched to the series' mean and covariance, if it also has the series' next two moments."""
    solution = density.solution
    _estimate(solution)
    if len(wells_with_mass(density.problem, 7.0)) > 1:
        raise _no_stretch("one stretch cannot follow several wells")
    series, rho = replace(density, order=solution.order), replace(density, order=0)
    mean, covariance = moments(series)
    stretch = Stretched(rho, mean, covariance)
    space = density.problem.parameter_space
    index = space.index(name)
    y = space.coordinates()[index].standardized(mean[index], np.sqrt(covariance[index, index]))[0].root
    formulas = [
        Observable(f"He_{degree} of {space.labels[index]}", root, space.names)
        for degree, root in enumerate((y, y**2 - 1, y**3 - 3 * y, y**4 - 6 * y**2 + 3), 1)
    ]
    own = np.array([stretch.expect(formula) for formula in formulas])
    if abs(own[2]) > _SKEWNESS or not _KURTOSIS[0] < own[3] < _KURTOSIS[1]:
        raise _no_stretch("the marginal is too far from a Gaussian to judge the fit")
    misfits = _SAFETY * abs(own - [series.expect(formula) for formula in formulas])
    misfits += [series.expect_error(formula) for formula in formulas]
    floor = _INTEGRATION[density.problem.dimension]
    with suppress(AccuracyError):
        if np.isfinite(misfits).all():
            marginal = Marginal(marginal_law(stretch, name), STRETCH, floor, misfits)
            if marginal.error <= _WORST_STRETCH:
                return marginal
    raise _no_stretch("the series' moments are too uncertain, or too far from those of any stretch")


def _no_stretch(reason: str) -> AccuracyError:
    return AccuracyError(
        f"A stretch of ρ will not do, since {reason}.", remedies=["use a smaller step", RAISE_ORDER, SAMPLE]
    )
