"""Cancelling, busy and dying workers, and a full disk, on the shared server."""

import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.service.cases import GAUSSIAN, brief, endless, refusal, solved
from tests.service.live import eventually

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="limits another process")


@contextmanager
def full_disk(processes):
    """Those that `processes()` lists cannot write to any file."""
    before = psutil.Process().rlimit(psutil.RLIMIT_FSIZE)

    def limit(size):
        for process in processes():
            with suppress(psutil.NoSuchProcess):
                process.rlimit(psutil.RLIMIT_FSIZE, (size, before[1]))

    limit(0)
    try:
        yield
    finally:
        limit(before[0])


def itself(server):
    return lambda: [psutil.Process(server.process.pid)]


def test_other_calls_are_answered_while_every_worker_is_busy(server):
    done = solved(server)
    busy, waiting = [endless(server), endless(server)], server.submit("check", GAUSSIAN)
    assert server.evaluate(done, eta=0.1).json()["density"]["stability_limit"] == pytest.approx(2)
    assert server.download(done, "vtu").startswith(b"<?xml")
    assert (server.job(waiting)["status"], server.job(waiting)["ahead"]) == ("queued", 0)
    for job in waiting, *busy:
        assert server.cancel(job)["status"] == "cancelled"
    solved(server)
    assert server.job(waiting)["started"] is None


def test_a_job_whose_worker_is_killed_once_finishes(server):
    job = brief(server)
    server.kill_workers()
    assert server.finished(job)["result"]["mean"]["x**2"] == pytest.approx(0.5 / 0.95, rel=2e-3)


def test_a_job_whose_workers_keep_dying_fails_alone(server):
    job = endless(server)
    assert "3 times" in eventually(lambda: server.kill_workers() or server.job(job, wait=0.2)["error"])
    solved(server)


@pytest.mark.parametrize(("task", "name"), [("solve", "solution"), ("check", "report")])
def test_a_lost_file_is_made_again(server, task, name):
    job = server.finished(server.submit(task, GAUSSIAN))
    content = server.download(job["id"], name)
    (path,) = (server.store / "jobs" / job["id"]).glob(f"{name}.*")
    path.unlink()
    assert server.download(job["id"], name) == content
    assert server.job(job["id"]) == job


@on_linux
def test_a_full_disk_refuses_what_must_be_written_and_passes(server):
    job = solved(server)
    server.download(job, "solution")
    (server.store / "jobs" / job / "solution.pfem").unlink()
    with full_disk(itself(server)):
        assert refusal(server.post("solve", GAUSSIAN))[0] == 507
        assert refusal(server.client.post("/v1/uploads", content="z\n1\n"))[0] == 507
        assert refusal(server.client.get(f"/v1/jobs/{job}/solution"))[0] == 507
        assert server.job(job)["status"] == "done"
    assert server.download(job, "solution").startswith(b"PK")
    solved(server)


@on_linux
def test_a_disk_that_fills_during_a_job_fails_that_job(server):
    job = brief(server)
    with full_disk(itself(server)):
        eventually(lambda: "cannot be written" in server.job(job)["progress"]["stage"])
    assert server.finished(job)["kind"] == "StorageError"
    solved(server)


@on_linux
def test_a_worker_that_cannot_write_says_so_and_spares_a_quick_result(server):
    solved(server)
    with full_disk(server.family):
        study = server.finished(server.submit("mesh-study", GAUSSIAN, order=1, meshes=3))
        job = solved(server)
        assert refusal(server.client.get(f"/v1/jobs/{job}/solution"))[0] == 507
    assert study["kind"] == "StorageError" and study["id"] not in study["error"]
    assert server.download(job, "solution").startswith(b"PK")
