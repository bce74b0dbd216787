"""Each refusal names its cause and its remedy."""

import numpy as np
import pytest

import poisson_fem as pf

WELLS = pf.Problem(["x", "y"], "(x**2 - 1)**2/4 + (y - x/2)**2/2", beta=4)


@pytest.mark.parametrize(
    ("parameters", "loss", "order", "message"),
    [
        ("x", "x**3", 1, "does not confine"),
        ("xy", "(x + y)**2", 1, "flat"),
        ("x", "x - 2*log(x)", 1, "undefined.*sigma > 0"),
        ("x", "abs(x) + x**2", 1, r"kink.*sqrt\(t\*\*2 \+ w\*\*2\).*chains with pf.sample"),
        ("x", "max(0, 1 - x) + x**2", 1, "kink.*softplus"),
        ("xy", "(sqrt(x**2 + y**2) - 2)**2", 1, "kink"),
        ("xy", "2.5*(sqrt(x**2 + y**2) - 3)**2", 3, "kink"),
        ("vx", "v**2/18 + x**2*exp(-v)/2 + v/2", 3, "μ_3 does not settle in the tails.*non-centred"),
        ("xy", "4000*(x**2 - 1)**2 + y**2", 1, "barrier.*Lower beta"),
        ("wxyz", "w**2 + x**2 + y**2 + z**2", 3, "up to order 2, not 3.*order=2"),
        ("x", "x**2", 9, "limit in 1-D is 8"),
        ("xyz", "x**2 + y**2 + z**2", 4, "limit in 3-D is 3"),
    ],
)
def test_a_loss_outside_the_theory_or_the_limits(parameters, loss, order, message):
    with pytest.raises(pf.Error, match=message):
        pf.solve(pf.Problem(list(parameters), loss, beta=1), order)


def test_a_tolerance_past_the_memory_limit_says_what_was_reached():
    with pytest.raises(
        pf.AccuracyError, match=r"memory limit of 0.02 GB. The error reached \d\.\de-\d\d.*Raise tol"
    ):
        pf.solve(WELLS, 2, tol=1e-9, degree=4, memory_limit=0.02)


def test_in_three_dimensions_only_the_default_tolerance_gives_way_to_memory():
    """With the full gradient μ_1 = |∇F|²/4 − ΔF/2, up to a constant."""
    problem = pf.Problem(["x", "y", "z"], "x**2/2 + cos(3*x)/2 + y**2/2 + z**2/2", beta=1)
    options = {"order": 1, "degree": 3, "memory_limit": 0.14}
    solution = pf.solve(problem, **options)
    assert 1e-2 < solution.error_estimate.max() <= solution.tol <= 0.1
    x = np.linspace(-10, 10, 2001)
    rho, slope, curvature = (
        np.exp(-(x**2) / 2 - np.cos(3 * x) / 2),
        x - 1.5 * np.sin(3 * x),
        1 - 4.5 * np.cos(3 * x),
    )
    mu = slope**2 / 4 - curvature / 2
    exact = np.cov(mu, x**2, aweights=rho, bias=True)[0, 1]
    assert abs(solution.coefficients("x**2")[1] - exact) <= solution.coefficient_errors("x**2")[1]
    with pytest.raises(pf.AccuracyError, match="memory limit"):
        pf.solve(problem, tol=1e-2, **options)


def test_a_tolerance_below_rounding_says_what_was_reached():
    with pytest.raises(pf.AccuracyError, match=r"error reached \d\.\de-1\d.*rounding.*Raise tol"):
        pf.solve(pf.Problem(["x"], "x**4", beta=1), 2, tol=1e-15)


def test_a_step_past_the_stability_limit():
    with pytest.raises(pf.StabilityError, match=r"η = 2\.5"):
        pf.solve(pf.Problem(["x"], "x**2/2", beta=1), 1).density(2.5)


def test_heavy_tails_have_terms_but_no_gap_and_no_high_moments():
    solution = pf.solve(pf.Problem(["x"], "2*log(1 + x**2)", beta=1), 1)
    assert solution.coefficients("1/(1 + x**2)")[0] == pytest.approx(0.75)
    with pytest.raises(pf.AccuracyError, match="gap does not settle"):
        _ = solution.spectral_gap
    with pytest.raises(pf.AccuracyError, match="grows too fast in the tails"):
        solution.coefficients("x**4")


