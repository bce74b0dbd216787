"""Refusals that come before the work, and the like problems that they must let through."""

import numpy as np
import pytest

import poisson_fem as pf
from poisson_fem.analysis import refuse_deep_funnel
from poisson_fem.fem.adaptivity.forecast import shortfall
from poisson_fem.fem.adaptivity.grid import first_grid
from poisson_fem.solvers.mesh.solve import default_region
from poisson_fem.solvers.sharp_bends import sharp_bends


def hinges(rows, smoothing):
    u, noise = np.random.default_rng(1).normal(size=(2, rows))
    keys = {"log_likelihood": "-max(0, 1 - y*(a + b*u))", "log_prior": "-(a**2 + b**2)/2"}
    return pf.Problem(["a", "b"], **keys, data={"u": u, "y": np.sign(u + noise)}, smoothing=smoothing)


def funnel(deviation):
    return pf.Problem(["v", "x"], f"(v/{deviation})**2/2 + v/2 + exp(-v)*x**2/2", beta=1)


def test_sharp_hinges_are_refused_with_a_width_that_works():
    with pytest.raises(pf.AccuracyError, match=r"sharp bends.*Use smoothing=") as refusal:
        pf.solve(hinges(40, 1e-4))
    assert pf.solve(hinges(40, **refusal.value.remedies[0].options)).tol == 1e-4


def test_oblique_bends_count_for_more_than_their_boxes():
    """Its boxes would fit in memory, but 300,000 unknowns leave an error of 0.3."""
    with pytest.raises(pf.AccuracyError, match="sharp bends"):
        pf.solve(hinges(1000, 1e-3))


@pytest.mark.parametrize(
    ("loss", "order"),
    [("sqrt((x + 0.3*y)**2 + 1e-4)", 2), ("-exp(-((x - 0.5)**2 + y**2)/0.001)", 2)],
)
def test_the_forecast_is_below_the_cells_that_a_solve_takes(loss, order):
    problem = pf.Problem(["x", "y"], f"(x**2 + y**2)/2 + {loss}", beta=1)
    solution, region = pf.solve(problem, order), default_region(problem, order, 1e-4)
    grid, taken = first_grid(region), len(solution.approximation.cells)
    assert not shortfall(grid, region, solution.degree, 1e-4, taken)
    assert shortfall(grid, region, solution.degree, 1e-4, taken / 30)


def test_bends_are_oblique_only_if_no_grid_runs_along_them():
    lasso = pf.Problem(["x", "y"], "abs(x) + abs(x + y) + (x**2 + y**2)/2", beta=1, smoothing=1e-3)
    assert sharp_bends(hinges(40, 1e-3)).are_oblique and not sharp_bends(lasso).are_oblique
    assert sharp_bends(hinges(40, 0.3)) is None


def test_only_a_deep_funnel_is_refused_untried():
    """v is normal, so its level is 8 at four deviations, where the curvature has grown e^(−v)-fold."""
    with pytest.raises(pf.LossError, match=r"funnel: near v = -12.*non-centred"):
        pf.advise(funnel(3))
    refuse_deep_funnel(funnel(2.4), effort=1)
    refuse_deep_funnel(funnel(3), effort=2)


def test_a_level_neck_of_finite_mass_is_called_a_funnel_and_not_improper():
    loss = "t**2/2 + log(t) + (x/t)**2/2 + (x - 1)**2/2"
    with pytest.raises(pf.LossError, match="is a funnel"):
        pf.solve(pf.Problem(["t > 0", "x"], loss, beta=1))


def test_a_tolerance_below_the_rounding_of_the_loss():
    with pytest.raises(pf.AccuracyError, match=r"rounding errors of the loss alone.*Raise tol"):
        pf.solve(pf.Problem(["x", "y", "z"], "x**4 + y**2 + z**2", beta=1), tol=1e-15)


def test_in_the_plane_only_the_default_tolerance_gives_way_to_memory():
    """With the full gradient ∫ x² μ_1 dρ = 1/2 for x²/2, whatever y does."""
    problem = pf.Problem(["x", "y"], "x**2/2 + y**2/2 + cos(3*y)/2", beta=1)
    options = {"order": 1, "degree": 3, "memory_limit": 0.005}
    solution = pf.solve(problem, **options)
    assert 1e-4 < solution.error_estimate.max() <= solution.tol <= 0.1
    assert abs(solution.coefficients("x**2")[1] - 0.5) <= solution.coefficient_errors("x**2")[1]
    with pytest.raises(pf.AccuracyError, match="memory limit"):
        pf.solve(problem, tol=1e-4, **options)
