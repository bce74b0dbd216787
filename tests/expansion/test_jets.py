"""Taylor coefficients from the machine, against mpmath's at 60 digits and more."""

import operator

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poisson_fem.expansion.indices import multi_indices
from poisson_fem.expansion.jets.program import Program
from poisson_fem.expansion.jets.recording import Graph
from sgld_kernels.expression.graph import parameter
from sgld_kernels.expression.table import F

x, y = parameter(0), parameter(1)

EXACT = {
    "softplus": lambda t: mpmath.log1p(mpmath.exp(t)),
    "logaddexp": lambda a, b: mpmath.log(mpmath.exp(a) + mpmath.exp(b)),
    "add": operator.add,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": mpmath.power,
}


def exact(node, at):
    if node.args:
        return (EXACT.get(node.op) or getattr(mpmath, node.op))(*(exact(arg, at) for arg in node.args))
    return at[node] if node in at else mpmath.mpf(node.value)


def derivatives(expression, points, degree, symbols=(x,)):
    jets, jet = Graph(expression, len(symbols)).record(degree, is_framed=False)
    program = Program(jets.tape, [jets.derivative(jet, a) for a in multi_indices(len(symbols), degree)])
    return program(np.ones(1), np.empty((0, 1)), np.reshape(points, (-1, len(symbols))))


def exact_derivatives(expression, point, degree, digits=60):
    with mpmath.workdps(digits):
        return [float(value) for value in mpmath.diffs(lambda t: exact(expression, {x: t}), point, degree)]


@pytest.mark.parametrize(
    ("expression", "point"),
    [
        *((f(x), point) for f in (F.softplus, F.sigmoid, F.tanh) for point in (-100, -30, 30, 100)),
        (F.logaddexp(-(x**2), x / 1e9), 9.0),
        (F.logaddexp(x, 2 * x), 0.4),
        (F.erfc(x), 12.0),
        (F.log(F.exp(-(x**2)) + F.exp(-((x - 1) ** 2))), 0.2),
        (F.expm1(x), 1e-20),
        (F.log1p(x), 1e-20),
        (F.atan(x), -1e5),
        (x**-3, -0.7),
        (x**2.5, 0.7),
        ((1 + x**2) ** 0.5, -1.7),
        (x**x, 1.7),
        (2**x, -1.7),
        (x**2**0.5, 1.7),
    ],
)
def test_tails_and_powers_keep_their_relative_accuracy(expression, point):
    expected = exact_derivatives(expression, point, 13, digits=120)
    np.testing.assert_allclose(derivatives(expression, point, 13)[:, 0], expected, rtol=1e-11)


@pytest.mark.parametrize("point", [1e-3, 11.9, 1e6])
def test_lgamma_against_polygamma(point):
    expected = [float(mpmath.psi(k, point)) for k in range(17)]
    np.testing.assert_allclose(derivatives(F.lgamma(x), point, 17)[1:, 0], expected, rtol=1e-14)


@pytest.mark.parametrize("point", [0.5, 9.99, 10.01, 14.01, 20.01, 30.0, 44.01, 1e3])
def test_the_rest_of_lgamma_keeps_its_digits_where_its_series_takes_over(point):
    with mpmath.workdps(40):
        t = mpmath.mpf(point)
        expected = [float(mpmath.psi(k, t) + mpmath.factorial(k - 1) / (-t) ** k) for k in range(1, 17)]
    np.testing.assert_allclose(derivatives(F.lgamma_rest(x), point, 17)[2:, 0], expected, rtol=2e-14)


def test_whole_powers_are_exact_at_zero_and_below():
    assert derivatives(x**3, [0.0, -2.0], 5).T.tolist() == [[0, 0, 0, 6, 0, 0], [-8, 12, -12, 6, 0, 0]]


def test_stable_functions_do_not_overflow():
    assert derivatives(F.softplus(x), [1e300, -1e300], 2).T.tolist() == [[1e300, 1, 0], [0, 0, 0]]
    assert derivatives(F.tanh(x), [1e4, -1e4], 2).T.tolist() == [[1, 0, 0], [-1, 0, 0]]
    assert derivatives(F.logaddexp(x, -x), -1e9, 2).T.tolist() == [[1e9, -1, 0]]


def test_a_kink_takes_the_larger_side():
    assert derivatives(F.max(x**2, -x), [3.0, -0.5], 2).T.tolist() == [[9, 6, 2], [0.5, -1, 0]]


@pytest.mark.parametrize("name", ["exp", "log", "log1p"])
def test_vector_functions_match_numpy_everywhere(name):
    sizes = np.concatenate([np.logspace(-323, 308, 3000), np.linspace(0, 2, 999), np.linspace(700, 750, 999)])
    points = np.concatenate([sizes, -sizes, [np.inf, -np.inf, np.nan, -1]])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(points)
    np.testing.assert_allclose(
        derivatives(getattr(F, name)(x), points, 0)[0], expected, rtol=5e-16, atol=1e-323
    )


@pytest.mark.parametrize(
    "expression",
    [x**0.5, x**0.3, F.lgamma(x), F.softplus(F.log(x)), F.max(1, F.log(x))],
)
def test_undefined_is_nan(expression):
    assert np.isnan(derivatives(expression, -1.5, 0)).all()


BOUNDED = [F.sin, F.cos, F.tanh, F.atan, F.asinh, F.erf, F.sigmoid, F.softplus]
expressions = st.recursive(
    st.sampled_from([x, y, x - y / 2, x * y, y + 1 / 3]),
    lambda inner: st.one_of(
        st.builds(lambda f, a: f(a), st.sampled_from(BOUNDED), inner),
        st.builds(lambda f, a, b: f(a, b), st.sampled_from([F.add, F.mul, F.logaddexp]), inner, inner),
        st.builds(lambda a, p: (1 + a**2) ** p, inner, st.sampled_from([-1, 2, 0.3, y / 4])),
    ),
    max_leaves=5,
)


@given(expressions, st.tuples(st.floats(-1, 1), st.floats(-1, 1)))
def test_mixed_derivatives_of_random_expressions(expression, point):
    alphas = multi_indices(2, 4)
    with mpmath.workdps(20):
        expected = [
            float(mpmath.diff(lambda s, t: exact(expression, {x: s, y: t}), point, alpha)) for alpha in alphas
        ]
    found = derivatives(expression, point, 4, (x, y))[:, 0]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12 * (1 + np.abs(expected).max()))