@pytest.mark.parametrize(
    ("names", "loss", "order", "rate"),
    [("x", "x**2/2", 2, 9), ("xy", "(x**2 + y**2)/2", 3, 3.5), ("xyw", "(x**2 + y**2 + w**2)/2", 1, 3)],
)
def test_an_observable_that_outgrows_the_domain_widens_it(names, loss, order, rate, tmp_path):
    """The chain's mean is exp(a/(1 − η/2)) with a = rate²/2, which generates Laguerre's polynomials."""
    pf.solve(pf.Problem(list(names), loss, beta=1), order).save(tmp_path / "saved.npz")
    solution, formula, a = pf.load(tmp_path / "saved.npz"), f"exp({rate}*x)", rate**2 / 2
    exact = np.exp(a) * np.array([1, a / 2, (a + a**2 / 2) / 4, (a + a**2 + a**3 / 6) / 8])[: order + 1]
    errors = solution.coefficient_errors(formula)
    assert (abs(solution.coefficients(formula) - exact) <= errors).all()
    assert (errors < solution.tol * exact).all()


@pytest.mark.parametrize("formula", ["exp(x**2/2)", "exp(6*x) + exp(y**4/1000)"])
def test_an_integral_that_does_not_exist_is_refused(formula):
    with pytest.raises(pf.AccuracyError, match="does not exist"):
        pf.solve(pf.Problem(["x", "y"], "(x**2 + y**2)/2", beta=1), 0).coefficients(formula)


def test_a_time_average_under_students_t_has_a_variance_only_with_enough_degrees_of_freedom():
    """With 12 of them ρ(x⁴) = 5.4, and σ² = 2 ∫ (∫ₓ^∞ (φ − 5.4) dρ)²/ρ dx. With 10, that diverges."""
    # The inner integral is ρ (12 + x²)(x³ + 3.6x)/8, and x² has the moments 1.2, 5.4, 54, 1134, 61236.
    exact = 2 * np.polynomial.polynomial.polypow([43.2, 15.6, 1], 2) @ [1.2, 5.4, 54, 1134, 61236] / 64
    finite, infinite = (
        pf.solve_poisson(pf.Problem(["x"], f"{a}*log(1 + x**2/12)", beta=1), "x**4") for a in (6.5, 5.5)
    )
    assert finite.asymptotic_variance == pytest.approx(exact, rel=1e-6)
    with pytest.raises(pf.AccuracyError, match="does not exist"):
        _ = infinite.asymptotic_variance


@pytest.mark.parametrize(
    "options",
    [
        {"order": -1},
        {"order": 1.5},
        {"tol": 0},
        {"tol": 0.5},
        {"tol": np.nan},
        {"degree": 0},
        {"degree": 99},
        {"adapt": "no"},
        {"refinement": "more"},
        {"cut": 1e4},
        {"memory_limit": -1},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(pf.Error) as refusal:
        pf.solve(WELLS, **options)
    assert [refusal.value.field] == list(options)


def test_what_a_solution_does_not_have():
    solution = pf.solve(WELLS, 1, adapt=False)
    assert solution.error_estimate is None
    with pytest.raises(pf.Error, match="no error estimate"):
        solution.coefficient_errors("x")
    with pytest.raises(pf.Error, match="order=2"):
        solution.mu(2)
    with pytest.raises(pf.Error, match="undefined or infinite"):
        solution.coefficients("log(x)")


def test_a_number_too_small_to_compute_with():
    with pytest.raises(pf.LimitError, match="between 1e-100 and 1e100"):
        pf.solve(WELLS, tol=1e-320)


def test_the_planes_exact_law_follows_a_mean_into_its_far_tails():
    """The law is Gaussian, with the variance 1/(1 − η/2)."""
    law = pf.exact_law(pf.Problem(["x", "y"], "(x**2 + y**2)/2", beta=1), 0.4)
    mean, error = law.mean_and_error("exp(3*x - 4*y)")
    assert abs(mean - np.exp(12.5 / 0.8)) <= error < 1e-4 * mean
    with pytest.raises(pf.AccuracyError, match="may not exist"):
        law.expect("exp(0.4*x**2)")
