"""The burn-in is long enough, or the run says that it has not mixed."""

import re

import numpy as np
import pytest

import poisson_fem as pf
from poisson_fem.analysis import wells_of
from poisson_fem.chains.sample import sample
from poisson_fem.chains.visits import highest_mass
from poisson_fem.exact.law import exact_law
from poisson_fem.problem.problem import Problem
from tests.reference.problems import reference_problem

BOWL = Problem(["x"], "x**2/2", beta=1)
DEEP = Problem(["x"], "(x**2 - 1)**2/4 + x/200", beta=120)
VALLEY = Problem(["a", "b"], "(a - b)**2/2 + (a + b)**2/2e4", beta=1)


@pytest.mark.parametrize(("chains", "steps"), [(1, 100_000), (64, 1000), (20_000, 10)])
def test_the_default_burn_in_forgets_a_distant_start(chains, steps):
    run = sample(BOWL, 0.02, chains=chains, steps=steps, start=[1e6])
    assert run.mixed
    assert abs(run.mean["x**2"] - 1 / 0.99) < 4 * run.stderr["x**2"] < 0.2
    assert run.relaxation_steps == pytest.approx(50, rel=0.6)


def test_the_default_burn_in_outlasts_a_long_straight_descent():
    problem = Problem(["x"], "sqrt(1 + x**2)", beta=1e4)
    run = sample(problem, 0.1, chains=64, steps=500, start=[2000], observe="x")
    assert run.mixed and run.burn_in > 20_000
    assert abs(run.mean["x"]) < 4 * run.stderr["x"] < 2e-3


def test_a_bias_that_r_hat_hides():
    run = sample(BOWL, 0.1, chains=20_000, steps=2000, start=[5], burn_in=10)
    assert run.r_hat["x"] < 1.01 and run.mean["x"] > 4 * run.chain_means["x"].std() / 20_000**0.5
    assert not run.mixed and run.stderr["x"] == np.inf and run.burn_in == 10 and "burn_in=" in run.mixing_note


def test_short_stationary_chains_have_mixed_despite_r_hat():
    run = sample(BOWL, 0.02, chains=4096, steps=40, burn_in=500)
    assert run.r_hat["x"] > 1.5 and run.mixed


def test_a_slow_direction_is_waited_for_or_reported():
    run = sample(VALLEY, 0.5, chains=2048, steps=100, start=[0, 0], observe="(a + b)**2")
    assert run.mixed and abs(run.mean["(a + b)**2"] - 1e4) < 4 * run.stderr["(a + b)**2"]
    hopeless = sample(VALLEY, 1e-7, chains=512, steps=1000, observe="(a + b)**2")
    assert not hopeless.mixed and hopeless.burn_in < 10_000


@pytest.mark.parametrize("chains", [1, 4, 32, 1024])
@pytest.mark.parametrize("start", [None, [-1]])
def test_wells_that_are_never_crossed(chains, start):
    run = sample(DEEP, 0.05, chains=chains, start=start, burn_in=2000, observe="x")
    assert not run.mixed and "well" in run.mixing_note


def test_the_default_burn_in_gives_up_on_deep_wells():
    assert not sample(DEEP, 0.05, observe="x").mixed


@pytest.mark.parametrize("penalty", ["abs(b) + c**2 + d**2", "b**2 + c**2 + d**2"])
def test_deep_wells_in_four_dimensions(penalty):
    problem = Problem(["a", "b", "c", "d"], f"(a**2 - 1)**2/4 + {penalty}", beta=120)
    run = sample(problem, 0.001, chains=32, steps=20_000, burn_in=20_000, observe="a")
    assert not run.mixed and np.ptp(run.chain_means["a"]) > 1.9


@pytest.mark.parametrize("chains", [1, 64])
@pytest.mark.parametrize("beta", [200, 20_000])
def test_chains_stranded_in_a_well_without_mass(beta, chains):
    problem = Problem(["x"], "(x**2 - 1)**2/4 + x/8", beta=beta)
    run = sample(problem, 0.05, chains=chains, start=[1], observe="x")
    assert not run.mixed and "well at x = -1.05" in run.mixing_note
    assert "start=None" in run.mixing_note


def test_a_start_that_was_not_given_is_not_blamed():
    run = sample(Problem(["x"], "(x**2 - 1)**2/4 + x/100", beta=60), 0.05, chains=1, steps=200_000)
    assert "too few visit" in run.mixing_note and "start=" not in run.mixing_note


@pytest.mark.parametrize(("chains", "steps"), [(1, 200_000), (4, 20_000), (16, 2000)])
def test_a_rarely_visited_well_is_right_or_reported(chains, steps):
    problem = Problem(["x"], "(x**2 - 1)**2/4 + x/10", beta=16)
    expected = exact_law(problem, 0.05).expect("x")
    for seed in range(16):
        run = sample(problem, 0.05, chains=chains, steps=steps, seed=seed, observe="x")
        assert not run.mixed or abs(run.mean["x"] - expected) < 4 * run.stderr["x"]


def test_a_mode_outside_the_bulk_is_no_missed_well():
    """Given the others, y is about their squared norm: far from its modal value of zero."""
    names = [f"x{i}" for i in range(20)]
    norm = " + ".join(f"{name}**2" for name in names)
    problem = Problem(["y", *names], f"({norm})/2 + (y - ({norm})/4)**2/2", beta=1)
    run = sample(problem, 0.02, chains=64, observe="y")
    assert run.mixed and run.mean["y"] > 4


def test_a_well_without_mass_does_not_count():
    assert sample(Problem(["x"], "(x**2 - 1)**2/4 + x/8", beta=120), 0.05, chains=256, observe="x").mixed


