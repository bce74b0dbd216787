"""One BLAS thread, as a context or a decorator.

NumPy and SciPy each bring a pool whose idle threads spin, so alternating between them on small matrices is
several times slower than one thread. BLAS also rounds differently on different numbers of threads.
"""

import threading
from contextlib import ContextDecorator
from functools import cache

from threadpoolctl import ThreadpoolController


class _OneThread(ContextDecorator):
    """The limit lasts while any caller, on any thread, is inside."""

    def __init__(self) -> None:
        self._lock, self._callers = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if self._callers == 0:
                self._limit = _pools().limit(limits=1, user_api="blas")
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if self._callers == 0:
                self._limit.restore_original_limits()


@cache
def _pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (it brings a BLAS of its own)

    return ThreadpoolController()


one_blas_thread = _OneThread()
