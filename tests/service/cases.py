"""Problems and requests that the service's tests share.

For F = x²/2 the chain's variance is 1/(β(1 − η/2)), so the coefficients of x² are 2^(−k)/β.
"""

import pytest

from tests.service.live import eventually

GAUSSIAN = {"parameters": ["x"], "loss": "x**2/2", "beta": 2}
SHIFTED = GAUSSIAN | {"loss": "(x - z)**2/2"}  # the same, if z has mean zero
FIVE = {"parameters": list("abcde"), "loss": "(a**2 + b**2 + c**2 + d**2 + e**2)/2", "beta": 1}
TABLE = "z\n-1\n1\n"
EXACT = pytest.approx([0.5, 0.25, 0.125], rel=1e-5)
ENDLESS = {"eta": 0.1, "steps": 10**9, "chains": 64}


def under_way(server, job):
    """The job, once a worker of ours has reported on it."""

    def has_reported():
        found = server.job(job)
        assert not found["finished"], found
        stage = (found["progress"] or {"stage": "Starting"})["stage"]
        return stage != "Starting" and "Dask" not in stage

    eventually(has_reported)
    return job


def endless(server):
    return under_way(server, server.submit("sample", GAUSSIAN, **ENDLESS))


def brief(server):
    """A job that has begun and lasts about a second. Its mean of x² is 0.5/0.95."""
    return under_way(server, server.submit("sample", GAUSSIAN, eta=0.1, steps=100_000))


def solved(server, problem=GAUSSIAN, **options):
    job = server.submit("solve", problem, **options)
    assert server.finished(job)["result"]["coefficients"]["x**2"] == EXACT
    return job


def refusal(response):
    """The status and the field of an answer that has the shape of a refusal."""
    assert set(response.json()) == {"error", "field", "kind", "cause", "remedies"}
    return response.status_code, response.json()["field"]
