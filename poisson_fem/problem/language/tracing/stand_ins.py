"""Stand-ins for numbers and arrays, which record what NumPy does to them as a graph."""

import inspect
import numbers
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from types import FrameType
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from poisson_fem.errors import InputError
from poisson_fem.problem.arguments import hint, listed, shown
from poisson_fem.problem.data.table import no_column
from poisson_fem.problem.data.variables import Variables
from poisson_fem.problem.language import algebra, conditions, vectors
from poisson_fem.problem.language.tracing.rules import (
    REDUCTIONS,
    UFUNCS,
    guard_reduction,
    holds_data,
    refuse_branch,
    refuse_float,
    refuse_reduction,
)
from sgld_kernels.expression import graph
from sgld_kernels.expression.graph import Node

OTHER_ROW = "\0"


class _Recording(NDArrayOperatorsMixin):
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        from poisson_fem.problem.language.tracing.dispatch import on_ufunc  # which makes stand-ins

        return on_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Callable, types: Any, args: tuple, options: dict) -> Any:
        from poisson_fem.problem.language.tracing.dispatch import on_function

        return on_function(function, args, options)

    __bool__ = refuse_branch
    __float__ = __int__ = __index__ = __complex__ = __round__ = refuse_float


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
        if name in UFUNCS and name not in {*REDUCTIONS, "clip"}:
            return lambda *others: Term(UFUNCS[name](self.node, *map(node_of, others)))
        if name.startswith("_") or name == "node":
            raise AttributeError(name)
        if name in REDUCTIONS or name == "dot":
            guard_reduction(plain(self), None)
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
            refuse_reduction()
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
        if self.size == 1 and not isinstance(self.flat[0], Column) and holds_data(self):
            refuse_reduction()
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
    return wrapped(np.frompyfunc(Term, 1, 1)(np.asarray(value)))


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
            return wrapped(np.frompyfunc(self.__getitem__, 1, 1)(names))
        if isinstance(key, list | tuple) and all(isinstance(name, str) for name in key):
            return plain([self[name] for name in key]).view(Terms)
        if isinstance(key, tuple) and len(key) > 1 and key[0] is not Ellipsis:
            refuse_reduction()
        return wrapped(plain(self)[key])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name not in vars(self).get("_names", ()):
            raise AttributeError(name)
        if name in self._names or not hasattr(np.ndarray, name):
            return self[name]
        if name in ("size", "shape"):
            refuse_reduction()
        return getattr(self[:], name)

    def __iter__(self) -> Iterator[Term]:
        if len(self._names) == 1:  # a loop over z would be meant to run over its rows
            refuse_reduction()
        return iter(plain(self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if dtype is None and len(self._names) == 1:
            raise HiddenColumn
        return np.fromiter((Column(name, self._columns) for name in self._names), dtype=object)

    __len__ = refuse_reduction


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


def wrapped(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == object:
        is_term = value.ndim == 0 and isinstance(value.item(), Term)
        return value.item() if is_term else value.view(Terms)
    return value


def _as_type(value: Any, dtype: Any) -> Any:
    """All numbers are doubles already. Whole numbers are taken only where nothing would be cut off."""
    is_whole = all(conditions.is_condition(node_of(each)) for each in plain(value).flat)
    if np.dtype(dtype).kind not in "fO" and not is_whole:
        raise InputError("It rounds a value. Leave astype out: a column of groups is an index as it stands.")
    return value.copy() if isinstance(value, Terms) else value
