"""Means of observables that are named after the run, against the Gaussian law of a linear chain."""

import numpy as np
import pytest

import poisson_fem as pf
from poisson_fem.chains.stored import StoredRun

ETA = 0.3
VARIANCE = 1 / (1 - ETA / 2)


@pytest.fixture(scope="module")
def problem():
    return pf.Problem(["x", "y"], "x**2/2 + y**2", beta=1)


@pytest.fixture(scope="module")
def run(problem):
    return StoredRun(problem, ETA, 9001)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("x", 0), ("x**2", VARIANCE), ("cos(x)", np.exp(-VARIANCE / 2)), ("x*y > 0", 0.5)],
)
def test_one_run_serves_every_observable(problem, run, formula, expected):
    mean, stderr = run.mean(problem.observable(formula))
    assert abs(mean - expected) < 4 * stderr < 0.01


@pytest.mark.parametrize("formula", ["exp(x**2)", "log(x)", "x > 20"])
def test_no_mean_is_given_that_is_infinite_undefined_or_unseen(problem, run, formula):
    assert run.mean(problem.observable(formula)) is None


def test_chains_that_never_cross_a_barrier_give_no_mean():
    problem = pf.Problem(["x"], "(x**2 - 1)**2 + x/20", beta=30)
    assert StoredRun(problem, 0.01, 2000).mean(problem.observable("x")) is None
