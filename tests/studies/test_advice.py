"""Expected steps come from the closed forms of a Gaussian's stationary variance, or from a dense kernel."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import norm

import poisson_fem as pf
from poisson_fem import advise, bias_map, step_bias
from poisson_fem.laws import quantiles
from poisson_fem.laws.referees import NO_ESTIMATE, Referees
from poisson_fem.studies.advice import referees as advice_referees
from poisson_fem.studies.advice.search import first_crossing
from tests.cli.running import EXAMPLES
from tests.reference.problems import reference_problem

Z = np.array([-1.5, -0.2, 0.4, 2.1, 0.9, -0.7])
GAUSSIAN = pf.Problem(["x"], "x**2/2", beta=1)
NOISY = pf.Problem(["x"], "(x - z)**2", data={"z": Z}, beta=5, batch_size=2)
WELL = pf.Problem(["x"], "(x**2 - 1)**2/4 + x/10", beta=4)
VARIANCE_RATIOS = {
    "euler": lambda u: 2 / (2 - u),
    "implicit-euler": lambda u: 2 / (2 + u),
    "heun": lambda u: (1 - u / 2) / (1 - u / 2 + u**2 / 4),
}


def noisy_sd(eta, batch=2):
    """Vollmer, Zygalakis and Teh, for the curvature 2."""
    noise = 4 * Z.var() / batch if batch else 0.0
    return np.sqrt((2 / 5 + eta * noise) / (2 * (2 - 2 * eta)))


def well_moments(eta):
    """E x and E x² from the dense transition matrix of the Euler chain."""
    x = np.linspace(-3, 3, 500)
    kernel = np.exp(-((x - (x - eta * (x**3 - x + 0.1))[:, None]) ** 2) / eta)
    masses = np.linalg.matrix_power(kernel / kernel.sum(axis=1, keepdims=True).clip(1e-300), 2**14)[250]
    return np.array([x, x**2]) @ masses / masses.sum()


@pytest.fixture
def no_law(monkeypatch):
    def refuse(*_):
        raise pf.AccuracyError("No law today.")

    monkeypatch.setattr(advice_referees, "quick_law", refuse)
    monkeypatch.setattr(quantiles, "quick_law", refuse)
    monkeypatch.setattr(quantiles, "exact_law", refuse)
    return refuse


@pytest.mark.parametrize("scheme", VARIANCE_RATIOS)
@pytest.mark.parametrize("tolerance", [1e-6, 0.05, 0.4])
def test_every_scheme_on_a_gaussian(scheme, tolerance):
    top = 100 if scheme == "implicit-euler" else 1.99
    exact = brentq(lambda u: abs(np.sqrt(VARIANCE_RATIOS[scheme](u)) - 1) - tolerance, 0, top, xtol=1e-18)
    advice = advise(GAUSSIAN.changed(scheme=scheme), tolerance)
    assert 0 <= exact - advice.eta <= advice.eta_error < 5e-3 * exact
    assert (advice.limited_by, advice.confirmed_by) == ("sd of x", "exact law")
    assert advice.lyapunov_eta == pytest.approx(exact, rel=1e-5)
    assert bool(advice.libraries) == (scheme == "euler")


def test_a_law_that_proved_too_fine_is_not_asked_for_again(monkeypatch):
    refused = []

    def rough_law(problem, eta, tol):
        if tol < 1e-4:
            refused.append(eta)
            raise pf.AccuracyError("Too fine.", "tol")
        return pf.exact_law(problem, eta, tol)

    monkeypatch.setattr(advice_referees, "quick_law", rough_law)
    monkeypatch.setattr(advice_referees, "_SLIGHT", 0.0)
    advice = advise(pf.Problem(["x", "y"], "x**2/2 + y**2/4", beta=1), 0.3)
    assert len(refused) == 1 < len(advice.trials)
    assert abs(advice.eta - 2 * (1 - 1.3**-2)) <= advice.eta_error < 0.01


@settings(max_examples=8)
@given(batch=st.integers(1, 40), tolerance=st.floats(1e-3, 0.5))
def test_minibatches(batch, tolerance):
    exact = brentq(lambda eta: noisy_sd(eta, batch) / noisy_sd(0) - 1 - tolerance, 0, 0.99)
    advice = advise(NOISY.changed(batch_size=batch), tolerance)
    assert abs(exact - advice.eta) <= advice.eta_error < 5e-3 * exact


def test_a_tolerance_on_observables():
    x = np.linspace(-4, 4, 2001)
    rho = np.exp(-4 * ((x**2 - 1) ** 2 / 4 + x / 10))
    advice = advise(WELL, bias_tolerance={"x": 0.5, "x**2": 0.02})
    assert advice.limited_by == "x**2"
    assert abs(well_moments(advice.eta)[1] - x**2 @ rho / rho.sum()) == pytest.approx(0.02, rel=1e-3)
    assert advise(WELL, bias_tolerance=0.02, observe=lambda x: x[0] ** 2).eta == pytest.approx(advice.eta)


def test_the_crossing_is_the_first():
    def excess(eta):
        return 1.5 * np.exp(-(np.log(eta / 0.1) ** 2)) + eta**4

    assert first_crossing(excess, 1.5) == pytest.approx(0.1 * np.exp(-np.sqrt(np.log(1.5))), rel=1e-4)


@pytest.mark.parametrize(("problem", "options"), [(WELL, {}), (GAUSSIAN, {"bias_tolerance": 0.01})])
def test_advice_stays_short_of_the_stability_limit(problem, options):
    advice = advise(problem, **options)
    assert advice.limited_by == "stability"
    assert 0.8 < advice.eta / advice.stability_limit.eta < 0.96
    assert "No bias reaches its tolerance" in repr(advice)


def test_the_advised_run_has_the_advised_precision():
    advice = advise(NOISY)
    start, centred = Z.mean() + 3 * noisy_sd(0), f"(x - {Z.mean()})**2"
    options = {"steps": advice.steps, "burn_in": advice.burn_in, "start": [start], "observe": centred}
    deviations = np.sqrt(pf.sample(NOISY, advice.eta, chains=256, **options).chain_means[centred])
    assert deviations.std() / noisy_sd(0) == pytest.approx(0.01, rel=0.2)
    assert 3 * (1 - 2 * advice.eta) ** advice.burn_in == pytest.approx(0.01, rel=0.15)
    assert advice.gradient_evaluations == 2 * (advice.burn_in + advice.steps)


@pytest.mark.parametrize(("batch", "expected"), [(32, 0.0235), (256, 0.172)])
def test_wells(batch, expected):
    problem = reference_problem("wells_logistic").changed(batch_size=batch)
    advice = advise(problem, sd_tolerance=0.05)
    assert advice.eta == pytest.approx(expected, rel=3e-3)
    assert advice.libraries["blackjax"].step == pytest.approx(expected / 3020, rel=3e-3)


def test_the_lyapunov_estimate_fails_on_the_mixture():
    advice = advise(pf.Problem.from_file(EXAMPLES / "mixture.toml"))
    assert (advice.eta, advice.lyapunov_eta) == pytest.approx((0.049, 0.0165), rel=0.01)


def test_the_moment_equations_confirm_three_dimensions():
    advice = advise(pf.Problem(list("xyz"), "x**2/2 + y**2 + 2*z**2", beta=1))
    assert abs(advice.eta - (2 - 2 / 1.05**2) / 4) <= advice.eta_error < 0.01 * advice.eta
    assert (advice.limited_by, advice.confirmed_by) == ("sd of z", "moment equations")


def test_the_polynomials_find_the_step_where_the_series_is_out_of_range(no_law, monkeypatch):
    monkeypatch.setattr(Referees, "by_equations", lambda *_: NO_ESTIMATE)
    advice = advise(GAUSSIAN.changed(scheme="heun"), 0.4)
    exact = brentq(lambda u: np.sqrt(VARIANCE_RATIOS["heun"](u)) - 0.6, 0, 1.99)
    assert abs(advice.eta - exact) <= advice.eta_error < 0.01 * exact
    assert advice.biases["sd of x"].source == "polynomials"


def test_the_moment_equations_confirm_a_tolerance_too_tight_for_chains(no_law):
    advice = advise(GAUSSIAN, 1e-4, effort=0.01)
    assert abs(advice.eta - (2 - 2 / 1.0001**2)) <= advice.eta_error < 0.01 * advice.eta
    assert advice.biases["sd of x"].source == "moment equations"


@pytest.mark.parametrize(
    ("loss", "eta"), [("3.5*log(1 + x**2/6)", 0.199), ("x**2/2 + sqrt(x**2 + 0.01**2)", 0.0642)]
)
def test_heavy_tails_and_smoothed_kinks(loss, eta):
    """The steps are from a dense Nyström solve."""
    assert advise(pf.Problem(["x"], loss, beta=1)).eta == pytest.approx(eta, rel=5e-3)


def test_where_the_referees_give_out_the_last_confirmed_step_is_advised(no_law, monkeypatch):
    asked = Referees.by_equations
    monkeypatch.setattr(
        Referees, "by_equations", lambda *given: asked(*given) if given[1].eta < 0.1 else NO_ESTIMATE
    )
    problem = pf.Problem(["x"], "x**2/8 + logcosh(2*x)/4", beta=1)
    advice = advise(problem, effort=1e-9)
    assert 0.09 < advice.eta < 0.1 < advise(problem).eta < advice.eta + advice.eta_error
    assert advice.limited_by == "the end of the search"


@pytest.mark.parametrize("loss", ["x**4/4", "x**6"])
def test_a_well_with_a_flat_bottom(loss):
    """Held against long chains at the advised step."""
    problem = pf.Problem(["x"], loss, beta=1)
    advice = advise(problem, 0.005)
    run, sd = pf.sample(problem, advice.eta, steps=4000), advice.biases["sd of x"]
    assert (
        abs(run.mean["x**2"] - (sd.unbiased + sd.bias) ** 2) < 4 * run.stderr["x**2"] < 0.005 * sd.unbiased**2
    )
    assert advise(problem).eta > advice.eta


def test_an_outlier_row():
    """For a linear chain, Var x = (2/β + η Var z)/(2 − η)."""
    z = np.append(np.zeros(999), 100.0)
    advice = advise(pf.Problem(["x"], "(x - z)**2/2", data={"z": z}, beta=1000, batch_size=1))
    exact = brentq(lambda eta: (2 + 1000 * eta * z.var()) / (2 - eta) - 1.05**2, 0, 1, xtol=1e-18)
    assert abs(advice.eta - exact) <= advice.eta_error < 1e-3 * exact


@pytest.mark.parametrize("call", [advise, bias_map, lambda problem: step_bias(problem, 0.1)])
def test_a_refusal_names_no_option_of_the_solver(call):
    with pytest.raises(pf.AccuracyError, match="strengthen the prior") as refusal:
        call(pf.Problem(["x"], "1.25*log(1 + x**2)", beta=1))
    assert not re.search("cut=|[Rr]aise tol|the order|memory_limit", str(refusal.value))


def test_what_cannot_be_confirmed_is_refused(no_law, monkeypatch):
    monkeypatch.setattr(Referees, "by_equations", lambda *_: NO_ESTIMATE)
    with pytest.raises(pf.AccuracyError, match=r"cannot be confirmed.*smaller beta"):
        advise(pf.Problem(["x"], "(x**2 - 1)**2/4 + x/100", beta=160, scheme="heun"))


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"sd_tolerance": 5}, "sd_tolerance"),
        ({"sd_tolerance": np.nan}, "sd_tolerance"),
        ({"bias_tolerance": {"x": 0}}, "bias_tolerance"),
        ({"bias_tolerance": {}}, "bias_tolerance"),
        ({"bias_tolerance": 0.1, "observe": []}, "observe"),
        ({"effort": -1}, "effort"),
        ({"seed": 0.5}, "seed"),
    ],
)
def test_bad_options(options, field):
    with pytest.raises(pf.InputError) as refusal:
        advise(GAUSSIAN, **options)
    assert refusal.value.field == field


def check_gaussian_table(result, deviation, worst):
    shift = norm.ppf(0.975) * (deviation - 1)
    expected = {"mean of x": 0, "sd of x": deviation - 1, "2.5% of x": -shift, "97.5% of x": shift}
    for label, bias in expected.items():
        assert abs(result.biases[label].bias - bias) <= result.biases[label].error < worst


def test_the_bias_of_a_users_step():
    result = step_bias(GAUSSIAN, 1.6, "welling-teh", observe="x**2")
    check_gaussian_table(result, np.sqrt(2 / 1.2), 1e-3)
    assert result.eta == 0.8
    assert result.biases["x**2"].bias == pytest.approx(2 / 1.2 - 1, rel=1e-5)
    assert result.biases["97.5% of x"].unbiased == pytest.approx(norm.ppf(0.975))
    with pytest.raises(pf.StabilityError):
        step_bias(GAUSSIAN, 4.2, "welling-teh")


@pytest.mark.parametrize(("eta", "source"), [(0.01, "series"), (0.9, "series"), (1.8, "polynomials")])
def test_the_table_without_an_exact_law(no_law, eta, source):
    result = step_bias(GAUSSIAN, eta)
    check_gaussian_table(result, np.sqrt(2 / (2 - eta)), 0.1)
    assert result.biases["97.5% of x"].source == source


def test_where_no_chain_can_be_afforded_the_table_has_wide_bars(request, monkeypatch):
    """Against the exact law, which the second call is denied."""
    exact = step_bias(WELL, 0.1).biases
    monkeypatch.setattr("poisson_fem.laws.referees.quick_law", request.getfixturevalue("no_law"))
    with pytest.raises(pf.AccuracyError, match="takes chains"):
        step_bias(WELL, 0.1, effort=1e-9, sd_precision=1e-4)
    found = step_bias(WELL, 0.1, effort=1e-9).biases
    for label, row in found.items():
        assert abs(row.bias - exact[label].bias) <= row.error < (5 if "%" in label else 0.005)
        assert row.source == "moment equations"


def test_the_table_in_three_dimensions():
    result = step_bias(pf.Problem(list("xyz"), "x**2/2 + y**2/4 + z**2/3", beta=1), 0.15)
    check_gaussian_table(result, np.sqrt(2 / 1.85), 0.1)
    assert (result.biases["sd of x"].source, result.biases["2.5% of x"].source) == (
        "moment equations",
        "series",
    )


def test_the_map():
    chart = bias_map(NOISY, checkpoint=False)
    assert chart.batch_sizes == [1, 2, 4, None]
    assert chart.trusted[:, 0].all()
    assert not chart.stable[:, -1].any()
    near = bias_map(NOISY, batch_sizes=[2], etas=[0.9], checkpoint=False)
    assert near.excess.item() == pytest.approx((noisy_sd(0.9) / noisy_sd(0) - 1) / 0.05, rel=1e-5)
    for row, batch in enumerate(chart.batch_sizes):
        known = chart.trusted[row]
        exact = (noisy_sd(chart.etas[known], batch) / noisy_sd(0) - 1) / 0.05
        assert (abs(chart.excess[row, known] - exact) <= chart.excess_errors[row, known]).all()
        assert 0.049 < noisy_sd(chart.safe_etas[row], batch) / noisy_sd(0) - 1 <= 0.05
        # A mean of (x/sd)² has σ² = 2/curvature, and is wanted to 0.02.
        assert chart.cost[row, 0] == pytest.approx((batch or 6) / (chart.etas[0] * 0.02**2), rel=0.1)
    with ThreadPoolExecutor(2) as executor:
        np.testing.assert_array_equal(
            bias_map(NOISY, executor=executor, checkpoint=False).excess, chart.excess
        )


@pytest.mark.parametrize("options", [{"etas": []}, {"etas": [0.1, -1]}, {"batch_sizes": [0]}, {"etas": 0.1}])
def test_bad_maps(options):
    with pytest.raises(pf.InputError) as refusal:
        bias_map(NOISY, **options)
    assert refusal.value.field in options


def test_advice_survives_pickling():
    advice = advise(NOISY)
    assert repr(pickle.loads(pickle.dumps(advice))) == repr(advice)
