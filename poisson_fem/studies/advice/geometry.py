"""Which direction limits the step, which one makes the run long, and what other coordinates would save.

Along an axis of curvature a, where the batch gradient has the variance N, a step of Euler's raises the
variance by the share η(a + βN)/2: its own error, and the batch noise. The axis relaxes in 1/(ηa) steps. So
the hottest axis sets the step, and the softest sets the length of the run.

In coordinates x = centre + T·u the curvatures are TᵀAT and the noise is TᵀNT. The savings compare the runs
that linear chains with these need. They are estimates, and have no bar.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import StabilityError
from poisson_fem.options import SD_TOLERANCE
from poisson_fem.solvers.polynomial.gibbs import heavy_wells
from poisson_fem.solvers.polynomial.solution import PolynomialSolution
from poisson_fem.stability.linearized import Linearized, linearized_modes
from poisson_fem.studies.advice.search import first_crossing
from poisson_fem.studies.advice.targets import BiasTargets

_ALIKE = 1.5  # the factor within which a mode's standard deviations must be ρ's, for it to stand for ρ


@dataclass(frozen=True, eq=False)
class Geometry:
    """Of ρ's principal axes, or of the lowest mode's where a mesh gave the advice. Directions have length 1.

    All of it is on the chain's scale, such as log(tau) for a bounded tau.
    With a preconditioner P, the axes and their variances are those of P^(−1/2) x, given as directions in x.

    Attributes:
        limiting_direction: The axis whose variance the step changes by the largest share.
        noise_share: How much of that change is the batch noise's. The rest is the step's own error.
        slow_direction, condition_number: The widest axis, and its variance over that of the narrowest.
        centre, whitening: With x = centre + whitening·u, the u are uncorrelated and have the variance 1.
        rescaling_gain, whitening_gain: About how many times shorter the run is once each parameter is
            measured in its own sd, or once they are whitened. None if one Gaussian cannot stand for ρ.
    """

    limiting_direction: Floats
    noise_share: float
    slow_direction: Floats
    condition_number: float
    centre: Floats
    whitening: Floats
    rescaling_gain: float | None
    whitening_gain: float | None

    @classmethod
    def of(cls, targets: BiasTargets, eta: float) -> Self:
        """At the advised step."""
        problem, (linear, batch_noise, stiffness) = targets.problem, linear_chain(targets)
        # Past the end of the stable interval, as around a kink, an axis counts as nearly there.
        stiffness = problem.sampler.tamed(eta, stiffness, 0.95)
        chain, precisions = problem.sampler.linear(eta, stiffness, problem.beta), problem.beta * stiffness
        own = precisions * chain.variances(0 * batch_noise) - 1
        noise = precisions * chain.variances(batch_noise) - 1 - own
        hottest = int(abs(own + noise).argmax())
        root = linear.axes / np.sqrt(problem.beta * linear.curvatures)
        triangle = np.linalg.qr(root.T).R.T
        whitening, deviations = triangle * np.sign(np.diag(triangle)), np.linalg.norm(root, axis=1)
        gains: list[float | None] = [None, None]
        space, centre = problem.parameter_space, targets.unbiased[: problem.dimension].copy()
        centre[space.bounded] = linear.point[space.bounded]
        mismatch = abs(np.log(deviations * abs(space.slopes(centre)) / targets.unbiased[targets.sds])).max()
        if mismatch < np.log(_ALIKE) and len(heavy_wells(problem)) == 1 and not linear.dynamics.has_momentum:
            # A step that a mean's tolerance has set says nothing of the scaling.
            is_by_sds = np.isinf(targets.goals.bias_tolerances).all()
            tolerance = targets.goals.sd_tolerance if is_by_sds else SD_TOLERANCE
            length = run_length(linear, eta if is_by_sds else safe_step(linear, tolerance))
            others = (_in_coordinates(linear, each) for each in (np.diag(deviations), whitening))
            gains = [length / run_length(each, safe_step(each, tolerance)) for each in others]
        return cls(
            linear.direction(hottest),
            float(noise[hottest] and noise[hottest] / (noise[hottest] + abs(own[hottest]))),
            linear.direction(0),
            float(linear.curvatures[-1] / linear.curvatures[0]),
            centre,
            whitening,
            *gains,
        )


def linear_chain(targets: BiasTargets) -> tuple[Linearized, Floats, Floats]:
    """And on its axes, the batch gradient's variance and the mean curvature."""
    if not isinstance(targets.solution, PolynomialSolution):
        mode = linearized_modes(targets.problem)[0]
        return mode, np.diag(mode.noise), mode.curvatures
    gibbs = targets.solution.gibbs
    equations = gibbs.base.equations
    frame, rates = equations.frame, equations.rates
    noise = gibbs.noise * np.outer(frame.widths, frame.widths)
    # The part of the force that is not linear heats the chain as noise does.
    bends = gibbs.base.bends * rates * frame.widths * targets.problem.sampler.estimator.is_independent
    linear = Linearized(
        targets.problem, frame.origin, frame.axes, rates, noise + bends.T @ bends / len(bends)
    )
    return linear, np.diag(noise), gibbs.stiffness


