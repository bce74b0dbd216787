"""A graph as a link of a few linear predictors: f(x, z) = g(t, z), with t_k = Σ_j c_kj(z) x_j.

Each sum in the graph is multiplied out, and its terms that are linear in the parameters make one predictor.
Shifts and factors around a sum stay in the link, so that y·t − softplus(t) has a single predictor. A
parameter that stands in no such sum is a predictor of its own.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgld_kernels.expression.arithmetic import add, apply, multiply
from sgld_kernels.expression.graph import ONE, ZERO, Node, make, walk, walk_until


class Predictor(NamedTuple):
    indices: tuple[int, ...]  # of the parameters, rising
    coefficients: tuple[Node, ...]  # numbers, or expressions in the data

    @property
    def has_column(self) -> bool:
        return any(each.has_column for each in self.coefficients)

    @property
    def is_parameter(self) -> bool:
        return self.coefficients == (ONE,)

    def weights(self, dimension: int) -> NDArray[Any]:
        """The coefficients of all the parameters, if they are numbers."""
        return np.bincount(self.indices, [each.value for each in self.coefficients], dimension)


class Linked(NamedTuple):
    """f = by_row + shared, in which a leaf stands for each predictor. `shared` is alike in all rows."""

    leaves: dict[Predictor, Node]
    by_row: Node
    shared: Node


def linked(loss: Node, is_worth: Callable[[Predictor], bool] = bool) -> Linked:
    """A sum that `is_worth` rejects stays in the link, term by term."""
    nodes = walk(*(parts := parted(loss)))
    inputs = [arg for node in nodes if not is_linear(node) for arg in node.args]
    heads = {_core(node) for node in (*parts, *inputs) if node.has_parameter}
    sums = {
        head: terms_of(head, lambda node, head=head: node is head or node not in heads)  # type: ignore[misc]
        for head in heads
        if is_linear(head)
    }
    found: dict[Predictor, Node] = {}

    def named(linear: dict[int, Node]) -> Node:
        indices = tuple(sorted(linear))
        predictor = Predictor(indices, tuple(linear[index] for index in indices))
        if predictor.is_parameter or (len(indices) > 1 and is_worth(predictor)):
            leaf = make("predictor" if predictor.has_column else "parameter", value=len(found))
            return found.setdefault(predictor, leaf)
        return reduce(add, (multiply(factor, named({i: ONE})) for i, factor in linear.items()), ZERO)

    needed = set(parts)
    for node in reversed(nodes):
        if node in needed:
            needed.update(t for t in sums.get(node, node.args) if node not in sums or t.op != "parameter")
    links: dict[Node, Node] = {}
    for node in filter(needed.__contains__, nodes):
        if node in sums:
            terms = sums[node]
            linear = named({term.value: terms[term] for term in terms if term.op == "parameter"})
            others = sorted((t for t in terms if t.op != "parameter"), key=lambda t: t.has_parameter)
            links[node] = reduce(add, (multiply(terms[term], links[term]) for term in others), linear)
        elif node.op == "parameter":
            links[node] = named({node.value: ONE})
        else:
            links[node] = apply(node.op, *[links[arg] for arg in node.args]) if node.args else node
    return Linked(found, links[parts[0]], links[parts[1]])


def with_factor(leaves: dict[Predictor, Node], by_row: Node) -> tuple[dict[Predictor, Node], Node]:
    """If the link reads its one design only as c(z)·t, as it does a label's sign, the design takes c."""
    nodes = walk(by_row)
    users = [node for node in nodes if any(arg.op == "predictor" for arg in node.args)]
    if len(users) != 1 or users[0].op != "mul" or not is_linear(users[0]):
        return leaves, by_row
    factor, leaf = sorted(users[0].args, key=lambda arg: arg.has_parameter)
    built = {users[0]: leaf}
    for node in walk(by_row, known=built):
        built[node] = apply(node.op, *[built[arg] for arg in node.args]) if node.args else node

    def scaled(design: Predictor) -> Predictor:
        return design._replace(coefficients=tuple(multiply(factor, each) for each in design.coefficients))

    return {scaled(each) if own is leaf else each: own for each, own in leaves.items()}, built[by_row]


def parted(loss: Node) -> list[Node]:
    """Its terms that differ from row to row, and those that do not."""
    terms = terms_of(loss, lambda node: node.has_column and not _scales_by_data(node))
    return [
        reduce(
            add, (multiply(factor, term) for term, factor in terms.items() if term.has_column == side), ZERO
        )
        for side in (True, False)
    ]


def terms_of(root: Node, opens: Callable[[Node], bool] = bool) -> dict[Node, Node]:
    """The root as Σ factor·term, by term. It is multiplied out through the linear nodes that `opens`."""
    inside = walk_until(lambda node: not (is_linear(node) and opens(node)), root)
    factors = {root: ONE}
    for node in reversed(inside):
        factor, args = factors.pop(node), node.args
        if node.op == "mul":
            scale, *args = args[::-1] if args[0].has_parameter else args  # type: ignore[assignment]
            factor = multiply(factor, scale)
        for arg in reversed(args):
            factors[arg] = add(factors.get(arg, ZERO), factor)
    return dict(reversed(factors.items()))


def is_linear(node: Node) -> bool:
    """Whether the node is linear in those of its arguments that hold parameters."""
    return node.has_parameter and (node.op == "add" or (node.op == "mul" and not _both_move(node)))


def _both_move(node: Node) -> bool:
    return node.args[0].has_parameter and node.args[1].has_parameter


def _scales_by_data(node: Node) -> bool:
    return node.op == "mul" and any(arg.has_column and not arg.has_parameter for arg in node.args)


def _core(node: Node) -> Node:
    """The node without the shifts and factors around it."""
    while is_linear(node) and not _both_move(node):
        node = node.args[node.args[1].has_parameter]
    return node
