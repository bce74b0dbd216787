"""The expected generalization gap E[π^N_z(F) − π^N_z(F_z)] over data sets z of n rows, and its rate."""

from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil, e, log
from typing import Any, NamedTuple

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.chains.options import check_problem
from poisson_fem.errors import AccuracyError, Error, LimitError, with_own_remedies
from poisson_fem.execution.checkpoint import Place
from poisson_fem.execution.executors import checked_executor, running
from poisson_fem.options import SEED, GeneralizeOptions
from poisson_fem.problem.arguments import checked, positive
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import progress_shown
from poisson_fem.result import Result
from poisson_fem.solvers.choice import tabulating_solver
from poisson_fem.solvers.wells import curvature_at_modes
from poisson_fem.studies.generalization.controls import all_losses, reference_of
from poisson_fem.studies.generalization.population import Population, Sampler, at_size
from poisson_fem.studies.generalization.size import SizeResult, study_size
from poisson_fem.validation.rates import RateFit, fit_rate

MOST_VALUES = 100_000_000  # in all the data sets of one size
_PLANNING_ROWS = 1000


class Plan(NamedTuple):
    """On `size` rows, `steps` steps of `eta` from near F's minimizer give a mean gap within `epsilon`."""

    epsilon: float
    size: int
    eta: float
    steps: int


@dataclass(frozen=True, eq=False)
class GeneralizationStudy(Result, report="generalization.report", task="generalize"):
    """Arrays have one entry for each of `sizes`. If `plan` was refused it is None, and `notes` say why."""

    problem: Problem = field(repr=False)
    eta: float
    order: int
    tol: float
    seed: int
    is_sampled: bool
    results: tuple[SizeResult, ...]
    population: Floats = field(repr=False)
    plan: Plan | None
    notes: tuple[str, ...]

    @property
    def sizes(self) -> Integers:
        return self._each("size")

    @property
    def mean(self) -> Floats:
        return self.mean_by_order[-1]

    @property
    def stderr(self) -> Floats:
        """Of `mean`, from the scatter between data sets and the solver's error."""
        return self.stderr_by_order[-1]

    @property
    def mean_by_order(self) -> Floats:
        """[N, size], from the same data sets."""
        return self._each("gap")[:, 0].T

    @property
    def stderr_by_order(self) -> Floats:
        return self._each("gap")[:, 1].T

    @property
    def solver_error(self) -> Floats:
        return self._each("gap")[:, 2, -1]

    @property
    def truncation_error(self) -> Floats:
        """How far the gap of the chain's own stationary law may be from that of π^N."""
        return self._each("gap")[:, 3, -1]

    @property
    def suboptimality(self) -> Floats:
        """E π^N_z(F) − min F."""
        return self._each("suboptimality")[:, 0, -1]

    @property
    def suboptimality_stderr(self) -> Floats:
        return self._each("suboptimality")[:, 1, -1]

    @property
    def stability(self) -> Floats:
        """The largest |π^N_z(f(·, y)) − π^N_z'(f(·, y))| met, for z and z' that differ in one row."""
        return self._each("stability")

    @property
    def stability_constant(self) -> float:
        """The largest n × `stability`: a lower bound on the C of C/n-uniform stability."""
        return float((self.sizes * self.stability).max())

    @property
    def chain_mean(self) -> Floats:
        return self._each("chain_mean")

    @property
    def chain_stderr(self) -> Floats:
        return self._each("chain_stderr")

    @cached_property
    def fit(self) -> RateFit:
        """Of the gaps that stand three standard errors above zero."""
        return fit_rate(self.sizes, self.mean, self.stderr, margin=3.0, least=2)

    @property
    def rate(self) -> float:
        """The slope of log gap against log n, which should be −1."""
        return self.fit.slope

    @property
    def constant(self) -> float:
        """A C with |gap| ≤ C/n at every measured size, for every step up to `eta`."""
        terms = abs(np.diff(self.mean_by_order, axis=0, prepend=0.0)).sum(axis=0)
        return float((self.sizes * (terms + 2 * self.stderr)).max())

    def reach(self, epsilon: float) -> Plan:
        """The (n, η, k) for a gap within `epsilon`: half for π^N, a quarter each for η and for k."""
        epsilon, least = positive(epsilon, "epsilon"), int(self.sizes.min())
        truncation = float((self.sizes * self.truncation_error).max())
        if not np.isfinite(truncation):
            raise AccuracyError(
                f"The chain's own gap has no bound at η = {self.eta:g}. Study a smaller step.", "eta"
            )
        if self.constant / epsilon > 1e12:
            raise LimitError(f"A gap of {epsilon:g} needs over 1e12 rows. Ask for a larger one.", "epsilon")
        size = max(ceil(2 * self.constant / epsilon), least)
        # A prior that held the measured gaps down fades with n, so the population is asked at the new size.
        everyone = at_size(self.problem, self.population, size)
        variance = _variance_of_losses(everyone)
        size = max(size, ceil(2 * everyone.beta * variance / epsilon))
        eta = self.eta * min(1.0, (size * epsilon / 4 / (truncation + 1e-300)) ** (1 / (self.order + 1)))
        rate = tabulating_solver(at_size(self.problem, self.population, size)).relaxation_rate()
        distance = np.sqrt(variance / size) + epsilon / 2
        return Plan(epsilon, size, eta, ceil(2 * log(max(4 * distance / epsilon, e)) / (rate * eta)))

    def _each(self, name: str) -> Any:
        return np.array([getattr(result, name) for result in self.results])


