"""Threads for kernels compiled with `nogil`, and for NumPy's loops over long arrays.

Numba's own `parallel=True` is avoided: its pools are unsafe either across a fork or between callers.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import numba
import numpy as np

from sgld_kernels.blas import one_blas_thread

Piece = TypeVar("Piece")
Result = TypeVar("Result")

_sharers = ContextVar("sharers", default=1)


def thread_count() -> int:
    """This caller's share of NUMBA_NUM_THREADS, which defaults to the cores that this process may use."""
    return max(int(numba.config.NUMBA_NUM_THREADS) // _sharers.get(), 1)


@contextmanager
def sharing_threads(callers: int) -> Iterator[None]:
    """For work that is one of so many at once."""
    token = _sharers.set(_sharers.get() * callers)
    try:
        yield
    finally:
        _sharers.reset(token)


def map_threaded(work: Callable[[Piece], Result], pieces: Sequence[Piece]) -> list[Result]:
    """`work` of each piece, in the pieces' order. A piece starts no threads of its own, nor does BLAS."""
    threads = min(thread_count(), len(pieces))
    if threads <= 1:
        return [work(piece) for piece in pieces]
    waiting, handling = deque(enumerate(pieces)), np.geterr()
    results: dict[int, Result] = {}
    failures: dict[int, Exception] = {}

    def take_turns() -> None:
        with sharing_threads(thread_count()), np.errstate(**handling):
            while True:
                try:
                    index, piece = waiting.popleft()
                except IndexError:
                    return
                try:
                    results[index] = work(piece)
                except Exception as failure:
                    failures[index] = failure
                    waiting.clear()

    with one_blas_thread, ThreadPoolExecutor(threads - 1) as pool:
        try:
            others = [pool.submit(take_turns) for _ in range(threads - 1)]
            take_turns()
        finally:
            waiting.clear()  # after an interrupt
    for other in others:
        other.result()
    if failures:
        raise failures[min(failures)]
    return [results[index] for index in range(len(pieces))]
