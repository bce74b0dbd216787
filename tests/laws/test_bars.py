"""Bars at a given step, against closed forms, a dense Nyström solve, and losses that separate."""

import pickle
from math import exp, factorial, inf, prod

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import poisson_fem as pf
from poisson_fem.expansion.power_series import power_series
from poisson_fem.samplers.gradients import WithoutReplacement, WithReplacement
from tests.exact.referees import TILTED_WELLS, TILTS, batches, dense_law, problem_of

# Unit vectors, of which the first is the direction t in which the loss of interest acts.
TURNED = {
    1: ["x"],
    2: ["(0.6*x + 0.8*y)", "(0.8*x - 0.6*y)"],
    3: ["(x + 2*y + 2*w)/3", "(2*x + y - 2*w)/3", "(2*x - 2*y + w)/3"],
}


def separable(loss, dimension, beta=1.0, **keys):
    """The problem, and t. The other directions are chains of their own, so t's law is the line's."""
    t, *others = (f"({each})" for each in TURNED[dimension])
    loss = loss.replace("#", t) + "".join(f" + {each}**2/2" for each in others)
    return problem_of(loss, beta, "xyw"[:dimension], **keys), t


def rare(rows, *values):
    return {"data": {"z": [0.0] * (rows - len(values)) + list(values)}, "batch_size": 1}


def miss(density, observable, truth):
    return abs(density.expect(observable) - truth)


def test_the_moment_equations_follow_wells_that_their_first_lattice_misses():
    """Against the exact law of the line."""
    loss, eta = "#**2/2 + cos(8*#)", 1e-3
    problem, t = separable(loss, 2)
    density = pf.solve(problem, 1).density(eta)
    mean, error, source = density.chain_mean(f"{t}**2", aim=1e-2)
    assert source == "moment equations"
    assert abs(mean - pf.exact_law(separable(loss, 1)[0], eta).expect("x**2")) <= error < 2e-3


def test_rare_large_jumps():
    """The truths are from a dense Nyström solve."""
    problem = pf.Problem(
        ["x"], log_likelihood="z*x - softplus(x)", log_prior="-x**2/50", **rare(10_000, 1, 1)
    )
    solution, phi = pf.solve(problem, 2), "(x + 8.581)**2"
    for eta, truth in [(0.8, 1.0046862), (3, 2.277692)]:
        density = solution.density(eta)
        assert miss(density, phi, truth) - 1e-6 <= density.expect_error(phi) < 3 * miss(density, phi, truth)


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_an_outlier_row(dimension):
    """The law is a geometric sum of the steps' moves, so its cumulants are theirs over 1 − (1 − η)^k."""
    problem, t = separable("(# - z)**2/2", dimension, 1000, **rare(1000, 100))
    eta, moves = 0.012, 0.012 * (problem.table[:, 0] - 0.1)
    second = (np.mean(moves**2) + 2 * eta / 1000) / (1 - (1 - eta) ** 2)
    truth = (np.mean(moves**4) - 3 * np.mean(moves**2) ** 2) / (1 - (1 - eta) ** 4) + 3 * second**2
    density, phi = pf.solve(problem, 2).density(eta), f"({t} - 0.1)**4"
    assert truth == approx(0.054954, abs=1e-6)
    assert miss(density, phi, truth) <= density.expect_error(phi) < 1.1 * miss(density, phi, truth)


@pytest.mark.parametrize("dimension", [1, 2])
def test_a_moment_that_does_not_exist_has_no_bound(dimension):
    """X' = aX + noise, with a random, gives the second and fourth moments in closed form."""
    problem, t = separable("(1 + z**2)*#**2/2", dimension, **rare(1000, 10))
    solution, factors = pf.solve(problem, 2), 1 - 0.04 * (1 + problem.table[:, 0] ** 2)
    second = 0.08 / (1 - np.mean(factors**2))
    truth = (6 * 0.08 * second * np.mean(factors**2) + 3 * 0.08**2) / (1 - np.mean(factors**4))
    density, phi = solution.density(0.04), f"{t}**4"
    assert truth == approx(7.999702)
    assert miss(density, phi, truth) <= density.expect_error(phi) < 1.1 * miss(density, phi, truth)
    assert solution.density(0.06).expect_error(phi) == inf
    assert solution.density(0.06).expect_error(f"{t}**2") < 1


@pytest.mark.parametrize("eta", [0.05, 0.4])
def test_an_observable_that_grows_fast(eta):
    """The law is Gaussian, with the variance 1/(1 − η/2)."""
    density, truth = pf.solve(problem_of("x**2/2"), 2).density(eta), exp(8 / (1 - eta / 2))
    error = miss(density, "exp(4*x)", truth)
    assert error <= density.expect_error("exp(4*x)") < 1.1 * error


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_a_coefficient_that_vanishes(dimension):
    """With the variance v = 1/(1 − η/2), He_6 has the mean 15 (v − 1)³, which starts at η³."""
    problem, t = separable("#**2/2", dimension)
    density, phi = pf.solve(problem, 2).density(0.3), f"{t}**6 - 15*{t}**4 + 45*{t}**2 - 15"
    assert miss(density, phi, 15 * (1 / 0.85 - 1) ** 3) <= density.expect_error(phi)


