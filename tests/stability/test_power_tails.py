"""A batch that overshoots leaves an exponential no mean, however rare the batch (Kesten's theorem)."""

import re

import numpy as np
import pytest

import poisson_fem as pf
from poisson_fem.stability.power_tails import has_no_mean

# Along U, a batch of three of the last row overshoots from η = 2/81 on. It comes once in 4e7 steps.
SLOPES = np.array([0.33, 1.41, 0.65, 9.0]).repeat([136, 136, 68, 1])
U, V = "(0.6*x + 0.8*y)", "(0.8*x - 0.6*y)"
LIMIT = 2 / 81


def leverage(others=f"{V}**2/2", names="xy", **sampler):
    loss = f"(p*{U})**2/2 + {others}"
    return pf.Problem(list(names), loss, data={"p": SLOPES}, beta=1, **{"batch_size": 3} | sampler)


def lacks_mean(problem, eta, formula):
    return has_no_mean(problem, eta, problem.observable(formula))


@pytest.mark.parametrize("others", [f"{V}**2/2", f"{V}**4/4", f"logcosh({V})"])
def test_it_begins_where_the_steepest_batch_overshoots_and_only_along_its_direction(others):
    problem = leverage(others)
    assert not lacks_mean(problem, 0.98 * LIMIT, f"exp({U}/2)")
    assert lacks_mean(problem, 1.02 * LIMIT, f"exp({U}/2)")
    assert not any(lacks_mean(problem, 1.5 * LIMIT, each) for each in (f"exp({V}/2)", f"cos({U})", "x**4"))


@pytest.mark.parametrize(
    ("sampler", "limit"),
    [
        ({"replace": False}, 6 / (81 + 2 * 1.41**2)),
        ({"preconditioner": 4 * np.eye(2)}, LIMIT / 4),
        ({"control_variates": True}, LIMIT),
    ],
)
def test_the_limit_is_the_samplers_own(sampler, limit):
    problem = leverage(**sampler)
    assert not lacks_mean(problem, 0.98 * limit, "exp(x)") and lacks_mean(problem, 1.02 * limit, "exp(x)")


@pytest.mark.parametrize("seed", range(5))
def test_a_regression_overshoots_by_its_longest_row(seed):
    rows = np.random.default_rng(seed).standard_normal((60, 4))
    data = dict(zip("pqrs", rows.T, strict=True))
    problem = pf.Problem(list("abcd"), "(a*p + b*q + c*r + d*s - 1)**2/2", data=data, beta=60, batch_size=8)
    limit = 2 / (rows**2).sum(axis=1).max()
    assert not lacks_mean(problem, 0.98 * limit, "exp(a)") and lacks_mean(problem, 1.1 * limit, "exp(a)")


def test_a_row_that_pushes_outwards_leaves_no_mean_at_any_step():
    problem = pf.Problem(["x", "y"], "p*x**2/2 + y**2/2", data={"p": [2, 2, -0.5]}, beta=1, batch_size=2)
    assert lacks_mean(problem, 0.01, "exp(x)") and not lacks_mean(problem, 0.01, "exp(y)")


def test_bounded_slopes_throw_no_chain_further_and_further():
    loss = "softplus(p*(x + y)) + (x**2 + y**2)/200"
    problem = pf.Problem(["x", "y"], loss, data={"p": [1, -1, 30]}, beta=3, batch_size=1)
    assert not lacks_mean(problem, 5.0, "exp(x)")


@pytest.mark.parametrize(("names", "method"), [("xy", "mesh"), ("xyvw", "polynomial")])
def test_its_bar_is_infinite(names, method):
    problem = leverage(" + ".join(f"{each}**2/2" for each in [V, *names[2:]]), names)
    solution = pf.solve(problem, 1, method=method)
    assert solution.density(1.1 * LIMIT).expect_error(f"exp({U})") == np.inf
    assert solution.density(0.9 * LIMIT).expect_error(f"exp({U})") < 0.1


def test_the_exact_law_in_the_plane_refuses_it():
    with pytest.raises(pf.AccuracyError, match="tails"):
        pf.exact_law(leverage(), 1.05 * LIMIT, tol=1e-4).expect(f"exp({U}/10)")


def test_chains_give_it_no_standard_error_until_the_step_is_the_one_offered():
    observed = [f"exp({U}/10)", U]
    run = pf.sample(leverage(), 1.5 * LIMIT, observe=observed, chains=256, steps=4000)
    assert run.stderr[observed[0]] == np.inf and run.stderr[U] < 0.02
    offered = float(re.search(r"step below ([\d.]+\d)", run.mixing_note)[1])
    assert 0.9 * LIMIT < offered < LIMIT
    assert pf.sample(leverage(), offered, observe=observed, chains=256, steps=4000).mixed


@pytest.mark.parametrize("names", ["xy", "xyvw"])
def test_advice_about_it_stops_short_of_the_step_that_is_refused(names):
    problem = leverage(" + ".join(f"{each}**2/2" for each in [V, *names[2:]]), names)
    advice = pf.advise(problem, bias_tolerance={"exp(x/10)": 0.1})
    assert advice.limited_by == "exp(x/10)"
    assert 0.9 * LIMIT < advice.eta < LIMIT < advice.eta + advice.eta_error < 1.01 * LIMIT
    with pytest.raises(pf.AccuracyError, match=r"has no mean.* step below 0\.023"):
        pf.step_bias(problem, 1.1 * LIMIT, observe="exp(x/10)")
    assert pf.step_bias(problem, 0.023, observe="exp(x/10)").biases["exp(x/10)"].error < 1e-3
