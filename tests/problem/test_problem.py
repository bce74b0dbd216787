"""Keys, settings, kinks, observables, and the stored form."""

import json
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poisson_fem.errors import Error, InputError, LimitError, LossError
from poisson_fem.problem import limits
from poisson_fem.problem.problem import Problem

KEYS = {
    "parameters": ["a", "b"],
    "log_likelihood": "-(y - a - b*u)**2/2",
    "log_prior": "-0.1*a**2",
    "data": {"note": ["p", None, "q"], "u": [0, 1, 2], "y": [1.0, 0.1, 4.0]},
    "batch_size": 2,
}
POINT = np.array([[2.0, 1.0]])


def test_the_prior_is_shared_among_the_rows_and_beta_follows_them():
    problem = Problem(**KEYS)
    assert (problem.beta, problem.rows, problem.column_names) == (3, 3, ("u", "y"))
    np.testing.assert_allclose(problem.row_losses(POINT), [np.array([0.5, 2.9**2 / 2, 0]) + 0.4 / 3])
    fewer = problem.with_table(problem.table[[0, 2]])
    assert fewer.beta == 2
    np.testing.assert_allclose(fewer.row_losses(POINT), [[0.7, 0.2]])
    assert problem.changed(beta=7).with_table({"y": [1, 2], "u": [0, 0]}).beta == 7
    assert Problem(["x"], "n*x", data={"z": [1]}, beta=1).with_table(np.empty((5, 0))).mean_loss([1.0]) == 5


def test_a_problem_is_immutable_and_owns_its_data():
    column = np.array([1.0, 2.0])
    problem = Problem(["x"], "x*z", data={"z": column}, beta=1)
    column[:] = 0
    assert problem.table.tolist() == [[1], [2]]
    assert weakref.ref(problem)() is problem
    with pytest.raises(AttributeError, match="changed"):
        problem.beta = 2
    assert (problem.changed(beta=2).beta, problem.beta) == (2, 1)


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"batchsize": 2}, "batchsize", "Did you mean 'batch_size'"),
        ({"eta": 0.1}, "eta", "option of each task"),
        ({"parameters": []}, "parameters", "list of names"),
        ({"parameters": ["a", "b", "a"]}, "parameters", "listed 2 times"),
        ({"parameters": ["a", "2b"]}, "parameters", "cannot name"),
        ({"parameters": ["a", "b", "y"]}, "log_likelihood", "both a parameter and a column"),
        ({"loss": "a"}, "loss", "exactly one"),
        ({"log_likelihood": None, "loss": "a", "beta": 1}, "log_prior", "goes with"),
        ({"log_likelihood": None, "log_prior": None, "loss": "a"}, "beta", "needs beta"),
        ({"log_prior": "a*y"}, "log_prior", "may not use the data"),
        ({"log_prior": ["a"]}, "log_prior", "formula in quotes"),
        ({"log_prior": "a/(n - 3)"}, "log_likelihood", "with n = 3"),
        ({"log_likelihood": "a*log(u)"}, "data", "row 1 of the data, where u = 0: log"),
        *[({"beta": bad}, "beta", "above zero") for bad in (0, -1, np.nan, np.inf, "4", True, 10**400)],
        *[({"batch_size": bad}, "batch_size", "whole number") for bad in (0, 1.5, True, "2", np.nan)],
        ({"batch_size": 4, "replace": False}, "batch_size", "only 3 rows"),
        ({"data": None}, "batch_size", "needs data"),
        ({"replace": "no"}, "replace", "true or false"),
        ({"scheme": "implicit_euler"}, "scheme", "Did you mean 'implicit-euler'"),
        ({"scheme": "heun"}, "scheme", "full gradient"),
        ({"start": [[1, 2, 3]]}, "start", r"shape \(m, 2\)"),
        ({"start": [[1, 2], [3]]}, "start", "must be numbers"),
        ({"start": [1, np.nan]}, "start", "finite"),
        ({"data": [1, 2]}, "data", "named columns"),
        ({"data": {"u": [1, 2], "y": [1]}}, "data", "same length"),
        ({"data": {"u": [], "y": []}}, "data", "no rows"),
        ({"data": {"u": 1, "y": 2}}, "data", "list of numbers"),
        ({"data": {"u": [1, 2], "y": [1, None]}}, "data", "row 2 of the data, column 'y' has a missing"),
        ({"data": {"u": [1, 2], "y": np.ma.array([1, 2], mask=[0, 1])}}, "data", "row 2 .* missing"),
        ({"data": {"u": [1, 2], "y": pd.array([1, None], dtype="Int64")}}, "data", "row 2 .* missing"),
        ({"data": {"u": [1, "two"], "y": [1, 2]}}, "data", "row 2 of the data, column 'u' holds 'two'"),
        ({"data": {"u": [1, [2]], "y": [1, 2]}}, "data", "row 2"),
        ({"data": {"u": np.array([1j, 2]), "y": [1, 2]}}, "data", "row 1"),
        ({"data": {"u": pd.to_datetime(["2020-01-01"]), "y": [1]}}, "data", "row 1"),
        ({"data": pd.DataFrame([[1, 2, 3]], columns=["u", "y", "y"])}, "data", "more than one column"),
    ],
)
def test_bad_keys_are_named(change, field, words):
    with pytest.raises(InputError, match=words) as refusal:
        Problem(**KEYS | change)
    assert refusal.value.field == field


