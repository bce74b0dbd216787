"""Biases at a step by the polynomials, and by chains only as far as the tolerances need."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError
from poisson_fem.laws.polynomial_marginals import DrawnSources
from poisson_fem.laws.quantiles import Quantiles
from poisson_fem.options import SEED
from poisson_fem.problem.arguments import checked
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.choice import solver_for
from poisson_fem.solvers.polynomial.chains.draws import MOST_VALUES, Aims
from poisson_fem.solvers.polynomial.law import Law
from poisson_fem.solvers.polynomial.solution import PolynomialSolution
from poisson_fem.solvers.polynomial.solver import PolynomialSolver
from poisson_fem.studies.advice.length import PRECISION, aimed_means, burn_in
from poisson_fem.studies.advice.referees import PATIENCE
from poisson_fem.studies.advice.targets import BiasTargets, Goals, Reading
from sgld_kernels.blas import one_blas_thread

# Errors of the worst bias, as shares of the tolerance: for a first look, and the aim.
_LOOK, AIM = 0.2, 0.066
_ROUGH_SHAPE = 0.06  # a misfit that leaves the ends of a 95% interval in doubt by a sixth of the sd
STEEPEST = 5.0  # the power of η with which a bias rises where the chains begin to overshoot


def is_near(least: float, excess: float, most: float, aim: float) -> bool:
    """Whether a new run, at the crossing as it now seems, would end no nearer to it."""
    return abs(excess - 1) < max(0.8 * aim, (most - least) / 4)


def _error_within(means: Floats, room: Floats | float) -> Floats:
    """Of means whose squares may be off by the `room`."""
    return np.sqrt(means**2 + room) - means


class PolynomialReferee:
    @one_blas_thread
    def __init__(
        self,
        problem: Problem,
        goals: Goals,
        seed: int,
        effort: float,
        drawn: PolynomialSolution | None = None,
        precision: float = math.inf,
    ) -> None:
        """ρ may be `drawn` already, for a problem with another sampler. `precision` is that of the sds."""
        self._precision = precision
        self._seeds, self._effort = np.random.default_rng(checked(SEED, seed)), effort
        solver = cast(PolynomialSolver, solver_for(problem, "polynomial"))
        if drawn is None:
            self.solution = solver.solve(0, seed=self._seed(), effort=effort)
        else:
            self.solution = replace(drawn, gibbs=drawn.gibbs.for_sampler_of(problem))
        self.targets, self.gibbs = BiasTargets(self.solution, goals), self.solution.gibbs
        self.law: Law
        """The last that was found."""
        self._stretched: Law

    @one_blas_thread
    def measure(self, eta: float) -> None:
        """Find the `law` at this step."""
        part = 0.5 * (PATIENCE if math.isfinite(self._precision) else 1)
        self._stretched = Law.stretched(self.gibbs, eta)
        self.law = law = self.sharpened(self._stretched, math.inf, part=part)
        if math.isfinite(self._precision):  # the errors hold for ρ's values too
            gibbs = law.gibbs.sharpened(self._aims(law, math.inf), self._seed(), part * self._effort)
            self.law = replace(law, gibbs=gibbs)
        reading = self.reading(self.law)
        if not np.isfinite(reading.errors).all():
            label = self.targets.labels[np.argmin(np.isfinite(reading.errors))]
            raise AccuracyError(
                f"At η = {eta:.3g}, rare large moves decide the bias in the {label}.",
                "eta",
                ["use a smaller step", "use a larger batch"],
            )
        held = max(law.anchor.points.size, self.law.gibbs.cloud.points.size)
        self.targets.require(reading, self._precision, math.sqrt(held / MOST_VALUES))

    @one_blas_thread
    def look(self, eta: float, share: float, part: float) -> Law:
        """With the worst bias to this `share` of its tolerance, if this `part` of the effort allows."""
        return self.sharpened(Law.stretched(self.gibbs, eta), share, part=part)

    @one_blas_thread
    def at(self, eta: float, measured: Sequence[Law] = ()) -> tuple[Law, float, float]:
        """With no new chains: the surest of the stretch and the `measured` laws, its excess and error."""
        stretched = Law.stretched(self.gibbs, eta)
        laws = [replace(stretched, slowness=min((law.slowness for law in measured), default=1.0))]
        for law in measured:
            if law.eta == eta:
                laws.append(law)
            elif law.before and stretched.after:
                laws.append(replace(law, eta=eta, after=stretched.after, power=STEEPEST))
        bounds = zip(laws, map(self.excess, laws), strict=True)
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
        """Each parameter's quantiles under ρ and under the law that was measured."""
        law = self.law
        if self._stretched.misfit < _ROUGH_SHAPE:
            law = replace(self._stretched, gibbs=law.gibbs, anchor=law.gibbs.cloud)
        elif not (law.measured_at or law.is_gaussian):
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
        aims, finest = aimed_means(self.targets)
        steps = (law.step_variance(phi) / (PRECISION * tolerance) ** 2 for phi, tolerance, _ in aims)
        return burn_in(law.relaxation_steps, finest), math.ceil(max([1.0, *steps]))

    def sharpened(self, law: Law, share: float, may_stop: bool = False, part: float = 1.0) -> Law:
        """Itself if it meets the aims; or if chains are out of reach, and its bars still mean something."""
        aims = self._aims(law, share)
        if law.meets(aims):
            return law

        def aiming(law: Law) -> Aims:
            """A step that is plainly off the crossing needs only to show which way that lies."""
            if not (may_stop and law.measured_at) or is_near(*(found := self.excess(law)), share):
                return self._aims(law, share)
            return self._aims(law, max(share, _LOOK, 0.8 * abs(found[1] - 1)))

        try:
            law = law.sharpened(aiming, self._seed(), self._effort, part, not law.misfit < _ROUGH_SHAPE)
        except AccuracyError:
            if not law.is_useful(aims):
                raise
        self.gibbs = law.gibbs
        return law

    def _aims(self, law: Law, share: float) -> Aims:
        """The worst bias is wanted to this `share` of its tolerance, and the others not to pass it.

        Beyond that, each needs only the solver's `tol`, a tenth of the worst bias of a standard
        deviation, or a twentieth of its own size.
        """
        targets = self.targets
        biases = np.array([law.bias(phi).value for phi in targets.observables])
        biases[targets.sds] -= biases[means := slice(targets.sds.start)] ** 2  # which leaves the variances'
        sizes = abs(biases)
        units = np.sqrt([law.gibbs.base.cloud.seen(phi).variance for phi in targets.observables])
        units[: targets.sds.stop] = 1
        aims = np.maximum(units * max(1.7 * self.solution.tol, sizes[targets.sds].max() / 10), sizes / 20)
        if math.isfinite(self._precision):
            # Of the variance's error, the square of y's mean may take a tenth, and y² most of the rest.
            aims[means] = np.minimum(aims[means], _error_within(sizes[means], self._precision / 5))
            aims[targets.sds] = np.minimum(aims[targets.sds], 1.7 * self._precision)
        if math.isfinite(share):
            tolerances = targets.mean_tolerances
            shares = np.where(np.isfinite(tolerances), sizes, 0) / tolerances
            rooms = tolerances * (share + 0.6 * (1 - shares / max(shares.max(), 0.7)))
            rooms[means] = _error_within(sizes[means], rooms[targets.sds] / 3)
            aims = np.minimum(aims * max(share / AIM, 1), rooms)
        return {phi: aim for phi, aim in zip(targets.observables, aims.tolist(), strict=True) if phi.support}

    def excess(self, law: Law) -> tuple[float, float, float]:
        """The largest share of a tolerance that a bias takes: at least, as found, and at most."""
        biases, errors = np.array([law.bias(phi) for phi in self.targets.observables]).T
        reading = self.targets.of_biases(law.eta, biases, errors, law.source)
        shares, doubts = self.targets.shares(reading.biases), self.targets.shares(reading.errors)
        return max(float((shares - doubts).max()), 0.0), float(shares.max()), float((shares + doubts).max())

    def _seed(self) -> int:
        return int(self._seeds.integers(2**62))
