"""The integrals of an observable that outgrows the domain, from a solve on a wider one.

Along rays from the mode, r^d (1 + U)^N |φ| exp(−U) is the integral's share for each unit of log r. The
domain must reach to where that is slight for good. If it never is, nothing is solved.
"""

from collections.abc import Callable, Hashable
from copy import copy
from functools import lru_cache
from math import ceil, log
from typing import TypeVar

import numpy as np

from poisson_fem.arrays import EPSILON, Floats
from poisson_fem.errors import LOWER_ORDER, RAISE_MEMORY, AccuracyError, Error, setting
from poisson_fem.problem.observable import Observable
from poisson_fem.solvers.mesh.approximation import Approximation
from poisson_fem.solvers.mesh.integrals import OUTGROWN, outgrown
from poisson_fem.solvers.mesh.rays import Rays
from poisson_fem.solvers.mesh.settings import HIGHEST_CUT
from poisson_fem.solvers.protocol import Integrals

_RUNG = 1.25  # between cuts, so that observables share solves; also more than U rises between two radii
_MOST_SOLVES = 2
_TOO_LARGE = "a solve on that is past the default memory limit"

Key = TypeVar("Key", bound=Hashable)
Found = TypeVar("Found")


def remembering(solve: Callable[[Key], Found], most: int | None) -> Callable[[Key], Found]:
    """With its `most` recent results, and all its refusals, which cost as much."""
    solved, refusals = lru_cache(most)(solve), dict[Key, Error]()

    def call(key: Key) -> Found:
        if key not in refusals:
            try:
                return solved(key)
            except Error as refusal:
                refusals[key] = copy(refusal)  # without its traceback, which holds a whole solve
        raise copy(refusals[key])

    return call


def reaching(
    approximation: Approximation,
    observable: Observable,
    integrals_on: Callable[[Approximation], Integrals],
    widened: Callable[[float], Approximation],
) -> tuple[Approximation, Integrals]:
    """The integrals, and the solve that they are from. `widened(cut)` resolves all up to that level."""
    left_out = 0.0

    def whole_on(solved: Approximation) -> tuple[Approximation, Integrals]:
        nonlocal left_out
        found = integrals_on(solved)
        if left_out := _level_left_out(solved, observable, found):
            raise outgrown(observable)
        return solved, found

    try:
        return whole_on(approximation)
    except AccuracyError as error:
        refusal = error
    needed = _RUNG * max(left_out, _highest_level(approximation, observable))
    if needed < HIGHEST_CUT and (OUTGROWN in refusal.cause or needed > approximation.cut):
        cut = approximation.cut * _RUNG ** max(ceil(log(needed / approximation.cut, _RUNG)), 2)
        for _ in range(_MOST_SOLVES):
            try:
                return whole_on(_affordable(widened, min(cut, HIGHEST_CUT), observable))
            except Error as error:
                if _TOO_LARGE in error.cause and OUTGROWN in refusal.cause:
                    raise
                # The solved functions grow too, and rays miss a curved valley.
                if OUTGROWN not in error.cause or cut >= HIGHEST_CUT:
                    break
                cut = max(cut * _RUNG**4, _RUNG * left_out)
    raise refusal


def _affordable(
    widened: Callable[[float], Approximation], cut: float, observable: Observable
) -> Approximation:
    try:
        return widened(cut)
    except AccuracyError as error:
        if RAISE_MEMORY not in error.remedies:
            raise
        raise AccuracyError(
            f"The integral of {observable.label} needs the domain up to where βF is {cut:.0f} above its "
            f"minimum, and {_TOO_LARGE}.",
            "observable",
            [
                setting("solve with {} and a larger memory limit", cut=ceil(cut)),
                LOWER_ORDER,
                "use an observable that grows more slowly",
            ],
        ) from error


def _log_shares(rays: Rays, approximation: Approximation, observable: Observable) -> Floats:
    """Of ∫|φ| exp(−U)."""
    with np.errstate(all="ignore"):
        sizes = np.fmax(np.log(abs(observable(approximation.frame.to_user(rays.points)))), -np.inf)
    return sizes + rays.log_volumes - rays.levels


def _level_left_out(approximation: Approximation, observable: Observable, found: Integrals) -> float:
    """Up to which the integrand counts, if more of it lies past the mesh than the bar allows. Else zero."""
    if found.errors is None or not len((rays := approximation.left_out).levels):
        return 0.0
    shares = _log_shares(rays, approximation, observable) - log(approximation.main.measure.normalizer)
    total, allowed = np.logaddexp.reduce(shares), log(found.errors[0] + 1e-300)
    if total <= allowed:
        return 0.0
    return float(rays.levels[shares >= max(allowed, total + log(EPSILON)) - log(len(shares))].max())


def _highest_level(approximation: Approximation, observable: Observable) -> float:
    """At which the integrand still counts."""
    rays, order = Rays.of(approximation.levels), len(approximation.main.fields)
    shares = _log_shares(rays, approximation, observable) + order * np.log1p(rays.levels)
    highest = shares.max(initial=-np.inf)
    counts = shares > highest + log(approximation.tol)
    return np.inf if highest == np.inf else rays.levels[counts].max(initial=1.0)
