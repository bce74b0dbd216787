"""Reshuffled epochs, SGHMC and control variates in the public calls, against Gaussian closed forms."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import loggamma

import poisson_fem as pf
from tests.cli import running

Y = np.random.default_rng(0).normal(size=50)
LOCATION = pf.Problem(["x"], log_likelihood="-(y - x)**2/2", data={"y": Y}, batch_size=5)


def epoch_variance(eta, sizes):
    """Of x' = (1 − η) x + η·(a batch's mean of y) + noise, over all places, from each batch's own weight."""
    n, sizes, history = len(Y), np.array(sizes), 400
    within = Y.var(ddof=1) * (np.diag(1 / sizes) - 1 / n)
    weights = eta * (1 - eta) ** np.arange(history * len(sizes))[::-1]
    places = [np.append(weights[k:], np.zeros(k)).reshape(history, -1) for k in range(len(sizes))]
    return 2 / (n * (2 - eta)) + np.mean([np.einsum("ei,ij,ej", each, within, each) for each in places])


def sghmc_variance(eta, friction, refresh):
    """With the full gradient on U = x²/2, by iterating the libraries' update on the covariance."""
    matrix, source = np.array([[1, eta], [-eta, 1 - eta * friction]]), np.diag([0, 2 * friction * eta])
    covariance = np.eye(2)
    for update in range(6000):
        if refresh and update % refresh == 0:
            covariance = np.diag([covariance[0, 0], 1.0])
        covariance = matrix @ covariance @ matrix.T + source
    return covariance[0, 0]


CASES = {
    "equal batches": (LOCATION.changed(reshuffle=True), 0.2, epoch_variance(0.2, [5] * 10)),
    "a last batch": (LOCATION.changed(reshuffle=True, batch_size=7), 0.1, epoch_variance(0.1, [7] * 7 + [1])),
    "dropped": (
        LOCATION.changed(reshuffle=True, batch_size=7, drop_last=True),
        0.1,
        epoch_variance(0.1, [7] * 7),
    ),
    "control variates": (LOCATION.changed(control_variates=True, reshuffle=True), 0.3, 2 / (50 * 1.7)),
    **{
        f"sghmc, refresh {refresh}": (
            pf.Problem(["x"], "x**2/8", beta=4, scheme="sghmc", friction=0.8, refresh=refresh),
            0.2,
            sghmc_variance(0.2, 0.8, refresh),
        )
        for refresh in (None, 6)
    },
}


@pytest.mark.parametrize("case", CASES)
def test_chains_and_the_bias_follow_the_closed_form(case):
    problem, eta, variance = CASES[case]
    square = f"(x - {Y.mean() * (problem.rows > 1)})**2"
    run = pf.sample(problem, eta, chains=512, steps=1000, observe=square)
    assert run.steps % problem.sampler.estimator.epoch == 0
    assert abs(run.mean[square] - variance) < 4 * run.stderr[square] < 0.04 * variance
    sd = pf.step_bias(problem, eta).biases["sd of x"]
    assert sd.unbiased + sd.bias == pytest.approx(variance**0.5, rel=1e-8)


def test_the_advised_step_has_the_tolerated_bias_and_blames_the_last_batch():
    problem = CASES["a last batch"][0]
    advice = pf.advise(problem)
    low, high = (epoch_variance(advice.eta + side * advice.eta_error, [7] * 7 + [1]) for side in (-1, 1))
    assert low < 1.05**2 / 50 < high and advice.eta_error < 0.01 * advice.eta
    whole, rest = (
        math.sqrt(50 * epoch_variance(advice.eta, sizes)) - 1 for sizes in ([7] * 7 + [1], [7] * 7)
    )
    assert advice.last_batch_share == pytest.approx(1 - rest / whole, rel=1e-3)
    assert "short batch of 1 row" in str(advice) and "drop_last=True" in str(advice)
    dropped = pf.advise(problem.changed(drop_last=True))
    assert dropped.eta > 1.3 * advice.eta and "short batch" not in str(dropped)


def test_a_tolerance_below_the_floor_of_fresh_momenta_is_refused_with_a_remedy_that_works():
    """As the step falls, ten updates leave the variance at 10/9: an sd that is 5.4% too large."""
    problem = pf.Problem(["x"], "x**2/2", beta=1, scheme="sghmc", friction=0.01, refresh=10)
    with pytest.raises(pf.AccuracyError, match="10/9") as caught:
        pf.advise(problem)
    problem = problem.changed(**caught.value.remedies[0].options)
    advice = pf.advise(problem)
    assert sghmc_variance(advice.eta, 0.01, problem.refresh) ** 0.5 == pytest.approx(1.05, abs=5e-4)


