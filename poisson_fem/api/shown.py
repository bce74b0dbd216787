"""How a lower layer's result comes to print well and plot: a subclass with one method, `describe`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, Self, TypeVar

from poisson_fem import result as results


class Shown(results.Result):
    """Put it first among the bases, so that its repr wins over a dataclass's."""

    @classmethod
    def of(cls, result: Any) -> Self:
        """The same result, with all that it has cached, as an instance of this class."""
        shown = object.__new__(cls)
        vars(shown).update(vars(result))
        return shown


Arguments = ParamSpec("Arguments")
Result = TypeVar("Result", bound=Shown)


def returning(kind: type[Result], function: Callable[Arguments, Any]) -> Callable[Arguments, Result]:
    """`function`, with its signature and docstring, returning a `kind`.

    Bind it to the function's own name in the module of `kind`, which is where pickle will look for it.
    """

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return kind.of(function(*args, **kwargs))

    call.__module__ = kind.__module__
    vars(call)["__signature__"] = inspect.signature(function).replace(return_annotation=kind)
    return call
