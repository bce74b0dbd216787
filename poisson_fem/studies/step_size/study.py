"""The step-size study: how fast π^N approaches the chain's stationary law as η falls.

The paper guarantees errors of order η^N. What is seen is η^k, for the first k > N with μ_k ≠ 0.
"""

from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.chains import options as chain_options
from poisson_fem.errors import (
    RAISE_EFFORT,
    AccuracyError,
    InputError,
    StabilityError,
    noted,
    with_own_remedies,
)
from poisson_fem.execution.checkpoint import Place
from poisson_fem.execution.executors import Run, checked_executor, running
from poisson_fem.options import SEED, StudyOptions
from poisson_fem.problem.arguments import checked
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import progress_shown
from poisson_fem.result import Result
from poisson_fem.solvers.choice import tabulating_solver
from poisson_fem.solvers.protocol import TabulatedExpansion
from poisson_fem.solvers.wells import solvable
from poisson_fem.stability.limit import require_stable
from poisson_fem.studies.step_size.chains import Chains, plan, run_chains
from poisson_fem.studies.step_size.law import Measurement, measure_law
from poisson_fem.studies.step_size.rates import LEAST_POINTS, Rate, measured_rate
from poisson_fem.studies.step_size.series import PredictedTerms, Solves, expand

# Steps, as shares of the series' radius. Spare ones serve an order whose errors soon reach the floor.
_LAW_SHARES = {1: 0.1 / 2.0 ** np.arange(6), 2: 0.1 / 2.0 ** np.arange(5)}
_SPARE_SHARES = ((0.14, 0.07), (0.28, 0.2))
_MEAN_SHARES = (0.06, 0.03, 0.015)
# Chains run at one of the first beside the exact law, and at all of the second without it.
_CHOICE_SHARES = (0.3, 0.4, 0.5)
_CHAIN_SHARES = np.array([0.4, 0.28, 0.2, 0.14])
# A distance that is 4 times the chains' noise is within a few percent of the truth.
_NOISE_MARGIN = 4.0


@dataclass(frozen=True, eq=False)
class StepSizeStudy(Result, report="step_size.report", task="study"):
    """`referee` is "exact law" or "chains". `tv` and each of `test_functions` have a Rate for each N."""

    solves: Solves = field(repr=False)
    series: PredictedTerms = field(repr=False)
    referee: str
    etas: Floats
    tv: tuple[Rate, ...]
    test_functions: dict[str, tuple[Rate, ...]]
    chains: tuple[Chains, ...]
    notes: tuple[str, ...]

    @property
    def problem(self) -> Problem:
        return self.solves.problem

    @property
    def order(self) -> int:
        return self.series.order

    @property
    def tol(self) -> float:
        return self.series.tol

    @cached_property
    def solution(self) -> TabulatedExpansion:
        return self.solves(*self.series.request)

    @property
    def tv_rates(self) -> Floats:
        """The fitted total-variation rate for N = 0..order, or NaN where too few points are left."""
        return np.array([rate.slope for rate in self.tv])

    @property
    def test_function_rates(self) -> dict[str, Floats]:
        return {label: np.array([rate.slope for rate in own]) for label, own in self.test_functions.items()}

    @property
    def expected_rates(self) -> list[int]:
        return [rate.expected for rate in self.tv]

    @property
    def verdicts(self) -> list[str]:
        return [rate.verdict for rate in self.tv]

    def _plots(self) -> Any:
        """`plot` has the histogram, the bias and the rates in one row, and `to_html` every picture."""
        return self._reported("summary_plots")


@progress_shown()
@with_own_remedies
def step_size_study(
    problem: Problem,
    order: int = StudyOptions.order.default,
    *,
    etas: Any = None,
    observe: Any = None,
    tol: float | None = None,
    chains: bool = StudyOptions.chains.default,
    effort: float = StudyOptions.effort.default,
    seed: int = SEED.default,
    executor: Executor | None = None,
    checkpoint: Place = None,
) -> StepSizeStudy:
    """Measure the errors of π^0..π^order at several step sizes, and fit their rates.

    Parameters:
        problem, order: As for `solve`.
        etas: Up to 50 steps. By default, five to eight in the asymptotic range and up to three beyond it.
        observe: Up to 50 test functions. By default each parameter and its square, centred if need be.
        tol: As for `solve`. By default it is tightened until the solver's error is out of the way.
        chains: Whether to run chains too.
        effort, seed: A multiplier of the chains' length, and their seed.
        executor: A `concurrent.futures` executor for the jobs. By default they run in this process.
        checkpoint: A folder in which to keep finished jobs, or False for none. By default they are in the
            user's cache until the study ends, so that an interrupted one resumes.

    Returns:
        `tv_rates`, `test_function_rates` and `verdicts` by order, and the errors behind them.

    >>> pf.step_size_study(pf.Problem(["x"], "x**2/2", beta=1), order=2, chains=False).tv_rates.round()
    array([1., 2., 3.])
    """
    chains, effort = checked(StudyOptions.chains, chains), checked(StudyOptions.effort, effort)
    seed = checked(SEED, seed)
    checked_executor(executor)
    solver, dimension = tabulating_solver(solvable(problem)), problem.dimension
    order = solver.checked_order(order)
    tol = None if tol is None else solver.checked_tol(tol)
    observed = {} if observe is None else chain_options.observables(problem, observe, StudyOptions.observe)
    given = None if etas is None else _checked_steps(problem, etas)
    if dimension > 2 and not chains:
        raise InputError("With three parameters the chains are the only referee. Leave them on.", "chains")

    with running(executor, checkpoint) as run:
        solves = Solves(problem)
        steps = _LAW_SHARES.get(dimension, _CHAIN_SHARES) if given is None else np.array(given)
        job = partial(expand, solves, order, tol, observed, unit=given is None)
        (series,) = run(job, [steps], stage="Solving for the series")
        study = _Study(run, solves, series, observed or {f: problem.observable(f) for f in series.means})
        has_law = dimension <= 2 and study.consult_law(given)
        if not has_law and not chains:
            raise AccuracyError(f"{study.notes[-1]} Leave the chains on, to have a referee.", "chains")
        if chains:
            if given:
                wanted = given[:1] if has_law else given
            else:
                wanted = [*map(series.step, _CHOICE_SHARES if has_law else _CHAIN_SHARES)]
            study.consult_chains(wanted, effort, seed, alone=not has_law)
        return study.result()