def _in_coordinates(linear: Linearized, matrix: Floats) -> Linearized:
    on_axes = linear.problem.sampler.metric.dual(linear.axes).T @ matrix
    _, roots, axes = np.linalg.svd(np.sqrt(linear.curvatures)[:, None] * on_axes)
    turn = on_axes @ axes[::-1].T
    return replace(linear, axes=axes[::-1].T, curvatures=roots[::-1] ** 2, noise=turn.T @ linear.noise @ turn)


def worst_bias(linear: Linearized, eta: float) -> float:
    """Of a standard deviation, relative to it."""
    axes, laplace = linear.axes, linear.axes**2 @ (1 / (linear.problem.beta * linear.curvatures))
    try:
        variances = (axes @ linear.covariance(eta) * axes).sum(axis=1)
    except StabilityError:
        return np.inf
    return float(abs(np.sqrt(variances / laplace) - 1).max())


def safe_step(linear: Linearized, tolerance: float) -> float:
    """At which a standard deviation is off by the tolerance, or the chain is nearly unstable."""
    dynamics, curvatures = linear.dynamics, linear.curvatures
    ceiling = min(0.95 * dynamics.longest_step(curvatures), dynamics.step_like(1 / curvatures[0]))
    found = first_crossing(lambda eta: worst_bias(linear, eta) / tolerance, ceiling, stride=2, halvings=8)
    return found or ceiling


def run_length(linear: Linearized, eta: float) -> float:
    """Up to a constant, the steps that the worst parameter's variance needs, by Isserlis's formula."""
    axes, tame = (
        linear.axes,
        replace(linear, curvatures=linear.problem.sampler.tamed(eta, linear.curvatures, 0.5)),
    )
    shares = axes * (axes @ tame.covariance(eta)) / (axes**2 @ (1 / linear.curvatures))[:, None]
    return float((shares @ tame.chain(eta).times[1] * shares).sum(axis=1).max())


def last_batch_share(targets: BiasTargets, eta: float) -> float:
    """About how much of the worst bias of a standard deviation an epoch's short last batch causes."""
    problem, estimator = targets.problem, targets.problem.sampler.estimator
    if not (problem.is_noisy and estimator.mean_size < estimator.size):
        return 0.0
    linear, dropping = linear_chain(targets)[0], problem.changed(drop_last=True)
    noise = linear.noise * dropping.sampler.estimator.variance_factor / estimator.variance_factor
    whole, rest = (worst_bias(each, eta) for each in (linear, replace(linear, problem=dropping, noise=noise)))
    return max(1 - rest / whole, 0.0) if 0 < whole < np.inf else 0.0
