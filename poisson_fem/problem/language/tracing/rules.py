"""Which of NumPy's operations can be recorded, and the refusals of those that cannot."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.language import algebra, conditions, stable
from poisson_fem.problem.language.vocabulary import build
from sgld_kernels.expression.functions import FUNCTIONS
from sgld_kernels.expression.graph import Node

UFUNCS: dict[str, Callable[..., Node]] = {name: partial(build, name) for name in FUNCTIONS} | {
    "add": algebra.add,
    "subtract": algebra.subtract,
    "multiply": algebra.multiply,
    "divide": stable.divide,
    "negative": algebra.negate,
    "positive": lambda t: t,
    "conjugate": lambda t: t,
    "reciprocal": lambda t: stable.divide(algebra.ONE, t),
    "float_power": stable.power,
    "huber": partial(build, "huber"),
    "real": lambda t: t,
    "imag": lambda _: algebra.ZERO,
    **dict.fromkeys(("bitwise_and", "logical_and"), conditions.both),
    **dict.fromkeys(("bitwise_or", "logical_or"), conditions.either),
    **dict.fromkeys(("invert", "logical_not"), conditions.negation),
}
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
UFUNCS |= {
    name: partial(conditions.compare, symbol)
    for name, symbol in zip(_COMPARISONS, conditions.COMPARISONS, strict=True)
}
PRODUCTS = {"dot", "vdot", "inner", "matmul", "vecdot", "einsum", "tensordot"}
REDUCTIONS = {"sum", "prod", "mean", "average", "var", "std", "min", "max", "amin", "amax", "median", "norm"}
REDUCTIONS |= {"nansum", "nanmean", "cumsum", "cumprod", "size", "shape", "any", "all"}


def refuse_branch(*_: Any) -> NoReturn:
    raise InputError(
        "It branches on a value, and only one branch could be recorded. Use np.where(condition, a, b) or "
        "np.maximum, and join conditions as in (0 < t) & (t < 1)."
    )


def refuse_float(*_: Any) -> NoReturn:
    raise InputError(
        "It turns a value into a plain number, as math.exp, float() and arrays of floats do. "
        "Use NumPy's functions (np.exp), and build arrays with np.stack."
    )


class _ReductionError(InputError, TypeError):
    """A TypeError too, because `*z` asks for a length and goes on without one only after that kind."""


def refuse_reduction(*_: Any) -> NoReturn:
    raise _ReductionError(
        "It sums, averages, counts or indexes a column of the data, but z is one row, and the rows are "
        "combined for you. Return the term for one row, with x[0] for a single parameter. "
        "Compute any statistic of a column beforehand."
    )


def holds_data(array: np.ndarray) -> bool:
    return any(getattr(entry, "has_column", False) for entry in array.flat)


def guard_reduction(array: np.ndarray, axis: Any) -> None:
    """An axis of length one, or none, is where the rows would be if z held whole columns."""
    lengths = (
        array.shape if axis is None or array.ndim == 0 else np.take(array.shape, np.ravel(axis)).tolist()
    )
    if (not lengths or 1 in lengths) and holds_data(array):
        refuse_reduction()


def guard_product(factors: list[np.ndarray]) -> None:
    if all(factor.size == 1 and holds_data(factor) for factor in factors):
        refuse_reduction()
    inner = max(factors[0].shape[-1:], default=1) or 1
    limits.enforce_operations(math.prod(factor.size for factor in factors[:2]) // inner)