def _checked_steps(problem: Problem, etas: Any) -> list[float]:
    steps = sorted(set(checked(StudyOptions.etas, etas)), reverse=True)
    try:
        require_stable(problem, steps[0])
    except StabilityError as error:
        raise StabilityError(error.cause, "etas", error.remedies) from None
    return steps


class _Study:
    """Gathers the referees' findings."""

    def __init__(
        self, run: Run, solves: Solves, series: PredictedTerms, observed: dict[str, Observable]
    ) -> None:
        self._run, self._solves, self._series, self._observed = run, solves, series, observed
        self._referee = "chains"
        self._found: list[Measurement] = []
        self._chains: list[Chains] = []
        self.notes = list(series.notes)

    def consult_law(self, given: list[float] | None) -> bool:
        """Whether the exact law can be the referee."""
        etas = given or [*map(self._series.step, _LAW_SHARES[self._solves.problem.dimension])]
        # Refusals can be slow, so the likeliest step goes first, alone.
        first = etas if given else [etas[len(etas) // 2]]
        refusals = self._measure(first)
        if self._found:
            refusals |= self._measure([eta for eta in etas if eta not in first])
        if refusals:
            steps = ", ".join(f"{eta:g}" for eta in refusals)
            self.notes.append(f"The exact law is refused at η = {steps}. {refusals[min(refusals)]}")
        if len(self._found) < min(LEAST_POINTS, len(etas)):
            self._found.clear()
            return False
        self._referee = "exact law"
        if not given:
            self._add_larger_steps()
        return True

    def _add_larger_steps(self) -> None:
        """For errors that reach the floor too soon. Means stay asymptotic much further than the density."""
        series = self._series
        for spare in _SPARE_SHARES:
            if min(rate.clear for rate in self.result().tv) < LEAST_POINTS + (spare is _SPARE_SHARES[0]):
                self._measure([*map(series.step, spare)])
        if any(
            rate.clear < LEAST_POINTS and series.means[label].is_seen(rate.expected)
            for label, rates in self.result().test_functions.items()
            for rate in rates
        ):
            largest = max(each.eta for each in self._found)
            reach = min(2 / series.curvature, 1.6 * series.stability_limit)
            etas = [float(f"{share * reach:.2g}") for share in _MEAN_SHARES]
            self._measure([eta for eta in etas if eta > 1.2 * largest], whole=False)

    def _measure(self, etas: list[float], whole: bool = True) -> dict[float, str]:
        """Gives the refusals."""
        job = partial(measure_law, self._solves, self._series, self._observed, whole)
        findings = dict(zip(etas, self._run(job, etas, stage="Computing exact laws"), strict=True))
        self._found += [found for found in findings.values() if not isinstance(found, str)]
        return {eta: found for eta, found in findings.items() if isinstance(found, str)}

    def consult_chains(self, etas: list[float], effort: float, seed: int, alone: bool) -> None:
        shared = self._series, self._observed
        (planned,) = self._run(
            partial(plan, self._solves, *shared, effort, alone), [etas], stage="Sizing the chains"
        )
        if isinstance(planned, str):
            self.notes.append(planned)
            return
        lengths, bins = planned
        jobs = [
            (length, (seed * StudyOptions.etas.longest + place) % SEED.most)
            for place, length in enumerate(lengths)
        ]
        job = partial(run_chains, self._solves.problem, *shared, bins, not alone)
        for run in self._run(job, jobs, stage="Running chains"):
            if isinstance(run, str):
                self.notes.append(run)
                continue
            self._chains.append(run)
            if not run.mixed:
                self.notes.append(
                    noted(f"At η = {run.eta:g} the chains have not mixed, and confirm nothing.", RAISE_EFFORT)
                )
            elif alone:
                self._found.append(run.measured)

    def result(self) -> StepSizeStudy:
        series, found = self._series, sorted(self._found, key=lambda each: -each.eta)
        etas, orders = np.array([each.eta for each in found]), range(series.order + 1)

        def rates(terms: Any, errors: Any, floors: Any, margin: float = 10.0) -> tuple[Rate, ...]:
            return tuple(
                measured_rate(n, terms.leading(n), etas, errors(n), floors + terms.floor(etas, n), margin)
                for n in orders
            )

        def test_function(place: int, terms: Any) -> tuple[Rate, ...]:
            means = np.array([each.means[place] for each in found])
            floors = np.array([each.mean_errors[place] for each in found])
            return rates(terms, lambda n: means - terms.partial_sums(etas, n), floors)

        tv = rates(
            series.norms,
            lambda n: np.array([each.distances[n] for each in found]),
            np.array([each.floor for each in found]),
            _NOISE_MARGIN if self._referee == "chains" else 10.0,
        )
        tests = {label: test_function(place, series.means[label]) for place, label in enumerate(series.means)}
        return StepSizeStudy(
            self._solves, series, self._referee, etas, tv, tests, tuple(self._chains), tuple(self.notes)
        )
