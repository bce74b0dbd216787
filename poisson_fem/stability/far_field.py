"""The chain far from the modes, where it is decided whether it has a law.

There a row's gradient is r·G_z(u) at the point r·u, and whatever is bounded, such as a rounded kink or a
logistic likelihood, has dropped out. The step is u ↦ u − η G_ζ(u), and the chain has a law with a variance
as long as that shrinks the mean square of u. If G_z(u) = A_z u, that ends where

    M ↦ E (I − ηA_ζ) M (I − ηA_ζ)

expands. Otherwise, as for a squared hinge, the growth is measured. Points and gradients are those of the
coordinates in which the chain is plain.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.optimize import brentq

from poisson_fem.arrays import Floats, VectorField
from poisson_fem.problem.evaluation import Evaluator, loss_on
from poisson_fem.problem.problem import Problem
from poisson_fem.samplers.metric import Metric
from poisson_fem.stability.mean_square import mean_square_limit

# Far past any feature of a loss, yet a fourth power does not overflow.
_RADIUS, _NEARER = 2.0**130, 2.0**100
_VALUES = 2**21  # of rows' gradients, at one time
_PROBED_VALUES = 2**17
_STEPS = 24
_MANY_AXES = 16


@dataclass(frozen=True, eq=False)
class FarField:
    problem: Problem

    @property
    def _metric(self) -> Metric:
        return self.problem.sampler.metric

    def _at(self, gradient: VectorField, directions: Floats, radius: float = _RADIUS) -> Floats:
        return self._metric.slopes(gradient(radius * self._metric.to_user(directions))) / radius

    @cached_property
    def _directions(self) -> Floats:
        """In opposite pairs."""
        d = self.problem.dimension
        pairs = 1 if d == 1 else int(np.clip(_VALUES // (8 * self.problem.rows * d), 3, 16))
        normals = np.random.default_rng(0).standard_normal((pairs, d))
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        return np.vstack([normals, -normals])

    @cached_property
    def probe(self) -> Evaluator:
        """Enough rows to show how the gradient grows: some at even intervals, and each column's extremes."""
        problem, table = self.problem, self.problem.table
        if (stride := problem.rows * problem.dimension // _PROBED_VALUES) > 1 and table.size:
            extremes = [(column.argmin(), column.argmax()) for column in table.T]
            table = table[np.union1d(np.arange(0, len(table), stride), extremes)]
        return loss_on(problem, table, sampled=True)

    def _row_slopes(self, directions: Floats) -> Iterator[Floats]:
        """G_z(u), of shape (directions, rows, d), a few directions at a time."""
        size = max(1, _VALUES // (self.problem.rows * self.problem.dimension))
        for first in range(0, len(directions), size):
            yield self._at(self.problem.row_gradients, directions[first : first + size])

    def _slopes(self, directions: Floats) -> Floats:
        return self._at(self.problem.mean_gradient, directions)

    @cached_property
    def _probed(self) -> tuple[Floats, bool]:
        """The sketch of G_z(u) in all the `_directions`, and whether the rows differ."""
        slopes = self._at(self.probe.row_gradients, self._directions)
        return self._sketch(slopes), bool(np.ptp(slopes, axis=1).max() > 1e-12 * np.abs(slopes).max())

    def _sketch(self, slopes: Floats) -> Floats:
        """The mean of G_z(u), and with batches a random sum that shows each row."""
        rows = len(self.probe.table)
        weights = np.full((1 + self.problem.is_noisy, rows), 1 / rows)
        weights[1:] *= np.random.default_rng(0).standard_normal(rows) * math.sqrt(rows)
        return weights @ slopes

    @cached_property
    def has_edge(self) -> bool:
        """Whether the loss is undefined somewhere."""
        return bool(np.isnan(self.probe.mean_loss(_RADIUS * self._metric.to_user(self._directions))).any())

    @cached_property
    def growth(self) -> str:
        """How the gradient grows: "slowly", "linearly", "linearly by sectors", or "wildly"."""
        far, near = (
            self._probed[0],
            self._sketch(self._at(self.probe.row_gradients, self._directions, _NEARER)),
        )
        if not np.isfinite(far + near).all() or self.has_edge:
            return "wildly"
        size = np.abs(far).max()
        if size <= np.abs(near).max() / 2:
            return "slowly"
        if np.abs(far - near).max() > 1e-3 * size:
            return "wildly"
        first, second = np.split(far, 2)
        sums = self._sketch(
            self._at(self.probe.row_gradients, self._directions[None, : len(first)].sum(axis=1))
        )
        is_linear = max(np.abs(first + second).max(), np.abs(sums - first.sum(axis=0)).max()) < 1e-9 * size
        return "linearly" if is_linear else "linearly by sectors"

    @cached_property
    def spectrum(self) -> tuple[Floats, Floats]:
        """The eigenvalues of the mean of A_z, and its axes in x."""
        problem, directions = self.problem, self._directions[:2]
        if problem.dimension > _MANY_AXES:
            # Where only a prior grows, one row gives the matrix. Random directions show if it is that of all.
            row = loss_on(problem, problem.table[:1], sampled=True)
            matrix = self._at(lambda points: row.row_gradients(points)[:, 0], np.eye(problem.dimension))
            slopes = self._slopes(directions)
            if np.allclose(directions @ matrix, slopes, rtol=1e-11, atol=1e-14 * np.abs(slopes).max()):
                return self._metric.principal(matrix)
        return self._metric.principal(self._slopes(np.eye(problem.dimension)))

    @cached_property
    def has_random_slopes(self) -> bool:
        return self.problem.is_noisy and (self.growth != "linearly" or self._probed[1])

    @property
    def has_formula(self) -> bool:
        """Whether `limit` is an eigenvalue, and so is exact and cheap."""
        return self.growth == "linearly"

    @cached_property
    def limit(self) -> float:
        """The step at which the mean square begins to grow, for a gradient that grows linearly."""
        if not self.has_formula:
            return self._measured_limit()
        if self.has_random_slopes:
            point = _RADIUS * self._metric.to_user(self._directions[0])
            scales = np.sqrt(np.diag(self.problem.preconditioner_matrix))
            return mean_square_limit(self.problem, *self.spectrum, point, 1e-4 * _RADIUS * scales)
        curvature = self.spectrum[0][-1]
        return (
            self.problem.sampler.dynamics.stability_interval / float(curvature) if curvature > 0 else math.inf
        )

    @cached_property
    def safe(self) -> float:
        """A step well below `limit`: half of that at which the steepest direction found begins to grow.

        Directions are led to the steepest by the mean slope, and by the slope of their steepest row.
        """
        directions, factor, steepest = self._directions, self.problem.sampler.estimator.variance_factor, 0.0
        for _ in range(6):
            parts = [
                (each.mean(axis=1), each.var(axis=1), each[range(len(each)), (each**2).sum(axis=2).argmax(1)])
                for each in self._row_slopes(directions)
            ]
            mean, variance, largest = map(np.concatenate, zip(*parts, strict=True))
            pulls, squares = (mean * directions).sum(axis=1), (mean**2 + factor * variance).sum(axis=1)
            steepest = max(steepest, (squares / np.where(pulls > 0, pulls, np.inf)).max())
            leads = np.where(np.arange(len(mean))[:, None] % 2, largest, mean)
            lengths = np.linalg.norm(leads, axis=1, keepdims=True)
            directions = np.divide(leads, lengths, out=directions.copy(), where=lengths > 0)
        return 1 / steepest if steepest > 0 else math.inf

    def _measured_limit(self) -> float:
        low, expansion = self.safe, cache(self._expansion)
        if math.isinf(low):
            return low
        while expansion(low) > 0:
            if (low := low / 2) < 1e-6 * self.safe:
                return low
        for _ in range(60):
            if expansion(2 * low) > 0:
                return float(brentq(expansion, low, 2 * low, xtol=2e-3 * low))
            low *= 2
        return math.inf

    def _expansion(self, eta: float) -> float:
        """The logarithm of the factor by which a step multiplies the mean square, in the long run.

        Each direction branches into one for each row, scaled to a batch's variance, and as many as before are
        drawn from those by their squared lengths.
        """
        problem, generator = self.problem, np.random.default_rng(0)
        count = int(np.clip(2**13 // (problem.rows * problem.dimension), 8, 256))
        directions = np.resize(self._directions, (count, problem.dimension))
        logs, spread = [], math.sqrt(problem.sampler.estimator.variance_factor)
        for _ in range(_STEPS):
            if spread:
                slopes = np.concatenate(list(self._row_slopes(directions)))
                slopes = spread * slopes + (1 - spread) * slopes.mean(axis=1, keepdims=True)
                ends = (directions[:, None] - eta * slopes).reshape(-1, problem.dimension)
            else:
                ends = directions + problem.sampler.dynamics.move(eta, directions, 0.0, self._slopes)
            ends = ends[np.argsort(ends[:, 0] / np.linalg.norm(ends, axis=1))]  # like ones are drawn evenly
            squares = (ends**2).sum(axis=1)
            if not squares.any():
                return -1.0
            logs.append(math.log(squares.mean()))
            totals = np.cumsum(squares)
            chosen = np.searchsorted(totals, (np.arange(count) + generator.random()) / count * totals[-1])
            directions = ends[chosen] / np.sqrt(squares[chosen, None])
        # A direction with no slope neither grows nor shrinks, and a bounded force brings it back.
        return float(np.mean(logs[_STEPS // 2 :])) - 1e-9
