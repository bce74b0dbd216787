"""Models in their short forms, from the formula to the answer."""

import json

import formulaic
import numpy as np
import pytest
from scipy import integrate, stats
from sklearn.linear_model import LogisticRegression

import poisson_fem as pf
from poisson_fem.analysis import wells_lowest_first
from poisson_fem.service.jobs import work
from poisson_fem.service.names import RESULT
from tests.cli.running import run
from tests.problem.test_regression import TABLE

# Rubin, 1981
EFFECTS, ERRORS = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
TRIAL = TABLE[["h"]].assign(y=np.where(TABLE.y > 0.7, "yes", "no"))


def schools_by_quadrature():
    """Given τ, the effects are jointly Gaussian, and so is μ given them."""

    def moments(tau):
        variances = ERRORS**2 + tau**2
        weight = stats.multivariate_normal.pdf(EFFECTS, cov=np.diag(variances) + 25) * stats.cauchy.pdf(
            tau, 0, 5
        )
        return weight * np.array([1, (EFFECTS / variances).sum() / ((1 / variances).sum() + 1 / 25), tau])

    total, *means = integrate.quad_vec(moments, 0, np.inf, epsabs=0, epsrel=1e-7)[0]
    return np.array(means) / total


def test_eight_schools():
    problem = pf.Problem(
        parameters=["mu", "tau > 0", "theta[8]"],
        log_likelihood="normal(y, mu + tau*theta[school], sigma)",
        log_prior="normal(mu, 0, 5) + cauchy(tau, 0, 5) + sum(normal(theta, 0, 1))",
        data={"y": EFFECTS, "sigma": ERRORS, "school": range(8)},
    )
    solution = pf.solve(problem, order=0)
    for name, exact, published in zip(["mu", "tau"], schools_by_quadrature(), [4.41, 3.60], strict=True):
        mean, error = solution.coefficients(name)[0], solution.coefficient_errors(name)[0]
        assert abs(mean - exact) <= error < 0.05
        assert mean == pytest.approx(published, abs=0.033)  # the standard error of posteriordb's 10,000 draws


def test_a_regression_has_one_advice_as_a_formula_by_hand_and_from_jax(tmp_path):
    typed = pf.Problem(
        ["a", "b"],
        log_likelihood="y*(a + b*q) - log(1 + exp(a + b*q))",
        log_prior="-(a**2 + b**2)/50",
        data={"y": TRIAL.y == "yes", "q": TRIAL.h == "q"},
        batch_size=8,
    )
    expected = pf.advise(typed)
    TRIAL.to_csv(path := tmp_path / "trial.csv", index=False)
    flags = ["--regression", "y ~ .", "--family", "bernoulli", "--prior-sd", 5, "--batch-size", 8, "--json"]
    keys = {"regression": "y ~ .", "family": "bernoulli", "prior_sd": 5, "batch_size": 8}
    body = json.dumps({"task": "advise", "problem": keys | {"data": TRIAL.to_dict("list")}})
    name, served = next(work.run(body.encode(), tmp_path, tmp_path))
    assert name == RESULT
    for document in (run("advise", path, *flags).document, json.loads(served)):
        assert document["parameters"] == ["Intercept", "h[T.q]"]
        assert document["eta"] == pytest.approx(expected.eta, rel=1e-6)
    assert "--regression" in run("advise", path).err

    dist = pytest.importorskip("numpyro.distributions")
    from_jax = pf.Problem.from_jax(
        lambda w: dist.Normal(0, 5).log_prob(w).sum(),
        lambda w, row: dist.Bernoulli(logits=w[0] + w[1] * row[1]).log_prob(row[0]),
        np.zeros(2),
        typed.table,
        batch_size=8,
    )
    assert pf.advise(from_jax).eta == pytest.approx(expected.eta, rel=1e-6)


def test_the_mode_is_scikit_learns():
    data = TABLE.assign(y=TABLE.y > 0.7)
    problem = pf.Problem(regression="y ~ a*b + g", family="bernoulli", prior_sd=2, data=data)
    fit = LogisticRegression(C=4, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    fit.fit(formulaic.model_matrix("a*b + g", data), data.y)
    assert abs(problem.mean_gradient(fit.coef_)).max() < 1e-11
    gap = wells_lowest_first(problem)[0].minimum.points[0] - fit.coef_[0]
    assert problem.beta * gap @ problem.mean_hessian(fit.coef_)[0] @ gap < 1e-4**2  # in standard deviations


@pytest.mark.parametrize("terms", ["year", "year + I(year**2)", "0 + g + year", "year*h"])
def test_the_default_prior_leaves_unscaled_data_alone(terms):
    """The mode is the least-squares fit, to a hundredth of its standard errors."""
    data = TABLE.assign(year=2000 + 10 * TABLE.a, y=1e6 + 3e4 * (TABLE.y + TABLE.a**2))
    problem = pf.Problem(regression=f"y ~ {terms}", data=data)
    inverse = np.linalg.pinv(design := formulaic.model_matrix(terms, data).to_numpy())
    fit = inverse @ data.y
    sigma = (data.y - design @ fit).std()
    shift = (wells_lowest_first(problem)[0].minimum.points[0, :-1] - fit) / (
        sigma * np.linalg.norm(inverse, axis=1)
    )
    assert abs(shift).max() < 0.01
