"""The parts of a running service. Each kind of work has workers of its own, so long jobs delay no other."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio

from poisson_fem.service.http.refusals import BusyError, StateError
from poisson_fem.service.jobs.queue import Jobs
from poisson_fem.service.jobs.store import Store
from poisson_fem.service.jobs.workers import ForkServer, Pool, StoppedError, Watch
from poisson_fem.service.names import CHECKPOINT, JOBS, UPLOADS
from poisson_fem.service.settings import FILE_SECONDS, LANE_SECONDS, WAITING_CALLS, Limits, Settings

_WIDTH = 2  # workers in a lane
_NICENESS = 3  # of jobs, so that the system runs the server and the lanes first


class Lane:
    """Work that a client waits for."""

    def __init__(self, pool: Pool, limits: Limits) -> None:
        self._pool, self._limits = pool, limits
        self._limiter = anyio.CapacityLimiter(_WIDTH)

    async def __call__(self, *call: Any) -> Any:
        if self._limiter.statistics().tasks_waiting >= WAITING_CALLS:
            raise BusyError("Too many requests are waiting for a worker. Try again in a moment.")
        try:
            return await anyio.to_thread.run_sync(self._pool.call, call, self._limits, limiter=self._limiter)
        except StoppedError:
            raise BusyError("The server is stopping. Try again when it is back.") from None


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings, limits = settings, settings.limits
        self._waiters: dict[Callable[[], object], str] = {}
        with ExitStack() as stack:
            self.store = stack.enter_context(closing(Store(settings.store)))
            self.fork_server = stack.enter_context(closing(ForkServer(self.store.folder)))
            checkers, self._workers = Pool(self.fork_server), Pool(self.fork_server, _NICENESS)
            checkers.prepare()
            self._workers.prepare()
            # A time limit that is meant to keep jobs short must not stop them being checked or seen.
            patient = replace(limits, seconds=max(limits.seconds, LANE_SECONDS))
            self.check = Lane(checkers, patient)
            self.evaluate, self.render = (
                Lane(Pool(self.fork_server), patient),
                Lane(Pool(self.fork_server), patient),
            )
            runner = self._run_here
            if settings.scheduler is not None:
                from poisson_fem.service.jobs.cluster import Cluster

                runner = stack.enter_context(closing(Cluster(settings.scheduler, self.store, limits))).run
            jobs = Jobs(self.store, runner, settings.workers, settings.queue, self._ended)
            self.jobs = stack.enter_context(closing(jobs))
            self.close = stack.pop_all().close

    def _run_here(self, job: str, watch: Watch) -> None:
        call = "run", self.store.request(job), UPLOADS, JOBS / job / CHECKPOINT
        self._workers.call(call, self.settings.limits, watch)

    def _ended(self, job: str) -> None:
        for wake, awaited in self._waiters.copy().items():
            if awaited == job:
                wake()

    @contextmanager
    def ending(self, job: str) -> Iterator[asyncio.Event]:
        """An event that is set if the job ends during the block."""
        event, loop = asyncio.Event(), asyncio.get_running_loop()

        def wake() -> None:
            loop.call_soon_threadsafe(event.set)

        self._waiters[wake] = job
        try:
            yield event
        finally:
            del self._waiters[wake]

    async def file(self, job: str, name: str) -> Path:
        """The place in the store of the file of a job that is done, once the job has made it."""
        place, is_repeated = JOBS / job / name, False
        with anyio.move_on_after(FILE_SECONDS):
            while True:
                with self.ending(job) as ended:
                    is_at_work = self.jobs.is_at_work(job)
                    if (self.store.folder / place).exists():
                        return place
                    if not is_at_work:
                        if is_repeated:
                            raise self.jobs.why_unmade(job)
                        self.jobs.repeat(job)
                        is_repeated = True
                    await ended.wait()
        raise StateError(f"The job's {name} is still being made. Ask again in a while.", "id")
