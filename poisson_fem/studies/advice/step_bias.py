"""What a given step does to each parameter's mean, standard deviation and central 95% interval."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from poisson_fem.chains.run import Run
from poisson_fem.errors import AccuracyError, InputError, LimitError, setting, with_own_remedies
from poisson_fem.laws.density import Density
from poisson_fem.laws.quantiles import Quantiles
from poisson_fem.options import SD_TOLERANCE, SEED, AdviseOptions
from poisson_fem.problem.arguments import checked
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import progress_shown
from poisson_fem.result import Result
from poisson_fem.solvers.choice import tabulating_solver
from poisson_fem.solvers.polynomial.gibbs import heavy_wells
from poisson_fem.solvers.smoothing import SmoothingShift
from poisson_fem.stability.limit import StabilityLimit, require_stable, stability_limit
from poisson_fem.stability.power_tails import require_means
from poisson_fem.studies.advice.conventions import OURS, LibraryStep, eta_from, library_steps
from poisson_fem.studies.advice.geometry import last_batch_share
from poisson_fem.studies.advice.lyapunov import lyapunov_biases, lyapunov_bounded_ends
from poisson_fem.studies.advice.polynomial.referee import PolynomialReferee
from poisson_fem.studies.advice.referees import CHAINS, NO_CHAINS, STANDARD_ERRORS, AdviceReferees, Evidence
from poisson_fem.studies.advice.route import routed
from poisson_fem.studies.advice.series_targets import SeriesTargets
from poisson_fem.studies.advice.targets import BiasTargets, Reading, goals_of

ENDS = {"2.5%": 0.025, "97.5%": 0.975}
IN_RANGE = 0.1  # an error that will do, as a share of the worst bias or of its tolerance
_LEVELS = list(ENDS.values())
_ROUGH = 0.1  # a quantile's error, in standard deviations
_GROUPS = 32
_FINEST = 1e-4  # precision, which is the least `tol` that draws reach


@dataclass(frozen=True)
class Bias:
    """The chain's stationary value is `unbiased` + `bias`, and `bias` is right within `error`.

    `relative` is the bias in standard deviations of the parameter under ρ, and NaN for an observable.
    `lyapunov` is what the chain linearized at the lowest mode gives for `bias`, with its relative widening
    applied to ρ's standard deviation. It has no bar, and is NaN where that chain has no law.
    """

    unbiased: float
    bias: float
    error: float
    relative: float
    source: str
    lyapunov: float = math.nan


_Found = tuple[dict[str, Bias], str, float, SmoothingShift | None]  # the fields from `biases` on


@dataclass(frozen=True, eq=False)
class StepBias(Result, report="advice.report:step"):
    """`biases` has the keys "mean of x", "sd of x", "2.5% of x" and "97.5% of x", and those of `observe`.

    `method` is the solver's, "mesh" or "polynomial". The report's notes hold the biases to `sd_tolerance`.
    `last_batch_share` and `smoothing` are as in `Advice`.
    """

    problem: Problem
    eta: float
    stability_limit: StabilityLimit
    libraries: dict[str, LibraryStep]
    biases: dict[str, Bias]
    method: str
    last_batch_share: float = 0.0
    smoothing: SmoothingShift | None = None
    sd_tolerance: float = SD_TOLERANCE


def biases_of(targets: BiasTargets, reading: Reading) -> dict[str, Bias]:
    deviations, units = targets.unbiased[targets.sds], np.ones(len(targets.labels))
    units[targets.sds] = deviations
    scales = np.concatenate([deviations, deviations, [math.nan] * len(targets.goals.observables)])
    biases = reading.biases * units
    rows = np.column_stack([targets.unbiased, biases, reading.errors * units, biases / scales]).tolist()
    shortcuts = (lyapunov_biases(targets)(reading.eta) * units).tolist()
    return {
        label: Bias(unbiased, bias, error, relative, source, shortcut)
        for label, (unbiased, bias, error, relative), source, shortcut in zip(
            targets.labels, rows, reading.sources, shortcuts, strict=True
        )
    }


@progress_shown()
@with_own_remedies
def step_bias(
    problem: Problem,
    step: float,
    units: str = OURS,
    *,
    temperature: float | None = None,
    observe: Any = None,
    sd_precision: float | None = None,
    seed: int = SEED.default,
    effort: float = AdviseOptions.effort.default,
) -> StepBias:
    """The bias that a step gives to means, standard deviations and 95% intervals.

    Parameters:
        problem, seed, effort: As for `advise`.
        step, units, temperature: The step, as for `eta_from`.
        observe: Further observables, whose means get a bias too.
        sd_precision: The `error` allowed in each standard deviation's bias, as a share of that standard
            deviation. Chains may run ten times as long for it. By default errors are up to about 0.01.

    Returns:
        `biases` by quantity, each with its `unbiased` value, `bias`, `error`, `relative` size and `source`,
        and the `lyapunov` estimate of the bias.

    >>> result = pf.step_bias(pf.Problem(["x"], "x**2/2", beta=1), 0.72)
    >>> print(f"{result.biases['sd of x'].bias:.3f}")
    0.250
    """
    eta, effort = eta_from(problem, step, units, temperature), checked(AdviseOptions.effort, effort)
    goals, allowed = goals_of(problem, None, None, observe), checked(AdviseOptions.sd_precision, sd_precision)
    if (allowed := allowed or math.inf) < _FINEST:
        raise InputError(
            f"sd_precision is {allowed:g}, and the finest is {_FINEST:g}.",
            "sd_precision",
            [setting("use {} or more", sd_precision=_FINEST)],
        )

    def on_mesh() -> _Found:
        targets = SeriesTargets.solved(problem, goals)
        require_stable(problem, eta)
        require_means(problem, eta, goals.observables.values())
        table = _by_referees(AdviceReferees(targets, seed, effort, allowed), eta)
        return table, "mesh", 0.0, targets.solution.smoothing

    def by_polynomials() -> _Found:
        heavy_wells(problem)  # which refuses a loss that has no law at any step
        require_stable(problem, eta)
        require_means(problem, eta, goals.observables.values())
        (referee := PolynomialReferee(problem, goals, seed, effort, precision=allowed)).measure(eta)
        reading, ends = referee.reading(referee.law), referee.ends(_LEVELS)
        targets = referee.final_targets
        share = last_batch_share(targets, eta)
        return _table(targets, reading, ends), "polynomial", share, targets.solution.smoothing

    found = routed(problem, on_mesh, by_polynomials)
    return StepBias(problem, eta, stability_limit(problem), library_steps(problem, eta), *found)


def _by_referees(referees: AdviceReferees, eta: float) -> dict[str, Bias]:
    targets, problem, goals, found = referees.targets, referees.problem, referees.targets.goals, None
    with suppress(AccuracyError, LimitError):
        found = referees.law(eta)
    if found is None and problem.dimension < 3:
        targets = referees.targets = SeriesTargets.solved(
            problem, goals, tabulating_solver(problem).high_order
        )
    found = found or referees.equations(eta)
    errors = found.reading.errors
    is_enough = np.isfinite(errors).all() and errors[targets.sds].max() <= referees.precision
    if found.source is None and not (found.doubt <= IN_RANGE and is_enough):
        try:
            found = _chains(referees, eta)
        except AccuracyError as refusal:
            # Wide bars are better than none, unless the polynomials' chains can narrow them.
            if refusal.field == NO_CHAINS or not is_enough:
                raise
    targets.require(found.reading, referees.precision, 0.0 if found.witness == CHAINS else math.inf)
    unbiased = [Density(targets.solution, 0.0, 0).quantile(name, _LEVELS) for name in problem.parameters]
    return _table(targets, found.reading, list(zip(unbiased, _ends(referees, found, unbiased), strict=True)))


def _table(
    targets: BiasTargets, reading: Reading, ends: list[tuple[Quantiles, Quantiles]]
) -> dict[str, Bias]:
    """`ends` has each parameter's interval under ρ and under the chain's law."""
    biases = biases_of(targets, reading)
    table: dict[str, Bias] = {}
    shifts = np.outer(ndtri(_LEVELS), [biases[label].lyapunov for label in targets.labels[targets.sds]])
    if bounded := targets.problem.parameter_space.bounded:
        unbiased = np.transpose([np.asarray(pair[0]) for pair in ends])
        shifts[:, bounded] = lyapunov_bounded_ends(targets.problem, reading.eta, unbiased)[:, bounded]
    for name, pair, shortcuts in zip(targets.problem.parameters, ends, shifts.T.tolist(), strict=True):
        table |= {f"{kind} of {name}": biases[f"{kind} of {name}"] for kind in ("mean", "sd")}
        table |= _end_biases(name, *pair, table[f"sd of {name}"], shortcuts)
    return table | biases


def _ends(referees: AdviceReferees, found: Evidence, unbiased: list[Quantiles]) -> list[Quantiles]:
    """Each parameter's interval. Chains are run for them if no other source has them, or only roughly."""
    targets, eta, source, ends = referees.targets, found.eta, found.source, []
    if not isinstance(source, Run):
        law = source or targets.solution.density(eta)
        with suppress(AccuracyError):
            ends = [law.quantile(name, _LEVELS) for name in targets.problem.parameters]
        if (
            ends
            and (np.array([each.error.max() for each in ends]) < _ROUGH * targets.unbiased[targets.sds]).all()
        ):
            return ends
        try:
            source = _chains(referees, eta).source
        except AccuracyError as refusal:
            if not ends and (refusal.field == NO_CHAINS or not np.isfinite(found.error)):
                raise
            return ends or _ends_from_moments(targets, found.reading, unbiased)
    return [_sampled_ends(source, index) for index in range(targets.problem.dimension)]


