"""What results hold can be used like any other result."""

import pickle

import pytest
from pytest import approx

import poisson_fem as pf

GAUSSIAN = pf.Problem(["x"], "x**2/2", beta=2)


def square(x):
    return x[0] ** 2


@pytest.fixture(scope="module")
def run():
    return pf.sample(GAUSSIAN, 0.1, chains=64, steps=1000, observe=[square, "x"])


def test_a_held_solution_is_a_public_one(run):
    advice = pf.advise(GAUSSIAN)
    for result in advice, pf.debias(advice.solution, run, "x"):
        assert result.solution.density(0.01).expect("x**2") == approx(1 / 1.99)


def test_a_run_is_keyed_by_its_functions_too(run):
    assert abs(run.mean[square] - 1 / 1.9) < 4 * run.stderr[square]
    assert pickle.loads(pickle.dumps(run)).mean[square] == run.mean[square]
    with pytest.raises(KeyError, match="sample again") as refusal:
        run.mean["x**3"]
    assert isinstance(refusal.value, pf.Error)
