"""A preconditioned problem against its twin, the plain one with x = Bw written into the formula."""

import re

import numpy as np
import pytest
import skfem
from scipy.linalg import solve_discrete_lyapunov

import poisson_fem as pf
from poisson_fem.solvers.polynomial.solution import PolynomialSolution
from poisson_fem.stability.limit import lyapunov_estimate, stability_limit

# Far from the identity, in scale and in direction.
ROOT = 30 * np.array([[1.5, 0, 0, 0], [-0.9, 0.7, 0, 0], [0.4, 0.5, 1.2, 0], [0.3, -0.8, 0.2, 0.6]])
DATA = dict(zip(["z0", "z1"], np.random.default_rng(0).normal(size=(2, 6)), strict=True))
ETA = 3e-5
LOGISTIC = "log(1 + exp(z0*x0 + z1*x1)) + (x0 - 1)**2/2 + (x1 - 2)**2"
MORE = " + (x2 - x0)**2 + (x3 - z1)**2"


def in_w(formula):
    sums = ["(" + " + ".join(f"({b})*w{j}" for j, b in enumerate(row) if b) + ")" for row in ROOT]
    return re.sub(r"x(\d)", lambda found: sums[int(found[1])], formula)


def twins(loss, **keys):
    d, keys = len(set(re.findall(r"x\d", loss))), {"data": DATA, "beta": 6, **keys}
    root = ROOT[:d, :d]
    return (
        pf.Problem([f"x{i}" for i in range(d)], loss, preconditioner=root @ root.T, **keys),
        pf.Problem([f"w{i}" for i in range(d)], in_w(loss), **keys),
    )


def gaussian(d, **keys):
    """The problem, its Hessian, and the covariance of one row's gradient."""
    loss = "(x0 - z0)**2/2 + (x1 - x0 - z1)**2" + (" + (x2 - x0)**2 + (x3 - z1)**2" if d == 4 else "")
    problem, origin = twins(loss, **keys)[0], np.zeros((1, d))
    return problem, problem.mean_hessian(origin)[0], np.cov(problem.row_gradients(origin)[0].T, bias=True)


def chain_covariance(problem, hessian, noise):
    matrix = problem.preconditioner_matrix
    source = 2 * ETA / problem.beta * matrix + ETA**2 * matrix @ noise @ matrix
    return solve_discrete_lyapunov(np.eye(len(matrix)) - ETA * matrix @ hessian, source)


@pytest.fixture(scope="module")
def plane():
    return twins(LOGISTIC, batch_size=2)


POINTS = np.array([[0.8, 1.7], [1.3, 2.2]])
IN_W, VOLUME = np.linalg.solve(ROOT[:2, :2], POINTS.T).T, np.linalg.det(ROOT[:2, :2])


def test_a_mesh_solution_is_its_twins_in_the_users_coordinates(plane, tmp_path):
    solution, twin = (pf.solve(each, 1) for each in plane)
    solution.save(tmp_path / "saved.pfem")
    for each in solution, pf.load(tmp_path / "saved.pfem"):
        assert each.coefficients("x0*x1") == pytest.approx(twin.coefficients(in_w("x0*x1")), rel=1e-6)
        assert each.mu(1)(POINTS) == pytest.approx(twin.mu(1)(IN_W), rel=1e-5)
        assert each.density(ETA)(POINTS) == pytest.approx(twin.density(ETA)(IN_W) / VOLUME, rel=1e-6)
    _, volumes, values = solution.density(ETA).quadrature()
    assert volumes @ values == pytest.approx(1)


def test_samplers_that_share_their_findings_keep_their_own_metrics(plane):
    problem, twin = plane
    mesh = skfem.MeshQuad.init_tensor(np.linspace(-3, 5, 9), np.linspace(-1, 5, 9))
    plain = pf.solve(problem.changed(preconditioner=None), 1, mesh=mesh, tol=1e-4)
    solution = pf.solve(problem, 1, mesh=mesh, tol=1e-4)
    assert solution.rho(POINTS) == pytest.approx(plain.rho(POINTS), rel=1e-4)
    assert solution.coefficients("x0") == pytest.approx(pf.solve(twin, 1).coefficients(in_w("x0")), rel=1e-3)
    assert plain.spectral_gap < 2 < 100 < solution.spectral_gap


def test_the_diffusion_and_the_check_are_the_twins(plane):
    u, twin = pf.solve_poisson(plane[0], "x0*x1"), pf.solve_poisson(plane[1], in_w("x0*x1"))
    assert u(POINTS) == pytest.approx(twin(IN_W), rel=1e-5)
    found, expected = (
        [
            c.spectral_gap,
            c.stability_limit,
            c.condition_number,
            c.constants.M,
            c.constants.m,
            *c.curvatures[0],
        ]
        for c in map(pf.check, plane)
    )
    assert found == pytest.approx(expected, rel=1e-3)


