"""For F = x²/2 the chain's variance is 1/(β(1 − η/2)), so the coefficients of x² are 2^(−k)/β."""

import pytest

from tests.service.live import eventually, is_alive, serving

GAUSSIAN = {"parameters": ["x"], "loss": "x**2/2", "beta": 2}
EXACT = pytest.approx([0.5, 0.25, 0.125], rel=1e-5)
ENDLESS = {"eta": 0.1, "steps": 10**9, "chains": 64}


def running(server):
    job = server.submit("sample", GAUSSIAN, **ENDLESS)
    eventually(lambda: (server.job(job)["progress"] or {"stage": "Starting"})["stage"] != "Starting")
    return job


def test_a_solve_its_downloads_and_its_deletion(server):
    upload = server.client.post("/v1/uploads?name=z.csv", content="z\n-1\n1\n").json()["id"]
    job = server.submit("solve", GAUSSIAN | {"loss": "(x - z)**2/2", "data": {"upload": upload}})
    assert server.finished(job)["result"]["coefficients"]["x**2"] == EXACT
    for name, start in {"report": b"<!doctype", "vtu": b"<?xml", "solution": b"PK"}.items():
        assert server.client.get(f"/v1/jobs/{job}/{name}").content.startswith(start)
    values = server.client.post(f"/v1/jobs/{job}/evaluate", json={"points": [0, 99]}).json()
    assert values["mu"][1] == [pytest.approx(-0.25, rel=1e-5), None]
    assert server.client.delete(f"/v1/jobs/{job}").status_code == 204
    assert not (server.store / "jobs" / job).exists()


@pytest.mark.parametrize("key", [{"loss": "x +"}, {"data": "z.csv"}, {"beta": -1}])
def test_mistakes_name_their_field(server, key):
    response = server.post("solve", GAUSSIAN | key)
    assert (response.status_code, response.json()["field"]) == (422, *key)


def test_guards(server):
    for header in {"Host": "other.invalid"}, {"Origin": "http://other.invalid"}:
        assert server.client.get("/v1/jobs", headers=header).status_code == 403
    for body in b"[" * 10**5, b'{"task": NaN}', b'{"task": "\\ud800"}':
        assert server.client.post("/v1/jobs", content=body).status_code == 400
    assert server.client.post("/v1/jobs", content=iter([b" " * 10**6] * 3)).status_code == 413


def test_cancelling(server):
    job = running(server)
    assert server.client.post(f"/v1/jobs/{job}/cancel").json()["status"] == "cancelled"


def test_jobs_outlive_the_server_and_workers_do_not(tmp_path):
    with serving(tmp_path, "--workers", 1, "--queue", 1) as server:
        endless, small = running(server), server.submit("solve", GAUSSIAN)
        assert server.post("solve", GAUSSIAN).status_code == 429
        family = server.family()
        server.process.kill()
        eventually(lambda: not any(map(is_alive, family)), 10)
    token = {"POISSON_FEM_TOKEN": "sesame"}
    with serving(tmp_path, "--workers", 1, "--time-limit", 6, environment=token) as server:
        assert server.client.get("/v1/jobs").status_code == 401
        server.client.headers["Authorization"] = "Bearer sesame"
        assert "time limit" in server.finished(endless)["error"]
        assert server.finished(small)["result"]["coefficients"]["x**2"] == EXACT
