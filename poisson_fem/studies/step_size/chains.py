"""Chains as referee: how many to run and for how long, and what they say of ρ, each π^N and the exact law.

A mean over n steps has the variance σ²/(nη), with σ² from the Poisson equation. So a bias δ shows at
z standard errors after n = z²σ²/(ηδ²). Forgetting a start takes several times τ = 1/(η·gap) steps.
"""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.chains.options import ChainRanges
from poisson_fem.chains.run import Run
from poisson_fem.chains.sample import sample, step_work
from poisson_fem.distribution import Distribution
from poisson_fem.errors import AccuracyError, LimitError, StabilityError, noted, setting
from poisson_fem.exact.law import exact_law
from poisson_fem.laws.density import Density
from poisson_fem.laws.marginals import MarginalLaw
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.choice import tabulating_solver
from poisson_fem.solvers.polynomial.drawn import Drawn
from poisson_fem.solvers.polynomial.law import Law
from poisson_fem.studies.step_size.law import Measurement, law_means
from poisson_fem.studies.step_size.series import PredictedTerms, Solves
from poisson_fem.validation.binned import Binned

# In the chains' units of work, of which one core does some 4e10 a second. Alone, they get four times as much.
_WORK = 2.5e11
AGREES = 4.0  # standard errors
_TARGET_Z = 40.0
_LEAST_DRAWS = 1.5e6  # effective ones, for a smooth histogram
_LEAST_MEANS = 2e5  # times τ, for means to 0.3% of a standard deviation
_BURN_IN = 8.0  # times τ
_CHAINS = (256, 128, 64, 32)
_BINS = 48
_BEARABLE_EFFORT = 500  # under an hour


class Length(NamedTuple):
    eta: float
    chains: int
    steps: int
    burn_in: int


class Bins(NamedTuple):
    """The coordinates' `edges` (d, bins + 1), and the `masses` (order + 1, d, bins) of each ρμ_k."""

    edges: Floats
    masses: Floats


@dataclass(frozen=True, eq=False)
class Chains:
    """One run. `measured.distances` are binned total variations, of the marginal where they are largest.

    Arrays over observables are in the study's order, and those over bins are masses of shape (d, bins).
    `z[N]` holds the chains' means against π^N, so `z[0]` is against ρ. Unless `mixed`, they confirm nothing.
    Beside the polynomials there are no bins, and their means stand for the exact law's. The bins are equal
    on the chain's scale, and so their `edges` are those of log(tau) for a bounded tau.
    """

    length: Length
    mixed: bool
    mixing_note: str
    measured: Measurement
    z: Floats
    edges: Floats
    histogram: Floats
    histogram_errors: Floats
    series_masses: Floats
    exact_masses: Floats | None = None
    exact_z: Floats | None = None
    exact_distance: float | None = None

    @property
    def eta(self) -> float:
        return self.length.eta

    @property
    def matches_exact_law(self) -> bool | None:
        """None if there is no exact law, or the chains have not mixed."""
        if self.exact_z is None or not self.mixed or np.isnan(self.exact_z).all():
            return None
        return bool(np.nanmax(abs(self.exact_z)) < AGREES)

    @property
    def rejects_rho(self) -> bool | None:
        return bool(abs(self.z[0]).max() >= AGREES) if self.mixed else None


