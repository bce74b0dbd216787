"""The chain's asymptotic variance σ²(η): a mean of φ over k steps has the variance σ²(η)/(kη).

With L u = φ − ρ(φ), and δ the batch gradient's deviation from its mean, its leading part is

    E[(2/β)|∇u|² + η (δ·∇u)²] = τ σ²(0).

So along ∇u the batches raise the temperature by the factor τ. On a Gaussian well, a Hermite polynomial of
degree n then has σ²(η)/σ²(0) = (τw)ⁿ (1 + Rⁿ)/(1 − Rⁿ) · nηa/2, where a is the curvature, R the scheme's
amplification and w its own widening. Any φ is given the degree n = d log σ²(0)/d log(1/β), which is negative
if it waits on a barrier. Where this estimate is far from σ²(0), the chain's own kernel or chains replace it.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError, LimitError
from poisson_fem.laws.moment_recursion import variances_of_linear_chain
from poisson_fem.laws.time_averages import variances_from_chains, variances_from_kernel
from poisson_fem.problem.arguments import positive
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.choice import tabulating_solver
from poisson_fem.solvers.protocol import PoissonEquation, Quadrature
from poisson_fem.stability.limit import require_stable

_FEWEST_POINTS, _MOST_POINTS, _ROW_VISITS = 16, 1024, 2**21
_TOL = 0.03
_SHIFT = 0.3  # of a pass's level in βF, which changes a rate of crossing by as much
_SLIGHT = 0.1  # a first-order correction, whose square the estimate may miss


@dataclass(frozen=True, eq=False)
class ChainVariance:
    """Nothing here depends on the batch size. With ε a single row's δ, `noise` holds ρ's means of the rows'
    Var(ε·∇u), Cov(ε·∇u, εᵀ∇²u ε) and Var(εᵀ∇²u ε)/4, and `heating` that of β|ε|²/2.
    """

    observable: Observable
    diffusion: float
    degree: float
    curvature: float
    stiffest: float
    noise: Floats
    heating: float

    @property
    def deviation(self) -> float:
        """φ's standard deviation under ρ."""
        return math.sqrt(self.diffusion * self.curvature * max(self.degree, 1) / 2)

    @classmethod
    def solved(cls, problem: Problem, phi: Observable) -> Self:
        return cls.of(tabulating_solver(problem).poisson(phi, _TOL))

    @classmethod
    def of(cls, u: PoissonEquation) -> Self:
        problem, rule, slopes = u.problem, u.quadrature(), u.slopes()
        masses, energy = rule.masses, (slopes**2).sum(axis=1)
        if not (total := masses @ energy) > 0:
            return cls(u.observable, 0.0, 1.0, 0.0, 0.0, np.zeros(3), 0.0)
        phi = np.where(masses > 0, u.observable(rule.frame.to_user(rule.points)) - u.mean, 0.0)
        levels = np.where(masses > 0, rule.levels, 0.0)
        # σ²(0)/2 is the maximum over u of −2 Cov(φ, u) − E|∇u|²/β, so u need not be differentiated.
        gains = -2 * problem.beta * phi * rule.terms[1] - energy
        degree = float(masses @ ((levels - masses @ levels) * gains)) / total - 1
        rate = 2 * float(masses @ phi**2) / u.asymptotic_variance
        noise = _row_noise(u, rule, slopes, 1 + energy / total) if problem.rows > 1 else np.zeros(4)
        modes = landscape_of(problem).modes
        stiffest = max(np.linalg.eigvalsh(mode.hessian)[-1] for mode in modes) / problem.beta
        curvature = rate / max(degree, 1)
        return cls(u.observable, u.asymptotic_variance, degree, curvature, stiffest, noise[:3], noise[3])

    def estimate(self, problem: Problem, eta: float) -> float:
        """σ²(η) for the problem's batches and scheme. It is exact for a quadratic φ on a Gaussian chain."""
        if not self.diffusion:
            return 0.0
        slopes, skew, bends = self._batch_terms(problem, eta)
        heat, degree = 1 + slopes, self.degree
        if degree < 1:
            # Noise may shorten the wait at a barrier, but not if it lies on the pass alone. Assume not.
            return self.diffusion * (1 + max(degree, 0) * slopes + max(skew + bends, 0))
        step = eta * self.curvature
        (change,), (gain,) = problem.sampler.dynamics.amplification(np.array([-step]))
        if change <= -2 or change >= 0:  # the chain is stable only because the well is not Gaussian
            change, gain, step = -1.0, 1.0, 1.0
        widening = heat * gain**2 * 2 * step / (-change * (2 + change))
        n = math.floor(degree) + np.arange(2)
        losses = -change * np.array([np.sum((1 + change) ** np.arange(k)) for k in n])  # 1 − Rⁿ
        factors = widening**n * (2 - losses) / losses * n * step / 2
        return self.diffusion * float(np.interp(degree, n, factors) + max(skew + bends, -slopes))

    def is_first_order(self, problem: Problem, eta: float) -> bool:
        """Whether the step and batches change the chain's law so little that `estimate` will do."""
        if not self.diffusion:
            return True
        slopes, _, bends = self._batch_terms(problem, eta)
        heating = max(slopes, eta * problem.sampler.estimator.variance_factor * self.heating)
        return (
            max(abs(self.degree), 1) * (heating + eta * max(self.stiffest, self.curvature) / 2) + bends
            < _SLIGHT
        )

    def shifts_wells(self, problem: Problem, eta: float) -> bool:
        """Whether the batches may move much mass between wells, which `estimate` cannot foresee."""
        passes = [mode.saddle_level for mode in landscape_of(problem).modes[1:]]
        heating = eta * problem.sampler.estimator.variance_factor * self.heating
        return heating * max(filter(math.isfinite, passes), default=0.0) > _SHIFT

    def _batch_terms(self, problem: Problem, eta: float) -> Floats:
        """What the batches' second, third and fourth cumulants add, relative to σ²(0)."""
        estimator = problem.sampler.estimator
        reach = -eta * estimator.cumulant_ratio
        return eta * estimator.variance_factor * self.noise * reach ** np.arange(3) / self.diffusion


