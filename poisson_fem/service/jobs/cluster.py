"""Jobs on a Dask cluster that shares no files with the server.

An upload is sent once for the jobs that share it. A Dask worker runs a job in a worker process of ours, since
a thread can be neither stopped nor held to a limit. Progress comes back as Dask events.
"""

import tempfile
import threading
import time
from collections import deque
from concurrent.futures import CancelledError, Executor, wait
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from poisson_fem.errors import Error
from poisson_fem.execution.executors import connect, other_source, sent_once
from poisson_fem.execution.job_keys import source_version
from poisson_fem.service.http.refusals import CrashError
from poisson_fem.service.jobs.database import storing
from poisson_fem.service.jobs.store import Store
from poisson_fem.service.jobs.workers import SCRATCH, ForkServer, Pool, StoppedError, Watch
from poisson_fem.service.names import CHECKPOINT, RESULT, UPLOADS
from poisson_fem.service.settings import Limits

_TOPIC = "poisson-fem progress"
_HELD_UPLOADS = 4  # the latest, which stay on the cluster for the jobs to come


class Cluster:
    def __init__(self, address: str, store: Store, limits: Limits) -> None:
        self._address, self._store, self._limits = address, store, limits
        self._watches: dict[str, Watch] = {}
        self._lock, self._stack = threading.Lock(), ExitStack()
        self.close = self._stack.close
        self._connect()

    def _connect(self) -> None:
        self._stack.close()
        self._held: deque[Any] = deque(maxlen=_HELD_UPLOADS)
        self._executor: Any = self._stack.enter_context(connect(self._address))
        from distributed import Client

        self._listener = self._stack.enter_context(Client(self._address, set_as_default=False))
        self._listener.subscribe_topic(_TOPIC, self._heard)

    def _heard(self, event: tuple[float, Any]) -> None:
        job, stage, fraction = event[1]
        if watch := self._watches.get(job):
            watch.report(stage, fraction)

    def run(self, job: str, watch: Watch) -> None:
        """A job outlasts the loss of the scheduler: it waits for one to answer again."""
        files = {path: (self._store.folder / path).read_bytes() for path in self._store.uploads_of(job)}
        body = self._store.request(job)
        self._watches[job] = watch
        try:
            while not watch.is_stopped():
                executor = self._executor
                try:
                    return self._attempt(executor, job, body, files, watch)
                except (CancelledError, OSError):
                    watch.report("Waiting for the Dask scheduler", None)
                    self._reconnect(executor)
            raise StoppedError
        finally:
            del self._watches[job]

    def _reconnect(self, lost: Executor) -> None:
        with self._lock:
            if self._executor is lost:
                try:
                    self._connect()
                except (Error, OSError):
                    time.sleep(1.0)

    def _attempt(
        self, executor: Executor, job: str, body: bytes, files: dict[Path, bytes], watch: Watch
    ) -> None:
        from distributed import KilledWorker

        watch.report("Waiting for a Dask worker", None)
        try:
            sent = {path: sent_once(executor, content) for path, content in files.items()}
            self._held.extend(sent.values())
            future = executor.submit(_run_there, job, body, sent, self._limits, source_version())
        except Exception as error:  # a closed client raises a bare Exception
            raise ConnectionError from error
        while not future.done():
            wait([future], 0.1)
            if watch.is_stopped():
                future.cancel()
                raise StoppedError
        try:
            answer = future.result()
        except KilledWorker:
            raise CrashError("Each Dask worker that took this job died. See the cluster's logs.") from None
        if isinstance(answer, Error):
            raise answer
        for name in sorted(answer, key=RESULT.__eq__):  # the result last, as it says that the job is done
            watch.deliver(name, answer[name])


_starting = threading.Lock()


@cache
def _workers_there(parent: str) -> tuple[Path, Pool]:
    folder = Path(tempfile.mkdtemp(dir=parent)).resolve()
    (folder / SCRATCH).mkdir()
    fork_server = ForkServer(folder)
    fork_server.fork().close()  # the first worker would not be warm
    return folder, Pool(fork_server)


def _run_there(job: str, body: bytes, files: dict[Path, bytes], limits: Limits, version: str) -> Any:
    """Runs on a Dask worker. A refusal travels as a value."""
    from distributed import get_worker

    if mismatch := other_source(version):
        return mismatch
    host = get_worker()
    task = host.state.tasks[host.get_current_task()]
    parts: dict[str, bytes] = {}
    watch = Watch(
        lambda stage, fraction: host.log_event(_TOPIC, (job, stage, fraction)),
        lambda: task.state == "cancelled",  # by the server, or by its death
        parts.__setitem__,
    )
    try:
        with storing():
            with _starting:
                folder, pool = _workers_there(host.local_directory)
            with tempfile.TemporaryDirectory(dir=folder / SCRATCH) as unpacked:
                for path, content in files.items():
                    Path(unpacked, path).parent.mkdir(parents=True)
                    Path(unpacked, path).write_bytes(content)
                place = Path(unpacked).relative_to(folder)
                pool.call(("run", body, place / UPLOADS, place / CHECKPOINT), limits, watch)
    except StoppedError:
        return Error("The job was cancelled on the cluster. Submit it again.")
    except Error as refusal:
        if RESULT not in parts:
            return refusal
    return parts
