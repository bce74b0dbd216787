"""Stand-ins for numbers and arrays, which record what NumPy does to them as a graph."""

import inspect
import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from types import FrameType
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import hint, listed, shown
from poisson_fem.problem.data.table import no_column
from poisson_fem.problem.data.variables import Variables
from poisson_fem.problem.language import algebra, conditions, stable, vectors
from poisson_fem.problem.language.vocabulary import build, unknown_function
from sgld_kernels.expression import graph
from sgld_kernels.expression.distributions import DISTRIBUTIONS
from sgld_kernels.expression.functions import FUNCTIONS
from sgld_kernels.expression.graph import Node

_UFUNCS: dict[str, Callable[..., Node]] = {name: partial(build, name) for name in FUNCTIONS} | {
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
_UFUNCS |= {
    name: partial(conditions.compare, symbol)
    for name, symbol in zip(_COMPARISONS, conditions.COMPARISONS, strict=True)
}
_PRODUCTS = {"dot", "vdot", "inner", "matmul", "vecdot", "einsum", "tensordot"}
_REDUCTIONS = {"sum", "prod", "mean", "average", "var", "std", "min", "max", "amin", "amax", "median", "norm"}
_REDUCTIONS |= {"nansum", "nanmean", "cumsum", "cumprod", "size", "shape", "any", "all"}

OTHER_ROW = "\0"


def _refuse_branch(*_: Any) -> NoReturn:
    raise InputError(
        "It branches on a value, and only one branch could be recorded. Use np.where(condition, a, b) or "
        "np.maximum, and join conditions as in (0 < t) & (t < 1)."
    )


def _refuse_float(*_: Any) -> NoReturn:
    raise InputError(
        "It turns a value into a plain number, as math.exp, float() and arrays of floats do. "
        "Use NumPy's functions (np.exp), and build arrays with np.stack."
    )


class _ReductionError(InputError, TypeError):
    """A TypeError too, because `*z` asks for a length and goes on without one only after that kind."""


def _refuse_reduction(*_: Any) -> NoReturn:
    raise _ReductionError(
        "It sums, averages, counts or indexes a column of the data, but z is one row, and the rows are "
        "combined for you. Return the term for one row, with x[0] for a single parameter. "
        "Compute any statistic of a column beforehand."
    )


class _Recording(NDArrayOperatorsMixin):
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc in (np.equal, np.not_equal) and any(isinstance(value, str) for value in inputs):
            return _match(ufunc, *sorted(inputs, key=lambda value: isinstance(value, str)))
        out = options.pop("out", None)
        result = _apply(ufunc, method, [plain(value) for value in inputs], options)
        if out is None or isinstance(out[0], Term | Row):  # `total += term` rebinds, as it does for floats
            return result
        out[0][...] = result
        return out[0]

    def __array_function__(self, function: Callable, types: Any, args: tuple, options: dict) -> Any:
        name = function.__name__
        if name in _REDUCTIONS and args:
            _guard_reduction(plain(args[0]), None if name in ("size", "shape") else options.get("axis"))
        if name in _PRODUCTS:
            _guard_product([plain(arg) for arg in args if not isinstance(arg, str)])
        if name == "norm":
            return _norm(*args, **options)
        if name == "where" and len(args) == 3 and any(isinstance(each, Term) for each in plain(args[0]).flat):
            return _wrapped(_lifted(conditions.where, 3)(*map(plain, args)))
        if name == "take" and len(args) == 2 and isinstance(args[1], Column) and not options:
            return plain(args[0]).view(Terms)[args[1]]
        # NumPy's own code does the rest, on arrays of objects.
        return _wrapped(function._implementation(*_as_arrays(args), **options))  # type: ignore[attr-defined]

    __bool__ = _refuse_branch
    __float__ = __int__ = __index__ = __complex__ = __round__ = _refuse_float


class Term(_Recording):
    """One number."""

    def __init__(self, node: Node) -> None:
        self.node = node

    # From NumPy 2.5, an array of objects asks each one for these.
    real = property(lambda self: self)
    imag = 0.0

    def astype(self, dtype: Any) -> "Term":
        return _as_type(self, dtype)

    def __getattr__(self, name: str) -> Any:
        # On an array of objects, np.exp looks for each element's method exp.
        if name in _UFUNCS and name not in {*_REDUCTIONS, "clip"}:
            return lambda *others: Term(_UFUNCS[name](self.node, *map(node_of, others)))
        if name.startswith("_") or name == "node":
            raise AttributeError(name)
        if name in _REDUCTIONS or name == "dot":
            _guard_reduction(plain(self), None)
        return getattr(plain(self).view(Terms), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        # NumPy uses this array only for a term on its own. Inside a list it keeps the term itself.
        caller: Any = inspect.currentframe().f_back  # type: ignore[union-attr]
        is_hidden = dtype is None and self.has_column and caller.f_code is not np.full.__code__
        return np.fromiter([Hidden(caller) if is_hidden else self], dtype=object).reshape(())

    @property
    def has_column(self) -> bool:
        return self.node.has_column

    def _as_sequence(self, *_: Any) -> NoReturn:
        if self.has_column:
            _refuse_reduction()
        raise InputError(
            "It indexes or loops over a single number. Only x, and arrays made from it, have entries."
        )

    __len__ = __iter__ = __getitem__ = _as_sequence


class Column(Term):
    """A column of the row, which may yet turn out to hold numbers or groups."""

    has_column = True

    def __init__(self, name: str, columns: Variables) -> None:
        self.name, self.columns = name, columns

    @property
    def node(self) -> Node:  # type: ignore[override]
        return self.columns.number(self.name)


class HiddenColumn(BaseException):
    """A column went through np.asarray, whose plain array would be summed or averaged without a trace."""


class Hidden(Term):
    """What np.asarray is given in place of a column. `escaped` has those that the function got to see."""

    escaped = ContextVar[set[object]]("escaped")

    def __init__(self, caller: FrameType) -> None:
        self._made, self._marks = (caller, caller.f_lasti), self.escaped.get(set())
        self._mark = object()
        self._marks.add(self._mark)

    def __del__(self) -> None:
        # One for an entry of a list ends within the call that made it, while the caller stands still.
        caller, instruction = self._made
        if caller.f_lasti == instruction:
            self._marks.discard(self._mark)

    @property
    def node(self) -> NoReturn:  # type: ignore[override]
        raise HiddenColumn


class Terms(_Recording, np.ndarray):  # type: ignore[misc]
    """An array of numbers."""

    def __iter__(self) -> Iterator[Any]:
        if self.size == 1 and not isinstance(self.flat[0], Column) and _holds_data(self):
            _refuse_reduction()
        return (self[place] for place in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        if not any(isinstance(each, Term | Row) for each in keys):
            return super().__getitem__(key)
        value: Any = np.frompyfunc(node_of, 1, 1)(plain(self))
        for axis, each in reversed(list(enumerate(keys))):
            if isinstance(each, Column):
                value = vectors.picked(value, axis, each.columns.groups(each.name, self.shape[axis]))
            elif isinstance(each, int | np.integer | slice):
                value = value[*[slice(None)] * axis, each]
            else:
                raise InputError(
                    "An index is a whole number, a slice, or a column of groups as it stands. That column "
                    "needs no shift: it may count from 0 or from 1, or hold any labels."
                )
        return terms_of(value)

    def astype(self, dtype: Any, *_: Any, **__: Any) -> Any:
        return _as_type(self, dtype)

    def dot(self, other: Any) -> Any:  # type: ignore[override]
        return np.dot(self, other)

    def clip(self, min: Any = None, max: Any = None, **_: Any) -> Any:  # type: ignore[override]
        raised = self if min is None else np.maximum(self, min)
        return raised if max is None else np.minimum(raised, max)


class Parameters(Terms):
    """x: all the entries in order, and each declared parameter by name, as x["theta"] or x.theta."""

    _declared: Mapping[str, vectors.Array] = {}

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return self.view(Terms)[key]
        if key not in self._declared:
            known = list(self._declared)
            raise InputError(f"x has no parameter {shown(key)}.{hint(key, known)} It has {listed(known)}.")
        return terms_of(self._declared[key])

    def __getattr__(self, name: str) -> Any:
        return self[name] if name in self._declared else object.__getattribute__(self, name)


def terms_of(value: vectors.Value) -> Any:
    return _wrapped(np.frompyfunc(Term, 1, 1)(np.asarray(value)))


class Row(_Recording):
    """One row of the data: z["y"], z.y, z[0], z[1:], z[["a", "b"]], a matrix z.X, or all of z as a vector."""

    def __init__(self, columns: Variables) -> None:
        self._columns, self._names = columns, columns.names

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key in self._names:
                return Column(key, self._columns)
            if (names := self._columns.matrix(key)) is None:
                raise no_column(key, list(self._names))
            return _wrapped(np.frompyfunc(self.__getitem__, 1, 1)(names))
        if isinstance(key, list | tuple) and all(isinstance(name, str) for name in key):
            return plain([self[name] for name in key]).view(Terms)
        if isinstance(key, tuple) and len(key) > 1 and key[0] is not Ellipsis:
            _refuse_reduction()
        return _wrapped(plain(self)[key])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name not in vars(self).get("_names", ()):
            raise AttributeError(name)
        if name in self._names or not hasattr(np.ndarray, name):
            return self[name]
        if name in ("size", "shape"):
            _refuse_reduction()
        return getattr(self[:], name)

    def __iter__(self) -> Iterator[Term]:
        if len(self._names) == 1:  # a loop over z would be meant to run over its rows
            _refuse_reduction()
        return iter(plain(self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if dtype is None and len(self._names) == 1:
            raise HiddenColumn
        return np.fromiter((Column(name, self._columns) for name in self._names), dtype=object)

    __len__ = _refuse_reduction


class Rows(Row):
    """A row, and below it `others` that are marked as OTHER_ROW. They show what mixes the rows."""

    def __init__(self, columns: Variables, others: int) -> None:
        super().__init__(columns)
        self._others = others

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(own := super().__getitem__(key), Term):
            raise HiddenColumn
        return plain([own, *[Term(graph.column(OTHER_ROW))] * self._others]).view(Terms)


def node_of(value: Any) -> Node:
    if isinstance(value, Term):
        return value.node
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return node_of(value.item())
    if not isinstance(value, numbers.Real | np.bool_):
        raise InputError(f"It gives {shown(value)} where a real number is needed. Return one number.")
    return algebra.number(value.item() if isinstance(value, np.generic) else value)  # type: ignore[arg-type]


def plain(value: Any) -> np.ndarray:
    """An ordinary array of terms and numbers."""
    return np.asarray(value, dtype=object)


def _as_arrays(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_as_arrays, value))
    return plain(value).view(Terms) if isinstance(value, Term | Row) else value


def _wrapped(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == object:
        is_term = value.ndim == 0 and isinstance(value.item(), Term)
        return value.item() if is_term else value.view(Terms)
    return value


def _apply(ufunc: np.ufunc, method: str, inputs: list[np.ndarray], options: dict[str, Any]) -> Any:
    name = ufunc.__name__
    options.pop("dtype", None)
    if name in _PRODUCTS:
        _guard_product(inputs)
        return _wrapped(ufunc(*inputs, **options))
    if name not in _UFUNCS:
        raise InputError(
            f"The function {name} is not supported. Write it with exp, log, tanh, erf and the like."
        )
    if method in ("reduce", "accumulate"):
        _guard_reduction(inputs[0], options.get("axis", 0))
        if inputs[0].size == 0 or options.get("axis", 0) is None:
            if name in ("add", "multiply"):
                return _wrapped(ufunc.reduce(inputs[0], **options))
            inputs, options = [inputs[0].ravel()], options | {"axis": 0}
    elif method == "__call__":
        limits.enforce_operations(np.broadcast(*inputs).size)
    return _wrapped(getattr(_lifted(_UFUNCS[name], ufunc.nin), method)(*inputs, **options))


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
        return _wrapped(terms)
    values = np.vectorize(lambda term: term.node.value, otypes=[float])(plain(terms))
    return values if values.ndim else float(values)


def _lifted(function: Callable[..., Node], arguments: int) -> np.ufunc:
    return np.frompyfunc(lambda *args: Term(function(*map(node_of, args))), arguments, 1)


def _match(ufunc: np.ufunc, column: Any, label: str) -> Term:
    if not isinstance(column, Column):
        raise InputError("Only a column of the data can be compared with text.")
    node = column.columns.matches(column.name, label)
    return Term(node if ufunc is np.equal else conditions.negation(node))


def _as_type(value: Any, dtype: Any) -> Any:
    """All numbers are doubles already. Whole numbers are taken only where nothing would be cut off."""
    is_whole = all(conditions.is_condition(node_of(each)) for each in plain(value).flat)
    if np.dtype(dtype).kind not in "fO" and not is_whole:
        raise InputError("It rounds a value. Leave astype out: a column of groups is an index as it stands.")
    return value.copy() if isinstance(value, Terms) else value


def _holds_data(array: np.ndarray) -> bool:
    return any(isinstance(entry, Term) and entry.has_column for entry in array.flat)


def _guard_reduction(array: np.ndarray, axis: Any) -> None:
    """An axis of length one, or none, is where the rows would be if z held whole columns."""
    lengths = (
        array.shape if axis is None or array.ndim == 0 else np.take(array.shape, np.ravel(axis)).tolist()
    )
    if (not lengths or 1 in lengths) and _holds_data(array):
        _refuse_reduction()


def _guard_product(factors: list[np.ndarray]) -> None:
    if all(factor.size == 1 and _holds_data(factor) for factor in factors):
        _refuse_reduction()
    inner = max(factors[0].shape[-1:], default=1) or 1
    limits.enforce_operations(math.prod(factor.size for factor in factors[:2]) // inner)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    terms = plain(x).view(Terms)
    if ord not in (None, "fro") and terms.ndim > 1 and not isinstance(axis, int):
        raise InputError("Of the matrix norms only Frobenius's is supported. Write it out with np.sum.")
    if ord == math.inf:
        return np.max(abs(terms), axis=axis, keepdims=keepdims)
    order = 2 if ord in (None, "fro") else ord
    return np.sum(abs(terms) ** order, axis=axis, keepdims=keepdims) ** (1 / order)
