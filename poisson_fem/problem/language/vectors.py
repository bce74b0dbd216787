"""Vectors and matrices of graphs. The graph itself knows only numbers, so each entry has its own.

Sums grow as one chain, which adds nothing to the depth, and in which the linear predictors are found.
Picking an entry for each row is such a sum too: theta[g] = Σ_k [g = k]·theta_k.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.language import algebra
from sgld_kernels.expression.graph import Node

Array = NDArray[np.object_]
Value = Node | Array


def shape_of(value: Value) -> tuple[int, ...]:
    return () if isinstance(value, Node) else value.shape


def in_words(value: Value) -> str:
    shape = shape_of(value)
    if len(shape) < 2:
        return f"a vector of {shape[0]:,}" if shape else "one number"
    return f"a {' × '.join(map(str, shape))} {'matrix' if len(shape) == 2 else 'array'}"


def settled(value: Value) -> Value:
    """Without axes, it is a number."""
    return value if isinstance(value, Node) or value.ndim else value.item()


def entries(value: Value) -> list[Node]:
    return [value] if isinstance(value, Node) else value.ravel().tolist()


def common_shape(values: Sequence[Value]) -> tuple[int, ...]:
    try:
        return reduce(np.broadcast_shapes, set(map(shape_of, values)))
    except ValueError:
        found = " and ".join(dict.fromkeys(in_words(each) for each in values if shape_of(each)))
        raise InputError(f"This combines {found}, entry by entry. Give them the same length.") from None


def each(function: Callable[..., Node], *values: Value) -> Value:
    """The function entry by entry, with NumPy's broadcasting."""
    shape = common_shape(values)
    limits.enforce_operations(math.prod(shape))
    spread = (np.broadcast_to(np.asarray(value), shape).flat for value in values)
    return settled(np.array(list(map(function, *spread)), dtype=object).reshape(shape))


def stacked(values: Sequence[Value]) -> Array:
    if len(set(map(shape_of, values))) > 1:
        raise InputError("The entries of a list must be all numbers, or all vectors of one length.")
    limits.enforce_axes(1 + len(shape_of(values[0])))
    return np.array(values, dtype=object)


def total(value: Value) -> Node:
    return reduce(algebra.add, entries(value))


def inner(a: Iterable[Node], b: Iterable[Node]) -> Node:
    return reduce(algebra.add, map(algebra.multiply, a, b))


def dot(a: Value, b: Value) -> Value:
    left, right = shape_of(a), shape_of(b)
    if not (0 < len(left) < 3 and 0 < len(right) < 3) or left[-1] != right[0]:
        remedy = "Make the inner lengths agree" if left and right else "Write * for a product with a number"
        raise InputError(f"This is a matrix product of {in_words(a)} and {in_words(b)}. {remedy}.")
    limits.enforce_operations(math.prod(left + right[1:]))
    rows, columns = np.reshape(a, (-1, right[0])), np.reshape(b, (right[0], -1)).T  # type: ignore[arg-type]
    sums = [inner(row, column) for row in rows for column in columns]
    return settled(np.array(sums, dtype=object).reshape(left[:-1] + right[1:]))


def picked(array: Array, axis: int, indicators: Sequence[Node]) -> Value:
    """For each row, the entry along `axis` whose indicator is 1."""
    lines = np.moveaxis(array, axis, -1)
    chosen = [_chosen(list(line), indicators) for line in lines.reshape(-1, len(indicators))]
    return settled(np.array(chosen, dtype=object).reshape(lines.shape[:-1]))


def _chosen(options: list[Node], indicators: Sequence[Node]) -> Node:
    """What the options share goes outside: exp(u)[g] is exp(u[g]), one call on a linear predictor."""
    around: list[tuple[Node, int]] = []
    while (first := options[0]).args and all(each.op == first.op for each in options):
        places = range(len(first.args))
        differing = [k for k in places if any(each.args[k] is not first.args[k] for each in options)]
        if len(differing) != 1 or not all(each.args[differing[0]].has_parameter for each in options):
            break
        around.append((first, differing[0]))
        options = [each.args[differing[0]] for each in options]
    node = inner(indicators, options)
    for outer, place in reversed(around):
        node = algebra.apply(outer.op, *outer.args[:place], node, *outer.args[place + 1 :])
    return node
