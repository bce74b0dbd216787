"""Traced functions against the same functions called on numbers."""

import math

import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats

from poisson_fem.errors import InputError, LimitError, LossError
from poisson_fem.problem.problem import Problem

DATA = {"y": [0.5, -1.0, 2.0], "u": [1.0, 0.0, 3.0], "v": [0.2, 0.4, -0.6]}
POINTS = np.array([[0.3, -0.7], [1.1, 0.4]])
A = np.array([[2.0, 0.5], [0.5, 1.0]])


def accumulate(x):
    total = 0
    for k, entry in enumerate(x):
        total += (entry - k) ** 2
    x = x.copy()
    x -= 1
    x[0] = x[1] * 2
    return total + x.sum()


OF_PARAMETERS = [
    accumulate,
    lambda x: x @ x + np.dot(x, x) + x.dot(x) + np.inner(x, A[0]) + np.vdot(x, x),
    lambda x: 0.5 * x.T @ A @ x + (A @ x)[1] + A.dot(x)[0] + np.einsum("i,ij,j", x, A, x),
    lambda x: np.sum(x**2) + np.mean(x) + np.prod(x) + sum(x) + x.mean() + np.var(x) + np.sum(x[2:]),
    lambda x: np.linalg.norm(x - 1) + np.linalg.norm(x, 1) + np.linalg.norm(x, np.inf),
    lambda x: np.logaddexp(x[0], 2) + np.logaddexp.reduce(x) + np.log(np.sum(np.exp(x))),
    lambda x: scipy.special.expit(x[0]) + scipy.special.gammaln(x[0]) + scipy.special.erf(x).sum(),
    lambda x: scipy.special.log_expit(x[0]) + scipy.special.ndtr(x[1]) + scipy.special.betaln(x[0], 2),
    lambda x: np.maximum(0, x[1]) + np.abs(x[1]) + abs(x).max() + np.min(x) + np.clip(x[0], 0, 0.5),
    lambda x: np.exp(np.array([x[0], 2 * x[1]])).sum() + np.tanh(np.asarray(x)) @ A[0],
    lambda x: np.logaddexp(np.stack([x[0], x[1]]), 0).sum() + np.concatenate([x, [1.0]]) @ [1, 2, 3],
    lambda x: np.trace(np.outer(x, x)) + np.diff(x)[0] + np.cumsum(x)[-1] + (x[:, None] * A).sum(axis=0)[1],
    lambda x: 2 ** x[0] + np.float64(3) / x[0] + np.power(x[0], x[1]) + np.square(-x[1]) + np.pi * len(x),
    lambda x: np.polyval([1, 2, 3], x[0]) + np.sum(x[0]) + np.sum(np.ones_like(x) * x) + np.hypot(*x),
    lambda x: np.log(np.sum(np.exp(-((x - A) ** 2).sum(axis=1)))) + np.max(A * x) + np.reciprocal(x[0]),
    lambda x: 3.0,
]


@pytest.mark.parametrize("function", OF_PARAMETERS)
def test_functions_of_the_parameters(function):
    problem = Problem(["a", "b"], function, beta=1)
    expected = [function(point) for point in POINTS]
    np.testing.assert_allclose(problem.mean_loss(POINTS), expected, rtol=1e-13)
    np.testing.assert_allclose(problem.observable(function)(POINTS), expected, rtol=1e-13)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, z: (z["y"] - x[0] * z["u"] - x[1] * z["v"]) ** 2,
        lambda x, z: (z.y - x[0] * z.u - x[1] * z.v) ** 2,
        lambda x, z: (z[0] - x @ z[1:]) ** 2,
        lambda x, z: (z[-3] - np.sum(x * z[["u", "v"]])) ** 2,
        lambda x, z: (z @ np.concatenate([[1], -x])) ** 2,
        lambda x, z: (lambda a, b, y, u, v: (y - a * u - b * v) ** 2)(*x, *z),
        lambda x, z: (z.y - np.dot(np.array([z.u, z.v]), x)) ** 2,
    ],
)
def test_ways_to_reach_a_row(function):
    y, u, v = map(np.array, DATA.values())
    problem = Problem(["a", "b"], function, data=pd.DataFrame(DATA), beta=1)
    expected = (y - POINTS[:, :1] * u - POINTS[:, 1:] * v) ** 2
    np.testing.assert_allclose(problem.row_losses(POINTS), expected, rtol=1e-13)


