"""The process that imports and warms the numerics once, and forks a worker for each socket it is sent.

A fork takes milliseconds, so a worker is simply killed when its job is cancelled or passes a limit.
"""

import gc
import os
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from poisson_fem import progress
from poisson_fem.errors import LimitError
from poisson_fem.service.http.refusals import CrashError

_REPORT_SECONDS = 0.1


def main(descriptor: int, folder: str) -> None:
    control = socket.socket(fileno=descriptor)
    # Workers then know the store only by relative paths, so no message can tell where it is.
    os.chdir(folder)
    os.umask(0o077)
    gc.disable()
    from poisson_fem.service.jobs import work

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    # The first worker checks requests. That needs no compiled code, which takes long on a first start.
    if _fork(control):
        try:
            work.warm_up()
        except Exception:
            traceback.print_exc()
        gc.collect()
        with suppress(OSError):
            control.send(b"w")
            while _fork(control):
                pass


def _fork(control: socket.socket) -> bool:
    _, descriptors, _, _ = socket.recv_fds(control, 1, 1)
    gc.freeze()
    for descriptor in descriptors:
        if os.fork() == 0:
            control.close()
            _serve(Connection(descriptor))
        os.close(descriptor)
    return bool(descriptors)


def _serve(server: Connection) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        gc.set_threshold(50_000)
        gc.enable()
        server.send(os.getpid())
        tempfile.tempdir, niceness = server.recv()
        os.nice(niceness)
        import numba

        sending, cores = threading.Lock(), numba.config.NUMBA_NUM_THREADS

        def share(busy: int) -> None:
            numba.config.NUMBA_NUM_THREADS = max(cores // busy, 1)

        def send(*message: Any) -> None:
            with sending:
                # During a call the server sends nothing but the number of busy workers.
                while server.poll():
                    share(server.recv())
                server.send(message)

        while True:
            if isinstance(call := server.recv(), int):
                share(call)
                continue
            with progress.listening(_reporter(send)):
                send(*_answer(call, send))
    except (EOFError, OSError):
        pass  # the server has gone
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _reporter(send: Callable[..., None]) -> progress.Listener:
    last, due = "", 0.0

    def report(stage: str, fraction: float | None) -> None:
        nonlocal last, due
        if stage != last or time.monotonic() > due:
            last, due = stage, time.monotonic() + _REPORT_SECONDS
            send(
                "progress", (stage, float(fraction) if fraction is not None and 0 <= fraction <= 1 else None)
            )

    return report


def _answer(call: tuple, send: Callable[..., None]) -> tuple[str, Any]:
    """A call that yields has each part sent at once, and has no value."""
    from poisson_fem.service.jobs import work

    name, *arguments = call
    try:
        value = getattr(work, name)(*arguments)
        if not isinstance(value, Iterator):
            return "value", value
        for part in value:
            send("part", part)
        return "value", None
    except MemoryError:
        return "refusal", LimitError("The machine ran out of memory. Ask for less, or run fewer workers.")
    except Exception as error:
        if refusal := work.for_clients(error):
            return "refusal", refusal
        traceback.print_exc()
        return "refusal", CrashError(
            f"poisson-fem met a fault of its own ({type(error).__name__}). "
            "The server's log has the details: please report them."
        )


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