def test_the_exact_law_on_a_line_is_the_twins():
    law, twin = (pf.exact_law(each, ETA) for each in twins("(x0**2 - 1)**2 + z0*x0/5", batch_size=1))
    assert law(POINTS[:, 0]) == pytest.approx(twin(IN_W[:, 0]) / ROOT[0, 0], rel=1e-8)
    for phi in "x0**2", "exp(-1e5*(x0 - 1)**2)":
        assert law.expect(phi) == pytest.approx(twin.expect(in_w(phi)), rel=1e-8)


def test_a_gaussian_in_the_plane_has_lyapunovs_law_and_the_matrix_powers_transient():
    problem, hessian, noise = gaussian(2, batch_size=1)
    mode, covariance = lyapunov_estimate(problem, ETA)
    assert covariance == pytest.approx(chain_covariance(problem, hessian, noise))
    law = pf.exact_law(problem, ETA, tol=1e-6)
    assert law.expect("x0*x1") == pytest.approx(covariance[0, 1] + mode.prod(), rel=1e-5)
    step = np.eye(2) - ETA * problem.preconditioner_matrix @ hessian
    found = pf.transient(problem, "x1", POINTS[0], ETA, [20], order=1)
    expected = (mode + np.linalg.matrix_power(step, 20) @ (POINTS[0] - mode))[1]
    assert abs(found.mean[0] - expected) <= found.error[0] < 0.05


@pytest.mark.parametrize(
    ("loss", "keys", "share"),
    [
        ("(z0*x0 + z1*x1 - 1)**2 + x0**2", {"batch_size": 1}, 1e-9),
        ("max(z0*x0 + z1*x1, 0)**2 + x0**2 + x1**2/5", {"batch_size": 1}, 0.01),
        ("(x0**2 - 1)**2 + z0*x0*x1/5 + (x1 - x0)**2", {"batch_size": 1}, 0.1),  # a measured rate of escape
        ("(x0**2 - 1)**2 + z0*x0/5", {"scheme": "implicit-euler"}, 1e-3),
        ("exp(z0*x0 + z1*x1) + x0**2 + x1**2" + MORE, {"batch_size": 2, "beta": 30}, 1e-3),
        (LOGISTIC + MORE, {"batch_size": 2, "scheme": "sghmc"}, 1e-3),
    ],
)
def test_the_stability_limit_is_the_twins(loss, keys, share):
    found, expected = map(stability_limit, twins(loss, **keys))
    assert (found.eta, found.kind) == (pytest.approx(expected.eta, rel=share), expected.kind)


def test_the_polynomials_give_a_gaussians_law_and_gap_from_another_samplers_draws(tmp_path):
    problem, hessian, noise = gaussian(4, batch_size=1)
    plain = pf.solve(problem.changed(preconditioner=None), 0)
    PolynomialSolution(plain.gibbs.for_sampler_of(problem), plain.settings).save(tmp_path / "saved.pfem")
    solution = pf.load(tmp_path / "saved.pfem")
    assert np.array_equal(solution.gibbs.cloud.points, plain.gibbs.cloud.points)
    widening = solution.density(ETA).expect("x0*x3") - plain.coefficients("x0*x3")[0]
    expected = chain_covariance(problem, hessian, noise) - np.linalg.inv(problem.beta * hessian)
    assert widening == pytest.approx(expected[0, 3], rel=1e-6)
    rates = np.linalg.eigvals(problem.preconditioner_matrix @ hessian)
    assert solution.spectral_gap == pytest.approx(rates.real.min())


def test_the_polynomials_first_term_is_the_twins():
    solution, twin = (pf.solve(each, 1, tol=0.05) for each in twins(LOGISTIC + MORE))
    points = np.array([[0.8, 1.7, 1.0, 0.3], [1.3, 2.2, 0.5, -0.6]])
    in_twin = np.linalg.solve(ROOT, points.T).T
    assert np.diff(solution.mu(1)(points)) == pytest.approx(np.diff(twin.mu(1)(in_twin)))
    found, expected = solution.integrals("x0*x1"), twin.integrals(in_w("x0*x1"))
    assert (
        abs(found.values - expected.values)[1]
        < (found.errors + expected.errors)[1]
        < abs(found.values[1]) / 10
    )


def test_the_note_on_bad_scaling_offers_a_preconditioner_that_gains_what_it_says():
    loss = "(a + 10*b)**2/2 + (a + 11*b - z0)**2/2 + c**2 + d**2"
    problem = pf.Problem(["a", "b", "c", "d"], loss, data=DATA, beta=6)
    advice, better = pf.advise(problem), pf.advise(problem.changed(preconditioner="dense"))
    assert "preconditioner=dense" in advice.to_document()["notes"][-1]
    assert advice.steps / better.steps == pytest.approx(advice.geometry.whitening_gain, rel=0.1)
    assert better.to_document()["notes"] == []
    assert np.linalg.norm(better.limiting_direction) == pytest.approx(1)
