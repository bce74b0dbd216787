"""Advice and a step's bias past three parameters, against closed forms, laws on a line and long runs."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import solve_discrete_lyapunov
from scipy.optimize import brentq

import poisson_fem as pf

SHARED = Path(__file__).parents[3] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the real tables are not in this repository")
NAMES = [f"x{i}" for i in range(5)]


def with_gaussians(loss, **keys):
    """The loss in x0, and four more parameters that are chains of their own."""
    return pf.Problem(NAMES, f"{loss} + (x1**2 + x2**2 + x3**2 + x4**2)/8", beta=1, **keys)


class Regression:
    """Least squares with unit noise and a standard normal prior. Its chain's covariance has a closed form."""

    def __init__(self, d, rows, decades, batch_size):
        rng = np.random.default_rng(d)
        self.x = (rng.standard_normal((rows, d)) + 0.3) * np.logspace(0, decades, d)
        self.y = self.x @ (rng.standard_normal(d) / np.logspace(0, decades, d)) + rng.standard_normal(rows)
        self.names, self.rows, self.batch_size = [f"w{j}" for j in range(d)], rows, batch_size
        self.hessian = self.x.T @ self.x + np.eye(d)
        self.mean = np.linalg.solve(self.hessian, self.x.T @ self.y)
        self.problem = pf.Problem(
            self.names,
            log_likelihood=f"-(y - ({' + '.join(f'w{j}*c{j}' for j in range(d))}))**2/2",
            log_prior=f"-({' + '.join(f'{name}**2' for name in self.names)})/2",
            data={"y": self.y} | {f"c{j}": self.x[:, j] for j in range(d)},
            batch_size=batch_size,
        )

    def widening(self, eta):
        """Of each standard deviation, by iterating on the noise's dependence on the covariance."""
        x, n, h, d = self.x, self.rows, eta / self.rows, len(self.mean)
        residuals, gram, covariance = x @ self.mean - self.y, x.T @ x / n, np.zeros((d, d))
        pull = x.T @ residuals / n
        for _ in range(12):
            squares = residuals**2 + (x @ covariance * x).sum(axis=1)
            noise = (x.T * squares @ x / n - np.outer(pull, pull) - gram @ covariance @ gram) * n**2
            source = 2 * h * np.eye(d) + h**2 * noise / self.batch_size
            covariance = solve_discrete_lyapunov(np.eye(d) - h * self.hessian, source, "bilinear")
        return np.sqrt(np.diag(covariance) / np.diag(np.linalg.inv(self.hessian))) - 1


@pytest.mark.parametrize(("d", "rows", "decades"), [(4, 60, 3), (40, 400, 1), (200, 1000, 0)])
def test_linear_regression_with_batches(d, rows, decades):
    model = Regression(d, rows, decades, batch_size=16)
    advice = pf.advise(model.problem)
    exact = brentq(lambda eta: model.widening(eta).max() - 0.05, advice.eta / 2, 1.5 * advice.eta, rtol=1e-5)
    assert abs(advice.eta - exact) <= advice.eta_error < 0.01 * exact
    assert advice.confirmed_by == "polynomials"
    for name, mean, widening in zip(model.names, model.mean, model.widening(advice.eta), strict=True):
        centre, sd = advice.biases[f"mean of {name}"], advice.biases[f"sd of {name}"]
        assert abs(centre.bias) <= centre.error
        assert centre.unbiased == pytest.approx(mean, abs=1e-7 * sd.unbiased)
        assert sd.relative == pytest.approx(widening, abs=1e-7)
        assert sd.error < 1e-6 * sd.unbiased


@pytest.mark.parametrize(
    ("loss", "eta"),
    [
        ("1.5*({x}**2 - 1)**2 + 0.3*{x}", 0.03),  # two wells, which chains cross
        ("{x}**2/2 + 0.01*cos(8*{x})", 0.1),  # a ripple, on which the polynomials need no chains
        ("1e4*(exp({x}/50) - {x}/50)/4", 0.1),  # nearly Gaussian
        ("1e6*{x}**2/8 + logcosh(2e3*{x})", 5e-8),  # symmetric, and a million times stiffer than the rest
    ],
)
def test_a_chain_of_its_own_matches_the_exact_law_on_a_line(loss, eta):
    found = pf.step_bias(with_gaussians(loss.format(x="x0")), eta).biases
    exact = pf.step_bias(pf.Problem(["x0"], loss.format(x="x0"), beta=1), eta).biases
    for label, truth in exact.items():
        assert truth.source == "exact law"
        assert abs(found[label].bias - truth.bias) <= found[label].error + truth.error
        assert abs(found[label].unbiased - truth.unbiased) <= found[label].error + truth.error
    assert found["sd of x0"].error < 0.01 * exact["sd of x0"].unbiased < abs(exact["sd of x0"].bias)


