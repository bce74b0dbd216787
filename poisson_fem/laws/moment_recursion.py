"""Euler's chain on a quadratic loss, whose moments up to any degree obey a closed recursion m' = M m.

The monomials y^α/α! are the terms of exp(t·y), which one step multiplies by E exp(t·move). M is fitted to
that at random points. The fit is exact, so sets of points differ by rounding alone, which measures it.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import factorial

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import Floats
from poisson_fem.errors import LimitError
from poisson_fem.expansion.power_series import power_series
from poisson_fem.problem.bounds.degrees import is_quadratic, polynomial_degree
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem

_MOST_DEGREE = {1: 16, 2: 12, 3: 8}
_MOST_WORK = 1e9  # rows × points × monomials: about a second


class MomentRecursion:
    """y is local, in widths of the well. A polynomial is its coefficients, and a law is its moments."""

    def __init__(self, problem: Problem, eta: float, degree: float, seed: int = 0) -> None:
        d, frame, sampler = problem.dimension, landscape_of(problem).frame, problem.sampler
        if not sampler.dynamics.has_gaussian_step or not is_quadratic(problem) or degree > _MOST_DEGREE[d]:
            raise LimitError("The moments of this chain obey no closed recursion of low degree.")
        self._frame, self._series = frame, power_series(d, max(int(degree), 1))
        series, size = self._series, len(self._series.degrees)
        if problem.is_noisy and problem.rows * 2 * size**2 > _MOST_WORK:
            raise LimitError("The table is too long for the recursion of the moments.")
        local = np.random.default_rng(seed).uniform(-3, 3, (2 * size, d))
        self._points, to_moves = frame.to_user(local * frame.widths), -eta * frame.axes / frame.widths
        self._before = self.moments_at(self._points)
        after = self.moments_at(self._points - eta * frame.metric.drifts(problem.mean_gradient(self._points)))
        halves, diffusion = series.exponents / 2, eta / problem.beta / frame.widths**2
        gaussian = np.where(halves % 1, 0, diffusion**halves / factorial(halves)).prod(axis=1)
        after = series.times(np.outer(gaussian, np.ones(len(local))), after)
        if problem.is_noisy:
            shares, of_row = np.full(problem.rows, 1 / problem.rows), []
            for point in self._points:
                moves = problem.row_gradients(point[None])[0] @ to_moves
                of_row.append(series.mean_exponential((moves - shares @ moves).T[None], shares))
            after = series.times(sampler.estimator.moments(series, np.hstack(of_row)), after)
        self.change = self._fitted(after - self._before) * (series.degrees[:, None] >= series.degrees)
        """M − I."""
        self.change[0] = 0

    def moments_at(self, points: Floats) -> Floats:
        local = self._frame.to_local(points) / self._frame.widths
        return self._series.mean_exponential(local[:, :, None], np.ones(1))

    def polynomial(self, phi: Observable) -> Floats:
        return self._fitted(phi(self._points)) * (self._series.degrees <= polynomial_degree(phi.root))

    def _fitted(self, values: Floats) -> Floats:
        scales = np.linalg.norm(self._before, axis=1)
        return np.linalg.lstsq(self._before.T / scales, values.T, rcond=None)[0].T / scales

    def means(self, phi: Observable, start: Floats, counts: list[int]) -> Floats:
        """At increasing counts: E φ(X_k), and the sum of its terms' sizes."""
        coefficients, moments, changes = (
            self.polynomial(phi),
            self.moments_at(start[None])[:, 0],
            [self.change],
        )
        while len(changes) < counts[-1].bit_length():
            changes.append(changes[-1] @ changes[-1] + 2 * changes[-1])
        found = []
        for stride in np.diff(counts, prepend=0).tolist():
            for bit in range(stride.bit_length()):
                moments = moments + changes[bit] @ moments if stride >> bit & 1 else moments
            found.append((coefficients @ moments, abs(coefficients) @ abs(moments)))
        return np.array(found).T

    def variance_per_step(self, phi: Observable) -> float:
        """π(h²) − π((Ph)²), where h − Ph = φ − π(φ). The chain's degree must be twice φ's."""
        change, size = self.change, int((self._series.degrees <= 2 * polynomial_degree(phi.root)).sum())
        rates = np.linalg.eigvals(change[1:size, 1:size])
        if (2 * rates.real + abs(rates) ** 2 >= 0).any():
            return math.inf
        law = np.append(1, np.linalg.solve(change[1:size, 1:size], -change[1:size, 0]))
        low = int((self._series.degrees <= polynomial_degree(phi.root)).sum())
        h = np.append(0, np.linalg.solve(change[1:low, 1:low].T, -self.polynomial(phi)[1:low]))
        h[0] = -h @ law[:low]
        now, step = h @ self._before[:low], h @ change[:low] @ self._before
        return float(self._fitted(-step * (2 * now + step))[:size] @ law)


def linear_means(
    problem: Problem, eta: float, start: Floats, counts: list[int], phi: Observable
) -> Iterator[tuple[float, float]]:
    """E φ(X_k) and its error, at increasing counts."""
    chains = [MomentRecursion(problem, eta, polynomial_degree(phi.root), seed) for seed in range(3)]
    means, sizes = np.stack([chain.means(phi, start, counts) for chain in chains], axis=1)
    return zip(means[0], 10 * np.ptp(means, axis=0) + 1e-12 * sizes[0], strict=True)


def variances_of_linear_chain(problem: Problem, eta: float, observables: list[Observable]) -> Floats:
    """σ²(η), which is infinite where the chain's law gives φ no variance."""
    chain = MomentRecursion(problem, eta, 2 * max(polynomial_degree(phi.root) for phi in observables))
    return eta * np.array([chain.variance_per_step(phi) for phi in observables])
