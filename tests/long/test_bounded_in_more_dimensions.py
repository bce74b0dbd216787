"""Bounded parameters on a plane and by the polynomials, against scipy.stats and the problem by hand."""

import numpy as np
import pytest
from scipy import stats

import poisson_fem as pf

DATA = {"data": {"y": [0.2, 1.1, -0.7, 2.0, 0.4, 1.5, -0.1, 0.9] * 2}, "batch_size": 4}
PLANE = pf.Problem(["m", "v > 0"], log_likelihood="-log(v)/2 - (y - m)**2/(2*v)", log_prior="-log(v)", **DATA)
PLANE_BY_HAND = pf.Problem(["m", "u"], log_likelihood="-u/2 - (y - m)**2/(2*exp(u))", **DATA)
MANY = pf.Problem(
    ["r[2] > 0", "0 < p < 1", "x < 2", "m"],
    "sum(r - 11*log(r)) - 9*log(p) - 19*log(1 - p) + (2 - x) - 15*log(2 - x) + 5*m**2",
    beta=1,
)
LEVELS = np.array([0.05, 0.6])


def test_the_normal_models_posterior_on_a_plane():
    y, solution = np.array(DATA["data"]["y"]), pf.solve(PLANE, 1)
    variance = stats.invgamma(7.5, scale=8 * y.var())
    points = np.array([[0.5, 0.6], [0.9, 1.3]])
    joint = variance.pdf(points[:, 1]) * stats.norm(y.mean(), np.sqrt(points[:, 1] / 16)).pdf(points[:, 0])
    assert solution.rho(points) == pytest.approx(joint, rel=1e-4)
    found = solution.quantile("v", LEVELS)
    assert (abs(found - variance.ppf(LEVELS)) <= found.error).all() and found.error.max() < 1e-3
    hand = pf.solve(PLANE_BY_HAND, 1)
    assert solution.coefficients("v") == pytest.approx(hand.coefficients("exp(u)"), rel=1e-4)
    assert solution.mu(1)(points) == pytest.approx(hand.mu(1)(PLANE.points(points)), rel=1e-3)

    run = pf.sample(PLANE, 0.005, chains=256, steps=4000, ranges={"m": [-1, 2], "v": [0, 3]})
    areas = np.outer(*map(np.diff, run.joint.edges))
    assert (run.joint.density * areas).sum(axis=0).cumsum() == pytest.approx(
        variance.cdf(run.joint.edges[1][1:]), abs=0.03
    )


@pytest.fixture(scope="module")
def many():
    return pf.solve(MANY, 1)


def test_the_polynomials_marginals_are_gamma_and_beta_laws(many):
    expected = {
        "r[1]": stats.gamma(12).ppf(LEVELS),
        "p": stats.beta(10, 20).ppf(LEVELS),
        "x": 2 - stats.gamma(16).isf(LEVELS),
    }
    for name, quantiles in expected.items():
        found = many.quantile(name, LEVELS)
        assert (abs(found - quantiles) <= found.error).all()
        assert found.error.max() < 0.1 * np.ptp(quantiles)
    marginal = many.marginal("x")
    assert marginal.cdf(expected["x"]) == pytest.approx(LEVELS, abs=marginal.error)
    assert marginal(expected["x"]) == pytest.approx(stats.gamma(16).pdf(2 - expected["x"]), rel=0.15)
    entry = many.to_document()["by_parameter"]["x"]
    assert abs(entry["mean"] + 14) <= entry["mean_error"] < 0.1
    assert abs(entry["sd"] - 4) <= entry["sd_error"] < 0.1


def test_a_steps_bias_by_the_polynomials_is_that_of_each_line_by_hand():
    biases, eta = pf.step_bias(MANY, 0.02).biases, 0.02
    lines = {
        "x": ("exp(u) - 16*u", "2 - exp(u)", lambda ends: 2 - np.exp(ends[::-1])),
        "p": ("10*softplus(-u) + 20*softplus(u)", "sigmoid(u)", lambda ends: 1 / (1 + np.exp(-ends))),
    }
    for name, (loss, formula, mapped) in lines.items():
        law = pf.exact_law(pf.Problem(["u"], loss, beta=1), eta)
        mean = law.expect(formula)
        values = mean, np.sqrt(law.expect(f"({formula})**2") - mean**2), *mapped(law.interval("u"))
        for kind, value in zip(("mean", "sd", "2.5%", "97.5%"), values, strict=True):
            found = biases[f"{kind} of {name}"]
            assert abs(found.unbiased + found.bias - value) <= 2 * found.error < 0.5 * values[1]


def test_vectors_go_to_arviz_and_back_as_arrays(many):
    pytest.importorskip("arviz")
    run = pf.sample(MANY, 0.01, chains=64, steps=2000, thin=10)
    data = run.to_arviz()
    assert np.array_equal(data.posterior["r"], run.draws[:, :, :2])
    found = pf.debias(many, data, "r[1]", 0.01)
    assert found.raw_mean == pytest.approx(run.draws[:, :, 1].mean())
    assert abs(found.mean - 12) <= found.total_error < 0.3
