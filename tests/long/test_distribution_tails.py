"""Distributions far into their tails, in NumPy, the jets and the chains' vector code, against mpmath."""

import mpmath
import numpy as np

import poisson_fem as pf
from tests.sgld_kernels.test_functions import in_chains, in_jets, in_mpmath, in_numpy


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
