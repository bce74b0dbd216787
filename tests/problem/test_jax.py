"""Models from JAX, against SciPy's densities and closed forms. tests/long/test_jax_libraries.py has more."""

import inspect
import json
import pickle
from collections import namedtuple

import numpy as np
import pytest
from scipy import special, stats

import poisson_fem as pf
from poisson_fem.errors import InputError, LimitError, LossError
from sgld_kernels.expression.predictors import linked
from tests.problem.jax_cases import DATA, FAR, POINTS, assert_matches, jnp, translated

jax = pytest.importorskip("jax")
dist = pytest.importorskip("numpyro.distributions")
from_jax = pf.Problem.from_jax


@pytest.fixture(scope="module")
def logistic():
    def likelihood(p, row):
        return dist.Bernoulli(logits=row[0] @ p["w"] + p["b"]).log_prob(row[1])

    def prior(p):
        return -(p["w"] @ p["w"] + p["b"] ** 2) * 0.1

    position, other = {"w": jnp.zeros(3), "b": 0.5}, {"w": np.arange(3), "b": 7}
    return from_jax(prior, likelihood, position, (DATA["X"], DATA["b"]), batch_size=4, start=other)


def test_a_logistic_regression_is_smooth_and_has_one_design(logistic):
    assert logistic.parameters == ("b", "w[0]", "w[1]", "w[2]")
    assert (logistic.batch_size, logistic.beta) == (4, 12)
    assert logistic.start.tolist() == [[0.5, 0, 0, 0], [7, 0, 1, 2]]
    logistic.require_smooth()
    assert [each.indices for each in linked(logistic.root).leaves if each.has_column] == [(0, 1, 2, 3)]


def test_constants_are_doubles_and_the_setting_stays(logistic):
    for x in (*POINTS, *FAR):
        logits = (DATA["X"] @ x[1:] + x[0]) * np.where(DATA["b"], 1, -1)
        expected = 0.1 * x @ x / 12 - special.log_expit(logits).mean()
        assert logistic.mean_loss([x])[0] == pytest.approx(expected, rel=1e-14)
    assert jnp.zeros(1).dtype == np.float32


def test_it_pickles_and_goes_through_a_document(logistic):
    document = json.loads(json.dumps(logistic.to_document()))
    for copy in (pickle.loads(pickle.dumps(logistic)), pf.Problem.from_document(document)):
        assert copy.root is logistic.root
        np.testing.assert_array_equal(copy.table, logistic.table)


def test_names_follow_the_pytree():
    Layer = namedtuple("Layer", "w b")
    position = {"net/one": [Layer(np.ones((1, 2)), 0.0)], "a": (1.0,)}
    problem = from_jax(None, lambda p: -(p["net/one"][0].w[0, 1] ** 2) - p["a"][0], position)
    assert problem.parameters == ("a.0", "net_one.0.w[0,0]", "net_one.0.w[0,1]", "net_one.0.b")
    assert problem.mean_gradient([[1, 2, 3, 4]]).tolist() == [[1, 0, 6, 0]]


def test_a_softmax_loses_its_held_maximum():
    problem = translated(lambda v: jax.nn.log_softmax(v.w * v.X)[v.g])
    problem.require_smooth()
    assert_matches(problem, lambda v: special.log_softmax(v.w * v.X, 1)[range(12), v.g], [*POINTS, *FAR])
    with pytest.raises(InputError, match="checked by from_jax"):  # it has no term for a fourth class
        problem.with_table({"X": DATA["X"], "g": DATA["g"] + 1})


@pytest.mark.parametrize("numbers", [[], [1.0, -3.0]])
def test_a_variance_that_is_clipped_at_zero_is_smooth(numbers):
    def expected(v):
        x = np.hstack([v.w * v.X + v.s, np.tile(numbers, (12, 1))])
        return (x[:, 0] - x.mean(axis=1)) / np.sqrt(x.var(axis=1) + 1e-5)

    problem = translated(lambda v: jax.nn.standardize(jnp.append(v.w * v.X + v.s, jnp.array(numbers)))[0])
    problem.require_smooth()
    assert_matches(problem, expected)


