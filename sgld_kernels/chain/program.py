"""A loss and its observables, differentiated, with the parts that hold only data set apart."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgld_kernels.chain.batches import SPARE_COLUMNS
from sgld_kernels.expression import arithmetic, arrays, derivatives
from sgld_kernels.expression.functions import PRIMITIVES
from sgld_kernels.expression.graph import ONE, ZERO, Node, walk

_FUNCTION_COST = 24  # in additions
_FEW_PARAMETERS = 4  # with more, a step has work enough to fill its waits


def is_function(node: Node) -> bool:
    """Whether the node costs much more than an addition."""
    return node.op in PRIMITIVES and PRIMITIVES[node.op].cost > 1


def _cost(node: Node) -> int:
    return _FUNCTION_COST if is_function(node) else bool(node.args)


class ChainProgram:
    """The gradient's `features` are the columns of the table that the chains read."""

    def __init__(self, loss: Node, observables: tuple[Node, ...], dimension: int, is_implicit: bool) -> None:
        self.dimension = dimension
        loss, *self.observables = arithmetic.tidied(loss, *observables)
        self.gradient = derivatives.gradient(loss, dimension)
        self.hessian_product = derivatives.tangents(self.gradient) if is_implicit else []
        self.features = arrays.features_of(*self.gradient, *self.hessian_product)
        nodes = walk(*self.gradient, *self.observables, known=set(self.features))
        self.row_cost = sum(_cost(node) for node in nodes if node.has_column) + 4 * len(self.features)
        self.step_cost = sum(_cost(node) for node in nodes if not node.has_column)
        self.calls_functions = any(map(is_function, walk(*self.gradient, *self.hessian_product)))
        self.gradient_parts = self._parted() if dimension <= _FEW_PARAMETERS else []

    def _parted(self) -> list[tuple[Node, Node, Node]]:
        """Each slope as rest + factor·latest, where `latest` ends its longest chain of operations."""
        depths: dict[Node, int] = {}
        for node in walk(*self.gradient):
            longest = max((depths[arg] for arg in node.args), default=1)
            depths[node] = longest + _cost(node) if node.has_parameter else 0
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
        features = np.zeros(size + SPARE_COLUMNS)[:size].reshape(len(table), -1)
        arrays.tabulate(self.features, columns, table, features.T)
        return features