def test_sizes_are_limited():
    with pytest.raises(LimitError, match="parameters"):
        Problem([f"w{k}" for k in range(limits.PARAMETERS + 1)], "w0", beta=1)
    with pytest.raises(LimitError, match="rows"):
        Problem(["x"], "x*z", data={"z": np.broadcast_to(1.0, limits.ROWS + 1)}, beta=1)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["a", "y", "", "heun", "mul"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("uy"), inner),
    max_leaves=5,
)


@given(st.sampled_from([*KEYS, "loss", "beta", "replace", "scheme", "start", "self"]), JSON)
def test_any_json_under_a_key_is_a_problem_or_a_refusal(key, value):
    try:
        assert Problem.from_mapping(KEYS | {key: value}).rows >= 1
    except Error as refusal:
        assert refusal.field


def test_a_mapping_cannot_name_a_file(tmp_path):
    (tmp_path / "data.csv").write_text("u,y\n1,2\n")
    with pytest.raises(InputError, match="inline columns"):
        Problem.from_mapping(KEYS | {"data": str(tmp_path / "data.csv")})


def test_a_problem_file_from_windows_finds_its_data(tmp_path):
    (tmp_path / "data.csv").write_text("y\n1\n3\n")
    text = 'parameters = ["μ"]\nlog_likelihood = """\n-(y - μ)^2\n"""\ndata = "data.csv"\nstart = [0, 1]\n'
    (tmp_path / "p.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    problem = Problem.from_file(tmp_path / "p.toml")
    assert (problem.mean_loss([0.0])[0], problem.start.tolist()) == (5, [[0], [1]])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "Check the path"),
        (b"loss = x**2", "not valid TOML.*line 1"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not text"),
    ],
)
def test_unreadable_problem_files(tmp_path, content, words):
    if content:
        (tmp_path / "p.toml").write_bytes(content)
    with pytest.raises(InputError, match=words):
        Problem.from_file(tmp_path / "p.toml")


@pytest.mark.parametrize(
    ("loss", "settings", "noisy"),
    [
        ("x*z", {}, False),
        ("x*z", {"batch_size": 2}, True),
        ("x*z", {"batch_size": 2, "replace": False}, False),
        ("x*z", {"batch_size": 1, "replace": False}, True),
        ("x*same + z", {"batch_size": 1}, False),
        ("(x + z)/2", {"batch_size": 1}, False),
        ("(x + z)**2 + z", {"batch_size": 1}, True),
    ],
)
def test_noise_needs_a_batch_and_gradients_that_differ(loss, settings, noisy):
    assert Problem(["x"], loss, data={"z": [1, 2], "same": [3, 3]}, beta=1, **settings).is_noisy is noisy


