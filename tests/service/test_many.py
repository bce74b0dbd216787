"""Five parameters over HTTP, on F = |x|²/2 at β = 1. Euler's chain has each variance 1/(1 − η/2)."""

import pytest

import poisson_fem as pf
from tests.service.cases import FIVE, refusal


def test_every_call_on_a_stored_solution_answers_or_refuses(server, tmp_path):
    job = server.submit("solve", FIVE, eta=0.4, seed=2)
    result = server.finished(job)["result"]
    assert result["coefficients"]["e**2"] == pytest.approx([1, 0.5, 0.25], rel=1e-5)
    assert server.download(job, "report").count(b"<img") == 2
    (path := tmp_path / "saved").write_bytes(server.download(job, "solution"))
    assert pf.load(path).coefficients("e**2").tolist() == result["coefficients"]["e**2"]
    assert refusal(server.client.get(f"/v1/jobs/{job}/vtu"))[0] == 422

    answer = server.evaluate(job, points=[[3, 0, 0, 0, 0], [1e200] * 5], eta=0.2, intervals=True).json()
    assert answer["mu"][1] == [pytest.approx(1), None]  # (|x|² − 5)/4
    assert answer["density"]["mean"]["a**2"] == pytest.approx(1 / 0.9)
    assert answer["density"]["intervals"]["a"]["ends"][1] == pytest.approx(1.959964 / 0.9**0.5)
    assert answer["stability_limit"] == pytest.approx(2) and len(answer["box"]) == 5
    cut = server.evaluate(job, eta=0.2, order=1, observe=["b**2"]).json()
    assert cut["density"]["mean"] == {"b**2": pytest.approx(1.1)}
    for query in {"points": [[0, 0]]}, {"eta": 3.0}, {"order": 3}, {"eta": 0.1, "observe": ["log(a)"]}:
        assert refusal(server.evaluate(job, **query))[0] == 422
    for query in {"points": []}, {"eta": 1e-100}, {"eta": 1.999, "intervals": True}:
        assert server.evaluate(job, **query).status_code in (200, 422), server.log


def test_advice(server):
    job = server.submit("advise", FIVE, step=0.4)
    result = server.finished(job)["result"]
    assert result["eta"] == pytest.approx(2 * (1 - 1.05**-2), rel=1e-3)
    assert result["step"]["biases"]["sd of e"]["bias"] == pytest.approx(1.25**0.5 - 1)
    assert b"<table" in server.download(job, "report")


def test_the_map_and_the_study(server):
    chart = server.finished(server.submit("advise", FIVE, etas=[0.1]))["result"]["map"]
    assert chart["excess"] == [[pytest.approx((0.95**-0.5 - 1) / 0.05)]]
    job = server.submit("study", FIVE, effort=0.01)
    result = server.finished(job)["result"]
    assert result["rates"] == pytest.approx([1, 2, 3], abs=0.1) and result["tv_rates"] == [None] * 3
    assert server.download(job, "report").count(b"<img") == 1
