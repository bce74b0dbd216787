"""Indicators as observables on Gaussians, where the chain's law is Gaussian with variances 1/(a − ηa²/2)."""

from functools import cache

import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

import poisson_fem as pf
from poisson_fem.fem.elements.cut_rule import CutRule
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.landscape.potential import Frame

A, NORMAL = np.array([1, 2.5, 0.6, 1.5]), np.array([1, 0.7, -0.4, 0.3])


def gaussian(d):
    return pf.Problem([f"x{i}" for i in range(d)], " + ".join(f"{A[i]}*x{i}**2/2" for i in range(d)), beta=1)


@cache
def solved(d):
    return pf.solve(gaussian(d))


def sd(i, eta):
    return 1 / mpmath.sqrt(A[i] * (1 - eta * A[i] / 2))


def half_space(d, level=1):
    formula = " + ".join(f"{NORMAL[i]}*x{i}" for i in range(d)) + f" > {level}"
    return formula, lambda eta: mpmath.ncdf(-level / mpmath.norm([NORMAL[i] * sd(i, eta) for i in range(d)]))


CASES = [
    (1, *half_space(1, 4.5)),
    (2, *half_space(2)),
    (
        2,
        "abs(x0 - 0.5) < 1e-4",
        lambda eta: mpmath.ncdf(0.5001 / sd(0, eta)) - mpmath.ncdf(0.4999 / sd(0, eta)),
    ),
    (2, "x0*(exp(x0) > 2)", lambda eta: sd(0, eta) * mpmath.npdf(mpmath.log(2) / sd(0, eta))),
    (2, "x0 > abs(x1)", lambda eta: mpmath.atan(sd(0, eta) / sd(1, eta)) / mpmath.pi),
    (2, "x0 > x1 & x0 > -x1", lambda eta: mpmath.atan(sd(0, eta) / sd(1, eta)) / mpmath.pi),
]


def check_coefficients(d, formula, exact, most):
    found, errors = solved(d).coefficients(formula), solved(d).coefficient_errors(formula)
    assert (abs(found - np.array(mpmath.taylor(exact, 0, 2), float)) <= errors).all()
    assert (errors < most).all()


@pytest.mark.parametrize(("d", "formula", "exact"), CASES)
def test_coefficients_and_the_exact_law(d, formula, exact):
    check_coefficients(d, formula, exact, 1e-4)
    mean, error = pf.exact_law(gaussian(d), 0.1).mean_and_error(formula)
    assert abs(mean - exact(0.1)) <= error < 1e-5


def test_a_small_disc_between_the_points():
    formula, expected = "(x0 - 0.3)**2 + 2.5*x1**2 < 1e-4", stats.ncx2(2, 0.09).cdf(1e-4)
    assert (
        abs(solved(2).coefficients(formula)[0] - expected) <= solved(2).coefficient_errors(formula)[0] < 1e-9
    )


def test_the_rule_in_a_tetrahedron():
    cells = Cells(np.vstack([np.zeros(3), np.eye(3)]), np.arange(4)[None])
    phi = gaussian(3).observable("x0 + 2*x1 + 4*x2 < 0.8")
    rule = CutRule.of(cells, Frame(np.zeros(3), np.eye(3), np.ones(3)), phi.jumps, 6)
    assert rule.volumes @ phi(rule.points) == pytest.approx(0.8**3 / 48, rel=1e-4)
    moved = rule.moved(rule.volumes * phi(rule.points), 6)[0]
    assert moved @ cells.element(3).rule.points[:, 0] == pytest.approx(0.8**4 / 192, rel=1e-4)


def asymptotic_variance(d):
    """Twice the integral of the autocovariance, which is Plackett's integral."""
    shares = NORMAL[:d] ** 2 / A[:d]

    def covariance(time):
        angle = np.arcsin(shares @ np.exp(-A[:d] * time) / shares.sum())
        return integrate.fixed_quad(lambda t: np.exp(-1 / shares.sum() / (1 + np.sin(t))), 0, angle, n=20)[0]

    return integrate.quad(lambda root: 2 * root * covariance(root**2), 0, 9, epsabs=1e-13)[0] / np.pi


def test_the_poisson_equation():
    u = pf.solve_poisson(gaussian(2), half_space(2)[0])
    assert abs(u.asymptotic_variance - asymptotic_variance(2)) <= u.asymptotic_variance_error < 1e-4
