"""What jax.nn, jax.scipy and NumPyro emit, against SciPy; and a model from JAX against one by hand."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import special, stats

import poisson_fem as pf
from poisson_fem.errors import LossError
from tests.problem.jax_cases import DATA, FAR, POINTS, assert_matches, jnp, translated

jax = pytest.importorskip("jax")
dist = pytest.importorskip("numpyro.distributions")
nn, lax, jax_stats = jax.nn, jax.lax, jax.scipy.stats

COVARIANCE = np.array([[2, 0.5, 0], [0.5, 1, 0.1], [0, 0.1, 1]])


def ordinal(v):
    below = special.expit(np.array([-np.inf, v.s, v.s + v.scale, np.inf]) - v.e[:, None])
    return np.log(np.diff(below)[range(12), v.g])


def recurrence(v):
    state = 0
    for term in (v.w * v.X).T:
        state = np.tanh(state * v.s + term)
    return state + v.e


SMOOTH = {
    "binomial": (
        lambda v: dist.Binomial(v.k + 2, logits=v.e).log_prob(v.k),
        lambda v: stats.binom.logpmf(v.k, v.k + 2, special.expit(v.e)),
    ),
    "negative binomial, by betaln": (
        lambda v: dist.NegativeBinomial2(jnp.exp(v.e), v.scale).log_prob(v.k),
        lambda v: stats.nbinom.logpmf(v.k, v.scale, special.expit(v.s - v.e)),
    ),
    "gamma, with a hurdle": (
        lambda v: jnp.where(v.b, jax_stats.gamma.logpdf(v.zeros, 2.5, scale=nn.softplus(v.e)), v.s),
        lambda v: np.where(v.b, stats.gamma.logpdf(v.t, 2.5, scale=np.logaddexp(v.e, 0)), v.s),
    ),
    "censored": (
        lambda v: jnp.where(v.b, jax_stats.norm.logpdf(v.y, v.e), jax_stats.norm.logsf(v.y, v.e)),
        lambda v: np.where(v.b, stats.norm.logpdf(v.y, v.e), stats.norm.logsf(v.y, v.e)),
    ),
    "ordinal": (
        lambda v: dist.OrderedLogistic(v.e, jnp.array([v.s, v.s + v.scale])).log_prob(v.g),
        ordinal,
    ),
    "simplex": (
        lambda v: dist.Dirichlet(np.full(3, 2.0)).log_prob(nn.softmax(v.w)) * v.t,
        lambda v: stats.dirichlet.logpdf(special.softmax(v.w), [2, 2, 2]) * v.t,
    ),
    "masked logsumexp": (
        lambda v: nn.logsumexp(v.w * v.X, where=np.arange(3) <= v.g),
        lambda v: special.logsumexp(v.w * v.X, 1, np.arange(3) <= v.g[:, None]),
    ),
    "multivariate normal": (
        lambda v: jax_stats.multivariate_normal.logpdf(v.X, v.w, COVARIANCE * v.scale),
        lambda v: stats.multivariate_normal.logpdf(v.X, v.w, COVARIANCE * v.scale),
    ),
    "loops": (
        lambda v: (
            lax.scan(lambda state, term: (jnp.tanh(state * v.s + term), None), 0.0, v.w * v.X)[0]
            + lax.fori_loop(0, 3, lambda i, total: total + v.w[i] * v.X[i], 0.0)
        ),
        recurrence,
    ),
    "indexing, and operations on data alone": (
        lambda v: v.w.at[0].add(v.s)[v.k % 3] * jnp.floor(v.t) + jax.vmap(jnp.multiply)(v.w, v.X).cumsum()[1],
        lambda v: (v.w + np.eye(3)[0] * v.s)[v.k % 3] * np.floor(v.t) + v.X[:, :2] @ v.w[:2],
    ),
}
STABLE = {
    "clamped chances": (
        lambda v: dist.Bernoulli(probs=nn.sigmoid(v.e)).log_prob(v.b),
        lambda v: special.log_expit(np.where(v.b, v.e, -v.e)),
    ),
    "softplus with a threshold, and log cosh": (
        lambda v: jnp.where(v.e > 20, v.e, jnp.log1p(jnp.exp(v.e))) + abs(v.e) + nn.softplus(-2 * abs(v.e)),
        lambda v: np.logaddexp(v.e, 0) + np.logaddexp(v.e, -v.e),
    ),
}
KINKED = {
    "elu": (
        lambda v: nn.elu(v.e) + nn.relu(v.s),
        lambda v: np.where(v.e > 0, v.e, np.expm1(v.e)) + max(v.s, 0),
    ),
    "quantile": (
        lambda v: (v.y - v.e) * (0.3 - (v.y < v.e)),
        lambda v: np.maximum(0.3 * (v.y - v.e), 0.7 * (v.e - v.y)),
    ),
    "select": (
        lambda v: jnp.select([v.e < -1, v.e < 1], [-v.e - 0.5, v.e**2 / 2], v.e - 0.5),
        lambda v: special.huber(1, v.e),
    ),
    "a maximum that does not cancel": (
        lambda v: nn.logsumexp(v.w * v.X) - jnp.max(v.w * v.X),
        lambda v: special.logsumexp(v.w * v.X, 1) - (v.w * v.X).max(1),
    ),
}


@pytest.mark.parametrize("name", [*SMOOTH, *STABLE])
def test_smooth_functions_have_no_kink(name):
    likelihood, expected = (SMOOTH | STABLE)[name]
    problem = translated(likelihood)
    problem.require_smooth()
    assert_matches(problem, expected, [*POINTS, *FAR] if name in STABLE else POINTS)


@pytest.mark.parametrize("name", KINKED)
def test_true_kinks_are_seen(name):
    problem = translated(KINKED[name][0])
    assert_matches(problem, KINKED[name][1])
    with pytest.raises(LossError, match="kink"):
        problem.require_smooth()


def test_a_smoothed_huber_loss_has_the_mean_of_quadrature():
    def likelihood(m, y):
        return -jnp.where(abs(y - m) < 1, (y - m) ** 2 / 2, abs(y - m) - 0.5)

    y, grid = np.array([-1, 0.2, 0.5, 3, 4]), np.linspace(-15, 15, 30001)
    weights = np.exp(-special.huber(1, y[:, None] - grid).sum(axis=0))
    problem = pf.Problem.from_jax(None, likelihood, 0.0, y, smoothing=0.02)
    # The smoothing moves it by about its width squared.
    mean = pytest.approx(np.average(grid, weights=weights), abs=0.02**2)
    assert pf.solve(problem, order=1).coefficients("x")[0] == mean


def test_advice_is_as_by_hand_and_the_solution_opens_without_jax(tmp_path):
    data = {"x": DATA["X"][:, 0], "y": DATA["b"]}

    def likelihood(w, row):
        return jax_stats.bernoulli.logpmf(row["y"], nn.sigmoid(w * row["x"]))

    ours = pf.Problem.from_jax(dist.Normal(0, 2).log_prob, likelihood, 0.0, data, batch_size=3)
    by_hand = pf.Problem(
        ["w"], log_likelihood="y*w*x - softplus(w*x)", log_prior="-w**2/8", data=data, batch_size=3
    )
    assert pf.advise(ours).eta == pytest.approx(pf.advise(by_hand).eta, rel=1e-4)

    solution = pf.solve(ours, order=1)
    solution.save(path := tmp_path / "solution.npz")
    code = "import sys, poisson_fem as pf; "
    code += "print(pf.load(sys.argv[1]).coefficients('x')[1], 'jax' in sys.modules)"
    shown = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True)
    coefficient, has_jax = shown.stdout.split()
    assert (float(coefficient), has_jax) == (pytest.approx(solution.coefficients("x")[1]), "False")
