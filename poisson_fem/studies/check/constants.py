"""The constants of the paper's Assumptions 2.1 and 2.2, for every row z and every x in a domain:

    ‖∇²f(x, z)‖ ≤ M,        x·∇f(x, z) ≥ m|x|² − b,        with b = 2 max(−x·∇f, 1/β).

Each is an extreme over sampled points, which then close in on it. The paper asks for η < 2m/M².
Here x stands for the coordinates in which the chain is plain, and f has any control variates.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import Floats, slices
from poisson_fem.expansion.potential import LossPotential
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import report

LEVEL = 30.0  # the domain is where βF is within this of its minimum
FAR = 1e6  # times the domain's distance from the origin
_ROW_VISITS = 3e6  # for the first sample, and about as many again to close in
_BLOCK = 2**18
_ROUNDS = 14


@dataclass(frozen=True)
class Constants:
    M: float
    b: float
    m: float

    @property
    def step_bound(self) -> float:
        """2m/M²: sufficient for the paper's theorems, and far from necessary."""
        return 2 * self.m / self.M / self.M


def paper_constants(problem: Problem) -> tuple[Constants, Constants]:
    """On the domain, and on rays out to FAR times as far. There, a constant that still grows is infinite."""
    domain = _Domain(problem)
    rows, count = _Rows(problem, float(domain.frame.widths.min())), domain.count
    smoothness = domain.largest(rows.curvature)
    offset = 2 * max(domain.largest(rows.inwardness), 1 / problem.beta)
    local = Constants(smoothness, offset, -domain.largest(lambda x: -rows.confinement(x, offset)))

    directions = domain.random.standard_normal((max(count // 32, 4), problem.dimension))
    directions = np.vstack(
        [
            problem.sampler.metric.to_chain(domain.frame.axes.T),
            directions / np.linalg.norm(directions, axis=1)[:, None],
        ]
    )
    radii = np.linalg.norm(domain.placed(domain.pool), axis=1).max() * np.geomspace(1e-2, FAR, 9)
    shells = np.r_[0, radii][:, None, None] * np.vstack([directions, -directions])
    points = shells.reshape(-1, problem.dimension)

    def bound(values: Floats, known: float) -> float:
        by_shell = np.nan_to_num(values, nan=np.inf, posinf=np.inf).reshape(len(shells), -1).max(axis=1)
        nearer = max(known, by_shell[:-3].max())
        return math.inf if by_shell.max() > 10 * nearer else float(max(nearer, by_shell.max()))

    with np.errstate(all="ignore"):
        smoothness, offset = (
            bound(rows.curvature(points), local.M),
            2 * bound(rows.inwardness(points), offset / 2),
        )
        least = (
            np.fmin.reduce(rows.confinement(points, offset), initial=local.m) if offset < math.inf else 0.0
        )
    return local, Constants(smoothness, offset, float(least))


class _Rows:
    """Extremes over the rows, at each of the points (m, d)."""

    def __init__(self, problem: Problem, width: float) -> None:
        self._problem, self._width = problem, width

    def _gradients(self, points: Floats) -> Floats:
        metric = self._problem.sampler.metric
        return metric.slopes(self._problem.row_gradients(metric.to_user(points)))

    def _blocks(self, points: Floats) -> list[Floats]:
        return [points[some] for some in slices(len(points), max(1, _BLOCK // self._problem.rows))]

    def curvature(self, points: Floats) -> Floats:
        """max ‖∇²f‖."""
        return np.concatenate([self._curvature(block) for block in self._blocks(points)])

    def _curvature(self, points: Floats) -> Floats:
        gradients = self._gradients
        lengths = 1e-3 * self._width + 1e-8 * np.linalg.norm(points, axis=1)[:, None]
        steps = np.eye(points.shape[1])[:, None] * lengths
        hessians = np.stack([gradients(points + step) - gradients(points - step) for step in steps], axis=-1)
        # Frobenius norms bound the spectral ones, so few rows need their eigenvalues.
        squares = np.einsum("mrij,mrij->mr", hessians, hessians)
        finite = np.isfinite(squares).all(axis=1)
        largest = np.full(len(points), np.inf)
        hessians, squares = hessians[finite], squares[finite]
        norms = _norms(hessians[np.arange(len(squares)), squares.argmax(axis=1)])
        rivals = np.nonzero(squares > (1 + 1e-6) * norms[:, None] ** 2)
        np.maximum.at(norms, rivals[0], _norms(hessians[rivals]))
        largest[finite] = norms
        return largest / (2 * lengths[:, 0])

    def inwardness(self, points: Floats) -> Floats:
        """max −x·∇f."""
        return np.concatenate(
            [-(self._gradients(x) @ x[:, :, None]).min(axis=(1, 2)) for x in self._blocks(points)]
        )

    def confinement(self, points: Floats, offset: float) -> Floats:
        """min (x·∇f + b)/|x|²."""
        with np.errstate(divide="ignore"):
            return (offset - self.inwardness(points)) / (points**2).sum(axis=1)


def _norms(hessians: Floats) -> Floats:
    return abs(np.linalg.eigvalsh(hessians)).max(axis=-1)


class _Domain:
    """{βF < min + LEVEL}, with a `pool` of points in it, in the local coordinates of `frame`."""

    def __init__(self, problem: Problem) -> None:
        landscape = landscape_of(problem)
        self.frame, self.random = landscape.frame, np.random.default_rng(0)
        self.count = int(np.clip(_ROW_VISITS / problem.rows, 24, 4000))
        self._potential, self._ceiling = LossPotential(problem, self.frame, 1e-6), landscape.minimum + LEVEL
        self._box = low, high = landscape.extent(LEVEL)
        modes = self.frame.to_local(np.array([mode.point for mode in landscape.modes]))
        spread = self._inside(self.random.uniform(low, high, (4000, problem.dimension)))
        near = self._around(
            modes[self.random.integers(len(modes), size=2000)], self.random.uniform(-12, 0, 2000)
        )
        self.pool = np.vstack([self._inside(modes), spread[: 2 * self.count // 3], near[: self.count // 3]])

    def placed(self, local: Floats) -> Floats:
        return self.frame.metric.to_chain(self.frame.to_user(local))

    def _inside(self, local: Floats) -> Floats:
        local = local[((self._box[0] <= local) & (local <= self._box[1])).all(axis=1)]
        return local[self._potential(local) < self._ceiling] if len(local) else local

    def _around(self, centres: Floats, octaves: Floats) -> Floats:
        scales = 2.0 ** octaves[:, None] * (self._box[1] - self._box[0])
        return self._inside(centres + scales * self.random.standard_normal(centres.shape))

    def largest(self, function: Callable[[Floats], Floats]) -> float:
        """Its maximum over the domain. The best few points of each round breed the next, ever closer by."""
        points, values = self.pool, function(self.placed(self.pool))
        brood = int(np.clip(self.count // _ROUNDS, 6, 200))
        for done in range(_ROUNDS):
            report("Measuring the paper's constants")
            parents = points[np.argsort(-values)[: max(brood // 8, 2)]]
            chosen = parents[self.random.integers(len(parents), size=8 * brood)]
            children = self._around(chosen, self.random.uniform(-3, 0, len(chosen)) - 1 - 0.7 * done)[:brood]
            if len(children):
                points = np.vstack([points, children])
                values = np.append(values, function(self.placed(children)))
        return float(values.max())
