"""A loss meets its rows: the table in the model's layout, and what follows from its values."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import listed, whole
from poisson_fem.problem.bounds.signs import Sign, sign_of
from poisson_fem.problem.data.table import Columns, DataTable, enforce_size
from poisson_fem.problem.evaluation import Evaluator
from poisson_fem.problem.language import documents
from sgld_kernels.expression import derivatives
from sgld_kernels.expression.graph import Node, walk


def as_table(data: Any, names: Sequence[str]) -> Floats:
    """A checked copy of named columns, or of an array whose columns are `names`."""
    if isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and not data.dtype.names):
        array = data if isinstance(data, np.ndarray) else np.array(data, dtype=object)
        array = array[:, None] if array.ndim == 1 else array
        if array.shape[1:] != (len(names),):
            raise InputError(
                f"The table has shape {array.shape}, but needs one column for each of: {listed(names)}.",
                "data",
            )
        if not names:
            enforce_size(len(array), 0)
            return np.empty(array.shape)
        data = dict(zip(names, array.T, strict=True))
    return (data if isinstance(data, DataTable) else Columns(data)).numbers(names)


def stored_table(data: Any, names: Sequence[str], count: Any) -> Floats:
    table = as_table(data if names else np.empty((whole(count, "rows", 1, limits.ROWS), 0)), names)
    if len(table) != count:
        raise documents.damaged("its table has lost or gained rows")
    return table


def checked_signs(evaluator: Evaluator) -> dict[Node, Sign]:
    """The sign of each subexpression of data alone. One that is not finite in some row is refused."""
    least = {node: np.inf for node in evaluator.nodes if node.has_column and not node.has_parameter}
    needed = {evaluator.root} | {arg for node in evaluator.nodes if node.has_parameter for arg in node.args}
    with np.errstate(all="ignore"):
        for rows, values in evaluator.data_blocks():
            for node in least:
                least[node] = min(least[node], values[node].min())
                if node in needed and not np.isfinite(values[node]).all():
                    place = int(np.argmin(np.isfinite(values[node])))
                    raise _undefined(
                        node,
                        rows.start + place,
                        {n: values[n].flat[place] for n in walk(node) if n.has_column},
                    )
    return {node: sign_of(value) for node, value in least.items()}


def _undefined(node: Node, row: int, values: dict[Node, float]) -> InputError:
    cells = listed(f"{leaf.value} = {value:g}" for leaf, value in values.items() if leaf.op == "column")
    op = next(inner.op for inner, value in values.items() if not np.isfinite(value))
    name = {"pow": "a power, root or quotient", "mul": "a product", "add": "a sum"}.get(op, op)
    return InputError(
        f"The loss is undefined or infinite in row {row + 1} of the data, where {cells}: {name} fails there. "
        "Correct or remove that row, or change the formula.",
        "data",
    )


def gradients_differ(evaluator: Evaluator) -> bool:
    """Whether a column that varies reaches the gradient. One that only adds to the loss does not."""
    additive = {evaluator.root}
    mixed: set[Node] = set()
    for node in reversed(evaluator.nodes):
        is_linear = node.op == "add" or (node.op == "mul" and node.args[0].op == "number")
        if node in mixed or (node in additive and node.has_parameter and not is_linear):
            mixed.update(node.args)
        elif node in additive and is_linear:
            additive.update(node.args)
    return _any_varies(evaluator, mixed)


def curvatures_differ(evaluator: Evaluator) -> bool:
    """Whether one reaches the Hessian. If none does, the batch noise is the same at every point."""
    adjoints = derivatives.adjoints(evaluator.root, averaged=False)
    slopes = [slope for node, slope in adjoints.items() if node.op == "parameter"]
    return _any_varies(evaluator, walk(*derivatives.tangents(slopes)))


def _any_varies(evaluator: Evaluator, nodes: Iterable[Node]) -> bool:
    columns = (evaluator.table[:, evaluator.places[node.value]] for node in nodes if node.op == "column")
    return any(column.min() < column.max() for column in columns)
