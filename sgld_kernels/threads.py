"""Threads for kernels compiled with `nogil`.

Numba's own `parallel=True` is avoided: its pools are unsafe either across a fork or between callers.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numba

Piece = TypeVar("Piece")
Result = TypeVar("Result")


def thread_count() -> int:
    """NUMBA_NUM_THREADS, which defaults to the cores that this process may use."""
    return int(numba.config.NUMBA_NUM_THREADS)


def map_threaded(work: Callable[[Piece], Result], pieces: Sequence[Piece]) -> list[Result]:
    """`work` of each piece, in the pieces' order."""
    threads = min(thread_count(), len(pieces))
    if threads <= 1:
        return [work(piece) for piece in pieces]
    own = int(len(pieces) == threads)  # with one piece each, the caller takes one and saves a thread's start
    with ThreadPoolExecutor(threads - own) as pool:
        others = pool.map(work, pieces[own:])
        return [*map(work, pieces[:own]), *others]
