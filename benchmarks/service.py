"""A small solve over HTTP on loopback; then 200 jobs from 20 clients, with other calls timed meanwhile.

Every answer is checked: for F = x²/2 the coefficients of x² are 2^(−k)/β.
"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import ArrayLike

import poisson_fem as pf
from benchmarks.timing import best_of
from tests.service.live import Server, serving

JOBS, CLIENTS = 200, 20


def _problem(beta: float) -> dict:
    return {"parameters": ["x"], "loss": "x**2/2", "beta": beta}


def _check(coefficients: ArrayLike, beta: float) -> None:
    np.testing.assert_allclose(np.array(coefficients), 0.5 ** np.arange(3) / beta, rtol=1e-5)


def _over_http(server: Server, beta: float) -> None:
    _check(server.result("solve", _problem(beta))["coefficients"]["x**2"], beta)


def _in_library(beta: float) -> tuple:
    solution = pf.solve(pf.Problem(**_problem(beta)), order=2)
    _check(solution.coefficients("x**2"), beta)
    return solution.coefficients("x"), solution.spectral_gap


def _round_trip(server: Server) -> dict:
    contenders = {"http": lambda: _over_http(server, 2.0), "library": lambda: _in_library(2.0)}
    ours, library = (each.seconds for each in best_of(contenders, rounds=30).values())
    row = {"work": "a small solve over HTTP", "against": "the library", "target": 0.5}
    return row | {"ours_seconds": ours, "peer_seconds": library, "ratio": library / ours}


def _under_load(server: Server) -> list[dict]:
    job = server.finished(server.submit("solve", _problem(2.0)))["id"]
    query = {"eta": 0.1, "points": np.linspace(-3, 3, 200).tolist()}
    calls = {
        "status": lambda: server.job(job),
        "evaluate at 200 points": lambda: server.evaluate(job, **query).raise_for_status(),
    }
    idle = best_of(calls, rounds=10)
    busy: dict[str, list[float]] = {name: [] for name in calls}
    sizes, begun = [], time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as clients:
        futures = [clients.submit(_over_http, server, 1 + index / 10) for index in range(JOBS)]
        while not all(future.done() for future in futures):
            for name, call in calls.items():
                start = time.perf_counter()
                call()
                busy[name].append(time.perf_counter() - start)
            sizes.append(server.resident_bytes() / 1e6)
            time.sleep(0.05)
    for future in futures:
        future.result()
    whole = {"jobs_right": len(futures), "clients": CLIENTS, "seconds": time.perf_counter() - begun}
    quarters = ", ".join(f"{np.median(part):.0f}" for part in np.array_split(sizes, 4))
    return [whole | {"MB_of_all_processes_by_quarter": quarters}] + [
        {"call": name, "idle_seconds": idle[name].seconds}
        | {"busy_median_seconds": float(np.median(waits)), "busy_most_seconds": max(waits)}
        for name, waits in busy.items()
    ]


def run() -> list[dict]:
    with tempfile.TemporaryDirectory() as store, serving(store) as server:
        return [_round_trip(server), *_under_load(server)]
