"""Worker processes, seen from outside: calls of the functions in `work`, under limits of time and memory."""

import os
import select
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sized
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from poisson_fem.errors import Error, LimitError
from poisson_fem.progress import Listener
from poisson_fem.service.http.refusals import CrashError
from poisson_fem.service.settings import ATTEMPTS, Limits

SCRATCH = "scratch"

_TICK = 0.05  # seconds between looks at a worker
_MOST_CALLS = 200
_MOST_GROWTH = 200e6  # bytes
# Workers share the cores, and a process with no pool of threads is safe to fork.
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")


class StoppedError(Exception):
    """The caller no longer wants the answer."""


@dataclass(frozen=True)
class Watch:
    """How a caller follows a call, ends it, and takes the parts that it yields."""

    report: Listener = lambda stage, fraction: None
    is_stopped: Callable[[], bool] = lambda: False
    deliver: Callable[[str, bytes], object] = lambda name, content: None


class ForkServer:
    """The process that forks workers. All of them end when this process does, however it ends.

    They share a process group with a shell that waits on a pipe from us, and kills the group when the pipe
    closes. That holds on Linux and macOS alike, and while a worker is deep in compiled code.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.is_closed = folder, False
        self._lock = threading.Lock()
        self._start()

    def _start(self) -> None:
        self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", "read line; kill -s KILL 0"], stdin=subprocess.PIPE, process_group=0
        )
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "poisson_fem.service.jobs.fork_server",
                    str(theirs.fileno()),
                    self.folder,
                ],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=self._keeper.pid,
                env=os.environ
                | _ONE_THREAD
                | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )

    def _end(self) -> None:
        self._keeper.communicate()
        self._control.close()
        self._process.kill()
        self._process.wait()
        self._keeper.stdin = None

    @property
    def is_warm(self) -> bool:
        with self._lock:
            ready = select.poll()
            ready.register(self._control, select.POLLIN)
            return [events for _, events in ready.poll(0)] == [select.POLLIN]

    def fork(self) -> Connection:
        ours, theirs = socket.socketpair()
        with self._lock, ours, theirs:
            if self.is_closed:
                raise StoppedError
            if self._process.poll() is not None or self._keeper.poll() is not None:
                self._end()
                self._start()
            with suppress(ConnectionError):  # then the worker is found dead
                socket.send_fds(self._control, [b"f"], [theirs.fileno()])
            return Connection(ours.detach())

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
            self._end()


class _Worker:
    def __init__(self, fork_server: ForkServer, niceness: int) -> None:
        self._connection, self._niceness = fork_server.fork(), niceness
        self._folder = fork_server.folder / SCRATCH
        self._process: psutil.Process | None = None
        self._scratch: str | None = None
        self._calls = self._first_size = self._size = 0

    @property
    def is_worn(self) -> bool:
        return self._calls >= _MOST_CALLS or self._size > self._first_size + _MOST_GROWTH

    @property
    def is_dead(self) -> bool:
        """Between calls only the end of its connection can be there to read."""
        return self._process is not None and self._connection.poll()

    def _greet(self, watch: Watch) -> psutil.Process:
        while not self._connection.poll(_TICK):
            if watch.is_stopped():
                raise StoppedError
        self._process = psutil.Process(self._connection.recv())
        self._scratch = os.path.join(self._folder, str(self._process.pid))
        with suppress(OSError):  # on a full disk, work that writes nothing can still be done
            os.mkdir(self._scratch, 0o700)
        self._connection.send((self._scratch, self._niceness))
        return self._process

    def call(self, call: tuple, limits: Limits, watch: Watch, busy: Sized) -> Any:
        """The value, or the refusal as a value. After an exception the worker must be ended.

        At the start and at each report it is told how many are `busy`, and takes its share of the cores.
        """
        process = self._process or self._greet(watch)
        self._connection.send(len(busy))
        self._connection.send(call)
        self._calls += 1
        deadline = time.monotonic() + limits.seconds
        while not watch.is_stopped():
            kind, content = self._connection.recv() if self._connection.poll(_TICK) else ("", [])
            self._size = process.memory_info().rss
            if kind == "progress":
                watch.report(content[0], content[1])
                self._connection.send(len(busy))
            elif kind == "part":
                watch.deliver(content[0], content[1])
            elif kind:
                self._first_size = self._first_size or min(self._size, 2 * int(_MOST_GROWTH))
                return content
            if time.monotonic() > deadline:
                raise _past(f"time limit of {limits.seconds:g} seconds", "--time-limit")
            if self._size > 1e9 * limits.gigabytes:
                raise _past(f"memory limit of {limits.gigabytes:g} GB", "--memory-limit")
        raise StoppedError

    def end(self) -> None:
        self._connection.close()
        if self._process:
            with suppress(psutil.Error):
                self._process.kill()
                self._process.wait(1)
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)


def _past(limit: str, option: str) -> LimitError:
    return LimitError(
        f"The work passed the server's {limit}. Ask for less (a lower order, a larger tol, fewer steps or "
        f"rows), or start the server with a larger {option}."
    )


class Pool:
    """One worker for each call in progress. The one that was used last is used first, for its caches."""

    def __init__(self, fork_server: ForkServer, niceness: int = 0) -> None:
        self._fork_server, self._niceness = fork_server, niceness
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._lock = threading.Lock()

    def prepare(self) -> None:
        """Have a worker ready for the first call."""
        self._idle.append(_Worker(self._fork_server, self._niceness))

    def _take(self) -> _Worker:
        with self._lock:
            while self._idle:
                if not (worker := self._idle.pop()).is_dead:
                    return worker
                worker.end()
        return _Worker(self._fork_server, self._niceness)

    def call(self, call: tuple, limits: Limits, watch: Watch | None = None) -> Any:
        """`call` is the name of a function in `work`, and its arguments."""
        for _ in range(ATTEMPTS):
            worker, is_fit = self._take(), False
            self._busy.add(worker)
            try:
                answer = worker.call(call, limits, watch or Watch(), self._busy)
                is_fit = not worker.is_worn
            except (EOFError, ConnectionError, psutil.Error):  # it died
                continue
            finally:
                self._busy.remove(worker)
                if is_fit:
                    self._idle.append(worker)
                else:
                    worker.end()
            if isinstance(answer, Error):
                raise answer
            return answer
        if self._fork_server.is_closed:
            raise StoppedError
        raise CrashError(
            f"The worker died each of the {ATTEMPTS} times that this was tried, perhaps for lack of memory. "
            "Ask for less, or see the server's log."
        )
