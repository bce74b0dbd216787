"""Bias and cost over batch sizes and steps. One solve for each batch size serves every step.

The polynomials need still less: ρ does not depend on the batches, so its draws serve the whole map.
"""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import RAISE_EFFORT, AccuracyError, Remedy, blaming, with_own_remedies
from poisson_fem.execution.checkpoint import Place
from poisson_fem.execution.executors import checked_executor, running
from poisson_fem.options import OVERHEAD, SEED, AdviseOptions
from poisson_fem.problem.arguments import checked, entries
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import progress_shown
from poisson_fem.result import Result
from poisson_fem.solvers.choice import tabulating_solver
from poisson_fem.solvers.polynomial.drawn import Drawn
from poisson_fem.stability.limit import stability_limit
from poisson_fem.studies.advice.cost import step_cost
from poisson_fem.studies.advice.length import Lengths
from poisson_fem.studies.advice.map_row import PolynomialRow, polynomial_row
from poisson_fem.studies.advice.referees import AdviceReferees
from poisson_fem.studies.advice.route import routed
from poisson_fem.studies.advice.search import first_crossing, guessed_step
from poisson_fem.studies.advice.series_targets import SeriesTargets
from poisson_fem.studies.advice.step_bias import IN_RANGE
from poisson_fem.studies.advice.targets import BiasTargets, Goals, goals_of


@dataclass(frozen=True, eq=False)
class BiasMap(Result, report="advice.map_report"):
    """Arrays have a row for each of `batch_sizes` (None is the full gradient), and a column for each step.

    `excess` is the worst bias as a multiple of its tolerance, and `cost` the gradient evaluations of a run as
    precise as `advise` asks. Both are NaN unless the cell is `trusted`: stable, and well measured. Up
    to `safe_etas` the bias and its error are within tolerance, and `safe_costs` are the costs there.
    `total_costs` add each step's `overhead` to those, and decide the `cheapest_batch_size`.
    """

    problem: Problem
    goals: Goals
    overhead: float
    batch_sizes: list[int | None]
    etas: Floats
    excess: Floats
    excess_errors: Floats
    cost: Floats
    stability_limits: Floats
    safe_etas: Floats
    safe_costs: Floats

    @property
    def trusted(self) -> np.ndarray:
        return np.isfinite(self.excess)

    @property
    def stable(self) -> np.ndarray:
        return self.etas < self.stability_limits[:, None]

    @property
    def total_costs(self) -> Floats:
        problems = [self.problem.changed(batch_size=size) for size in self.batch_sizes]
        shares = [step_cost(each, self.overhead) / each.sampler.gradients_per_step for each in problems]
        return self.safe_costs * shares

    @property
    def cheapest_batch_size(self) -> int | None:
        return self.batch_sizes[int(self.total_costs.argmin())]


@progress_shown()
@with_own_remedies
def bias_map(
    problem: Problem,
    sd_tolerance: float | None = None,
    *,
    bias_tolerance: Any = None,
    observe: Any = None,
    batch_sizes: Any = None,
    etas: Any = None,
    overhead: float = OVERHEAD.default,
    seed: int = SEED.default,
    effort: float = AdviseOptions.effort.default,
    executor: Executor | None = None,
    checkpoint: Place = None,
) -> BiasMap:
    """The bias and a run's cost, by batch size and step.

    Parameters:
        problem, sd_tolerance, bias_tolerance, observe, seed, effort: As for `advise`.
        batch_sizes: Up to 32 batch sizes, where None is the full gradient.
        etas: Up to 200 steps.
        overhead: As for `compare_samplers`.
        executor, checkpoint: As for `step_size_study`.

    Returns:
        The `excess` and `cost` of each pair, and `safe_etas`, `safe_costs` and `cheapest_batch_size`.

    >>> problem = pf.Problem(["x"], "(x - z)**2/2", data={"z": [-1, 1]}, beta=1)
    >>> pf.bias_map(problem, batch_sizes=[1, None]).safe_etas.round(2)
    array([0.1 , 0.19])
    """
    goals = goals_of(problem, sd_tolerance, bias_tolerance, observe)
    sizes = _usual_sizes(problem) if batch_sizes is None else given_sizes(problem, batch_sizes)
    if etas is not None:
        etas = np.unique(checked(AdviseOptions.etas, etas))
    drawn = Drawn(problem, 0, None, checked(SEED, seed), checked(AdviseOptions.effort, effort))
    overhead = checked(OVERHEAD, overhead)
    checked_executor(executor)

    def mapped(row: Callable[..., tuple], steps: Floats) -> BiasMap:
        rows = run(partial(row, steps), sizes, stage="Mapping the bias")
        return BiasMap(problem, goals, overhead, sizes, steps, *map(np.array, zip(*rows, strict=True)))

    def on_mesh() -> BiasMap:
        targets, steps = SeriesTargets.solved(problem, goals, 1), etas
        if steps is None:
            smallest = SeriesTargets.solved(problem.changed(batch_size=sizes[0]), goals, 1)
            steps = _usual_etas(smallest, guessed_step(smallest), sizes[-1])
        return mapped(partial(_row, problem, goals, Lengths.of(targets)), steps)

    def by_polynomials() -> BiasMap:
        first = PolynomialRow(drawn, goals, sizes[0])  # which draws ρ, before any job is sent
        steps = _usual_etas(first.targets, first.guessed_step(), sizes[-1]) if etas is None else etas
        if not (chart := mapped(partial(polynomial_row, drawn, goals), steps)).safe_etas.any():
            raise AccuracyError(
                "At no batch size could a step be shown to be within tolerance.",
                "effort",
                [RAISE_EFFORT, Remedy("ask about one batch size, with {}", task="advise")],
            )
        return chart

    with running(executor, checkpoint) as run:
        return routed(problem, on_mesh, by_polynomials, lambda chart: bool(chart.safe_etas.all()))


