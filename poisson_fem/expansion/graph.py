"""A loss's expression graph, turned into the jet of one row's β·f in a frame's local coordinates."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, reduce
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
import sympy

from poisson_fem.arrays import Floats
from poisson_fem.expansion.jets import Jet, Jets
from poisson_fem.expansion.program import Program
from poisson_fem.expansion.tape import ONE, ZERO, Tape, Value
from poisson_fem.landscape.potential import Frame

if TYPE_CHECKING:
    from poisson_fem.problem.problem import Problem

Symbols = tuple[sympy.Symbol, ...]


class Graph:
    """What is known of a loss before its data, β and frame are.

    Its `features` are the largest subexpressions that hold data and no parameter. They are computed once,
    and are the columns that the programs read.
    """

    def __init__(self, loss: sympy.Expr, symbols: Symbols, columns: Symbols) -> None:
        self.loss, self.symbols = loss, symbols
        nodes = list(_children_first([loss], lambda node: False))
        self._moving, of_data = set(symbols), set(columns)
        for node in nodes:
            for kind in (self._moving, of_data):
                if not kind.isdisjoint(node.args):
                    kind.add(node)
        read = [loss, *(argument for node in nodes if node in self._moving for argument in node.args)]
        self.features = [node for node in dict.fromkeys(read) if node in of_data and node not in self._moving]

        tape = Tape(0, len(columns), 0)
        known = {column: {0: value} for column, value in zip(columns, tape.coordinates, strict=True)}
        jets = Jets(tape, 0, 0)
        for node in _children_first(self.features, known.__contains__):
            known[node] = _combine(jets, node, [known[argument] for argument in node.args])
        self._features = Program(tape, [known[feature].get(0, ZERO) for feature in self.features])
        self._tables: WeakKeyDictionary[Problem, Floats] = WeakKeyDictionary()

    def table(self, problem: "Problem") -> Floats:
        """The features, of shape (features, rows)."""
        if problem not in self._tables:
            self._tables[problem] = self._features(np.empty(0), np.empty((0, 1)), problem.table)
        return self._tables[problem]

    def record(self, degree: int, is_framed: bool, extra: int = 0) -> tuple[Jets, Jet]:
        """A new tape with the jet of f. Its constants are `frame_constants`, and then `extra` more."""
        d = len(self.symbols)
        tape = Tape(1 + (d + d * d) * is_framed + extra, d, len(self.features))
        jets, lines = Jets(tape, d, degree), Jets(tape, d, 1)
        known = {feature: {0: column} for feature, column in zip(self.features, tape.columns, strict=True)}

        # An affine node is kept as its value at the origin and its slopes. So x − 5000 cancels once, and
        # not with a new rounding error at every point.
        affine: dict[sympy.Expr, Jet] = {}
        for axis, symbol in enumerate(self.symbols):
            if is_framed:
                row = tape.constants[1 + axis * (d + 1) :][: d + 1]
                affine[symbol] = dict(zip([0, *jets.units], row, strict=True))
            else:
                affine[symbol] = {jets.units[axis]: ONE}

        def at_point(line: Jet) -> Jet:
            moves = [
                (1.0, line.get(unit, ZERO), y) for unit, y in zip(jets.units, tape.coordinates, strict=True)
            ]
            return jets.add([{**line, 0: tape.dot([(1.0, line.get(0, ZERO), ONE), *moves])}])

        def jet_of(node: sympy.Expr) -> Jet:
            if node not in known:
                known[node] = at_point(affine[node])
            return known[node]

        for node in _children_first([self.loss], lambda node: node in known or node in affine):
            curved = [part for part in node.args if part in self._moving and part not in affine]
            straight = [affine.get(part) or known.get(part, {}) for part in node.args if part not in curved]
            moving = sum(part in affine for part in node.args)
            if moving and not curved and (node.is_Add or (node.is_Mul and moving == 1)):
                affine[node] = _combine(lines, node, straight)
            elif moving and node.is_Add:
                known[node] = jets.add([at_point(lines.add(straight)), *map(jet_of, curved)])
            else:
                known[node] = _combine(jets, node, [jet_of(part) for part in node.args])
        return jets, jet_of(self.loss)


def graph_of(problem: "Problem") -> Graph:
    """One graph, and so one set of programs, serves all problems that share a loss."""
    # Remembered by identity too, since comparing two equal SymPy expressions walks them both.
    if problem not in _graphs:
        _graphs[problem] = _graph(problem.loss, problem.symbols, problem.columns)
    return _graphs[problem]


_graph = lru_cache(maxsize=32)(Graph)
_graphs: "WeakKeyDictionary[Problem, Graph]" = WeakKeyDictionary()


def frame_constants(beta: float, frame: Frame | None) -> Floats:
    """β, and for each parameter its origin and its row of the axes."""
    if frame is None:
        return np.array([beta], float)
    return np.append(beta, np.column_stack([frame.origin, frame.axes]))


def mean_potential(jets: Jets, loss: Jet) -> Jet:
    """The jet of U = βF."""
    tape = jets.tape
    beta: Value = tape.constants[0]
    return {key: tape.times(beta, tape.mean(value)) for key, value in loss.items()}


def _children_first(
    roots: Sequence[sympy.Expr], is_known: Callable[[sympy.Expr], bool]
) -> Iterator[sympy.Expr]:
    """Each node that is not known, once, after its arguments."""
    seen = set()
    pending = [(root, False) for root in roots]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            yield node
        elif node not in seen and not is_known(node):
            seen.add(node)
            pending += [(node, True), *((argument, False) for argument in node.args)]


def _combine(jets: Jets, node: sympy.Expr, arguments: list[Jet]) -> Jet:
    if not node.args:
        return {0: (float(node), 0)}
    if node.is_Add:
        return jets.add(arguments)
    if node.is_Mul:
        return reduce(jets.times, sorted(arguments, key=len))
    if node.is_Pow:
        return jets.power(*arguments)
    return jets.call(node.func, *arguments)
