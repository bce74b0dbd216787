import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from poisson_fem.execution.executors import run_all
from sgld_kernels.threads import map_threaded, thread_count


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)


def threads_of(_):
    return thread_count()


def test_pieces_run_at_once_each_on_one_thread_with_the_callers_handling_of_overflow():
    barrier = threading.Barrier(3, timeout=60)

    def work(piece):
        barrier.wait()
        return piece, thread_count(), np.geterr()["over"]

    with np.errstate(over="ignore"):
        assert map_threaded(work, range(6)) == [(piece, 1, "ignore") for piece in range(6)]
    assert thread_count() == 3


def test_the_first_pieces_failure_is_raised_though_it_is_the_later():
    has_failed = threading.Event()

    def work(piece):
        if piece == 0:
            has_failed.wait(60)
        has_failed.set()
        raise ValueError(f"piece {piece}")

    with pytest.raises(ValueError, match="piece 0"):
        map_threaded(work, range(9))


def test_a_job_on_an_executor_has_one_thread():
    with ThreadPoolExecutor(2) as executor:
        assert run_all(threads_of, range(2), executor) == [1, 1]
    assert run_all(threads_of, range(2)) == [3, 3]


def test_pieces_side_by_side_start_no_threads_of_blas():
    """On a busy machine each of their small products would wait for the pool's spinning threads."""

    def blas_threads(_):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2):
        assert map_threaded(blas_threads, range(3)) == [{1}] * 3
        assert 2 in blas_threads(None)
