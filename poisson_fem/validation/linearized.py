"""The chain near a mode, where it is linear.

On the axes of the Hessian, with curvatures a_i and z_i = −η a_i, one step of a scheme is

    y_i' = R(z_i) y_i + S(z_i) W_i − η δ_i,

with W the Gaussian increment and δ the batch gradient's deviation from its mean. So the covariance is

    C_ij = (S_i² 2η/β 1{i = j} + η² Cov(δ)_ij) / (1 − R_i R_j).
"""

from dataclasses import dataclass

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import StabilityError
from poisson_fem.expansion.terrain import landscape_of
from poisson_fem.problem.problem import Problem
from sgld_kernels.schemes import SCHEMES


def batch_variance_factor(problem: Problem) -> float:
    """The variance of a batch's mean, over that of one row."""
    if not problem.is_noisy or problem.batch_size is None:
        return 0.0
    size, rows = problem.batch_size, problem.rows
    return (1.0 if problem.replace else (rows - size) / (rows - 1)) / size


def amplification(scheme: str, z: Floats) -> tuple[Floats, Floats]:
    """R(z) − 1 and S(z), from the scheme's tableau."""
    tableau = SCHEMES[scheme]
    stages, weights = np.array(tableau.stages, float), np.array(tableau.weights, float)
    response = z[:, None] * (weights @ np.linalg.inv(np.eye(len(weights)) - z[:, None, None] * stages))
    return response.sum(axis=1), 1 + response @ np.array(tableau.noise, float)


@dataclass(frozen=True, eq=False)
class Linearized:
    problem: Problem
    point: Floats
    axes: Floats
    curvatures: Floats
    noise: Floats
    """Cov(δ) on the axes."""

    @classmethod
    def at(cls, problem: Problem, point: Floats, hessian: Floats, flattest: float = 0.0) -> "Linearized":
        """From the Hessian of βF. Its eigenvalues below `flattest` are raised to it."""
        eigenvalues, axes = np.linalg.eigh(hessian)
        noise = np.zeros_like(axes)
        if problem.is_noisy:
            gradients = problem.row_gradients(point[None])[0] @ axes
            noise += batch_variance_factor(problem) * np.cov(gradients.T, bias=True)
        return cls(problem, point, axes, np.maximum(eigenvalues, flattest) / problem.beta, noise)

    def covariance(self, eta: float) -> Floats:
        """C on the axes."""
        change, gain = amplification(self.problem.scheme, -eta * self.curvatures)
        damping = -(change[:, None] + change + np.outer(change, change))
        if not (np.diag(damping) > 0).all():
            raise StabilityError(
                f"η = {eta:g} overshoots the mode, whose largest curvature is {self.curvatures[-1]:.4g}. "
                f"Use a step below {2 / self.curvatures[-1]:.4g}.",
                field="eta",
            )
        return (np.diag(gain**2 * 2 * eta / self.problem.beta) + eta**2 * self.noise) / damping

    def widening(self, eta: float) -> Floats:
        """C in units of the Laplace approximation's standard deviations."""
        roots = np.sqrt(self.problem.beta * self.curvatures)
        return self.covariance(eta) * np.outer(roots, roots)


def linearized_modes(problem: Problem) -> list[Linearized]:
    """One for each mode, lowest first. A direction with no curvature gets what its width suggests."""
    landscape = landscape_of(problem)
    flattest = 0.1 / landscape.frame.widths.max() ** 2
    return [Linearized.at(problem, mode.point, mode.hessian, flattest) for mode in landscape.modes]
