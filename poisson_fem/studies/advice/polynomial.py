"""Advice from the polynomial solver, whose laws are smooth in η but may be noisy and dear.

So the stretch places the step, and chains, if the tolerance needs them, measure what it misses there. That is
carried to the crossing nearby, in place of a new run at each trial.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from poisson_fem.blas import one_blas_thread
from poisson_fem.errors import ROUNDER, AccuracyError, LossError, StabilityError
from poisson_fem.laws.polynomial_marginals import DrawnSources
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
_LOOK, AIM, _WORST = 0.2, 0.066, 0.6
_SURE = 0.9  # the share of a slope that is relied on, since it comes from a secant of the stretch
_CLOSE = 0.997  # the excess from which a step counts as the crossing
_ROUGH_SHAPE = 0.06  # a misfit that leaves the ends of a 95% interval in doubt by a sixth of the sd
_STEEPEST = 5.0  # the power of η with which a bias rises where the chains begin to overshoot
_MOST_RUNS, _MOST_TRIALS = 8, 25


class _Trials:
    """The steps that were confirmed, and between which steps they leave the crossing.

    Near the tolerance the worst bias rises at least like η^slope, and may rise far faster.
    """

    def __init__(self) -> None:
        self.rows: list[tuple[float, float, float]] = []
        self.under, self.over = 0.0, math.inf  # the nearest steps that were found within tolerance, and not
        self._low, self._high = 0.0, math.inf

    def add(self, eta: float, least: float, excess: float, most: float, slope: float) -> None:
        self.rows.append((eta, excess, max(most - excess, excess - least)))
        self.under, self.over = (eta if most < 1 else self.under), (eta if least > 1 else self.over)
        low, high = eta / max(most, 1) ** (1 / slope), eta / min(max(least, 1e-9), 1) ** (1 / slope)
        # The slope is trusted only near the tolerance, and a later trial overrules an earlier one.
        low, high = (low if most < 2 else 0.0), (high if least > 0.4 else math.inf)
        self._low, self._high = (
            max(low, self._low * (self._low < high)),
            min(high, self._high if self._high > low else math.inf),
        )

    def next_step(self, guess: float) -> float:
        if self._low < guess < self._high or not (self._low and math.isfinite(self._high)):
            return min(max(guess, self._low), self._high)
        return math.sqrt(self._low * self._high)

    def error(self, eta: float) -> float:
        return max(eta - self._low, self._high - eta)


def _is_near(least: float, excess: float, most: float, aim: float) -> bool:
    """Whether a new run, at the crossing as it now seems, would end no nearer to it."""
    return abs(excess - 1) < max(0.8 * aim, (most - least) / 4)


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
        """As `_aims` says."""
        self.law = self._sharpened(Law.stretched(self._gibbs, eta), math.inf, part=0.35)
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
        """`aim` is the error wanted in the worst bias, as a share of its tolerance."""
        sampler, top = self.solution.problem.sampler, self.targets.ceiling
        if not sampler.dynamics.is_implicit:
            top = min(top, 1.9 / self._gibbs.base.equations.rates.max())
        first = min(2 * min(self.targets.goals.sd_tolerance, 0.05) / self._gibbs.heating.max(), top)
        law, slope = self._root(lambda eta: Law.stretched(self._gibbs, eta), first, top)
        trials, best = _Trials(), None
        for left in reversed(range(_MOST_RUNS)):
            eta = law.eta
            try:
                measured = self._sharpened(law, aim, may_stop=left > 1)
            except (StabilityError, LossError):
                measured = None
            least, excess, most = self._excess(measured) if measured else (0.0, math.inf, math.inf)
            if measured is None or math.isinf(most):  # the chains diverge, or their tails are too heavy
                top = math.sqrt(eta * trials.under) if trials.under else eta / 2
                law = Law.stretched(self._gibbs, top)
                continue
            if measured.measured_at:
                law, slope = self._root(partial(self._moved, measured), eta, min(top, 3 * eta), measured)
            slope, is_near = _SURE * min(slope, sampler.dynamics.order), _is_near(least, excess, most, aim)
            trials.add(eta, least, excess, most, slope)
            guess = min(eta / excess ** (1 / slope), top) if is_near and measured.measured_at else law.eta
            best, goal = measured, trials.next_step(guess)
            is_placed = trials.error(goal) < 1.45 * aim * goal or (eta >= top and excess < 1)
            if is_placed or is_near or not measured.measured_at:
                break
            law = Law.stretched(self._gibbs, goal)
        if best is None:
            raise AccuracyError(
                "At every step tried, the chains diverge or make rare large moves.", None, [ROUNDER]
            )
        is_reached = self._excess(best)[2] > _CLOSE or math.isfinite(trials.over)
        is_moved = is_reached and best.measured_at and goal != best.eta
        self.law = self._moved(best, goal, _STEEPEST) if is_moved else best
        if (error := trials.error(self.law.eta)) > _WORST * self.law.eta and is_reached:
            raise AccuracyError(
                "The bias is too noisy near the tolerance to place the step.", "effort", MORE_EFFORT
            )
        return Crossing(
            self.reading(self.law), best.source, error if is_reached else math.nan, is_reached, trials.rows
        )

    @one_blas_thread
    def look(self, eta: float, share: float, part: float) -> Law:
        """With the worst bias to this `share` of its tolerance, if this `part` of the effort allows."""
        return self._sharpened(Law.stretched(self._gibbs, eta), share, part=part)

    @one_blas_thread
    def at(self, eta: float, measured: Sequence[Law] = ()) -> tuple[Law, float, float]:
        """With no new chains: the surest of the stretch and the `measured` laws, its excess and error."""
        stretched = Law.stretched(self._gibbs, eta)
        laws = [replace(stretched, slowness=min((law.slowness for law in measured), default=1.0))]
        for law in measured:
            if law.eta == eta:
                laws.append(law)
            elif law.before and stretched.after:
                laws.append(replace(law, eta=eta, after=stretched.after, power=_STEEPEST))
        bounds = zip(laws, map(self._excess, laws), strict=True)
        found = [(law, mid, max(most - mid, mid - least)) for law, (least, mid, most) in bounds]
        return min(found, key=lambda each: each[2])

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
        law = self.law
        if not (law.measured_at or law.is_gaussian or law.misfit < _ROUGH_SHAPE):
            with suppress(AccuracyError):  # the moments stand without the ends
                law = law.sharpened(partial(self._aims, share=math.inf), self._seed(), self._effort, 0.1)
        solution = replace(self.solution, gibbs=law.gibbs)
        old, new = DrawnSources(solution), DrawnSources(solution, law.eta, law)
        return [
            (old.unchecked(i, np.array(levels)), new.unchecked(i, np.array(levels)))
            for i in range(solution.problem.dimension)
        ]

    @one_blas_thread
    def lengths(self, law: Law) -> tuple[int, int]:
        """The burn-in, and the steps that give each quantity a standard error of a fifth of its tolerance."""
        steps, finest = 1.0, min(self.targets.goals.sd_tolerance, 1.0)
        for phi, tolerance in zip(self.targets.observables, self.targets.mean_tolerances, strict=True):
            if math.isfinite(tolerance) and phi.support:
                steps = max(steps, law.step_variance(phi) / (PRECISION * tolerance) ** 2)
                finest = min(finest, tolerance / self.solution.unbiased(phi).spread)
        return math.ceil(law.relaxation_steps * Relaxation.folds(PRECISION * finest)), math.ceil(steps)

    def _sharpened(self, law: Law, share: float, may_stop: bool = False, part: float = 1.0) -> Law:
        """Itself if it meets the aims; or if chains are out of reach, and its bars still mean something."""
        aims = self._aims(law, share)
        if law.meets(aims):
            return law

        def aiming(law: Law) -> Aims:
            """A step that is plainly off the crossing needs only to show which way that lies."""
            if not (may_stop and law.measured_at) or _is_near(*(found := self._excess(law)), share):
                return self._aims(law, share)
            return self._aims(law, max(share, _LOOK, 0.8 * abs(found[1] - 1)))

        try:
            law = law.sharpened(aiming, self._seed(), self._effort, part)
        except AccuracyError:
            if not law.is_useful(aims):
                raise
        self._gibbs = law.gibbs
        return law

    def _aims(self, law: Law, share: float) -> Aims:
        """The worst bias is wanted to this `share` of its tolerance, and the others not to pass it.

        Beyond that, each needs only the solver's `tol`, a tenth of the worst bias of a standard
        deviation, or a twentieth of its own size.
        """
        targets, sizes = (
            self.targets,
            abs(np.array([law.bias(phi).value for phi in self.targets.observables])),
        )
        units = np.sqrt([law.gibbs.base.cloud.seen(phi).variance for phi in targets.observables])
        units[: targets.sds.stop] = 1
        aims = np.maximum(units * max(1.8 * self.solution.tol, sizes[targets.sds].max() / 10), sizes / 20)
        if math.isfinite(share):
            tolerances = targets.mean_tolerances
            shares = np.where(np.isfinite(tolerances), sizes, 0) / tolerances
            margins = 1 - shares / max(shares.max(), 0.7)
            aims = np.minimum(aims * max(share / AIM, 1), tolerances * (share + 0.6 * margins))
        return {phi: aim for phi, aim in zip(targets.observables, aims.tolist(), strict=True) if phi.support}

    def _excess(self, law: Law) -> tuple[float, float, float]:
        """The largest share of a tolerance that a bias takes: at least, as found, and at most."""
        biases, errors = np.array([law.bias(phi) for phi in self.targets.observables]).T
        reading = self.targets.of_biases(law.eta, biases, errors, law.source)
        shares, doubts = self.targets.shares(reading.biases), self.targets.shares(reading.errors)
        return max(float((shares - doubts).max()), 0.0), float(shares.max()), float((shares + doubts).max())

    def _moved(self, law: Law, eta: float, power: float = 2.0) -> Law:
        try:
            return law.moved(eta, power)
        except AccuracyError:
            return Law.stretched(self._gibbs, eta)

    def _root(
        self, law_at: Callable[[float], Law], eta: float, top: float, law: Law | None = None
    ) -> tuple[Law, float]:
        """The law whose excess is just under 1, or that at `top`; and d log(excess)/d log(η) there."""
        low, high, slope, last = 0.0, math.inf, float(self.solution.problem.sampler.dynamics.order), None
        best = law = law or law_at(eta)
        for _ in range(_MOST_TRIALS):
            excess = max(self._excess(law)[1], 1e-12) if law.after or law.measured_at else math.inf
            if last and math.isfinite(excess) and abs(math.log(eta / last[0])) > 1e-3:
                slope = float(np.clip(math.log(excess / last[1]) / math.log(eta / last[0]), 0.3, 10))
            if excess < 1:
                low, best = eta, law
            else:
                high = eta
            if _CLOSE < excess < 1 or low == top or high < 1.002 * low:
                break
            last = (eta, excess) if math.isfinite(excess) else last
            eta = min(eta * float(np.clip((0.999 / excess) ** (1 / slope), 0.2, 4)), top)
            law = law_at(eta := eta if low < eta < high else math.sqrt(low * high))
        return best, slope

    def _seed(self) -> int:
        return int(self._seeds.integers(2**62))
