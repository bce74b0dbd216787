"""E φ(X_k) from a start x at every k, as Σ_{m ≤ N} η^m v_m(kη, x), with its limit and its rate of decay."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.errors import RAMP, SAMPLE, AccuracyError, InputError, setting, with_own_remedies
from poisson_fem.laws.density import Density
from poisson_fem.options import MEMORY_LIMIT, TransientOptions
from poisson_fem.problem import arguments
from poisson_fem.problem.arguments import checked, positive
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import progress_shown
from poisson_fem.result import Result
from poisson_fem.solvers.choice import tabulating_solver
from poisson_fem.solvers.growth import curvature_in_bulk
from poisson_fem.solvers.protocol import TabulatedExpansion
from poisson_fem.solvers.transient.terms import TransientTerms, start_level, transient_terms
from poisson_fem.solvers.wells import curvature_at_modes, solvable
from poisson_fem.stability.limit import require_stable
from poisson_fem.studies.transient.error import TransientReferees

_RESOLVED = 100.0  # how far above its error a fall of v_0 must stand to give a rate
_LOOSEST_TOL = 1e-2  # the default in three dimensions


@dataclass(frozen=True, eq=False)
class Transient(Result, report="transient.report", task="transient"):
    """Arrays have one entry for each of `steps`. `terms[m]` is v_m(kη, start), within `term_errors[m]`.

    `truncation_error` is measured against the chain's true kernel, and is infinite where nothing can.
    `limit` is π^N(φ). `decay_rate` is that of v_0 at late times t = kη: the `spectral_gap`, or more if φ or
    the start does not excite the slowest mode. Either is NaN where it cannot be resolved.
    """

    problem: Problem = field(repr=False)
    observable: Observable
    start: Floats
    eta: float
    tol: float
    steps: Integers
    terms: Floats
    term_errors: Floats
    truncation_error: Floats
    limit: float
    limit_error: float
    decay_rate: float
    spectral_gap: float
    spectral_gap_error: float

    @property
    def order(self) -> int:
        return len(self.terms) - 1

    @property
    def times(self) -> Floats:
        return self.eta * self.steps

    @property
    def mean_by_order(self) -> Floats:
        """[N, j]: the series up to v_N."""
        return np.cumsum(self._powers[:, None] * self.terms, axis=0)

    @property
    def mean(self) -> Floats:
        return self.mean_by_order[-1]

    @property
    def solver_error(self) -> Floats:
        """How far `mean` may be from the exact sum of its terms."""
        return self._powers @ self.term_errors

    @property
    def error(self) -> Floats:
        """How far `mean` may be from the chain's E φ(X_k)."""
        return self.solver_error + self.truncation_error

    @property
    def _powers(self) -> Floats:
        return self.eta ** np.arange(self.order + 1)


@progress_shown()
@with_own_remedies
def transient(
    problem: Problem,
    observable: Any,
    start: Any,
    eta: float,
    steps: Any,
    order: int = TransientOptions.order.default,
    *,
    tol: float | None = None,
    memory_limit: float = MEMORY_LIMIT,
) -> Transient:
    """Predict the mean of an observable after k steps from one point, to O(η^(order + 1)), without chains.

    Parameters:
        problem, order, memory_limit: As for `solve`.
        observable: A formula in the parameters, or a NumPy-style function of x.
        start: The point.
        eta, steps: The step η, and the numbers of steps k.
        tol: The relative error allowed in each term at the start. Its default is that of `solve`, and then
            a term that cannot meet it need only do so in the sum. Failing that it rises, up to 0.01.

    Returns:
        `mean` and `error` for each of `steps`, and the `limit` that the mean tends to.

    >>> result = pf.transient(pf.Problem(["x"], "x**2/2", beta=1), "x", [1.0], eta=0.1, steps=[1, 10])
    >>> result.mean.round(2)  # (1 − η)^k
    array([0.9 , 0.35])
    """
    solver = tabulating_solver(problem)
    solvable(problem).require_expansion("The transient")
    phi, eta = problem.observable(observable), positive(eta, "eta")
    is_tol_given = tol is not None
    order, tol = solver.checked_order(order), solver.checked_tol(tol)
    if order and phi.jumps:
        raise AccuracyError(
            f"{phi.label} jumps, and the terms past v_0 start from its derivatives, which no mesh resolves.",
            "order",
            [setting("use {}, whose error is still measured against the chain", order=0), RAMP],
        )
    origin = _checked_start(problem, phi, start)
    steps = np.array(checked(TransientOptions.steps, steps), np.int64)
    require_stable(problem, eta)
    solution = solver.solve(max(order, 1), tol=tol if is_tol_given else None, memory_limit=memory_limit)
    _require_convergence(solution, origin, eta)

    distinct, places = np.unique(np.append(0, steps), return_inverse=True)
    values, errors = np.zeros((2, order + 1, len(distinct)))
    values[0, 0], truncation = phi(origin[None])[0], np.zeros(len(distinct))
    if len(distinct) > 1:
        times = eta * distinct[1:]
        terms = partial(transient_terms, problem, phi, origin, times, order, memory_limit=memory_limit)
        found, tol = (terms(tol), tol) if is_tol_given else _within_reach(terms, tol, eta if order else None)
        values[:, 1:], errors[:, 1:], _ = found
    stationary = Density(solution, eta, order)
    gap = gap_error = rate = np.nan
    with suppress(AccuracyError):
        gap, gap_error = solver.spectral_gap(), solver.spectral_gap_error()
        rate = _decay_rate(problem, phi, origin, gap, tol)
    limit, (settled, doubt, _) = stationary.expect(phi), stationary.chain_mean(phi)
    if len(distinct) > 1 and phi.root.has_parameter:
        referees = TransientReferees(problem, phi, origin, eta, solution.integrals(phi).spread, gap)
        means = eta ** np.arange(order + 1) @ values[:, 1:]
        truncation[1:] = referees.distances(distinct[1:], means, settled, doubt)
    return Transient(
        problem=problem,
        observable=phi,
        start=arguments.points(start, problem.dimension, "start")[0].copy(),
        eta=eta,
        tol=tol,
        steps=steps,
        terms=values[:, places[1:]],
        term_errors=errors[:, places[1:]],
        truncation_error=truncation[places[1:]],
        limit=limit,
        limit_error=stationary.expect_error(phi),
        decay_rate=rate,
        spectral_gap=gap,
        spectral_gap_error=gap_error,
    )


