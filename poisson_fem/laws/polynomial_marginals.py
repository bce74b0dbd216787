"""Marginals and quantiles of a polynomial solution's ρ, or of its chain, from draws.

Each quantile has its own bar. A marginal joins a ladder of them, as a monotone cubic from x to the normal
score Φ⁻¹(cdf(x)), which is a straight line for a Gaussian. If the quantile at p is within e of q, then
cdf(q − e) ≤ p ≤ cdf(q + e). That, and the change when every other rung is left out, give the cdf's error.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr, ndtri

from poisson_fem.arrays import EPSILON, Floats
from poisson_fem.errors import SAMPLE, AccuracyError
from poisson_fem.laws.marginals import checked_levels, checked_numbers, on_users_scale
from poisson_fem.laws.quantiles import GIBBS, Marginal, Quantiles
from poisson_fem.solvers.polynomial.cloud import Bar
from poisson_fem.solvers.polynomial.gibbs import exact_mean
from poisson_fem.solvers.polynomial.law import POLYNOMIALS, Law
from poisson_fem.solvers.polynomial.solution import PolynomialSolution
from poisson_fem.solvers.polynomial.stretch import Stretch
from sgld_kernels.blas import one_blas_thread

_LADDER = ndtr(np.linspace(-6, 6, 61))
_BULK = np.array([0.025, 0.5, 0.975])
_WIDE = 4.0  # times tol and the scatter of one draw's quantile: about what the chains reach


@dataclass(frozen=True, eq=False)
class Ladder:
    """The law whose quantiles at the normal `scores` are `places`, with Gaussian tails beyond them."""

    name: str
    places: Floats
    scores: Floats

    @cached_property
    def _curve(self) -> PchipInterpolator:
        slopes = np.diff(self.places[[0, 2, -3, -1]])[::2] / np.diff(self.scores[[0, 2, -3, -1]])[::2]
        places, scores = (
            np.r_[each[0] - 40 * rate[0], each, each[-1] + 40 * rate[1]]
            for each, rate in ((self.places, slopes), (self.scores, (1, 1)))
        )
        return PchipInterpolator(places, scores)

    def _inside(self, values: Any) -> Floats:
        return np.clip(checked_numbers(values, "values"), *self._curve.x[[0, -1]])

    def __call__(self, values: Any) -> Floats:
        values = self._inside(values)
        return self._curve(values, 1) * np.exp(-(self._curve(values) ** 2) / 2) / math.sqrt(2 * math.pi)

    def cdf(self, values: Any) -> Floats:
        return ndtr(self._curve(self._inside(values)))

    def quantile(self, levels: Any) -> Floats:
        return np.interp(ndtri(levels), self.scores, self.places)


@dataclass(frozen=True, eq=False)
class DrawnMarginal(Marginal):
    """Its quantiles are found afresh, and not read off the ladder."""

    sources: "DrawnSources" = field(kw_only=True)

    def quantile(self, levels: Any) -> Quantiles:
        return self.sources.quantile(self.name, levels)


class DrawnSources:
    """The marginals of a solution's ρ or, given `eta`, of its chain. With a `law`, no chains are run."""

    def __init__(
        self, solution: PolynomialSolution, eta: float | None = None, law: Law | None = None
    ) -> None:
        self._solution, self._eta, self._law = solution, eta, law
        self._found: dict[str, Marginal] = {}

    @one_blas_thread
    def quantile(self, name: str, levels: Any) -> Quantiles:
        index, levels = self._solution.problem.parameter_space.index(name), checked_levels(levels)
        found = self.unchecked(index, levels)
        if (unsure := ~np.isfinite(found.error)).any():
            raise _too_far(name, levels[unsure][0])
        return found

    def unchecked(self, index: int, levels: Floats) -> Quantiles:
        """A level too far in the tail has an infinite error."""
        declared = self._solution.problem.parameter_space.entries[index]
        found = self._best(index, 1 - levels if declared.falls else levels)[1]
        if not declared.is_bounded:
            return found
        doubts = np.where(is_known := np.isfinite(found.error), found.error, 0.0)
        low, values, high = (declared.constrain(found + side * doubts) for side in (-1, 0, 1))
        errors = np.maximum(abs(values - low), abs(high - values)) + 4 * np.spacing(abs(values))
        return Quantiles(values, found.source, np.where(is_known, errors, np.inf))

    @one_blas_thread
    def marginal(self, name: str) -> Marginal:
        index = self._solution.problem.parameter_space.index(name)
        if name not in self._found:
            find, bulk = self._best(index, _BULK)
            if not np.isfinite(bulk.error).all():
                raise _too_far(name, _BULK[0])
            places, errors = np.array([find(level) for level in _LADDER]).T
            kept = np.flatnonzero(np.isfinite(errors))
            # Noise may put two rungs out of order.
            kept = kept[np.diff(np.maximum.accumulate(places[kept]), prepend=-np.inf) > 0]
            places, errors, levels = places[kept], errors[kept], _LADDER[kept]
            law, coarse = (Ladder(name, places[::k], ndtri(levels[::k])) for k in (1, 2))
            doubts = np.maximum(law.cdf(places + errors) - levels, levels - law.cdf(places - errors))
            tails = max(law.cdf(places[0] + errors[0]), 1 - law.cdf(places[-1] - errors[-1]))
            error = max(doubts.max() + abs(coarse.cdf(places) - levels).max(), tails)
            curve = on_users_scale(self._solution.problem, law)
            self._found[name] = DrawnMarginal(curve, bulk.source, float(error), sources=self)
        return self._found[name]

    def _best(self, index: int, levels: Floats) -> tuple[Callable[[float], Bar], Quantiles]:
        """What finds the quantiles of this coordinate of the chain, and those at `levels`."""
        solution, eta, gibbs = self._solution, self._eta, self._solution.gibbs

        def of_rho(level: float) -> Bar:
            return gibbs.cloud.quantile(index, level)[0]

        if eta is None:
            is_gaussian = gibbs.is_linear and math.isfinite(gibbs.base.leftover)
            return _tried(self._gaussian(gibbs.base, index) if is_gaussian else of_rho, levels, GIBBS)
        law: Law = self._law or solution.stretched(eta)
        if law.after and law.is_gaussian:
            return _tried(self._gaussian(law.after, index), levels, POLYNOMIALS)
        first = _tried(partial(law.quantile, index), levels, law.source)
        # One draw of a Gaussian places its quantile at p to sd·sqrt(p(1 − p))/φ(z).
        scatter = np.sqrt(2 * math.pi * levels * (1 - levels)) * np.exp(ndtri(levels).clip(-8, 8) ** 2 / 2)
        aims = _WIDE * solution.tol * scatter * gibbs.base.points[:, :, index].std()
        if self._law or (first[1].error <= aims).all():
            return first
        tries = [first]
        with suppress(*[AccuracyError] * bool(np.isfinite(first[1].error).all())):
            law = solution.shaped(eta)
            tries.append(_tried(partial(law.quantile, index), levels, law.source))
        return min(reversed(tries), key=lambda each: np.max(each[1].error / aims))

    def _gaussian(self, stretch: Stretch, index: int) -> Callable[[float], Bar]:
        """With a linear gradient and no batches, the first two moments are exact and say everything."""
        phi = self._solution.problem.parameter_space.coordinates()[index]
        mean, shift = exact_mean(stretch, phi)
        variance, doubt = exact_mean(stretch, phi.standardized(mean, 1.0)[1])

        def find(level: float) -> Bar:
            offset = float(ndtri(level)) * math.sqrt(variance)
            return Bar(mean + offset, shift + abs(offset) * (doubt / variance + 8 * EPSILON))

        return find


def _tried(
    find: Callable[[float], Bar], levels: Floats, source: str
) -> tuple[Callable[[float], Bar], Quantiles]:
    def guarded(level: float) -> Bar:
        with np.errstate(all="ignore"):
            place, error = find(level)
        return Bar(place, error if math.isfinite(place + error) else math.inf)

    places, errors = np.reshape([guarded(level) for level in levels.flat], (-1, 2)).T
    return guarded, Quantiles(places.reshape(levels.shape), source, errors.reshape(levels.shape))


def _too_far(name: str, level: float) -> AccuracyError:
    return AccuracyError(
        f"The quantile of {name} at {level:g} is too far in the tail: too few draws reach it.",
        "levels",
        ["use a level nearer to 0.5", SAMPLE],
    )