def test_another_difference_of_squares_keeps_its_kink():
    with pytest.raises(LossError, match="kink"):
        translated(lambda v: jnp.maximum(jnp.mean(v.w**2) - jnp.sum(v.w) ** 2, 0)).require_smooth()


def test_a_model_of_counts_takes_other_rows():
    problem = translated(lambda v: dist.Poisson(jnp.exp(v.s * v.t)).log_prob(v.k))
    found = problem.with_table({"k": [0, 7], "t": [1.0, 2.0]}).row_losses(POINTS[:1])[0]
    np.testing.assert_allclose(found, -stats.poisson.logpmf([0, 7], np.exp([0.7, 1.4])))


def test_other_rows_may_not_take_a_branch_that_was_dropped():
    problem = translated(lambda v: jnp.where(v.t > 50, v.scale, v.s * v.t))
    assert problem.with_table({"t": [40.0]}).mean_loss(POINTS[:1]) == pytest.approx(-28)
    with pytest.raises(InputError, match="row 2 of the data, where t = 60"):
        problem.with_table({"t": [40.0, 60.0]})


@pytest.mark.parametrize(
    ("labels", "entry", "words"),
    [
        ([1, 2, 3, 1], lambda w, g: w[g], "row 3 of the data, the index z is 3, .* 0 to 2 .test_jax.py"),
        ([1, 2, 0, 5], lambda w, g: w[g[None]][0], "row 4 of the data, the index z is 5"),
        ([0, -1, 2, 1], lambda w, g: w[g], "row 2 of the data, the index z is -1"),
        ([1, 2, 3, 1], lambda w, g: w[0] * jnp.array([1.0, 2.0, 4.0])[g], "row 3 of the data"),
    ],
)
def test_groups_that_jax_would_merge_are_refused(labels, entry, words):
    with pytest.raises(InputError, match=words):
        from_jax(None, lambda w, g: -(entry(w, g) ** 2), jnp.zeros(3), np.array(labels))


def test_an_entry_out_of_range_may_be_masked():
    problem = translated(lambda v: (v.g < 2) * v.w[v.g + 1] + v.w[v.g - 1])
    assert_matches(problem, lambda v: np.append(v.w, 0)[v.g + 1] + v.w[v.g - 1])


def test_a_truncation_that_moves_is_refused_with_a_remedy_that_works():
    norm, truncnorm = jax.scipy.stats.norm, jax.scipy.stats.truncnorm
    with pytest.raises(InputError, match=r"truncnorm .test_jax.py, line \d+. with bounds that depend on"):
        translated(lambda v: truncnorm.logpdf(v.t, -v.e / v.scale, jnp.inf, v.e, v.scale))
    problem = translated(lambda v: norm.logpdf(v.t, v.e, v.scale) - norm.logcdf(v.e / v.scale))
    assert_matches(problem, lambda v: stats.truncnorm.logpdf(v.t, -v.e / v.scale, np.inf, v.e, v.scale))


def test_a_branch_that_a_row_does_not_take_gives_no_nan():
    def likelihood(v):
        return jnp.where(v.zeros > 0, v.s * jnp.log(v.zeros * v.scale), 0) + jnp.nansum(v.gaps) * v.e

    expected = lambda v: np.where(v.b, v.s * (np.log(v.t) + v.s) + v.y * v.e, 0)  # noqa: E731
    assert_matches(translated(likelihood), expected)


@pytest.mark.parametrize(("unit", "power"), [(1e-5, 2), (1e5, 12)])
def test_a_branch_is_kept_however_near_or_far_it_differs(unit, power):
    def likelihood(x, _):
        return -jnp.where(x > 0, 1 + (x / unit) ** power * jnp.exp(-((x / unit) ** 2)), 1.0)

    found = from_jax(None, likelihood, 0.0, data=[0.0]).mean_loss([-unit, unit])
    np.testing.assert_allclose(found, [1, 1 + np.exp(-1)], rtol=1e-14)


def test_hubers_loss_by_where_is_a_kink():
    def likelihood(v):
        r = v.y - v.e
        return -jnp.where(abs(r) < 1.5, 0.5 * r * r, 1.5 * (abs(r) - 0.75))

    problem = translated(likelihood)
    assert_matches(problem, lambda v: -special.huber(1.5, v.y - v.e))
    with pytest.raises(LossError, match="kink in w"):
        problem.require_smooth()


