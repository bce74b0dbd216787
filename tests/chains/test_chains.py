"""Runs against the closed forms of linear chains, and what they refuse."""

import math
import pickle

import numpy as np
import pytest
from scipy import stats

from poisson_fem.chains.sample import ensemble_for, sample
from poisson_fem.errors import InputError, LimitError, LossError, StabilityError, UnconfinedError
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import listening
from poisson_fem.testing import assert_within
from tests.reference.problems import reference_problem, reference_values

Z = np.array([-1.3, -0.4, 0.1, 0.2, 1.4])
MEAN = Problem(["x"], "3*(x - z)**2/2", data={"z": Z}, beta=2)
WELLS = Problem(["x"], "(x**2 - 1)**2/4 + x/10", beta=4)
BOWL = Problem(["x"], "x**2/2", beta=1)


def assert_agrees(run, label, expected, precision):
    assert run.mixed, run.mixing_note
    assert_within(run.mean[label], expected, 4 * run.stderr[label], widest=4 * precision)


@pytest.mark.parametrize(
    ("size", "replace", "factor"), [(None, True, 0), (1, True, 1), (3, True, 1 / 3), (3, False, 1 / 6)]
)
def test_variance_with_batch_noise(size, replace, factor):
    """Vollmer, Zygalakis and Teh: Var = (2/β + ηs²)/(a(2 − ηa))."""
    run = sample(MEAN.changed(batch_size=size, replace=replace), 0.2, chains=512, steps=4000)
    assert_agrees(run, "x**2", (1 + 0.2 * 9 * Z.var() * factor) / (3 * 1.4), 1e-3)


@pytest.mark.parametrize(("scheme", "eta"), [("implicit-euler", 0.2), ("implicit-euler", 5), ("heun", 0.4)])
def test_variance_of_other_schemes(scheme, eta):
    u = 3 * eta
    expected = (1 - u / 2) / (6 * (1 - u / 2 + u * u / 4)) if scheme == "heun" else 2 / (6 * (2 + u))
    assert_agrees(
        sample(MEAN.changed(scheme=scheme), eta, chains=512, steps=2000), "x**2", expected, expected / 300
    )


def test_a_hundred_coupled_parameters():
    """The covariance of a linear chain is (2/β)(H(2 − ηH))⁻¹."""
    names = [f"x{i}" for i in range(100)]
    problem = Problem(names, " + ".join(f"x{i}**2 + x{i}*x{(i + 1) % 100}/2" for i in range(100)), beta=1)
    hessian = 2 * np.eye(100) + (np.roll(np.eye(100), 1, 0) + np.roll(np.eye(100), -1, 0)) / 2
    covariance = 2 * np.linalg.inv(hessian @ (2 * np.eye(100) - 0.2 * hessian))
    run = sample(problem, 0.2, chains=128, steps=2000, observe=["x99**2", "x7*x8", "x50"])
    for label, expected in {"x99**2": covariance[99, 99], "x7*x8": covariance[7, 8], "x50": 0}.items():
        assert_agrees(run, label, expected, 5e-3)
    assert len(run.marginals) == 100 and run.joint is None


def test_a_narrow_mode_far_from_zero_keeps_its_digits():
    problem = Problem(["x"], "(x - 5000)**2/2", beta=1 / 0.003**2)
    run = sample(problem, 0.1, chains=256, steps=4000, observe=["x", "(x - 5000)**2"], start=[0.0])
    assert_agrees(run, "x", 5000, 2e-5)
    assert_agrees(run, "(x - 5000)**2", 0.003**2 / 0.95, 1e-7)
    assert run.ess["x"] == pytest.approx(256 * 4000 / 19, rel=0.3)  # (1 + r)/(1 − r) = 19 for r = 0.9
    assert run.r_hat["x"] == pytest.approx(math.sqrt(1 + 18 / 2000), abs=1e-3)


@pytest.mark.parametrize("name", ["double_well_minibatch", "double_well_no_replacement", "coupled_wells"])
def test_reference_laws(name):
    law = reference_values(name)["exact_law"]
    problem = reference_problem(name)
    run = sample(problem, law["eta"], chains=1024, observe=list(law["means"]))
    for label, expected in law["means"].items():
        assert_agrees(run, label, expected, 5e-3)


def test_a_kink():
    """ρ is Laplace's law, with E|x| = 1, and the step's bias is of order η."""
    run = sample(Problem(["x"], "abs(x)", beta=1), 0.004, chains=1024, steps=20_000, observe="abs(x)")
    assert_agrees(run, "abs(x)", 1, 0.01)


@pytest.mark.parametrize("chains", [1, 3, 20])
def test_standard_errors_are_calibrated(chains):
    runs = [sample(BOWL, 0.2, chains=chains, steps=6000, seed=seed, observe="x") for seed in range(60)]
    assert sum(run.mixed for run in runs) >= 58
    assert 0.7 < np.std([run.mean["x"] / run.stderr["x"] for run in runs]) < 1.3


