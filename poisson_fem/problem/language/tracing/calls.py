"""Python functions to graphs, by calling them on stand-ins for the parameters x and one row z."""

import inspect
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from poisson_fem.errors import Error, InputError, LimitError
from poisson_fem.problem.data.variables import Variables
from poisson_fem.problem.language.jax_models.detection import POINTER, is_for_jax
from poisson_fem.problem.language.tracing.stand_ins import (
    OTHER_ROW,
    Hidden,
    HiddenColumn,
    Parameters,
    Row,
    Rows,
    Term,
    Terms,
    node_of,
    plain,
)
from poisson_fem.problem.language.vectors import Value, entries
from poisson_fem.problem.parameters import ParameterSpace
from sgld_kernels.expression import graph
from sgld_kernels.expression.graph import Node


def trace(function: Callable, field: str, space: ParameterSpace, columns: Variables) -> Value:
    """The graphs of function(x, z), or of function(x) where there are no `columns`."""
    with_row = columns.data is not None and _accepts(function, 2)
    if not with_row and not _accepts(function, 1):
        has_data = bool(columns.names)
        takes = "x, the vector of parameters" + (", and z, one row of the data" if has_data else ", alone")
        advice = " To use a row z, give data." if field in ("loss", "log_likelihood") and not has_data else ""
        raise InputError(f"The function for {field} must take {takes}.{advice}", field)

    def run() -> Value:
        x = np.fromiter(map(Term, space.nodes), dtype=object).view(Parameters)
        x._declared = space.variables
        Hidden.escaped.set(set())
        try:
            result = plain(function(x, Row(columns)) if with_row else function(x))
            if not result.size:
                raise InputError("It returns an empty array. Return one number.")
            value = node_of(result.item()) if result.size == 1 else np.frompyfunc(node_of, 1, 1)(result)
            if with_row and Hidden.escaped.get():  # it may have read the size of a column's array
                raise HiddenColumn
            return value
        except HiddenColumn:
            return _first_of_several_rows(function, x, columns)

    try:
        value = run()
        if entries(run()) != entries(value):
            raise InputError("It gives another result on each call. Draw random numbers beforehand, as data.")
    except Exception as error:  # the user's code can raise anything
        cause = error.__cause__ if isinstance(error.__cause__, Error) else error
        where = f"The function for {field} cannot be used{_line(function, error)}."
        if field != "observable" and is_for_jax(function, error):
            raise InputError(f"{where} {POINTER}", field) from error
        if isinstance(cause, Error):
            kind = LimitError if isinstance(cause, LimitError) else InputError
            raise kind(f"{where} {cause}", field) from error
        raise InputError(
            f"{where} It raised {type(error).__name__}: {str(error).rstrip('.')}. It is called on symbols, "
            f"with x of length {space.dimension}. Use arithmetic, NumPy's functions and np.stack, "
            "and log_density for a distribution.",
            field,
        ) from error
    return value


def _first_of_several_rows(function: Callable, x: Terms, columns: Variables) -> Node:
    """On several rows, a function that keeps them apart gives a term for each, however many there are."""
    counts = len(x) + 1, len(x) + 2
    with suppress(Exception, HiddenColumn):
        few, more = (plain(function(x, Rows(columns, others=count - 1))) for count in counts)
        root = node_of(few[0])
        is_alone = root is node_of(more[0]) and graph.column(OTHER_ROW) not in graph.walk(root)
        if is_alone and few.shape + more.shape == counts:
            return root
    raise InputError(
        "It turns a column of the data into a plain array, and then sums, counts or combines it. But z is "
        "one row, and the rows are combined for you. Use z and its entries without np.asarray or np.array, "
        "and compute any statistic of a column beforehand."
    )


def _accepts(function: Callable, count: int) -> bool:
    if isinstance(function, np.ufunc):
        return function.nin == count
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # it has no signature, so the call will tell
        pass
    return True


def _line(function: Any, error: Exception) -> str:
    source = getattr(getattr(function, "__code__", None), "co_filename", None)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == source]
    return f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
