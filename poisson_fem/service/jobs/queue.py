"""The queue: accepted jobs go to the runner in order, and each ends exactly once in the store.

A job is done as soon as its result is stored, and may then still be making the file for its downloads.
If that file is lost, the job is repeated: a request always gives the same outcome.
"""

import json
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from poisson_fem.errors import Error
from poisson_fem.progress import TimeLeft
from poisson_fem.service.http.refusals import BusyError, CrashError, NotFoundError, StateError, StorageError
from poisson_fem.service.jobs.store import Store
from poisson_fem.service.jobs.workers import StoppedError, Watch
from poisson_fem.service.names import RESULT
from poisson_fem.service.shapes import JobSummary, Progress
from poisson_fem.studies.registry import task_named

# Runs the job with this id, and delivers its result and its file.
Runner = Callable[[str, Watch], None]

_SWEEP_SECONDS = 3600.0
_STOP_SECONDS = 5.0


@dataclass
class _Running:
    started: float = field(default_factory=time.time)
    progress: Progress = field(default_factory=lambda: Progress(stage="Starting", fraction=None))
    stop: threading.Event = field(default_factory=threading.Event)
    over: threading.Event = field(default_factory=threading.Event)
    is_done: bool = False
    time_left: TimeLeft = field(default_factory=TimeLeft)

    def report(self, stage: str, fraction: float | None) -> None:
        self.progress = Progress(stage=stage, fraction=fraction, seconds_left=self.time_left(stage, fraction))


class Jobs:
    """`ended` is told of each job that ends, stops working or is deleted, from any thread."""

    def __init__(
        self, store: Store, runner: Runner, workers: int, room: int, ended: Callable[[str], None]
    ) -> None:
        self._store, self._runner, self._room, self._ended = store, runner, room, ended
        self._waiting = deque(store.unfinished())
        self._running: dict[str, _Running] = {}
        self._unmade: dict[str, Error] = {}
        self._changed, self._accepting = threading.Condition(), threading.Lock()
        self._is_closed = False
        self._threads = [threading.Thread(target=self._dispatch, daemon=True) for _ in range(workers)]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        """Jobs that are running stay in the store as they were accepted, for the next start."""
        with self._changed:
            self._is_closed = True
            for running in self._running.values():
                running.stop.set()
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def require_room(self) -> None:
        with self._changed:
            count = len(self._waiting) + sum(not each.is_done for each in self._running.values())
        if count >= self._room + len(self._threads):
            raise BusyError(
                f"The queue is full, with {self._room} jobs waiting. Try again when some have ended."
            )

    def submit(self, task: str, body: bytes, uploads: dict[str, str], lead: str | None = None) -> JobSummary:
        with self._accepting:
            self.require_room()
            job = self._store.add_job(task, body, uploads, lead)
            row = self._store.job(job)
            with self._changed:
                summary = _summary(row, None, len(self._waiting))
                self._waiting.append(job)
                self._changed.notify()
        return summary

    def _summaries(self, rows: Callable[[], list[dict[str, Any]]]) -> list[JobSummary]:
        # The store is read second, so that a job which ends in between is not seen as queued again.
        with self._changed:
            running, places = dict(self._running), {job: place for place, job in enumerate(self._waiting)}
        return [_summary(row, running.get(row["id"]), places.get(row["id"])) for row in rows()]

    def summary(self, job: str) -> JobSummary:
        return self._summaries(lambda: [self._store.job(job)])[0]

    def listed(self, limit: int, before: str | None, search: str) -> list[JobSummary]:
        return self._summaries(lambda: self._store.jobs(limit, before, search))

    def group(self, job: str) -> list[JobSummary]:
        return self._summaries(lambda: self._store.group(job))

    def cancel(self, job: str) -> None:
        if self._store.end(job, "cancelled", self.summary(job).started, None):
            self._drop(job)

    def delete(self, job: str) -> None:
        for each in reversed(self._store.delete_job(job)):  # those that wait first, or they would start
            self._drop(each)

    def is_at_work(self, job: str) -> bool:
        with self._changed:
            return job in self._running or job in self._waiting

    def repeat(self, job: str) -> None:
        """Run a job that is done once more, and first, for its file."""
        with self._changed:
            if not self.is_at_work(job):
                self._waiting.appendleft(job)
                self._changed.notify()

    def why_unmade(self, job: str) -> Error:
        """What kept a job that is done from making its file."""
        return copy(self._unmade.get(job)) or StateError("The job's file is gone. Submit it again.", "id")

    def _drop(self, job: str) -> None:
        with self._changed:
            self._unmade.pop(job, None)
            running = self._running.get(job)
            if job in self._waiting:
                self._waiting.remove(job)
        if running:
            # Until then it holds a place in the queue, and may still write a file.
            running.stop.set()
            running.over.wait(_STOP_SECONDS)
        self._store.tidy(job)
        self._ended(job)

    def _dispatch(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closed, _SWEEP_SECONDS)
                if self._is_closed:
                    return
                job = self._waiting.popleft() if self._waiting else None
                if job:
                    running = self._running[job] = _Running()
            if job:
                self._run(job, running)
                self._store.tidy(job)
                with self._changed:
                    del self._running[job]
                running.over.set()
                self._ended(job)
            self._store.expire_uploads()

    def _run(self, job: str, running: _Running) -> None:
        def deliver(name: str, content: bytes) -> None:
            if name != RESULT:
                return self._store.keep(job, name, content)
            running.is_done = True
            self._store.end(job, "done", running.started, content)
            self._ended(job)

        self._unmade.pop(job, None)
        try:
            self._runner(job, Watch(running.report, running.stop.is_set, deliver))
        except (StoppedError, NotFoundError):
            pass
        except Error as refusal:
            self._fail(job, running, refusal)
        except Exception as fault:
            logging.getLogger(__name__).exception("Job %s could not be run", job)
            cause = f"The server could not run the job ({type(fault).__name__}). Its log has the details."
            self._fail(job, running, CrashError(cause))

    def _fail(self, job: str, running: _Running, refusal: Error) -> None:
        while not running.stop.is_set():
            try:
                if not self._store.end(job, "failed", running.started, refusal):
                    self._unmade[job] = copy(refusal)  # with no traceback, which would hold the file
                return
            except StorageError as full:
                running.report(str(full), None)
                running.stop.wait(1.0)


def _summary(row: dict[str, Any], running: _Running | None, ahead: int | None) -> JobSummary:
    if row["status"] == "done":
        of_solution = ["vtu", "solution"] if task_named(row["task"]).gives_solution else []
        row["downloads"] = ["result", "report", *of_solution]
    elif row["status"] == "queued" and running:
        row |= {"status": "running", "started": running.started, "progress": running.progress}
    elif row["status"] == "queued":
        row["ahead"] = ahead
    return JobSummary(**row | {"remedies": json.loads(row["remedies"] or "null")})
