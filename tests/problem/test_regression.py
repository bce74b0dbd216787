"""Regressions against formulas written by hand, formulaic's own design matrices, and scipy.stats."""

import builtins
import json
import pickle
import re

import formulaic
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

from poisson_fem.errors import InputError, LimitError
from poisson_fem.problem.problem import Problem

RNG, ROWS = np.random.default_rng(1), 60
TABLE = pd.DataFrame({"a": RNG.normal(size=ROWS), "b": RNG.uniform(1, 3, ROWS)})
TABLE = TABLE.assign(g=np.tile(["v", "u", "w"], 20), h=np.tile(["p", "q"], 30), k=np.repeat([5, 7, 9], 20))
MEAN = 0.5 + 0.6 * TABLE.a + 0.4 * (TABLE.h == "q")
TABLE["y"] = MEAN + 0.5 * RNG.standard_t(4, ROWS)


def design_of(problem):
    """At b = 0 and σ = 1, a row's gradient is −y·x."""
    slopes = problem.row_gradients(np.zeros((1, problem.dimension)))[0, :, :-1]
    return pd.DataFrame(
        -slopes / problem.table[:, [problem.column_names.index("y")]], columns=problem.parameters[:-1]
    )


@pytest.mark.parametrize(
    "terms",
    [
        "1", ".", ". - k - 1", "a*b", "a*g", "g*h", "0 + g + h", "g + g:a", "g/h", "a:g",
        "g:h - 1", "(a + g + h)^2", "C(k)*h", "g*h*a", "I(a*b - 1) + np.log(b):h",
        "{b**2} + scale(a) - 1", "I(scale(a)**2) + np.exp(center(a)*scale(np.log(b)))",
    ],
)  # fmt: skip
def test_the_design_is_formulaics(terms):
    found = design_of(Problem(regression=f"y ~ {terms}", data=TABLE))
    expected = formulaic.model_matrix(f"y ~ {terms}", TABLE).rhs
    assert [name.replace(" ", "") for name in found] == [name.replace(" ", "") for name in expected]
    np.testing.assert_allclose(found, expected, atol=1e-13)


@pytest.mark.parametrize("terms", ["g:h", "g:h:C(k)", "a:g:h + h", "0 + g:h + C(k):h"])
def test_the_coding_has_full_rank_and_loses_nothing(terms):
    found = design_of(Problem(regression=f"y ~ {terms}", data=TABLE))
    dummies = formulaic.model_matrix(terms, TABLE, ensure_full_rank=False)
    rank = np.linalg.matrix_rank
    assert found.shape[1] == rank(found) == rank(dummies) == rank(np.hstack([found, dummies]))


def test_factors_are_in_the_formula_language():
    data = {
        "y": TABLE.y,
        "X": TABLE[["a", "b"]].to_numpy(),
        "wing span": TABLE.b,
        "sigma": TABLE.a,
        "g": TABLE.g,
    }
    problem = Problem(
        regression="y ~ 0 + X + I(`wing span`^(2*1.5)) + I(g != 'u') + sigma + C(g, 'v')", data=data
    )
    assert problem.parameters[:5] == ("X[0]", "X[1]", "I(wing span^(2*1.5))", "I(g != 'u')", "sigma")
    assert problem.parameters[-1] == "sigma_"
    expected = np.c_[data["X"], TABLE.b**3, TABLE.g != "u", TABLE.a]
    np.testing.assert_allclose(design_of(problem).iloc[:, :5], expected, atol=1e-13)
    assert Problem(regression="y ~ C(g, 'v')", data=data).parameters[1:3] == ("C(g)[T.u]", "C(g)[T.w]")


def test_a_response_can_be_scaled():
    found = Problem(regression="scale(y) ~ a", data=TABLE)
    by_hand = Problem(regression="y ~ a", data=TABLE.assign(y=stats.zscore(TABLE.y, ddof=1)))
    np.testing.assert_allclose(found.row_losses([[0.1, 0.2, 0.3]]), by_hand.row_losses([[0.1, 0.2, 0.3]]))


def test_a_scale_inside_a_formula_is_that_of_the_first_table():
    problem = Problem(regression="y ~ 0 + I(scale(a)^2)", data=TABLE).with_table(TABLE[:5])
    np.testing.assert_allclose(design_of(problem).iloc[:, 0], stats.zscore(TABLE.a, ddof=1)[:5] ** 2)
    for term, cause in {"scale(2)": "uses no column", "scale(one)": "is the same in every row"}.items():
        with pytest.raises(InputError, match=rf"The term '{re.escape(term)}' {cause}"):
            Problem(regression=f"y ~ I(a*{term})", data=TABLE.assign(one=1))