def on_data(loss):
    return Problem(["x", "y"], loss, data={"z": [-1.0, 2.0], "zero": [0.0, 1.0]}, beta=1)


@pytest.mark.parametrize(
    "loss",
    [
        "abs(x)",
        "max(0,1-z*x)",
        "min(x,y)",
        "sqrt(x**2)",
        "(x**2)**0.5",
        "(x*x)**1.5",
        "sqrt(2*x*x)",
        "sqrt(x^2+y^2)",
        "sqrt(x^2+zero^2)",
        "sqrt(x^2-2*x+1)",
        "sqrt(x^2+x*y+y^2)",
        "abs(x)**3",
    ],
)
def test_kinks_are_refused_with_the_smooth_form(loss):
    with pytest.raises(LossError, match=r"kink in x.*(softplus|\+ w\*\*2)"):
        on_data(loss).require_smooth()


@pytest.mark.parametrize(
    "loss",
    [
        "x*abs(z)",
        "max(z,0)*x",
        "sqrt(x^2+1e-6)",
        "sqrt(x^2+z^2)",
        "abs(x)**2",
        "sqrt(x**4)",
        "abs(exp(x))",
        "sqrt(x^2-2*x+2)",
        "sqrt(x^2+y^2)**2",
        "sqrt(2+sin(x))",
        "sqrt(x)",
    ],
)
def test_smooth_losses_are_not_taken_for_kinks(loss):
    assert on_data(loss).require_smooth() is None


def test_the_root_of_a_square_is_the_absolute_value():
    assert on_data("sqrt(x**2) + (y**2)**1.5").mean_loss([-2.0, -3.0]) == 29


def test_observables():
    problem = Problem(**KEYS)
    observable = problem.observable("a**2*b")
    assert observable.label == "a**2*b"
    assert observable([[2, 3], [1, 1]]).tolist() == [12, 1]
    assert observable.parameters == problem.parameters
    assert problem.observable(observable) == pickle.loads(pickle.dumps(observable))
    assert problem.observable("n")(np.zeros((2, 2))).tolist() == [3, 3]
    with pytest.raises(InputError, match="Unknown name 'y'"):
        problem.observable("a*y")
    with pytest.raises(InputError, match="other parameters"):
        on_data("x").observable(observable)


@pytest.mark.parametrize(
    "keys",
    [
        KEYS | {"start": [1, 2]},
        {"parameters": ["a", "b"], "loss": lambda x: np.log(np.cosh(x @ x / 3)), "beta": 0.1},
    ],
)
def test_documents_and_pickles_are_exact(keys):
    problem = Problem(**keys)
    document = json.loads(json.dumps(problem.to_document()))
    for copy in (Problem.from_document(document), pickle.loads(pickle.dumps(problem))):
        assert (copy.root, repr(copy), copy.to_document()) == (problem.root, repr(problem), document)
        np.testing.assert_array_equal(copy.row_losses(POINT), problem.row_losses(POINT))


@given(st.sampled_from(list(Problem(**KEYS).to_document())), JSON, st.integers(0, 15))
def test_a_damaged_document_is_refused(key, value, place):
    document = Problem(**KEYS).to_document()
    with pytest.raises(Error):
        Problem.from_document({name: part for name, part in document.items() if name != key})
    with pytest.raises(Error):
        Problem.from_document(document | {key: {"unknown": value}})
    document["nodes"][place] = ["add", place, value]
    with pytest.raises(InputError, match=f"node {place}"):
        Problem.from_document(document)


@pytest.mark.filterwarnings("error")
def test_single_precision_numbers_are_numbers():
    assert Problem(["x"], "x**2", beta=np.float32(0.5)).beta == 0.5
