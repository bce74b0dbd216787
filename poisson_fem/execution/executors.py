"""Independent jobs on any `concurrent.futures` executor, with the same results on all of them."""

import hashlib
import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from poisson_fem import progress
from poisson_fem.errors import Error, InputError, carrying_offers
from poisson_fem.execution.checkpoint import Place, keeping
from poisson_fem.execution.job_keys import job_keys, source_version
from poisson_fem.problem.arguments import positive, shown
from sgld_kernels.blas import one_blas_thread
from sgld_kernels.threads import sharing_threads, thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")

IN_FLIGHT = 256


def run_all(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    executor: Executor | None = None,
    checkpoint: Place = None,
    *,
    stage: str = "solving",
) -> list[Result]:
    """`function` of each item, in order. With no executor the jobs run here, one after another.

    `function` is defined at the top of a module, or is a `partial` of one that is. It returns numbers, text,
    arrays, and containers or this package's dataclasses of them. If jobs are refused, the first one's refusal
    is raised. For `checkpoint`, see `keeping`.
    """
    checked_executor(executor)
    items = list(items)
    results: dict[int, Result] = {}
    outside = copy_context()

    with keeping(checkpoint) as store:
        keys = job_keys(function, items) if store else []
        for index, key in enumerate(keys):
            if store and key and (found := store.find(key)):
                results[index] = found[0]

        def pulse(_: str = "", part: float | None = None) -> None:
            if store:
                store.write_if_due()
            # A job's own stages each start again from zero, so they are shown only if it is the only one.
            outside.run(progress.report, stage, len(results) / len(items) if len(items) > 1 else part)

        def finished(index: int, result: Result) -> None:
            results[index] = result
            if store and (key := keys[index]):
                store.add(key, result)
            pulse()

        pulse()
        jobs = [(index, item) for index, item in enumerate(items) if index not in results]
        if executor is None:
            with progress.listening(pulse), one_blas_thread:
                for index, item in jobs:
                    finished(index, function(item))
        elif jobs:
            _run_on(executor, function, jobs, finished, pulse)
    return [results[index] for index in range(len(items))]


Run = Callable[..., list[Any]]


@contextmanager
def running(executor: Executor | None, checkpoint: Place) -> Iterator[Run]:
    """Gives run(function, items, stage=...), which is `run_all` with one checkpoint for a whole study."""
    with keeping(checkpoint) as store:
        yield partial(run_all, executor=executor, checkpoint=store)


def checked_executor(executor: Any) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise InputError(
            f"executor must be a concurrent.futures.Executor, not {shown(executor)}. "
            "For a Dask client, give client.get_executor().",
            "executor",
        )


def _run_on(
    executor: Executor,
    function: Callable[[Any], Any],
    jobs: list[tuple[int, Any]],
    finished: Callable[[int, Any], None],
    pulse: Callable[[], None],
) -> None:
    waiting = jobs[::-1]
    active: dict[Future, int] = {}
    refusals: dict[int, Error] = {}
    job = _packed(executor, carrying_offers(function))
    try:
        # After a refusal only the earlier jobs matter, since one of them may be refused too.
        while waiting or any(not refusals or index < min(refusals) for index in active.values()):
            while waiting and len(active) < IN_FLIGHT:
                index, item = waiting.pop()
                active[_submit(executor, job, item)] = index
            wait(active, timeout=0.25, return_when=FIRST_COMPLETED)
            for future in [future for future in active if future.done()]:
                index, outcome = active.pop(future), _outcome(future)
                if isinstance(outcome, Error):
                    refusals[index] = outcome
                    waiting.clear()
                else:
                    finished(index, outcome)
            pulse()
    finally:
        for future in active:
            future.cancel()
    if refusals:
        raise refusals[min(refusals)]


def sent_once(executor: Any, content: bytes) -> Any:
    """Stands for `content` among a job's arguments on Dask, whose workers then fetch it once.

    It is a task and not scattered, so that it outlives a worker. While it is held, it is not sent again.
    """
    return executor._client.submit(bytes, content, key=f"shared-{hashlib.sha256(content).hexdigest()}")


def _is_of_dask(thing: object) -> bool:
    """By its module, since Dask may not be installed."""
    return type(thing).__module__.startswith("distributed")


def _packed(executor: Executor, function: Callable[[Any], Any]) -> Any:
    """A study's function holds the problem with its table."""
    if not _is_of_dask(executor):
        return function
    from distributed.protocol.pickle import dumps

    return sent_once(executor, dumps(function))


def _submit(executor: Executor, job: Any, item: Any) -> Future:
    try:
        return executor.submit(_attempt, job, source_version(), item)
    except RuntimeError as error:
        raise Error(f"The executor takes no more jobs ({error}). Start a new one.", "executor") from error


def _outcome(future: Future) -> Any:
    try:
        return future.result()
    except Exception as error:
        if isinstance(error, BrokenExecutor | CancelledError) or _is_of_dask(error):
            return Error(
                f"A job was lost with its worker or its scheduler ({type(error).__name__}), perhaps for "
                "lack of memory. Run the study again: it resumes from the jobs that finished.",
                "executor",
            )
        raise


def other_source(version: str) -> Error | None:
    """A worker's refusal of work from a process whose `source_version` is not its own."""
    if version == source_version():
        return None
    return Error(
        f"A worker has poisson-fem {source_version()}, and the job is from {version}. Install the same "
        "commit on both, and start the worker again.",
        "executor",
    )


def _attempt(job: Any, version: str, item: Any) -> Any:
    """Runs on the worker. A refusal travels as a value, so that no executor wraps or logs it."""
    if mismatch := other_source(version):
        return mismatch
    function = pickle.loads(job) if isinstance(job, bytes) else job
    try:
        # The executor fills the cores.
        with one_blas_thread, sharing_threads(thread_count()):
            return function(item)
    except Error as refusal:
        return refusal


@contextmanager
def connect(address: str | None, timeout: float = 10.0) -> Iterator[Executor | None]:
    """The executor of the Dask scheduler at `address`, such as tcp://host:8786. With no address, None."""
    if address is None:
        yield None
        return
    if not isinstance(address, str) or not address.strip():
        raise InputError(
            f"scheduler must be an address like tcp://host:8786, not {shown(address)}.", "scheduler"
        )
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "A scheduler needs Dask. Install it with: pip install distributed", "scheduler"
        ) from None
    try:
        client = Client(address, timeout=positive(timeout, "timeout"), set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(
            f"No Dask scheduler answers at {shown(address)} ({error}). Start one with `dask scheduler`, "
            "and give the address that it prints.",
            "scheduler",
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=timeout)
        except TimeoutError:
            raise InputError(
                f"The scheduler at {shown(address)} has no workers. Start some with `dask worker ADDRESS`.",
                "scheduler",
            ) from None
        yield client.get_executor(pure=False)