def test_a_single_column_is_a_number_and_may_share_the_parameters_name():
    problem = Problem(["x"], lambda x, z: (x - z) ** 2 + np.exp(z), data={"x": [0.0, 1.0]}, beta=1)
    np.testing.assert_allclose(problem.row_losses([3.0]), [[10, 4 + math.e]])


def test_a_function_and_its_formula_are_one_expression():
    traced = Problem(
        ["a", "b"],
        log_likelihood=lambda x, z: -np.log(1 + np.exp(-z.y * (x[0] + x[1] * z.u))),
        log_prior=lambda x: -(x @ x) / 50,
        data=DATA,
    )
    typed = Problem(
        ["a", "b"], log_likelihood="-softplus(-y*(a + b*u))", log_prior="-(a^2 + b^2)/50", data=DATA
    )
    assert traced.root is typed.root
    assert Problem(["a", "b"], **traced.sources, data=DATA).root is typed.root


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x, z: x[0] if x[0] > 0 else 0, "branches"),
        (lambda x, z: max(x[0], 0), "np.maximum"),
        (lambda x, z: x[0] if z.y else 0, "np.where"),
        (lambda x, z: x[0] if z.y == 1 else 0, "np.where"),
        (lambda x, z: math.exp(x[0]), "np.exp"),
        (lambda x, z: np.asarray(x, dtype=float)[0], "np.stack"),
        (lambda x, z: np.sum((x[0] - z.y) ** 2), "one row"),
        (lambda x, z: np.sum((x - z.y) ** 2), "one row"),
        (lambda x, z: sum((x - z.y) ** 2), "one row"),
        (lambda x, z: ((x - z.y) ** 2).mean(), "one row"),
        (lambda x, z: ((x[0] - z.y) ** 2).sum(), "one row"),
        (lambda x, z: x[0] - np.mean(z.y), "one row"),
        (lambda x, z: x[0] - z.y.std(), "one row"),
        (lambda x, z: x[0] - z.y.max(), "one row"),
        (lambda x, z: (x[0] - z.y) @ (x[0] - z.y), "one row"),
        (lambda x, z: np.dot(x - z.y, x - z.y), "one row"),
        (lambda x, z: np.linalg.norm(x[0] - z.y), "one row"),
        (lambda x, z: np.add.reduce(x[0] * z.y), "one row"),
        (lambda x, z: x[0] / len(z), "one row"),
        (lambda x, z: x[0] / z.shape[0], "one row"),
        (lambda x, z: x[0] / z.y.size, "one row"),
        (lambda x, z: x[0] * z.y[0], "one row"),
        (lambda x, z: x[0] * z[:, 0], "one row"),
        (lambda x, z: x[0] * z["yy"], "Did you mean 'y'"),
        (lambda x, z: x[0] * z, r"shape \(3,\)"),
        (lambda x, z: x[1], "IndexError"),
        (lambda x, z: np.floor(x[0]), "floor is not supported"),
        (lambda x, z: scipy.stats.norm.logpdf(x[0]), "cannot be used"),
        (lambda x, z: x[0] * 1j, "real number"),
        (lambda x, z: x[0] + np.nan, "not finite"),
        (lambda x, z: None, "Return one number"),
        (lambda x, z: x[0] * np.random.default_rng().normal(), "another result"),
        (lambda a, b, c: a, "must take x"),
    ],
)
def test_refusals_name_the_remedy(function, words):
    with pytest.raises(InputError, match=words) as refusal:
        Problem(["x"], function, data=DATA, beta=1)
    assert refusal.value.field == "loss"


def test_a_squared_norm_is_smooth_and_a_norm_is_not():
    Problem(["a", "b"], lambda x: np.linalg.norm(x) ** 2, beta=1).require_smooth()
    with pytest.raises(LossError, match="kink"):
        Problem(["a", "b"], lambda x: np.linalg.norm(x), beta=1).require_smooth()


def iterate(times):
    def function(x):
        y = x[0]
        for _ in range(times):
            y = y * (1 - y)
        return y

    return function