@progress_shown()
@with_own_remedies
def generalization_study(
    problem: Problem,
    sizes: Any = GeneralizeOptions.sizes.default,
    eta: float | None = None,
    order: int = GeneralizeOptions.order.default,
    *,
    seed: int = SEED.default,
    datasets: int | None = None,
    sampler: Sampler | None = None,
    epsilon: float | None = None,
    chains: bool = GeneralizeOptions.chains.default,
    tol: float | None = None,
    executor: Executor | None = None,
    checkpoint: Place = None,
) -> GeneralizationStudy:
    """Estimate the gap between the population's loss and the data set's own under π^N, by the data's size.

    Parameters:
        problem: A `Problem`, whose table is the population. A given β stays fixed; a defaulted one follows n.
        sizes: Up to 30 numbers of rows.
        eta: The step η. By default, 0.05 over the population's curvature.
        order, tol: As for `solve`.
        datasets: The draws of each size. By default 100, 60 and 30 in one, two and three dimensions, and more
            where most of them repeat.
        sampler: A function of (rng, n) that draws named columns, in place of the table's rows.
        epsilon: The gap that `plan` is to reach. By default, a tenth of the smallest that was measured.
        chains, seed, executor, checkpoint: As for `step_size_study`.

    Returns:
        The gap's `mean` and `stderr` for each of `sizes`, its `rate` in n, and the `plan`.

    >>> problem = pf.Problem(["x"], "z*x**2/2", data={"z": [1, 3]}, beta=1)
    >>> pf.generalization_study(problem, [10], eta=0.3, order=2, chains=False).mean.round(3)
    array([0.012])
    """
    check_problem(problem)
    solver = tabulating_solver(problem)
    problem.require_expansion("A generalization study")
    sizes = checked(GeneralizeOptions.sizes, sizes)
    eta, seed = checked(GeneralizeOptions.eta, eta), checked(SEED, seed)
    order, tol = solver.checked_order(order), solver.checked_tol(tol)
    datasets = checked(GeneralizeOptions.datasets, datasets)
    epsilon, chains = checked(GeneralizeOptions.epsilon, epsilon), checked(GeneralizeOptions.chains, chains)
    if (
        values := (datasets or solver.usual_solves) * (max(sizes) + 256) * problem.table.shape[1]
    ) > MOST_VALUES:
        raise LimitError(
            f"The data sets of one size would hold {values:,} values, and the limit is {MOST_VALUES:,}. "
            "Use smaller sizes, or fewer datasets.",
            "sizes",
        )
    checked_executor(executor)
    population = Population.of(problem, sampler, np.random.default_rng([seed, 0]))
    if eta is None:
        eta = float(f"{0.05 / curvature_at_modes(at_size(problem, population.table, min(sizes))):.1g}")
    found = {}
    with running(executor, checkpoint) as run:
        for size in sorted(set(sizes)):
            # Each size has its own streams, so that it does not depend on the others.
            trial, rng = np.random.default_rng([seed, size]).spawn(2)
            count = datasets or population.affordable(trial, size, solver.usual_solves)
            found[size] = study_size(
                population,
                size,
                eta=eta,
                order=order,
                tol=tol,
                datasets=count,
                has_chains=chains,
                rng=rng,
                run=run,
            )
    results = tuple(found[size] for size in sizes)
    notes = [f"n = {each.size}: {each.mixing_note}" for each in found.values() if each.mixing_note]
    study = GeneralizationStudy(
        problem, eta, order, tol, seed, sampler is not None, results, population.table, None, tuple(notes)
    )
    epsilon = epsilon or float(f"{(abs(study.mean) + study.stderr).min() / 10:.1g}") or 1.0
    try:
        return replace(study, plan=study.reach(epsilon))
    except Error as error:
        return replace(study, notes=(*notes, f"There is no plan for a smaller gap. {error}"))


def _variance_of_losses(everyone: Problem) -> float:
    """E Var_ρ(f(·, z) − F). β times it is the limit of n × gap."""
    reference = reference_of(0, everyone)
    blocks = np.array_split(everyone.table, ceil(everyone.rows / _PLANNING_ROWS))
    squares = [
        (reference.centred(all_losses(everyone, rows, reference.points)) ** 2 @ reference.weights[0]).sum()
        for rows in blocks
    ]
    return float(np.sum(squares) / everyone.rows)