def test_one_short_chain_cannot_vouch_for_its_error():
    run = sample(BOWL, 0.01, chains=1, steps=2000)
    assert not run.mixed and "steps=" in run.mixing_note


@pytest.mark.parametrize(
    ("label", "expected", "steps"),
    [
        ("x**4", 3 / 0.81, 20),
        ("exp(2*x)", np.exp(2 / 0.9), 50),
        ("exp(x**2/3)", (1 - 2 / 2.7) ** -0.5, 1000),  # its variance is infinite
    ],
)
def test_a_heavy_tail_is_right_or_reported(label, expected, steps):
    """The chain's law is N(0, 1/0.9). Some runs are four errors of 16 chains off, and must say so."""
    runs = [sample(BOWL, 0.2, chains=16, steps=steps, seed=seed, observe=label) for seed in range(100)]
    wrong = [run for run in runs if abs(run.mean[label] - expected) > run.chain_means[label].std(ddof=1)]
    assert wrong and not any(run.mixed for run in wrong)


@pytest.mark.parametrize(("label", "expected"), [("x", 0), ("x**4", 3 / 0.81)])
def test_too_few_draws_are_cured_by_the_steps_that_the_note_asks_for(label, expected):
    run = sample(BOWL, 0.2, chains=32, steps=10, observe=label)
    assert not run.mixed and "effective draws" in run.mixing_note
    for _ in range(3):
        if asked := re.search(r"steps=(\d+)", run.mixing_note):
            run = sample(BOWL, 0.2, chains=32, steps=int(asked[1]), observe=label)
    assert run.mixed and abs(run.mean[label] - expected) < 4 * run.stderr[label]


def test_an_event_that_never_happened_has_no_error_bar_but_a_constant_does():
    run = sample(BOWL, 0.2, chains=32, steps=1000, observe="max(x - 6, 0)")
    assert not run.mixed and "one value" in run.mixing_note
    assert sample(BOWL, 0.2, chains=32, steps=1000, observe="2").mixed


@pytest.mark.parametrize(("beta", "eta", "chains"), [(100, 0.2, 256), (1e4, 0.05, 16), (1e4, 0.05, 1)])
def test_a_ring_with_a_high_tip_is_gone_round_or_reported(beta, eta, chains):
    """By symmetry the means are zero. A turn takes some β/η steps."""
    ring = Problem(["x", "y"], "(sqrt(x**2 + y**2) - 1)**2/2", beta=beta)
    run = sample(ring, eta, chains=chains, burn_in=None if beta == 100 else 20_000, thin=1000)
    assert np.abs(np.linalg.norm(run.draws, axis=2) - 1).max() < 6 / np.sqrt(beta)
    assert run.mixed == (beta == 100)
    assert not run.mixed or all(abs(run.mean[name]) < 4 * run.stderr[name] < 0.1 for name in "xy")


def test_kidiq_is_too_slow():
    problem = reference_problem("kidiq_linear")
    run = sample(problem, 0.005, chains=256, steps=2000, observe="a")
    assert not run.mixed and run.relaxation_steps > 1e6


def test_a_light_well_that_the_step_makes_heavy_is_not_left_out():
    """ρ gives it 5e-9, and the exact law 0.4%. No chain crosses to it."""
    problem = Problem(["x"], "(x**2 - 1.27)**2/4 + 0.06*x - 0.01*x**2", beta=140)
    run = sample(problem, 0.383, chains=64, steps=500, observe="cos(x + 1)")
    assert exact_law(problem, 0.383).expect("cos(x + 1)") < run.mean["cos(x + 1)"] - 0.005
    assert "at this step" in run.mixing_note and run.stderr["cos(x + 1)"] == np.inf
    remedied = sample(problem, 0.1, chains=64, steps=500, observe="x")
    assert remedied.mixed
    assert abs(remedied.mean["x"] - exact_law(problem, 0.1).expect("x")) < 4 * remedied.stderr["x"]


def test_shallow_light_wells_cannot_hold_what_no_chain_has_met():
    """The step levels these ripples, but chains would leave the outer ones as soon as they came."""
    problem = Problem(["x"], "x**2/2 + 0.53*cos(6.858*x + 1)", beta=1)
    run = sample(problem, 0.04, chains=256, steps=4000, observe="x**2")
    assert run.mixed
    assert abs(run.mean["x**2"] - exact_law(problem, 0.04).expect("x**2")) < 4 * run.stderr["x**2"]


def test_a_well_counts_if_the_step_overshoots_all_of_them_along_another_axis():
    """Along y the slope is sharp but bounded, and the chain of x is the one above."""
    loss = "(x**2 - 1.27)**2/4 + 0.06*x - 0.01*x**2 + 0.01*logcosh(y/0.03)"
    run = sample(Problem(["x", "y"], loss, beta=140), 0.383, chains=64, steps=500, observe="cos(x + 1)")
    assert "at this step" in run.mixing_note


@pytest.mark.parametrize("eta", [0.002, 0.02])
def test_the_most_that_a_light_well_holds_under_batch_noise_is_the_exact_laws(eta):
    data = {"p": [0.5, -0.42], "q": [-0.3, 0.3]}
    problem = Problem(["x"], "(x**2 - 1)**2/4 + p*x + q*x**2/2", data=data, beta=100, batch_size=1)
    main, light = wells_of(problem, problem.chain_starts)
    share = "ndtr(x/0.1)"
    gain = np.log(exact_law(problem, eta).expect(share) / pf.solve(problem, 0).coefficients(share)[0])
    assert 0 < gain < np.log(highest_mass(problem, eta, main, light) / light.mass) < 1.5 * gain
