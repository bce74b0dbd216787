"""The parser, against Python's own arithmetic and mpmath."""

import math

import mpmath
import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

from poisson_fem.errors import Error, InputError, LimitError
from poisson_fem.problem import limits
from poisson_fem.problem.language import documents
from poisson_fem.problem.problem import Problem
from sgld_kernels.expression.functions import FUNCTIONS
from sgld_kernels.expression.graph import parameter
from sgld_kernels.expression.table import F


def value(formula, x=0.3):
    return Problem(["x"], formula, beta=1).mean_loss([x])[0]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("x^2/2 + 1", 1.045),
        ("-x**2", -0.09),
        ("2^-x", 2**-0.3),
        ("2^3^2*x", 512 * 0.3),
        ("1 - 2 - x", -1.3),
        ("1/2/x", 1 / 0.6),
        ("--+x", 0.3),
        (" 1e-1 *\n\t.5 + 1_000. − 2×x", 999.45),
        ("np.exp(x) + math.pi + n", math.exp(0.3) + math.pi + 1),
        ("logsumexp(x, 1, 2) + max(x, 1, 2) + min(x, 1, 2)", scipy.special.logsumexp([0.3, 1, 2]) + 2.3),
        ("(-2)**3*x + 0**0", -1.4),
        ("acosh(1 + x) + relu(-x) + sech(x)", math.acosh(1.3) + 1 / math.cosh(0.3)),
        (7, 7),
    ],
)
def test_precedence_and_spellings(formula, expected):
    assert value(formula) == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(
    "name", [name for name in FUNCTIONS if hasattr(np, name) or hasattr(scipy.special, name)]
)
def test_names_mean_what_they_do_in_numpy_and_scipy(name):
    reference = getattr(np, name, None) or getattr(scipy.special, name)
    x = 1.3 if name.endswith("cosh") else 0.3
    args = [x, 1.7, 2.0][: FUNCTIONS[name].arguments]
    expected = reference(args) if name in ("max", "min", "logsumexp") else reference(*args)
    assert value(f"{name}({', '.join(['x', '1.7', '2'][: len(args)])})", x) == pytest.approx(
        expected, rel=1e-14
    )


def test_the_users_names_win():
    names = ["gamma", "beta", "N", "E", "I", "lambda", "pi", "θ", "exp"]
    data = {"n": [10.0, 20.0], "wing span": [1.0, 2.0], "Sepal.Length": [3.0, 4.0]}
    formula = " + ".join(names) + " + exp(exp) + n*`wing span` + Sepal.Length"
    problem = Problem(names, log_likelihood=formula, log_prior="2*E", data=data)
    np.testing.assert_allclose(problem.row_losses(np.ones((1, 9))), [[-23 - math.e, -54 - math.e]])


@pytest.mark.parametrize(
    ("formula", "position", "words"),
    [
        ("", 1, "ends too early"),
        ("x +", 4, "ends too early"),
        ("(x + 1", 7, "closing bracket"),
        ("x + 1)", 6, "brackets match"),
        ("2x", 2, r"Write \* for a product"),
        ("x(1 + x)", 1, "not a function"),
        ("x + heigth", 5, "Did you mean 'height'"),
        ("x + wing span", 5, "`wing span`"),
        ("x*e**x", 3, r"exp\(t\)"),
        ("sofplus(x)", 1, "Did you mean 'softplus'"),
        ("x + exp", 5, "is a function"),
        ("log(x, 2)", 1, "one argument, not 2"),
        ("max(height)", 1, "two or more"),
        ("sum((x - height)**2)", 1, "one row"),
        ("x[0]", 2, "round brackets"),
        ("x*(height = 1)", 11, "== to compare"),
        ("x if x else 0", 3, "no conditions"),
        ("0,5*x", 2, "decimal mark"),
        ("x²", 1, r"\*\*"),
        ("x % 2", 3, "operators"),
        ("__import__('os')", 1, "Unknown function"),
        ("x.__class__", 1, "Unknown name"),
        ("x + 9**9**9", 6, "infinite"),
        ("x + 1e999", 5, "not finite"),
        ("x/(1 - 1)", 2, "divides by zero"),
        ("x + log(0)", 5, "infinite"),
        ("x + sqrt(-1)", 5, "not a real number"),
        ("x + (-8)**(1/3)", 9, "not a real number"),
    ],
)
def test_mistakes_are_located(formula, position, words):
    with pytest.raises(InputError, match=f"In log_likelihood, at character {position}: .*{words}") as refusal:
        Problem(["x"], log_likelihood=formula, data={"height": [1.0], "wing span": [2.0]})
    assert refusal.value.field == "log_likelihood"


