"""Chains are held against the parts of ρ that they do not reach."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import poisson_fem as pf
from poisson_fem.analysis import wells_of
from poisson_fem.chains.importance import weighted_points
from poisson_fem.chains.sample import sample
from poisson_fem.chains.tails import Unseen
from poisson_fem.problem.problem import Problem

WIDE = "-log(0.9999*exp(-x**2/2) + 1e-6*exp(-x**2/20000))"


@pytest.mark.parametrize(
    ("loss", "names"),
    [
        (WIDE, "x"),
        ("-logaddexp(-(x**2 + y**2 + w**2)/2, -16 - (x + y)**2/4e4 - (x - y)**2/4 - w**2/2)", "xyw"),
        ("-logaddexp(-x**2/2, -15 - x**2/2e4) + (a**2 + b**2 + c**2 + d**2 + abs(e))/2", "xabcde"),
        ("-logaddexp(-x**2/2, -13 - 1.6*log(1 + x**2/1e4))", "x"),
    ],
)
def test_a_wide_light_component_is_not_taken_for_mixed(loss, names):
    run = sample(Problem(list(names), loss, beta=1), 0.05, chains=256, steps=4000, observe=["x**2", "2"])
    assert not run.mixed and "seldom or never" in run.mixing_note
    assert (run.stderr, run.ess["x**2"]) == ({"x**2": np.inf, "2": 0}, 0)


def test_a_bounded_observable_does_not_need_the_wide_component():
    """It holds 1e-4 of the mass, and the rest is the linear chain's N(0, 1/(1 − η/2))."""
    run = sample(Problem(["x"], WIDE, beta=1), 0.05, chains=256, steps=4000, observe="cos(x)")
    assert run.mixed and abs(run.mean["cos(x)"] - np.exp(-0.5 / 0.975)) < 4 * run.stderr["cos(x)"]


def test_an_observable_whose_mean_lies_where_no_chain_goes():
    """The second term has the mean 1e-30·exp(72/0.95) = 820, and is below 1e-3 within five deviations."""
    run = sample(Problem(["x"], "x**2/2", beta=1), 0.1, chains=64, steps=1000, observe="x + 1e-30*exp(12*x)")
    assert not run.mixed
    assert float(re.search(r"by (\S+) or more", run.mixing_note)[1]) == pytest.approx(820, rel=0.7)


@given(st.integers(1, 6), st.floats(1, 3), st.floats(-8, -3), st.integers(0, 99))
@settings(max_examples=8, deadline=None, derandomize=True)
def test_weighted_points_find_a_wide_component_in_any_direction(d, decades, log_share, seed):
    """Along a unit vector, ρ is a mixture of N(0, 1) and N(0, width²)."""
    line, width, share = np.random.default_rng(seed).standard_normal(d), 10**decades, 10**log_share
    line /= np.linalg.norm(line)

    def loss(x):
        t = x @ line
        return (x @ x - t**2) / 2 - np.logaddexp(-(t**2) / 2, np.log(share / width) - (t / width) ** 2 / 2)

    problem = Problem([f"x{i}" for i in range(d)], loss, beta=1)
    frame = wells_of(problem, problem.start)[0].frame
    with np.errstate(all="ignore"):
        points, weights = weighted_points(problem, [frame])
    t = frame.to_user(points * frame.widths) @ line
    assert weights @ (t**2 * (abs(t) > 7)) == pytest.approx(share * width**2, rel=0.35)


def test_a_well_too_steep_to_hold_chains_is_not_missed():
    problem = Problem(["x"], "-logaddexp(-x**2/2, 2 - 200*(x - 6)**2)", beta=1)
    assert sample(problem, 0.1, chains=64, steps=2000, start=[0], observe="x").mixed


def test_an_infinite_error_is_reported():
    assert "± ∞" in repr(pf.sample(Problem(["x"], WIDE, beta=1), 0.05, chains=64, steps=2000))


def test_a_region_that_no_run_enters_gets_no_length_as_its_remedy(monkeypatch):
    region = Unseen("x", doubt=1.0, distance=8.0, mass=0.01, steps=1e300, wait=np.inf, doubted=frozenset([0]))
    monkeypatch.setattr("poisson_fem.chains.mixing.unseen_region", lambda *_: region)
    run = sample(Problem(["x"], "x**2/2", beta=1), 0.1, chains=64, steps=2000)
    assert "No run is long enough" in run.mixing_note and "steps=" not in run.mixing_note


@pytest.mark.parametrize(
    ("loss", "doubted"), [("x**2/2", "exp(3*x)"), ("x**2/2", "exp(-1e4*(x - 30)**2)"), (WIDE, "x**2")]
)
def test_one_observables_tail_leaves_the_others_their_errors(loss, doubted):
    """All but 1e-4 of the law is the linear chain's N(0, 1/(1 − η/2))."""
    run = sample(Problem(["x"], loss, beta=1), 0.05, chains=256, steps=4000, observe=[doubted, "cos(x)"])
    assert not run.mixed and run.stderr[doubted] == np.inf
    assert abs(run.mean["cos(x)"] - np.exp(-0.5 / 0.975)) < 4 * run.stderr["cos(x)"] < 0.02


def test_an_exponential_that_overflows_under_power_tails_is_said_to_have_no_mean():
    """The rare row has the curvature 100, and so stretches x from η = 2/100 on."""
    problem = Problem(["x"], "a*x**2/2", data={"a": [1.0] * 4999 + [100.0]}, beta=1, batch_size=1)
    with pytest.raises(pf.InputError, match=r"is infinite\. Use a step below 0\.019"):
        sample(problem, 0.5, chains=256, steps=4000, observe="exp(10*x)")
