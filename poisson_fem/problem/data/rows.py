"""A loss meets its rows: the table in the model's layout, and what follows from its values."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import listed, whole
from poisson_fem.problem.bounds.signs import Sign, sign_of
from poisson_fem.problem.data.table import Columns, DataTable, enforce_size
from poisson_fem.problem.data.variables import Levels, coded, is_text, within_labels
from poisson_fem.problem.evaluation import Evaluator
from poisson_fem.problem.language import conditions, documents
from sgld_kernels.expression import derivatives
from sgld_kernels.expression.graph import Node, walk


def as_table(data: Any, names: Sequence[str], labels: Mapping[str, Levels]) -> Floats:
    """A checked copy of named columns, or of an array whose columns are `names`, with text as its index."""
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
        return within_labels(Columns(dict(zip(names, array.T, strict=True))).numbers(names), names, labels)
    return coded(data if isinstance(data, DataTable) else Columns(data), names, labels)


def as_lists(table: Floats, names: Sequence[str], labels: Mapping[str, Levels]) -> dict[str, list]:
    """Named columns, with text as text."""
    columns = dict(zip(names, table.T.tolist(), strict=True))
    texts = {name: levels for name, levels in labels.items() if is_text(levels)}
    return columns | {name: [levels[int(k)] for k in columns[name]] for name, levels in texts.items()}


def stored_labels(stored: Any, names: Sequence[str]) -> dict[str, Levels]:
    if not isinstance(stored, dict) or not all(
        name in names
        and isinstance(levels, list)
        and ({*map(type, levels)} == {str} or {*map(type, levels)} <= {int, float})
        and 0 < len(set(levels)) == len(levels)
        for name, levels in stored.items()
    ):
        raise documents.damaged("its groups' labels have the wrong type")
    return {name: tuple(levels) for name, levels in stored.items()}


def stored_table(data: Any, names: Sequence[str], labels: Mapping[str, Levels], count: Any) -> Floats:
    table = as_table(data if names else np.empty((whole(count, "rows", 1, limits.ROWS), 0)), names, labels)
    if len(table) != count:
        raise documents.damaged("its table has lost or gained rows")
    return table


def checked_signs(evaluator: Evaluator) -> dict[Node, Sign]:
    """The sign of each subexpression of data alone. One that is not finite in some row is refused."""
    least = {node: np.inf for node in evaluator.nodes if node.has_column and not node.has_parameter}
    needed = {evaluator.root} | {arg for node in evaluator.nodes if node.has_parameter for arg in node.args}
    compared = {node.args[0] for node in least if node.op in conditions.TESTS}
    with np.errstate(all="ignore"):
        for rows, values in evaluator.data_blocks():
            for node in least:
                least[node] = min(least[node], values[node].min())
                if node not in needed and node not in compared:
                    continue
                if not (is_fit := np.isfinite(values[node])).all():
                    place = int(np.argmin(is_fit))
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
