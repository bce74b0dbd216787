"""The law on a line, where jumps are long, tails heavy, or the loss has narrow details."""

import numpy as np
import pytest
from scipy import integrate, special

from poisson_fem.errors import AccuracyError
from poisson_fem.exact.law import exact_law
from poisson_fem.problem.problem import Problem
from poisson_fem.samplers.batches import listed
from poisson_fem.testing import assert_within
from tests.exact.referees import dense_law, problem_of

OUTLIER = np.append(np.zeros(999), 1.0)


def linear_moments(slopes, shifts, variance, size=1):
    """E x⁰..x⁴ of x' = A x + B + W, where (A, B) is the mean of `size` draws of rows. A closed recursion."""
    orders = [(i, j) for i in range(5) for j in range(5 - i)]
    one = {(i, j): np.mean((slopes / size) ** i * (shifts / size) ** j) for i, j in orders}
    total = {(i, j): float(i == 0) * [1, 0, variance, 0, 3 * variance**2][j] for i, j in orders}
    for _ in range(size):
        total = {
            (i, j): sum(
                special.comb(i, a) * special.comb(j, b) * one[a, b] * total[i - a, j - b]
                for a in range(i + 1)
                for b in range(j + 1)
            )
            for i, j in orders
        }
    moments = [1.0]
    for p in range(1, 5):
        lower = sum(special.comb(p, i) * total[i, p - i] * moments[i] for i in range(p))
        moments.append(lower / (1 - total[p, 0]))
    return moments


def assert_mean(law, observable, expected, digits, own_error=0.0):
    mean, error = law.mean_and_error(observable)
    assert_within(mean, expected, error, widest=10.0**-digits * abs(expected), known_to=own_error)


def test_rare_rows_with_large_jumps():
    """The value is from a dense Nyström solve."""
    keys = {"data": {"z": [0] * 9998 + [1, 1]}, "batch_size": 1, "log_prior": "-x**2/50"}
    problem = Problem(["x"], log_likelihood="z*x - softplus(x)", **keys)
    assert_mean(exact_law(problem, 3, 1e-9), "(x + 8.581)**2", 2.277692, 6, own_error=5e-7)


@pytest.mark.parametrize(("scatter", "size", "eta"), [(0, 1, 0.012), (1, 1, 0.012), (1, 8, 0.02)])
def test_an_outlier_row_obeys_the_moment_recursion(scatter, size, eta):
    z = 100 * OUTLIER + scatter * np.random.default_rng(0).standard_normal(1000)
    law = exact_law(problem_of("(x - z)**2/2", 1000, data={"z": z}, batch_size=size), eta, 1e-9)
    assert_mean(law, "x**4", linear_moments(np.full(1000, 1 - eta), eta * z, eta / 500, size)[4], 5)


def test_a_power_tail_has_only_its_lower_moments():
    problem = problem_of("(1 + z**2)*x**2/2", data={"z": 10 * OUTLIER}, batch_size=1)
    for eta, power in ((0.04, 4), (0.06, 2)):
        expected = linear_moments(1 - eta * (1 + 100 * OUTLIER), 0 * OUTLIER, 2 * eta)[power]
        assert_mean(law := exact_law(problem, eta, 1e-8), f"x**{power}", expected, 4)
    for infinite in ("x**4", "x**2 + 1e-30*x**6", "exp(x/1000)"):
        with pytest.raises(AccuracyError, match="tails"):
            law.expect(infinite)


def test_students_t_has_only_rhos_moments():
    law = exact_law(problem_of("3.5*log(1 + x**2/6)"), 1e-12)
    assert_mean(law, "x**4", 13.5, 8, own_error=1e-11)
    with pytest.raises(AccuracyError, match="tails"):
        law.expect("x**6")


@pytest.mark.parametrize(("observable", "mean"), [("exp(4*x)", np.exp(10)), ("exp(0.3*x**2)", 2)])
def test_fast_growing_observables_of_a_gaussian_law(observable, mean):
    assert_mean(exact_law(problem_of("x**2/2"), 0.4), observable, mean, 7)


def test_a_smoothed_kink_matches_a_dense_kernel():
    problem, (grid, spacing) = (
        problem_of("x**2/2 + sqrt(x**2 + 0.1**2)"),
        np.linspace(-7, 7, 501, retstep=True),
    )
    expected = dense_law(problem, 0.15, grid) @ grid**2 * spacing
    assert_mean(exact_law(problem, 0.15), "x**2", expected, 9, own_error=1e-10)


@pytest.mark.parametrize(("depth", "width"), [(0.3, 0.005), (0.001, 0.002), (-0.5, 1e-4)])
def test_narrow_wells_and_spikes_tend_to_rho(depth, width):
    def bump(t, power):
        x = 1 + width * t
        return width * x**power * np.exp(-(x**2) / 2) * np.expm1(depth * np.exp(-(t**2) / 2))

    mass, first = (integrate.quad(bump, -12, 12, (power,), epsabs=0)[0] for power in (0, 1))
    law = exact_law(problem_of(f"x**2/2 - {depth}*exp(-(x - 1)**2/(2*{width}**2))"), 1e-9 * width**2)
    assert_mean(law, "x", first / (np.sqrt(2 * np.pi) + mass), 2, own_error=1e-12)


