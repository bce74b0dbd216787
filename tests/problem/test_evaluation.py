"""Values and derivatives against mpmath at high precision, and against closed forms."""

import mpmath
import numpy as np
import pytest
import scipy.special
from mpmath import cosh, erf, exp, log, ncdf, tanh

from poisson_fem.problem.problem import Problem


@pytest.mark.parametrize("name", ["pow", "logaddexp", "max", "sigmoid"])
def test_mixed_derivatives(name):
    reference = {"pow": pow, "logaddexp": lambda a, b: log(exp(a) + exp(b)), "max": max}.get(name, sigmoid)
    count = 1 if name == "sigmoid" else 2
    problem = Problem(["a", "b"], f"{name}({', '.join(['a*b + a**3', 'b/a'][:count])})**2", beta=1)
    point = (0.7, 0.4)

    def derivative(*orders):
        return float(mpmath.diff(lambda a, b: reference(*[a * b + a**3, b / a][:count]) ** 2, point, orders))

    hessian = [[derivative(2, 0), derivative(1, 1)], [derivative(1, 1), derivative(0, 2)]]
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
        ("log(1 - 0.5*(1 + erf(x)))", lambda x: log(mpmath.erfc(x) / 2), 1e4),
        ("log(erfc(x))", lambda x: log(mpmath.erfc(x)), 1e4),
        ("log(ndtr(x))", lambda x: log(ncdf(x)), 1e4),
        ("log(1 - Phi(x))", lambda x: log(ncdf(-x)), 1e4),
        ("log1p(-ndtr(x))", lambda x: log(ncdf(-x)), 1e4),
        ("log(3*ndtr(x)**z * (1 - ndtr(x))**(3 - z))", lambda x: log(3 * ncdf(x) ** 2 * ncdf(-x)), 1e4),
        ("log(ndtr(x)*exp(-x^2)/ndtr(2*x))", lambda x: log(ncdf(x) / ncdf(2 * x)) - x * x, 1e4),
        ("log(0.3*ndtr(x) + 0.7*ndtr(2*x))", lambda x: log(0.3 * ncdf(x) + 0.7 * ncdf(2 * x)), 1e4),
        (
            "log(ndtr(x + 1) - ndtr(x))",
            lambda x: log(ncdf(-x) - ncdf(-x - 1) if x > 0 else ncdf(x + 1) - ncdf(x)),
            20,
        ),
        ("exp(-x^2/2)/ndtr(x)", lambda x: exp(-x * x / 2) / ncdf(x), 5),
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


def test_repeated_rows_count_as_often_as_they_stand():
    """Against NumPy's sums over all the rows."""
    rng = np.random.default_rng(3)
    z, points = rng.permutation(np.repeat([0.5, -1.0, 2.0, 3.0], [40, 1, 1, 7])), rng.normal(size=(1500, 1))
    problem = Problem(["x"], "exp(x*z)", data={"z": z}, beta=1)
    for order, mean in enumerate((problem.mean_loss, problem.mean_gradient, problem.mean_hessian)):
        expected = (z**order * np.exp(points * z)).mean(axis=1)
        np.testing.assert_allclose(mean(points).ravel(), expected, rtol=1e-12, atol=1e-13)
