"""What NumPy's functions do with stand-ins, and a distribution as one more such function."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.language import conditions
from poisson_fem.problem.language.tracing.rules import (
    PRODUCTS,
    REDUCTIONS,
    UFUNCS,
    guard_product,
    guard_reduction,
)
from poisson_fem.problem.language.tracing.stand_ins import Column, Row, Term, Terms, node_of, plain, wrapped
from poisson_fem.problem.language.vocabulary import build, unknown_function
from sgld_kernels.expression.distributions import DISTRIBUTIONS
from sgld_kernels.expression.graph import Node


def on_ufunc(ufunc: np.ufunc, method: str, inputs: tuple, options: dict[str, Any]) -> Any:
    if ufunc in (np.equal, np.not_equal) and any(isinstance(value, str) for value in inputs):
        return _match(ufunc, *sorted(inputs, key=lambda value: isinstance(value, str)))
    out = options.pop("out", None)
    result = _apply(ufunc, method, [plain(value) for value in inputs], options)
    if out is None or isinstance(out[0], Term | Row):  # `total += term` rebinds, as it does for floats
        return result
    out[0][...] = result
    return out[0]


def on_function(function: Callable, args: tuple, options: dict) -> Any:
    name = function.__name__
    if name in REDUCTIONS and args:
        guard_reduction(plain(args[0]), None if name in ("size", "shape") else options.get("axis"))
    if name in PRODUCTS:
        guard_product([plain(arg) for arg in args if not isinstance(arg, str)])
    if name == "norm":
        return _norm(*args, **options)
    if name == "where" and len(args) == 3 and any(isinstance(each, Term) for each in plain(args[0]).flat):
        return wrapped(_lifted(conditions.where, 3)(*map(plain, args)))
    if name == "take" and len(args) == 2 and isinstance(args[1], Column) and not options:
        return plain(args[0]).view(Terms)[args[1]]
    # NumPy's own code does the rest, on arrays of objects.
    return wrapped(function._implementation(*_as_arrays(args), **options))  # type: ignore[attr-defined]


def _as_arrays(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_as_arrays, value))
    return plain(value).view(Terms) if isinstance(value, Term | Row) else value


def _apply(ufunc: np.ufunc, method: str, inputs: list[np.ndarray], options: dict[str, Any]) -> Any:
    name = ufunc.__name__
    options.pop("dtype", None)
    if name in PRODUCTS:
        guard_product(inputs)
        return wrapped(ufunc(*inputs, **options))
    if name not in UFUNCS:
        raise InputError(
            f"The function {name} is not supported. Write it with exp, log, tanh, erf and the like."
        )
    if method in ("reduce", "accumulate"):
        guard_reduction(inputs[0], options.get("axis", 0))
        if inputs[0].size == 0 or options.get("axis", 0) is None:
            if name in ("add", "multiply"):
                return wrapped(ufunc.reduce(inputs[0], **options))
            inputs, options = [inputs[0].ravel()], options | {"axis": 0}
    elif method == "__call__":
        limits.enforce_operations(np.broadcast(*inputs).size)
    return wrapped(getattr(_lifted(UFUNCS[name], ufunc.nin), method)(*inputs, **options))


def log_density(name: str, *arguments: Any) -> Any:
    """A distribution of the formula language, for a loss that is a Python function.

    Parameters:
        name: Such as "normal", "poisson_log" or "weibull_lccdf".
        arguments: The variate, and then Stan's arguments. Arrays are taken entry by entry.

    Returns:
        The log density as a term of the loss, or as numbers if all the arguments are.

    >>> round(pf.log_density("normal", 1, 0, 1), 4)
    -1.4189
    """
    if not isinstance(name, str) or name not in DISTRIBUTIONS:
        raise unknown_function(str(name))
    if not arguments:
        raise InputError(f"Give the arguments of {DISTRIBUTIONS[name].call} after its name.")
    inputs = [plain(each) for each in arguments]
    limits.enforce_operations(np.broadcast(*inputs).size)
    terms = _lifted(partial(build, name), len(inputs))(*inputs)
    if any(isinstance(entry, Term) for each in inputs for entry in each.flat):
        return wrapped(terms)
    values = np.vectorize(lambda term: term.node.value, otypes=[float])(plain(terms))
    return values if values.ndim else float(values)


def _lifted(function: Callable[..., Node], arguments: int) -> np.ufunc:
    return np.frompyfunc(lambda *args: Term(function(*map(node_of, args))), arguments, 1)


def _match(ufunc: np.ufunc, column: Any, label: str) -> Term:
    if not isinstance(column, Column):
        raise InputError("Only a column of the data can be compared with text.")
    node = column.columns.matches(column.name, label)
    return Term(node if ufunc is np.equal else conditions.negation(node))


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    terms = plain(x).view(Terms)
    if ord not in (None, "fro") and terms.ndim > 1 and not isinstance(axis, int):
        raise InputError("Of the matrix norms only Frobenius's is supported. Write it out with np.sum.")
    if ord == math.inf:
        return np.max(abs(terms), axis=axis, keepdims=keepdims)
    order = 2 if ord in (None, "fro") else ord
    return np.sum(abs(terms) ** order, axis=axis, keepdims=keepdims) ** (1 / order)