@pytest.mark.parametrize("tolerance", [0.001, 0.15])
def test_tight_and_loose_tolerances_match_the_exact_law_on_a_line(tolerance):
    loss = "x0**2/2 + logcosh(x0 - 1)"
    advice, exact = (
        pf.advise(with_gaussians(loss), tolerance),
        pf.advise(pf.Problem(["x0"], loss, beta=1), tolerance),
    )
    assert abs(advice.eta - exact.eta) <= advice.eta_error < 0.3 * exact.eta


def test_chains_decide_at_a_kink():
    """Held against a plain run, and ρ against quadrature."""
    problem, x = with_gaussians("2*abs(x0) + x0**2/2"), np.linspace(-12, 12, 240_001)
    sd, run = pf.step_bias(problem, 0.05).biases["sd of x0"], pf.sample(problem, 0.05, observe=["x0**2"])
    assert sd.source == "chains"
    assert abs(sd.unbiased - np.sqrt(np.average(x**2, weights=np.exp(-2 * abs(x) - x**2 / 2)))) <= sd.error
    assert abs(sd.unbiased + sd.bias - np.sqrt(run.mean["x0**2"])) <= sd.error + 4 * run.stderr["x0**2"]
    assert sd.error < 0.01 * sd.unbiased


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        ("25*(x0**2 - 1)**2 + 0.3*x0", "do not cross between the loss's wells"),
        ("-log(0.9999*exp(-x0**2/2) + 1e-6*exp(-x0**2/20000))", "wide part of ρ"),
        ("x0**2/18 + 2*x0 + (exp(-x0) - 1/4)*(x1**2 + x2**2 + x3**2 + x4**2)/2", "funnel"),
    ],
)
def test_what_draws_cannot_see_is_refused(loss, cause):
    with pytest.raises(pf.Error, match=cause):
        pf.advise(with_gaussians(loss))


def test_a_tolerance_on_a_mean_of_an_observable():
    """The variance of x0 is 1/(1 − η/2)."""
    advice = pf.advise(with_gaussians("x0**2/2"), bias_tolerance={"x0**2 + x1": 0.02})
    assert abs(advice.eta - (2 - 2 / 1.02)) <= advice.eta_error < 0.01 * advice.eta


def test_the_length_of_a_badly_scaled_run():
    """The mean of y² over k steps has the variance 2(1 + R²)/(1 − R²)/k, and may be off by 0.02."""
    advice = pf.advise(with_gaussians("1e8*x0**2/2"))
    assert advice.eta == pytest.approx(1e-8 * (2 - 2 / 1.05**2), rel=0.01)
    assert advice.steps == pytest.approx(2 / (advice.eta / 4) / 0.02**2, rel=0.01)


@needs_shared
@pytest.mark.parametrize("name", ["wells_7", "diabetes_12", "robust_5"])
def test_the_reference_regressions(name):
    reference = json.loads((SHARED / f"reference/many/{name}.json").read_text())
    found = pf.step_bias(
        pf.Problem.from_file(SHARED / f"reference/many/{name}.toml"), reference["eta"]
    ).biases
    for label, truth in reference["biases"].items():
        kind, _, parameter = label.split()
        allowed = found[label].error + 4 * truth["stderr"]
        assert abs(found[label].bias - truth["bias"]) <= allowed
        assert abs(found[label].unbiased - truth["unbiased"]) <= allowed
        assert found[label].error <= {"sd": 0.01, "mean": 0.02}[kind] * found[f"sd of {parameter}"].unbiased


@needs_shared
def test_the_polynomials_serve_where_the_mesh_gives_out():
    """kidiq with an unknown σ. Its log σ settles long before the intercept, so a plain run shows it."""
    advice = pf.advise(problem := pf.Problem.from_file(SHARED / "failing/kidiq_sigma.toml"))
    sd, starts = advice.biases["sd of s"], advice.solution.gibbs.cloud.points[:, :16].reshape(-1, 3)
    draws = pf.sample(
        problem, advice.eta, chains=1024, steps=20_000, burn_in=500, start=starts, thin=100
    ).draws
    assert abs(draws[..., 2].std() - sd.unbiased - sd.bias) <= sd.error + 0.005 * sd.unbiased
    assert advice.limited_by == "sd of s"
    assert advice.eta_error < 0.1 * advice.eta
    assert advice.steps > 1e9