@pytest.mark.parametrize(
    ("likelihood", "kind", "words"),
    [
        (lambda v: jnp.where(v.e > v.y, v.e, v.e + 1), LossError, "jumps in w"),
        (lambda v: jnp.where((v.s > 40) & (v.k == 0), v.s, 0), LossError, "jumps in s"),
        (lambda v: jnp.floor(v.e), LossError, "floor"),
        (lambda v: v.e * jax.lax.stop_gradient(v.s), LossError, "stop_gradient to a function of s"),
        (lambda v: jax.scipy.stats.expon.logpdf(v.s), LossError, "values of s.*support"),
        (lambda v: jax.scipy.stats.expon.logpdf(v.t - 1e3, scale=v.scale), InputError, "constant -inf"),
        (lambda v: jnp.where(v.g == 2, -jnp.inf, v.e), InputError, "row 3 of the data"),
        (lambda v: v.w * v.X, InputError, r"shape \(3,\). It is given one row"),
        (lambda v: v.e if v.s > 0 else v.s, InputError, "TracerBoolConversionError .test_jax.py, line"),
        (lambda v: (np.ones((10**5, 3)) @ v.w).sum(), LimitError, "Too many operations"),
    ],
)
def test_refusals(likelihood, kind, words):
    with pytest.raises(kind, match=f"loglikelihood_fn cannot be used.*{words}"):
        translated(likelihood)


def test_a_missing_operation_is_named_with_its_line():
    line = inspect.currentframe().f_lineno + 2
    with pytest.raises(InputError, match=rf"JAX's sort to a function of w \(test_jax.py, line {line}\)"):
        translated(lambda v: jnp.sort(v.w)[0])


@pytest.mark.parametrize(
    ("position", "data", "keys", "words"),
    [
        (0.0, (np.ones(3), np.ones(4)), {}, "z1 has 4 rows, but z0 has 3"),
        (0.0, {"y": np.ones(3), "sd": 2.0}, {}, "sd is a single number"),
        (0.0, {"y": np.array(["a"])}, {}, "y must be an array of real numbers"),
        (0.0, np.ones(0), {}, "no rows"),
        ({}, np.ones(3), {}, "position must hold arrays"),
        (np.nan, np.ones(3), {}, "finite"),
        (0.0, np.ones(3), {"loss": "x"}, "Leave out loss"),
        (0.0, np.ones(3), {"batchsize": 2}, "batch_size"),
    ],
)
def test_bad_arguments(position, data, keys, words):
    with pytest.raises(InputError, match=words):
        from_jax(None, lambda x, z: -(x**2), position, data, **keys)


def test_a_translation_that_jax_contradicts_is_refused():
    with pytest.raises(InputError, match=r"Our translation gives .* but JAX gives .* in row"):
        translated(lambda v: (v.k.astype(jnp.int8) * 100) * v.s)  # JAX's integers wrap round


def test_a_derivative_that_is_clipped_only_far_out_is_refused():
    clipped = jax.custom_vjp(lambda t: t)
    clipped.defvjp(lambda t: (t, None), lambda _, slope: (jnp.clip(slope, -10, 10),))
    with pytest.raises(LossError, match=r"jax\.grad gives"):
        translated(lambda v: -(clipped(v.e) ** 2))


@pytest.mark.parametrize(
    "loss", [lambda x: jnp.sum(x**2), lambda x: jnp.exp(x["w"]), jax.jit(lambda x: x[0])]
)
def test_a_jax_function_given_as_a_loss_is_pointed_here(loss):
    with pytest.raises(InputError, match=r"pf\.Problem\.from_jax"):
        pf.Problem(["a"], loss, beta=1)


def test_a_probit_keeps_its_tails():
    problem = translated(lambda v: jnp.log(jax.scipy.stats.norm.cdf(v.e)))
    problem.require_smooth()
    assert_matches(problem, lambda v: stats.norm.logcdf(v.e), FAR)


def test_a_jump_is_refused_however_large_its_branches_are():
    with pytest.raises(pf.LossError, match="It jumps"):
        pf.Problem.from_jax(None, lambda m, y: -jnp.where(m > y, m + 1, y), 0.0, data=[1e9, 2e9])
