"""Vectors, matrices, groups and comparisons, against the same sums in NumPy."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from scipy.special import logsumexp

from poisson_fem.chains.options import observables
from poisson_fem.errors import Error, InputError, LimitError
from poisson_fem.problem import limits
from poisson_fem.problem.problem import Problem
from poisson_fem.rendering.text import first_moments
from poisson_fem.studies.task import observed
from sgld_kernels.expression.predictors import linked

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(7, 3)), np.array([0.0, 1, 1, 3, 0, 2, 35])
CODES = np.array([2, 0, 1, 1, 0, 2, 2])
TEXT = np.array(["a", "b", "none"])[CODES].tolist()
DATA = {"X": X, "y": Y, "g": TEXT, "k": CODES, "h": CODES % 2 + 1}
PARAMETERS, POINT = ["b", "w[3]", "W[3,2]"], RNG.normal(size=10)
B, W1, W2 = POINT[0], POINT[1:4], POINT[4:].reshape(3, 2)


def losses(loss, data=DATA):
    return Problem(PARAMETERS, loss, data=data, beta=1).row_losses([POINT])[0]


@pytest.mark.parametrize(
    ("formula", "function", "expected"),
    [
        ("b + X @ w", lambda x, z: x.b + z.X @ x["w"], B + X @ W1),
        ("dot(X, w) - sum(X*w)/2", lambda x, z: np.dot(z["X"], x.w) - np.sum(z.X * x.w) / 2, X @ W1 / 2),
        ("[y, 1, X[2]] @ w", lambda x, z: np.array([z.y, 1, z.X[2]]) @ x.w, np.c_[Y, Y**0, X[:, 2]] @ W1),
        ("sum(tanh(X @ W))", lambda x, z: np.tanh(z.X @ x.W).sum(), np.tanh(X @ W2).sum(axis=1)),
        ("mean((W*W[0])**2)", lambda x, z: np.mean((x.W * x.W[0]) ** 2), np.mean((W2 * W2[0]) ** 2)),
        ("w[1:] @ W[-1] + w[::2][1]", lambda x, z: x.w[1:] @ x.W[-1] + x[3], W1[1:] @ W2[-1] + W1[2]),
        ("logsumexp(w*y)", lambda x, z: np.logaddexp.reduce(x.w * z.y), logsumexp(np.outer(Y, W1), 1)),
        ("w[g] + w[k]", lambda x, z: x.w[z.g] + np.take(x[1:4], z.k), 2 * W1[CODES]),
        ("exp(b + w)[g]", lambda x, z: np.exp(x.b + x.w)[z.g], np.exp(B + W1)[CODES]),
        ("W[g, h]", lambda x, z: x.W[z.g, z.h], W2[CODES, CODES % 2]),
        ("W[g] @ [1, y]", lambda x, z: x.W[z.g] @ [1, z.y], W2[CODES, 0] + W2[CODES, 1] * Y),
        ("X @ W[:, h]", lambda x, z: z.X @ x.W[:, z.h], (X * W2.T[CODES % 2]).sum(axis=1)),
        ("b*(0 < y <= 2)", lambda x, z: x.b * ((z.y > 0) & (z.y <= 2)), B * ((Y > 0) & (Y <= 2))),
        ("b*(y == 0 | y >= 3)", lambda x, z: x.b * ((z.y == 0) | (z.y >= 3)), B * ((Y == 0) | (Y >= 3))),
        ("b*(not y and 'a' == g)", lambda x, z: x.b * (~(z.y != 0) & (z.g == "a")), B * (Y + CODES == 0)),
        ('where(g != "b", b, y)', lambda x, z: np.where(z.g != "b", x.b, z.y), np.where(CODES != 1, B, Y)),
        ("b*(y/100 > 0.35) + (y/100 == 0.35)", lambda x, z: (z.y / 100 >= 0.35).astype(int), Y == 35),
    ],
)  # fmt: skip
def test_formulas_and_functions_agree_with_numpy(formula, function, expected):
    np.testing.assert_allclose(losses(formula), expected, rtol=1e-13, atol=1e-15)
    np.testing.assert_allclose(losses(function), expected, rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize("names", ["X[0] X[1] X[2]", "X1 X2 X3", "X.1 X.2 X.3", "X_0 X_1 X_2"])
def test_a_file_holds_a_matrix_as_numbered_columns(names, tmp_path):
    frame = pd.DataFrame(X, columns=names.split()).assign(g=TEXT)
    frame.iloc[:, ::-1].to_csv(tmp_path / "t.csv", index=False)
    np.testing.assert_allclose(losses("X @ w + w[g]", tmp_path / "t.csv"), X @ W1 + W1[CODES], rtol=1e-13)


@pytest.mark.parametrize(
    ("column", "labels", "places"),
    [
        ([2, 0, 2], (0, 1, 2), [2, 0, 2]),
        ([3, 1, 3], (1, 2, 3), [2, 0, 2]),
        ([10, 9, 0.5], (0.5, 9, 10), [2, 1, 0]),
        (["b ", "B", "a"], ("B", "a", "b"), [2, 0, 1]),
        (["1", "3+", "2"], ("1", "2", "3+"), [0, 2, 1]),
        (pd.Categorical(["hi", "lo", "mid"], ["lo", "mid", "hi"]), ("lo", "mid", "hi"), [2, 0, 1]),
    ],
)
def test_the_order_of_groups(column, labels, places):
    problem = Problem(["w[3]"], "w[g]", data={"g": column}, beta=1)
    assert problem.labels == {"g": labels}
    assert ("0 to 2" if labels == (0, 1, 2) else f"[2] {labels[2]}") in repr(problem)
    np.testing.assert_array_equal(problem.row_losses([W1])[0], W1[places])


def test_groups_and_matrices_are_linear_predictors():
    problem = Problem(["w[3]", "u[3]", "s[3] > 0"], log_likelihood="normal(y, X @ w + u[g], s[g])", data=DATA)
    predictors = {each.indices for each in linked(problem.root).leaves if each.has_column}
    assert predictors == {(0, 1, 2, 3, 4, 5), (6, 7, 8)}
    x = POINT[:9]
    expected = scipy.stats.norm.logpdf(Y, X @ x[:3] + x[3:6][CODES], np.exp(x[6:])[CODES]).sum() + x[6:].sum()
    assert -7 * problem.mean_loss([x])[0] == pytest.approx(expected, rel=1e-13)


def test_labels_survive_storage_and_other_tables():
    problem = Problem(PARAMETERS, "w[g] + W[0, h]*(X @ w)", data=DATA, beta=1)
    expected, document = problem.row_losses([POINT]), json.loads(json.dumps(problem.to_document()))
    inline = {"parameters": PARAMETERS, "beta": 1, **problem.sources, "data": document["data"]}
    for other in (
        Problem.from_document(document),
        Problem.from_mapping(inline),
        pickle.loads(pickle.dumps(problem)),
        problem.with_table(problem.table),
    ):
        assert other.labels == problem.labels
        np.testing.assert_array_equal(other.row_losses([POINT]), expected)
    last = {"X": X[-1:].tolist(), "g": TEXT[-1:], "h": [1]}
    assert problem.with_table(last).row_losses([POINT])[0, 0] == expected[0, -1]
    for change in ({"g": ["c"]}, {"h": [3]}):
        with pytest.raises(InputError, match=r"row 1 .* the model's groups are"):
            problem.with_table(last | change)


@pytest.mark.parametrize(
    ("loss", "words"),
    [
        ("w*y", r"vector of 3, .* theta\[group\].* sum\(\.\.\.\)"),
        ("sum(w*W[0])", "a vector of 3 and a vector of 2"),
        ("W @ w", "3 × 2 matrix and a vector of 3"),
        ("w[3]", "from 0 to 2"),
        ("sum(w[1:4])", "within 0:3"),
        ("w[0, 0]", "more indices"),
        ("w[k - 1]", "needs no shift"),
        ("w[b]", "An index is"),
        ("W[0, g]", r"3 labels \(a, b, none\), but indexes 2"),
        ("w[y]", "5 labels"),
        ("sum(w[g])", "one row"),
        ("w[g] + g", "also used as a number"),
        ("b*g", "If it holds groups, index"),
        ("b*(g == 'A')", "Did you mean 'a'"),
        ("b*(y == 'a')", "holds numbers"),
        ("b*(log(y - 1) > 0)", "undefined or infinite in row 1"),
        ("y*(b > 0)", "cannot see a jump"),
        ("b == 0", "probability zero"),
        ("b & y", "A condition is needed"),
        (lambda x, z: x.w[z.k - 1], "needs no shift"),
        (lambda x, z: x["v"], "no parameter 'v'"),
        (lambda x, z: x.w[z.g] * z.g, "also used as a number"),
        (lambda x, z: x.b * z.y.astype(int), "rounds"),
        (lambda x, z: np.where(x.b > 0, 1, x.b), "cannot see a jump"),
    ],
)
def test_refusals_name_the_cause(loss, words):
    with pytest.raises(Error, match=words):
        losses(loss)


def test_faults_in_a_table_are_named():
    with pytest.raises(InputError, match=r"row 2 of the data, column 'g' has a missing value"):
        losses("w[g]", {"g": ["a", None, "b"]})
    with pytest.raises(InputError, match="not numbered from 0 or 1 without gaps"):
        losses("X @ w", {"X1": [1], "X2": [1], "X4": [1]})
    with pytest.raises(InputError, match="not numbered from 0 or 1 without gaps"):
        losses("sum(X)*b", {"X[2,0]": [1], "X[3,0]": [1]})
    with pytest.raises(InputError, match="count from 0, but the columns of X from 1"):
        losses("b*X[1]", {"X1": [1], "X2": [1]})
    with pytest.raises(InputError, match="differ in length"):
        losses("b", {"X": [[1, 2], [3]]})


def test_sizes_are_limited(monkeypatch):
    with pytest.raises(LimitError, match="operations"):
        Problem(["A[70,70]"], "sum(A @ A)", beta=1)
    for declared, loss in ((f"x[{'1,' * 39}1]", "sum(2*x)"), ("x", f"sum(2*{'[' * 40}x{']' * 40})")):
        with pytest.raises(LimitError, match="axes"):
            Problem([declared], loss, beta=1)
    monkeypatch.setattr(limits, "TABLE_VALUES", 20)
    with pytest.raises(LimitError, match="rows times groups of 'g'"):
        losses("w[g]")


def test_a_vector_observable_stands_for_its_entries():
    problem = Problem(["m", "w[2]"], "m**2 + w @ w", beta=1)
    labels = observed(problem, ["w", "m + w > 1"])
    assert labels == ["w[0]", "w[1]", "(m + w > 1)[0]", "(m + w > 1)[1]"]
    assert [problem.observable(each)([[1, -2, 3]])[0] for each in labels] == [-2, 3, 0, 1]
    assert list(observables(problem, [lambda x: 2 * x.w, "m"])) == ["2*w[0]", "2*w[1]", "m"]
    with pytest.raises(InputError, match=r"2 entries.* such as w\[0\]"):
        problem.observable("w")


def test_any_name_can_be_observed():
    problem = Problem(["`a:b`", "`g[1]`", "`c d`[1]", "`I(x^2)`", "not"], lambda x: x @ x, beta=1)
    point = np.arange(1.0, 6)
    expected = np.column_stack([point, point**2]).ravel().tolist()
    assert [problem.observable(each)([point])[0] for each in first_moments(problem)] == expected
    assert len(observables(problem, None)) >= 5
    assert Problem(list(map(str, problem.parameter_space.declarations)), **problem.sources, beta=1).root is (
        problem.root
    )


THREE_ROWS = {"y": [1.0, -2.0, 4.0], "s": [1.0, 2.0, 3.0], "g": [0, 1, 2]}


@pytest.mark.parametrize(
    "likelihood",
    [
        "sum(normal(y, theta, s))",
        "sum(normal(y, mu + exp(mu)*theta, s))",
        "-mean((y - theta)**2)/s**2",
        lambda x, z: -np.sum((z.y - x["theta"]) ** 2),
    ],
)
def test_a_sum_over_an_entry_for_each_row_is_refused(likelihood):
    keys = {"log_likelihood": likelihood, "log_prior": "-sum((theta[1:] - theta[:-1])**2)"}
    with pytest.raises(InputError, match=r"write theta\[group\]"):
        Problem(["mu", "theta[3]"], **keys, data=THREE_ROWS)
    assert Problem(["mu", "theta[4]"], **keys, data=THREE_ROWS).rows == 3


@pytest.mark.parametrize(
    "likelihood",
    [
        "normal(y, theta[g], s)",
        "y*theta[g] - sum(exp(theta))",
        "logsumexp(normal(y, theta, s))",
        "normal(y, sum(tanh(theta*s)), 1)",
        "sum(normal([y, s, g], theta, 1))",
        "sum((g == [0, 1, 2])*normal(y, theta, s))",
    ],
)
def test_other_vectors_may_be_as_long_as_the_table(likelihood):
    assert Problem(["theta[3]"], log_likelihood=likelihood, data=THREE_ROWS).dimension == 3


def test_stans_bar_follows_the_variate_and_is_otherwise_a_choice():
    def root(likelihood):
        return Problem(["m"], log_likelihood=likelihood, data=THREE_ROWS).root

    assert root("normal_lpdf(y | m, s)") is root("normal(y, m, s)")
    assert root("bernoulli_logit(y > 2 | y < 0, m)") is root("bernoulli_logit((y > 2 | y < 0), m)")


def test_with_table_reads_a_file(tmp_path):
    (path := tmp_path / "more.csv").write_text("g;y\nb;1,5\n")
    problem = Problem(["m[2]"], log_likelihood="-(y - m[g])**2", data={"y": [1, 2], "g": ["b", "a"]})
    assert problem.with_table(path).mean_loss([[0.0, 0.5]]) == 1
