"""A probit regression with an outlier hundreds of standard deviations out, against quadrature."""

import numpy as np
import pytest
from scipy import special

import poisson_fem as pf

U, Y = np.array([-1.0, -0.4, 0.3, 0.8, 1.5, 3.0]), np.array([0.0, 1, 0, 1, 1, 1])
OFFSET = np.array([0, 0, 0, 0, 0, -200.0])
TYPED = "y*log(ndtr(b*u + offset)) + (1 - y)*log(1 - ndtr(b*u + offset))"


def traced(x, z):
    return special.log_ndtr((2 * z.y - 1) * (x[0] * z.u + z.offset))


def probit(likelihood):
    return pf.Problem(
        ["b"], log_likelihood=likelihood, log_prior="-50*b**2", data={"u": U, "y": Y, "offset": OFFSET}
    )


def mean_and_bias():
    """Euler's first correction to the mean of b is E[b·(U'²/4 − U''/2)], centred, per unit of h = η/β."""
    b = np.linspace(4, 7, 3001)
    slopes = (2 * Y - 1) * U
    t = np.outer(b, slopes) + OFFSET
    hazards = np.sqrt(2 / np.pi) / special.erfcx(-t / np.sqrt(2))
    potential = 50 * b**2 - special.log_ndtr(t).sum(axis=1)
    weights = special.softmax(-potential)
    correction = (100 * b - hazards @ slopes) ** 2 / 4 - (100 + hazards * (t + hazards) @ slopes**2) / 2
    mean = weights @ b
    return mean, weights @ ((b - mean) * correction) / len(U)


@pytest.mark.parametrize("likelihood", [TYPED, traced])
def test_the_solver_finds_the_mean_and_its_bias(likelihood):
    solution = pf.solve(probit(likelihood), order=1)
    errors = abs(solution.coefficients("b") - mean_and_bias())
    assert (errors <= solution.coefficient_errors("b") + 1e-11).all() and errors.max() < 1e-7


def test_chains_find_the_mean():
    run, (mean, bias) = pf.sample(probit(TYPED), 0.01, chains=64, steps=4000), mean_and_bias()
    assert abs(run.mean["b"] - mean - 0.01 * bias) < 4 * run.stderr["b"] < 0.005
