"""Whether a function that failed on our symbols was written for JAX. This does not import JAX."""

import inspect
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_PACKAGES = {"jax", "jaxlib", "numpyro", "flax", "equinox", "distrax"}

POINTER = (
    "It is written in JAX. Give such a model to pf.Problem.from_jax(logprior_fn, loglikelihood_fn, "
    "position=..., data=...)."
)


def is_for_jax(function: Callable, error: BaseException) -> bool:
    """It raised inside JAX, or names a part of it."""
    modules = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)]
    named: list[Any] = [function]
    with suppress(TypeError, ValueError):
        outer = inspect.getclosurevars(function)
        named += [*outer.nonlocals.values(), *outer.globals.values()]
    # An array of JAX's among its constants does not count.
    modules += [each.__name__ for each in named if inspect.ismodule(each)]
    modules += [
        getattr(owner, "__module__", "") for each in named if callable(each) for owner in (each, type(each))
    ]
    return any(str(module).partition(".")[0] in _PACKAGES for module in modules)
