"""The potential U = βF of a problem, with its gradient and Hessian, in a frame's local coordinates."""

from functools import lru_cache

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.expansion.graph import Graph, frame_constants, graph_of, mean_potential
from poisson_fem.expansion.indices import multi_indices
from poisson_fem.expansion.program import Program
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.problem import Problem


class LossPotential:
    """Without a frame the coordinates are the user's own."""

    def __init__(self, problem: Problem, frame: Frame | None = None, accuracy: float = 1e-12) -> None:
        self.names = problem.parameters
        self._graph, self._is_framed = graph_of(problem), frame is not None
        self._inputs = frame_constants(problem.beta, frame), self._graph.table(problem)
        d = problem.dimension
        self._hessian = np.empty((d, d), int)
        rows, columns = np.triu_indices(d)
        self._hessian[rows, columns] = self._hessian[columns, rows] = 1 + d + np.arange(len(rows))
        self.relative_error = 0.0

    def __call__(self, points: Floats) -> Floats:
        return _program(self._graph, 0, self._is_framed)(*self._inputs, points)[0]

    def derivatives(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        values = _program(self._graph, 2, self._is_framed)(*self._inputs, points).T
        return values[:, 0], values[:, 1 : 1 + len(self.names)], values[:, self._hessian]


@lru_cache(maxsize=64)
def _program(graph: Graph, degree: int, is_framed: bool) -> Program:
    jets, loss = graph.record(degree, is_framed)
    potential = mean_potential(jets, loss)
    return Program(
        jets.tape, [jets.derivative(potential, alpha) for alpha in multi_indices(jets.dimension, degree)]
    )
