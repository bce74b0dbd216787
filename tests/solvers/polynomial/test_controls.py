"""Controls of degree three and thinned clouds, against every batch listed and against the gamma function."""

from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
from scipy.special import digamma, polygamma

import poisson_fem as pf
from poisson_fem.solvers.polynomial.cloud import Cloud
from poisson_fem.solvers.polynomial.cubics import ChainControls
from poisson_fem.solvers.polynomial.law import stretch_at

SHAPES = np.array([3.0, 4.0, 6.0, 9.0])


@pytest.fixture(scope="module")
def log_gammas():
    """a, b − a, c and d are the logarithms of independent gamma variables."""
    terms = [f"exp({t}) - {k}*({t})" for t, k in zip(["a", "b - a", "c", "d"], SHAPES, strict=True)]
    return pf.solve(pf.Problem(list("abcd"), " + ".join(terms), beta=1), order=0, tol=0.05)


@pytest.mark.parametrize("with_replacement", [True, False])
def test_a_cubics_change_is_its_mean_over_all_batches(with_replacement):
    rng = np.random.default_rng(0)
    problem = pf.Problem(
        ["a", "b", "c", "s"],
        log_likelihood="-s - (y - a - b*u - c*v)**2*exp(-2*s)/2 - (1e5 + u)*s",
        log_prior="-2*(a**2 + b**2 + c**2) - 8*s**2 + 7e5*s",
        data=dict(zip("yuv", rng.normal(size=(3, 7)), strict=True)),
        batch_size=2,
        replace=with_replacement,
    )
    gibbs = pf.solve(problem, order=0, tol=0.05, effort=0.1).gibbs
    start = stretch_at(gibbs, gibbs.step_for(0.3))
    equations, local = start.equations, start.local[:3, :1]
    controls = ChainControls(gibbs.draws, equations, start)
    found, changes = controls.changes(local)

    def v(*vectors):
        return np.einsum("iabc,pa,pb,pc->i", controls.cubics, *vectors) / len(vectors[0])

    batches = list(product(range(7), repeat=2) if with_replacement else combinations(range(7), 2))
    kicks = np.diag(np.sqrt(2 * 4 * equations.eta * equations.rates))
    kicks = np.vstack([kicks, -kicks])  # which have the normals' moments up to the third
    for y, change in zip(local, changes, strict=True):
        drifts = (problem.row_gradients(equations.to_user(y))[0] @ equations.to_drift)[np.array(batches)]
        y = y - start.mean
        ends = ((y - equations.eta * drifts.mean(axis=1))[:, None] + kicks).reshape(-1, 4)
        assert change == pytest.approx(v(ends, ends, ends) - v(y, y, y), abs=1e-6 * abs(change).max())
    for own, plain in zip(found, equations.residuals(local, start.mean), strict=True):
        assert own == pytest.approx(plain, abs=1e-9)


def test_the_controls_sharpen_a_skewed_law_with_no_more_draws(log_gammas):
    gibbs, mean, variance = log_gammas.gibbs, digamma(SHAPES[:2]).sum(), polygamma(1, SHAPES[:2]).sum()
    truths = {
        log_gammas.problem.observable("b"): mean,
        log_gammas.problem.observable("b**2"): variance + mean**2,
    }
    controlled = gibbs.controlled(dict.fromkeys(truths, 0.0))
    assert controlled.cloud.count == gibbs.cloud.count
    for phi, truth in truths.items():
        value, error = controlled.mean(phi)
        assert abs(value - truth) <= error < 0.6 * gibbs.mean(phi).error


def test_thinning_leaves_the_means_of_quadratics(log_gammas):
    cloud, problem = log_gammas.gibbs.cloud, log_gammas.problem
    thin = Cloud.joined(cloud.thinned(2).thinned(3), cloud.thinned(5))
    assert thin.size < cloud.size / 2
    for phi in map(problem.observable, ["a", "(b - 2)**2", "a*b + c"]):
        assert thin.mean(phi) == pytest.approx(cloud.mean(phi), rel=1e-6)
    value, error = thin.mean(problem.observable("exp(a)"))
    assert abs(value - SHAPES[0]) <= error < 0.03


def test_a_thinned_solution_is_saved_whole(log_gammas, tmp_path):
    gibbs = replace(log_gammas.gibbs, cloud=log_gammas.gibbs.cloud.thinned(4))
    replace(log_gammas, gibbs=gibbs).save(tmp_path / "thin.pfem")
    loaded, phi = pf.load(tmp_path / "thin.pfem"), log_gammas.problem.observable("b**2")
    assert loaded.draws == log_gammas.draws
    assert loaded.gibbs.mean(phi) == pytest.approx(log_gammas.gibbs.mean(phi), rel=1e-6)
