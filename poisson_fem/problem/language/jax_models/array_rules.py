"""JAX's operations on whole arrays: moving entries about, sums and products, and triangular algebra."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from math import inf, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poisson_fem.problem import limits
from poisson_fem.problem.language.algebra import HALF, balanced
from poisson_fem.problem.language.jax_models.drafting.draft import Draft
from poisson_fem.problem.language.jax_models.drafting.special_nodes import constant
from poisson_fem.problem.language.jax_models.elementwise import Rule
from sgld_kernels.expression.graph import ONE, ZERO, Node

Array = NDArray[Any]


def _broadcast(a: Array, shape: Sequence[int], broadcast_dimensions: Sequence[int], **_: Any) -> Array:
    lengths = dict(zip(broadcast_dimensions, a.shape, strict=True))
    return np.broadcast_to(a.reshape([lengths.get(axis, 1) for axis in range(len(shape))]), shape)


def _slice(a: Any, start_indices: Any, limit_indices: Any, strides: Any) -> Array:
    return a[*map(slice, start_indices, limit_indices, strides or [1] * a.ndim), ...]


# The commonest that only move entries. JAX itself shows where any other puts them.
MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "reshape": lambda a, new_sizes, dimensions, **_: a.transpose(dimensions or range(a.ndim)).reshape(
        new_sizes
    ),
    "squeeze": lambda a, dimensions: a.squeeze(tuple(dimensions)),
    "transpose": lambda a, permutation: a.transpose(permutation),
    "concatenate": lambda *arrays, dimension: np.concatenate(arrays, dimension),
    **dict.fromkeys(("copy", "name", "real", "conj", "device_put", "sharding_constraint"), lambda a, **_: a),
}
# The others, and how many of their first arguments hold entries. The rest are indices.
OTHER_MOVES = {
    "gather": 1, "dynamic_slice": 1, "dynamic_update_slice": 2,
    **dict.fromkeys(("pad", "rev", "split", "stack", "unstack", "tile"), None),
}  # fmt: skip


def array_rules(draft: Draft, scalar: Mapping[str, Rule]) -> dict[str, Callable[..., Any]]:
    """Each takes arrays of nodes, and the primitive's parameters."""
    add, mul = scalar["add"], scalar["mul"]

    def total(terms: Sequence[Node]) -> Node:
        # The shares of a softmax add up to 1, which the test for a simplex asks about.
        is_shares = all(term.op == "div" and term.args[1] is terms[0].args[1] for term in terms)
        if len(terms) > 1 and is_shares and reduce(add, (t.args[0] for t in terms)) is terms[0].args[1]:
            return ONE
        return reduce(add, terms, ZERO)

    def folded(op: str, empty: float) -> Callable[[Sequence[Node]], Node]:
        return lambda terms: balanced(scalar[op], terms) if len(terms) else constant(empty)

    def inner(a: Array, b: Array) -> Node:
        return reduce(add, map(mul, a, b), ZERO)

    def first_largest(counts: Sequence[Node]) -> Node:
        places = map(constant, range(len(counts)))
        return (
            draft.around(lambda *each: first_largest(each), counts)
            or reduce(lambda best, each: _larger(draft, best, each), zip(counts, places, strict=True))[1]
        )

    reductions = {
        "sum": total, "prod": lambda terms: reduce(mul, terms, ONE),
        "max": folded("max", -inf), "min": folded("min", inf), "and": folded("and", 1), "or": folded("or", 0),
    }  # fmt: skip
    running = {"sum": add, "prod": mul, "max": scalar["max"], "min": scalar["min"]}
    running["logsumexp"] = partial(draft.apply, "logaddexp")
    return {
        **{f"reduce_{name}": partial(_reduced, each) for name, each in reductions.items()},
        **{f"cum{name}": partial(_accumulated, each) for name, each in running.items()},
        "first_largest": partial(_reduced, first_largest),
        "dot_general": partial(_contracted, inner),
        "cholesky": partial(_cholesky, draft, inner),
        "triangular_solve": partial(_solved, draft, inner),
    }


def _larger(draft: Draft, best: tuple[Node, Node], other: tuple[Node, Node]) -> tuple[Node, Node]:
    """Of two values, each with its place."""
    wins = draft.compare(">", other[0], best[0])
    return draft.choose(wins, other[0], best[0]), draft.choose(wins, other[1], best[1])


def _reduced(combine: Callable[..., Node], a: Array, axes: Sequence[int], **_: Any) -> Array:
    kept = [length for axis, length in enumerate(a.shape) if axis not in axes]
    lines = np.moveaxis(a, axes, range(len(kept), a.ndim)).reshape(prod(kept), prod(a.shape[k] for k in axes))
    return np.array([combine(line) for line in lines], dtype=object).reshape(kept)


def _accumulated(combine: Rule, a: Array, axis: int, reverse: bool) -> Array:
    flipped = partial(np.flip, axis=axis if reverse else ())
    return flipped(np.frompyfunc(combine, 2, 1).accumulate(flipped(a), axis=axis))


def _contracted(inner: Rule, a: Array, b: Array, dimension_numbers: Any, **_: Any) -> Array:
    summed, batch = dimension_numbers
    sides, shape = [], [a.shape[axis] for axis in batch[0]]
    for array, sums, batches in zip((a, b), summed, batch, strict=True):
        groups = batches, [axis for axis in range(array.ndim) if axis not in (*sums, *batches)], sums
        lengths = [prod(array.shape[axis] for axis in group) for group in groups]
        sides.append(array.transpose([axis for group in groups for axis in group]).reshape(lengths))
        shape += [array.shape[axis] for axis in groups[1]]
    enforce_size(2 * sides[0].size * sides[1].shape[1])
    entries = [
        inner(row, column) for left, right in zip(*sides, strict=True) for row in left for column in right
    ]
    return np.array(entries, dtype=object).reshape(shape)


def _cholesky(draft: Draft, inner: Rule, a: Array) -> Array:
    enforce_size(a.size * a.shape[-1] // 3)
    factors = np.full(a.shape, ZERO)
    for place in np.ndindex(a.shape[:-2]):
        low = factors[place]
        for i, j in zip(*np.tril_indices(len(low)), strict=True):
            rest = draft.subtract(a[place][i, j], inner(low[i, :j], low[j, :j]))
            low[i, j] = draft.apply("pow", rest, HALF) if i == j else draft.apply("div", rest, low[j, j])
    return factors


def _solved(draft: Draft, inner: Rule, a: Array, b: Array, left_side: bool, lower: bool, **how: Any) -> Array:
    """By substitution, once the system is turned into L x = b with L lower."""
    enforce_size(b.size * a.shape[-1])
    solutions = np.full(b.shape, ZERO)
    x, b = (each if left_side else each.swapaxes(-1, -2) for each in (solutions, b))
    if how["transpose_a"] == left_side:
        a, lower = a.swapaxes(-1, -2), not lower
    if not lower:
        a, b, x = a[..., ::-1, ::-1], b[..., ::-1, :], x[..., ::-1, :]
    for *batch, i, k in np.ndindex(b.shape):
        rest = draft.subtract(b[*batch, i, k], inner(a[*batch, i, :i], x[*batch, :i, k]))
        x[*batch, i, k] = rest if how["unit_diagonal"] else draft.apply("div", rest, a[*batch, i, i])
    return solutions


def enforce_size(operations: int) -> None:
    remedy = "Use a smaller model, and let the likelihood see one row of the data."
    limits.enforce(operations, limits.OPERATIONS, "operations on single numbers", remedy)