def _within_reach(
    terms: Callable[..., TransientTerms], tol: float, eta: float | None
) -> tuple[TransientTerms, float]:
    """And the `tol` that they meet. The default gives way: to the sum at `eta`, and then upwards."""
    if eta:
        with suppress(AccuracyError):
            return terms(tol), tol
    while True:
        try:
            return terms(tol, eta=eta), tol
        except AccuracyError as refusal:
            tol = round(100 * tol, 12)
            if refusal.field != "tol" or tol > _LOOSEST_TOL:
                raise


def _checked_start(problem: Problem, phi: Observable, start: Any) -> Floats:
    origin = problem.parameter_space.points(start, "start")
    if len(origin) != 1:
        raise InputError(f"start must be one point, not {len(origin):,}.", "start")
    start_level(problem, origin[0])
    if not np.isfinite(phi(origin)[0]):
        raise InputError(f"{phi.label} is not finite at start. Give an observable that is.", "observable")
    return origin[0].copy()


def _require_convergence(solution: TabulatedExpansion, start: Floats, eta: float) -> None:
    """At a curvature a the chain decays at the rate −log(1 − ηa)/η, whose series ends at ηa = 1."""
    problem = solution.problem
    hessian = problem.sampler.metric.hessians(problem.mean_hessian(start[None]))
    curvatures = {
        "at the start": float(abs(np.linalg.eigvalsh(hessian)).max()),
        "at a mode": curvature_at_modes(problem),
        "where ρ has mass": curvature_in_bulk(solution) / 2,
    }
    place = max(curvatures, key=curvatures.__getitem__)
    for rate, cause in (
        (curvatures[place], f"the curvature {place} makes one step overshoot"),
        (solution.ripple_rate, "one step's noise jumps over the loss's finest features"),
    ):
        if eta * rate >= 1:
            remedies = f"use a step well below {1 / rate:.3g}", SAMPLE
            raise AccuracyError(
                f"The transient's series diverges at η = {eta:g}, since {cause}.", "eta", remedies
            )


def _decay_rate(problem: Problem, phi: Observable, start: Floats, gap: float, tol: float) -> float:
    """From the last three successive falls of v_0 that are resolved, if they shrink alike."""
    if not gap > 1e-100:
        return np.nan
    interval = 0.5 / gap
    (values,), (errors,), _ = transient_terms(problem, phi, start, interval * np.arange(1, 41), 0, tol)
    falls = np.diff(values)
    falls[abs(falls) <= _RESOLVED * (errors[1:] + errors[:-1])] = np.nan
    with np.errstate(invalid="ignore"):
        rates = np.log(falls[:-1] / falls[1:]) / interval
    steady = rates[1:][(abs(np.diff(rates)) < 0.005 * rates[1:]) & (rates[1:] > 0.9 * gap)]
    return float(steady[-1]) if len(steady) else np.nan