def test_too_little_friction_is_refused_with_a_remedy_that_works():
    problem = pf.Problem(["x"], "exp(x) - 5*x", beta=1, scheme="sghmc", friction=1e-4)
    with pytest.raises(pf.AccuracyError, match="friction=") as caught:
        pf.advise(problem, 0.2)
    assert pf.advise(problem.changed(**caught.value.remedies[-1].options), 0.2).limited_by.startswith("sd")


def test_a_tiny_step_is_answered_from_chains_at_a_larger_one():
    """As η falls, the law of ten updates tends to ρ^(9/10): here a log-gamma with 9/10 of the shape."""
    problem = pf.Problem(["x"], "exp(x) - 5*x", beta=1, scheme="sghmc", refresh=10)
    biases = pf.step_bias(problem, 1e-6).biases
    rho, law = loggamma(5), loggamma(4.5, loc=-math.log(0.9))
    truths = {
        "mean": law.mean() - rho.mean(),
        "sd": law.std() - rho.std(),
        "2.5%": law.ppf(0.025) - rho.ppf(0.025),
    }
    for kind, truth in truths.items():
        assert abs(biases[f"{kind} of x"].bias - truth) < biases[f"{kind} of x"].error
    assert biases["sd of x"].error < truths["sd"]


def test_a_mean_that_is_carried_down_keeps_the_error_of_rho():
    problem = pf.Problem(["x"], "exp(x) - z*x", data={"z": [4, 5, 6]}, beta=1, batch_size=1, reshuffle=True)
    mean, error, source = pf.solve(problem, 0).density(1e-9).chain_mean("sin(3*x)")
    assert (
        source == "chains"
        and abs(mean - loggamma(5).expect(lambda x: np.sin(3 * x), lb=-9, ub=5)) < error < 0.02
    )


def test_reshuffled_draws_are_debiased():
    """The draws are from a plain loop over shuffled epochs. ρ's variance is 1/n."""
    random, eta, x, draws = np.random.default_rng(1), 0.2, np.zeros(64), []
    for _ in range(200):
        for batch in random.permuted(np.tile(Y, (64, 1)), axis=1).reshape(64, 10, 5).mean(axis=2).T:
            draws.append(x := x - eta * (x - batch) + math.sqrt(2 * eta / 50) * random.normal(size=64))
    result = pf.debias(CASES["equal batches"][0], np.array(draws[100:]).T, f"(x - {Y.mean()})**2", eta)
    assert result.bias == pytest.approx(CASES["equal batches"][2] - 1 / 50, rel=1e-6)
    assert abs(result.mean - 1 / 50) < result.total_error < result.bias / 10


@pytest.mark.parametrize("keys", [{"reshuffle": True}, {"scheme": "sghmc"}], ids=str)
@pytest.mark.parametrize(
    "call",
    [
        pf.solve,
        lambda problem: pf.solve(problem, order=3),
        lambda problem: pf.solve(problem, order=0, degree=4),
        lambda problem: pf.solve(problem, method="mesh", order=0),
        lambda problem: pf.solve(problem, method="polynomial"),
        lambda problem: pf.exact_law(problem, 0.01),
        lambda problem: pf.transient(problem, [0.0], 0.01, [1], "x"),
        lambda problem: pf.debiasing_cost(problem, "x"),
        lambda problem: pf.solve_poisson(problem, "x").chain_length(0.1, 0.01),
        pf.step_size_study,
        pf.mesh_study,
        lambda problem: pf.generalization_study(problem),
    ],
)
def test_what_needs_the_series_refuses_and_names_what_works(keys, call):
    with pytest.raises(pf.InputError, match=r"depend on the position alone.*pf\.advise.*pf\.sample"):
        call(LOCATION.changed(**keys))


def test_the_command_solves_at_order_zero_as_the_library_does(tmp_path):
    (path := tmp_path / "problem.toml").write_text('parameters = ["x"]\nloss = "x**2/2"\nbeta = 1\n')
    keys = "--scheme", "sghmc", "--friction", "1", "--refresh", "10"
    found = running.run("solve", path, *keys, "--order", "0", "--eta", "0.1", "--observe", "x**2", "--json")
    assert found.document["density"]["mean"]["x**2"] == pytest.approx(sghmc_variance(0.1, 1, 10))


def test_one_remedy_takes_away_both_momenta_and_epochs():
    problem = LOCATION.changed(scheme="sghmc", refresh=20, reshuffle=True, drop_last=True)
    with pytest.raises(pf.InputError, match="scheme=euler and reshuffle=False") as caught:
        pf.solve(problem)
    assert problem.changed(**caught.value.remedies[-1].options).to_document() == LOCATION.to_document()


