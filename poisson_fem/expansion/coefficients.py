"""The flux B_{l,α} and the coefficients of L_l for one problem, at any points.

All is in a frame's local coordinates, and in the units U = βF and h = η/β.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.expansion.algebra import Field, Formula
from poisson_fem.expansion.cumulants import batch_weights, cumulant_jets, partitions
from poisson_fem.expansion.graph import Graph, frame_constants, graph_of, mean_potential
from poisson_fem.expansion.indices import multi_indices, of_degree
from poisson_fem.expansion.program import Program
from poisson_fem.expansion.tables import flux_tables, generator_tables, reach
from poisson_fem.expansion.tape import ONE, Tape, Value
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.problem import Problem


class Flux(NamedTuple):
    gradient: Floats  # ∇U, of shape (d, m)
    terms: list[Floats]  # terms[l − 1][α, axis, point] = B_{l,α}, for α in multi_indices(d, reach(l, order))


class Coefficients:
    def __init__(self, problem: Problem, order: int, frame: Frame, accuracy: float = 1e-12) -> None:
        self._order, self._dimension = order, problem.dimension
        graph, is_noisy = graph_of(problem), problem.is_noisy and order > 0
        self._model = graph, order, problem.scheme, is_noisy
        constants = frame_constants(problem.beta, frame)
        if is_noisy:
            weights = batch_weights(order + 1, problem.rows, problem.batch_size, problem.replace)
            constants = np.append(
                constants, weights * problem.beta ** np.array([*map(sum, partitions(order + 1))])
            )
        self._inputs = constants, graph.table(problem)
        self.relative_error = 0.0

    def flux(self, points: Floats) -> Flux:
        d, order = self._dimension, self._order
        values = _program(*self._model, flux_tables)(*self._inputs, points)
        sizes = [len(multi_indices(d, reach(term, order))) for term in range(1, order + 1)]
        gradient, *terms = _cut(values.reshape(len(values) // d, d, len(points)), [1, *sizes])
        return Flux(gradient[0], terms)

    def generator(self, points: Floats) -> list[Floats]:
        """[l − 1][α, point]: the coefficient of ∂^α in L_l, for α in multi_indices(d, l + 1)."""
        d, order = self._dimension, self._order
        values = _program(*self._model, generator_tables)(*self._inputs, points)
        return _cut(values[d:], [len(multi_indices(d, term + 1)) for term in range(1, order + 1)])


def _cut(values: Floats, sizes: list[int]) -> list[Floats]:
    return [values[stop - size : stop] for size, stop in zip(sizes, np.cumsum(sizes), strict=True)]


@lru_cache(maxsize=32)
def _program(graph: Graph, order: int, scheme: str, is_noisy: bool, tables: Callable) -> Program:
    """∇U, and then the tables' entries."""
    weights = len(partitions(order + 1)) if is_noisy else 0
    jets, loss = graph.record(2 * order + 1, is_framed=True, extra=weights)
    tape, d = jets.tape, jets.dimension
    potential = mean_potential(jets, loss)
    fields = {(0,) * d: potential}
    if is_noisy:
        fields |= cumulant_jets(jets, loss, order, tape.constants[-weights:])

    @lru_cache(maxsize=None)
    def value(field: Field) -> Value:
        return jets.derivative(fields[field.gamma], field.alpha)

    outputs = [jets.derivative(potential, unit) for unit in of_degree(d, 1)]
    for table in tables(d, order, scheme, is_noisy):
        outputs += [_evaluate(tape, formula, value) for formula in table]
    return Program(tape, outputs)


def _evaluate(tape: Tape, formula: Formula, value: Callable[[Field], Value]) -> Value:
    products = [(float(weight), [*map(value, fields)]) for weight, fields in formula]
    return _horner(tape, [product for product in products if all(number for number, _ in product[1])])


def _horner(tape: Tape, products: list[tuple[float, list[Value]]]) -> Value:
    """The sum of products, with the factors that they begin with taken out."""
    short, rests = [], defaultdict(list)
    for weight, factors in products:
        if len(factors) <= 2:
            short.append((weight, *[*factors, ONE, ONE][:2]))
        else:
            rests[factors[0]].append((weight, factors[1:]))
    return tape.dot(short + [(1.0, first, _horner(tape, rest)) for first, rest in rests.items()])