def test_what_a_dot_takes(tmp_path):
    table = {
        "X[0]": TABLE.a,
        "X[1]": TABLE.b,
        "arm": ["none"] * 59 + ["low"],
        "ok": TABLE.a > 0,
        "y": TABLE.y,
    }
    pd.DataFrame(table).to_csv(path := tmp_path / "t.csv")
    for removed, kept in [("X", ()), ("X[0]", ("X[1]",))]:
        problem = Problem(regression=f"y ~ . - {removed}", data=path)
        assert problem.parameters == ("Intercept", *kept, "arm[T.none]", "ok", "sigma")
    assert (
        "arm[T.none]"
        in Problem(regression="y ~ arm", data={"arm": ["none"] * 999 + ["low"], "y": range(1000)}).parameters
    )


COUNTS = RNG.negative_binomial(2, 2 / (2 + np.exp(MEAN) * TABLE.b))
FAMILIES = {  # the response, its values, and the log density in eta and the family's own parameters
    "normal": ("y", TABLE.y, lambda y, t, s: stats.norm.logpdf(y, t, s)),
    "Student_t": ("y", TABLE.y, lambda y, t, s, nu: stats.t.logpdf(y, nu, t, s)),
    "logistic": ("y", 1 * (TABLE.y > 0.7), lambda y, t: stats.bernoulli.logpmf(y, special.expit(t))),
    "binomial": ("y | trials(k)", COUNTS % 6, lambda y, t: stats.binom.logpmf(y, TABLE.k, special.expit(t))),
    "Binomial": (
        "cbind(y, k - y)",
        COUNTS % 6,
        lambda y, t: stats.binom.logpmf(y, TABLE.k, special.expit(t)),
    ),
    "poisson": ("y", COUNTS, lambda y, t: stats.poisson.logpmf(y, np.exp(t))),
    "negative binomial": ("y", COUNTS, lambda y, t, r: stats.nbinom.logpmf(y, r, r / (r + np.exp(t)))),
    "Gamma": ("y", np.exp(TABLE.y), lambda y, t, k: stats.gamma.logpdf(y, k, scale=np.exp(t) / k)),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_has_scipys_density_and_mode(family):
    response, y, density = FAMILIES[family]
    y, formula = np.asarray(y), f"{response} ~ a + h + offset(log(b))"
    problem = Problem(regression=formula, family=family, prior_sd=2, data=TABLE.assign(y=y))
    design, offset = np.c_[np.ones(ROWS), TABLE.a, TABLE.h == "q"], np.log(TABLE.b.to_numpy())
    priors = {
        "sigma": stats.lognorm(3, scale=np.exp(round(np.log(y.std()), 1))),
        "nu": stats.gamma(2, scale=10),
        "phi": stats.expon(scale=1 / float(f"{0.1 / y.mean():.2g}")),
        "shape": stats.lognorm(3),
    }

    def potential(u):
        own = np.exp(u[3:])
        prior = sum(priors[name].logpdf(each) for name, each in zip(problem.parameters[3:], own, strict=True))
        prior += stats.norm.logpdf(u[:3], 0, 2).sum() + u[3:].sum()
        return -density(y, design @ u[:3] + offset, *own).sum() - prior

    fit = optimize.minimize(potential, np.zeros(problem.dimension), method="SLSQP", tol=1e-10)
    assert ROWS * problem.mean_loss([fit.x + 0.3])[0] == pytest.approx(potential(fit.x + 0.3), rel=1e-12)
    newton = np.linalg.solve(problem.mean_hessian([fit.x])[0], problem.mean_gradient([fit.x])[0])
    assert abs(newton).max() < 1e-4


def test_a_regression_is_the_graph_that_is_written_by_hand():
    data = TABLE.assign(y=np.where(TABLE.y > 0.7, "yes", "no"))
    problem = Problem(regression="y ~ a*h", family="bernoulli", prior_sd=5, data=data)
    typed = Problem(
        ["w[4]"],
        log_likelihood="bernoulli_logit(y == 'yes', w @ [1, a, h == 'q', a*(h == 'q')])",
        log_prior="sum(normal(w, 0, 5))",
        data=data,
    )
    assert problem.root is typed.root
    assert problem.parameters == ("Intercept", "a", "h[T.q]", "a:h[T.q]")
    assert "for the chance of 'yes'" in repr(problem)
    again = Problem(
        regression="y ~ a*h", family="binomial", log_prior=problem.sources["log_prior"], data=data
    )
    stored = Problem.from_document(json.loads(json.dumps(problem.to_document())))
    for other in (again, stored, pickle.loads(pickle.dumps(problem)), problem.with_table(data)):
        assert (other.root, other.parameters) == (problem.root, problem.parameters)
        np.testing.assert_array_equal(other.table, problem.table)


@pytest.mark.parametrize(
    "text",
    [
        "y ~ __import__('builtins').trap()",
        "y ~ trap()",
        "trap() ~ a",
        "y ~ I(trap())",
        "y ~ {trap()}",
        "y ~ C(trap())",
        "y ~ a:offset(trap())",
        "y ~ scale(trap())",
        "y ~ (a + b)^trap()",
        "y ~ a.__class__.mro()",
        "y | trials(trap()) ~ a",
    ],
)
def test_nothing_runs_as_python(text, monkeypatch):
    calls, own_compile = [], compile

    def watched(source, *args, **options):
        calls.extend([source] * ("trap" in str(source)))
        return own_compile(source, *args, **options)

    Problem(regression="y ~ a", data=TABLE)  # its modules are loaded
    monkeypatch.setattr(builtins, "trap", lambda: calls.append("run") or TABLE.a, raising=False)
    with monkeypatch.context() as patch, pytest.raises(InputError):
        patch.setattr(builtins, "compile", watched)
        Problem(regression=text, family="binomial", data=TABLE)
    assert not calls
    formulaic.model_matrix("I(trap())", TABLE, context={})
    assert calls == ["run"]


@pytest.mark.parametrize(
    ("text", "keys", "words"),
    [
        ("a + b", {}, "one ~"),
        ("y ~ a +", {}, "cannot be read"),
        ("y ~ (a", {}, "cannot be read"),
        ("y ~ a b", {}, "cannot be read"),
        ("y ~ a + a^2", {}, r"I\(x\^2\)"),
        ("y ~ a:(b - b)", {}, "no terms"),
        ("y ~ ()", {}, "cannot be read"),
        ("y ~ a:-b", {}, "Unexpected"),
        ("y ~ .", {"data": TABLE.assign(a=["5%", "7%"] * 30)}, "row 1 .* '5%'"),
        ("y ~ 2:a", {}, "not a term"),
        ("y ~ a + (1 | g)", {}, "Random effects"),
        ("y ~ . - bb", {}, "no column 'bb'. Did you mean 'b'"),
        ("y ~ a + lgo(b)", {}, "at character 9: Unknown function"),
        ("y ~ y + a", {}, "both sides"),
        ("y ~ 0", {}, "no coefficient"),
        ("y ~ log(a)", {}, "undefined or infinite in row"),
        ("y ~ log(g)", {}, "If it holds groups"),
        ("y ~ C(g, 'z')", {}, "no 'z'"),
        ("y ~ .", {"data": TABLE.assign(id=[f"r{k}" for k in range(ROWS)])}, r"y ~ \. - id"),
        ("y ~ .", {"data": TABLE.assign(a=TABLE.a.mask(TABLE.index == 4))}, "row 5 .* missing"),
        ("y ~ .", {"data": TABLE.assign(g=TABLE.g.mask(TABLE.index == 4))}, "row 5 .* missing"),
        ("y ~ .", {"data": TABLE.assign(a=[*TABLE.a[:-1].astype(str), "1.2x"])}, "row 60 .* '1.2x'"),
        ("y ~ a", {"data": None}, "needs data"),
        ("g ~ a", {"family": "bernoulli"}, "two labels"),
        ("h ~ a", {}, "bernoulli family"),
        ("k ~ a", {"family": "binomial"}, r"row 41 .* trials\(total\)"),
        ("b ~ a", {"family": "bernoulli"}, "row 1"),
        ("k | trials(7) ~ a", {"family": "binomial"}, "y ≤ N, which fails in row 41"),
        ("cbind(k, k) ~ a", {"family": "poisson"}, "Only the binomial"),
        ("b ~ a", {"family": "poisson"}, "whole number for y, which fails in row 1"),
        ("6 - k ~ a", {"family": "negbin"}, "y ≥ 0, which fails in row 21"),
        ("9 - k ~ a", {"family": "gamma"}, "row 41"),
        ("y ~ a", {"family": "gausian"}, "Did you mean 'gaussian'"),
        ("y ~ a", {"prior_sd": 0}, "above zero"),
        ("y ~ a", {"parameters": ["a"]}, "its own parameters"),
        (None, {"family": "poisson"}, "goes with regression"),
    ],
)
def test_refusals_name_the_cause(text, keys, words):
    with pytest.raises(InputError, match=words):
        Problem(regression=text, **{"data": TABLE} | keys)


def test_a_vast_design_is_refused_before_it_is_formed():
    data = {f"x{k}": [1, 2] for k in range(400)} | {"y": [1, 2]}
    with pytest.raises(LimitError, match="products of terms"):
        Problem(regression="y ~ .^30", data=data)
    with pytest.raises(LimitError, match="dots stand for"):
        Problem(regression="y ~ ." + " + ." * 300, data=data)
    with pytest.raises(LimitError, match="coefficients"):
        Problem(regression="y ~ C(a)*C(b)*g", data=TABLE)


@pytest.mark.parametrize(
    ("regression", "remedy"),
    [("k/m ~ x", r"row 2 .* trials\(total\)"), ("k ~ poly(x, 2)", r"I\(x\^2\)"), ("k ~ bs(x)", "spline")],
)
def test_habits_from_r_get_a_remedy(regression, remedy):
    with pytest.raises(InputError, match=remedy):
        Problem(regression=regression, family="binomial", data={"k": [0, 1], "m": [4, 4], "x": [1, 2]})