def _ends_from_moments(targets: BiasTargets, reading: Reading, unbiased: list[Quantiles]) -> list[Quantiles]:
    """ρ's, moved and widened as the law is. By Cantelli's inequality any law has its quantile at the level p
    between sqrt((1 − p)/p) standard deviations below its mean and sqrt(p/(1 − p)) above it.
    """
    biases, odds, found = biases_of(targets, reading), np.divide(_LEVELS, np.subtract(1, _LEVELS)), []
    for name, ends in zip(targets.problem.parameters, unbiased, strict=True):
        mean, sd = biases[f"mean of {name}"], biases[f"sd of {name}"]
        offsets, widest = (ends - mean.unbiased) * (1 + sd.relative), sd.unbiased + sd.bias + sd.error
        errors = np.maximum(offsets + widest * odds**-0.5, widest * odds**0.5 - offsets) + mean.error
        found.append(Quantiles(mean.unbiased + mean.bias + offsets, mean.source, errors))
    return found


def _chains(referees: AdviceReferees, eta: float) -> Evidence:
    try:
        return referees.chains(eta, keep_draws=True)
    except AccuracyError as refusal:
        raise refusal.after(
            f"At η = {eta:.3g} no quicker method gives the whole table, so it takes chains."
        ) from None


def _sampled_ends(run: Any, index: int) -> Quantiles:
    """Groups of chains are independent, so their scatter gives the error."""
    draws = run.draws[:, :, index]
    scatter = np.quantile(draws.reshape(_GROUPS, -1), _LEVELS, axis=1).std(axis=1, ddof=1)
    return Quantiles(np.quantile(draws, _LEVELS), CHAINS, STANDARD_ERRORS * scatter / math.sqrt(_GROUPS))


def _end_biases(
    name: str, unbiased: Quantiles, ends: Quantiles, deviation: Bias, shortcuts: list[float]
) -> dict[str, Bias]:
    shifts, errors = (ends - unbiased).tolist(), (ends.error + unbiased.error).tolist()
    return {
        f"{end} of {name}": Bias(
            float(unbiased[i]),
            shifts[i],
            errors[i],
            shifts[i] / deviation.unbiased,
            ends.source,
            shortcuts[i],
        )
        for i, end in enumerate(ENDS)
    }
