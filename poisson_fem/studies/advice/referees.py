"""Biases that rest on the true one-step kernel: from the exact law, the moment equations or chains."""

import math
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from poisson_fem.chains.run import Run
from poisson_fem.chains.sample import sample, step_work
from poisson_fem.errors import RAISE_EFFORT, AccuracyError, LimitError, setting
from poisson_fem.exact.law import ExactLaw, quick_law
from poisson_fem.laws.referees import CHAINS, LAW, MOMENTS
from poisson_fem.options import SEED, AdviseOptions
from poisson_fem.problem.arguments import checked
from poisson_fem.problem.tuning import preconditioning
from poisson_fem.solvers.polynomial.gibbs import heavy_wells
from poisson_fem.studies.advice.length import Lengths
from poisson_fem.studies.advice.series_targets import SeriesTargets
from poisson_fem.studies.advice.targets import Reading

STANDARD_ERRORS = 4.0  # in the error of a figure from chains
MORE_EFFORT = RAISE_EFFORT, "allow a larger tolerance"
NO_CHAINS = "chains"  # the field of a refusal from referees that leave them to the polynomials
PATIENCE = 10  # times the usual work, for a precision that was asked for
_WORK = 4e11  # for one run, in the chains' units: some ten seconds of one core
# Errors as shares of the tolerance, or of a larger bias: the aim, and the worst that confirms anything.
_AIM, _WORST = 0.04, 0.3
_SLIGHT = 5e-4
_LAW_TOLS = (1e-4, 1e-6, 1e-9, 1e-12)
_LEAST_CHAINS, _MOST_CHAINS, _LEAST_TIMES = 32, 1024, 20
_DRAWS = 2**20


class Evidence(NamedTuple):
    """The best `reading` at `eta`, and who is its `witness`. The moment equations leave no `source`."""

    eta: float
    excess: float
    error: float
    reading: Reading
    witness: str
    source: ExactLaw | Run | None

    @property
    def most(self) -> float:
        return self.excess + self.error

    @property
    def doubt(self) -> float:
        return self.error / max(self.excess, 1)