def plan(
    solves: Solves,
    series: PredictedTerms,
    observed: dict[str, Observable],
    effort: float,
    alone: bool,
    is_chosen: bool,
    etas: list[float],
) -> tuple[list[Length], Bins] | str:
    """The runs that the work allows, or why there are none.

    Chains that are `alone` run at all of `etas`. Others run at the first at which their bias will show.
    If the step `is_chosen` by the study, none are run that could not tell the chain's law from ρ.
    """
    problem = solves.problem
    affordable = affordable_steps(problem, observed.values()) * (4 if alone else 1)
    try:
        times = np.maximum(
            1 / (np.array(etas) * max(tabulating_solver(problem).relaxation_rate(), 1e-100)), 2.0
        )
        shortest = 2 * _BURN_IN * _CHAINS[-1] * times
        # A smaller step has less bias to show, and longer to wait for it.
        totals = effort * affordable * times**2.5 / (times**2.5).sum()
        needed = np.zeros(len(etas))
        if is_chosen or not alone:
            needed = _steps_to_reject(problem, series, observed, np.array(etas))
        least = float(needed.min() * (AGREES / _TARGET_Z) ** 2 / affordable)
        if not alone:
            enough = np.maximum(needed / 4, shortest) <= effort * affordable
            first = int(enough.argmax()) if enough.any() else -1
            etas, times, shortest = [etas[first]], times[[first]], shortest[[first]]
            totals = effort * np.minimum(np.maximum(2 * _LEAST_DRAWS * times, needed[first]), affordable)
        if shortest.sum() > 2 * effort * affordable:
            return _too_slow(etas[0], times[0], shortest.sum() / affordable)
        if is_chosen and effort < least < math.inf:
            return noted(
                f"No chains were run: the series holds only up to η = {max(etas):g}, where its bias is too "
                "small for them to see.",
                *[setting("use {}", effort=math.ceil(2 * least))] * (2 * least <= _BEARABLE_EFFORT),
            )
        lengths = [_length(*each) for each in zip(etas, times, np.maximum(totals, shortest), strict=True)]
        return lengths, _bins(solves, series, max(etas))
    except (AccuracyError, LimitError) as refusal:
        return f"No chains were run. {refusal}"


def check_means(
    drawn: Drawn, series: PredictedTerms, observed: dict[str, Observable], found: Measurement
) -> Chains | str:
    """A plain run where the polynomials `found` these means, or why there is none. It has no histogram."""
    problem, eta, effort, gibbs = drawn.problem, found.eta, drawn.effort, drawn.solution.gibbs
    law, affordable = Law.stretched(gibbs, eta), affordable_steps(problem, observed.values())
    time = max(law.relaxation_steps, 2.0)
    if (shortest := 2 * _BURN_IN * _CHAINS[-1] * time) > 2 * effort * affordable:
        return _too_slow(eta, time, shortest / affordable)
    unbiased, doubts = np.array([gibbs.mean(phi) for phi in observed.values()]).T
    variances = np.array([law.step_variance(phi) if phi.support else np.inf for phi in observed.values()])
    needed = _TARGET_Z**2 / np.nanmax((found.means - unbiased) ** 2 / variances, initial=1e-300)
    length = _length(eta, time, max(effort * min(max(needed, _LEAST_MEANS * time), affordable), shortest))
    try:
        run = sample(problem, **length._asdict(), seed=drawn.seed, observe=list(observed.values()))
    except StabilityError as refusal:
        return f"The chains at η = {eta:g} failed. {refusal}"
    none = np.empty((0, 0))
    return Chains(
        length,
        bool(run.mixed),
        run.mixing_note,
        Measurement(eta, np.full(series.order + 1, np.nan), np.nan, *_means(run)),
        _series_scores(run, series, doubts),
        edges=none,
        histogram=none,
        histogram_errors=none,
        series_masses=none,
        exact_z=_scores(run, found.means, found.mean_errors + doubts),
    )


def affordable_steps(problem: Problem, observed: Iterable[Observable] = ()) -> float:
    """Over all chains."""
    return _WORK / step_work(problem, _CHAINS[0], observed)


def _too_slow(eta: float, time: float, effort: float) -> str:
    return (
        f"No chains were run: at η = {eta:g} they take {time:.2g} steps to mix, "
        f"which needs an effort of {effort:.2g}. A preconditioner helps badly scaled parameters to mix, "
        "and a smaller beta helps if there are deep wells."
    )


def _means(run: Run) -> Floats:
    """The means, and their standard errors."""
    return np.array([list(run.mean.values()), list(run.stderr.values())])


def _scores(run: Run, values: Floats, bars: Floats) -> Floats:
    """`bars` are bounds, so a score under AGREES is a gap within its bar and so many standard errors."""
    means, stderrs = _means(run)
    return (means - values) / np.maximum((stderrs if run.mixed else np.nan) + bars / AGREES, 1e-300)