@pytest.mark.parametrize("dimension", [1, 2, 3])
@pytest.mark.parametrize(
    ("loss", "beta", "keys"),
    [
        ("softplus(-u*#) + #**2/4", 6, {"batch_size": 2}),
        ("softplus(-u*#) + #**2/4", 6, {"batch_size": 3, "replace": False}),
        (TILTED_WELLS.replace("x", "#"), 4, {"batch_size": 2}),
    ],
)
def test_ordinary_bars_hold_and_are_tight(dimension, loss, beta, keys):
    eta, grid = 0.05, np.linspace(-7, 7, 281)
    law = dense_law(separable(loss, 1, beta, data=TILTS, **keys)[0], eta, grid) * (grid[1] - grid[0])
    problem, t = separable(loss, dimension, beta, data=TILTS, **keys)
    density = pf.solve(problem, 1).density(eta)
    for phi, values in [(f"{t}**2", grid**2), (f"sin({t} + 1)", np.sin(grid + 1))]:
        error = miss(density, phi, law @ values)
        assert error <= density.expect_error(phi) + 1e-12
        assert density.expect_error(phi) < 10 * error + 2 * density.solver_error(phi) + 0.02 * (
            dimension == 3
        )
    if dimension < 3:
        distance = pf.total_variation(density, pf.exact_law(problem, eta, 1e-6))
        assert distance <= density.truncation_error < 9 * distance


@pytest.mark.parametrize(
    ("scheme", "variance"),
    [("heun", lambda u: (1 - u / 2) / (1 - u / 2 + u**2 / 4)), ("implicit-euler", lambda u: 2 / (2 + u))],
)
def test_other_schemes_in_three_dimensions(scheme, variance):
    problem, t = separable("#**2/2", 3, scheme=scheme)
    density = pf.solve(problem, 2).density(0.3)
    error = miss(density, f"{t}**2", variance(0.3))
    assert error <= density.expect_error(f"{t}**2") < 1.1 * error
    assert density.chain_mean(f"{t}**2").source == "moment equations"


def test_a_long_tables_sample_keeps_its_outlier():
    """The exact law, which takes every row, is the truth."""
    z = np.append(np.random.default_rng(0).standard_normal(4000).round(1), 150)
    problem = problem_of("(x - z)**2/2 + logcosh(x)/4 + y**2/2", 1.0, "xy", data={"z": z}, batch_size=1)
    line = problem_of("(x - z)**2/2 + logcosh(x)/4", data={"z": z}, batch_size=1)
    density = pf.solve(problem, 1).density(0.01)
    error = miss(density, "x**4", pf.exact_law(line, 0.01, 1e-4).expect("x**4"))
    assert error <= density.expect_error("x**4") < 10 * error
    assert density.chain_mean("x**4").source == "moment equations"


def test_chains_decide_where_jumps_are_long_in_three_dimensions():
    loss, keys = "(# - z)**2/2 + logcosh(#)", rare(100, 100)
    problem, t = separable(loss, 3, **keys)
    truth = pf.exact_law(separable(loss, 1, **keys)[0], 0.08, 1e-6).expect("cos(x)")
    density = pf.solve(problem, 1).density(0.08)
    assert density.chain_mean(f"cos({t})").source == "chains"
    assert miss(density, f"cos({t})", truth) <= density.expect_error(f"cos({t})") < inf


def test_a_density_that_has_asked_its_referees_can_be_pickled():
    density = pf.solve(problem_of("x**4/4"), 1).density(0.01)
    bar = density.expect_error("x**2")
    assert pickle.loads(pickle.dumps(density)).expect_error("x**2") == bar


@given(st.integers(0, 2**32), st.integers(1, 5), st.booleans())
def test_a_batchs_moments_are_those_of_all_the_batches(seed, size, replace):
    rows, series = np.random.default_rng(seed).standard_normal((5, 2)), power_series(2, 6)
    of_row = series.mean_exponential(rows.T[None], np.full(5, 0.2))
    means = rows[batches(5, size, replace)].mean(axis=1)
    expected = [
        np.prod(means**alpha, axis=1).mean() / prod(map(factorial, alpha)) for alpha in series.exponents
    ]
    estimator = (WithReplacement if replace else WithoutReplacement)(5, size)
    assert estimator.moments(series, of_row)[:, 0] == approx(expected, rel=1e-9, abs=1e-12)
