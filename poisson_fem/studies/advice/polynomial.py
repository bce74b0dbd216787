"""Advice from the polynomial solver, whose laws are smooth in η but may be noisy and dear.

So the stretch places the step, and chains, if the tolerance needs them, measure what it misses there. That is
carried to the crossing nearby, in place of a new run at each trial.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from poisson_fem.blas import one_blas_thread
from poisson_fem.errors import AccuracyError, LossError, StabilityError
from poisson_fem.laws.quantiles import Quantiles
from poisson_fem.options import SEED
from poisson_fem.problem.arguments import checked
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.choice import solver_for
from poisson_fem.solvers.polynomial.draws import Aims
from poisson_fem.solvers.polynomial.law import Law
from poisson_fem.solvers.polynomial.solution import PolynomialSolution
from poisson_fem.solvers.polynomial.solver import PolynomialSolver
from poisson_fem.studies.advice.length import PRECISION, Relaxation
from poisson_fem.studies.advice.referees import MORE_EFFORT
from poisson_fem.studies.advice.targets import BiasTargets, Crossing, Goals, Reading

# Errors of the worst bias, as shares of the tolerance: for a first look, the aim, and the worst that will do.
_LOOK, AIM, _WORST = 0.22, 0.075, 0.6
_NEAR = 0.15  # the change in log η over which a measurement is always carried
_MOST_RUNS, _MOST_TRIALS = 6, 25


class PolynomialReferee:
    @one_blas_thread
    def __init__(
        self,
        problem: Problem,
        goals: Goals,
        seed: int,
        effort: float,
        drawn: PolynomialSolution | None = None,
    ) -> None:
        """ρ may be `drawn` already, for a problem with other batches."""
        self._seeds, self._effort = np.random.default_rng(checked(SEED, seed)), effort
        solver = cast(PolynomialSolver, solver_for(problem, "polynomial"))
        if drawn is None:
            self.solution = solver.solve(0, seed=self._seed(), effort=effort)
        else:
            self.solution = replace(drawn, gibbs=drawn.gibbs.for_sampler_of(problem))
        self.targets, self._gibbs = BiasTargets(self.solution, goals), self.solution.gibbs
        self.law: Law
        """The last that was found."""

    @one_blas_thread
    def measure(self, eta: float) -> None:
        """Until each bias is within the solver's `tol`, or a twentieth of its own size."""
        self.law = self._sharpened(Law.stretched(self._gibbs, eta), math.inf)
        reading = self.reading(self.law)
        if not np.isfinite(reading.errors).all():
            label = self.targets.labels[np.argmin(np.isfinite(reading.errors))]
            raise AccuracyError(
                f"At η = {eta:.3g}, rare large moves decide the bias in the {label}.",
                "eta",
                ["use a smaller step", "use a larger batch"],
            )

    @one_blas_thread
    def crossing(self, aim: float = AIM) -> Crossing:
        targets = self.targets
        trials: list[tuple[float, float, float]] = []
        top = min(targets.ceiling, 1.9 / self._gibbs.base.equations.rates.max())
        if self.solution.problem.sampler.dynamics.is_implicit:
            top = targets.ceiling
        first = 2 * min(targets.goals.sd_tolerance, 0.05) / self._gibbs.heating.max()
        law, slope = self._root(lambda eta: Law.stretched(self._gibbs, eta), min(first, top), top)
        for _ in range(_MOST_RUNS):
            # A stretch that cannot vouch for itself may be far off, and a short run says how far.
            is_first_look = not (law.measured_at or law.is_useful(self._aims(law, aim)))
            try:
                law = Law.stretched(self._gibbs, law.eta) if law.measured_at else law
                law = measured = self._sharpened(law, max(aim, _LOOK * is_first_look))
            except (StabilityError, LossError):
                if (top := 0.6 * law.eta) < first / 100:
                    raise
                law = Law.stretched(self._gibbs, top)
                continue
            trials.append((law.eta, *self._excess(law)))
            if not measured.measured_at:
                break
            law, slope = self._root(partial(self._moved, measured), law.eta, min(top, 3 * law.eta), measured)
            is_near = abs(math.log(law.eta / measured.eta)) < _NEAR and not is_first_look
            if is_near or self._excess(law)[1] < 1.2 * aim:
                break
        excess, error = self._excess(law)
        if not error < _WORST * max(excess, 1):
            raise AccuracyError(
                "The bias is too noisy near the tolerance to place the step.", "effort", MORE_EFFORT
            )
        self.law, is_reached = law, excess + error >= 1
        # Where the bias rises like η^slope, an error e moves the crossing by up to this factor.
        shift = max(excess + error, 1 / max(excess - error, 1e-9)) ** (1 / slope) - 1
        return Crossing(
            self.reading(law), law.source, law.eta * shift if is_reached else math.nan, is_reached, trials
        )

    @one_blas_thread
    def at(self, eta: float, measured: Law | None = None) -> tuple[Law, float, float]:
        """With no new chains: the surer of the stretch and a `measured` law, with its excess and error."""
        laws = [Law.stretched(self._gibbs, eta)]
        if measured and measured.before and laws[0].after:
            laws = [
                replace(laws[0], slowness=measured.slowness),
                replace(measured, eta=eta, after=laws[0].after),
            ]
        return min(((law, *self._excess(law)) for law in laws), key=lambda found: found[2])

    def reading(self, law: Law) -> Reading:
        """Its errors hold for ρ's values too."""
        biases, errors = np.array([law.bias(phi) for phi in self.targets.observables]).T
        errors = np.maximum(errors, [law.gibbs.mean(phi).error for phi in self.targets.observables])
        return self.targets.of_biases(law.eta, biases, errors, law.source)

    @property
    def final_targets(self) -> BiasTargets:
        """With ρ's values from all the draws that have been made since."""
        return self.targets.with_means(
            np.array([self.law.gibbs.mean(phi).value for phi in self.targets.observables])
        )

    @one_blas_thread
    def ends(self, levels: list[float]) -> list[tuple[Quantiles, Quantiles]]:
        """Each parameter's quantiles under ρ and under the law."""
        law, found = self.law, []
        for index in range(self.solution.problem.dimension):
            old = np.array([law.gibbs.cloud.quantile(index, level)[0] for level in levels]).T
            new = np.array([law.quantile(index, level) for level in levels]).T
            found.append((Quantiles(old[0], "draws", old[1]), Quantiles(new[0], law.source, new[1])))
        return found

    @one_blas_thread
    def lengths(self, law: Law) -> tuple[int, int]:
        """The burn-in, and the steps that give each quantity a standard error of a fifth of its tolerance."""
        steps, finest = 1.0, min(self.targets.goals.sd_tolerance, 1.0)
        for phi, tolerance in zip(self.targets.observables, self.targets.mean_tolerances, strict=True):
            if math.isfinite(tolerance) and phi.support:
                steps = max(steps, law.step_variance(phi) / (PRECISION * tolerance) ** 2)
                finest = min(finest, tolerance / self.solution.unbiased(phi).spread)
        return math.ceil(law.relaxation_steps * Relaxation.folds(PRECISION * finest)), math.ceil(steps)

    def _sharpened(self, law: Law, share: float) -> Law:
        """Itself if it meets the aims; or if chains are out of reach, and its bars still mean something."""
        aims = self._aims(law, share)
        if law.meets(aims):
            return law
        try:
            law = law.sharpened(partial(self._aims, share=share), self._seed(), self._effort)
        except AccuracyError:
            if not law.is_useful(aims):
                raise
        self._gibbs = law.gibbs
        return law

    def _aims(self, law: Law, share: float) -> Aims:
        """The worst bias is wanted to this `share` of its tolerance, and the others not to pass it.

        Beyond that, each needs only the solver's `tol`, or a twentieth of its size.
        """
        targets, sizes = (
            self.targets,
            abs(np.array([law.bias(phi).value for phi in self.targets.observables])),
        )
        units = np.sqrt([law.gibbs.base.cloud.seen(phi).variance for phi in targets.observables])
        units[: targets.sds.stop] = 1
        aims = np.maximum(1.8 * self.solution.tol * units, sizes / 20)
        if math.isfinite(share):
            tolerances = targets.mean_tolerances
            shares = np.where(np.isfinite(tolerances), sizes, 0) / tolerances
            margins = 1 - shares / max(shares.max(), 0.7)
            aims = np.minimum(aims * max(share / AIM, 1), tolerances * (share + 0.6 * margins))
        return {phi: aim for phi, aim in zip(targets.observables, aims.tolist(), strict=True) if phi.support}

    def _excess(self, law: Law) -> tuple[float, float]:
        biases, errors = np.array([law.bias(phi) for phi in self.targets.observables]).T
        return self.targets.excess(self.targets.of_biases(law.eta, biases, errors, law.source))

    def _moved(self, law: Law, eta: float) -> Law:
        try:
            return law.moved(eta)
        except AccuracyError:
            return Law.stretched(self._gibbs, eta)

    def _root(
        self, law_at: Callable[[float], Law], eta: float, top: float, law: Law | None = None
    ) -> tuple[Law, float]:
        """The law whose excess is just under 1, or that at `top`; and d log(excess)/d log(η) there."""
        low, high, slope, last = 0.0, math.inf, float(self.solution.problem.sampler.dynamics.order), None
        best = law = law or law_at(eta)
        for _ in range(_MOST_TRIALS):
            excess = max(self._excess(law)[0], 1e-12) if law.after or law.measured_at else math.inf
            if last and math.isfinite(excess) and abs(math.log(eta / last[0])) > 1e-3:
                slope = float(np.clip(math.log(excess / last[1]) / math.log(eta / last[0]), 0.3, 10))
            if excess < 1:
                low, best = eta, law
            else:
                high = eta
            if 0.997 < excess < 1 or low == top or high < 1.002 * low:
                break
            last = (eta, excess) if math.isfinite(excess) else last
            eta = min(eta * float(np.clip((0.999 / excess) ** (1 / slope), 0.2, 4)), top)
            law = law_at(eta := eta if low < eta < high else math.sqrt(low * high))
        return best, slope

    def _seed(self) -> int:
        return int(self._seeds.integers(2**62))
