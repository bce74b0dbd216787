"""Timing side by side: contenders take turns on the same cores, and each keeps its best time."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numba
import psutil
from threadpoolctl import threadpool_limits


class Timing(NamedTuple):
    seconds: float
    answer: Any


@contextmanager
def pinned(cores: int) -> Iterator[None]:
    """Hold our threads and BLAS's to that many, and on Linux every thread and child to that many cores."""
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []

    def pin(chosen: list[int]) -> None:
        for thread in psutil.Process().threads() if allowed else ():
            try:
                os.sched_setaffinity(thread.id, chosen)
            except ProcessLookupError:
                continue  # it has just ended

    threads, numba.config.NUMBA_NUM_THREADS = numba.config.NUMBA_NUM_THREADS, cores
    pin(allowed[:cores])
    try:
        with threadpool_limits(cores):
            yield
    finally:
        pin(allowed)
        numba.config.NUMBA_NUM_THREADS = threads


def best_of(
    contenders: Mapping[str, Callable[[], Any]],
    rounds: int = 3,
    cores: int | Mapping[str, int] = 1,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, Timing]:
    """Each contender's best time and its last answer, after one untimed call that lets it compile.

    `cores` is one number for all, or one for each name.
    """
    for contender in contenders.values():
        contender()
    best = {name: Timing(float("inf"), None) for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            with pinned(cores if isinstance(cores, int) else cores[name]):
                start = clock()
                answer = contender()
                best[name] = Timing(min(best[name].seconds, clock() - start), answer)
    return best
