"""Galerkin's method at degree two: the affine image of ρ that satisfies the stationarity equations at η.

It holds all orders in η, and is exact in its first two moments if the gradient is linear. Otherwise its error
in a mean is (π − stretch)(r), where r is what the best quadratic leaves of φ's Poisson equation. By Cauchy
and Schwarz that is at most ‖r‖ times the `misfit`: the L² distance between the densities, to first order in
the loss's departure from a quadratic. That one norm covers all the degrees above two.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError, StabilityError
from poisson_fem.problem.observable import Observable
from poisson_fem.solvers.polynomial.cloud import Cloud
from poisson_fem.solvers.polynomial.equations import Residuals, Stationarity

_MOST_PASSES, _MEMORY, _PATIENCE = 120, 12, 8
_ROW_VALUES = 2**22


@dataclass(frozen=True, eq=False)
class Stretch:
    """The points `mean` + `matrix`·z, for ρ's points z in `base`, which have the moments 0 and I.

    All are in the frame of `equations`, and `leftover` is the largest residual that the iteration left.
    """

    equations: Stationarity
    base: Floats
    mean: Floats
    matrix: Floats
    leftover: float = 0.0

    @classmethod
    def solved(cls, equations: Stationarity, start: "Stretch", tol: float) -> Self:
        """By Anderson's iteration on the mean and the covariance, from those of `start`."""
        base, d = start.base, len(start.mean)
        state = np.append(start.mean, start.covariance)
        pairs: list[tuple[Floats, Floats]] = []
        best, stalls, inverse = cls(equations, base, start.mean, start.matrix, math.inf), 0, None
        for _ in range(_MOST_PASSES):
            try:
                matrix = _transport(state[d:].reshape(d, d), start.equations.frame.widths)
                with np.errstate(all="ignore"):
                    found = equations.residuals((state[:d] + base @ matrix.T).reshape(1, -1, d), state[:d])
                if inverse is None:  # ρ(∇U ∇Uᵀ) is the mean Hessian, by which a shift moves the mean force
                    forces = found.forces[0] @ matrix
                    inverse = np.linalg.inv(forces.T @ forces / len(forces))
                change = np.append(inverse @ found.shifts[0], found.widenings)
                size = float(np.asarray_chkfinite(abs(change)).max())
            except (np.linalg.LinAlgError, ValueError):
                size = math.inf
            stalls = 0 if size < 0.9 * best.leftover else stalls + 1
            if size < best.leftover:
                best = cls(equations, base, state[:d], matrix, size)
            if best.leftover <= tol or stalls > _PATIENCE:
                break
            if size > 10 * best.leftover or math.isinf(size):
                state, pairs = (state + 2 * np.append(best.mean, best.covariance)) / 3, []
                continue
            pairs = [*pairs[-_MEMORY:], (state, change)]
            moves, changes = np.diff(np.array(pairs), axis=0).swapaxes(0, 1)
            weights = np.linalg.lstsq(changes.T, change, rcond=1e-10)[0]
            state = state + change - weights @ (moves + changes)
        if not best.leftover < max(tol, 0.01):
            raise AccuracyError(f"No stretch of ρ is stationary at η = {equations.eta:g}.", "eta")
        return best

    def towards(self, eta: float, speeds: Floats | float, noise: Floats, tol: float) -> Self:
        """From ρ's own, by way of the Lyapunov equation with the mean `noise` K."""
        equations = replace(self.equations, eta=eta, speeds=speeds)
        if not equations.linear.is_stable:
            raise StabilityError(f"Steps of η = {eta:g} jump across the whole of ρ.", "eta")
        covariance = equations.linear_covariance(np.outer(speeds, speeds) * noise)
        guess = replace(self, matrix=np.linalg.cholesky(covariance))
        return self.solved(equations, guess, tol)

    @cached_property
    def covariance(self) -> Floats:
        return self.matrix @ self.matrix.T

    @cached_property
    def local(self) -> Floats:
        return self.mean + self.base @ self.matrix.T

    @cached_property
    def points(self) -> Floats:
        return self.equations.to_user(self.local)

    @cached_property
    def residuals(self) -> Residuals:
        return self.equations.residuals(self.local, self.mean)

    @cached_property
    def cloud(self) -> Cloud:
        return Cloud.of(self.points, self.equations.to_user(self.mean), self.equations.basis, self.residuals)

    @cached_property
    def bends(self) -> Floats:
        """The part of ∇U at each point that is not linear, in units in which ρ has the variance 1."""
        forces, base = (each.reshape(-1, len(self.mean)) for each in (self.residuals.forces, self.base))
        left = forces - forces.mean(axis=0) - base @ (base.T @ forces / len(base))
        return left * math.sqrt(len(base) / (len(base) - len(self.mean) - 1))

    def misfit(self, gibbs: "Stretch") -> float:
        """On Hermite products, a flux J moves the density by at most ‖J/D‖. Four things are left out:

        the flux that is not linear, the step's own square, the change of K from place to place, and the
        batches' higher cumulants.
        """
        eta, rates, noise = self.equations.euler_step, self.equations.rates, self.residuals.noise
        warming = np.eye(len(rates)) + eta * noise.mean(axis=0) / (2 * rates[:, None])
        flux = self.bends - gibbs.bends @ np.linalg.solve(self.matrix, warming.T)
        scatter = (noise - noise.mean(axis=0)) / np.add.outer(rates, rates)
        varying = eta * math.sqrt((scatter**2).sum() * self.base.shape[1] / (len(noise) - 1))
        return _norm(flux) + _norm(eta * rates * gibbs.bends) + varying + self.jumps

    @cached_property
    def jumps(self) -> float:
        """Beyond its first two moments, a jump s moves a Gaussian density by under sqrt(s⁶ exp(s²)/6)."""
        equations, problem = self.equations, self.equations.problem
        if not problem.is_noisy:
            return 0.0
        estimator, totals = problem.sampler.estimator, []
        scales = (
            equations.euler_step * math.sqrt(estimator.variance_factor / estimator.size) * equations.speeds
        )
        for point in self.points[: np.clip(_ROW_VALUES // (problem.rows * problem.dimension), 1, 16), 0]:
            jumps = problem.row_gradients(point[None])[0] @ (equations.frame.axes / equations.frame.widths)
            squares = (scales * (jumps - jumps.mean(axis=0))) ** 2 + 1e-100
            sizes = squares.sum(axis=1)
            lives = sizes / (
                3 * equations.euler_step * squares @ equations.rates
            )  # of a cubic in its direction
            totals.append(
                estimator.size * np.mean(lives * np.sqrt(sizes**3 / 6 * np.exp(np.minimum(sizes, 200))))
            )
        return float(np.mean(totals))

    def step_variance(self, phi: Observable, is_quadratic: bool = False) -> float:
        """Σ_k Cov(φ(X_0), φ(X_k)) over all integers k, for a Gaussian chain with these moments and rates.

        Unless φ and the loss are quadratic, that is scaled to the variance that φ has on the points.
        """
        equations, seen, covariance = self.equations, self.cloud.seen(phi), self.covariance
        eta, sampler = equations.eta, equations.problem.sampler
        singles, pairs = sampler.linear(
            eta, sampler.tamed(eta, equations.rates, 0.5), equations.problem.beta
        ).times
        basis = equations.basis[phi.support]
        slope, pulled = seen.slope @ basis, basis @ covariance
        linear = np.outer(slope, slope) * covariance
        quadratic = (basis.T @ seen.bend @ basis) * (pulled.T @ seen.bend @ pulled) / 2
        if not (variance := linear.sum() + quadratic.sum()) > seen.variance / 100:
            return seen.variance * (singles.max() + 1)
        total = float(singles @ linear.sum(axis=1) + np.vdot(quadratic, pairs))
        return total if is_quadratic else float(total * seen.variance / variance)


def _norm(vectors: Floats) -> float:
    return math.sqrt((vectors**2).sum() / len(vectors))


def _transport(covariance: Floats, widths: Floats) -> Floats:
    """The root of the covariance that moves points least in the chain's own metric, as the diffusion does."""
    root = np.linalg.cholesky(covariance)
    left, _, right = np.linalg.svd(np.maximum(widths / widths.max(), 1e-4)[:, None] ** 2 * root)
    return root @ (left @ right).T
