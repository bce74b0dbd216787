"""Laws at steps that span much of them, or come near the stability limit, against Nyström's method."""

import numpy as np
import pytest

import poisson_fem as pf
from poisson_fem.exact import iteration
from tests.exact.referees import dense_kernel, dense_law, problem_of


def nystrom_mean(problem, eta, grid, values):
    """Over two steps, since a chain that flips can keep its phase for longer than the squarings last."""
    density = dense_law(problem, eta, grid)
    density = density + dense_kernel(problem, eta, grid, grid) @ density
    return density @ values / density.sum()


def assert_mean(law, observable, expected, most):
    mean, error = law.mean_and_error(observable)
    assert abs(mean - expected) <= error + 1e-12 and error < most


@pytest.mark.parametrize("share", [0.5, 0.7, 0.85])
def test_a_steep_wall_near_its_stability_limit(share):
    problem, grid = problem_of("x**8"), np.linspace(-1.9, 1.9, 400)
    eta = share * 0.01077
    assert_mean(pf.exact_law(problem, eta), "x**2", nystrom_mean(problem, eta, grid, grid**2), 1e-7)


def test_steps_that_leap_the_mode():
    """The chain flips between ±22, and the mode's neighbourhood holds 1e-10 of its mass."""
    problem, grid = problem_of("(x + 0.2)**2/2 + 2.35*logcosh(x)"), np.linspace(-55, 55, 551)
    law = pf.exact_law(problem, 1.81)
    assert_mean(law, "cos(x/4)", nystrom_mean(problem, 1.81, grid, np.cos(grid / 4)), 1e-7)
    spike = nystrom_mean(problem, 1.81, grid, abs(grid) < 0.1) / 0.2 * 0.005 * np.sqrt(np.pi)
    assert_mean(law, "exp(-(x/0.005)**2)", spike, 1e-7)


def test_a_sharp_bend_under_a_long_step_in_the_plane(monkeypatch):
    """Along two turned axes the chain is a pair of chains, and the one of v is linear."""
    solves, gmres = [], iteration._gmres
    monkeypatch.setattr(iteration, "_gmres", lambda *given: solves.append(1) or gmres(*given))
    bent, keys = "({0} - z)**2/2 + 0.1*logcosh({0}/0.05)", {"data": {"z": [0.5, -0.9]}, "batch_size": 1}
    u, v, grid = "(0.6*x + 0.8*y)", "(0.8*x - 0.6*y)", np.linspace(-7, 7, 1001)
    law = pf.exact_law(problem_of(f"{bent.format(u)} + 0.7*{v}**2", parameters="xy", **keys), 0.3)
    expected = nystrom_mean(problem_of(bent.format("x"), **keys), 0.3, grid, np.cos(grid))
    assert solves
    assert_mean(law, f"cos({u})", expected, 1e-7)
    assert_mean(law, f"{v}**2", 1 / (1.4 * (1 - 0.3 * 0.7)), 1e-6)


def test_an_exponential_in_the_plane_at_a_short_step():
    """The law is Gaussian, with the variance 1/(1 − η/2) along x."""
    law = pf.exact_law(problem_of("x**2/2 + y**2", parameters="xy"), 0.002)
    assert_mean(law, "exp(4*x)", np.exp(8 / 0.999), 1.0)


def test_the_bar_of_a_far_mean_counts_what_the_iteration_left_in_the_outer_wells():
    """The loss is a sum, so x is a chain of its own. Against the law on a line, found by elimination."""
    ripples = "(x + 0.2)**2/2 + 0.9*cos(7*x + 5.8)"
    plane = pf.exact_law(pf.Problem(["x", "y"], f"{ripples} + 8*y**2", beta=3), 0.004)
    line = pf.exact_law(pf.Problem(["x"], ripples, beta=3), 0.004)
    for phi in (f"exp(-{rate}*x)" for rate in range(2, 7)):
        assert abs(plane.expect(phi) - line.expect(phi)) <= plane.expect_error(phi)
    assert plane.expect_error("exp(-2*x)") < 1e-4
