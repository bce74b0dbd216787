"""What it costs to reach the root-mean-square error ε in ρ(φ), with the first N terms of the bias subtracted.

After k steps the mean square error is b_N(η)² + σ²/(kη), where b_N = O(η^(N+1)) is the bias that is left. The
η that needs the fewest steps is so of order ε^(1/(N+1)), and they number ε^(−2−1/(N+1)).
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError, InputError, LimitError, Remedy, with_own_remedies
from poisson_fem.laws.chain_variance import ChainVariance, chain_variances
from poisson_fem.laws.density import Density
from poisson_fem.problem.arguments import entries, positive, whole
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import progress_shown
from poisson_fem.result import Result
from poisson_fem.solvers.choice import solver_for, tabulating_solver
from poisson_fem.solvers.protocol import TabulatedExpansion, TabulatingSolver
from poisson_fem.solvers.series import Series
from poisson_fem.solvers.wells import solvable
from poisson_fem.stability.limit import stability_limit
from poisson_fem.studies.advice.length import Relaxation

MOST_ERRORS = 100
_PER_DECADE = 60
_AIM = 0.05  # a referee's error, as a share of ε
_MOST_TRIALS, _WORTHWHILE = 8, 0.95  # another step is tried if it promises this share of the best cost


@dataclass(frozen=True, eq=False)
class DebiasingCost(Result, report="debias.report:cost"):
    """Arrays have a row for each N = 0..order, where 0 is no debiasing, and a column for each of `errors`.

    `steps` include the burn-in. `biases` bound what is left of the bias at `etas`. An error that is below the
    solver's own gives NaN.
    """

    problem: Problem
    observable: Observable
    asymptotic_variance: float
    errors: Floats
    etas: Floats
    biases: Floats
    steps: Floats

    @property
    def gradient_evaluations(self) -> Floats:
        return np.round(self.steps * self.problem.sampler.gradients_per_step)


@progress_shown()
@with_own_remedies
def debiasing_cost(
    problem: Problem, observable: Any, order: int | None = None, errors: Any = None
) -> DebiasingCost:
    """The best step and the chain length for a given error, debiased to each order from 0 to `order`.

    Parameters:
        problem: A `Problem` with one to three parameters.
        observable: A formula in the parameters, or a NumPy-style function of x.
        order: The most terms to subtract. By default 2, or 1 in three dimensions.
        errors: Root-mean-square errors. By default, 1e-1 to 1e-5 of the observable's standard deviation.

    Returns:
        `etas`, `steps` and `gradient_evaluations`, with a row for each order and a column for each error.

    >>> cost = pf.debiasing_cost(pf.Problem(["x"], "x**2/2", beta=1), "x**2", errors=[1e-3])
    >>> [f"{eta:.1g}" for eta in cost.etas[:, 0]]  # the step that each order allows
    ['0.001', '0.04', '0.1']
    """
    require_a_mesh(problem, "parameters")
    solver = tabulating_solver(solvable(problem))
    problem.require_expansion("The cost of debiasing")
    phi = problem.observable(observable)
    order = whole(
        min(2, solver.high_order - 1) if order is None else order, "order", 1, solver.most_order - 1
    )
    if errors is not None:
        errors = np.unique([positive(each, "errors") for each in entries(errors, "errors", MOST_ERRORS)])[
            ::-1
        ]
    solution, variance = _solved_beyond(solver, order, phi), ChainVariance.solved(problem, phi)
    if not (deviation := variance.deviation):
        raise InputError(f"{phi.label} is constant. Give an observable that varies.", "observable")
    if errors is None:
        errors = 10.0 ** (round(math.log10(deviation)) - np.arange(1, 6))
    relaxation = Relaxation.of(problem)

    top = min(stability_limit(problem).eta, 2 / solution.curvatures.max()) / 3
    grid = top * 10 ** -np.arange(0, 14, 1 / _PER_DECADE)
    search = _Search(solution, variance, relaxation, grid)
    # The largest steps come first, since what is measured at them serves the smaller ones.
    found = [[search.cheapest(n, error) for error in errors] for n in range(order, -1, -1)][::-1]
    return DebiasingCost(problem, phi, variance.diffusion, errors, *np.array(found).transpose(2, 0, 1))


def require_a_mesh(problem: Problem, field: str, *remedies: str) -> None:
    if solver_for(problem).method != "mesh":
        raise LimitError(
            f"The cost of debiasing is found for up to three parameters, and this problem has "
            f"{problem.dimension}: draws cannot measure the little bias that each order leaves.",
            field,
            [
                *remedies,
                Remedy("get a step and a chain's length for your tolerance from {}", task="advise"),
            ],
        )


class _Search:
    """Forecasts propose a step of the `grid`, and are scaled by what is measured there."""

    def __init__(
        self, solution: TabulatedExpansion, variance: ChainVariance, relaxation: Relaxation, grid: Floats
    ) -> None:
        self._solution, self._variance, self._grid, self._phi = solution, variance, grid, variance.observable
        self._estimates = np.array([variance.estimate(solution.problem, eta) for eta in grid])
        self._times = np.array([relaxation.time(eta) for eta in grid])
        self._forecasts = cache(
            lambda n: np.array([Series(solution, eta, n).forecast_error(self._phi) for eta in grid])
        )
        self._measured = cache(self._variance_at)
        self._anchor = 0.0, math.inf  # a step, and how far the whole series is from the chain there

    def cheapest(self, n: int, error: float) -> tuple[float, float, float]:
        """η, the bias that n terms leave there, and the steps."""
        grid, biases, variances = self._grid, self._forecasts(n), self._estimates
        burn_ins = Relaxation.folds(error / self._variance.deviation / 5) * self._times

        def steps() -> Floats:
            with np.errstate(divide="ignore", over="ignore"):
                return variances / (grid * np.maximum(error**2 - biases**2, 0)) + burn_ins

        best = math.nan, math.nan, math.inf
        for _ in range(_MOST_TRIALS):
            if not steps()[place := steps().argmin()] < _WORTHWHILE * best[2]:
                break
            bias = self._bias(grid[place], n, _AIM * error)
            variance = self._measured(grid[place])
            if not math.isfinite(bias + variance):
                biases = np.where(grid > grid[place] / 2, math.inf, biases)
                continue
            biases, variances = biases * bias / biases[place], variances * variance / variances[place]
            if steps()[place] < best[2]:
                best = grid[place], bias, math.ceil(steps()[place])
        return best if math.isfinite(best[2]) else (math.nan,) * 3

    def _variance_at(self, eta: float) -> float:
        problem = self._solution.problem
        measure = problem.dimension == 1 or self._variance.shifts_wells(problem, eta)
        return float(chain_variances(problem, eta, [self._variance], measure=measure)[0])

    def _bias(self, eta: float, n: int, aim: float) -> float:
        """By the quickest referee, or else from the dear ones' measure at the largest step alone."""
        solution, phi = self._solution, self._phi
        value, whole = Series(solution, eta, n).expect(phi), Density(solution, eta, solution.order)
        mean, error, _ = whole.chain_mean(phi, math.inf)
        quick = abs(value - mean) + error if math.isfinite(error) else math.inf
        if error <= aim or solution.problem.dimension == 1:
            return quick
        if eta > self._anchor[0] or math.isinf(self._anchor[1]):
            self._anchor = eta, whole.expect_error(phi)
        # The remainder falls like η^(order + 1). One power is spared, in case it has not yet begun to.
        tail = max(self._anchor[1] * (eta / self._anchor[0]) ** solution.order, whole.forecast_error(phi))
        return min(quick, abs(value - whole.expect(phi)) + tail)


def _solved_beyond(solver: TabulatingSolver, order: int, phi: Observable) -> TabulatedExpansion:
    """The next term is the bias that is left. More, where they are cheap, tighten the bound on it."""
    if solver.high_order > order + 1:
        with suppress(AccuracyError, LimitError):
            (solution := solver.solve(solver.high_order)).integrals(phi)
            return solution
    return solver.solve(order + 1)
