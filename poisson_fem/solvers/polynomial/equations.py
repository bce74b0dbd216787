"""The stationarity equations π(Pv − v) = 0 of the chain's true kernel P, for all v of degree one and two.

On ρ's principal axes, in units of their widths, a step is y' = y − ηĜ + W. The drift Ĝ has the mean G and the
covariance K over batches, and W has the covariance 2ηD, where D = 1/(β·width²). For Euler's scheme,

    π(G) = 0,        π(yGᵀ + Gyᵀ) − η π(GGᵀ + K) = 2D.

Under a Gaussian ρ they are diagonal, with the factors D_a and D_a + D_b − ηD_aD_b. Divided by those, the
residuals of a cloud of points say how to shift and widen it, whatever the condition number is.

A chain with momenta or reshuffled epochs has no such equations in y alone. In their place stands
π(yGᵀ + Gyᵀ)_ab = (D_a + D_b) C_ab, with the covariance C of its linear chain. That is only a first guess.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.cloud_sums import cloud_sums
from poisson_fem.problem.problem import Problem
from poisson_fem.samplers.linear import LinearChain

_LONGEST_STEP = 1.95  # ηD, where the factors would vanish at 2


class Residuals(NamedTuple):
    """For each group of points: what its mean and covariance lack, G/D at each point, and its mean of K."""

    shifts: Floats
    widenings: Floats
    forces: Floats
    noise: Floats


@dataclass(frozen=True, eq=False)
class Stationarity:
    """With η = 0 they are ρ's. The chain has the frame's metric. `speeds` multiply its clock on each axis."""

    problem: Problem
    frame: Frame
    eta: float = 0.0
    speeds: Floats | float = 1.0

    @cached_property
    def rates(self) -> Floats:
        """D."""
        return self.speeds / (self.problem.beta * self.frame.widths**2)

    @cached_property
    def pulls(self) -> Floats:
        """D, as far as Euler's factors stay clear of zero."""
        return np.minimum(self.rates, _LONGEST_STEP / (self.eta or 1e-300))

    @cached_property
    def basis(self) -> Floats:
        return self.frame.axes * self.frame.widths

    @property
    def euler_step(self) -> float:
        return self.problem.sampler.dynamics.euler_step(self.eta)

    @property
    def relaxation_steps(self) -> float:
        """Of the slowest axis, or of one that the steps overshoot."""
        steps = self.problem.sampler.dynamics.relaxation_steps(self.eta, self.rates)
        return float(max(steps.max(), 1 / (self.euler_step * self.rates.min()), 1))

    def to_user(self, local: Floats) -> Floats:
        return self.frame.origin + local @ self.basis.T

    def to_local(self, points: Floats) -> Floats:
        return self.frame.to_local(points) / self.frame.widths

    def residuals(
        self, local: Floats, centre: Floats | float = 0.0, seed: int = 0, known: tuple | None = None
    ) -> Residuals:
        """Of points (groups, m, d), with moments about `centre`. G and K may be `known` already."""
        problem, eta, rates, (groups, _, d) = self.problem, self.eta, self.rates, local.shape
        dynamics, noise = problem.sampler.dynamics, np.zeros((groups, d, d))
        if known:
            drifts, noise = known
        elif eta and problem.is_noisy:
            drifts, noise = self.drifts_and_noise(local)
        else:
            drifts = self._drift(local)
        forces, levers, diffusion = drifts / rates, local - centre, np.diag(2 * rates)
        if eta and not problem.sampler.has_expansion:
            moments = _products(levers, drifts)
            widenings = self.linear_covariance(noise) - (moments + moments.mT) / np.add.outer(rates, rates)
            return Residuals(-forces.mean(axis=1), widenings, forces, noise)
        pulls, step = self.pulls, eta
        if dynamics.is_implicit:
            # X' + ηG(X') has the law of X + W, which turns the sign of η in Euler's equations.
            pulls, step = rates, -eta
        elif eta and dynamics.stages > 1:
            change, gain = dynamics.amplification(-eta * pulls)
            kicks = _opposite_normals(local.shape, seed) * np.sqrt(2 * eta * rates)
            moves = dynamics.move(eta, local, kicks, lambda y: drifts if y.ndim == 3 else self._drift(y))
            drifts, levers, kicks = (
                np.hstack(list(each)) for each in ((kicks - moves) / eta, levers + kicks, kicks)
            )
            # The kicks' own scatter drops out, as far as the step is linear in them.
            diffusion = diffusion - (np.outer(gain, gain) - 1) * (_products(kicks, kicks) / eta - diffusion)
            pulls = -change / eta
        moments = _products(levers - step / 2 * drifts, drifts)
        excess = moments + moments.swapaxes(1, 2) - eta * noise - diffusion
        damping = np.add.outer(pulls, pulls) - step * np.outer(pulls, pulls)
        return Residuals(-drifts.mean(axis=1) / pulls, -excess / damping, forces, noise)

    def drifts_and_noise(self, local: Floats) -> tuple[Floats, Floats]:
        """G at points (groups, m, d), and each group's mean of K."""
        gradients, scatter = cloud_sums(self.problem, sampled=True).gradients_and_scatter(self.to_user(local))
        factor = self.problem.sampler.estimator.variance_factor
        return gradients @ self.to_drift, factor * self.to_drift.T @ scatter @ self.to_drift

    @cached_property
    def linear(self) -> LinearChain:
        return self.problem.sampler.linear(self.eta, self.rates, self.problem.beta)

    def linear_covariance(self, noise: Floats) -> Floats:
        """C, for a constant K."""
        units = self.problem.beta * np.sqrt(np.outer(self.rates, self.rates))
        return units * self.linear.covariance(noise / units)

    @cached_property
    def to_drift(self) -> Floats:
        return self.frame.axes * (self.speeds / self.frame.widths)

    def _drift(self, local: Floats) -> Floats:
        points = self.to_user(local).reshape(-1, local.shape[-1])
        return (cloud_sums(self.problem).gradients(points) @ self.to_drift).reshape(local.shape)


def _products(left: Floats, right: Floats) -> Floats:
    return left.swapaxes(1, 2) @ right / left.shape[1]


def _opposite_normals(shape: tuple[int, ...], seed: int) -> Floats:
    """±ξ, whose covariance over all the points is exactly I."""
    normals = np.random.default_rng(seed).standard_normal((math.prod(shape[:-1]), shape[-1]))
    normals = np.linalg.solve(np.linalg.cholesky(normals.T @ normals / len(normals)), normals.T).T
    return np.stack([normals, -normals]).reshape(2, *shape)
