"""How a solve grows with the rows, the order and the dimension, on logistic regressions with batches of 32.

A time is that of `Problem`, `solve` and one observable's coefficients, on one core, with no start-up to hide
the growth. The memory is the peak of a whole `poisson-fem solve` process that reads the rows from a CSV file.
Answers are held to the exact law or, in 3-D, to the Lyapunov estimate, which is right to a few percent.
"""

import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.polynomial.polynomial import polyval

import poisson_fem as pf
from benchmarks.inputs import COMMAND, finished, wells, written
from benchmarks.timing import best_of
from poisson_fem.arrays import Floats
from poisson_fem.stability.limit import lyapunov_estimate


def logistic(dimension: int, rows: int) -> dict:
    random, names = np.random.default_rng(rows), list("abc"[:dimension])
    features = {f"z_{name}": random.standard_normal(rows) for name in names[1:]}
    labels = np.where(random.logistic(size=rows) < 0.5 + sum(features.values()), 1.0, -1.0)
    return {
        "parameters": names,
        "log_likelihood": f"-softplus(-y*(a + {' + '.join(f'{name}*z_{name}' for name in names[1:])}))",
        "log_prior": f"-({' + '.join(f'{name}**2' for name in names)})/50",
        "data": {"y": labels, **features},
        "batch_size": 32,
    }


def _variance_terms(keys: dict, order: int) -> tuple[pf.Problem, str, Floats]:
    problem = pf.Problem(**keys)
    solution = pf.solve(problem, order)
    square = f"(b - ({solution.coefficients('b')[0]:.17g}))**2"
    return problem, square, solution.coefficients(square)


def _check(problem: pf.Problem, square: str, terms: Floats) -> None:
    eta = 0.1
    if problem.dimension == 2:
        last_term = abs(terms[-1]) * eta ** (len(terms) - 1)
        exact = pf.exact_law(problem, eta).expect(square)
        np.testing.assert_allclose(polyval(eta, terms), exact, rtol=1e-7, atol=last_term / 10)
    else:
        start, end = (lyapunov_estimate(problem, step)[1][1, 1] for step in (1e-12, eta))
        found = [terms[0], polyval(eta, terms) - terms[0]]
        np.testing.assert_allclose(found, [start, end - start], rtol=0.03)


def run() -> list[dict]:
    name, keys = wells()
    sizes = {f"2-D, order 2, n = {10**power:,}": (logistic(2, 10**power), 2) for power in (3, 4, 5, 6)}
    fourth, space = "2-D, order 4, n = 1,000", "3-D, order 2, n = 1,000"
    cases = {name: (keys, 2), **sizes, fourth: (logistic(2, 1000), 4), space: (logistic(3, 1000), 2)}
    with tempfile.TemporaryDirectory() as folder:
        peaks = {
            work: finished(
                *COMMAND, "solve", written(keys, Path(folder, "p.toml")), "--order", order
            ).gigabytes
            for work, (keys, order) in cases.items()
        }
    timings = best_of({work: partial(_variance_terms, *case) for work, case in cases.items()}, rounds=2)
    for timing in timings.values():
        _check(*timing.answer)
    comparisons = [(larger, smaller, 10, 1) for smaller, larger in pairwise(sizes)]
    return [
        {
            "work": work,
            "against": against,
            "seconds": timings[work].seconds,
            "its_seconds": timings[against].seconds,
            "ratio": timings[work].seconds / timings[against].seconds,
            "at_most": most,
            "peak_GB": peaks[work],
            "GB_at_most": gigabytes,
        }
        for work, against, most, gigabytes in [*comparisons, (fourth, name, 10, 4), (space, name, 30, 4)]
    ]
