import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from poisson_fem.errors import AccuracyError, InputError, LimitError, StabilityError
from poisson_fem.exact.law import exact_law
from poisson_fem.laws.marginals import moments
from tests.exact.referees import (
    TILTED_WELLS,
    TILTS,
    dense_law,
    problem_of,
    regression,
    regression_moments,
)
from tests.reference.problems import reference_problem, reference_values

# Of x²/2 at β = 1, from the schemes' linear recursions.
VARIANCES = {
    "euler": lambda u: 2 / (2 - u),
    "implicit-euler": lambda u: 2 / (2 + u),
    "heun": lambda u: (1 - u / 2) / (1 - u / 2 + u**2 / 4),
}


@pytest.mark.parametrize("eta", [0.08, 0.2, 0.32])
def test_a_bend_of_the_drift_that_the_noise_hides_is_in_the_bar(eta):
    """The first parameter is a chain of its own, whose law comes from a dense kernel."""
    mixture = "-logaddexp(0.075 - ((x - 2.433)/0.769)**2/2, -(x + 2.433)**2/2)"
    grid = np.linspace(-10, 9, 381)
    line = dense_law(problem_of(mixture, 1.785), eta, grid)
    law = exact_law(problem_of(f"{mixture} + y**2/2", 1.785, "xy"), eta, 1e-3)
    up = np.linspace(-6, 6, 61)
    truth = np.outer(line, stats.norm.pdf(up, scale=(1.785 * (1 - eta / 2)) ** -0.5)).ravel()
    values = law(np.stack(np.meshgrid(grid, up, indexing="ij"), axis=-1).reshape(-1, 2))
    assert np.abs(values - truth).sum() * 0.05 * 0.2 / 2 <= law.truncation_error <= 1e-3


def distance(law, density, refinement=1):
    points, volumes, values = law.quadrature(refinement)
    return volumes @ np.abs(values - density(points)) / 2


@pytest.mark.parametrize(
    "name", ["double_well", "double_well_minibatch", "double_well_no_replacement", "coupled_wells"]
)
def test_reference_means(name):
    expected = reference_values(name)["exact_law"]
    law = exact_law(reference_problem(name), expected["eta"])
    for observable, mean in expected["means"].items():
        assert law.expect(observable) == pytest.approx(mean, abs=1e-9)


@pytest.mark.parametrize("scheme", VARIANCES)
@pytest.mark.parametrize("eta", [1e-9, 0.3, 1.9])
def test_gaussian_law_of_each_scheme(scheme, eta):
    law, variance = exact_law(problem_of("x**2/2", scheme=scheme), eta), VARIANCES[scheme](eta)
    error = distance(law, lambda x: stats.norm.pdf(x[:, 0], scale=np.sqrt(variance)))
    assert error <= law.truncation_error < 1e-11
    assert abs(law.expect("x**2") - variance) <= law.expect_error("x**2") < 1e-9 * variance
    assert law([0.3, 1e3]) == pytest.approx([stats.norm.pdf(0.3, scale=np.sqrt(variance)), 0], abs=1e-10)


@pytest.mark.parametrize(
    ("scheme", "softness"), [("euler", 1e-12), ("implicit-euler", 1e-12), ("heun", 1e-3)]
)
def test_rotated_ill_conditioned_gaussian(scheme, softness):
    law = exact_law(problem_of(f"(x + y)**2/4 + {softness}*(x - y)**2/4", 1, "xy", scheme=scheme), 0.1)
    stiff, soft = (
        np.sqrt(2 * VARIANCES[scheme](0.1)),
        np.sqrt(2 * VARIANCES[scheme](0.1 * softness) / softness),
    )
    error = distance(
        law, lambda p: 2 * stats.norm.pdf(p @ [1, 1], 0, stiff) * stats.norm.pdf(p @ [1, -1], 0, soft)
    )
    assert error <= law.truncation_error < 2e-9


@pytest.mark.parametrize(("size", "replace"), [(1, True), (2, True), (2, False), (3, False), (5, False)])
def test_batches_match_their_enumeration(size, replace):
    problem = problem_of(TILTED_WELLS, 4, data=TILTS, batch_size=size, replace=replace)
    grid, law = np.linspace(-4, 4, 161), exact_law(problem, 0.06)
    error = np.abs(law(grid) - dense_law(problem, 0.06, grid)).sum() * 0.05 / 2
    assert error <= law.truncation_error < 1e-11


