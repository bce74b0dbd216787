"""Draws of the chain itself, started from the points of a stretch."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.chains import failures
from poisson_fem.chains.sample import ensemble_for
from poisson_fem.errors import ROUNDER, AccuracyError, Remedy, StabilityError, setting
from poisson_fem.options import EFFORT
from poisson_fem.problem.cloud_sums import cloud_sums
from poisson_fem.problem.tuning import preconditioning
from poisson_fem.progress import report
from poisson_fem.solvers.polynomial.cloud import Cloud
from poisson_fem.solvers.polynomial.cubics import ChainControls
from poisson_fem.solvers.polynomial.equations import Residuals, Stationarity
from poisson_fem.solvers.polynomial.stretch import Stretch
from sgld_kernels.chain.ensemble import Diverged

_BURN_IN, _FIRST_RUN = 4, 10  # relaxation times


class SamplerChains:
    """A `Walker`. A draw comes every `thin` steps, and the slowest axis relaxes in `time` steps."""

    _MOST_CHAINS = 128

    def __init__(self, equations: Stationarity, start: Stretch, seed: int) -> None:
        problem, (self._groups, _, d) = equations.problem, start.base.shape
        self._ends = [0, -1][: self._MOST_CHAINS // self._groups]  # the points of each group that start one
        self.stage, self.chains = f"Running chains at η = {equations.eta:.3g}", len(self._ends) * self._groups
        self._equations, self._centre, self._seeds = equations, start.mean, np.random.default_rng(seed)
        self._ensemble = ensemble_for(
            problem, equations.eta, start.points[:, self._ends].reshape(-1, d), seed, [], self._root()
        )
        # All the places of an epoch count, so a run spans a few of them.
        self.time = max(equations.relaxation_steps, problem.sampler.estimator.epoch / 4)
        # Draws come as often as measuring them costs a third of the steps, and at least twice in τ.
        self._measuring = measuring = self._gradient_cost() + 2000 * (d + 4)
        self.thin = math.ceil(np.clip(3 * measuring / self._step_cost, self.time / 8, self.time / 2))
        self.spent = 0.0
        self.controls: ChainControls | None = None
        self.least_draws = math.ceil(max(_FIRST_RUN * self.time / self.thin, 3 * d / self.chains))
        self.least_work = (_BURN_IN * self.time / self.thin + self.least_draws) * self.cost * self.chains

    def _root(self) -> Floats | None:
        equations = self._equations
        return equations.frame.axes * np.sqrt(equations.speeds) if np.max(equations.speeds) > 1 else None

    def _gradient_cost(self) -> float:
        problem = self._equations.problem
        return (1 + problem.sampler.dynamics.stages) * cloud_sums(problem).cost

    @property
    def _step_cost(self) -> float:
        return self._ensemble.step_cost

    @property
    def cost(self) -> float:
        return self.thin * self._step_cost + self._measuring

    def require_within(self, work: float, effort: float) -> None:
        if self.least_work > work:
            needed = math.ceil(effort * self.least_work / work)
            longer = setting(
                f"use {{}} (some {math.ceil(self.least_work / 1e12):,} minutes of one core)", effort=needed
            )
            raise AccuracyError(
                f"At η = {self._equations.eta:.3g} the polynomials cannot vouch for the bias alone, and "
                f"chains take {self.time:.2g} steps to forget their start.",
                "effort",
                [
                    *[longer] * (needed <= EFFORT.most),
                    *(self._damping() or preconditioning(self._equations.problem) or [ROUNDER]),
                ],
            )

    def _damping(self) -> list[Remedy]:
        """If even the softest axis swings, it is the friction that makes the chains slow."""
        problem, rates = self._equations.problem, self._equations.rates
        if not problem.sampler.dynamics.softest_swinging < rates.min():
            return []
        return [setting("use {}", "problem", friction=float(f"{(problem.beta * rates.max()) ** 0.5:.2g}"))]

    def draw_oftener(self) -> None:
        """For means alone: what their controls leave is forgotten several times sooner than a position."""
        if self._equations.problem.sampler.has_expansion:
            self.thin = min(
                math.ceil(max(1.3 * self._measuring / self._step_cost, self.thin / 2.5)), self.thin
            )

    def expect(self, count: int) -> None:
        """Its steps are compiled anyway."""

    def burn_in(self) -> int:
        count = math.ceil(_BURN_IN * self.time / self.thin)
        self._advance(count, lambda done: report(f"{self.stage}: burning in", done))
        return count

    def __call__(self, count: int, progress: Callable[[float], None]) -> tuple[Floats, Cloud]:
        equations, draws = self._equations, np.ascontiguousarray(self._advance(count, progress))
        local, shape = equations.to_local(draws), (self._groups, -1, draws.shape[2])
        if not abs(local).max() < 1e6:
            raise self._divergence()
        with np.errstate(all="ignore"):
            grouped = local.reshape(shape)
            found, cubics = self.controls(grouped) if self.controls else (self._residuals(grouped), None)
        cloud = Cloud.of(draws.reshape(shape), equations.to_user(self._centre), equations.basis, found)
        return local, replace(cloud, cubics=cubics)

    def _divergence(self) -> StabilityError:
        eta = self._equations.eta
        return StabilityError(f"With η = {eta:g} the chains diverge. Use a smaller step.", "eta")

    def _residuals(self, local: Floats) -> Residuals:
        """The controls of the latest draws."""
        return self._equations.residuals(local, self._centre, int(self._seeds.integers(2**63)))

    def _draws(self, count: int, progress: Callable[[float], None]) -> Floats:
        return self._ensemble.advance([count * self.thin], self.thin, progress=progress).draws

    def _advance(self, count: int, progress: Callable[[float], None]) -> Floats:
        self.spent += count * self.chains * self.cost
        try:
            return self._draws(count, progress)
        except Diverged as lost:
            raise failures.translated(self._equations.problem, self._equations.eta, lost) from None
