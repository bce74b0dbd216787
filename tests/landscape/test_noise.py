"""Models whose terms cancel far from the mode. Expected values are quadratures of forms that do not."""

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import poisson_fem as pf
from poisson_fem.analysis import landscape_of, wells_of
from poisson_fem.errors import LossError, UnconfinedError
from poisson_fem.problem.bounds.rounding import RoundingBound

SURGERIES = {
    "m": [47, 148, 119, 810, 211, 196, 148, 215, 207, 97, 256, 360],
    "r": [0, 18, 8, 46, 8, 13, 9, 31, 14, 8, 29, 24],
}
BETA_BINOMIAL = "lbeta(exp(a) + r, exp(b) + m - r) - lbeta(exp(a), exp(b))"
COUNTS = {"k": np.random.default_rng(0).negative_binomial(3, 0.4, 40)}
# Its last two terms cancel in a way that nothing rewrites.
NEGATIVE_BINOMIAL = "lgamma(k + exp(b)) - lgamma(exp(b)) + k*a + exp(b)*b - (exp(b) + k)*logaddexp(a, b)"
READINGS = {"y": np.random.default_rng(0).standard_t(4, 30)}
STUDENT = "lgamma((exp(b) + 1)/2) - lgamma(exp(b)/2) - b/2 - (exp(b) + 1)/2*log(1 + (y - a)**2/exp(b))"


def model(likelihood, data, sd):
    prior = f"-(a**2 + b**2)/(2*{sd}**2)" if sd else None
    return pf.Problem(["a", "b"], log_likelihood=likelihood, log_prior=prior, data=data)


def rising(base, counts):
    """Σ over rows of log(base·(base + 1)···(base + count − 1))."""
    return sum(np.sum(np.greater(counts, j)) * np.log(base + j) for j in range(max(counts)))


def beta_binomial(a, b):
    m, r = np.array(SURGERIES["m"]), np.array(SURGERIES["r"])
    return rising(np.exp(a), r) + rising(np.exp(b), m - r) - rising(np.exp(a) + np.exp(b), m)


def negative_binomial(a, b):
    k = COUNTS["k"]
    share = np.logaddexp(0, a - b)
    return rising(np.exp(b), k) + k.sum() * (a - b - share) - len(k) * np.exp(b) * share


def student(a, b):
    with mpmath.workdps(80):
        halves = [mpmath.exp(each) / 2 for each in b[:, 0]]
        ratios = np.array([[float(mpmath.loggamma(h + 0.5) - mpmath.loggamma(h))] for h in halves])
    return sum(
        ratios - b / 2 - (np.exp(b) + 1) / 2 * np.log1p((y - a) ** 2 / np.exp(b)) for y in READINGS["y"]
    )


def test_the_beta_binomial_is_solved_checked_and_sampled():
    problem = model(BETA_BINOMIAL, SURGERIES, 1)
    solution = pf.solve(problem)
    assert [solution.coefficients(name)[0] for name in "ab"] == pytest.approx([0.39496, 2.70648], abs=1e-5)
    assert len(pf.check(problem).modes) == 1
    run = pf.sample(problem, 0.05, chains=64, steps=2000, observe="b")
    assert abs(run.mean["b"] - np.polyval(solution.coefficients("b")[::-1], 0.05)) < 4 * run.stderr["b"] < 0.1


@pytest.mark.parametrize(
    ("likelihood", "data", "sd", "exact", "shear", "reach"),
    [
        (BETA_BINOMIAL, SURGERIES, 10, beta_binomial, 1, (-4, -1)),
        (NEGATIVE_BINOMIAL, COUNTS, 3, negative_binomial, 0, (-1, 5)),
        (NEGATIVE_BINOMIAL, COUNTS, 10, negative_binomial, 0, (-1, 5)),
        (STUDENT, READINGS, 10, student, 0, (-3, 3)),
    ],
)
def test_a_weak_prior_leaves_mass_far_out(likelihood, data, sd, exact, shear, reach):
    b = np.arange(-5, 70, 0.125)[:, None]
    a = shear * b + np.linspace(*np.add(reach, (-2 * shear, 2 * shear)), 120)
    levels = exact(a, b) - (a**2 + b**2) / (2 * sd**2)
    masses = np.exp(levels - levels.max())
    solution = pf.solve(model(likelihood, data, sd), 1)
    error = abs(solution.coefficients("b")[0] - (masses * b).sum() / masses.sum())
    assert error < solution.coefficient_errors("b")[0] + 1e-9 < 1e-4


