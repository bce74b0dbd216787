"""A loss's expression graph, turned into the jet of one row's β·f in a frame's local coordinates."""

from collections import Counter
from functools import lru_cache

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.expansion.jets.arithmetic import Jet, Jets
from poisson_fem.expansion.jets.tape import ONE, ZERO, JetTape
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.problem import Problem
from sgld_kernels.expression import arrays
from sgld_kernels.expression.graph import CHAINED, Node, chain, parameter, walk


class Graph:
    """What is known of a loss before its data, β and frame are.

    Its `features` are the largest subexpressions that hold data and no parameter. They are computed once,
    and are the columns that the programs read.
    """

    def __init__(self, loss: Node, dimension: int) -> None:
        self.loss, self.dimension, self.features = loss, dimension, arrays.features_of(loss)
        nodes = walk(loss, known=set(self.features))
        # A chain of sums or of products is one operation, unless a part of it is used elsewhere.
        uses = Counter(arg for node in nodes for arg in node.args)
        links = [node.args[0] for node in nodes if node.op in CHAINED and node.args[0].op == node.op]
        inner = {link for link in links if uses[link] == 1 and link.has_parameter}
        self._operands = {
            node: [*chain(node.args[0], inner.__contains__), node.args[1]]
            if node.args[0] in inner
            else node.args
            for node in nodes
            if node.args and node not in inner
        }
        self._numbers = [node for node in nodes if node.op == "number"]

    def table(self, problem: Problem) -> Floats:
        """The features, of shape (features, rows)."""
        if self not in (known := problem.findings.of_target):
            table = np.empty((len(self.features), problem.rows))
            arrays.tabulate(self.features, problem.column_names, problem.table, table)
            known[self] = table
        return known[self]

    def record(
        self, degree: int, is_framed: bool, extra: int = 0, is_weighted: bool = False
    ) -> tuple[Jets, Jet]:
        """A new tape with the jet of f. Its constants are `frame_constants`, and then `extra` more."""
        d = self.dimension
        tape = JetTape(1 + (d + d * d) * is_framed + extra, d, len(self.features), is_weighted)
        jets, lines = Jets(tape, d, degree), Jets(tape, d, 1)
        known = {feature: {0: column} for feature, column in zip(self.features, tape.columns, strict=True)}
        known |= {number: {0: (number.value, 0)} for number in self._numbers}

        # An affine node is kept as its value at the origin and its slopes. So x − 5000 cancels once, and
        # not with a new rounding error at every point.
        affine: dict[Node, Jet] = {}
        for axis in range(d):
            if is_framed:
                row = tape.constants[1 + axis * (d + 1) :][: d + 1]
                affine[parameter(axis)] = dict(zip([0, *jets.units], row, strict=True))
            else:
                affine[parameter(axis)] = {jets.units[axis]: ONE}

        def at_point(line: Jet) -> Jet:
            moves = [
                (1.0, line.get(unit, ZERO), y) for unit, y in zip(jets.units, tape.coordinates, strict=True)
            ]
            return jets.add([{**line, 0: tape.dot([(1.0, line.get(0, ZERO), ONE), *moves])}])

        def jet_of(node: Node) -> Jet:
            if node not in known:
                known[node] = at_point(affine[node])
            return known[node]

        for node, parts in self._operands.items():
            curved = [part for part in parts if part.has_parameter and part not in affine]
            straight = [
                affine.get(part) or known.get(part, {})
                for part in parts
                if part in affine or not part.has_parameter
            ]
            moving = sum(part in affine for part in parts)
            if moving and not curved and (node.op == "add" or (node.op == "mul" and moving == 1)):
                affine[node] = lines.apply(node.op, *straight)
            elif moving and node.op == "add":
                known[node] = jets.add([at_point(lines.add(straight)), *map(jet_of, curved)])
            else:
                known[node] = jets.apply(node.op, *map(jet_of, parts))
        return jets, jet_of(self.loss)


def graph_of(problem: Problem, *, sampled: bool = False) -> Graph:
    """One graph, and so one set of programs, serves all problems that share a loss.

    The `sampled` loss has the batches' gradients, and its mean is F only up to a constant.
    """
    return _graph(problem.sampled_root if sampled else problem.root, problem.dimension)


_graph = lru_cache(maxsize=32)(Graph)


def frame_constants(beta: float, frame: Frame | None) -> Floats:
    """β, and for each parameter its origin and its row of the axes."""
    if frame is None:
        return np.array([beta], float)
    return np.concatenate([[beta], np.concatenate([frame.origin[:, None], frame.axes], axis=1)], axis=None)


def mean_potential(jets: Jets, loss: Jet) -> Jet:
    """The jet of U = βF."""
    tape, beta = jets.tape, jets.tape.constants[0]
    return {key: tape.times(beta, tape.mean(value)) for key, value in loss.items()}
