import pickle

import numpy as np
import pytest
from pytest import approx
from scipy.special import ndtri

import poisson_fem as pf
from poisson_fem.laws.quantiles import stretched_marginal

LEVELS = np.array([0.025, 0.3, 0.975])


def gaussian_quantiles(levels, eta, curvature=1.0):
    """The chain's law for F = a x²/2 and β = 2."""
    return ndtri(levels) / np.sqrt(2 * curvature * (1 - eta * curvature / 2))


@pytest.fixture(scope="module")
def line():
    return pf.solve(pf.Problem(["x"], "x**2/2", beta=2), 2)


@pytest.mark.parametrize(
    ("eta", "levels", "source", "bar"),
    [(0.02, LEVELS, "series", 1e-3), (0.1, 1e-5, "exact law", 1e-5), (1.2, LEVELS, "exact law", 1e-8)],
)
def test_quantiles_come_from_a_source_in_its_range(line, eta, levels, source, bar):
    quantiles = line.density(eta).quantile("x", levels)
    assert quantiles.source == source
    assert np.all(abs(quantiles - gaussian_quantiles(levels, eta)) <= quantiles.error)
    assert quantiles.error.max() < bar


def test_quantiles_are_an_array(line):
    ends = pickle.loads(pickle.dumps(pf.exact_law(line.problem, 0.5).interval("x")))
    assert ends == approx(gaussian_quantiles([0.025, 0.975], 0.5))
    assert "exact law" in repr(ends) and ends.error.shape == (2,)
    assert type(ends * 2) is type(ends[:1]) is np.ndarray
    assert isinstance(ends.mean(), float) and isinstance(ends[0], float)


def test_a_marginal_is_the_chains_where_the_series_is_not(line):
    marginal = line.density(1.2).marginal("x")
    assert marginal.cdf(gaussian_quantiles(LEVELS, 1.2)) == approx(LEVELS, abs=marginal.error)
    assert marginal(0.0) == approx(np.sqrt(0.4 / np.pi))


def test_three_dimensions_use_the_stretch_or_refuse():
    solution = pf.solve(pf.Problem(["x", "y", "z"], "x**2/2 + y**2/4 + z**2/3", beta=2), 2)
    quantiles = solution.density(0.35).quantile("x", LEVELS)
    assert quantiles.source == "stretch of ρ"
    assert np.all(abs(quantiles - gaussian_quantiles(LEVELS, 0.35)) <= quantiles.error)
    assert quantiles.error.max() < 0.05
    with pytest.raises(pf.AccuracyError, match="no good source"):
        solution.density(1.6).interval("x")


@pytest.mark.parametrize(
    "keys",
    [
        {"loss": "x**4/12 + x**2/2 + x**3/6", "beta": 3},
        {"loss": "softplus(-z*x) + x**2/8", "beta": 6, "data": {"z": [2, 1, 1, -0.5]}, "batch_size": 1},
    ],
)
def test_the_stretchs_bars_cover_the_exact_law(keys):
    problem = pf.Problem(["x"], **keys)
    quantiles = stretched_marginal(pf.solve(problem, 3).density(0.04), "x").quantile(LEVELS)
    errors = abs(quantiles - pf.exact_law(problem, 0.04).quantile("x", LEVELS))
    assert np.all(errors <= quantiles.error) and quantiles.error.max() < 10 * errors.max()


def test_two_wells_are_not_stretched():
    density = pf.solve(pf.Problem(["x"], "(x**2 - 1)**2/4", beta=8), 2).density(0.05)
    with pytest.raises(pf.AccuracyError, match="several wells"):
        stretched_marginal(density, "x")


def test_a_solution_has_the_quantiles_of_rho(line):
    found = line.quantile("x", LEVELS)
    assert (abs(found - gaussian_quantiles(LEVELS, 0.0)) <= found.error).all()
    assert found.error.max() < 1e-7
    assert line.interval("x")[1] == approx(found[2])
    assert line.marginal("x").cdf(0.0) == approx(0.5)


@pytest.mark.parametrize("tol", [1e-3, 1e-4])
def test_a_loose_law_answers_every_call(line, tol):
    law, variance = pf.exact_law(line.problem, 0.8, tol=tol), 1 / 1.2
    found = law.quantile("x", LEVELS)
    assert (abs(found - gaussian_quantiles(LEVELS, 0.8)) <= found.error).all()
    for formula, exact in {"x**2": variance, "x**4": 3 * variance**2, "exp(x)": np.exp(variance / 2)}.items():
        assert abs(law.expect(formula) - exact) <= law.expect_error(formula) < 0.01
