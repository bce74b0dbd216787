"""Control variates of degree three, for each parameter's mean and variance.

On ρ's scaled axes the force is y + N(y), with N ≈ T(y, y). The quadratic that would cancel (e·y)² under a
Gaussian leaves a remainder r, most of which is a cubic in T. The stationarity equations of degree three take
that away, and those of lower degree take r's projections on y and yyᵀ.

The equations are exact, so a poor fit costs only sharpness. But it must not be made on the draws that it
serves: its d²/2 numbers would each bias their mean by 1/draws.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate, combinations_with_replacement, pairwise
from typing import NamedTuple, Self

import numpy as np

from poisson_fem.arrays import Floats, slices
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.cloud_sums import RowGradients, cloud_sums
from poisson_fem.solvers.polynomial.cloud import Cloud
from poisson_fem.solvers.polynomial.equations import Residuals, Stationarity
from poisson_fem.solvers.polynomial.stretch import Stretch

_MOST_PARAMETERS = 48  # past which the d³ products of a draw cost more than they save
_FOLDS = 4
_FEWEST, _ENOUGH = 4, 32  # draws for a fit, over d². Its noise adds 1/(2·that) of r's variance.
_LEAST_DRAWS = 2**13  # that a fit uses if it has them, since N has heavy tails
_SPARSE = 8  # the terms of higher order in η are small, and need only one draw in so many
_CACHED = 2**18  # values
_MOST_PREDICTORS, _MOST_ROW_VALUES = 3, 2**23


class LocalDraws(NamedTuple):
    """Of ρ, on the axes of `equations`. `to_force` takes their scores to ∇U there."""

    cloud: Cloud
    equations: Stationarity
    to_force: Floats

    @classmethod
    def of(cls, cloud: Cloud, scored_in: Frame, equations: Stationarity) -> Self:
        inverse, basis = scored_in.dual / scored_in.widths, scored_in.axes * scored_in.widths
        return cls(
            cloud, equations, (basis**2).sum(axis=1)[:, None] * inverse @ (inverse.T @ equations.basis)
        )

    @property
    def is_enough(self) -> bool:
        d = len(self.to_force)
        return d <= _MOST_PARAMETERS and self.cloud.size >= _FOLDS * _FEWEST * d**2

    @property
    def directions(self) -> Floats:
        """Each parameter's e."""
        return self.equations.basis / np.linalg.norm(self.equations.basis, axis=1)[:, None]

    def some(self, groups: slice, every: int = 1) -> tuple[Floats, Floats]:
        """Positions and forces (groups, m, d)."""
        assert self.cloud.scores is not None
        points, scores = (
            np.ascontiguousarray(each[groups, ::every]) for each in (self.cloud.points, self.cloud.scores)
        )
        return self.equations.to_local(points), scores @ self.to_force

    def fitted(self, groups: slice, remainders: Callable[[Floats, Floats], Floats]) -> "_Fit":
        """With the `remainders` r (groups, m, d) at positions and forces."""
        count, m, d = self.cloud.points[groups].shape
        local, forces = self.some(groups, max(count * m // max(_ENOUGH * d**2, _LEAST_DRAWS), 1))
        left, local, forces = (
            (each - each.mean(axis=(0, 1))).reshape(-1, d)
            for each in (remainders(local, forces), local, forces)
        )
        duals = local @ np.linalg.inv(local.T @ local / len(local))
        bent = forces - local @ (duals.T @ forces / len(local))
        squares = _unpacked(_thirds(duals, np.hstack([bent, left])), d).T / 2
        return _Fit(squares[:d], left.T @ duals / len(local), squares[d:])


class _Fit(NamedTuple):
    """T by the force's axis, and r ≈ `slopes`·y + `squares`:yyᵀ by the parameter."""

    tensor: Floats
    slopes: Floats
    squares: Floats


class SteinControls:
    """ρ(f·∇U − div f) = 0, for fields f of degree two.

    The groups stand in a ring of folds, and each fold is served by a fit on the one before it. With more than
    two folds no pair serves each other, which leaves the groups uncorrelated.
    """

    def __init__(self, draws: LocalDraws) -> None:
        self._axes, directions = draws[1:], draws.directions

        def remainders(local: Floats, forces: Floats) -> Floats:
            return (local @ directions.T) * ((local - forces) @ directions.T)

        edges = np.arange(_FOLDS + 1) * len(draws.cloud.points) // _FOLDS
        self._folds = [slice(*ends) for ends in pairwise(edges)]
        self._fits = [draws.fitted(self._folds[k - 1], remainders) for k in range(_FOLDS)]

    def __call__(self, cloud: Cloud) -> Cloud:
        draws, found = LocalDraws(cloud, *self._axes), []
        e, unit = draws.directions, np.eye(len(cloud.centre))
        for fold, fit in zip(self._folds, self._fits, strict=True):
            local, forces = draws.some(fold)
            seconds = local.mT @ forces / local.shape[1] - unit
            thirds = _unpacked(np.array(list(map(_thirds, local, forces))), len(e))
            divergence = local.mean(axis=1)[:, :, None, None] * unit
            thirds -= divergence + divergence.swapaxes(1, 2)
            bends = np.tensordot(e, fit.tensor, 1)
            controls = [
                np.tensordot(seconds, bends, ((1, 2), (1, 2))),
                forces.mean(axis=1) @ fit.slopes.T + np.tensordot(seconds, fit.squares, ((1, 2), (1, 2))),
                (np.tensordot(thirds, bends, ((1, 2), (1, 2))) * e.T).sum(axis=1),  # f = e·(yᵀAy)
                (np.tensordot(thirds, bends, ((2, 3), (1, 2))) * e.T).sum(axis=1),  # f = (e·y)·Ay
            ]
            found.append(np.stack(controls, axis=2))
        return replace(cloud, cubics=np.vstack(found) * (cloud.size / cloud.count))


class ChainControls:
    """π(Pv − v) = 0 for Euler's steps with independent batches, and each parameter's cubic v = V(y, y, y).

    With the mean step u = −ηG, and the step's covariance S and third cumulant κ at y,

        Pv − v = 3V(y + u/2, y + u/2, u) + V(u, u, u)/4 + 3V(S, y + u) + V(κ).
    """

    @staticmethod
    def serves(equations: Stationarity) -> bool:
        problem = equations.problem
        if problem.sampler.dynamics.name != "euler" or not problem.sampler.has_expansion:
            return False
        if not problem.is_noisy:
            return True
        count = cloud_sums(problem, sampled=True).predictors
        values = count * (count + 1) // 2 * problem.rows * problem.dimension**2
        return 0 < count <= _MOST_PREDICTORS and values <= _MOST_ROW_VALUES

    def __init__(self, draws: LocalDraws, equations: Stationarity, start: Stretch) -> None:
        self._equations, self._centre, e = equations, start.mean, draws.directions
        pulls, rates, eta = equations.pulls, equations.rates, equations.eta
        kept = 1 - eta * pulls
        bends = 2 * eta * e[:, :, None] * e[:, None] / (1 - np.outer(kept, kept))  # of the quadratic v

        def remainders(local: Floats, forces: Floats) -> Floats:
            pairs = zip(local[..., None], ((local - forces) * rates)[:, :, None], strict=True)
            return np.array(
                [(y * pull).reshape(len(y), -1) @ bends.reshape(len(e), -1).T for y, pull in pairs]
            )

        self._fit = fit = draws.fitted(slice(None), remainders)
        self._bends = np.tensordot(e, fit.tensor, 1)
        cubics = np.tensordot(bends * rates, fit.tensor, 1)
        cubics = cubics + cubics.swapaxes(1, 2) + cubics.swapaxes(1, 3)
        self.cubics = cubics = cubics * (eta / (1 - kept[:, None, None] * np.outer(kept, kept)))
        self._traces = np.tensordot(cubics, start.covariance, 2)
        self._diffused = np.einsum("iabb,b->ia", cubics, 2 * eta * rates)
        rows, columns = np.triu_indices(len(e))
        self._packed = (cubics[:, rows, columns] * (2 - (rows == columns))[:, None]).reshape(len(e), -1)
        if equations.problem.is_noisy:
            self._rows = RowGradients(cloud_sums(equations.problem, sampled=True), equations.to_drift)
            self._pairs = list(combinations_with_replacement(range(len(self._rows.designs)), 2))
            self._by_row = np.hstack([self._on_rows(*pair) for pair in self._pairs])

    def __call__(self, local: Floats) -> tuple[Residuals, Floats]:
        """The draws' residuals of lower degree, and the controls (groups, d, 3)."""
        equations, fit = self._equations, self._fit
        found, changes = self.changes(local)
        bent, squares = (
            np.tensordot(found.widenings, each, ((1, 2), (1, 2))) for each in (self._bends, fit.squares)
        )
        # Less its trace, v is a Hermite polynomial, which leaves the terms of degree one alone.
        traces = 3 * equations.eta * (found.shifts * equations.pulls) @ self._traces.T
        return found, np.stack([bent, found.shifts @ fit.slopes.T + squares, changes - traces], axis=2)

    def changes(self, local: Floats) -> tuple[Residuals, Floats]:
        """The residuals, and each group's mean of Pv − v."""
        equations, offsets, few = self._equations, local - self._centre, slice(None, None, _SPARSE)
        eta, thirds = equations.eta, np.zeros((len(local), self._packed.shape[1]))
        if equations.problem.is_noisy:
            # With a row's drift g = ḡ + δ, the batch adds the rows' mean of V(δ, δ, a·(y + u) + b·δ).
            second, third = equations.problem.sampler.estimator.cumulant_weights(3)
            a, b = 3 * eta**2 * second, -(eta**3) * third
            points = equations.to_user(local)
            drifts = self._rows.without_data(points.reshape(-1, local.shape[2])).reshape(local.shape)
            sums = [
                self._over_rows(*each, a, b) for each in zip(points, offsets, drifts, thirds, strict=True)
            ]
            noise, by_row = map(np.array, zip(*sums, strict=True))
            found = equations.residuals(local, self._centre, known=(drifts, second * noise))
            changes = by_row @ self._by_row.T
        else:
            found, changes = equations.residuals(local, self._centre), 0.0
        for y, forces, total in zip(offsets, found.forces, thirds, strict=True):
            steps = forces * (-eta * equations.rates)
            total += np.ravel(3 * _thirds(y + steps / 2, steps) + _thirds(steps[few], steps[few]) / 4)
        ends = offsets.mean(axis=1) - eta * equations.rates * found.forces.mean(axis=1)
        return found, changes + 3 * ends @ self._diffused.T + thirds @ self._packed.T

    def _over_rows(
        self, points: Floats, offsets: Floats, drifts: Floats, thirds: Floats, a: float, b: float
    ) -> tuple[Floats, Floats]:
        """A group's mean covariance of g = Σ a_k E_k, and the factors of V(E_k, E_j, ·) in its mean of
        V(g, g, a·(y + u) + b·(g − 3ḡ)). The rows' parts are added to the `drifts`, and ḡ's to the `thirds`.
        """
        eta, designs, (m, d) = self._equations.eta, self._rows.designs, points.shape
        means, weights = np.empty((m, d)), np.ones((m, d + 1))
        sums = np.zeros((len(self._pairs), designs.shape[1], d + 1))
        cubes = np.zeros((len(self._pairs), *designs.shape[:2]))
        for some, adjoints, mean, rest in self._rows(points):
            means[some] = mean
            drifts[some] += mean + rest
            weights[some, :d] = a * (offsets[some] - eta * drifts[some]) - 3 * b * mean
            for place, (k, j) in enumerate(self._pairs):
                products = adjoints[k] * adjoints[j]
                sums[place] += products @ weights[some]
                cubes[place] += np.vecdot(products, adjoints)
        few = means[::_SPARSE]
        thirds -= _thirds(few, weights[::_SPARSE, :d] + b * few, np.float64).ravel()
        count = m * designs.shape[1]
        noise = sum(
            (1 + (k != j)) * (designs[k].T * each[:, d]) @ designs[j]
            for (k, j), each in zip(self._pairs, sums, strict=True)
        )
        by_row = sums[..., :d] + b * np.einsum("qlr,lra->qra", cubes, designs)
        return (noise + np.transpose(noise)) / (2 * count) - means.T @ means / m, by_row.ravel() / count

    def _on_rows(self, k: int, j: int) -> Floats:
        """V(E_k, E_j, ·) in each row, as (parameters, rows·d). A pair of two designs counts twice."""
        left, right, d = self._rows.designs[k], self._rows.designs[j], len(self.cubics)
        products = (1 + (k != j)) * (left[:, :, None] * right[:, None]).reshape(-1, d * d)
        return (products @ self.cubics.reshape(d, d * d, d)).reshape(d, -1)


def _thirds(twice: Floats, once: Floats, kind: type[np.floating] = np.float32) -> Floats:
    """The mean of y_a y_b f_c, for a ≤ b. Unless it cancels, single precision rounds far below any `tol`."""
    m, d = twice.shape
    total = np.zeros((d * (d + 1) // 2, once.shape[1]))
    for some in slices(m, max(_CACHED // len(total), 512)):
        across = np.ascontiguousarray(twice[some].T, kind)
        pairs = np.empty((len(total), across.shape[1]), kind)
        for a, first in enumerate(accumulate(range(d, 1, -1), initial=0)):
            np.multiply(across[a], across[a:], out=pairs[first : first + d - a])
        total += pairs @ once[some].astype(kind)
    return total / m


def _unpacked(thirds: Floats, dimension: int) -> Floats:
    """With both orders of a and b, in place of the last axis but one."""
    places, (rows, columns) = np.empty((dimension, dimension), int), np.triu_indices(dimension)
    places[rows, columns] = places[columns, rows] = range(len(rows))
    return thirds[..., places, :]
