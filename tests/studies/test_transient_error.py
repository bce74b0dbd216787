"""The transient's bars against moments by the binomial theorem, closed forms and a dense kernel."""

from math import comb

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import poisson_fem as pf
from poisson_fem.studies.transient.error import TransientReferees
from tests.exact.referees import dense_kernel

ONE_IN_1000 = np.append(np.zeros(999), 1.0)
OUTLIER = pf.Problem(["x"], "(x - z + 0.1)**2/2", data={"z": 100 * ONE_IN_1000}, beta=1000, batch_size=1)
LEVERAGE = pf.Problem(["x"], "(1 + z**2)*x**2/2", data={"z": 10 * ONE_IN_1000}, beta=1, batch_size=1)


def fourth_moments(slopes, shifts, variance, start, steps):
    """Of X' = slope·X + shift + W, for a random row's slope and shift."""
    normal = [1, 0, variance, 0, 3 * variance**2]
    noise = [sum(comb(n, i) * shifts**i * normal[n - i] for i in range(n + 1)) for n in range(5)]
    rows = [[comb(n, j) * np.mean(slopes**j * noise[abs(n - j)]) for j in range(5)] for n in range(5)]
    return np.array([np.linalg.matrix_power(rows, k)[4] @ start ** np.arange(5) for k in steps])


def assert_tight(result, exact, floor):
    missed = abs(result.mean - exact)
    assert (missed <= result.error).all()
    assert (result.error <= 1.5 * missed + floor).all()


@settings(max_examples=4, deadline=None, derandomize=True)
@given(start=st.floats(-0.5, 0.5))
def test_an_outlier_row(start):
    steps = [1, 7, 100, 10**4, 10**9]
    exact = fourth_moments(0.988, 0.012 * (100 * ONE_IN_1000 - 0.1), 2.4e-5, start, steps)
    assert exact[-1] == pytest.approx(0.054954, rel=1e-4)
    assert_tight(pf.transient(OUTLIER, "x**4", [start], 0.012, steps), exact, 1e-5)


@pytest.mark.parametrize("eta", [0.04, 0.0457, 0.06])
def test_a_fourth_moment_that_settles_late_or_never(eta):
    steps = [1, 30, 1000]
    exact = fourth_moments(1 - eta * (1 + 100 * ONE_IN_1000), 0.0, 2 * eta, 1.0, steps)
    result = pf.transient(LEVERAGE, "x**4", [1.0], eta, steps)
    assert_tight(result, exact, 1e-3)


def test_an_infinite_moment_has_no_bound():
    result = pf.transient(LEVERAGE, "x**4", [1.0], 0.06, [10**9])
    assert result.error[0] == result.limit_error == np.inf
    assert "infinite bar" in repr(result)


@pytest.mark.parametrize("start", [-3.0, 0.0, 2.0])
def test_an_observable_that_grows_fast(start):
    steps = np.array([1, 2, 5, 20, 1000])
    exact = np.exp(4 * start * 0.6**steps + 10 * (1 - 0.36**steps))
    result = pf.transient(pf.Problem(["x"], "x**2/2", beta=1), "exp(4*x)", [start], 0.4, steps)
    assert_tight(result, exact, 0.1 * exact + 0.1)


def test_rare_jumps_under_a_loss_that_is_not_quadratic():
    z, grid = np.append(np.zeros(199), 1), np.linspace(-9, 9, 400)
    problem = pf.Problem(
        ["x"], log_likelihood="z*x - softplus(x)", log_prior="-x**2/2", data={"z": z}, batch_size=1
    )
    kernel, first = (dense_kernel(problem, 1.5, each, grid) for each in (grid, np.array([-4.0])))
    exact = [(grid + 4) ** 2 @ np.linalg.matrix_power(kernel, k - 1) @ first[:, 0] for k in (1, 5, 60)]
    assert_tight(pf.transient(problem, "(x + 4)**2", [-4.0], 1.5, [1, 5, 60]), exact, 1e-4)


def test_chains_vouch_in_three_dimensions():
    problem = pf.Problem(["x", "y", "w"], "(x**2 + 2*y**2 + w**2)/2 + w**4", beta=2)
    steps = np.array([1, 4])
    exact = np.cos(0.9**steps) * np.exp(-(1 - 0.81**steps) / 3.8)
    referees = TransientReferees(
        problem, problem.observable("cos(x)"), np.array([1.0, 0.5, 0.0]), 0.1, 0.2, 1.0
    )
    means, errors = referees.means(steps, exact)
    assert (abs(means - exact) <= errors).all() and errors.max() < 3e-3
    wild = TransientReferees(problem, problem.observable("exp(20*x)"), referees.start, 0.1, 1.0, 1.0)
    assert np.isinf(wild.means(steps, exact)[1]).all()
