import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.service.test_server import EXACT, GAUSSIAN


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process")
def test_a_full_disk_is_refused_and_passes(server):
    process = psutil.Process(server.process.pid)
    before = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (1, before[1]))
    try:
        assert server.post("solve", GAUSSIAN).status_code == 507
        assert server.client.post("/v1/uploads", content="z\n1\n").status_code == 507
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, before)
    assert server.result("solve", GAUSSIAN)["coefficients"]["x**2"] == EXACT


def test_a_report_of_another_task(server):
    job = server.submit("check", GAUSSIAN)
    assert server.finished(job)["result"]["spectral_gap"] == pytest.approx(1, rel=1e-3)
    assert server.client.get(f"/v1/jobs/{job}/report").text.startswith("<!doctype")


def test_schemathesis_finds_no_server_error(server, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    command += ["--checks=not_a_server_error", "--phases=examples,fuzzing", "--max-examples=8", "--seed=0"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    for job in server.client.get("/v1/jobs").json()["jobs"]:
        server.client.post(f"/v1/jobs/{job['id']}/cancel")
    assert ran.returncode == 0, ran.stdout[-1500:]
