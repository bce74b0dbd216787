"""The chain near a mode, where it is linear.

On the axes of the Hessian, with curvatures a_i and z_i = −η a_i, one step of a scheme is

    y_i' = R(z_i) y_i + S(z_i) W_i − η δ_i,

with W the Gaussian increment and δ the batch gradient's deviation from its mean. So the covariance is

    C_ij = (S_i² 2η/β 1{i = j} + η² Cov(δ)_ij) / (1 − R_i R_j).

`samplers/linear.py` has the same for momenta and reshuffled epochs.

A step that overshoots the mode does not feel the curvature there, but the mean slope over the width of its
own law. Around a rounded kink that is far less.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq

from poisson_fem.analysis import survey_of, wells_lowest_first
from poisson_fem.arrays import Floats
from poisson_fem.errors import StabilityError
from poisson_fem.problem.findings import remembered
from poisson_fem.problem.problem import Problem
from poisson_fem.samplers.dynamics import Dynamics
from poisson_fem.samplers.linear import LinearChain


@dataclass(frozen=True, eq=False)
class Linearized:
    problem: Problem
    point: Floats
    axes: Floats
    """Columns in x, which are orthonormal in the chain's metric."""
    curvatures: Floats
    noise: Floats
    """Cov(δ) on the axes."""

    @property
    def dynamics(self) -> Dynamics:
        return self.problem.sampler.dynamics

    @classmethod
    def at(cls, problem: Problem, point: Floats, hessian: Floats, flattest: float = 0.0) -> "Linearized":
        """From the Hessian of βF in the chain's metric. Its eigenvalues below `flattest` are raised to it."""
        eigenvalues, axes = problem.sampler.metric.principal(hessian)
        return cls.on_axes(problem, point, axes, np.maximum(eigenvalues, flattest))

    @classmethod
    def on_axes(cls, problem: Problem, point: Floats, axes: Floats, curvatures: Floats) -> "Linearized":
        """From the `curvatures` of βF along orthonormal `axes`, in any order."""
        order = np.argsort(curvatures, kind="stable")
        axes, noise = np.ascontiguousarray(axes[:, order]), np.zeros_like(axes)
        if problem.is_noisy:
            gradients = problem.row_gradients(point[None])[0] @ axes
            noise += problem.sampler.estimator.variance_factor * np.cov(gradients.T, bias=True)
        return cls(problem, point, axes, curvatures[order] / problem.beta, noise)

    def direction(self, axis: int) -> Floats:
        """As a unit vector in x, whose largest entry is positive."""
        line = self.axes[:, axis]
        return line * np.sign(line[abs(line).argmax()]) / np.linalg.norm(line) + 0.0

    def averaged(self, eta: float) -> "Linearized":
        """With the curvatures that steps of this size feel. It has a covariance at any step."""
        overshot = np.flatnonzero(eta * self.curvatures > self.dynamics.stability_interval / 2)
        if not len(overshot):
            return self
        curvatures = self.curvatures.copy()
        for axis in overshot.tolist():
            curvatures[axis] = self._felt_curvature(eta, axis)
        order = np.argsort(curvatures, kind="stable")
        noise = self.noise[np.ix_(order, order)]
        return Linearized(self.problem, self.point, self.axes[:, order], curvatures[order], noise)

    def _felt_curvature(self, eta: float, axis: int) -> float:
        """The curvature a that a chain feels whose spread s reaches past the mode's sharp tip.

        It is the mean out to s, on the side where that is less, and s² is the variance that a gives.
        """
        problem, line, sharpest = self.problem, self.axes[:, axis], self.curvatures[axis]

        def surplus(distance: float, curvature: float) -> float:
            (change,), (gain,) = self.dynamics.amplification(np.array([-eta * curvature]))
            source = gain**2 * 2 * eta / problem.beta + eta**2 * self.noise[axis, axis]
            return float(-change * (2 + change) - source / distance**2)

        def rung(distance: float) -> Floats:
            slopes = problem.mean_gradient(self.point + np.outer([distance, -distance], line)) @ line
            return np.array([distance, np.fmin.reduce([*slopes * [1, -1] / distance, sharpest])])

        inner = rung(math.sqrt(eta / problem.beta) / 4)
        for _ in range(80):
            outer = rung(math.sqrt(2) * inner[0])
            if surplus(*outer) > 0:
                break
            inner = outer
        else:
            return float(sharpest if eta * sharpest < self.dynamics.stability_interval else 1.5 / eta)
        if surplus(*inner) > 0:
            return float(inner[1])
        share = brentq(lambda t: surplus(*inner + t * (outer - inner)), 0, 1, xtol=1e-15)
        return float(inner[1] + min(share + 1e-9, 1) * (outer[1] - inner[1]))

    def covariance(self, eta: float) -> Floats:
        """C on the axes."""
        if not (chain := self.chain(eta)).is_stable:
            raise StabilityError(
                f"η = {eta:g} overshoots the mode, whose largest curvature is {self.curvatures[-1]:.4g}. "
                f"Use a step below {self.dynamics.longest_step(self.curvatures):.4g}.",
                field="eta",
            )
        return chain.covariance(self.noise)

    def chain(self, eta: float) -> LinearChain:
        return self.problem.sampler.linear(eta, self.curvatures, self.problem.beta)

    def widening(self, eta: float) -> Floats:
        """C in units of the Laplace approximation's standard deviations."""
        roots = np.sqrt(self.problem.beta * self.curvatures)
        return self.covariance(eta) * np.outer(roots, roots)


def linearized_modes(problem: Problem, eta: float = 0.0) -> list[Linearized]:
    """One for each mode, lowest first, as steps of size `eta` feel it.

    A direction with no curvature gets what its width suggests. A well whose mass lies far from its minimum
    is linearized where the mass is.
    """
    return [replace(mode, problem=problem).averaged(eta) for mode in _linearized_modes(problem)]


@remembered(depends_on_sampler=True)
def _linearized_modes(problem: Problem) -> list[Linearized]:
    bare = problem.without_findings()
    if landscape := survey_of(problem):
        flattest = 0.1 / landscape.frame.widths.max() ** 2
        return [Linearized.at(bare, mode.point, mode.hessian, flattest) for mode in landscape.modes]
    modes, metric = [], problem.sampler.metric
    for well in wells_lowest_first(problem):
        frame = well.frame
        curvatures = well.curvatures if well.is_parabolic else frame.widths**-2
        if metric.root is not None:
            frame = replace(frame, widths=curvatures**-0.5).in_metric(metric)
            curvatures = frame.widths**-2
        modes.append(Linearized.on_axes(bare, frame.origin, frame.axes, curvatures))
    return modes


@remembered(depends_on_sampler=True)
def linearized_minimum(problem: Problem) -> Linearized | None:
    """With the lowest mode's own Hessian, unless that says nothing of the law."""
    if landscape := survey_of(problem):
        point, hessian = landscape.modes[0].point, landscape.modes[0].hessian
    elif (well := wells_lowest_first(problem)[0]).is_parabolic:
        return _linearized_modes(problem)[0]
    elif well.has_hessian:
        point, hessian = well.minimum.points[0], problem.sampler.metric.hessians(well.minimum.hessians[0])
    else:
        return None
    linear = Linearized.at(problem.without_findings(), point, hessian)
    return linear if linear.curvatures[0] > 0 else None
