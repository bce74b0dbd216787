"""The step-size study: how fast π^N approaches the chain's stationary law as η falls.

The paper guarantees errors of order η^N. What is seen is η^k, for the first k > N with μ_k ≠ 0.
The polynomials have no joint density to measure a distance from, so there test functions alone decide.
"""

from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import Floats
from poisson_fem.chains import options as chain_options
from poisson_fem.errors import (
    RAISE_EFFORT,
    AccuracyError,
    InputError,
    LimitError,
    Remedy,
    blaming,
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
from poisson_fem.solvers.choice import solver_for
from poisson_fem.solvers.polynomial.drawn import Drawn
from poisson_fem.solvers.protocol import Expansion
from poisson_fem.solvers.sharp_bends import SharpBends, sharp_bends, widening
from poisson_fem.solvers.wells import solvable
from poisson_fem.stability.limit import require_stable
from poisson_fem.studies.step_size import polynomial
from poisson_fem.studies.step_size.chains import Chains, check_means, plan, run_chains
from poisson_fem.studies.step_size.law import Measurement, measure_law
from poisson_fem.studies.step_size.rates import LEAST_POINTS, Rate, measured_rate
from poisson_fem.studies.step_size.series import PredictedTerms, Solves, TermSizes, expand

# Steps, as shares of the series' radius. Spare ones serve an order whose errors soon reach the floor.
_LAW_SHARES = {1: 0.1 / 2.0 ** np.arange(6), 2: 0.1 / 2.0 ** np.arange(5)}
_SPARE_SHARES = ((0.14, 0.07), (0.28, 0.2))
_MEAN_SHARES = (0.06, 0.03, 0.015)
_SHARP_RADIUS = 100.0
# Chains run at one of the first beside the exact law, and at all of the second without it.
_CHOICE_SHARES = (0.3, 0.4, 0.5)
_CHAIN_SHARES = np.array([0.4, 0.28, 0.2, 0.14])
# A distance that is 4 times the chains' noise is within a few percent of the truth.
_NOISE_MARGIN = 4.0
# The error in a set of test functions is led by the slowest whose rate is resolved.
_PRECEDENCE = ("below the guarantee", "slower", "as expected", "faster", "unresolved")


@dataclass(frozen=True, eq=False)
class StepSizeStudy(Result, report="step_size.report", task="study"):
    """`referee` is "exact law", "chains" or "polynomials". Each of `test_functions` has a Rate for each N.

    So has `tv`, but with the polynomials it is empty, and the verdicts are those of the test functions.
    """

    solves: Solves | Drawn = field(repr=False)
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
    def solution(self) -> Expansion:
        return self.solves.solution if isinstance(self.solves, Drawn) else self.solves(*self.series.request)

    @cached_property
    def decisive(self) -> list[tuple[str, Rate]]:
        """For each N, what the verdict rests on: total variation, or else the worst test function."""
        if self.tv:
            return [("total variation", rate) for rate in self.tv]

        def rank(entry: tuple[str, Rate]) -> tuple:
            rate = entry[1]
            return _PRECEDENCE.index(rate.verdict), rate.expected, np.nan_to_num(rate.doubt, nan=np.inf)

        orders = range(self.order + 1)
        return [
            min(((label, own[n]) for label, own in self.test_functions.items()), key=rank) for n in orders
        ]

    @property
    def rates(self) -> Floats:
        """The fitted rates behind the verdicts."""
        return np.array([rate.slope for _, rate in self.decisive])

    @property
    def tv_rates(self) -> Floats:
        """The fitted total-variation rate for N = 0..order, or NaN where it has too few points, or none."""
        return np.array([rate.slope for rate in self.tv] or [np.nan] * (self.order + 1))

    @property
    def test_function_rates(self) -> dict[str, Floats]:
        return {label: np.array([rate.slope for rate in own]) for label, own in self.test_functions.items()}

    @property
    def expected_rates(self) -> list[int]:
        return [rate.expected for _, rate in self.decisive]

    @property
    def verdicts(self) -> list[str]:
        return [rate.verdict for _, rate in self.decisive]

    @property
    def missed_orders(self) -> list[str]:
        """A sentence for each N whose rate is slower than expected, or unresolved."""
        return [
            f"The rate of π^{n} in {label} is "
            + (f"{rate.slope:.2f}" if np.isfinite(rate.slope) else "not measured")
            + f" against {rate.expected}: {rate.verdict}."
            for n, (label, rate) in enumerate(self.decisive)
            if rate.verdict not in ("as expected", "faster")
        ]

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
            Past three parameters, only for the three most biased.
        tol: As for `solve`. On a mesh, it is by default tightened until the solver's error is out of the way.
        chains: Whether to run plain chains too.
        effort, seed: A multiplier of the chains' length, and their seed.
        executor: A `concurrent.futures` executor for the jobs. By default they run in this process.
        checkpoint: A folder in which to keep finished jobs, or False for none. By default they are in the
            user's cache until the study ends, so that an interrupted one resumes.

    Returns:
        `tv_rates`, `test_function_rates` and `verdicts` by order, and the errors behind them. Past three
        parameters `tv_rates` are NaN, and the verdicts rest on the test functions' `rates`.

    >>> pf.step_size_study(pf.Problem(["x"], "x**2/2", beta=1), order=2, chains=False).tv_rates.round()
    array([1., 2., 3.])
    """
    chains, effort = checked(StudyOptions.chains, chains), checked(StudyOptions.effort, effort)
    seed = checked(SEED, seed)
    checked_executor(executor)
    solver, dimension = solver_for(problem), problem.dimension
    problem.require_expansion("A step-size study")
    if solver.method == "mesh":
        solvable(problem)
    order = solver.checked_order(order)
    tol = None if tol is None else solver.checked_tol(tol)
    observed = {} if observe is None else chain_options.observables(problem, observe, StudyOptions.observe)
    given = None if etas is None else _checked_steps(problem, etas)
    if dimension == 3 and not chains:
        raise InputError("With three parameters the chains are the only referee. Leave them on.", "chains")

    with running(executor, checkpoint) as run:
        drawn = Drawn(problem, polynomial.ORDER, tol, seed, effort)
        if solver.method != "mesh":
            return _by_polynomials(run, drawn, order, observed, given, chains)
        landscape_of(problem)  # which refuses a kink that is not smoothed
        bends = None if given else sharp_bends(problem)
        if bends and polynomial.can_stand_in(drawn, order):
            # The exact law's lattice cannot follow them, and chains see no bias at steps so small.
            with suppress(AccuracyError, LimitError):
                note = f"The polynomials serve, and give ρ's rate alone. {_too_sharp(problem, bends)}"
                found = _by_polynomials(run, drawn, order, observed, None, chains, note)
                if set(found.verdicts) != {"unresolved"}:
                    return found
            raise _too_sharp(problem, bends)
        solves = Solves(problem)
        steps = _LAW_SHARES.get(dimension, _CHAIN_SHARES) if given is None else np.array(given)
        job = partial(expand, solves, order, tol, observed, unit=given is None)
        try:
            (series,) = run(job, [steps], stage="Solving for the series")
        except (AccuracyError, LimitError) as refusal:
            if polynomial.can_stand_in(drawn, order):
                with suppress(AccuracyError, LimitError):
                    note = f"The mesh is refused, so the polynomials serve. {refusal.cause}"
                    return _by_polynomials(run, drawn, order, observed, given, chains, note)
            raise
        study = _Study(run, solves, series, observed or {f: problem.observable(f) for f in series.means})
        has_law = dimension <= 2 and study.consult_law(given)
        if not has_law and not chains:
            raise AccuracyError(f"{study.notes[-1]} Leave the chains on, to have a referee.", "chains")
        if chains:
            if given:
                wanted = given[:1] if has_law else given
            else:
                wanted = [*map(series.step, _CHOICE_SHARES if has_law else _CHAIN_SHARES)]
            study.consult_chains(wanted, effort, seed, alone=not has_law, is_chosen=not given)
        if bends and not (has_law or study.has_chains):
            raise _too_sharp(problem, bends)
        return study.result()


def _too_sharp(problem: Problem, bends: SharpBends) -> AccuracyError:
    return AccuracyError(
        f"The loss has bends that are about {float(f'{bends.span:.1g}'):,.0f} times narrower than ρ. The "
        "series holds only at steps below their width squared, and with more than one parameter nothing "
        "measures the chain's law there.",
        None,
        [widening(problem, bends.span / 2), Remedy("find the step with {}", task="advise")],
    )


def _by_polynomials(
    run: Run,
    drawn: Drawn,
    order: int,
    observed: dict[str, Observable],
    given: list[float] | None,
    chains: bool,
    *first_notes: str,
) -> StepSizeStudy:
    problem, notes = drawn.solution.problem, list(first_notes)  # ρ is drawn here, before any job is sent
    ((series, etas),) = run(
        partial(polynomial.expand, drawn, observed), [order], stage="Solving for the series"
    )
    observed, etas = observed or {f: problem.observable(f) for f in series.means}, given or etas
    findings = run(
        partial(polynomial.measure, drawn, series, observed), etas, stage="Finding the chain's laws"
    )
    notes += [each for each in findings if isinstance(each, str)]
    if not (found := [each for each in findings if not isinstance(each, str)]):
        raise AccuracyError(findings[0], "etas" if given else None)
    if steps := ", ".join(f"{each.eta:g}" for each in found if each.by_chains):
        notes.append(f"At η = {steps} the polynomials needed chains, to which they gave control variates.")
    runs = run(partial(check_means, drawn, series, observed), found[:chains], stage="Running chains")
    notes += filter(None, map(_doubt_of, runs))
    margins = [polynomial.margin(drawn, phi) for phi in observed.values()]
    return StepSizeStudy(
        drawn,
        series,
        polynomial.POLYNOMIALS,
        np.array([each.eta for each in found]),
        (),
        _test_functions(series, found, margins),
        tuple(each for each in runs if not isinstance(each, str)),
        tuple(notes),
    )


def _doubt_of(run: Chains | str) -> str:
    """Why a run confirms nothing, if so."""
    if isinstance(run, str):
        return run
    return (
        ""
        if run.mixed
        else noted(f"At η = {run.eta:g} the chains have not mixed, and confirm nothing.", RAISE_EFFORT)
    )


def _rates(terms: TermSizes, etas: Floats, errors: Any, floors: Floats, margin: float) -> tuple[Rate, ...]:
    """`errors` has a row for each N."""
    return tuple(
        measured_rate(n, terms.leading(n), etas, own, floors + terms.floor(etas, n), margin)
        for n, own in enumerate(errors)
    )


def _test_functions(
    series: PredictedTerms, found: list[Measurement], margins: list[float]
) -> dict[str, tuple[Rate, ...]]:
    etas, rates = np.array([each.eta for each in found]), {}
    for place, (label, terms) in enumerate(series.means.items()):
        means = np.array([each.means[place] for each in found])
        floors = np.array([each.mean_errors[place] for each in found])
        errors = [means - terms.partial_sums(etas, n) for n in range(series.order + 1)]
        rates[label] = _rates(terms, etas, errors, floors, margins[place])
    return rates


def _checked_steps(problem: Problem, etas: Any) -> list[float]:
    steps = sorted(set(checked(StudyOptions.etas, etas)), reverse=True)
    with blaming("etas"):
        require_stable(problem, steps[0])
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

    @property
    def has_chains(self) -> bool:
        return bool(self._chains)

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
            # A radius far below both that and 1/‖μ_1‖ is a sharp bend's, which holds for means too.
            if _SHARP_RADIUS * series.radius * max([1 / reach, *2 * series.norms.values[1:2]]) < 1:
                return
            etas = [float(f"{share * reach:.2g}") for share in _MEAN_SHARES]
            self._measure([eta for eta in etas if eta > 1.2 * largest], whole=False)

    def _measure(self, etas: list[float], whole: bool = True) -> dict[float, str]:
        """Gives the refusals."""
        job = partial(measure_law, self._solves, self._series, self._observed, whole)
        findings = dict(zip(etas, self._run(job, etas, stage="Computing exact laws"), strict=True))
        self._found += [found for found in findings.values() if not isinstance(found, str)]
        return {eta: found for eta, found in findings.items() if isinstance(found, str)}

    def consult_chains(
        self, etas: list[float], effort: float, seed: int, alone: bool, is_chosen: bool
    ) -> None:
        shared = self._series, self._observed
        (planned,) = self._run(
            partial(plan, self._solves, *shared, effort, alone, is_chosen), [etas], stage="Sizing the chains"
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
            if not isinstance(run, str):
                self._chains.append(run)
            if doubt := _doubt_of(run):
                self.notes.append(doubt)
            elif alone:
                self._found.append(run.measured)

    def result(self) -> StepSizeStudy:
        series, found = self._series, sorted(self._found, key=lambda each: -each.eta)
        etas, orders = np.array([each.eta for each in found]), range(series.order + 1)
        tv = _rates(
            series.norms,
            etas,
            [np.array([each.distances[n] for each in found]) for n in orders],
            np.array([each.floor for each in found]),
            _NOISE_MARGIN if self._referee == "chains" else 10.0,
        )
        tests = _test_functions(series, found, [10.0] * len(series.means))
        return StepSizeStudy(
            self._solves, series, self._referee, etas, tv, tests, tuple(self._chains), tuple(self.notes)
        )
