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

from poisson_fem.arrays import product_grid
from poisson_fem.errors import LOWER_ORDER, RAISE_MEMORY, AccuracyError, Error, setting
from poisson_fem.problem.observable import Observable
from poisson_fem.solvers.mesh.approximation import Approximation
from poisson_fem.solvers.mesh.integrals import OUTGROWN
from poisson_fem.solvers.mesh.settings import HIGHEST_CUT
from poisson_fem.solvers.protocol import Integrals

_RADII = np.exp(np.geomspace(0.1, 340, 200))  # in widths, and short of where their squares overflow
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
    try:
        return approximation, integrals_on(approximation)
    except AccuracyError as error:
        refusal = error
    needed = _RUNG * _highest_level(approximation, observable)
    if needed < HIGHEST_CUT and (OUTGROWN in refusal.cause or needed > approximation.cut):
        cut = approximation.cut * _RUNG ** max(ceil(log(needed / approximation.cut, _RUNG)), 2)
        for _ in range(_MOST_SOLVES):
            try:
                wider = _affordable(widened, min(cut, HIGHEST_CUT), observable)
                return wider, integrals_on(wider)
            except Error as error:
                if _TOO_LARGE in error.cause and OUTGROWN in refusal.cause:
                    raise
                # The solved functions grow too, and rays miss a curved valley.
                if OUTGROWN not in error.cause or cut >= HIGHEST_CUT:
                    break
                cut *= _RUNG**4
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


def _highest_level(approximation: Approximation, observable: Observable) -> float:
    """At which the integrand still counts."""
    frame, d, order = approximation.frame, approximation.cells.dimension, len(approximation.main.fields)
    rays = product_grid([np.linspace(-1, 1, 5)] * d)
    rays = rays[abs(rays).max(axis=1) == 1]
    rays = rays / np.linalg.norm(rays, axis=1, keepdims=True) * frame.widths
    found = []
    with np.errstate(all="ignore"):
        for radius in _RADII:
            levels = approximation.levels(radius * rays, strict=False).clip(min=0)
            rays, levels = rays[levels < HIGHEST_CUT], levels[levels < HIGHEST_CUT]
            if not len(rays):
                break
            sizes = np.fmax(np.log(abs(observable(frame.to_user(radius * rays)))), -np.inf)
            found.append([levels, sizes + d * log(radius) + order * np.log1p(levels) - levels])
    levels, shares = np.hstack([np.empty((2, 0)), *found])
    highest = shares.max(initial=-np.inf)
    return np.inf if highest == np.inf else levels[shares > highest + log(approximation.tol)].max(initial=1.0)