@pytest.mark.parametrize(
    "formula",
    [
        "x+" * limits.FORMULA_LENGTH,
        "(" * 5000 + "x",
        "exp(" * 100 + "x",
        "x**" * 5000 + "x",
        "x**1e6",
        "(x**99)**99",
    ],
    ids=["length", "brackets", "calls", "powers", "exponent", "nested exponent"],
)
def test_limits(formula):
    with pytest.raises(LimitError, match="limit"):
        value(formula)


def test_formulas_up_to_the_limits_work():
    assert value("(" * limits.NESTING + "x" + ")" * limits.NESTING) == 0.3
    assert value("abs(" * 60 + "x - 1" + ")" * 60) == pytest.approx(0.7)
    assert value("-" * 10_001 + "x") == -0.3
    names = [f"w{k}" for k in range(1500)]
    problem = Problem(names, " + ".join(f"({name} - {k})**2" for k, name in enumerate(names)), beta=1)
    np.testing.assert_array_equal(problem.mean_gradient(np.zeros((1, 1500)))[0], -2 * np.arange(1500))


def test_the_graph_keeps_the_numbers_and_the_brackets_as_written():
    problem = Problem(["x"], "0.1234567890123456789*(x - 5000) + exp(x - 5000.1)", beta=1)
    x = parameter(0)
    assert problem.root is 0.1234567890123456789 * (x - 5000) + F.exp(x - 5000.1)


PIECES = [
    *"xy()+-*/^,.`e019 _[]'\\\n\0é²",
    "**",
    "1e308",
    "n",
    "pi",
    "lambda",
    "exp(",
    "log(",
    "max(",
    "sqrt(",
]


def decoded(raw):
    return raw.decode("latin-1")


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join) | st.binary(max_size=20).map(decoded))
def test_any_text_is_a_problem_or_a_refusal(text):
    try:
        problem = Problem(["x"], text, data={"y": [1.0, 2.0]}, beta=1)
        assert problem.row_gradients([0.5]).shape == (1, 2, 1)
        problem.require_smooth()
    except Error as refusal:
        assert refusal.field in ("loss", "data")


def real(function):
    def checked(*args):
        result = function(*args)
        if not isinstance(result, mpmath.mpf) or not abs(result) < 1e6 or 0 < abs(result) < 1e-6:
            raise ArithmeticError
        return result

    return checked


UNARY = {
    name: getattr(mpmath, name)
    for name in ("exp", "log", "sqrt", "cosh", "sinh", "tanh", "erf", "erfc", "expm1")
}
FORMS = {f"{name}({{}})": function for name, function in UNARY.items()} | {
    "sigmoid({})": mpmath.sigmoid,
    "abs({})": abs,
    "({})**2": lambda t: t**2,
    "({})**-1.5": lambda t: t**-1.5,
    "(1 - {})": lambda t: 1 - t,
    "(1 + {})": lambda t: 1 + t,
    "({} + {})": lambda a, b: a + b,
    "({} - {})": lambda a, b: a - b,
    "({}*{})": lambda a, b: a * b,
    "({}/{})": lambda a, b: a / b,
    "(({})**({}))": lambda a, b: a**b,
    "log({} + exp({}))": lambda a, b: mpmath.log(a + mpmath.exp(b)),
    "(exp({})/({} + exp({})))": lambda a, b, c: mpmath.exp(a) / (b + mpmath.exp(c)),
}


def random_formula(random, depth):
    """A formula, and the function of (x, y) that it spells."""
    if depth == 0 or random.random() < 0.15:
        leaf = random.choice(["x", "x", "y", "0.5", "3"])
        return leaf, lambda x, y: {"x": x, "y": y}.get(leaf) or mpmath.mpf(leaf)
    form = random.choice(list(FORMS))
    texts, parts = zip(*(random_formula(random, depth - 1) for _ in range(form.count("{}"))), strict=True)
    return f"({form.format(*texts)})", lambda x, y: real(FORMS[form])(*(part(x, y) for part in parts))


def test_rewriting_keeps_the_value_and_can_be_stored():
    random, compared = np.random.default_rng(0), 0
    for _ in range(1000):
        (text, function), point = random_formula(random, 4), random.uniform(-2, 2, 2)
        try:
            with mpmath.workdps(40):
                expected = float(function(*map(mpmath.mpf, point)))
            problem = Problem(["x", "y"], text, beta=1)
        except (ArithmeticError, LimitError):
            continue
        compared += 1
        assert problem.mean_loss(point)[0] == pytest.approx(expected, rel=1e-8, abs=1e-10), (text, point)
        assert documents.decode(documents.encode(problem.root), 2, ()) is problem.root
    assert compared > 400