def _series_scores(run: Run, series: PredictedTerms, doubts: Floats | float = 0.0) -> Floats:
    """Against each π^N. `doubts` are errors that its floors leave out."""
    step, terms = np.array(run.eta), series.means.values()
    sums = (
        np.array([(t.partial_sums(step, n), t.floor(step, n)) for t in terms]).T
        for n in range(series.order + 1)
    )
    return np.array([_scores(run, values, floors + doubts) for values, floors in sums])


def _steps_to_reject(
    problem: Problem, series: PredictedTerms, observed: dict[str, Observable], etas: Floats
) -> Floats:
    """At each step size, for the observable whose bias is largest beside its spread."""
    biases = {
        label: abs(etas * np.polyval(terms.values[:0:-1], etas)) for label, terms in series.means.items()
    }
    label = max(biases, key=lambda label: biases[label][0] / max(series.spreads[label], 1e-300))
    if biases[label].all():
        with suppress(AccuracyError, LimitError):
            variance = tabulating_solver(problem).poisson(observed[label], 0.1).asymptotic_variance
            return variance / etas * (_TARGET_Z / biases[label]) ** 2
    return np.full(len(etas), np.inf)


def _length(eta: float, time: float, total: float) -> Length:
    burn_in = math.ceil(_BURN_IN * time)
    chains = next((count for count in _CHAINS if total >= 6 * count * burn_in), _CHAINS[-1])
    return Length(eta, chains, max(math.ceil(total / chains) - burn_in, burn_in), burn_in)


def _bins(solves: Solves, series: PredictedTerms, eta: float) -> Bins:
    solution, orders = solves(*series.request), np.arange(series.order + 1)
    # π^N is linear in its terms, so one step gives them all. It is small, so that π^N is like ρ.
    eta = min(eta, series.step(0.3))
    marginals = [_marginals(Density(solution, eta, int(order))) for order in orders]
    ends = np.array([marginal.quantile([1e-4, 1 - 1e-4]) for marginal in marginals[0]])
    ends += 0.08 * np.diff(ends) * [-1, 1]
    edges = np.linspace(ends[:, 0], ends[:, 1], _BINS + 1, axis=1)
    masses = np.diff([_masses(each, edges) for each in marginals], axis=0, prepend=0)
    return Bins(edges, masses / eta ** orders[:, None, None])


def _marginals(distribution: Distribution) -> list[MarginalLaw]:
    return [MarginalLaw.of(distribution, name) for name in distribution.problem.parameters]


def _masses(marginals: list[MarginalLaw], edges: Floats) -> Floats:
    return np.diff([marginal.cdf(own) for marginal, own in zip(marginals, edges, strict=True)])


def run_chains(
    problem: Problem,
    series: PredictedTerms,
    observed: dict[str, Observable],
    bins: Bins,
    with_law: bool,
    job: tuple[Length, int],
) -> Chains | str:
    """One run, from its length and its seed, or why it failed."""
    length, seed = job
    eta, orders = length.eta, range(series.order + 1)
    try:
        run = sample(
            problem,
            **length._asdict(),
            seed=seed,
            observe=list(observed.values()),
            bins=_BINS,
            ranges=ChainRanges(bins.edges[:, [0, -1]]),
        )
    except StabilityError as refusal:
        return f"The chains at η = {eta:g} failed. {refusal}"
    binned = Binned(run.unconstrained_marginals)
    exact: tuple = ()
    if with_law:
        with suppress(AccuracyError, LimitError):
            law = exact_law(problem, eta, tol=1e-6)
            masses = _masses(_marginals(law), bins.edges)
            exact = masses, _scores(run, *law_means(law, observed)), binned.distance(masses)

    predicted = np.cumsum(bins.masses * eta ** np.array(orders)[:, None, None], axis=0)
    distances = np.array([binned.distance(masses) for masses in predicted])
    measured = Measurement(eta, distances, binned.noise_floor, *_means(run))
    return Chains(
        length,
        bool(run.mixed),
        run.mixing_note,
        measured,
        _series_scores(run, series),
        bins.edges,
        binned.shares[:, :-1],
        binned.errors[:, :-1],
        predicted,
        *exact,
    )
