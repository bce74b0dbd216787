"""The spectral gap where the slowest mode lives far from the mass."""

import numpy as np
import pytest
from scipy.integrate import odeint
from scipy.special import expit

from poisson_fem.errors import AccuracyError
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.poisson.gap import spectral_gap


def gap_of(names, loss, beta=1):
    return spectral_gap(Problem(list(names), loss, beta=beta))


def is_gap_by_shooting(gap, slope, far, tolerance=1e-6):
    """For an even U. At the gap, the solution of u″ = U′u′ − λu that is flat far out first vanishes at 0."""

    def phase(rate):  # Prüfer's: tan θ = u′/u
        def turning(x, angle):
            cos, sin = np.cos(angle), np.sin(angle)
            return slope(x) * sin * cos - rate * cos**2 - sin**2

        return odeint(turning, 0.0, [far, 0], tfirst=True, rtol=1e-12, atol=1e-14, hmax=1, mxstep=10**6)[1, 0]

    return phase(gap * (1 - tolerance)) < np.pi / 2 < phase(gap * (1 + tolerance))


def wide(level, x="x"):
    return f"-logaddexp(-{x}**2/2, -{level} - {x}**2/1800)"


def wide_slope(level):
    return lambda x: x / 900 + (x - x / 900) * expit(level + x**2 / 1800 - x**2 / 2)


@pytest.mark.parametrize(
    ("loss", "slope", "far"),
    [
        (wide(40), wide_slope(40), 300),
        (wide(2000), wide_slope(2000), 300),
        ("logcosh(x) + x**2/2000", lambda x: np.tanh(x) + x / 1000, 200),
        ("200*log(1 + x**2/4) + x**2/200", lambda x: 400 * x / (4 + x**2) + x / 100, 500),
    ],
)
def test_a_slow_mode_without_mass_or_minimum(loss, slope, far):
    assert is_gap_by_shooting(gap_of("x", loss), slope, far)


def test_a_wide_component_that_is_shifted_scaled_and_cold():
    loss = f"({wide(40, '((x - 3)*1000)')})/8"
    assert gap_of("x", loss, beta=8) == pytest.approx(1e6 / 8 * gap_of("x", wide(40)), rel=1e-6)


@pytest.mark.parametrize("loss", [wide(40, "{x}"), "logcosh({x}) + {x}**2/2000"])
def test_a_turned_product_has_the_gap_of_its_slower_factor(loss):
    turned = loss.format(x="(0.6*x + 0.8*y)") + " + (0.8*x - 0.6*y)**2"
    assert gap_of("xy", turned) == pytest.approx(gap_of("x", loss.format(x="x")), rel=5e-5)


def test_exponential_tails_with_a_bound_mode():
    """Pöschl and Teller's: under cosh(x)^−a the slowest mode is sinh(x), at the rate a − 1."""
    assert gap_of("x", "3*logcosh(x)") == pytest.approx(2, rel=1e-7)


def test_only_a_tail_without_a_gaussian_prior_is_told_to_get_one():
    with pytest.raises(AccuracyError, match=r"as y → .*grows as the square"):
        gap_of("xy", "x**2/2 + logcosh(y)")
    with pytest.raises(AccuracyError, match=r"slower near x = .*rate 1\. A narrower prior"):
        gap_of("xy", wide(2000) + " + y**2")


def test_a_sharp_bend_that_two_degrees_integrate_alike():
    """The value is the gallery's, from quadrature of the flux. Degrees 10 and 12 were both 1e-7 below it."""
    u = "((x + 5.94333206347605)/297.1666031738025)"
    loss = f"84.13951416451951*(0.009*softplus((1 - {u}*p)/0.009) + 0.425*{u}**2/4)"
    data = {"p": np.repeat([-1.53, 1.63, -1.14], [2, 3, 5])}
    problem = Problem(["x"], loss, beta=0.030889172891088112, data=data)
    assert spectral_gap(problem) == pytest.approx(0.000661474063427, rel=1e-7, abs=0)
