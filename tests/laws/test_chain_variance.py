"""Chain lengths against the autocovariances of autoregressions, a dense kernel, and a real run."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import poisson_fem as pf
from poisson_fem.laws.chain_variance import ChainVariance
from tests.exact.referees import dense_kernel

Z = np.random.default_rng(0).standard_normal(1000)
Z = (Z - Z.mean()) / Z.std()
OUTLIER = np.append(np.zeros(99), 10.0)


def normal_mean(z=Z, **batches):
    return pf.Problem(["m"], log_likelihood="-(z - m)**2/2", data={"z": z}, **batches)


def variance_of_square(eta, beta, second, fourth=0.0):
    """σ² of X² for X' = (1 − η)X + W + ηδ, where δ has these cumulants."""
    r = (1 - eta) ** 2
    variance = (2 * eta / beta + eta**2 * second) / (1 - r)
    return eta * (2 * variance**2 + eta**4 * fourth / (1 - r**2)) * (1 + r) / (1 - r)


def test_the_length_counts_the_batch_noise():
    u = pf.solve_poisson(normal_mean(batch_size=10), "m")
    assert u.chain_length(0.001, 0.05) == pytest.approx((2 / 1000 + 0.05 / 10) / (0.05 * 1e-6), rel=1e-4)


@pytest.fixture(scope="module")
def square():
    return ChainVariance.of(pf.solve_poisson(normal_mean(), "m**2"))


@settings(max_examples=30)
@given(eta=st.floats(1e-4, 1.8), batch=st.integers(20, 1000), replace=st.booleans())
def test_the_estimate_of_a_second_moment(square, eta, batch, replace):
    second = (1 if replace else (1000 - batch) / 999) / batch
    estimate = square.estimate(normal_mean(batch_size=batch, replace=replace), eta)
    assert estimate == pytest.approx(variance_of_square(eta, 1000, second), rel=0.05)


@pytest.mark.parametrize("eta", [1e-4, 0.02, 0.1])
def test_a_rare_row_adds_its_fourth_cumulant(eta):
    problem, deviations = normal_mean(OUTLIER, batch_size=1), OUTLIER - 0.1
    exact = variance_of_square(eta, 100, 0.99, np.mean(deviations**4) - 3 * 0.99**2)
    u = pf.solve_poisson(problem, "(m - 0.1)**2")
    assert u.chain_length(1e-4, eta) == pytest.approx(exact / eta / 1e-8, rel=0.01)
    assert ChainVariance.of(u).estimate(problem, eta) == pytest.approx(exact, rel=0.07)


@pytest.mark.parametrize("formula", ["x", "x**2", "tanh(20*x)"])
def test_noise_shortens_the_wait_at_a_barrier(formula):
    loss, grid = "(x**2 - 1)**2/4 + z*x + z*x**2/4", np.linspace(-2.6, 2.6, 500)
    problem = pf.Problem(["x"], loss, data={"z": [-0.6, -0.1, 0.7]}, beta=30, batch_size=1)
    kernel = dense_kernel(problem, 0.1, grid, grid)
    masses = np.linalg.solve(np.eye(500) - kernel + 1, np.ones(500))
    f = problem.observable(formula)(grid[:, None])
    f -= f @ masses
    exact = 2 * f @ np.linalg.solve(np.eye(500) - kernel + masses[:, None], f * masses) - f**2 @ masses
    assert pf.solve_poisson(problem, formula).chain_length(1e-3, 0.1) == pytest.approx(exact / 1e-6, rel=0.01)


@pytest.mark.parametrize("others", ["", " + w**2"])
def test_a_run_of_that_length_has_that_standard_error(others):
    loss, names = "(x - z)**2/2 + (y - x/2)**2 + y**4" + others, ["x", "y", "w"][: 2 + bool(others)]
    problem = pf.Problem(names, loss, data={"z": Z[:50]}, beta=100, batch_size=2)
    steps = pf.solve_poisson(problem, "x*y", tol=0.03).chain_length(2e-3, 0.2)
    run = pf.sample(problem, 0.2, chains=2048, steps=steps, observe="x*y", seed=1)
    assert run.chain_means["x*y"].std() == pytest.approx(2e-3, rel=0.08)


def test_advice_the_map_and_the_cost_count_it_too():
    problem = normal_mean(batch_size=10)

    def steps(eta, batch, tolerance):
        return 1000**2 * variance_of_square(eta, 1000, 1 / batch) / (eta * (0.4 * tolerance) ** 2)

    advice = pf.advise(problem, 1.0)
    assert advice.steps == pytest.approx(steps(advice.eta, 10, 1.0), rel=0.01)
    chart = pf.bias_map(problem, 0.01, batch_sizes=[10, 100], etas=[0.05])
    assert chart.cost[:, 0] == pytest.approx([size * steps(0.05, size, 0.01) for size in (10, 100)], rel=0.03)
    cost = pf.debiasing_cost(problem, "m", order=1, errors=[1e-4])
    eta = cost.etas[1, 0]
    assert cost.steps[1, 0] == pytest.approx(
        (2 / 1000 + eta / 10) / eta / (1e-8 - cost.biases[1, 0] ** 2), rel=0.01
    )


def test_a_row_of_high_leverage():
    """X' = RX + W with a random R, so the autocovariances of X² fall by E R² at each lag."""
    z = np.append(np.zeros(999), 10)
    u = pf.solve_poisson(pf.Problem(["x"], "(1 + z**2)*x**2/2", data={"z": z}, beta=1, batch_size=1), "x**2")
    r = np.mean((1 - 0.04 * (1 + z**2)) ** 2)
    exact = (7.999702 - (0.08 / (1 - r)) ** 2) * (1 + r) / (1 - r)
    assert u.chain_length(0.01, 0.04) == pytest.approx(exact / 1e-4, rel=1e-5)
    with pytest.raises(pf.AccuracyError, match="infinite variance"):
        u.chain_length(0.01, 0.06)


def test_tables_measure_where_noise_fills_a_light_well():
    """The estimate is too short here. `chain_length` is held against a dense kernel above."""
    problem = pf.Problem(
        ["x"], "(x**2 - 1)**2/4 + z*x + x/5", data={"z": [-1.0, 0.0, 1.0]}, beta=30, batch_size=1
    )
    cost = pf.debiasing_cost(problem, "x", order=1, errors=[0.01])
    u, eta = pf.solve_poisson(problem, "x"), cost.etas[1, 0]
    assert cost.steps[1, 0] > u.chain_length(0.01, eta)
    variance = ChainVariance.of(u)
    assert variance.shifts_wells(problem, 0.05)
    assert u.chain_length(0.01, 0.05) > 1.5 * variance.estimate(problem, 0.05) / (0.05 * 0.01**2)
