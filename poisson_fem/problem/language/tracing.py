"""Python functions to graphs, by calling them on stand-ins for the parameters x and one row z."""

import inspect
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from poisson_fem.errors import Error, InputError, LimitError
from poisson_fem.problem.language import traced
from poisson_fem.problem.language.traced import Hidden, HiddenColumn, Row, Rows, Term, Terms, node_of, plain
from poisson_fem.problem.parameters import ParameterSpace
from sgld_kernels.expression import graph
from sgld_kernels.expression.graph import Node


def trace(function: Callable, field: str, space: ParameterSpace, columns: Sequence[str] | None) -> Node:
    """The graph of function(x, z), or of function(x) where there are no `columns`."""
    with_row = columns is not None and _accepts(function, 2)
    if not with_row and not _accepts(function, 1):
        takes = "x, the vector of parameters" + (", and z, one row of the data" if columns else ", alone")
        advice = " To use a row z, give data." if field in ("loss", "log_likelihood") and not columns else ""
        raise InputError(f"The function for {field} must take {takes}.{advice}", field)

    def run() -> Node:
        x = np.fromiter(map(Term, space.nodes), dtype=object).view(Terms)
        made = Hidden.made
        try:
            result = plain(function(x, Row(columns or ())) if with_row else function(x))
            if result.size != 1:
                raise InputError(f"It returns an array of shape {result.shape}. Return one number.")
            root = node_of(result.item())
            if with_row and Hidden.made != made and _counts_rows(function, x, columns or ()):
                raise HiddenColumn
            return root
        except HiddenColumn:
            return _first_of_several_rows(function, x, columns or ())

    try:
        root = run()
        if run() is not root:
            raise InputError("It gives another result on each call. Draw random numbers beforehand, as data.")
    except Exception as error:  # the user's code can raise anything
        cause = error.__cause__ if isinstance(error.__cause__, Error) else error
        where = f"The function for {field} cannot be used{_line(function, error)}."
        if isinstance(cause, Error):
            kind = LimitError if isinstance(cause, LimitError) else InputError
            raise kind(f"{where} {cause}", field) from error
        raise InputError(
            f"{where} It raised {type(error).__name__}: {str(error).rstrip('.')}. It is called on symbols, "
            f"with x of length {space.dimension}. Use arithmetic, NumPy's functions and np.stack, "
            "and write densities out in full.",
            field,
        ) from error
    return root


def _counts_rows(function: Callable, x: Terms, columns: Sequence[str]) -> bool:
    """Whether the first row's term depends on the number of rows alone, as np.asarray(z.y).size makes it."""
    with suppress(Exception, HiddenColumn):
        few, more = (node_of(plain(function(x, Rows(columns, others))).flat[0]) for others in (1, 2))
        return few is not more and graph.column(traced.OTHER_ROW) not in graph.walk(few)
    return False


def _first_of_several_rows(function: Callable, x: Terms, columns: Sequence[str]) -> Node:
    """On several rows, a function that keeps them apart gives a term for each, however many there are."""
    counts = len(x) + 1, len(x) + 2
    with suppress(Exception, HiddenColumn):
        few, more = (plain(function(x, Rows(columns, others=count - 1))) for count in counts)
        root = node_of(few[0])
        is_alone = root is node_of(more[0]) and graph.column(traced.OTHER_ROW) not in graph.walk(root)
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
