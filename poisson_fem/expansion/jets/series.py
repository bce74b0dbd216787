"""Taylor series of any function of the table, from its slopes alone.

If v = f(a_1, a_2) has the slopes s_i, and an index picks the terms of one degree, then

    k·v_k = Σ_i Σ_{j=1..k} j·(a_i)_j·(s_i)_{k−j}.

The slopes are graphs, whose terms of lower degree come by the same rule.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from sgld_kernels.expression import derivatives
from sgld_kernels.expression.graph import Node, make, parameter

if TYPE_CHECKING:
    from poisson_fem.expansion.jets.arithmetic import Jet, Jets

_slope = lru_cache(maxsize=1024)(derivatives.slope)


class JetFunction:
    """The function `op` of some jets."""

    def __init__(self, jets: "Jets", op: str, arguments: Sequence["Jet"]) -> None:
        self._jets, self._arguments = jets, arguments
        self._root = make(op, *map(parameter, range(len(arguments))))
        self._terms: dict[tuple[Node, int], Jet] = {}

    def __getitem__(self, degree: int) -> "Jet":
        return self._term(self._root, degree)

    def slope(self, place: int) -> "Jet":
        """The value of its derivative by one argument."""
        return self._term(_slope(self._root, place), 0)

    def _term(self, node: Node, k: int) -> "Jet":
        if (node, k) not in self._terms:
            self._terms[node, k] = self._new_term(node, k)
        return self._terms[node, k]

    def _new_term(self, node: Node, k: int) -> "Jet":
        jets, term = self._jets, self._term
        if node.op == "number":
            return {} if k else {0: (node.value, 0)}
        if node.op == "parameter":
            return jets.of_degree(self._arguments[node.value], k)
        if k == 0 or node.op == "add":
            return jets.apply(node.op, *[term(arg, k) for arg in node.args])
        a, b = node.args[0], node.args[-1]
        if node.op == "mul":
            return jets.dot((1.0, left, term(b, k - j)) for j in range(k + 1) if (left := term(a, j)))
        if node.op == "pow" and b.op == "number" and b.value < 0:  # a·v' = b·a'·v closes at once
            total = jets.dot(
                ((b.value + 1) * j / k - 1, term(a, j), term(node, k - j)) for j in range(1, k + 1)
            )
            return jets.apply("div", total, term(a, 0))
        return jets.dot(
            (j / k, change, term(_slope(node, place), k - j))
            for place, arg in enumerate(node.args)
            for j in range(k, 0, -1)
            if (change := term(arg, j))
        )
