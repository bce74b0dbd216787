"""Poisson equations by polynomials, against closed forms and the mesh."""

import pickle

import numpy as np
import pytest

import poisson_fem as pf
from tests.solvers.rotated import LEDGE, QUARTIC, SKEWED, STIFF, alone, rotated

LOSSES = (LEDGE, STIFF, QUARTIC, SKEWED)  # whose condition number is 2e8


@pytest.fixture(scope="module")
def mixture():
    problem, lines = rotated(*LOSSES)
    return pf.solve(problem, order=0), lines


@pytest.mark.parametrize(
    ("formula", "variance", "u"),
    [
        # With the curvature k, L T = −kT, and T has the variance 1/(βk).
        ("{0}", 2 / 2, "-{0}"),
        ("{0}**2", 2 / 4, "(1/2 - {0}**2)/2"),
        ("{1}", 2 / 2e16, "-{1}/1e8"),
        ("{0}*{1}", 2 / 4e8 / (1 + 1e8), "-{0}*{1}/(1 + 1e8)"),
        ("{3}**2", 2 * 16 / 72 + 2 / 4 / 216, "-4*({3} - 2)/6 - (({3} - 2)**2 - 1/12)/12"),
    ],
)
def test_a_gaussian_is_exact_at_condition_1e8(formula, variance, u):
    problem, lines = rotated("T**2/2", "5e7*T**2", "T**2", "3*(T - 2)**2")
    found = pf.solve_poisson(problem.changed(beta=2), formula.format(*lines))
    assert abs(found.asymptotic_variance - variance) <= found.asymptotic_variance_error < 1e-4 * variance
    points = found.spectrum.gibbs.cloud.points[:, 0]
    exact = problem.observable(u.format(*lines))(points)
    assert abs(found(points) - exact).mean() <= min(found.error_estimate, 0.01) * abs(exact).mean()


@pytest.mark.parametrize(
    ("place", "formula", "widest"),
    [(0, "T", 0.25), (1, "T", 100), (2, "T**2", 0.1), (2, "tanh(3*T)", 0.3), (3, "exp(T)", 0.02)],
)
def test_each_direction_has_the_variance_that_the_mesh_gives_it(mixture, place, formula, widest):
    solution, lines = mixture
    found, mesh = (
        solution.poisson(formula.replace("T", lines[place])),
        pf.solve_poisson(alone(LOSSES[place]), formula),
    )
    variance = mesh.asymptotic_variance
    assert abs(found.asymptotic_variance - variance) <= found.asymptotic_variance_error < widest * variance
    assert found.asymptotic_variance == pytest.approx(variance, rel=0.05, abs=0)
    assert abs(found.mean - mesh.mean) <= found.mean_error
    points = solution.gibbs.cloud.points[:, :8].reshape(-1, 4)
    exact = mesh(solution.problem.observable(lines[place])(points))
    assert abs(found(points) - exact).mean() <= found.error_estimate * abs(exact).mean()


def test_parameters_that_are_coupled():
    problem = pf.Problem(["x", "y"], "x**2/2 + y**2*(1 + x**2) + x*y/2", beta=2)
    found, mesh = (pf.solve_poisson(problem, "x*y + y", method=each) for each in ("polynomial", "mesh"))
    variance = mesh.asymptotic_variance
    assert abs(found.asymptotic_variance - variance) <= found.asymptotic_variance_error < 0.1 * variance


def test_a_length_counts_the_batch_noise():
    """For X' = (1 − η)X + ηz + sqrt(2η/β) ξ, a mean over k steps has the variance (2/β + η Var z)/(kη)."""
    names, z = ["a", "b", "c", "d"], np.array([-6.0, 0, 6])
    loss = "((a - z)**2 + b**2 + c**2 + d**2)/2"
    u = pf.solve_poisson(pf.Problem(names, loss, data={"z": z}, beta=3, batch_size=1), "a")
    assert u.chain_length(0.01, eta=0.2) == pytest.approx((2 / 3 + 0.2 * z.var()) / 0.2 / 1e-4, rel=1e-4)


def test_a_length_against_the_mesh():
    problem = pf.Problem(["x"], "(x - z)**2/2 + x**4/4", data={"z": [-3, 0, 3]}, beta=1, batch_size=1)
    found, mesh = (pf.solve_poisson(problem, "x", method=each) for each in ("polynomial", "mesh"))
    assert found.chain_length(0.01, 0.03) == pytest.approx(mesh.chain_length(0.01, 0.03), rel=0.1)


def test_the_result_is_reported(mixture, tmp_path):
    solution, lines = mixture
    u = solution.poisson(lines[1])
    assert "σ² is rough" in repr(u) == repr(pickle.loads(pickle.dumps(u)))
    assert u.to_document()["asymptotic_variance_error"] == u.asymptotic_variance_error
    assert u.plot(tmp_path / "u.png").axes
    with pytest.raises(pf.AccuracyError, match="too uncertain"):
        u.chain_length(0.01, 1e-9)
    constant = solution.poisson("3")
    assert (constant.mean, constant.asymptotic_variance, *constant(np.ones((1, 4)))) == (3, 0, 0)


def test_refusals():
    with pytest.raises(pf.AccuracyError, match="2 wells"):
        pf.solve_poisson(alone("(T**2 - 2)**2"), "T", method="polynomial")
    with pytest.raises(pf.InputError, match="option of the mesh"):
        pf.solve_poisson(rotated(*LOSSES)[0], "x0", degree=3)
