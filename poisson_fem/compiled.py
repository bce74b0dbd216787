"""Kernels that Numba compiles, and keeps on disk wherever it finds a folder that it can write."""

from collections.abc import Callable
from typing import Any

from numba import njit

unkept: set[Any] = set()
"""The kernels that each process compiles anew, as with a read-only install and no home."""


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Numba's cache holds pickles, so a folder that others share, such as /tmp, is no fallback."""

    def compiled(function: Callable[..., Any]) -> Any:
        dispatcher = njit(nogil=True, **options)(function)
        try:
            dispatcher.enable_caching()
        except RuntimeError:  # "no locator available"
            unkept.add(dispatcher)
        except AttributeError:  # NUMBA_DISABLE_JIT leaves the function as it is
            pass
        return dispatcher

    return compiled
