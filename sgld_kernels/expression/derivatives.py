"""Derivatives as graphs, from the table's slopes: of one node, by a reverse sweep, and by a forward one."""

from collections.abc import Callable, Sequence
from functools import cache

from sgld_kernels.expression.arithmetic import add, apply, mean, multiply, tidied
from sgld_kernels.expression.functions import PRIMITIVES
from sgld_kernels.expression.graph import ONE, ZERO, Node, interpret, make, parameter, walk


def slope(node: Node, *places: int) -> Node:
    """A node's derivative by the arguments at these places, one after the other."""
    return slope_at(node.op, node.args, *places)


def slope_at(op: str, args: Sequence[Node], *places: int) -> Node:
    rule = _rule(op, places)
    if rule.args:
        return interpret(rule, args, apply)
    return args[rule.value] if rule.op == "parameter" else rule


@cache
def _rule(op: str, places: tuple[int, ...]) -> Node:
    if len(places) == 1:
        return tidied(PRIMITIVES[op].slopes[places[0]])[0]
    return tangents([_rule(op, places[:-1])], lambda index: ONE if index == places[-1] else ZERO)[0]


def gradient(loss: Node, dimension: int) -> list[Node]:
    """The gradient of the loss's mean over a batch."""
    found = adjoints(loss)
    return [found.get(parameter(index), ZERO) for index in range(dimension)]


def adjoints(loss: Node, averaged: bool = True) -> dict[Node, Node]:
    """The loss's derivatives by its nodes. By those without data, they may be `averaged` over a batch.

    The mean is taken where the sweep leaves the nodes that hold data. So a prior, or the exp of a parameter,
    costs once a step and not once a row.
    """
    found = {loss: ONE}
    for node in reversed(walk(loss)):
        for place, arg in enumerate(node.args):
            if arg.has_parameter:
                share = multiply(found[node], slope(node, place))
                share = mean(share) if averaged and node.has_column and not arg.has_column else share
                found[arg] = add(found.get(arg, ZERO), share)
    return found


def tangents(
    roots: Sequence[Node], speed: Callable[[int], Node] = lambda index: make("direction", value=index)
) -> list[Node]:
    """The roots' derivatives as each parameter moves at its speed."""
    found: dict[Node, Node] = {}
    for node in walk(*roots):
        found[node] = speed(node.value) if node.op in ("parameter", "predictor") else ZERO
        for place, arg in enumerate(node.args):
            if node.op == "mean":
                found[node] = mean(found[arg])
            elif found[arg] is not ZERO:
                found[node] = add(found[node], multiply(slope(node, place), found[arg]))
    return [found[root] for root in roots]
