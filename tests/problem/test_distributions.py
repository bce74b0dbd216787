"""Distributions by name, against scipy.stats."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

import poisson_fem as pf
from sgld_kernels.expression.distributions import DISTRIBUTIONS

LINE, HALF, COUNTS = [-3.2, 0.0, 0.4, 25.0], [0.02, 0.7, 3.0, 11.0], [0, 1, 4, 12]
# The arguments after the variate, in a positive a, and the same distribution in SciPy.
CASES = {
    "std_normal": ("", LINE, lambda a: stats.norm()),
    "normal": ("a - 1, a", LINE, lambda a: stats.norm(a - 1, a)),
    "student_t": ("3*a, a - 1, a", LINE, lambda a: stats.t(3 * a, a - 1, a)),
    "cauchy": ("a - 1, a", LINE, lambda a: stats.cauchy(a - 1, a)),
    "double_exponential": ("a - 1, a", LINE, lambda a: stats.laplace(a - 1, a)),
    "logistic": ("a - 1, a", LINE, lambda a: stats.logistic(a - 1, a)),
    "gumbel": ("a - 1, 2*a", LINE, lambda a: stats.gumbel_r(a - 1, 2 * a)),
    "skew_normal": ("a - 1, a, -2*a", LINE, lambda a: stats.skewnorm(-2 * a, a - 1, a)),
    "half_normal": ("a", HALF, lambda a: stats.halfnorm(0, a)),
    "half_cauchy": ("a", HALF, lambda a: stats.halfcauchy(0, a)),
    "lognormal": ("a - 1, a", HALF, lambda a: stats.lognorm(a, 0, np.exp(a - 1))),
    "exponential": ("a", HALF, lambda a: stats.expon(0, 1 / a)),
    "gamma": ("3*a, a", HALF, lambda a: stats.gamma(3 * a, 0, 1 / a)),
    "inv_gamma": ("3*a, a", HALF, lambda a: stats.invgamma(3 * a, 0, a)),
    "chi_square": ("a", HALF, stats.chi2),
    "weibull": ("a, 3*a", HALF, lambda a: stats.weibull_min(a, 0, 3 * a)),
    "rayleigh": ("a", HALF, lambda a: stats.rayleigh(0, a)),
    "pareto": ("0.01, a", HALF, lambda a: stats.pareto(a, 0, 0.01)),
    "beta": ("a, 3*a", [0.01, 0.5, 0.999], lambda a: stats.beta(a, 3 * a)),
    "uniform": ("-a, 11 + a", HALF, lambda a: stats.uniform(-a, 11 + 2 * a)),
    "bernoulli": ("a/(2 + a)", [0, 1], lambda a: stats.bernoulli(a / (2 + a))),
    "bernoulli_logit": ("a", [0, 1], lambda a: stats.bernoulli(special.expit(a))),
    "binomial": ("12, a/(2 + a)", COUNTS, lambda a: stats.binom(12, a / (2 + a))),
    "binomial_logit": ("12, a", COUNTS, lambda a: stats.binom(12, special.expit(a))),
    "beta_binomial": ("12, a, 3*a", COUNTS, lambda a: stats.betabinom(12, a, 3 * a)),
    "poisson": ("a", COUNTS, stats.poisson),
    "poisson_log": ("a", COUNTS, lambda a: stats.poisson(np.exp(a))),
    "neg_binomial_2": ("a + 2, a", COUNTS, lambda a: stats.nbinom(a, a / (2 * a + 2))),
    "neg_binomial_2_log": ("a, a", COUNTS, lambda a: stats.nbinom(a, a / (a + np.exp(a)))),
    "neg_binomial": ("3*a, a", COUNTS, lambda a: stats.nbinom(3 * a, a / (1 + a))),
}
METHODS = {"lpdf": "logpdf", "lpmf": "logpmf", "lcdf": "logcdf", "lccdf": "logsf"}


def likelihood(formula, parameters=("x",), **data):
    return pf.Problem(parameters, log_likelihood=formula, data=data or None)


@pytest.mark.parametrize("name", [n for n in DISTRIBUTIONS if n.rpartition("_")[2] in METHODS])
def test_each_is_scipys_and_survives_pickling(name):
    stem, _, suffix = name.rpartition("_")
    arguments, y, law = CASES[stem.replace("laplace", "double_exponential")]
    call = f"({', '.join(filter(None, ['y', arguments.replace('a', 'exp(x)')]))})"
    problem = pickle.loads(pickle.dumps(likelihood(name + call, y=y)))
    expected = [getattr(law(np.exp(x)), METHODS[suffix])(y) for x in (-0.6, 0.0, 0.9)]
    np.testing.assert_allclose(-problem.row_losses([[-0.6], [0.0], [0.9]]), expected, rtol=1e-11, atol=1e-14)
    if suffix in ("lpdf", "lpmf"):
        assert likelihood(stem + call, y=y).root is problem.root


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("poisson(y, y*exp(x))", 0),
        ("poisson(y, x**2)", 0),
        ("neg_binomial_2(y, y*exp(x), 2)", 0),
        ("binomial(y, y, sigmoid(x))", 0),
        ("gamma(y, 1, 2*exp(x))", np.log(2)),
        ("weibull(y, 1, 2*exp(x))", -np.log(2)),
        ("weibull_lccdf(y, exp(x), 2)", 0),
        ("beta(y, 1, 3*exp(x))", np.log(3)),
        ("xlogy(y, x) + xlog1py(y, x - 1)", 0),
    ],
)
def test_a_zero_at_the_edge_of_the_support(formula, expected):
    problem = likelihood(formula, y=[0])
    assert -problem.mean_loss([[0.0]])[0] == pytest.approx(expected, abs=1e-14)
    assert np.isfinite(problem.mean_hessian([[0.0]])).all()


@pytest.mark.parametrize(
    ("formula", "bad", "words"),
    [
        ("poisson_log(y, x)", -1, "y ≥ 0"),
        ("poisson(y, exp(x))", 1.5, "whole number"),
        ("bernoulli(y, sigmoid(x))", 2, "y ≤ 1"),
        ("binomial_logit(y, 5, x)", 6, "y ≤ N"),
        ("gamma(y, 1, exp(x))", -0.5, "y ≥ 0"),
        ("gamma(y, exp(x), 1)", 0, "y = 0"),
        ("exponential_lccdf(y, exp(x))", -2, "y ≥ 0"),
        ("normal(1, x, y)", 0, "sigma > 0"),
        ("uniform(y, 0, 3) - x**2", 4, "y ≤ beta"),
    ],
)
def test_data_outside_the_support_is_refused_with_its_row(formula, bad, words):
    stored = pf.Problem.from_document(likelihood(formula, y=[1, 1]).to_document())
    for make in (lambda y: likelihood(formula, y=y), lambda y: stored.with_table({"y": y})):
        with pytest.raises(pf.InputError, match="row 3") as refusal:
            make([1, 1, bad, 1])
        assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("formula", "declaration"),
    [
        ("exponential(x, 1)", "x > 0"),
        ("uniform(x, 0.1, 0.3)", "0.1 < x < 0.3"),
        ("beta(x, 1, 1)", "0 < x < 1"),
        ("normal(y, 0, x)", "x > 0"),
        ("bernoulli(1, x)", "0 < x < 1"),
        ("uniform(y, 0, x)", "x > 2.7"),
    ],
)
def test_a_parameter_that_can_leave_the_support_is_told_its_declaration(formula, declaration):
    with pytest.raises(pf.InputError, match=f'"{declaration}"'):
        likelihood(formula, y=[1, 2.7])
    assert np.isfinite(likelihood(formula, [declaration], y=[1, 2.7]).mean_loss([[-9.0], [9.0]])).all()


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("normal(x, 0)", r"normal\(y, mu, sigma\)"),
        ("gamma(x, 2)", "or one as the gamma function"),
        ("normal(x, 0, -1)", "sigma > 0"),
        ("poisson(x, 3)", "whole number"),
        ("gamma_lccdf(2, 1, exp(x))", "gamma_lccdf is not available"),
        ("huber(x - 2, 1)", r"huber\(delta, r\)"),
    ],
)
def test_a_wrong_call_is_refused(formula, words):
    with pytest.raises(pf.InputError, match=words):
        likelihood(formula)


def test_shared_names_keep_their_meanings():
    problem = likelihood("gamma(gamma, 2, 1) + gamma(gamma) + logistic(beta)", ["beta"], gamma=[4.0])
    assert -problem.mean_loss([[0.0]])[0] == pytest.approx(np.log(4) - 4 + 6 + 0.5)


def test_a_python_function_has_them_too():
    def log_likelihood(x, z):
        return pf.log_density("poisson", z.y, np.exp(x[0])) - special.huber(1.5, x[0].clip(max=2) - z.y)

    traced = pf.Problem(["x"], log_likelihood=log_likelihood, data={"y": [0, 3]})
    expected = stats.poisson(np.exp(0.4)).logpmf([0, 3]) - special.huber(1.5, [0.4, -2.6])
    np.testing.assert_allclose(-traced.row_losses([[0.4]])[0], expected, rtol=1e-14)
    assert "require" not in traced.sources["log_likelihood"]
    np.testing.assert_allclose(pf.log_density("gamma", HALF, 2, 3), stats.gamma(2, 0, 1 / 3).logpdf(HALF))
    with pytest.raises(pf.InputError, match="row 2"):
        traced.with_table({"y": [0, -3]})