def test_histograms_and_draws():
    problem = Problem(["a", "b"], "a**2/2 + 2*(b - 1)**2", beta=1)
    run = sample(problem, 0.2, chains=256, steps=2000, bins=8, ranges={"a": (-2, 2), "b": (0, 3)}, thin=100)
    laws = stats.norm(0, math.sqrt(2 / 1.8)), stats.norm(1, math.sqrt(2 / (4 * 1.2)))
    masses = [np.diff(law.cdf(edges)) for law, edges in zip(laws, run.joint.edges, strict=True)]
    np.testing.assert_allclose(run.joint.probabilities, np.outer(*masses), atol=3e-3)
    np.testing.assert_allclose(run.marginals["b"].density, masses[1] * 8 / 3, atol=0.01)
    assert run.joint.outside.sum() / run.joint.total == pytest.approx(1 - np.outer(*masses).sum(), abs=5e-3)
    assert run.joint.counts.shape == (16, 8, 8) and run.draws.shape == (256, 20, 2)
    assert run.chain_means["b"].mean() == pytest.approx(run.mean["b"], rel=1e-12)
    assert pickle.loads(pickle.dumps(run)).mean == run.mean
    assert sample(problem, 0.2, chains=256, steps=2000).joint.outside.sum() < 20


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_gets_the_draws_and_finds_the_same_r_hat():
    arviz = pytest.importorskip("arviz")
    run = sample(BOWL, 0.05, chains=20, steps=400, thin=1, observe="x")
    assert float(arviz.rhat(run.to_arviz(), method="split")["x"]) == pytest.approx(run.r_hat["x"], rel=1e-9)
    with pytest.raises(InputError, match="thin"):
        sample(BOWL, 0.05, chains=20, steps=400, observe="x").to_arviz()


def test_a_seed_and_burn_in_fix_the_paths():
    first = sample(BOWL, 0.1, chains=20, steps=50, thin=1, observe="x")
    again = sample(BOWL, 0.1, chains=100, steps=50, thin=1, observe="x", burn_in=first.burn_in)
    other = sample(BOWL, 0.1, chains=20, steps=50, thin=1, observe="x", burn_in=first.burn_in, seed=1)
    assert (first.draws == again.draws[:20]).all() and (first.draws != other.draws).all()


def test_means_from_a_point():
    steps = np.array([0, 1, 5, 40])
    chains = ensemble_for(BOWL, 0.1, np.full((100_000, 1), 3.0), 0, [BOWL.observable("x**2")])
    squares = chains.advance(np.diff(steps)).snapshots[:, -1]
    mean, stderr = squares.mean(axis=1), squares.std(axis=1, ddof=1) / np.sqrt(100_000)
    assert (np.abs(mean - 9 * 0.81**steps - (1 - 0.81**steps) / 0.95) <= 4 * stderr).all()
    assert stderr[0] == 0 and stderr.max() < 0.02


def test_a_listener_can_interrupt_an_endless_run():
    def listener(stage, fraction):
        if stage == "Sampling" and fraction > 0:
            raise KeyboardInterrupt

    with listening(listener), pytest.raises(KeyboardInterrupt):
        sample(BOWL, 0.1, steps=10**12, burn_in=0, observe="x")


@pytest.mark.parametrize(
    ("keys", "eta", "kind", "words"),
    [
        ({"loss": "x**2/2"}, 2.00001, StabilityError, "stability limit"),
        ({"loss": "x**2/2", "scheme": "heun"}, 2.0, StabilityError, "stability limit"),
        (
            {"loss": "z*x**2/2", "data": {"z": [0, 0, 0, 4]}, "batch_size": 1},
            0.55,
            StabilityError,
            "larger batch",
        ),
        ({"loss": "x**4/4"}, 0.5, StabilityError, "stability limit"),
        ({"loss": "x**4/4 + abs(x)"}, 0.5, StabilityError, "diverged"),
        ({"loss": "x - log(x)"}, 0.3, LossError, "domain"),
        ({"loss": "x"}, 0.1, UnconfinedError, "confine"),
        ({"loss": "max(x, 0)"}, 0.1, UnconfinedError, "confine"),
        ({"loss": "x**4/4 - 2*x**2", "scheme": "implicit-euler"}, 2.0, StabilityError, "implicit equation"),
    ],
)
def test_chains_without_a_law_are_refused(keys, eta, kind, words):
    with pytest.raises(kind, match=words) as refusal:
        sample(Problem(["x"], beta=1, **keys), eta, chains=32, steps=2000, observe="x")
    assert f"η = {eta:g}" in str(refusal.value)


@pytest.mark.parametrize("steps", [1, 2])
def test_a_chain_that_is_diverging_as_the_run_ends_is_refused(steps):
    with pytest.raises(StabilityError, match="diverged"):
        sample(WELLS, 0.2, chains=64, steps=steps, burn_in=0, start=[[4.0]] + [[1.0]] * 63)


def test_the_mean_square_limit_of_a_regression():
    """With rows ±2e_i in four dimensions, one step multiplies a mean square by 3/4 + (1 − 4η)²/4."""
    data = {f"z{i}": 2 * row for i, row in enumerate(np.eye(4))} | {"y": np.ones(4)}
    problem = Problem(list("abcd"), "(y - a*z0 - b*z1 - c*z2 - d*z3)**2/2", data=data, beta=1, batch_size=1)
    with pytest.raises(StabilityError, match=r"limit of 0\.5,"):
        sample(problem, 0.501, chains=32)
    assert_agrees(sample(problem, 0.25, chains=32, observe="(a - 0.5)**2"), "(a - 0.5)**2", 2, 0.03)


def test_an_undefined_observable_is_refused():
    with pytest.raises(InputError, match="log"):
        sample(BOWL, 0.1, chains=32, steps=100, observe="log(x)")


@pytest.mark.parametrize(
    "keys",
    [
        {"eta": math.nan},
        {"chains": 0},
        {"steps": 1.5},
        {"burn_in": -1},
        {"seed": "a"},
        {"start": [[1, 2]]},
        {"start": []},
        {"ranges": (2, 1)},
        {"ranges": {"y": (0, 1)}},
        {"bins": 10**6},
        {"thin": 10**5},
        {"thin": 1, "steps": 10**9},
    ],
)
def test_bad_options_name_their_field(keys):
    with pytest.raises((InputError, LimitError)) as refusal:
        sample(BOWL, **{"eta": 0.1} | keys)
    assert refusal.value.field == next(iter(keys))
