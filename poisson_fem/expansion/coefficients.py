"""The flux B_{l,α} and the coefficients of L_l for one problem, at any points.

All is in a frame's local coordinates, and in the units U = βF and h = η/β.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.expansion.cumulants import cumulant_jets
from poisson_fem.expansion.indices import multi_indices, of_degree
from poisson_fem.expansion.jets.program import Program
from poisson_fem.expansion.jets.recording import Graph, frame_constants, graph_of, mean_potential
from poisson_fem.expansion.jets.tape import ONE, JetTape, Value
from poisson_fem.expansion.operators.algebra import FieldDerivative, Formula
from poisson_fem.expansion.operators.tables import flux_tables, generator_tables, reach
from poisson_fem.expansion.potential import potential_program, sentinel
from poisson_fem.expansion.row_sums.condensed import Condensed
from poisson_fem.expansion.row_sums.interpolation import Interpolated, Sums, may_pay
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.problem import Problem
from poisson_fem.samplers.cumulants import partitions
from poisson_fem.samplers.dynamics import Dynamics

Tables = Callable[[int, int, Dynamics, bool], list[list[Formula]]]
Indices = Sequence[Sequence[tuple[int, ...]]]

# Later calls ask for nearly the same region.
_SLACK = 0.05
# A condensed table is checked by sums of U, so it pays only for sums that cost so many of those.
_LEAST_POTENTIALS = 3


class Flux(NamedTuple):
    gradient: Floats  # ∇U, of shape (d, m)
    terms: list[Floats]  # terms[l − 1][α, axis, point] = B_{l,α}, for α in multi_indices(d, reach(l, order))


class Coefficients:
    """Sums over many rows are interpolated, to `accuracy` times each term's size if rounding allows."""

    def __init__(self, problem: Problem, order: int, frame: Frame, accuracy: float = 1e-12) -> None:
        self._problem, self._order, self._frame, self._accuracy = problem, order, frame, accuracy
        self._interpolated: dict[Tables, Callable[[Floats], Floats]] = {}

    def flux(self, points: Floats) -> Flux:
        d, order, widths = self._problem.dimension, self._order, self._frame.widths
        indices = [multi_indices(d, reach(term, order)) for term in range(1, order + 1)]

        def scales(alphas: Integers) -> Floats:
            # B_α ∂^α μ along an axis changes the next μ by that, times the axis's width.
            return np.outer(np.prod(widths**-alphas, axis=1), widths)

        gradient, *terms = self._evaluate(flux_tables, indices, d, scales, points)
        return Flux(gradient, [term.reshape(len(term) // d, d, len(points)) for term in terms])

    def generator(self, points: Floats) -> list[Floats]:
        """[l − 1][α, point]: the coefficient of ∂^α in L_l, for α in multi_indices(d, l + 1)."""
        d, widths = self._problem.dimension, self._frame.widths
        indices = [multi_indices(d, term + 1) for term in range(1, self._order + 1)]

        def scales(alphas: Integers) -> Floats:
            # Each counts beside what L itself does along the softest of its axes.
            return np.max(widths**2 * (alphas > 0), axis=1) / np.prod(widths**alphas, axis=1)

        return self._evaluate(generator_tables, indices, 1, scales, points)[1:]

    @property
    def relative_error(self) -> float:
        """What interpolation has cost so far, over the size of the term that it cost most."""
        return max(
            (getattr(sums, "relative_error", 0.0) for sums in self._interpolated.values()), default=0.0
        )

    def _evaluate(
        self,
        tables: Tables,
        indices: Indices,
        entries: int,
        scales: Callable[[Integers], Floats],
        points: Floats,
    ) -> list[Floats]:
        """∇U and each table, which has so many `entries` for each of its `indices`: (entries, points)."""
        groups = [self._problem.dimension, *(entries * len(alphas) for alphas in indices)]
        if tables not in self._interpolated:
            self._interpolated[tables] = self._sums(tables, groups, map(scales, map(np.array, indices)))
        values = self._interpolated[tables](points)
        return [values[first:last] for first, last in pairwise(accumulate(groups, initial=0))]

    def _sums(
        self, tables: Tables, groups: list[int], scales: Iterable[Floats]
    ) -> Callable[[Floats], Floats]:
        problem, order, frame = self._problem, self._order, self._frame
        graph, constants = graph_of(problem, sampled=True), frame_constants(problem.beta, frame)
        if is_noisy := order > 0 and problem.is_noisy:
            weights = problem.sampler.estimator.cumulant_weights(order + 1)
            sizes = np.array([sum(parts) for parts in partitions(order + 1)], float)
            constants = np.append(constants, weights * problem.beta**sizes)
        program = partial(_program, graph, order, problem.sampler.dynamics, is_noisy, tables)
        table = graph.table(problem)
        direct, work = partial(program(), constants, table), program().work(problem.rows)
        if not may_pay(work, problem.dimension):
            return direct
        sums = Sums(direct, work, np.concatenate([frame.widths, *scales], axis=None), groups)
        check = potential_program(graph)
        # On a line a patch has too few nodes to pay for the weights.
        if problem.dimension > 1 and len(table) and work > _LEAST_POTENTIALS * check.work(problem.rows):
            potential = partial(check, frame_constants(problem.beta, frame), table)
            weighted = partial(_weighted_sums, program, constants)
            sums = sums._replace(shortcut=Condensed(table, weighted, potential, self._accuracy))
        return Interpolated(sums, sentinel(problem, frame), frame.widths, self._accuracy, _SLACK)


def _weighted_sums(program: Callable[..., Program], constants: Floats, table: Floats, at: Floats) -> Floats:
    return program(is_weighted=True)(constants, table, at)


@lru_cache(maxsize=32)
def _program(
    graph: Graph, order: int, dynamics: Dynamics, is_noisy: bool, tables: Tables, is_weighted: bool = False
) -> Program:
    """∇U, and then the tables' entries. On weighted rows, U comes last."""
    weights = len(partitions(order + 1)) if is_noisy else 0
    jets, loss = graph.record(2 * order + 1, is_framed=True, extra=weights, is_weighted=is_weighted)
    tape, d = jets.tape, jets.dimension
    potential = mean_potential(jets, loss)
    fields = {(0,) * d: potential}
    if is_noisy:
        fields |= cumulant_jets(jets, loss, order, tape.constants[-weights:])

    @cache
    def value(field: FieldDerivative) -> Value:
        return jets.derivative(fields[field.gamma], field.alpha)

    outputs = [jets.derivative(potential, unit) for unit in of_degree(d, 1)]
    for table in tables(d, order, dynamics, is_noisy):
        outputs += [_evaluate(tape, formula, value) for formula in table]
    return Program(tape, outputs + [jets.derivative(potential, (0,) * d)] * is_weighted)


def _evaluate(tape: JetTape, formula: Formula, value: Callable[[FieldDerivative], Value]) -> Value:
    products = [(float(weight), [*map(value, fields)]) for weight, fields in formula]
    return _horner(tape, [product for product in products if all(number for number, _ in product[1])])


def _horner(tape: JetTape, products: list[tuple[float, list[Value]]]) -> Value:
    """The sum of products, with the factors that they begin with taken out."""
    short, rests = [], defaultdict(list)
    for weight, factors in products:
        if len(factors) <= 2:
            left, right, *_ = *factors, ONE, ONE
            short.append((weight, left, right))
        else:
            rests[factors[0]].append((weight, factors[1:]))
    return tape.dot(short + [(1.0, first, _horner(tape, rest)) for first, rest in rests.items()])
