"""A model in the form that BlackJAX's grad_estimator takes, as the keys of a problem.

Each function is traced to a jaxpr in double precision, run on nodes, finished into a graph, and then held
against JAX's own values.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from poisson_fem.errors import Error, InputError
from poisson_fem.problem.arguments import listed, shown
from poisson_fem.problem.language import algebra
from poisson_fem.problem.language.jax_models import trees
from poisson_fem.problem.language.jax_models.array_rules import enforce_size
from poisson_fem.problem.language.jax_models.by_jax import as_nodes
from poisson_fem.problem.language.jax_models.drafting.draft import Draft
from poisson_fem.problem.language.jax_models.drafting.known_rows import KnownRows
from poisson_fem.problem.language.jax_models.interpreter import Interpreter
from poisson_fem.problem.language.jax_models.source_lines import quoted
from poisson_fem.problem.language.jax_models.trees import Tree
from poisson_fem.problem.language.jax_models.verification import Verification
from poisson_fem.problem.parameters import ParameterSpace
from sgld_kernels.expression import graph
from sgld_kernels.expression.graph import Node

_MADE_HERE = ("parameters", "loss", "log_likelihood", "log_prior", "regression")
_POINTS = ("start", "control_variates", "preconditioner")
_PROBES = (0.01, 0.1, 1.0, 1.0)  # their distances from the position, in each coordinate
_CHECKED = "checked by from_jax"


def problem_keys(
    logprior_fn: Any, loglikelihood_fn: Any, position: Any, data: Any, keys: Mapping[str, Any]
) -> dict[str, Any]:
    for key in _MADE_HERE:
        if key in keys:
            raise InputError(
                f"from_jax takes the model from its functions and position. Leave out {key}.", key
            )
    start, table = trees.position_tree(position), None if data is None else trees.data_tree(data)
    space = ParameterSpace.declared(trees.declarations(start))
    rows = KnownRows(trees.columns_of(table), len(table.leaves[0])) if table else KnownRows({}, 1)
    noise = np.random.default_rng(0).standard_normal((len(_PROBES), space.dimension))
    draft = Draft(space, rows, start.flat() + noise * np.array(_PROBES)[:, None])
    with jax.enable_x64(True):
        likelihood = _graph_of(loglikelihood_fn, "loglikelihood_fn", draft, start, table)
        prior = None if logprior_fn is None else _graph_of(logprior_fn, "logprior_fn", draft, start, None)
    for condition in _conditions(draft):
        # This term is zero. It keeps `with_table` from taking rows that would need another graph.
        likelihood = algebra.add(likelihood, algebra.call("log", condition))
    keys = {key: trees.as_point(value, start) if key in _POINTS else value for key, value in keys.items()}
    others = space.points([] if keys.get("start") is None else keys["start"], "start")
    used = {node.value for node in graph.walk(likelihood) if node.op == "column"}
    columns = {name: values for name, values in rows.columns.items() if name in used}
    return keys | {
        "parameters": list(map(str, space.declarations)),
        "log_likelihood": likelihood,
        "log_prior": prior,
        "data": table and (columns or {"unused": np.zeros(rows.count)}),
        "start": np.vstack([start.flat(), others]),
    }


def _conditions(draft: Draft) -> list[Node]:
    """Each is 1 in the rows for which the graph holds. What cannot be put so is a column of ones."""
    flags = [draft.tried(flag) for flag in draft.untaken if flag.has_column]
    if draft.relies_on_rows or not all(flag and draft.rows.is_given(flag) for flag in flags):
        return [draft.rows.derived(_CHECKED, np.ones(draft.rows.count, bool))]
    return [algebra.subtract(graph.ONE, flag) for flag in flags if flag]


def _graph_of(function: Any, field: str, draft: Draft, position: Tree, data: Tree | None) -> Node:
    if not callable(function):
        raise InputError(f"{field} must be a function, not {shown(function)}.", field)
    try:
        jaxpr, interpreter = _traced(function, position, data), Interpreter(draft)
        inputs = position.split(np.array(draft.space.nodes, dtype=object))
        if data:
            row = data._replace(leaves=[leaf[0, ...] for leaf in data.leaves])
            names = list(draft.rows.columns)[: len(row.flat())]
            inputs += row.split(np.array([graph.column(name) for name in names], dtype=object))

        def translated() -> Node:
            [result] = interpreter.run(jaxpr, inputs)
            return draft.finished(as_nodes(result).item())

        enforce_size(len(graph.walk(root := translated())))
        interpreter.strays.refuse_if_used(root, translated)
        check = Verification(function, root, draft, position, data, interpreter.is_rough)
        check.near()
        if interpreter.has_custom_derivative:
            check.far()
    except Error as refusal:
        raise refusal.after(f"{field} cannot be used.", field) from refusal.__cause__
    return root


def _traced(function: Callable[..., Any], position: Tree, data: Tree | None) -> Any:
    args = [position.rebuilt(position.leaves)]
    args += [data.rebuilt([leaf[0, ...] for leaf in data.leaves])] if data else []
    try:
        jaxpr, result = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*args)
    except Exception as error:  # the user's code can raise anything
        called = "the position alone"
        if data:
            shapes = listed(f"{n} {a.shape[1:]}" for n, a in zip(data.names, data.leaves, strict=True))
            called = f"the position and one row of the data, with the shapes {shapes}"
        raise InputError(
            f"It raised {quoted(error)}. It is called under jax.jit, in double precision, on {called}."
        ) from error
    if not isinstance(result, jax.ShapeDtypeStruct) or result.size != 1:
        found = (
            f"an array of shape {result.shape}" if hasattr(result, "shape") else f"a {type(result).__name__}"
        )
        remedy = "It is given one row, and the rows are combined for you. " if data else ""
        raise InputError(f"It returns {found}. {remedy}Return one number, such as the sum of its terms.")
    return jaxpr
