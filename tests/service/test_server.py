"""Servers that are killed, restarted and limited."""

import poisson_fem as pf
from tests.service.cases import ENDLESS, EXACT, GAUSSIAN, SHIFTED, TABLE, endless, refusal, solved
from tests.service.live import eventually, is_alive, serving


def test_jobs_and_their_files_outlive_the_server_and_workers_do_not(tmp_path):
    store, secret = tmp_path / "store", {"POISSON_FEM_TOKEN": "sesame"}
    with serving(store, "--workers", 1, "--queue", 1) as server:
        problem = SHIFTED | {"data": server.upload(TABLE)}
        done, checked = solved(server, problem, eta=0.1), server.submit("check", GAUSSIAN)
        server.finished(checked)
        fields = server.download(done, "vtu")
        long, small = endless(server), server.submit("solve", problem)
        assert refusal(server.post("solve", GAUSSIAN))[0] == 429
        family = server.family()
        server.process.kill()
        eventually(lambda: not any(map(is_alive, family)), 30)
    with serving(store, "--workers", 1, "--memory-limit", 0.6, environment=secret) as server:
        for token in {}, {"Authorization": "Bearer barley"}:
            assert refusal(server.client.get("/v1/jobs", headers=token)) == (401, "token")
        server.client.headers["Authorization"] = "Bearer sesame"
        listed = server.client.get("/v1/jobs").json()["jobs"]
        assert [job["id"] for job in listed] == [small, long, checked, done]
        assert [job["status"] for job in listed[2:]] == ["done", "done"]
        eventually(lambda: server.job(long)["status"] == "running")
        server.cancel(long)
        cube = {"parameters": ["x", "y", "w"], "loss": "x**2 + y**2 + w**2", "beta": 1}
        large = server.submit("solve", cube, order=3, degree=8, adapt=False, memory_limit=100.0)
        assert "memory limit of 0.6 GB" in server.finished(large)["error"]
        assert server.finished(small)["result"]["coefficients"]["x**2"] == EXACT
        assert server.download(done, "vtu") == fields
        assert b"data:image/svg+xml" in server.download(done, "report")
        assert b"<table" in server.download(checked, "report")
        (tmp_path / "saved").write_bytes(server.download(done, "solution"))
    assert pf.load(tmp_path / "saved").coefficients("x**2") == EXACT


def test_a_job_past_the_time_limit_fails_alone(tmp_path):
    with serving(tmp_path, "--time-limit", 2) as server:
        long = server.submit("sample", GAUSSIAN, **ENDLESS)
        assert "time limit of 2 seconds" in server.finished(long)["error"]
        solved(server)
