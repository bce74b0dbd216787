import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from poisson_fem.errors import InputError
from poisson_fem.service.server import _listener
from poisson_fem.service.store import Store
from tests.service.live import eventually, serving
from tests.service.test_server import EXACT, GAUSSIAN, running


def test_other_addresses_need_a_token(monkeypatch):
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it would have listened"))
    with pytest.raises(InputError, match="needs a token"):
        _listener("0.0.0.0", 0, None)


def test_a_store_is_private_has_one_server_and_is_not_newer(tmp_path):
    with closing(Store(tmp_path)), pytest.raises(InputError, match="another server"):
        Store(tmp_path)
    assert not any(path.stat().st_mode & 0o077 for path in tmp_path.iterdir())
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="newer"):
        Store(tmp_path)


def test_a_job_whose_workers_keep_dying_fails_alone(server):
    job = running(server)

    def kill_workers():
        for worker in server.family():
            with suppress(psutil.Error):
                if worker.ppid() != server.process.pid:
                    worker.kill()
        return server.job(job, wait=0.3)["error"]

    assert "3 times" in eventually(kill_workers, 30)
    assert server.result("solve", GAUSSIAN)["coefficients"]["x**2"] == EXACT


def test_jobs_on_dask_carry_their_uploads_and_can_be_cancelled(tmp_path):
    from distributed import LocalCluster

    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "processes": False}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, local_directory=str(tmp_path), **local) as cluster,
        serving(tmp_path / "store", "--scheduler", cluster.scheduler_address) as server,
    ):
        endless = running(server)
        eventually(lambda: "Dask" not in server.job(endless)["progress"]["stage"])
        server.client.post(f"/v1/jobs/{endless}/cancel")
        upload = server.client.post("/v1/uploads", content="z\n-1\n1\n").json()["id"]
        problem = GAUSSIAN | {"loss": "(x - z)**2/2", "data": {"upload": upload}}
        assert server.result("solve", problem)["coefficients"]["x**2"] == EXACT


def test_a_version_1_store_opens_and_its_job_meets_the_memory_limit(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as database:
        database.executescript(Path(__file__).with_name("store_v1.sql").read_text())
    with serving(tmp_path, "--memory-limit", 0.01) as server:
        assert server.job("a" * 32)["result"] == {"spectral_gap": 1.0}
        assert "memory limit" in server.finished("b" * 32)["error"]


def test_a_job_whose_worker_is_killed_once_finishes(server):
    job = server.submit("sample", GAUSSIAN, eta=0.1, steps=200_000)
    eventually(lambda: (server.job(job)["progress"] or {"stage": "Starting"})["stage"] != "Starting")
    for worker in [each for each in server.family() if each.ppid() != server.process.pid]:
        worker.kill()
    assert server.job(job)["status"] == "running"
    assert server.finished(job)["result"]["mean"]["x**2"] == pytest.approx(0.5 / 0.95, rel=2e-3)
