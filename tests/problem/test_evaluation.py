"""Values and derivatives against mpmath at high precision, and against closed forms."""

import mpmath
import numpy as np
import pytest
import scipy.special
import sympy
from mpmath import cosh, erf, exp, log, tanh

from poisson_fem.problem.problem import Problem
from poisson_fem.problem.rules import RULES
from sgld_kernels.functions import KINKED, SMOOTH

REFERENCES = {name: getattr(mpmath, name, None) for name in SMOOTH} | {
    "lgamma": mpmath.loggamma,
    "softplus": lambda t: log(1 + exp(t)),
    "logaddexp": lambda a, b: log(exp(a) + exp(b)),
    "max": max,
    "pow": pow,
}


def test_every_function_of_the_table_has_a_rule():
    assert set(RULES) == {"add", "mul", "pow", *SMOOTH, *KINKED}


@pytest.mark.parametrize("name", REFERENCES)
def test_two_derivatives_of_each_function(name):
    count = len(RULES[name].first)
    problem = Problem(["a", "b"], f"{name}({', '.join(['a*b + a**3', 'b/a'][:count])})**2", beta=1)
    point = (0.7, 0.4)

    def derivative(*orders):
        function = lambda a, b: REFERENCES[name](*[a * b + a**3, b / a][:count]) ** 2  # noqa: E731
        return float(mpmath.diff(function, point, orders))

    hessian = [[derivative(2, 0), derivative(1, 1)], [derivative(1, 1), derivative(0, 2)]]
    np.testing.assert_allclose(problem.mean_loss(point), [derivative(0, 0)], rtol=1e-13)
    np.testing.assert_allclose(
        problem.mean_gradient(point), [[derivative(1, 0), derivative(0, 1)]], rtol=1e-12
    )
    np.testing.assert_allclose(problem.mean_hessian(point), [hessian], rtol=1e-11)


def sigmoid(t):
    return 1 / (1 + exp(-t))


@pytest.mark.parametrize(
    ("formula", "function", "reach"),
    [
        ("log(1 + exp(x))", lambda x: log(1 + exp(x)), 800),
        ("log1p(exp(-x))", lambda x: log(1 + exp(-x)), 800),
        ("log(exp(x) + exp(2*x) + 3)", lambda x: log(exp(x) + exp(2 * x) + 3), 800),
        (
            "log(0.3*exp(-x^2)/2 + z*exp(-(x-1)^2))",
            lambda x: log(0.15 * exp(-(x**2)) + 2 * exp(-((x - 1) ** 2))),
            800,
        ),
        ("log((exp(x) + exp(-x))/2)", lambda x: log(cosh(x)), 800),
        ("log(cosh(x))", lambda x: log(cosh(x)), 800),
        ("log(sigmoid(x))", lambda x: log(sigmoid(x)), 800),
        ("log(1 - sigmoid(x))", lambda x: log(sigmoid(-x)), 800),
        ("log(1 - 1/(1 + exp(-x)))", lambda x: log(sigmoid(-x)), 800),
        ("log(1 - exp(x)/(1 + exp(x)))", lambda x: log(sigmoid(-x)), 800),
        ("log(1 - (1 + exp(-x))**-1)", lambda x: log(sigmoid(-x)), 800),
        ("log(sigmoid(x)**z * (1 - sigmoid(x))**(3 - z))", lambda x: log(sigmoid(x) ** 2 * sigmoid(-x)), 800),
        ("x + exp(x)/(exp(x) + exp(-x) + 1)", lambda x: x + exp(x) / (exp(x) + exp(-x) + 1), 800),
        ("x + 1/(1 + exp(-x))", lambda x: x + sigmoid(x), 800),
        ("x + exp(x)/(z + exp(x))", lambda x: x + exp(x) / (2 + exp(x)), 800),
        ("x + exp(x)*exp(1 - x)", lambda x: x + exp(1), 800),
        ("log(exp(x^2) - 1)", lambda x: log(exp(x**2) - 1), 800),
        ("log(1 + 2^x)", lambda x: log(1 + 2**x), 2000),
        ("log(1 - tanh(x))", lambda x: log(2 * sigmoid(-2 * x)), 800),
        ("x + tanh(x)", lambda x: x + tanh(x), 800),
        ("log(1 - 0.5*(1 + erf(x)))", lambda x: log(mpmath.erfc(x) / 2), 15),
        ("log(1 + x^2)*1e20", lambda x: log(1 + x**2) * 1e20, 1e-10),
        ("erf(x)", erf, 1e-10),
    ],
)
def test_tails_neither_overflow_nor_cancel(formula, function, reach):
    problem = Problem(["x"], formula, data={"z": [2.0]}, beta=1)
    points = [-reach, 0.7, reach]
    with mpmath.workdps(60):
        expected = np.array([[float(d) for d in mpmath.diffs(function, mpmath.mpf(x), 2)] for x in points])
    found = [
        problem.mean_loss(points),
        problem.mean_gradient(points)[:, 0],
        problem.mean_hessian(points)[:, 0, 0],
    ]
    np.testing.assert_allclose(np.transpose(found), expected, rtol=1e-10, atol=1e-14)


