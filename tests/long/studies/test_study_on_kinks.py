"""The step-size study on smoothed kinks, with default settings."""

import numpy as np
import pytest

import poisson_fem as pf


def test_on_a_line_every_rate_is_resolved_below_the_width_squared():
    """The rates are N + 1. But across a narrow bend the terms are those of x/(eˣ − 1), which has no x³."""
    study = pf.step_size_study(pf.Problem(["x"], "sqrt(x**2 + 0.0001) + x**2/2", beta=1))
    assert study.verdicts == ["as expected", "as expected", "faster"] and study.etas.max() < 1e-4
    np.testing.assert_allclose(study.tv_rates[:2], [1, 2], atol=0.03)
    assert study.tv_rates[2] == pytest.approx(4, abs=0.3)
    assert not study.chains and "rate 4" in study.notes[0] and "No chains" in study.notes[1]


def test_in_the_plane_the_polynomials_give_the_rate_of_rho():
    study = pf.step_size_study(pf.Problem(["x", "y"], "abs(x) + (x**2 + y**2)/2", beta=1, smoothing=0.01))
    assert study.referee == "polynomials" and study.rates[0] == pytest.approx(1, abs=0.1)
    assert "Use smoothing=" in study.notes[0]