@pytest.mark.parametrize(
    ("likelihood", "data"), [(BETA_BINOMIAL, SURGERIES), (NEGATIVE_BINOMIAL, COUNTS), (STUDENT, READINGS)]
)
def test_without_a_prior_they_are_improper(likelihood, data):
    with pytest.raises(UnconfinedError, match="levels off"):
        landscape_of(model(likelihood, data, None))


def test_mass_in_the_noise_is_refused_until_the_prior_is_narrowed():
    poisson = {"k": np.random.default_rng(0).poisson(4, 40)}
    for call in (pf.solve, lambda problem: pf.sample(problem, 0.01)):
        with pytest.raises(LossError, match=r"cancel or overflow beyond .*b = 2\d.*Narrow the prior"):
            call(model(NEGATIVE_BINOMIAL, poisson, 10))
    assert pf.solve(model(NEGATIVE_BINOMIAL, poisson, 2), 0).coefficient_errors("b")[0] < 1e-3


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.floats(-30, 200), st.sampled_from([0, 0.5, 3, 1000]))
def test_a_ratio_of_gammas_keeps_its_digits(b, k):
    problem = pf.Problem(["b"], "lgamma(exp(b) + k) - lgamma(exp(b))", data={"k": [k]}, beta=1)
    with mpmath.workdps(150):
        exact = mpmath.diffs(lambda t: mpmath.log(mpmath.rf(mpmath.exp(t), k)), mpmath.mpf(b), 2)
        expected = [float(each) for each in exact]
    found = [
        f(np.array([[b]])).item() for f in (problem.mean_loss, problem.mean_gradient, problem.mean_hessian)
    ]
    assert found == pytest.approx(expected, rel=1e-13, abs=1e-13 * (1 + k))


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.floats(0, 30))
def test_the_rounding_bound_holds(x):
    """cosh² − sinh² is 1."""
    problem, point = pf.Problem(["x"], "cosh(x)**2 - sinh(x)**2", beta=1), np.array([[x]])
    bound = RoundingBound(problem)(point)[0]
    assert abs(problem.mean_loss(point)[0] - 1) <= 2 * bound < 20 * np.finfo(float).eps * np.cosh(x) ** 2


def test_the_neck_of_a_non_centred_funnel_is_no_well():
    """The eight schools, for which posteriordb has the means μ = 4.41 and τ = 3.60."""
    effects = [f"t{j}" for j in range(8)]
    data = {"y": [28, 8, -3, 7, -1, 1, 18, 12], "sigma": [15, 10, 16, 11, 9, 11, 10, 18]}
    own = " + ".join(f"{name}*in_{name}" for name in effects)
    squares = " + ".join(f"{name}**2" for name in effects)
    problem = pf.Problem(
        ["mu", "log_tau", *effects],
        log_likelihood=f"-(y - mu - exp(log_tau)*({own}))**2/(2*sigma**2)",
        log_prior=f"-mu**2/50 + log_tau - log1p((exp(log_tau)/5)**2) - ({squares})/2",
        data=data | dict(zip((f"in_{name}" for name in effects), np.eye(8), strict=True)),
    )
    run = pf.sample(problem, 0.08, chains=128, steps=20_000, observe=["mu", "exp(log_tau)"])
    assert abs(run.mean["mu"] - 4.41) < 4 * run.stderr["mu"] < 0.6
    assert run.mean["exp(log_tau)"] == pytest.approx(3.6, abs=0.15)


def test_chains_start_in_the_bulk_of_a_hierarchical_model():
    """Its mode lies at a large τ = exp(s). By quadrature, since each y_j is N(0, 100 + τ²)."""
    y, groups = 10 * np.random.default_rng(0).standard_normal(20), range(20)
    terms = (f"({y[j]} - exp(s)*t{j})**2/200 + t{j}**2/2" for j in groups)
    problem = pf.Problem(["s", *(f"t{j}" for j in groups)], " + ".join(["s**2/8", *terms]), beta=1)
    s = np.linspace(-12, 6, 500)
    masses = np.exp(-(s**2) / 8 - y @ y / (200 + 2 * np.exp(2 * s))) * (100 + np.exp(2 * s)) ** -10
    (well,) = wells_of(problem, problem.start)
    assert well.pool[:, 0].mean() == pytest.approx(masses @ s / masses.sum(), abs=0.5)
