"""200 jobs from 20 clients. For F = x²/2 the coefficients of x² are 2^(−k)/β."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import poisson_fem as pf
from benchmarks.timing import best_of
from tests.service.live import serving


def _problem(beta: float) -> dict:
    return {"parameters": ["x"], "loss": "x**2/2", "beta": beta}


def run() -> list[dict]:
    with tempfile.TemporaryDirectory() as store, serving(store) as server, ThreadPoolExecutor(20) as clients:

        def solve(beta: float = 2.0) -> None:
            found = server.result("solve", _problem(beta))["coefficients"]["x**2"]
            np.testing.assert_allclose(found, 0.5 ** np.arange(3) / beta, rtol=1e-5)

        def in_library() -> tuple:
            solution = pf.solve(pf.Problem(**_problem(2.0)), order=2)
            return solution.coefficients("x"), solution.coefficients("x**2"), solution.spectral_gap

        ours, library = (each.seconds for each in best_of({"http": solve, "library": in_library}).values())
        job, waits, sizes = server.submit("solve", _problem(2.0)), [], []
        futures = [clients.submit(solve, 1 + index / 10) for index in range(200)]
        while not all(future.done() for future in futures):
            start = time.perf_counter()
            server.job(job)
            waits.append(time.perf_counter() - start)
            sizes.append(server.resident_bytes() / 1e6)
            time.sleep(0.05)
        for future in futures:
            future.result()
    row = {"work": "a small solve over HTTP", "against": "the library", "target": 0.5}
    row |= {"ours_seconds": ours, "peer_seconds": library, "ratio": library / ours}
    row["busy_status_seconds"] = {"median": float(np.median(waits)), "most": max(waits)}
    row["megabytes_by_quarter"] = [round(np.median(part)) for part in np.array_split(sizes, 4)]
    return [row]