def test_a_narrow_mode_far_from_the_origin_keeps_its_digits():
    problem = Problem(["x"], "((x - 5000)/0.003)**2/2 + exp(x - 5000)", beta=1)
    offset = 2.0**-9
    assert problem.mean_loss([5000 + offset])[0] == pytest.approx(
        (offset / 0.003) ** 2 / 2 + np.exp(offset), 1e-15
    )


def test_logistic_regression_over_many_blocks_of_rows():
    random, d = np.random.default_rng(1), 30
    features, points = random.normal(size=(20_000, d)), random.normal(size=(2, d))
    predictor = " + ".join(f"w{k}*u{k}" for k in range(d))
    data = {f"u{k}": features[:, k] for k in range(d)}
    problem = Problem([f"w{k}" for k in range(d)], f"log(1 + exp({predictor})) + w0**2", data=data, beta=1)
    t, first = points @ features.T, np.eye(d)[0]
    p = scipy.special.expit(t)
    losses = np.logaddexp(0, t) + points[:, :1] ** 2
    gradients = p[:, :, None] * features + 2 * (points * first)[:, None]
    hessians = [(features.T * w) @ features / len(features) + 2 * np.diag(first) for w in p * (1 - p)]
    np.testing.assert_allclose(problem.row_losses(points), losses, rtol=1e-12)
    np.testing.assert_allclose(problem.mean_loss(points), losses.mean(axis=1), rtol=1e-12)
    np.testing.assert_allclose(problem.row_gradients(points), gradients, atol=1e-12)
    np.testing.assert_allclose(problem.mean_gradient(points), gradients.mean(axis=1), atol=1e-12)
    np.testing.assert_allclose(problem.mean_hessian(points), hessians, atol=1e-12)


def test_powers_by_a_column_are_smooth_at_zero():
    problem = Problem(["x"], "x**k + k**(x + 2)", data={"k": [0.0, 1.0, 2.0]}, beta=1)
    np.testing.assert_allclose(problem.row_gradients([0.0]).ravel(), [0, 1, 4 * np.log(2)])
    np.testing.assert_allclose(problem.mean_hessian([0.0]).ravel(), [(2 + 4 * np.log(2) ** 2) / 3])


def test_outside_the_domain_both_value_and_slope_are_nan():
    problem = Problem(["x"], "x - log(x)", beta=1)
    assert np.isnan([problem.mean_loss([-1.0])[0], problem.mean_gradient([-1.0])[0, 0]]).all()


def test_sympy_differentiates_the_loss_to_the_same_gradient():
    problem = Problem(["a", "b"], "(a - 2*b)**4/3 + sin(a*b)/(1 + b^2) + sqrt(1 + a^2)", beta=1)
    at = dict(zip(problem.symbols, (0.3, -0.8), strict=True))
    expected = [float(sympy.diff(problem.loss, symbol).subs(at)) for symbol in problem.symbols]
    np.testing.assert_allclose(problem.mean_gradient([0.3, -0.8])[0], expected, rtol=1e-13)
