"""How long a chain must run.

A start is forgotten like exp(−k/τ), with τ = 1/(η·gap) steps, or longer where steps overshoot a mode. A mean
over k steps has the variance σ²/(kη), with the chain's own σ², which counts the batch noise.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError
from poisson_fem.laws.chain_variance import ChainVariance, chain_variances
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.choice import tabulating_solver
from poisson_fem.stability.linearized import Linearized, linearized_modes
from poisson_fem.studies.advice.series_targets import SeriesTargets
from poisson_fem.studies.advice.targets import BiasTargets

PRECISION = 0.2  # the standard error that a run aims at, as a share of the tolerance
_USUAL = 100.0  # how far φ strays in most runs, in its spreads
START = 3.0  # how far off a chain may start, in standard deviations


@dataclass(frozen=True, eq=False)
class Relaxation:
    """The diffusion's slowest `rate`, and the chain linearized at the lowest `mode`."""

    rate: float
    mode: Linearized

    @classmethod
    def of(cls, problem: Problem) -> "Relaxation":
        rate = tabulating_solver(problem).relaxation_rate()
        if not rate > 1e-200:
            raise AccuracyError(
                "No chain crosses between the wells of this loss. Use a smaller beta.", "beta"
            )
        return cls(rate, linearized_modes(problem)[0])

    def time(self, eta: float) -> float:
        """τ, in steps."""
        (stiffest,) = self.mode.dynamics.relaxation_steps(eta, self.mode.averaged(eta).curvatures[-1:])
        return float(max(1 / (eta * self.rate), stiffest, 1))

    @staticmethod
    def folds(remainder: Any) -> Any:
        """The multiples of τ after which the start's effect is `remainder` standard deviations."""
        return np.maximum(np.log(START / remainder), 1)


def aimed_means(targets: BiasTargets) -> tuple[list[tuple[Observable, float, float]], float]:
    """Each observable that has a tolerance and varies, with that and its spread; and their least ratio."""
    aims = [
        (phi, tolerance, spread)
        for phi, tolerance in zip(targets.observables, targets.mean_tolerances, strict=True)
        if math.isfinite(tolerance) and phi.support and (spread := targets.solution.unbiased(phi).spread) > 0
    ]
    return aims, min(targets.goals.sd_tolerance, 1.0, *(tolerance / spread for _, tolerance, spread in aims))


def burn_in(time: float, finest: float) -> int:
    """For a chain that forgets in `time` steps, and the smallest tolerance in standard deviations."""
    return math.ceil(time * Relaxation.folds(PRECISION * finest))


def _variance(targets: SeriesTargets, phi: Observable, spread: float) -> ChainVariance:
    """If heavy tails leave φ's mean no variance, that of the usual runs, in which φ stays within bounds."""
    with suppress(AccuracyError):
        return ChainVariance.solved(targets.problem, phi)
    centred = phi.root - float(targets.solution.coefficients(phi)[0])
    damping = (1 + (1 / (_USUAL * spread) * centred) ** 2) ** -0.5
    return ChainVariance.solved(targets.problem, Observable(phi.label, centred * damping, phi.parameters))


@dataclass(frozen=True, eq=False)
class Lengths:
    """For a mean of each of the targets's observables that has a tolerance, whatever the batch size.

    `finest` is the smallest tolerance, in standard deviations.
    """

    relaxation: Relaxation
    variances: list[ChainVariance]
    tolerances: Floats
    finest: float

    @classmethod
    def of(cls, targets: SeriesTargets) -> "Lengths":
        relaxation, (aims, finest) = Relaxation.of(targets.problem), aimed_means(targets)
        variances = [_variance(targets, phi, spread) for phi, _, spread in aims]
        return cls(relaxation, variances, np.array([tolerance for _, tolerance, _ in aims]), finest)

    def burn_in(self, eta: float) -> int:
        return burn_in(self.relaxation.time(eta), self.finest)

    def steps(
        self, problem: Problem, eta: float, precision: float = PRECISION, *, measure: bool = False
    ) -> int:
        """After burn-in, over all chains, with the batches of `problem`."""
        variances = chain_variances(problem, eta, self.variances, measure=measure)
        # A mean with no variance still settles, for most runs at the rate of its usual moves.
        variances = np.where(
            np.isfinite(variances), variances, [v.estimate(problem, eta) for v in self.variances]
        )
        return max(math.ceil((variances / (precision * self.tolerances) ** 2).max(initial=0) / eta), 1)