@settings(max_examples=10)
@given(st.floats(-0.5, 0.5), st.floats(0, 0.4), st.floats(1, 6), st.floats(0.5, 8), st.floats(0.005, 0.04))
def test_error_bar_holds_on_rippled_wells(tilt, height, frequency, beta, eta):
    problem = problem_of(f"(x**2 - 1)**2/4 + {tilt}*x + {height}*cos({frequency}*x)", beta)
    eta = min(eta, 0.02 * beta)
    grid, spacing = np.linspace(-4.5, 4.5, 361, retstep=True)
    expected = dense_law(problem, eta, grid)
    for tol in (1e-5, 1e-9):
        law = exact_law(problem, eta, tol)
        assert np.abs(law(grid) - expected).sum() * spacing / 2 <= law.truncation_error + 1e-12
        assert law.truncation_error <= tol


@pytest.mark.parametrize(("size", "replace"), [(8, True), (16, False), (50, False)])
def test_regression_obeys_its_moment_equation(size, replace):
    problem = regression(60, 0, batch_size=size, replace=replace)
    for found, expected in zip(
        moments(exact_law(problem, 0.05)), regression_moments(problem, 0.05), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-9)


def test_implicit_euler_is_stationary_under_its_kernel():
    problem, eta = problem_of("(x**2 - 1)**2/4 + x/10", 4, scheme="implicit-euler"), 0.3
    law, (x, spacing) = exact_law(problem, eta), np.linspace(-3, 3, 601, retstep=True)
    kernel = stats.norm.pdf((x + eta * (x**3 - x + 0.1))[:, None] - x, scale=np.sqrt(eta / 2))
    np.testing.assert_allclose((1 + eta * (3 * x**2 - 1)) * (kernel @ law(x)) * spacing, law(x), atol=1e-11)


@pytest.mark.parametrize("rows", [1, 40])
def test_heun_is_stationary_under_its_step(rows):
    data, eta = {"z": np.linspace(0.1, 1, rows)}, 0.3
    problem = problem_of("x**2/4 + softplus(2*z*x)", 2, data=data, scheme="heun")
    law, (noise, weights) = exact_law(problem, eta), np.polynomial.hermite_e.hermegauss(40)
    x, volumes, values = law.quadrature()
    first, noise = problem.mean_gradient(x), np.sqrt(eta) * noise
    second = problem.mean_gradient((x - eta * first + noise).reshape(-1, 1)).reshape(len(x), -1)
    after = np.sin(2 * (x - eta * (first + second) / 2 + noise)) @ weights / weights.sum()
    assert volumes * values @ after == pytest.approx(law.expect("sin(2*x)"), abs=1e-11)


@pytest.mark.parametrize("beta", [80, 160, 400])
def test_deep_wells_have_the_weights_of_the_first_order_series(beta):
    eta, x = 2e-5, np.linspace(-2, 2, 4001)
    loss, slope, curvature = (x**2 - 1) ** 2 / 4 + x / (2 * beta), x**3 - x + 1 / (2 * beta), 3 * x**2 - 1
    weights = special.softmax(-beta * loss + eta * (beta * slope**2 / 4 - curvature / 2))
    law = exact_law(problem_of(f"(x**2 - 1)**2/4 + x/{2 * beta}", beta), eta)
    assert law.expect("x") == pytest.approx(weights @ x, abs=2e-9)


def test_deep_wells_in_the_plane_match_those_on_the_line():
    line = exact_law(problem_of("(x**2 - 1)**2/4 + x/200", 100), 0.2)
    plane = exact_law(problem_of("(x**2 - 1)**2/4 + x/200 + y**2", 100, "xy"), 0.2, tol=1e-7)
    assert abs(plane.expect("x") - line.expect("x")) <= plane.expect_error("x") < 1e-6


def test_distant_second_well_keeps_its_half():
    law = exact_law(problem_of("-logaddexp(-x**2/2, -(x - 20)**2/2)"), 0.05)
    assert law.expect("x") == pytest.approx(10, abs=1e-8)


