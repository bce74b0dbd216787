"""Jobs on a real Dask cluster, whose worker is a process that can be killed."""

import psutil
import pytest

from tests.service.cases import GAUSSIAN, SHIFTED, TABLE, brief, endless, solved
from tests.service.live import eventually, is_alive, serving

distributed = pytest.importorskip("distributed")


def test_jobs_carry_their_files_can_be_cancelled_and_outlive_a_dask_worker(tmp_path):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": str(tmp_path)}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster,
        serving(tmp_path / "store", "--scheduler", cluster.scheduler_address) as server,
    ):
        assert server.cancel(endless(server))["status"] == "cancelled"
        # The worker has one thread, so this runs only if the first job has really stopped.
        job = solved(server, SHIFTED | {"data": (table := server.upload(TABLE))})
        solved(server, SHIFTED | {"data": table})
        assert cluster.scheduler.task_prefixes["shared"].state_counts["memory"] == 1
        assert server.download(job, "solution").startswith(b"PK")
        assert server.finished(server.submit("solve", GAUSSIAN | {"loss": "abs(x)"}))["field"] == "loss"
        worker = psutil.Process(cluster.workers[0].pid)
        family, job = worker.children(recursive=True), brief(server)
        worker.kill()  # its nanny starts another
        eventually(lambda: not any(map(is_alive, family)), 30)
        assert server.finished(job)["result"]["mean"]["x**2"] == pytest.approx(0.5 / 0.95, rel=2e-3)
