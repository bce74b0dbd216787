"""SGLD on x²/2 is the autoregression X' = (1 − η)X + sqrt(2η)ξ, for which everything has a closed form."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import poisson_fem as pf
from poisson_fem import debias, debiasing_cost
from poisson_fem.studies.debias.draws import average
from tests.cli.running import EXAMPLES

GAUSSIAN = pf.Problem(["x"], "x**2/2", beta=1)
WELL = pf.Problem.from_file(EXAMPLES / "double_well_minibatch.toml")


def draws_at(eta, chains, length, seed=0):
    noise = np.sqrt(2 * eta) * np.random.default_rng(seed).standard_normal((chains, length))
    noise[:, 0] /= np.sqrt(1 - (1 - eta) ** 2)
    return lfilter([1], [1, eta - 1], noise)


@pytest.fixture(scope="module")
def solution():
    return pf.solve(GAUSSIAN, order=3)


def test_the_bias_and_its_error(solution):
    result = debias(solution, draws_at(0.2, 4, 100_000), "x**2", eta=0.2)
    assert result.bias == pytest.approx(0.1 + 0.1**2 + 0.1**3, rel=1e-6)
    assert 2 / 1.8 - 1 - result.bias <= result.bias_error < 2e-3
    assert abs(result.mean - 1) < 3 * result.stderr < (result.raw_mean - 1) / 5
    assert result.stderr == pytest.approx(2 / 1.8 * np.sqrt(2 * 1.64 / 0.36 / 400_000), rel=0.05)


def test_where_the_series_misses_the_bias_a_referee_has_it(solution):
    result = debias(solution, draws_at(1.6, 1, 40_000), "x**2", eta=1.6)
    assert abs(result.bias - 4) <= result.bias_error < 1e-4  # the series has 1.95
    assert "outside the range of the order-3 series" in result.note


@pytest.mark.parametrize(("chains", "length"), [(1, 4000), (4, 1000), (30, 100), (400, 3)])
def test_standard_errors_cover(chains, length):
    found = [average(draws_at(0.05, chains, length, seed)) for seed in range(300)]
    assert np.std([each.mean / each.stderr for each in found]) == pytest.approx(1, abs=0.13)


def test_interleaved_chains_do_not_pass_for_independent_draws():
    draws = draws_at(0.05, 8, 5000)
    assert average(draws.T.reshape(1, -1)).stderr == pytest.approx(np.sqrt(2 / 0.05 / draws.size), rel=0.35)


@settings(max_examples=20)
@given(eta=st.floats(0.05, 0.5), chains=st.integers(1, 70), seed=st.integers(0, 1000))
def test_honest_draws_are_taken(solution, eta, chains, seed):
    result = debias(solution, draws_at(eta, chains, 10_000 // chains, seed), "x**2", eta)
    assert abs(result.mean - 1) < 4 * result.stderr + result.bias_error


def test_every_form_of_draws(solution):
    import xarray

    draws = draws_at(0.2, 3, 2000)
    frame = pd.DataFrame({"note": "a", "chain": np.tile([0, 1, 2], 2000), "x": draws.T.ravel()})
    dataset = xarray.Dataset({"x": (("draw", "chain"), draws.T)})
    forms = [draws[..., None], draws.tolist(), {"x": draws}, frame, frame.set_index("chain"), dataset]
    single = [
        draws[0],
        draws[0][:, None],
        {"x": draws[0]},
        pd.DataFrame({"x": draws[0]}),
        pd.Series(draws[0]),
    ]
    for plain, others in ((draws, forms), (draws[:1], single)):
        expected = debias(solution, plain, "x**2", 0.2)
        for form in others:
            result = debias(solution, form, "x**2", 0.2)
            assert (result.mean, result.stderr) == pytest.approx((expected.mean, expected.stderr), rel=1e-10)


def test_our_own_runs():
    solution = pf.solve(WELL, order=3)
    x = np.linspace(-4, 4, 801)
    rho = np.exp(-WELL.beta * WELL.mean_loss(x))
    run = pf.sample(WELL, 0.1, chains=256, steps=100_000, thin=40, observe="x**2")
    for draws, formula, values in ((run, "x ^ 2", x**2), (run, "x**4", x**4), (run.to_arviz(), "x**2", x**2)):
        result, exact = debias(solution, draws, formula), values @ rho / rho.sum()
        assert abs(result.mean - exact) < 4 * result.stderr + result.bias_error < abs(result.bias) / 2
    assert debias(solution, run, "x**2").raw_mean == run.mean["x**2"]
    with pytest.raises(pf.InputError, match=r"have η = 0\.1"):
        debias(solution, run, "x**2", eta=0.05)
    with pytest.raises(pf.InputError, match="differ in their loss"):
        debias(pf.solve(GAUSSIAN), run, "x**2")
    with pytest.raises(pf.InputError, match="differ in their batch_size"):
        debias(pf.solve(WELL.changed(batch_size=3)), run, "x**2")
    with pytest.raises(pf.InputError, match="kept no draws"):
        debias(solution, pf.sample(WELL, 0.1, steps=100, observe="x**2"), "x**4")
    with pytest.raises(pf.AccuracyError, match="not mixed"):
        debias(solution, pf.sample(WELL, 0.001, steps=10, burn_in=0, start=[3], observe="x**2"), "x**2")


DRAWS = draws_at(0.2, 1, 40_000)[0]


@pytest.mark.parametrize(
    ("draws", "eta", "words"),
    [
        (DRAWS, None, "Give eta"),
        (DRAWS, 0.002, "not from this problem"),
        (draws_at(0.2, 1, 40_000)[0] + 0.2, 0.2, "not from this problem"),
        (np.append(DRAWS, np.nan), 0.2, "Draw 40,001 of chain 1"),
        (np.append(DRAWS, 1e200), 0.2, "huge"),
        (DRAWS[:100], 0.2, "independent ones"),
        (DRAWS[:1], 0.2, "independent ones"),
        (np.zeros(1000), 0.2, "independent ones"),
        (np.zeros((2, 100, 3)), 0.2, "shape"),
        ([], 0.2, "array of numbers"),
        ("draws.csv", 0.2, "array of numbers"),
        ({"X": DRAWS}, 0.2, "Did you mean 'X'"),
        ({"x": DRAWS[:3], "chain": [0, 0, 1]}, 0.2, "one length"),
        (DRAWS, 2.5, "stability limit"),
    ],
)
def test_refusals(solution, draws, eta, words):
    with pytest.raises(pf.Error, match=words):
        debias(solution, draws, "x**2", eta)


def test_a_solution_must_have_a_bias_and_error_bars():
    for solution in ("x**2/2", pf.solve(GAUSSIAN, 0), pf.solve(GAUSSIAN, 2, adapt=False)):
        with pytest.raises(pf.InputError):
            debias(solution, DRAWS, "x**2", 0.2)


def test_the_cost_on_a_gaussian():
    """b_N = (η/2)^(N+1) and σ² = 2, and the best step leaves a bias of ε/sqrt(2N + 3)."""
    errors = np.array([1e-5, 1e-7])
    cost = debiasing_cost(GAUSSIAN, "x**2", order=2, errors=errors)
    for n in range(3):
        etas = 2 * (errors / np.sqrt(2 * n + 3)) ** (1 / (n + 1))
        assert cost.etas[n] == pytest.approx(etas, rel=0.04)
        assert cost.steps[n] == pytest.approx(2 / (etas * errors**2 * (1 - 1 / (2 * n + 3))), rel=0.05)


def test_the_cost_against_the_exact_law():
    cost, solution = debiasing_cost(WELL, "x**2", errors=[1e-3, 1e-5, 1e-6]), pf.solve(WELL, 2)
    for n in range(3):
        for eta, bound, error in zip(cost.etas[n], cost.biases[n], cost.errors, strict=True):
            left = abs(pf.exact_law(WELL, eta).expect("x**2") - solution.density(eta, n).expect("x**2"))
            assert bound / 3 < left <= bound < error
        assert np.log10(cost.etas[n, 1] / cost.etas[n, 2]) == pytest.approx(1 / (n + 1), abs=0.04)
    assert (cost.gradient_evaluations == 2 * cost.steps).all()


@pytest.mark.parametrize("shape", [(8, 20_000), (2000, 50)])
def test_the_standard_error_holds_with_draws_on_the_first_axis(shape):
    """Against the variance of the mean of a stationary AR(1) series."""
    values, lags = np.random.default_rng(0).standard_normal(shape), np.arange(shape[1])
    for step in lags[1:]:
        values[:, step] = 0.8 * values[:, step - 1] + 0.6 * values[:, step]
    exact = np.sqrt((2 * (1 - lags / shape[1]) @ 0.8**lags - 1) / values.size)
    assert average(values.T).stderr == average(values).stderr == pytest.approx(exact, rel=0.1)


Y = np.random.default_rng(0).standard_normal(100)
Y = (Y - Y.mean()) / Y.std()
NORMAL_MEAN = pf.Problem(["x"], log_likelihood="-(y - x)**2/2", data={"y": Y}, batch_size=10)


def draws_by(sampler, length, seed=0):
    """Of the normal mean at η = 0.02, whose control variates cancel the batch noise exactly."""
    random = np.random.default_rng(seed)
    epochs = np.tile(Y, (4 * (length + 500) // 10, 1))
    rows = random.permuted(epochs, axis=1) if sampler == "reshuffled" else random.choice(Y, epochs.shape)
    batches = rows.reshape(4, -1, 10).mean(axis=2) * (sampler != "control variates")
    return lfilter([1], [1, -0.98], 0.02 * batches + 0.02 * random.standard_normal(batches.shape))[:, 500:]


@pytest.fixture(scope="module")
def noisy():
    return pf.solve(NORMAL_MEAN, order=2)


@pytest.mark.parametrize("sampler", ["reshuffled", "control variates"])
@pytest.mark.parametrize("seed", range(3))
def test_draws_of_another_sampler(noisy, sampler, seed):
    result = debias(noisy, draws_by(sampler, 50_000, seed), "x**2", 0.02)
    assert abs(result.mean - 0.01) <= min(result.total_error, abs(result.raw_mean - 0.01))
    assert "do not fit" in result.note and "Reshuffled epochs or control variates" in result.note


def test_a_long_reshuffled_run_is_refused_with_a_remedy_that_works(noisy):
    draws = draws_by("reshuffled", 200_000)
    with pytest.raises(pf.InputError, match=r"Reshuffled epochs.*set reshuffle"):
        debias(noisy, draws, "x**2", 0.02)
    result = debias(NORMAL_MEAN.changed(reshuffle=True), draws, "x**2", 0.02)
    assert abs(result.mean - 0.01) <= result.total_error < 3e-4


@pytest.mark.parametrize("off", [-2.9, -2.2, 0.0, 2.2, 2.9])
def test_honest_draws_that_are_off_by_chance(noisy, off):
    draws = draws_by("fresh", 5000)
    squares = average(draws**2)
    draws *= np.sqrt(0.011 / 0.99 / (squares.mean - off * squares.stderr))
    result = debias(noisy, draws, "x**2", 0.02)
    assert result.bias == pytest.approx(0.011 / 0.99 - 0.01, rel=1e-3)
    assert abs(result.mean - 0.01) <= result.total_error < 3 * result.stderr
    assert bool(result.note) == bool(off)


def test_rare_jumps():
    """ρ's mean is from quadrature. The order-2 series overstates the chain's 2.277692 by 0.08."""
    z = np.append(np.zeros(9998), [1, 1])
    problem = pf.Problem(
        ["x"], log_likelihood="z*x - softplus(x)", log_prior="-x**2/50", data={"z": z}, batch_size=1
    )
    run = pf.sample(problem, 3.0, chains=1024, steps=100_000, observe="(x + 8.581)**2")
    result = debias(pf.solve(problem, 2), run, "(x + 8.581)**2")
    assert abs(result.bias - (2.277692 - 0.5143438)) <= result.bias_error + 1e-6 < 0.085
    assert abs(result.mean - 0.5143438) <= result.total_error and not result.note


def test_the_cost_of_an_observable_that_grows_fast():
    """The chain's mean of exp(3x) is exp(4.5/(1 − η/2))."""
    cost = debiasing_cost(GAUSSIAN, "exp(3*x)", order=1, errors=[1.0])
    missed = np.exp(4.5 / (1 - cost.etas[:, 0] / 2)) - np.exp(4.5) * (1 + [0, 2.25] * cost.etas[:, 0])
    assert (missed <= cost.biases[:, 0]).all() and (cost.biases[:, 0] < 1.2 * missed).all()