@pytest.mark.parametrize("beta", [0.01, 1e8])
def test_extreme_temperatures_with_batches(beta):
    law = exact_law(problem_of("(x - u)**2/2", beta, data=TILTS, batch_size=3), 1e-3)
    variance = (2 / beta + 1e-3 * np.var(TILTS["u"]) / 3) / (2 - 1e-3)
    assert moments(law)[1][0, 0] == pytest.approx(variance, rel=1e-9)


def test_narrow_mode_far_from_the_origin():
    law = exact_law(problem_of("((x - 5000)/0.003)**2/2"), 9e-7)
    observable = "((x - 5000)/0.003)**2"
    assert abs(law.expect(observable) - 2 / 1.9) <= law.expect_error(observable) < 1e-6


@pytest.mark.parametrize(
    ("loss", "density"),
    [
        ("5.5*log(1 + x**2/10)", lambda x: stats.t.pdf(x[:, 0], 10)),
        ("2*softplus(x) - x", lambda x: stats.logistic.pdf(x[:, 0])),
    ],
)
def test_long_tails_tend_to_rho(loss, density):
    assert distance(exact_law(problem_of(loss), 1e-10), density) < 1e-10


def test_kinked_observable_is_within_its_bar():
    law = exact_law(problem_of("x**2/2"), 1.0)
    assert abs(law.expect("abs(x)") - 2 / np.sqrt(np.pi)) <= law.expect_error("abs(x)") < 1e-6


def test_real_data_at_a_step_where_the_law_is_far_wider_than_rho():
    problem = reference_problem("wells_logistic")
    series = reference_values("wells_logistic")["coefficients"]
    expected = np.polynomial.polynomial.polyval(0.3, series["(b + 0.62)**2"])
    # The first term left out is about 2e-5 × 0.3⁴.
    assert exact_law(problem, 0.3).expect("(b + 0.62)**2") == pytest.approx(expected, abs=3e-7)


def test_survives_pickling():
    law = exact_law(problem_of(TILTED_WELLS, 4, data=TILTS, batch_size=2), 0.04)
    copy = pickle.loads(pickle.dumps(law))
    assert (copy([0.5]), copy.expect("x"), copy.truncation_error) == (
        law([0.5]),
        law.expect("x"),
        law.truncation_error,
    )


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: exact_law(problem_of("x**2 + y**2 + w**2", 1, "xyw"), 0.1), LimitError, "pf.sample"),
        (lambda: exact_law(problem_of("x**2/2"), 2.1), StabilityError, "2.1"),
        (lambda: exact_law(problem_of("x**2/2"), np.nan), InputError, "eta"),
        (lambda: exact_law(problem_of("x**2/2"), 0.1, tol=1e-18), AccuracyError, "tol"),
        (lambda: exact_law("x**2/2", 0.1), InputError, "Problem"),
        (lambda: exact_law(problem_of("1.5*log(1 + x**2 + y**2)", 1, "xy"), 0.1), AccuracyError, "heavy"),
        (lambda: exact_law(problem_of("(x**2 - 1)**2/4 + y**2", 160, "xy"), 1e-4), AccuracyError, "barrier"),
        (lambda: exact_law(problem_of("x**2/2"), 0.1).expect("exp(x**2)"), AccuracyError, "tails"),
        (lambda: exact_law(problem_of("x**2/2"), 0.1).expect("log(x)"), InputError, "finite"),
        (lambda: exact_law(regression(3000, 0, batch_size=1500, replace=False), 0.01), LimitError, "replace"),
    ],
)
def test_refusals(call, kind, words):
    with pytest.raises(kind, match=words):
        call()


def test_rounding_in_a_large_potential_does_not_reach_the_law():
    law = exact_law(problem_of("(x - 1)**2/2 + y**2 + 1000", 1e8, "xy"), 0.01)
    assert law.expect("1e8*y**2") == pytest.approx(2 / (2 * (2 - 0.02)), rel=1e-8)


def test_a_dent_between_the_points_of_a_plane_lattice_is_not_missed():
    """It moves the mean of x by 1.2e-6."""
    problem = problem_of("x**2/2 + y**2/2 - 0.001*exp(-(x - 1)**2/(2*0.002**2))", 1, "xy")
    with pytest.raises(AccuracyError, match="narrow"):
        exact_law(problem, 1e-9)