def test_a_bounded_observable_has_a_mean_beside_a_very_narrow_well():
    """The frame is the spike's, so far probes are needed to reach the tails at all."""
    problem = Problem(["x"], "(x - 0.2)**2/2 - 2.808*exp(-((x - 1.982)/0.006)**2/2)", beta=1)
    far = exact_law(problem, 0.7, 1e-3)._stationary.line.far
    for phase in np.linspace(0, 3, 13):
        assert not far.outgrown_by(problem.observable(f"cos(1.5*x + {phase})"))
    assert far.outgrown_by(problem.observable("exp(0.6*x**2)"))


def test_a_wide_component_past_the_lattice_is_in_the_bar():
    """At this step the law is within 2e-3 of ρ, whose wide part adds 3 e⁻³³ 20⁵ to the mean of x⁴."""
    law = exact_law(Problem(["x"], "-logaddexp(-(x/20)**2/2 - 33, -x**2/2)", beta=1), 1e-4, 1e-7)
    assert_mean(law, "x**4", 3 / (1 - 5e-5) ** 2 + 3 * np.exp(-33) * 20**5, 5, own_error=1e-9)


@pytest.mark.parametrize(("beta", "eta", "rate"), [(18, 0.21, 8), (2, 0.012, -4.8), (2, 0.02, 5)])
def test_noise_in_a_quartic_tail_does_not_drown_an_exponential(beta, eta, rate):
    """The values are from powers of the Gaussian kernel on a grid, which keep each mass's digits."""
    x = np.linspace(-1, 1, 401) * 7 / beta**0.25
    kernel = np.exp(-beta * (x - (x - eta * (x**3 + 0.1))[:, None]) ** 2 / (4 * eta))
    masses = np.linalg.matrix_power(kernel * (x[1] - x[0]) / np.sqrt(4 * np.pi * eta / beta), 2**13)[200]
    law = exact_law(Problem(["x"], "x**4/4 + 0.1*x", beta=beta), eta, 1e-7)
    assert_mean(law, f"exp({rate}*x)", masses @ np.exp(rate * x) / masses.sum(), 4)


def test_a_tail_that_overshoots_feeds_the_other():
    """The law is Gaussian, with the variance 1/(1 − η/2)."""
    law = exact_law(Problem(["x"], "x**2/2", beta=1), 1.7, 1e-7)
    assert_mean(law, "exp(-2*x)", np.exp(2 / 0.15), 4)


def test_deep_wells_whose_outer_tails_overshoot_the_pass():
    """By symmetry the mean is zero."""
    mean, error = exact_law(Problem(["x"], "(x**2 - 1.2)**2/4", beta=165), 0.378).mean_and_error("x")
    assert abs(mean) <= error < 1e-7


def test_a_steeply_graded_tail_is_in_the_bar():
    """The value is from the gallery's Nyström solve."""
    keys = {"data": {"z": np.repeat([0, 1], [1139, 2])}, "batch_size": 2, "replace": False}
    problem = Problem(["x"], "softplus(x) - z*x + 1.4444299895135445e-05*x**2", beta=1141, **keys)
    law = exact_law(problem, 0.050789907160901204)
    assert_mean(law, "((x + 6.48)/0.74)**4", 4.356905024435839, 9, own_error=5e-12)


def test_the_chances_of_a_long_tables_batches_keep_their_digits():
    _, chances = listed(np.array([999_994, 6]), 1, 10, replace=False)
    assert chances.min() == pytest.approx(6e-6, rel=1e-14, abs=0)


def test_a_long_step_fills_a_wide_component_that_rho_hardly_has():
    """The value is from the gallery's Nyström solve."""
    loss = "-logaddexp(-(x/85.088)**2/2 - 38.266, -(x - p)**2/2)"
    problem = Problem(["x"], loss, data={"p": [-0.63, 0.02, 0.53, -0.17, -0.22]}, beta=1)
    assert_mean(exact_law(problem, 1.2894983737327057), "(x + 0.094)**4", 495.331466289, 7, own_error=3e-5)


def test_a_valley_that_steps_leap_needs_no_digits_of_its_own():
    data = {"p": np.repeat([0.1, 0.26, -0.07, -6.5], [8, 24, 8, 1])}
    problem = Problem(["x"], "(x - p)**2/2 + 0.3*cos(1.999*x)", data=data, beta=12.09, batch_size=1)
    grid = np.linspace(-22, 6, 501)
    expected = dense_law(problem, 0.9895, grid) @ grid**2 * (grid[1] - grid[0])
    assert_mean(exact_law(problem, 0.9895), "x**2", expected, 6, own_error=1e-10)
