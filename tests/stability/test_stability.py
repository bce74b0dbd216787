import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import solve_discrete_lyapunov

import poisson_fem as pf
from poisson_fem.errors import StabilityError
from poisson_fem.problem.problem import Problem
from poisson_fem.stability.limit import lyapunov_estimate, require_stable, stability_limit
from poisson_fem.stability.linearized import linearized_modes
from tests.exact.referees import TILTS, batches, dense_kernel, problem_of, regression
from tests.reference.problems import reference_problem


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


KINK = "x**2/2 + sqrt(x**2 + 0.01**2)"
LEVERED = {"data": {"u": [0.1] * 19 + [6]}, "batch_size": 1}


@pytest.mark.parametrize(
    ("loss", "names", "limit"),
    [
        (KINK, "x", 2),
        ("x**2/2 - 0.3*exp(-(x - 1)**2/(2*0.005**2))", "x", 2),
        ("x**2 + y**2/2 + softplus(100*(1 - x - y))/100", "xy", 1),
        ("abs(a) + abs(b + c) + (a**2 + b**2 + c**2 + 3*d**2)/2", "abcd", 2 / 3),
        ("sqrt(1 + x**2)", "x", np.inf),
        ("3.5*log(1 + x**2/6)", "x", np.inf),
        # A chain hops between the curvatures 1 and 11, and grows once (η − 1)(11η − 1) > 1.
        ("x**2/2 + 5*softplus(x)**2", "x", 12 / 11),
        ("(x**2 + y**2)/2 + 2.5*softplus(x + y)**2", "xy", 12 / 11),
        ("x**4 + 50*y**2", "xy", 0.02),
    ],
)
def test_the_limit_is_that_of_the_far_field(loss, names, limit):
    assert stability_limit(problem_of(loss, 1, names)).eta == pytest.approx(limit, rel=2e-3)


@given(st.floats(-3, 3), st.floats(-4, 0), st.floats(-1e3, 1e3), st.integers(0, 99))
@settings(max_examples=10, deadline=None, derandomize=True)
def test_a_bounded_slope_leaves_the_mean_square_limit_alone(scale, sharpness, shift, seed):
    """A step multiplies the mean square by E (1 − ηu²)², which is one at 2 E u² / E u⁴."""
    u = 10**scale * np.random.default_rng(seed).standard_t(2, 12)
    loss = f"u**2*((x - {shift})**2/2 + sqrt(x**2 + {10**sharpness}**2))"
    limit = stability_limit(problem_of(loss, data={"u": u}, batch_size=1))
    assert limit.eta == pytest.approx(2 * (u**2).sum() / (u**4).sum(), rel=1e-9)


def test_only_the_prior_limits_a_logistic_regression():
    problem = Problem(
        ["a", "b"],
        log_likelihood="y*(a + b*u) - softplus(a + b*u)",
        log_prior="-(a**2 + b**2)/50",
        data={"u": [-2, -1, 0, 1, 2, 3], "y": [0, 1, 0, 1, 1, 0]},
        batch_size=2,
    )
    assert stability_limit(problem).eta == pytest.approx(2 * 25 * 6)


def test_the_limit_of_a_squared_hinge_with_batches():
    """Far out, a step multiplies x by 1 − η(1 + u²) if ux > 0, and else by 1 − η: a chain on the signs."""
    u = np.array([3.0, 1.0, -0.5, -2.0])
    limit = stability_limit(problem_of("x**2/2 + softplus(u*x)**2/2", data={"u": u}, batch_size=1))
    factors = 1 - limit.eta * (1 + u**2 * (np.outer([1, -1], u) > 0))
    stays, flips = ((factors**2 * (sign * factors > 0)).mean(axis=1) for sign in (1, -1))
    growth = np.linalg.eigvals([[stays[0], flips[0]], [flips[1], stays[1]]]).max()
    assert (limit.kind, growth) == ("batch noise", pytest.approx(1, abs=0.02))


@pytest.mark.parametrize(
    ("problem", "stable", "limit"),
    [
        (problem_of("u**2*(x**2/2 + 0.3*log(cosh(x)))", 4, **LEVERED), 0.0473, 0.055849),
        (problem_of(KINK), 0.05, 2),
        (problem_of("(x**2 - 1)**2/4 + x/10", 4), 0.2, 0.24),
    ],
)
def test_every_call_gives_one_verdict(problem, stable, limit):
    assert stability_limit(problem).eta == pytest.approx(limit, rel=0.05 if limit == 0.24 else 1e-4)
    require_stable(problem, stable)
    pf.sample(problem, stable, chains=16, steps=100, observe="x")
    for call in (require_stable, pf.exact_law, pf.sample):
        with pytest.raises(StabilityError, match=f"limit of {stability_limit(problem).eta:.4g},"):
            call(problem, 1.1 * limit)


def test_chains_thrown_off_a_wall_come_back():
    """From far left a step lands at (1 − η/5) x, so it reaches the wall again only if η > 5."""
    assert stability_limit(problem_of("exp(x) - x + x**2/10", 4)).eta == pytest.approx(5, rel=0.1)


@pytest.mark.parametrize("eta", [0.0198, 0.05, 0.5, 1.9])
def test_a_step_past_a_kinks_curvature_is_linearized_over_its_own_law(eta):
    problem, generator, x = problem_of(KINK), np.random.default_rng(0), np.zeros(500)
    for _ in range(400):
        x += np.sqrt(2 * eta) * generator.standard_normal(500) - eta * (x + x / np.hypot(x, 0.01))
    deviation = np.sqrt(linearized_modes(problem, eta)[0].covariance(eta)[0, 0])
    assert deviation == pytest.approx(x.std(), rel=0.25)


def test_the_lyapunov_estimate_of_a_gaussian_in_many_dimensions_is_the_ar1_variance():
    curvatures, names = np.geomspace(1, 1e4, 6), [f"x{k}" for k in range(6)]
    loss = " + ".join(f"{a}*({x} - 1)**2/2" for a, x in zip(curvatures, names, strict=True))
    mean, covariance = lyapunov_estimate(pf.Problem(names, loss, beta=2), 1e-4)
    assert mean == pytest.approx(1)
    assert covariance == pytest.approx(np.diag(1 / (2 * curvatures * (1 - 1e-4 * curvatures / 2))))


def test_a_kink_is_linearized_by_its_width_and_has_no_lyapunov_estimate():
    problem = pf.Problem(["x"], "abs(x)", beta=1)  # the Gaussian with E x·U' = 1 has the variance π/2
    assert linearized_modes(problem)[0].curvatures ** -0.5 == pytest.approx([np.sqrt(np.pi / 2)], rel=0.11)
    with pytest.raises(pf.LossError, match="kink"):
        lyapunov_estimate(problem, 0.1)


def test_the_limit_does_not_depend_on_the_steps_that_were_checked_before():
    problem = Problem(["x"], "(x - z)**2/2 + x**4/10", data={"z": [-1, 0, 2]}, beta=1, batch_size=2)
    asked, limit = problem.without_findings(), stability_limit(problem).eta
    require_stable(asked, 0.6 * limit)
    assert stability_limit(asked).eta == limit