def _row_noise(u: PoissonEquation, rule: Quadrature, slopes: Floats, importance: Floats) -> Floats:
    """`noise` and `heating`, from points spread like ρ times `importance`."""
    problem, frame = u.problem, rule.frame
    count = int(np.clip(_ROW_VISITS // problem.rows, _FEWEST_POINTS, _MOST_POINTS))
    chosen = rule.spread_like(importance, count)
    weights = rule.masses @ importance / (count * importance[chosen])
    slopes, hessians = slopes[chosen, :, None], u.hessians(chosen)
    moments = []
    for some in np.array_split(np.arange(count), min(count, 1 + count * problem.rows // 2**18)):
        rows = problem.row_gradients(frame.to_user(rule.points[chosen[some]])) @ frame.axes
        rows -= rows.mean(axis=1, keepdims=True)
        first, second = (rows @ slopes[some])[..., 0], (rows @ hessians[some] * rows).sum(axis=2)
        second -= second.mean(axis=1, keepdims=True)
        products = first**2, first * second, second**2 / 4, problem.beta * (rows**2).sum(axis=2) / 2
        moments.append([each.mean(axis=1) for each in products])
    return np.concatenate(moments, axis=1) @ weights


def chain_variances(
    problem: Problem, eta: float, variances: list[ChainVariance], *, measure: bool = True
) -> Floats:
    """σ²(η) for each: the estimate, or beyond its first order a measurement, if one can be afforded.

    It is infinite where the chain's tails are too heavy for φ to have a variance.
    """
    estimates = np.array([each.estimate(problem, eta) for each in variances])
    if measure and not all(each.is_first_order(problem, eta) for each in variances):
        from_chains = partial(variances_from_chains, if_unmixed=estimates)
        # In the plane, a wide law under batch noise takes the kernel longer than chains that mix quickly.
        pilot = [partial(from_chains, if_cheap=True)] * (problem.dimension == 2 and problem.is_noisy)
        ways: list[Callable[..., Floats]] = [
            variances_of_linear_chain,
            *pilot,
            # Its lattice would place a jump only to within a spacing.
            *[variances_from_kernel] * (not any(each.observable.jumps for each in variances)),
            from_chains,
        ]
        for measured in ways:
            with suppress(AccuracyError, LimitError):
                return measured(problem, eta, [each.observable for each in variances])
    return estimates


def chain_length(u: PoissonEquation, stderr: float, eta: float) -> int:
    stderr, eta = positive(stderr, "stderr"), positive(eta, "eta")
    u.problem.require_expansion("A length from the Poisson equation")
    require_stable(u.problem, eta)
    (variance,) = chain_variances(u.problem, eta, [ChainVariance.of(u)])
    if math.isinf(variance):
        raise AccuracyError(
            f"At η = {eta:g}, rare large moves give {u.observable.label} an infinite variance, or one too "
            "large to measure, so no length gives it a standard error. Use a smaller step or a larger batch.",
            "eta",
        )
    return math.ceil(variance / (eta * stderr**2))