def _row(problem: Problem, goals: Goals, lengths: Lengths, etas: Floats, size: int | None) -> tuple:
    """One batch size's entries in the fields of `BiasMap`, from `excess` on."""
    problem = problem.changed(batch_size=size)
    targets = SeriesTargets.solved(problem, goals, tabulating_solver(problem).usual_order)
    referees = AdviceReferees(targets, 0, 1.0)

    def cell(eta: float) -> tuple[float, float, float]:
        if eta <= targets.ceiling and (found := referees.quick(eta, IN_RANGE)).doubt <= IN_RANGE:
            is_doubtful = eta > vouched and any(v.shifts_wells(problem, eta) for v in lengths.variances)
            return found.excess, found.error, cost(eta, measure=is_doubtful)
        return math.nan, math.nan, math.nan

    def safe_step(most_dimensions: int) -> float:
        top = min(targets.ceiling / 2, 3 * guessed_step(targets))
        return first_crossing(
            lambda eta: referees.quick(eta, IN_RANGE / 10, most_dimensions).most, top, 1.4, 8
        )

    def cost(eta: float, measure: bool) -> float:
        steps = lengths.burn_in(eta) + lengths.steps(problem, eta, measure=measure)
        return float(steps * problem.sampler.gradients_per_step)

    safe = safe_step(1) or safe_step(2)
    safe_cost = cost(safe, measure=True) if safe else math.inf
    # An estimate that is right at the safe step is spared the measurements near it.
    vouched = 3 * safe if safe and abs(cost(safe, measure=False) / safe_cost - 1) < 0.1 else 0.0
    excess, errors, costs = np.array([cell(eta) for eta in etas]).T
    return excess, errors, costs, stability_limit(problem).eta, safe, safe_cost


def given_sizes(problem: Problem, given: Any) -> list[int | None]:
    given = entries(given, "batch_sizes", AdviseOptions.batch_sizes.longest)
    with blaming("batch_sizes"):
        sizes = {problem.changed(batch_size=size).batch_size for size in given}
    return sorted(sizes, key=lambda size: size or math.inf)


def _usual_sizes(problem: Problem) -> list[int | None]:
    if not problem.sampler.dynamics.accepts_noise:
        return [None]
    ratio = 2 ** max(math.ceil(math.log2(problem.rows) / 6), 1)
    sizes = [ratio**k for k in range(6) if ratio**k < problem.rows]
    return given_sizes(problem, [*sizes, problem.batch_size, None])


def _usual_etas(smallest: BiasTargets, guess: float, largest: int | None) -> Floats:
    """1, 2 and 5 times powers of ten: from the `guess` of the `smallest` batch's step to the limit."""
    low, limit = (
        min(guess, smallest.ceiling / 10) / 5,
        stability_limit(smallest.problem.changed(batch_size=largest)),
    )
    far = smallest.problem.sampler.dynamics.step_like(10 / smallest.solution.curvatures.max())
    high = 1.1 * min(limit.eta, far)
    low = max(min(low, high / 100), 1e-12 * high)
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    etas = np.array([float(f"{digit}e{decade}") for decade in decades for digit in (1, 2, 5)])
    return etas[(etas >= low) & (etas <= 2 * high)]
