"""Indicators in the longer tasks, against closed forms on Gaussians; and smoothed kinks in every back end."""

import mpmath
import numpy as np
import pytest
from scipy import optimize, stats

import poisson_fem as pf
from tests.problem.test_smoothing import check_shift, lasso, shift_by_quadrature
from tests.sgld_kernels.test_functions import in_chains, in_jets, in_mpmath, in_numpy
from tests.solvers.test_jumps import check_coefficients, gaussian, half_space, solved


@pytest.mark.parametrize(("d", "most"), [(3, 1e-4), (4, [0.02, 0.03, 1])])
def test_an_oblique_jump_with_more_parameters(d, most):
    formula, exact = half_space(d)
    check_coefficients(d, formula, exact, most)
    density = solved(d).density(0.1)
    assert abs(density.expect(formula) - exact(0.1)) <= density.expect_error(formula) < 0.03


def test_advice_for_a_probability():
    formula, exact = half_space(1)
    advice = pf.advise(gaussian(1), bias_tolerance={formula: 0.01})
    expected = optimize.brentq(lambda eta: float(exact(eta) - exact(0)) - 0.01, 0, 1)
    assert abs(advice.eta - expected) <= advice.eta_error < 1e-3
    assert advice.lyapunov_eta == pytest.approx(expected, rel=0.01)


def test_the_transient_of_a_probability():
    with pytest.raises(pf.AccuracyError, match="order=0"):
        pf.transient(gaussian(1), "x0 > 1", [0.5], 0.05, [1, 30])
    found, decay = pf.transient(gaussian(1), "x0 > 1", [0.5], 0.05, [1, 30], 0), 0.95 ** np.array([1, 30])
    errors = abs(found.mean - stats.norm(0.5 * decay, np.sqrt((1 - decay**2) / 0.975)).sf(1))
    assert (errors <= found.error).all() and (found.error < 1.1 * errors + 1e-6).all()


@pytest.mark.parametrize(("width", "share"), [(0.1, 0.2), (1e-4, 30)])
def test_the_shift_of_rho_from_draws(width, share):
    check_shift("polynomial", width, share)


def test_advice_says_how_far_smoothing_moved_rho():
    advice = pf.advise(lasso(smoothing=0.05, batch_size=4))
    assert advice.to_document()["smoothing"]["total_variation"] == advice.smoothing.total_variation > 0
    assert "smoothing moved ρ" in repr(advice)
    at_step = pf.step_bias(advice.problem, advice.eta)
    found = at_step.to_document()["smoothing"]
    assert abs(found["total_variation"] - shift_by_quadrature(0.05)[0]) <= found["total_variation_error"]
    assert "smoothing moved ρ" in repr(at_step)


def test_a_smoothed_hinge_in_every_back_end():
    problem, points = pf.Problem(["x"], "relu(x)", beta=1, smoothing=0.5), [-15, -2, 0, 0.3, 1e6]
    expected = in_mpmath(lambda x: mpmath.npdf(2 * x) / 2 + x * mpmath.ncdf(2 * x), points, 6, digits=40)
    np.testing.assert_allclose(in_numpy(problem, points), expected[:3], rtol=1e-9, atol=1e-300)
    np.testing.assert_allclose(in_chains([problem], [points])[0], expected[:3], rtol=1e-9, atol=1e-300)
    np.testing.assert_allclose(in_jets(problem, points, 6), expected, rtol=1e-9, atol=1e-30)
