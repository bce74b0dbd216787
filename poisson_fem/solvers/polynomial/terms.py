"""The series in η of the stretch T_η, by interpolation between a few small steps.

Its density over ρ's is exp(U(x) − U(T⁻¹x))/det T, whose terms are the μ_k. With the full gradient μ_1 is
known exactly: it is c·(β|∇F|²/4 − ΔF/2) less its mean, with c = 1, −1 and 0 for the three schemes.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import LOWER_ORDER, ROUNDER, AccuracyError
from poisson_fem.problem.cloud_sums import cloud_sums
from poisson_fem.problem.observable import Observable
from poisson_fem.solvers.polynomial.cloud import STANDARD_ERRORS
from poisson_fem.solvers.polynomial.gibbs import Gibbs
from poisson_fem.solvers.polynomial.law import NEXT_ORDER, stretch_at
from poisson_fem.solvers.polynomial.stretch import Stretch

_SPACING = 0.005  # of the steps, as the share by which the hottest variance grows


@dataclass(frozen=True, eq=False)
class Terms:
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

    def coefficients(self, phi: Observable) -> tuple[Floats, Floats]:
        """For k = 1 and 2: the stretch's, and their errors from the draws and the interpolation."""
        seen, weights = [node.cloud.seen(phi) for node in self.nodes], self._weights(len(self.nodes))
        means = np.array([each.means.mean() for each in seen])
        values = weights @ (means - means[0])
        errors = 2 * abs(values - self._weights(len(means) - 1) @ (means - means[0])[:-1])
        leftovers = 10 * np.array([node.leftover for node in self.nodes]) * math.sqrt(seen[0].variance)
        errors += abs(weights) @ (leftovers + 1e-14 * abs(means))
        if not self.gibbs.is_exact(phi):
            groups = weights @ np.array([each.leftovers for each in seen])
            errors += STANDARD_ERRORS * groups.std(axis=1, ddof=1) / math.sqrt(groups.shape[1])
        return values, errors

    def at(self, points: Floats) -> Floats:
        """μ_1 and μ_2, of shape (2, m)."""
        problem, equations = self.gibbs.problem, self.gibbs.base.equations
        local, sums, logs = equations.to_local(points), cloud_sums(problem), []
        for node in self.nodes:
            sources = equations.to_user(np.linalg.solve(node.matrix, (local - node.mean).T).T)
            logs.append(
                -problem.beta * sums.losses_and_gradients(sources)[0] - np.linalg.slogdet(node.matrix)[1]
            )
        first, second = self._weights(len(logs)) @ (np.array(logs) - logs[0])
        if not problem.is_noisy:
            pieces = np.array_split(points, 1 + points.size * problem.dimension // 2**22)
            laplacians = np.concatenate(
                [np.trace(problem.mean_hessian(each), axis1=1, axis2=2) for each in pieces]
            )
            squares = problem.beta * (sums.gradients(points) ** 2).sum(axis=1)
            first = self._sign * (squares + self.gibbs.stiffness.sum() - 2 * laplacians) / 4
        return np.array([first, second + first**2 / 2])

    @cached_property
    def norms(self) -> Floats:
        """In L¹(ρ)."""
        return abs(self._on_base).mean(axis=1)

    @cached_property
    def errors(self) -> Floats:
        """Of μ_1 and μ_2 in L²(ρ), which bounds those in L¹(ρ)."""
        gibbs, (base, node, *_) = self.gibbs, self.nodes
        eta, groups = node.equations.eta, len(base.base)
        moves = [new - old for new, old in zip(node.residuals[:2], base.residuals[:2], strict=True)]
        noise = 0.0 if gibbs.is_linear else math.sqrt(sum(each.var(axis=0).sum() for each in moves) / groups)
        first = (NEXT_ORDER * node.misfit(base) + 3 * noise + 100 * node.leftover) / eta + 1e-7 * self.norms[
            0
        ]
        growth = 2 * math.sqrt(np.mean(self._on_base[0] ** 2)) + first + 3 * gibbs.heating.max()
        second = first * growth + NEXT_ORDER * node.jumps / eta**2
        if not gibbs.problem.is_noisy:  # only the mean is in doubt
            energies = (base.equations.rates * base.residuals.forces**2).sum(axis=2).mean(axis=1)
            scatter = 0.0 if gibbs.is_linear else STANDARD_ERRORS * energies.std(ddof=1) / math.sqrt(groups)
            first = abs(self._sign) * (scatter + 1e-9 * energies.mean()) / 4
        return np.array([first, second])

    @cached_property
    def _on_base(self) -> Floats:
        points = self.gibbs.base.points.reshape(-1, self.gibbs.problem.dimension)
        return self.at(points[:: len(points) // 256])

    @property
    def _sign(self) -> float:
        dynamics = self.gibbs.problem.sampler.dynamics
        return 0.0 if dynamics.order > 1 else -1.0 if dynamics.is_implicit else 1.0

    def _weights(self, count: int) -> Floats:
        """The first and second Taylor coefficients, from the values at so many nodes."""
        spacing = self.nodes[1].equations.eta
        return np.linalg.inv(np.vander(np.arange(count), increasing=True))[1:3] / [[spacing], [spacing**2]]
