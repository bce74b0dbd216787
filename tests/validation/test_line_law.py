"""The law on a line, where jumps are long, tails heavy, or the loss has narrow details."""

import numpy as np
import pytest
from scipy import integrate, special

from poisson_fem.errors import AccuracyError
from poisson_fem.exact.law import exact_law
from poisson_fem.problem.problem import Problem
from tests.validation.referees import dense_law, problem_of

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
    assert abs(mean - expected) <= error + own_error
    assert error < 10.0**-digits * abs(expected)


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
