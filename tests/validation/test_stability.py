import numpy as np
import pytest
from scipy.linalg import solve_discrete_lyapunov

from poisson_fem.errors import StabilityError
from poisson_fem.validation.stability import lyapunov_estimate, require_stable, stability_limit
from tests.reference.problems import reference_problem
from tests.validation.referees import TILTS, batches, dense_kernel, problem_of, regression


@pytest.mark.parametrize(("scheme", "limit"), [("euler", 0.5), ("heun", 0.5), ("implicit-euler", np.inf)])
def test_quadratic_limit_is_two_over_the_largest_curvature(scheme, limit):
    problem = problem_of("2*x**2 + y**2/2 + w**2/9", 3, "xyw", scheme=scheme)
    assert stability_limit(problem).eta == pytest.approx(limit, rel=1e-9)
    require_stable(problem, 0.499)


def test_refusal_names_the_step_the_limit_and_the_remedy():
    with pytest.raises(StabilityError, match=r"η = 2\.5 .* limit of 2, .* Use a step below"):
        require_stable(problem_of("x**2/2"), 2.5)


def test_implicit_euler_is_limited_by_concavity():
    limit = stability_limit(problem_of("(x**2 - 1)**2/4", 4, scheme="implicit-euler"))
    assert (limit.kind, limit.eta) == ("concavity", pytest.approx(1))


@pytest.mark.parametrize(("size", "replace"), [(1, True), (2, True), (2, False)])
def test_mean_square_limit_matches_enumerated_batches(size, replace):
    problem = regression(6, 1, batch_size=size, replace=replace)
    limit = stability_limit(problem)
    design = np.column_stack([np.ones(6), problem.table[:, problem.column_names.index("u")]])
    maps = [
        np.eye(2) - limit.eta * design[batch].T @ design[batch] / size for batch in batches(6, size, replace)
    ]
    assert limit.kind == "batch noise"
    assert np.linalg.eigvalsh(np.mean([np.kron(m, m) for m in maps], axis=0))[-1] == pytest.approx(
        1, abs=1e-8
    )


@pytest.mark.parametrize("beta", [0.1, 4, 20])
def test_escape_limit_is_where_the_dense_kernel_loses_one_in_a_billion(beta):
    problem = problem_of("(x**2 - 1)**2/4 + x/10", beta)
    limit = stability_limit(problem)

    def escape_rate(eta):
        grid = 1.3 * np.sqrt(2 / eta + 1) * np.linspace(-1, 1, 301)
        kernel = dense_kernel(problem, eta, grid, grid)
        masses = np.linalg.matrix_power(kernel, 256)[:, 150]
        return (1 - kernel.sum(axis=0)) @ masses / masses.sum()

    assert limit.kind == "escape"
    assert escape_rate(0.85 * limit.eta) < 1e-9 < escape_rate(1.15 * limit.eta)


def test_a_steep_well_with_no_mass_sets_no_limit():
    problem = problem_of("-logaddexp(-x**2/2, -50*(x - 12)**2 - 40)", start=[[0.0], [12.0]])
    assert stability_limit(problem).eta == pytest.approx(2)


@pytest.mark.parametrize(("name", "eta"), [("wells_logistic", 2), ("double_well", 0.1), ("mixture", 0.1)])
def test_steps_that_work_are_below_the_limit(name, eta):
    assert stability_limit(reference_problem(name)).eta > 2 * eta


def test_lyapunov_estimate_matches_scipy():
    problem = problem_of(
        "(x - u)**2 + (y - v)**2/2 + x*y/2", 3, "xy", data=TILTS, batch_size=2, replace=False
    )
    hessian, pulls = np.array([[2, 0.5], [0.5, 1]]), np.array([2 * np.array(TILTS["u"]), TILTS["v"]])
    noise = np.cov(pulls[:, batches(6, 2, False)].mean(axis=2), bias=True)
    mean, covariance = lyapunov_estimate(problem, 0.2)
    np.testing.assert_allclose(mean, np.linalg.solve(hessian, pulls.mean(axis=1)), atol=1e-9)
    np.testing.assert_allclose(
        covariance, solve_discrete_lyapunov(np.eye(2) - 0.2 * hessian, 0.4 / 3 * np.eye(2) + 0.04 * noise)
    )


def test_a_sample_of_a_long_table_finds_the_same_escape_limit():
    def limit(rows):
        return stability_limit(problem_of("(x**2 - 1)**2/4 + z*x", 4, data={"z": np.linspace(-1, 1.2, rows)}))

    assert limit(2000).kind == "escape"
    assert limit(2000).eta == pytest.approx(limit(2).eta, rel=0.15)
