"""Direct sums over the rows, against NumPy and against exact rational arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest

from poisson_fem.expansion.potential import LossPotential
from poisson_fem.landscape.potential import Frame
from poisson_fem.problem.problem import Problem

TURNED = Frame(np.array([0.3, -0.2]), np.array([[0.6, -0.8], [0.8, 0.6]]), np.ones(2))


@pytest.mark.parametrize("rows", [1, 3, 32, 33, 1100])
@pytest.mark.parametrize("frame", [None, TURNED])
def test_any_count_of_rows_and_points(rows, frame):
    random = np.random.default_rng(rows)
    problem = Problem(
        ["a", "b"],
        log_likelihood="-softplus(a*z + b*log(w)) - lgamma(w + 1) - sin(a*b - z)**2",
        log_prior="-cosh(a - b)",
        data={"z": random.normal(size=rows), "w": 1 + random.random(rows)},
    )
    potential, seen = LossPotential(problem, frame), frame or Frame.identity(2)
    for count in (0, 1, 2, 7, 32, 45):
        local = random.normal(size=(count, 2))
        points = seen.to_user(local)
        value, gradient, hessian = potential.derivatives(local)
        assert potential(local) == pytest.approx(value, rel=1e-13)
        if count:
            assert value / rows == pytest.approx(problem.mean_loss(points), abs=1e-12)
            assert gradient / rows == pytest.approx(problem.mean_gradient(points) @ seen.axes, abs=1e-12)
            assert hessian / rows == pytest.approx(
                seen.axes.T @ problem.mean_hessian(points) @ seen.axes, abs=1e-11
            )


def test_a_million_rows_lose_no_digits():
    z = 0.1 + np.random.default_rng(0).random(10**6) * 1e-3
    potential = LossPotential(Problem(["x"], "x*z + x**2", data={"z": z}, beta=1))
    for count in (1, 32):
        slopes = potential.derivatives(np.zeros((count, 1)))[1]
        assert slopes == pytest.approx(math.fsum(z) / len(z), rel=5e-16, abs=0)


def test_a_far_narrow_mode_is_smooth_in_its_frame():
    problem = Problem(["x"], "(x - 5000)**2/2", beta=1e8)
    local = np.linspace(-1e-3, 1e-3, 11)
    values = LossPotential(problem, Frame(np.array([5000.0]), np.eye(1), np.array([1e-4])))(local[:, None])
    assert values == pytest.approx(1e8 * local**2 / 2, rel=1e-15, abs=0)


def test_the_soft_curvature_of_an_ill_conditioned_regression():
    years = np.arange(3952, 4014)
    problem = Problem(["a", "b"], log_likelihood="-(9 - a - b*year)**2/2", data={"year": years})
    design = np.column_stack([np.ones(len(years)), years])
    curvatures, axes = np.linalg.eigh(design.T @ design)
    assert curvatures[1] > 1e11 * curvatures[0]
    soft = sum((Fraction(axes[0, 0]) + Fraction(axes[1, 0]) * int(year)) ** 2 for year in years)
    potential = LossPotential(problem, Frame(np.zeros(2), axes, curvatures**-0.5))
    assert potential.derivatives(np.zeros((1, 2)))[2][0, 0, 0] == pytest.approx(float(soft), rel=1e-12)


def test_powers_of_and_by_a_column_at_zero():
    problem = Problem(["x"], "dose**(2 + x) + x**k", data={"dose": [0, 2], "k": [1, 2]}, beta=2)
    value, slope, curvature = LossPotential(problem).derivatives(np.zeros((1, 1)))
    expected = [4, 4 * math.log(2) + 1, 4 * math.log(2) ** 2 + 2]
    assert [value[0], slope[0, 0], curvature[0, 0, 0]] == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
def test_overflow_is_infinite_and_undefined_is_nan():
    problem = Problem(["x"], "exp(x*z) - log(x)", data={"z": np.linspace(0, 1, 2001)}, beta=1)
    values = LossPotential(problem)(np.array([[1000.0], [-1.0], [1.0]]))
    assert values[0] == np.inf and np.isnan(values[1]) and np.isfinite(values[2])


def test_a_hundred_parameters():
    names = [f"x{k}" for k in range(100)]
    problem = Problem(names, "softplus(" + " + ".join(names) + ") + x0**2", beta=4)
    hessian = LossPotential(problem).derivatives(np.zeros((1, 100)))[2][0]
    assert hessian == pytest.approx(1 + np.diag([8] + [0] * 99))
