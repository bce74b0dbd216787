"""Distributions by name, against scipy.stats in their bulk and mpmath in their tails."""

import pickle

import mpmath
import numpy as np
import pytest
from scipy import special, stats

import poisson_fem as pf
from sgld_kernels.expression.distributions import DISTRIBUTIONS
from tests.sgld_kernels.test_functions import in_chains, in_jets, in_mpmath, in_numpy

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


def negative_binomial(y, mu, phi):
    choose = mpmath.loggamma(y + phi) - mpmath.loggamma(phi) - mpmath.loggamma(y + 1)
    return choose + y * mpmath.log(mu / (mu + phi)) + phi * mpmath.log(phi / (mu + phi))


def student(z, nu):
    scale = mpmath.loggamma((nu + 1) / 2) - mpmath.loggamma(nu / 2) - mpmath.log(nu * mpmath.pi) / 2
    return scale - (nu + 1) / 2 * mpmath.log1p(z * z / nu)


exp, log = mpmath.exp, mpmath.log
TAILS = {
    "bernoulli(1, sigmoid(x))": (lambda x: -log(1 + exp(-x)), [-800, 800]),
    "binomial(0, 3, sigmoid(x))": (lambda x: -3 * log(1 + exp(x)), [-800, 800]),
    "bernoulli(0, Phi(x))": (lambda x: log(mpmath.ncdf(-x)), [-40, 800]),
    "bernoulli(0, 1 - exp(-exp(x)))": (lambda x: -exp(x), [-30, 30]),
    "poisson(0, exp(x))": (lambda x: -exp(x), [-800, 300]),
    "poisson(3, 2*exp(x))": (lambda x: 3 * (x + log(2)) - 2 * exp(x) - log(6), [-800, 30]),
    "neg_binomial_2(7, 3, exp(x))": (lambda x: negative_binomial(7, 3, exp(x)), [-100, 100]),
    "neg_binomial_2(0, 3, exp(x))": (lambda x: negative_binomial(0, 3, exp(x)), [-100, 40]),
    "neg_binomial_2_log(7, x, 1e15)": (lambda x: negative_binomial(7, exp(x), mpmath.mpf(1e15)), [-800, 1]),
    "student_t(2, exp(x), 0, 1)": (lambda x: student(2, exp(x)), [-100, 100]),
    "student_t(x, 1e18, 0, 1)": (lambda x: student(x, mpmath.mpf(1e18)), [2, 1e30]),
    "cauchy(2, 0, exp(x))": (lambda x: student(2 * exp(-x), mpmath.mpf(1)) - x, [-800, 800]),
    "beta(sigmoid(x), 2, 3)": (lambda x: log(12) + x - 3 * log(1 + exp(x)), [-800, 800]),
    "gamma(exp(x), 3, 2)": (lambda x: log(4) + 2 * x - 2 * exp(x), [-800, 100]),
    "logistic(x, 0, 1)": (lambda x: x - 2 * log(1 + exp(x)), [-800, 800]),
    "normal_lccdf(x, 0, 1)": (lambda x: log(mpmath.ncdf(-x)), [-30, 1e4]),
    "cauchy_lccdf(x, 0, 1)": (lambda x: log(0.5 - mpmath.atan(x) / mpmath.pi), [-1e12, 1e12]),
    "gumbel_lccdf(x, 0, 1)": (lambda x: log(-mpmath.expm1(-exp(-x))), [-30, 800]),
    "weibull_lcdf(2, 3, exp(x))": (lambda x: log(-mpmath.expm1(-8 * exp(-3 * x))), [15.6, 800]),
}


def test_the_tails_in_every_back_end():
    problems = [pf.Problem(["x"], formula, beta=1) for formula in TAILS]
    chains = in_chains(problems, [points for _, points in TAILS.values()])
    for problem, lanes, (exact, points) in zip(problems, chains, TAILS.values(), strict=True):
        expected = in_mpmath(exact, points, 2, digits=80)
        for found in (
            in_numpy(problem, np.array(points, float)[:, None]),
            lanes,
            in_jets(problem, points, 2),
        ):
            np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-13, err_msg=str(problem.sources))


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
