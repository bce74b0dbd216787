"""Exact draws of ρ, by Hamiltonian Monte Carlo on the axes of a Gaussian that is fitted as it warms up.

The Gaussian's part of the motion is a rotation, and is exact. Only the rest of the force gives kicks. So a
nearly Gaussian ρ takes one gradient for each independent draw.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.cloud_sums import cloud_sums
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import report
from poisson_fem.solvers.polynomial.cloud import Cloud
from poisson_fem.solvers.polynomial.equations import Stationarity

_MOST_ROUNDS, MOST_KICKS = 14, 48
_SETTLED = 0.3  # a change of the Gaussian, in its widths and their logarithms
# One long kick is accepted often enough in the bulk, yet seldom enters a tail heavier than the Gaussian's.
# So past each of these bendings a turn takes one kick more, and the tails get some moves in which to fill.
_BENDS, _TAIL_MOVES = (0.1, 0.3), 16
_LOST = 30.0  # an error in the energy that means a step was unstable
# Now and then a chain takes shorter steps, which reach into narrow places.
_SHORTENINGS, _CHANCES = (1, 1 / 4, 1 / 16), (0.88, 0.09, 0.03)


class Tuning(NamedTuple):
    """The Gaussian, the kicks in a quarter turn, the turns between draws, and the number of chains."""

    frame: Frame
    kicks: int
    thin: int
    chains: int

    def cost(self, problem: Problem) -> float:
        """Of one draw."""
        return self.thin * self.kicks * (cloud_sums(problem).cost + 2000 * (problem.dimension + 8))


class Hamiltonian:
    stage = "Drawing from ρ"

    def __init__(self, problem: Problem, starts: Floats, tuning: Tuning, groups: int, seed: int) -> None:
        self.chains, self.moves, self.thin, self.spent = len(starts), 0, tuning.thin, 0.0
        self.controlled: Callable[[Cloud], Cloud] = lambda cloud: cloud
        self._expected = 1  # moves
        self.equations, self.kicks = Stationarity(problem, tuning.frame), tuning.kicks
        self._problem, self._groups, self._random = problem, groups, np.random.default_rng(seed)
        self._points, (self._losses, self._gradients) = (
            starts,
            cloud_sums(problem).losses_and_gradients(starts),
        )

    @property
    def cost(self) -> float:
        return self.tuning.cost(self._problem)

    @property
    def tuning(self) -> Tuning:
        return Tuning(self.equations.frame, self.kicks, self.thin, self.chains)

    def expect(self, count: int) -> None:
        self._expected += count * self.thin

    def warm_up(self) -> None:
        d = self._problem.dimension
        for attempt in range(_MOST_ROUNDS):
            count = math.ceil(max(2, 3 * d / self.chains) * 1.3**attempt)
            self.expect(count)
            points, gradients, errors = self._walk(count, lambda _: report("Fitting a Gaussian to ρ"))
            accepted, lost = np.exp(-errors.clip(0)).mean(), (errors > _LOST).mean()
            fewest = 1 + int(np.searchsorted(_BENDS, self._bending(points, gradients)))
            is_tuned = (accepted > 0.8 and lost < 0.005 and self.kicks >= fewest) or self.kicks == MOST_KICKS
            if not is_tuned:
                self.kicks = min(math.ceil(self.kicks * (1.4 if accepted > 0.5 else 2.5)), MOST_KICKS)
            elif accepted > 0.96 and not lost and int(self.kicks / 1.4) >= fewest:
                self.kicks, is_tuned = int(self.kicks / 1.4), attempt > 6
            if accepted > 0.2 and self._refit(points, gradients) < _SETTLED and is_tuned and attempt:
                break
        if fewest > 1:
            self._walk(_TAIL_MOVES, lambda done: report("Filling the tails of ρ", done))

    def __call__(self, count: int, progress: Callable[[float], None]) -> tuple[Floats, Cloud]:
        points, gradients, _ = self._walk(count, progress)
        local, shape = self.equations.to_local(points), (self._groups, -1, points.shape[2])
        drifts = gradients.reshape(shape) @ self.equations.to_drift
        found = self.equations.residuals(local.reshape(shape), known=(drifts, 0.0))
        origin, basis = self.equations.frame.origin, self.equations.basis
        return local, self.controlled(Cloud.of(points.reshape(shape), origin, basis, found, scored=True))

    def _bending(self, points: Floats, gradients: Floats) -> float:
        """The largest share of the force along an axis that is not linear in the position."""
        d = points.shape[2]
        local, forces = (
            self.equations.to_local(points).reshape(-1, d),
            gradients.reshape(-1, d) @ self.equations.basis,
        )
        local, forces = local - local.mean(axis=0), forces - forces.mean(axis=0)
        left = forces - local @ np.linalg.lstsq(local, forces, rcond=None)[0]
        return math.sqrt((left.var(axis=0) / (forces.var(axis=0) + 1e-300)).max() / (1 - d / len(local)))

    def _refit(self, points: Floats, gradients: Floats) -> float:
        """To the Gaussian whose covariance Σ has Σ Cov(∇U) Σ = Cov(x). That is exact if ρ is one."""
        d, basis = points.shape[2], self.equations.basis
        local = self.equations.to_local(points).reshape(-1, d)
        forces = self._problem.beta * gradients.reshape(-1, d) @ basis
        spread, pull = (np.linalg.qr(each - each.mean(axis=0)).R for each in (local, forces))
        _, products, axes = np.linalg.svd(pull @ spread.T)
        if not products[-1] > 1e-12 * products[0]:
            return math.inf
        root = spread.T @ axes.T / np.sqrt(products)
        centre = local.mean(axis=0) - root @ (root.T @ forces.mean(axis=0))
        self.equations = Stationarity(
            self._problem, Frame.principal(self.equations.to_user(centre), basis @ root)
        )
        return float(max(abs(np.log(np.linalg.svd(root, compute_uv=False))).max(), abs(centre).max()))

    def _walk(self, count: int, progress: Callable[[float], None]) -> tuple[Floats, Floats, Floats]:
        path = []
        for done in range(count):
            progress(done / count)
            with np.errstate(all="ignore"):
                for _ in range(self.thin):
                    error = self._move()
            path.append((self._points, self._gradients, error))
        self.moves, self.spent = self.moves + count, self.spent + count * self.chains * self.cost
        points, gradients, errors = (np.stack(each, axis=1) for each in zip(*path, strict=True))
        return points, gradients, errors

    def _move(self) -> Floats:
        """A quarter turn or so, accepted by Metropolis's rule. Gives the errors in the energy."""
        random, beta, equations = self._random, self._problem.beta, self.equations
        angles = math.pi / 2 / self.kicks * random.uniform(0.8, 1.2, (self.chains, 1))
        if self.kicks > 1:
            angles *= random.choice(_SHORTENINGS, (self.chains, 1), p=_CHANCES)
        cosines, sines, to_force = np.cos(angles), np.sin(angles), beta * equations.basis
        local, momenta = equations.to_local(self._points), random.standard_normal(self._points.shape)
        kinetic, kick = (momenta**2).sum(axis=1), angles / 2 * (self._gradients @ to_force - local)
        for left in reversed(range(self.kicks)):
            momenta = momenta - kick
            local, momenta = cosines * local + sines * momenta, cosines * momenta - sines * local
            points, sums = equations.to_user(local), cloud_sums(self._problem)
            if left:
                gradients = sums.gradients(points, self._expected * self.kicks)
            else:
                losses, gradients = sums.losses_and_gradients(points, self._expected * self.kicks)
            kick = angles / 2 * (gradients @ to_force - local)
            momenta = momenta - kick
        errors = beta * (losses - self._losses) + ((momenta**2).sum(axis=1) - kinetic) / 2
        errors[~np.isfinite(errors)] = np.inf
        taken = errors < random.exponential(size=self.chains)
        self._points = np.where(taken[:, None], points, self._points)
        self._gradients = np.where(taken[:, None], gradients, self._gradients)
        self._losses = np.where(taken, losses, self._losses)
        return errors
