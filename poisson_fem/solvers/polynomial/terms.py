"""The series in η of the stretch T_η, by interpolation between a few small steps.

Its density over ρ's is exp(U(x) − U(T⁻¹x))/det T, whose terms are the μ_k. With the full gradient μ_1 is
known exactly: it is c·(β|∇F|²/4 − ΔF/2) less its mean, with c = 1, −1 and 0 for the three schemes.
The stretch misses a sharp bend of the loss, which adds −ΔF/2 to μ_1 and −Δ²F/12β to μ_2.
Derivatives are in the chain's metric.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import LOWER_ORDER, ROUNDER, AccuracyError, setting
from poisson_fem.problem.cloud_sums import cloud_sums
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.polynomial.cloud import STANDARD_ERRORS, Bar, regressed
from poisson_fem.solvers.polynomial.gibbs import WORK, Gibbs
from poisson_fem.solvers.polynomial.law import NEXT_ORDER, stretch_at
from poisson_fem.solvers.polynomial.stretch import Stretch

_SPACING = 0.005  # of the steps, as the share by which the hottest variance grows
_DIFFERENCE = 0.01  # of the narrowest width: the step of the derivatives
_FAINT = 0.01  # a change of ΔF from place to place, beside its mean, that sets no rate
_FEWEST, _MOST = 256, 2**16  # draws for a mean
_TAILS = 0.5  # the share of a fourth moment that may lie at the four outermost draws and beyond


@dataclass(frozen=True, eq=False)
class StretchTerms:
    """`nodes` are the stretches at evenly spaced steps, from ρ itself on."""

    gibbs: Gibbs
    nodes: list[Stretch]

    @classmethod
    def solved(cls, gibbs: Gibbs) -> Self:
        spacing, nodes = _SPACING / gibbs.heating.max(), [gibbs.base]
        for k in range(1, 6 if gibbs.is_linear else 4):
            if (node := stretch_at(gibbs, k * spacing, share=1e-6)) is None:
                raise AccuracyError(
                    "No stretch of ρ is stationary, even at small steps.", None, [ROUNDER, LOWER_ORDER]
                )
            nodes.append(node)
        return cls(gibbs, nodes)

    def coefficients(self, phi: Observable) -> Floats:
        """The stretch's c_1 and c_2, above their errors from the draws and the interpolation."""
        seen, weights = [node.cloud.seen(phi) for node in self.nodes], self._weights(len(self.nodes))
        means = np.array([each.means.mean() for each in seen])
        values = weights @ (means - means[0])
        errors = 2 * abs(values - self._weights(len(means) - 1) @ (means - means[0])[:-1])
        leftovers = 10 * np.array([node.leftover for node in self.nodes]) * math.sqrt(seen[0].variance)
        errors += abs(weights) @ (leftovers + 1e-14 * abs(means))
        if not self.gibbs.is_exact(phi):
            groups = weights @ np.array([each.leftovers for each in seen])
            errors += STANDARD_ERRORS * groups.std(axis=1, ddof=1) / math.sqrt(groups.shape[1])
        return np.array([values, errors])

    def first_coefficient(self, phi: Observable) -> Bar:
        """With the full gradient. By parts, ρ(φ (β|∇F|² − ΔF)) is ρ(Δφ)/β for the quadratic part of φ."""
        gibbs, (points, gradients, laplacians, _) = self.gibbs, self._probes
        seen, beta, values = gibbs.cloud.seen(phi), gibbs.problem.beta, phi.on_columns(points)
        offsets = (points - gibbs.cloud.centre)[:, phi.support]
        rest = values - ((seen.slope + offsets @ seen.bend / 2) * offsets).sum(axis=1)
        slopes = gibbs.problem.sampler.metric.slopes(gradients)
        shares = (rest - rest.mean()) * (beta * (slopes**2).sum(axis=1) - laplacians)
        value, error = self._mean(shares - (values - values.mean()) * (laplacians - laplacians.mean()))
        error += gibbs.unseen(phi, values.mean()) * 4 * self.norms[0] + 1e-7 * laplacians.mean() * seen.spread
        bend = np.trace(gibbs.problem.preconditioner_matrix[np.ix_(phi.support, phi.support)] @ seen.bend)
        return Bar(self._sign * (bend / beta + value) / 4, abs(self._sign) * error / 4)

    def at(self, points: Floats) -> Floats:
        """μ_1 and μ_2, of shape (2, m)."""
        terms = self._interpolated(self._logs(points))
        if not self.gibbs.problem.is_noisy:
            known = self._sign and self._sign * (
                euler_term(self.gibbs.problem, points) + self._laplacian.value / 4
            )
            terms[1] += (known**2 - terms[0] ** 2) / 2
            terms[0] = known
        return terms

    @cached_property
    def norms(self) -> Floats:
        """In L¹(ρ), as means over draws."""
        return abs(self._on_draws).mean(axis=1)

    @cached_property
    def errors(self) -> Floats:
        """Of μ_1 and μ_2 in L¹(ρ). The misfits are in L²(ρ), which bounds that."""
        gibbs, (base, node, *_), (*_, laplacians, fourths) = self.gibbs, self.nodes, self._probes
        eta, groups = node.equations.eta, len(base.base)
        moves = [new - old for new, old in zip(node.residuals[:2], base.residuals[:2], strict=True)]
        noise = 0.0 if gibbs.is_linear else math.sqrt(sum(each.var(axis=0).sum() for each in moves) / groups)
        logs = self._logs(some_draws(gibbs, _FEWEST))
        rounding = 2 * abs(self._interpolated(logs) - self._interpolated(logs[:-1])).mean(axis=1)
        rounding += abs(self._weights(len(logs))) @ [100 * each.leftover for each in self.nodes]
        first = (NEXT_ORDER * node.misfit(base) + 3 * noise) / eta + laplacians.std() / 2
        growth = 2 * math.sqrt(np.mean(self._on_draws[0] ** 2)) + first + 3 * gibbs.heating.max()
        second = first * growth + NEXT_ORDER * (
            node.jumps / eta**2 + abs(fourths).mean() / 12 / gibbs.problem.beta
        )
        if not gibbs.problem.is_noisy:  # only the mean is in doubt
            first, rounding[0] = abs(self._sign) * self._laplacian.error / 4, 0
        return rounding + np.array([first, second])

    @cached_property
    def rate(self) -> float:
        """Times η, how successive terms compare. A ripple of wavenumber K has poles at ηK²/β = ±2πi."""
        *_, laplacians, fourths = self._probes
        square = math.sqrt(np.mean(fourths**2)) / (laplacians.std() + _FAINT * laplacians.mean())
        return max(self.gibbs.heating.max(), square / (2 * math.pi * self.gibbs.problem.beta))

    @cached_property
    def _probes(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Draws, ∇F, and F's second and fourth derivatives along a random sum of ± the axes.

        The second has the mean ΔF. The fourth is about as large as Δ²F, or larger.
        """
        gibbs, sums, frame = self.gibbs, cloud_sums(self.gibbs.problem), self.gibbs.base.equations.frame
        points, step = (
            self._draws(5 * sums.cost),
            _DIFFERENCE * frame.widths.min() / math.sqrt(len(frame.axes)),
        )
        if gibbs.is_linear:
            trace = np.trace(frame.metric.hessians(gibbs.problem.mean_hessian(points[:1])[0]))
            return points, sums.gradients(points), np.full(len(points), trace), np.zeros(1)
        lines = np.random.default_rng(0).choice([-1.0, 1.0], points.shape) @ frame.axes.T
        near, far = (
            ((sums.gradients(points + h * lines) - sums.gradients(points - h * lines)) * lines).sum(axis=1)
            / h
            / 2
            for h in (step, 2 * step)
        )
        return points, sums.gradients(points), (4 * near - far) / 3, 2 * (far - near) / step**2

    @cached_property
    def _laplacian(self) -> Bar:
        value, error = self._mean(self._probes[2])
        return Bar(value, error + 1e-9 * value)

    @cached_property
    def _on_draws(self) -> Floats:
        problem = self.gibbs.problem
        return self.at(
            self._draws(cloud_sums(problem).cost * (8 + problem.dimension * (not problem.is_noisy)))
        )

    def _draws(self, cost: float) -> Floats:
        return some_draws(
            self.gibbs, np.clip(WORK / 30 / (cost + 1e4 * len(self.gibbs.stiffness)), _FEWEST, _MOST)
        )

    def _mean(self, values: Floats) -> Bar:
        groups, offsets = len(self.gibbs.cloud.points), values - values.mean()
        skew = abs((offsets**3).sum()) / ((offsets**2).sum() ** 1.5 or 1)
        return regressed(values.reshape(groups, -1).mean(axis=1), np.empty((groups, 0)), skew)

    def _logs(self, points: Floats) -> Floats:
        """Of each node's density over ρ's."""
        problem, equations = self.gibbs.problem, self.gibbs.base.equations
        local, sums, logs = equations.to_local(points), cloud_sums(problem), []
        for node in self.nodes:
            sources = equations.to_user(np.linalg.solve(node.matrix, (local - node.mean).T).T)
            logs.append(-problem.beta * sums.losses(sources) - np.linalg.slogdet(node.matrix)[1])
        return np.array(logs) - logs[0]

    def _interpolated(self, logs: Floats) -> Floats:
        first, second = self._weights(len(logs)) @ logs
        return np.array([first, second + first**2 / 2])

    @property
    def _sign(self) -> float:
        dynamics = self.gibbs.problem.sampler.dynamics
        return 0.0 if dynamics.order > 1 else -1.0 if dynamics.is_implicit else 1.0

    def _weights(self, count: int) -> Floats:
        """The first and second Taylor coefficients, from the values at so many nodes."""
        spacing = self.nodes[1].equations.eta
        return np.linalg.inv(np.vander(np.arange(count), increasing=True))[1:3] / [[spacing], [spacing**2]]


def euler_term(problem: Problem, points: Floats) -> Floats:
    """β|∇F|²/4 − ΔF/2."""
    pieces = np.array_split(points, 1 + points.size * problem.dimension // 2**22)
    matrix, slopes = (
        problem.preconditioner_matrix,
        problem.sampler.metric.slopes(cloud_sums(problem).gradients(points)),
    )
    laplacians = np.concatenate([np.tensordot(problem.mean_hessian(each), matrix) for each in pieces])
    return problem.beta * (slopes**2).sum(axis=1) / 4 - laplacians / 2


def some_draws(gibbs: Gibbs, count: float) -> Floats:
    """About so many, or all there are, one group after another."""
    groups, length, d = gibbs.cloud.points.shape
    each = min(math.ceil(count / groups), length)
    return gibbs.cloud.points[:, np.arange(each) * length // each].reshape(-1, d)


def require_light_tails(gibbs: Gibbs) -> None:
    """μ_2 grows like |∇F|⁴, and the fits like |x|⁴. The draws must hold the means of both."""
    sums, equations = cloud_sums(gibbs.problem), gibbs.base.equations
    draws = some_draws(gibbs, np.clip(WORK / 100 / sums.cost, 4 * _FEWEST, _MOST // 4))
    points = np.vstack([draws, gibbs.far_points])
    for cause, vectors in (
        ("a heavy tail", equations.to_local(points)),
        ("a narrow neck", equations.frame.metric.slopes(sums.gradients(points))),
    ):
        with np.errstate(all="ignore"):
            near, far = np.split((vectors**2).sum(axis=1) ** 2, [len(draws)])
            shares = np.append(np.sort(near) / len(near), np.nansum(far * gibbs.far_masses))
        if not shares[-5:].sum() < _TAILS * shares.sum():
            raise AccuracyError(
                f"ρ has {cause}, where places too rare for draws decide the μ_k, if those exist.",
                None,
                [setting("use {}, whose means at a given step need no series", order=0), ROUNDER],
            )