def test_a_flag_that_switches_a_sampler_off_takes_the_files_keys_for_it_too(tmp_path):
    (tmp_path / "z.csv").write_text("z\n-1\n0\n1\n")
    plain = 'parameters = ["x"]\nloss = "(x - z)**2/2"\nbeta = 1\ndata = "z.csv"\nbatch_size = 2\n'
    (tmp_path / "plain.toml").write_text(plain)
    (tmp_path / "other.toml").write_text(
        plain + 'scheme = "sghmc"\nfriction = 0.5\nrefresh = 20\nreshuffle = true\ndrop_last = true\n'
    )
    assert "--scheme euler and --no-reshuffle" in " ".join(
        running.run("solve", tmp_path / "other.toml").err.split()
    )
    ran = running.run("solve", tmp_path / "other.toml", "--scheme", "euler", "--no-reshuffle", "--json")
    assert ran.document == running.run("solve", tmp_path / "plain.toml", "--json").document


@pytest.mark.parametrize(("friction", "limit"), [(0.5, 0.5), (2.5, 1.0)])
def test_sghmc_is_refused_from_the_step_at_which_its_update_expands(friction, limit):
    """The eigenvalues of [[1, η], [−η, 1 − ηγ]] leave the circle at η = γ, or where η² − 2ηγ + 4 = 0."""
    problem = pf.Problem(["x"], "x**2/2", beta=1, scheme="sghmc", friction=friction)
    assert pf.check(problem).stability_limit == pytest.approx(limit)
    with pytest.raises(pf.StabilityError):
        pf.sample(problem, 1.01 * limit)


def test_sghmc_in_the_libraries_units():
    kept = LOCATION.changed(scheme="sghmc", friction=3.0)
    fresh = kept.changed(refresh=20)
    (step,) = pf.library_steps(fresh, 0.01).values()
    assert (step.library, step.step, step.temperature, step.scale) == ("BlackJAX", 0.01, 1, 50)
    assert step.options == {"alpha": 3.0, "num_integration_steps": 20}
    assert list(pf.library_steps(kept, 0.01)) == ["posteriors"]
    # On the mean log posterior its momenta have the variance T, so they carry x less far by sqrt(T).
    assert pf.eta_from(kept, 0.1, "posteriors", 1 / 50) == pytest.approx(0.1 / 50**0.5)
    for problem, units, cause in [(kept, "blackjax", "refresh=10"), (kept, "posteriors", "temperature=1")]:
        with pytest.raises(pf.InputError, match=cause):
            pf.eta_from(problem, 0.1, units)


def test_sgmcmcjax_takes_the_full_gradient_for_a_batch_of_all_rows():
    problem = LOCATION.changed(batch_size=50)
    assert "sgmcmcjax" not in pf.library_steps(problem, 0.1)
    with pytest.raises(pf.InputError, match=r"full gradient.*replace=False"):
        pf.eta_from(problem, 0.001, "sgmcmcjax")
    assert pf.eta_from(problem.changed(replace=False), 0.001, "sgmcmcjax") == pytest.approx(0.05)


LOGISTIC = pf.Problem(
    ["a", "b"], "softplus(z*(a + b*u)) + exp(a)*u**2 + b**2", data={"z": np.sign(Y), "u": Y[::-1]}, beta=3
)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.floats(-2, 2), min_size=4, max_size=4))
def test_control_variates_centre_each_row_at_their_point(numbers):
    centre, point = np.reshape(numbers, (2, 2))
    problem = LOGISTIC.changed(batch_size=3, control_variates=centre)
    expected = LOGISTIC.row_gradients(point) - LOGISTIC.row_gradients(centre) + LOGISTIC.mean_gradient(centre)
    assert problem.row_gradients(point) == pytest.approx(expected, abs=1e-12)


def test_a_stored_problem_keeps_what_it_took_from_its_mode():
    problem = LOGISTIC.changed(batch_size=3, control_variates=True, preconditioner="dense", scheme="sghmc")
    assert abs(problem.mean_gradient(problem.control_point)).max() < 1e-8
    inverse = np.linalg.inv(problem.mean_hessian(problem.control_point)[0])
    assert problem.preconditioner_matrix == pytest.approx(inverse, rel=1e-6)
    assert problem.friction == pytest.approx(3**0.5, rel=0.01)
    for other in (pickle.loads(pickle.dumps(problem)), pf.Problem.from_document(problem.to_document())):
        assert other.to_document() == problem.to_document() and not other.findings.of_target


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"drop_last": True}, "reshuffle=True"),
        ({"friction": 1}, "scheme=sghmc"),
        ({"scheme": "sghmc", "refresh": 1}, "at least 2"),
        ({"preconditioner": "Dense"}, "Did you mean 'dense'"),
        ({"preconditioner": [1, 2, 3]}, "2 × 2"),
        ({"preconditioner": [1, 0]}, "positive diagonal"),
        ({"preconditioner": [[1, 0], [0.5, 1]]}, "not a root"),
        ({"preconditioner": [[1, 2], [2, 1]]}, "positive definite"),
        ({"control_variates": "yes"}, "true, false, or one point"),
    ],
)
def test_wrong_keys_are_refused(keys, cause):
    with pytest.raises(pf.InputError, match=cause):
        LOGISTIC.changed(**keys)
