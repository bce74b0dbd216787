"""Quantiles from draws. Each loss is a sum over its parameters, so a mesh on a line gives the truth."""

import pickle

import numpy as np
import pytest
from scipy.stats import norm

import poisson_fem as pf
from poisson_fem.solvers.polynomial.cloud import Cloud
from poisson_fem.testing import assert_within

NAMES, LEVELS = list("abcd"), np.array([0.025, 0.2, 0.5, 0.9, 0.975])
SKEWED = "exp({0}/2) + {0}**2/2"


def product(first, rest="{0}**2/2", **keys):
    loss = " + ".join([first.format("a"), *map(rest.format, NAMES[1:])])
    return pf.Problem(NAMES, loss, beta=1, **keys), pf.Problem(["a"], first.format("a"), beta=1, **keys)


@pytest.fixture(scope="module")
def skewed():
    many, line = product(SKEWED, SKEWED)
    return pf.solve(many), line


def assert_holds(found, truth, widest):
    assert isinstance(found, pf.Quantiles) and found.error.shape == found.shape
    assert_within(found, truth, found.error, widest=widest)


def test_a_gaussian_has_exact_quantiles_at_any_level():
    """Euler's chain on (a − 3)²/2 is Gaussian, with the variance 1/(1 − η/2)."""
    solution, levels = pf.solve(product("({0} - 3)**2/2")[0]), [[1e-12, 0.3], [0.5, 0.999]]
    assert_holds(solution.quantile("a", levels), norm.ppf(levels, 3), 1e-7)
    assert_holds(solution.density(0.4).quantile("a", levels), norm.ppf(levels, 3, 1.25**0.5), 1e-7)
    marginal, x = solution.marginal("a"), np.linspace(-6, 12, 37)
    assert abs(marginal.cdf(x) - norm.cdf(x, 3)).max() <= marginal.error < 1e-7
    np.testing.assert_allclose(marginal(x), norm.pdf(x, 3), rtol=1e-6)
    assert marginal.cdf([-np.inf, np.inf]).tolist() == [0, 1] and solution.quantile("a", 0.5).shape == ()


def test_those_of_rho(skewed):
    solution, line = skewed
    truth, x = pf.solve(line, 0).marginal("a"), np.linspace(-6, 5, 200)
    for name in NAMES:
        assert_holds(solution.quantile(name, LEVELS), truth.quantile(LEVELS), 0.05)
    marginal = solution.marginal("b")
    assert isinstance(marginal, pf.Marginal) and marginal.source == "Gibbs density"
    assert abs(marginal.cdf(x) - truth.cdf(x)).max() <= marginal.error < 0.01
    assert abs(marginal(x) - truth(x)).max() < 0.02
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(marginal)).quantile(0.3), solution.quantile("b", 0.3)
    )


@pytest.mark.parametrize(("eta", "source"), [(0.01, "polynomials"), (0.6, "chains")])
def test_those_of_the_chain(skewed, eta, source):
    solution, line = skewed
    truth, density, x = pf.exact_law(line, eta).marginal("a"), solution.density(eta), np.linspace(-6, 5, 200)
    found, marginal = density.quantile("c", LEVELS), density.marginal("c")
    assert found.source == marginal.source == source
    assert_holds(found, truth.quantile(LEVELS), 0.15)
    assert abs(marginal.cdf(x) - truth.cdf(x)).max() <= marginal.error < 0.03


def test_exact_moments_do_not_vouch_for_a_shape():
    """One row in ten kicks hard, so the chain is far from the Gaussian with its moments."""
    many, line = product("{0}**2/2 + z*{0}", data={"z": [9.0] + [-1.0] * 9}, batch_size=1)
    density, truth = pf.solve(many).density(0.4), pf.exact_law(line, 0.4).quantile("a", LEVELS)
    assert density.chain_mean("a**2").source == "polynomials"
    assert_holds(density.quantile("a", LEVELS), truth, 0.4)
    assert abs(truth - norm.ppf(LEVELS, 0, density.expect("a**2") ** 0.5)).max() > 0.8


@pytest.mark.parametrize(("width", "count"), [(0.3, 64), (0.2, 2048), (0.1, 256)])
def test_between_two_wells_a_quantile_is_uncertain(width, count):
    """Independent draws of an even mixture of N(±1, width²), whose quantiles are roots of its cdf."""
    random, x = np.random.default_rng(0), np.linspace(-2, 2, 40001)
    points = random.choice([-1, 1], (64, count, 1)) + width * random.standard_normal((64, count, 1))
    cloud = Cloud(points, np.zeros(1), np.zeros((64, 1)), np.zeros((64, 1, 1)))
    cdf = (norm.cdf(x, -1, width) + norm.cdf(x, 1, width)) / 2
    for level in np.linspace(0.4501, 0.5501, 21):
        (place, error), _ = cloud.quantile(0, level)
        assert abs(place - x[np.searchsorted(cdf, level)]) <= error < 2
    assert cloud.quantile(0, 0.25)[0].error < width / 3


def test_arguments_are_checked_as_on_a_mesh(skewed):
    solution, line = skewed
    calls = [("quantile", "a", each) for each in (0, [0.5, 1], "low", np.nan)]
    for call, *arguments in [*calls, ("interval", "a", 1), ("interval", "a", -1), ("marginal", 3)]:
        refusals = []
        for each in solution, solution.density(0.01), pf.solve(line, 0):
            with pytest.raises(pf.InputError) as refusal:
                getattr(each, call)(*arguments)
            refusals.append((refusal.value.field, str(refusal.value).partition("Choose")[0]))
        assert len(set(refusals)) == 1
    assert solution.density(0.01).quantile("a", []).shape == (0,)


@pytest.mark.parametrize("level", [1e-6, 1e-300, 1 - 1e-16])
def test_a_far_tail_is_refused(skewed, level):
    for each in skewed[0], skewed[0].density(0.01):
        with pytest.raises(pf.AccuracyError, match=r"too far in the tail.*nearer to 0\.5") as refusal:
            each.quantile("a", [0.5, level])
        assert refusal.value.field == "levels"


@pytest.mark.parametrize("names", [NAMES, ["a"]])
def test_what_only_a_mesh_has_is_refused(names, tmp_path):
    problem = pf.Problem(names, " + ".join(f"{name}**2" for name in names), beta=1)
    solution, point = pf.solve(problem, method="polynomial"), [[0.0] * len(names)]
    density = solution.density(0.1)
    for call in [
        lambda: solution.rho(point),
        lambda: solution.basis,
        lambda: solution.vector(1),
        lambda: solution.export(tmp_path / "fields.vtu"),
        lambda: density(point),
        lambda: density.truncation_error,
        lambda: density.negative_mass,
        lambda: pf.total_variation(density, density),
    ]:
        with pytest.raises(pf.InputError, match="Only a mesh gives") as refusal:
            call()
        assert "reparametrize" not in str(refusal.value)
        assert "method=" not in str(refusal.value) or len(names) == 1
    assert not list(tmp_path.iterdir())
