"""Operations that JAX itself carries out: on constants, on all the rows, or on the places of entries."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params

from poisson_fem.problem.data.table import enforce_size as enforce_table
from poisson_fem.problem.language import conditions
from poisson_fem.problem.language.jax_models.array_rules import Array, enforce_size
from poisson_fem.problem.language.jax_models.drafting import picks
from poisson_fem.problem.language.jax_models.drafting.draft import Draft
from poisson_fem.problem.language.jax_models.drafting.special_nodes import constant
from sgld_kernels.expression.graph import Node

_MOST_REPEATS = 100  # JAX's arrays may be this many times as large as a graph


def is_symbolic(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def as_nodes(value: Any) -> Array:
    if is_symbolic(value):
        return value
    enforce_size(value.size)
    return np.asarray(np.frompyfunc(constant, 1, 1)(value.astype(float)), dtype=object)


def widened(value: Any) -> Any:
    """A constant in NumPy, and in double precision. A random key stays JAX's."""
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended):
        return value
    array = np.asarray(value)
    return array.astype(float, copy=False) if jax.dtypes.issubdtype(array.dtype, np.floating) else array


def _bound(equation: Any, *args: Any) -> list[Any]:
    if any(jaxprs_in_params(equation.params)) or "bitcast" in equation.primitive.name:  # of fixed types
        args = tuple(arg.astype(var.aval.dtype) for arg, var in zip(args, equation.invars, strict=True))
    results = equation.primitive.bind(*args, **equation.params)
    return results if equation.primitive.multiple_results else [results]


def on_constants(equation: Any, args: Sequence[Any]) -> list[Any]:
    return [widened(each) for each in _bound(equation, *args)]


def _by_row(draft: Draft, value: Array, dtype: Any) -> Array:
    enforce_table(draft.rows.count, value.size)
    columns = np.array([draft.rows.values(node) for node in value.flat])
    return widened(columns.T.reshape(draft.rows.count, *value.shape).astype(np.result_type(dtype, np.bool_)))


def on_rows(draft: Draft, equation: Any, args: Sequence[Any]) -> list[Array]:
    """Each entry of the result becomes a column."""
    for var in equation.outvars:
        enforce_table(draft.rows.count, var.aval.size)
    dtypes = [float if var.aval.dtype == np.float32 else var.aval.dtype for var in equation.invars]
    inputs = [_by_row(draft, a, kind) if is_symbolic(a) else a for a, kind in zip(args, dtypes, strict=True)]
    results = jax.vmap(partial(_bound, equation), [0 if is_symbolic(arg) else None for arg in args])(*inputs)
    read = [arg for arg in args if is_symbolic(arg)]

    def column(values: Any, place: tuple[int, ...]) -> Node:
        alike = [arg[place] if arg.shape == values.shape[1:] else arg.flat[0] for arg in read]
        name = f"{equation.primitive.name}({', '.join(map(draft.text, alike))})"
        return draft.rows.derived(name, values[:, *place])

    return [_filled(each.shape[1:], partial(column, widened(each))) for each in results]


def _filled(shape: tuple[int, ...], entry: Callable[[tuple[int, ...]], Node]) -> Array:
    return np.array([entry(place) for place in np.ndindex(shape)], dtype=object).reshape(shape)


def moved(draft: Draft, equation: Any, args: Sequence[Any], holding: Sequence[int]) -> list[Array]:
    """An operation that only moves the entries of the arguments at `holding`. The others are indices.

    JAX moves the entries' numbers, once for each value that the data give to the indices.
    """
    sources, inputs = [constant(np.nan)], list(args)  # the first is what gather fills in
    for place in holding:
        inputs[place] = len(sources) + np.arange(float(args[place].size)).reshape(args[place].shape)
        sources += as_nodes(args[place]).ravel().tolist()
    if equation.params.get("fill_value") is not None:
        sources[0] = constant(equation.params["fill_value"])
    if "fill_value" in equation.params:
        equation = equation.replace(params=equation.params | {"fill_value": 0.0})
    axes = [0 if is_symbolic(arg) else None for arg in inputs]
    if 0 not in axes:
        return [
            np.array(sources, dtype=object)[each.astype(int), ...] for each in on_constants(equation, inputs)
        ]

    indices = [node for arg in inputs if is_symbolic(arg) for node in arg.flat if node.has_column]
    table = np.array([draft.rows.values(node) for node in indices]).T
    by_row = table if len(indices) > 1 else table[:, 0]  # a flat array sorts far faster
    _, firsts, kinds = np.unique(by_row, return_index=True, return_inverse=True, axis=0)
    enforce_size(len(firsts) * sum(var.aval.size for var in equation.outvars) // _MOST_REPEATS)
    for place, var in enumerate(equation.invars):
        if axes[place] == 0:
            inputs[place] = _by_row(draft, inputs[place], var.aval.dtype)[firsts]

    def chosen(numbers: Any, place: tuple[int, ...]) -> Node:
        distinct, examples, which = np.unique(numbers[:, *place], return_index=True, return_inverse=True)
        branches, which = [sources[int(each)] for each in distinct], which[kinds]
        names = ", ".join(map(draft.text, indices))
        if len(branches) > 1 and all(branch.op == "number" for branch in branches):
            return draft.rows.derived(f"entry at {names}", np.array([b.value for b in branches])[which])
        if len(indices) == 1 and len(distinct) == len(firsts):
            flags = [conditions.holds(indices[0], float(table[firsts[each], 0])) for each in examples]
        else:
            flags = [draft.rows.derived(f"group {k} of {names}", which == k) for k in range(len(distinct))]
        draft.relies_on_rows = True
        return picks.pick(draft, flags, branches)

    results = jax.vmap(partial(_bound, equation), axes)(*inputs)
    return [_filled(each.shape[1:], partial(chosen, np.asarray(each))) for each in results]


def scattered(draft: Draft, equation: Any, args: Sequence[Any]) -> list[Array]:
    """x.at[places].add(updates) at constant places. JAX shows where each update goes."""
    target, places, updates = as_nodes(args[0]), args[1], as_nodes(args[2])
    enforce_size(target.size * updates.size // _MOST_REPEATS)
    dtype = equation.invars[0].aval.dtype
    units = np.eye(updates.size, dtype=dtype).reshape(-1, *updates.shape)
    [hits] = jax.vmap(partial(_bound, equation, np.zeros(target.shape, dtype), places))(units)
    hits, add = jax.device_get(hits) > 0, partial(draft.apply, "add")
    return [_filled(target.shape, lambda at: reduce(add, updates.ravel()[hits[:, *at]], target[at]))]
