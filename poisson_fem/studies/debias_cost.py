"""What it costs to reach the root-mean-square error ε in ρ(φ), with the first N terms of the bias subtracted.

After k steps the mean square error is b_N(η)² + σ²/(kη), where b_N = O(η^(N+1)) is the bias that is left. The
η that needs the fewest steps is so of order ε^(1/(N+1)), and they number ε^(−2−1/(N+1)).
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError, InputError, LimitError
from poisson_fem.laws.density import Density
from poisson_fem.problem.arguments import positive, whole
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solution import domain
from poisson_fem.solution.poisson import solve_poisson
from poisson_fem.solution.settings import MOST_ORDER
from poisson_fem.solution.solution import Solution
from poisson_fem.solution.solve import solve
from poisson_fem.studies.advice_gauge import standardized
from poisson_fem.studies.advice_length import POISSON_TOL, Forgetting, gradients_per_step
from poisson_fem.studies.advice_map import entries
from poisson_fem.studies.chain_variance import ChainVariance
from poisson_fem.validation.stability import stability_limit

MOST_ERRORS = 100
_PER_DECADE = 60


@dataclass(frozen=True, eq=False)
class DebiasingCost:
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
        return self.steps * gradients_per_step(self.problem)


def debiasing_cost(
    problem: Problem, observable: Any, order: int | None = None, errors: Any = None
) -> DebiasingCost:
    """The best step and the chain length for each of the `errors`, debiased to each order from 0 to `order`.

    By default the order is 2 (1 in 3-D), and the errors are 1e-1 to 1e-5 of φ's standard deviation.
    """
    d = domain.solvable(problem).dimension
    phi = problem.observable(observable)
    order = whole((2 if d < 3 else 1) if order is None else order, "order", 1, MOST_ORDER[d] - 1)
    if errors is not None:
        errors = np.unique([positive(each, "errors") for each in entries(errors, "errors", MOST_ERRORS)])[
            ::-1
        ]
    solution = _solved_beyond(problem, order)
    deviation = standardized(solution, phi)[1]
    if not deviation:
        raise InputError(f"{phi.label} is constant. Give an observable that varies.", "observable")
    if errors is None:
        errors = 10.0 ** (round(math.log10(deviation)) - np.arange(1, 6))
    variance = ChainVariance.of(solve_poisson(problem, phi, tol=POISSON_TOL))
    forgetting = Forgetting.of(problem)

    top = min(stability_limit(problem).eta, 2 / solution.curvatures.max()) / 3
    grid = top * 10 ** -np.arange(0, 14, 1 / _PER_DECADE)
    left = np.array(
        [[Density(solution, eta, n).forecast_error(phi) for eta in grid] for n in range(order + 1)]
    )
    variances = np.array([variance.estimate(problem, eta) for eta in grid])
    times = np.array([forgetting.time(eta) for eta in grid])

    room = errors[:, None] ** 2 - left[:, None] ** 2
    with np.errstate(divide="ignore", over="ignore"):
        steps = variances / (grid * np.maximum(room, 0)) + np.outer(
            Forgetting.folds(errors / deviation / 5), times
        )
    best, least = steps.argmin(axis=2), steps.min(axis=2)
    found = np.where(
        np.isfinite(least), [grid[best], np.take_along_axis(left, best, 1), np.ceil(least)], np.nan
    )
    return DebiasingCost(problem, phi, variance.diffusion, errors, *found)


def _solved_beyond(problem: Problem, order: int) -> Solution:
    """The next term is the bias that is left. More, where they are cheap, tighten the bound on it."""
    if (cheap := {1: 6, 2: 4, 3: 2}[problem.dimension]) > order + 1:
        with suppress(AccuracyError, LimitError):
            return solve(problem, cheap)
    return solve(problem, order + 1)