def test_shared_subexpressions_are_not_unfolded():
    problem = Problem(["x"], iterate(60), beta=1)
    problem.require_smooth()
    assert problem.mean_loss([0.5])[0] == pytest.approx(iterate(60)([0.5]), rel=1e-13)
    assert len(repr(problem)) < 500
    assert len(problem.to_document()["nodes"]) < 200


def test_depth_and_size_are_limited():
    with pytest.raises(LimitError, match="inside one another"):
        Problem(["x"], iterate(5000), beta=1)
    with pytest.raises(LimitError, match="operations"):
        Problem(["x"], lambda x: np.sum((x[0] - np.arange(3e5)) ** 2), beta=1)


def test_lambdas_get_distinct_labels():
    problem = Problem(["a", "b"], "a^2 + b^2", beta=1)
    labels = [
        problem.observable(f).label for f in (lambda x: x[0] ** 2, lambda x: x[0] - 2 * x[1], accumulate)
    ]
    assert labels == ["a**2", "a - 2*b", "accumulate"]


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, z: (x[0] - np.asarray(z["y"]).mean()) ** 2,
        lambda x, z: (x[0] - z["y"] + np.array(z["y"]).max()) ** 2,
        lambda x, z: np.asarray((x[0] - z["y"]) ** 2).sum(),
        lambda x, z: (x[0] - np.asarray(z["y"])) ** 2 / np.asarray(z["y"]).size,
        lambda x, z: (x[0] - np.asarray(z).mean()) ** 2,
        lambda x, z: (x[0] - z.y) ** 2 / np.asarray(z.y).size,
        lambda x, z: x[0] ** 2 * np.array(z.y).size,
        lambda x, z: (x[0] - z[:][0]) ** 2 / np.asarray(z.y).size,
        lambda x, z: np.sum((x[0] - np.full(5, z.y)) ** 2) / np.asanyarray(z.y).size,
        lambda x, z: (x[0] - z.y) ** 2 / np.size(np.asarray(z.y)),
    ],
)
def test_a_reduction_behind_asarray_is_refused(loss):
    with pytest.raises(InputError, match="z is one row"):
        Problem(["x"], loss, data={"y": DATA["y"]}, beta=1)


def test_arrays_built_from_a_row_are_harmless():
    def loss(x, z):
        return np.sum((x - np.full(2, z.y)) ** 2) + np.mean(np.array([z.u, z.y])) * (np.array([z.u, z.y]) @ x)

    typed = "(a - y)**2 + (b - y)**2 + (u + y)/2*(u*a + y*b)"
    found, expected = (Problem(["a", "b"], f, data=DATA, beta=1).row_losses(POINTS) for f in (loss, typed))
    np.testing.assert_allclose(found, expected, rtol=1e-14)


@pytest.mark.parametrize(
    "filled",
    [
        lambda x, t: np.full(2, t),
        lambda x, t: np.full(x.shape, 2 * t) / 2,
        lambda x, t: np.full_like(x, t),
        lambda x, t: np.full(2, t, dtype=object),
        lambda x, t: np.full((3, 2), t).mean(axis=0),
        lambda x, t: np.repeat(t, 2),
        lambda x, t: np.tile(t, 2),
        lambda x, t: np.ones(2) * t,
        lambda x, t: np.log(np.exp(np.full(2, t))),
    ],
)
def test_an_array_may_be_filled_with_a_column(filled):
    def loss(x, z):
        return np.sum((x - filled(x, z.y)) ** 2) + np.var(filled(x, z.u) * x) + np.std(x) ** 2

    expected = [[loss(x, row) for row in pd.DataFrame(DATA).itertuples()] for x in POINTS]
    np.testing.assert_allclose(Problem(["a", "b"], loss, data=DATA, beta=1).row_losses(POINTS), expected)


def test_asarray_without_a_reduction_is_harmless():
    def loss(x, z):
        return np.log1p((x[0] - np.asarray(z["y"])) ** 2) + x @ x * np.exp(np.array(z["u"]))

    problem = Problem(["a", "b"], loss, data=DATA, beta=1)
    assert np.allclose(problem.row_losses(POINTS), [loss(x, DATA) for x in POINTS])
