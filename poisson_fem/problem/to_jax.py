"""A problem as the functions that BlackJAX takes: one more back end of the graph."""

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from poisson_fem.problem.tuning import lowest_mode
from sgld_kernels.expression.functions import PRIMITIVES
from sgld_kernels.expression.graph import Node, interpret, walk
from sgld_kernels.expression.predictors import parted

if TYPE_CHECKING:
    from poisson_fem.problem.problem import Problem

_NATIVE: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(jnp, name)
        for name in ("add", "pow", "exp", "expm1", "log", "log1p", "logaddexp", "tanh")
    },
    "mul": jnp.multiply,
    "div": jnp.divide,
    "max": jnp.maximum,
    "sin": jnp.sin,
    "cos": jnp.cos,
    "sigmoid": jax.nn.sigmoid,
    "softplus": jax.nn.softplus,
    "lgamma": special.gammaln,
}


class JaxModel(NamedTuple):
    logprior_fn: Callable[[Any], Any]
    loglikelihood_fn: Callable[[Any, Any], Any]
    position: Any
    data: Any


def jax_model(problem: "Problem") -> JaxModel:
    by_row, shared = parted(problem.root)
    places = {name: place for place, name in enumerate(problem.column_names)}

    def value(root: Node, factor: float, x: Any, row: Any = None) -> Any:
        values: dict[Node, Any] = {}
        for node in walk(root):
            if node.args:
                values[node] = _function(node.op)(*[values[arg] for arg in node.args])
            elif node.op == "number":
                values[node] = node.value
            else:
                values[node] = x[node.value] if node.op == "parameter" else row[places[node.value]]
        return factor * jnp.asarray(values[root])

    return JaxModel(
        partial(value, shared, -problem.beta),
        partial(value, by_row, -problem.beta / problem.rows),
        jnp.asarray(lowest_mode(problem, "The position")),
        jnp.asarray(problem.table),
    )


@cache
def _function(op: str) -> Callable[..., Any]:
    """One that JAX lacks is called in NumPy, and has its slopes from the table."""
    if op in _NATIVE:
        return _NATIVE[op]

    def in_numpy(*args: Any) -> Any:
        with np.errstate(all="ignore"):
            return np.asarray(PRIMITIVES[op].numpy(*map(np.asarray, args)), args[0].dtype)

    @jax.custom_jvp
    def function(*args: Any) -> Any:
        arrays = jnp.broadcast_arrays(*(jnp.asarray(arg, float) for arg in args))
        shape = jax.ShapeDtypeStruct(arrays[0].shape, arrays[0].dtype)
        return jax.pure_callback(in_numpy, shape, *arrays, vmap_method="broadcast_all")

    def along(rule: Node, move: Any, _: Any, *args: Any) -> Any:
        return move * interpret(rule, args, lambda name, *values: _function(name)(*values), float)

    function.defjvps(*(partial(along, rule) for rule in PRIMITIVES[op].slopes))
    return function
