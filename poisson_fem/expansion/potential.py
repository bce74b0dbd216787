"""The potential U = βF of a problem, with its gradient and Hessian, in a frame's local coordinates."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from math import comb, sqrt

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.expansion.indices import multi_indices
from poisson_fem.expansion.jets.program import Program
from poisson_fem.expansion.jets.recording import Graph, frame_constants, graph_of, mean_potential
from poisson_fem.expansion.row_sums.interpolation import Interpolated, Sums, may_pay
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.problem import Problem

_SENTINEL_ROWS = 4
# The region that is asked for grows from call to call.
_SLACK = 0.3
_POINTS_OF_MESH = {1: 400, 2: 2000, 3: 20_000}  # about the fewest that a solve asks for


class LossPotential:
    """Without a frame, the coordinates are the user's own and every sum is direct.

    With one, sums over many rows are interpolated, to `accuracy` in U or as near as rounding allows.
    `meshed_level` says that a mesh of the main well, up to that level, is about to ask for U bit by bit.
    """

    def __init__(
        self, problem: Problem, frame: Frame | None = None, accuracy: float = 1e-12, meshed_level: float = 0.0
    ) -> None:
        self.coordinates = problem.parameter_space
        self._problem, self._frame, self._accuracy = problem, frame, accuracy
        self._meshed_level = meshed_level
        self._by_degree: dict[int, Callable[[Floats], Floats]] = {}

    def __call__(self, points: Floats) -> Floats:
        return self._evaluate(0, points)[0]

    def derivatives(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        values = self._evaluate(2, points).T
        return values[:, 0], values[:, 1 : 1 + self.coordinates.dimension], values[:, self._hessian]

    @property
    def relative_error(self) -> float:
        """What interpolation has cost so far: the error in U, and so the relative error in ρ."""
        return max((getattr(sums, "relative_error", 0.0) for sums in self._by_degree.values()), default=0.0)

    def _evaluate(self, degree: int, points: Floats) -> Floats:
        if degree not in self._by_degree:
            self._by_degree[degree] = self._sums(degree)
        return self._by_degree[degree](points)

    @cached_property
    def _hessian(self) -> Floats:
        """Where its entries are among the derivatives."""
        d = self.coordinates.dimension
        places, (rows, columns) = np.empty((d, d), int), np.triu_indices(d)
        places[rows, columns] = places[columns, rows] = 1 + d + np.arange(len(rows))
        return places

    def _sums(self, degree: int) -> Callable[[Floats], Floats]:
        problem, frame, d = self._problem, self._frame, self.coordinates.dimension
        graph = graph_of(problem)
        program = _program(graph, degree, frame is not None)
        direct = partial(program, frame_constants(problem.beta, frame), graph.table(problem))
        if frame is None or not may_pay(program.work(problem.rows), d):
            return direct
        scales = np.prod(frame.widths ** np.array(multi_indices(d, degree)), axis=1)
        groups = [comb(d + k - 1, k) for k in range(degree + 1)]
        sums = Sums(direct, program.work(problem.rows), scales, groups)
        interpolated = Interpolated(sums, sentinel(problem, frame), frame.widths, self._accuracy, _SLACK)
        if self._meshed_level and degree == 0 and d in _POINTS_OF_MESH:
            # A Gaussian reaches the level at √(2 level) widths, and a mesh looks a little further.
            reach = (sqrt(2 * self._meshed_level) + 3) * frame.widths
            interpolated.prepare(np.random.default_rng(0).uniform(-reach, reach, (_POINTS_OF_MESH[d], d)))
        return interpolated


def sentinel(problem: Problem, frame: Frame) -> Callable[[Floats], Floats]:
    """U as a few of the rows would have it."""
    graph = graph_of(problem)
    table = graph.table(problem)[:, :: 1 + problem.rows // _SENTINEL_ROWS].copy()
    return partial(potential_program(graph), frame_constants(problem.beta, frame), table)


def potential_program(graph: Graph) -> Program:
    """U alone, in a frame."""
    return _program(graph, 0, True)


@lru_cache(maxsize=64)
def _program(graph: Graph, degree: int, is_framed: bool) -> Program:
    jets, loss = graph.record(degree, is_framed)
    potential = mean_potential(jets, loss)
    alphas = multi_indices(jets.dimension, degree)
    return Program(jets.tape, [jets.derivative(potential, alpha) for alpha in alphas])
