"""A loss and its observables, differentiated, with the parts that hold only data set apart."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgld_kernels.chain.batches import LINE
from sgld_kernels.chain.looped import LoopedGradient
from sgld_kernels.expression import arithmetic, arrays, derivatives
from sgld_kernels.expression.graph import ONE, ZERO, Node, walk
from sgld_kernels.tape import cost_of, is_function

_FEW_PARAMETERS = 4  # with more, a step has work enough to fill its waits
_MANY_PARAMETERS, _MANY_NODES = 28, 1000  # with fewer, code that is written out is faster than loops
_MANY_COLUMNS, _MANY_ROWS = 17, 16  # the same for a regression on random batches


def favours_loops(dimension: int, batch_size: int) -> bool:
    """Whether a regression is faster as loops, although its parameters are not many."""
    return _MANY_COLUMNS <= dimension < _MANY_PARAMETERS and batch_size >= _MANY_ROWS


class ChainProgram:
    """The gradient's `features` are the columns of the table that the chains read.

    With many parameters it is `looped`, and otherwise a graph for each of them.
    """

    def __init__(
        self,
        loss: Node,
        observables: tuple[Node, ...],
        dimension: int,
        is_implicit: bool,
        tries_loops: bool = False,
    ) -> None:
        self.dimension, self.observables = dimension, arithmetic.tidied(*observables)
        is_large = dimension >= _MANY_PARAMETERS or (
            dimension > _FEW_PARAMETERS and len(walk(loss)) >= _MANY_NODES
        )
        self.looped = LoopedGradient(loss, dimension, is_implicit) if is_large or tries_loops else None
        if self.looped and not (is_large or self.looped.is_regression):
            self.looped = None
        self.gradient = [] if self.looped else derivatives.gradient(arithmetic.tidied(loss)[0], dimension)
        self.hessian_product = derivatives.tangents(self.gradient) if is_implicit else []
        self.features = arrays.features_of(*self.gradient, *self.hessian_product)
        nodes = walk(*self.gradient, *self.observables, known=set(self.features))
        self.row_cost = cost_of(node for node in nodes if node.has_column) + 4 * len(self.features)
        self.step_cost = cost_of(node for node in nodes if not node.has_column)
        if self.looped:
            self.features, self.row_cost = self.looped.features, self.looped.row_cost
            self.step_cost += self.looped.step_cost
        self.calls_functions = any(map(is_function, walk(*self.gradient, *self.hessian_product)))
        self.gradient_parts = self._parted() if dimension <= _FEW_PARAMETERS else []

    def _parted(self) -> list[tuple[Node, Node, Node]]:
        """Each slope as rest + factor·latest, where `latest` ends its longest chain of operations."""
        depths: dict[Node, int] = {}
        for node in walk(*self.gradient):
            longest = max((depths[arg] for arg in node.args), default=1)
            depths[node] = longest + cost_of([node]) if node.has_parameter else 0
        parts = []
        for latest in self.gradient:
            rest, factor = ZERO, ONE
            while (op := latest.op) in ("add", "mul") and factor.op == "number":
                other, latest = sorted(latest.args, key=depths.__getitem__)
                share = arithmetic.multiply(factor, other)
                rest, factor = (arithmetic.add(rest, share), factor) if op == "add" else (rest, share)
            parts.append((rest, factor, latest))
        return parts

    def feature_table(self, columns: Sequence[str], table: NDArray[Any]) -> NDArray[Any]:
        size = len(table) * len(self.features)
        room = np.zeros(size + 2 * LINE)
        features = room[-room.ctypes.data // 8 % LINE :][:size].reshape(len(table), -1)
        arrays.tabulate(self.features, columns, table, features.T)
        return features