class AdviceReferees:
    """With one well they refuse what only chains could confirm: the polynomials' chains are the better."""

    def __init__(self, targets: SeriesTargets, seed: int, effort: float, precision: float = math.inf) -> None:
        self.targets, self.problem, self.precision = targets, targets.problem, precision
        self._effort, self._seeds = effort, np.random.default_rng(checked(SEED, seed))
        # A law that is too spread out for any lattice takes long to fail, and a larger step spreads it more.
        self._too_spread: tuple[float, Exception] | None = None
        # So does a finer tol than the lattices allow, which at the search's nearby steps would fail again.
        self._too_fine = 0.0

    @cached_property
    def lengths(self) -> Lengths:
        return Lengths.of(self.targets)

    def __call__(self, eta: float) -> Evidence:
        try:
            return self.law(eta, clear=0.9)
        except (AccuracyError, LimitError) as refusal:
            why = f" The exact law is no help: {refusal.cause}" if self.problem.dimension < 3 else ""
        found = self.equations(eta)
        if found.doubt < _AIM or found.most < 0.9:
            return found
        try:
            return self.chains(eta, _WORST / 3 if found.doubt < _WORST else _AIM)
        except (AccuracyError, LimitError) as refusal:
            if found.doubt < _WORST:
                return found
            raise AccuracyError(
                f"The bias at η = {eta:.3g} cannot be confirmed. {refusal.cause}{why}",
                refusal.field,
                refusal.remedies,
            ) from None

    def equations(self, eta: float) -> Evidence:
        return self._evidence(self.targets.equations(eta), MOMENTS, None)

    def quick(self, eta: float, doubt: float, most_dimensions: int = 1) -> Evidence:
        """The moment equations. If their doubt is larger, the exact law, for so many parameters."""
        found = self.equations(eta)
        if not found.doubt <= doubt and self.problem.dimension <= most_dimensions:
            with suppress(AccuracyError, LimitError):
                return self.law(eta, clear=0.9)
        return found

    def law(self, eta: float, clear: float = 0.0) -> Evidence:
        """Refined until its error is slight, or the excess is surely below `clear`."""
        targets = self.targets
        found: list[Evidence] = []
        if self._too_spread and eta >= self._too_spread[0]:
            raise self._too_spread[1]
        # A rough law saves time in two dimensions, but is too rough for quantiles.
        for tol in _LAW_TOLS[0 if clear and self.problem.dimension == 2 else 1 :]:
            if found and tol <= self._too_fine and found[-1].doubt < _AIM:
                break
            law = None
            try:
                law = quick_law(self.problem, eta, tol)
                means, errors = np.array([law.mean_and_error(each) for each in targets.observables]).T
            except (AccuracyError, LimitError) as refusal:
                if law is not None and tol > _LAW_TOLS[-1]:
                    continue  # a finer law reaches further into the tails
                if found:
                    self._too_fine = max(self._too_fine, tol)
                    break
                if refusal.field == "tol" and tol == _LAW_TOLS[0]:
                    self._too_spread = eta, refusal
                raise
            found.append(self._evidence(targets.reading(eta, means, errors, LAW), LAW, law))
            if found[-1].doubt < _SLIGHT or found[-1].most < clear:
                break
        if found[-1].doubt > _WORST:
            raise AccuracyError("Its error is not small beside the tolerance. Use a larger tolerance.")
        return found[-1]

    def _evidence(self, reading: Reading, witness: str, source: ExactLaw | Run | None) -> Evidence:
        return Evidence(reading.eta, *self.targets.excess(reading), reading, witness, source)

    def chains(self, eta: float, aim: float = _AIM, *, keep_draws: bool = False) -> Evidence:
        if len(heavy_wells(self.problem)) == 1:
            raise AccuracyError("It takes chains.", NO_CHAINS)
        time = self.lengths.relaxation.time(eta)
        if (least := self._steps(eta, 0.8 * _WORST)) > self._affordable:
            # The search goes on to steps that take longer, and the runs must also be seen to have mixed.
            effort = math.ceil(4 * self._effort * least / self._affordable)
            longer = setting(f"use {{}} (up to {effort / 6:.2g} minutes of one core a run)", effort=effort)
            raise AccuracyError(
                f"Chains take {time:.2g} steps to forget their start, and would need {least:.2g} in all.",
                "effort",
                [
                    *[longer] * (effort <= AdviseOptions.effort.most),
                    "use a larger tolerance",
                    *preconditioning(self.problem),
                    "for deep wells use a smaller beta",
                ],
            )
        total = min(self._steps(eta, aim), self._affordable)
        if math.isfinite(self.precision):  # with room for the noise of the standard errors themselves
            share = 0.7 * self.precision / self.targets.goals.sd_tolerance / STANDARD_ERRORS
            total = max(total, min(self.lengths.steps(self.problem, eta, share), PATIENCE * self._affordable))
        count = _LEAST_CHAINS * int(np.clip(total / (60 * time), _LEAST_CHAINS, _MOST_CHAINS) / _LEAST_CHAINS)
        steps = math.ceil(total / count)
        run = sample(
            self.problem,
            eta,
            chains=count,
            steps=steps,
            seed=int(self._seeds.integers(2**63)),
            observe=self.targets.observables,
            thin=max(count * steps // _DRAWS, 1) if keep_draws else None,
        )
        if not run.mixed:
            raise AccuracyError(run.mixing_note, "effort", MORE_EFFORT)
        means, stderrs = np.array([list(run.mean.values()), list(run.stderr.values())])
        reading = self.targets.reading(eta, means, STANDARD_ERRORS * stderrs, CHAINS)
        if self._evidence(reading, CHAINS, run).doubt > 1.5 * _WORST:
            raise AccuracyError("The chains' means are too noisy.", "effort", MORE_EFFORT)
        return self._evidence(reading.sharpened_by(self.targets.equations(eta)), CHAINS, run)

    def _steps(self, eta: float, doubt: float) -> float:
        excess, error = self.targets.excess(self.targets.series(eta))
        precision = doubt * max(excess - error, 1) / STANDARD_ERRORS
        shortest = _LEAST_CHAINS * _LEAST_TIMES * self.lengths.relaxation.time(eta)
        return max(self.lengths.steps(self.problem, eta, precision), shortest, 1e6)

    @cached_property
    def _affordable(self) -> float:
        return self._effort * _WORK / step_work(self.problem, _LEAST_CHAINS, self.targets.observables)
