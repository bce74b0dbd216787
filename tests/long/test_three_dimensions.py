"""What takes channels, nested boxes or a degree for each cell, against lines and closed forms."""

from functools import reduce

import numpy as np
import pytest

import poisson_fem as pf
from tests.reference.problems import reference_problem, reference_values
from tests.solvers.exact import line_answer
from tests.solvers.rotated import rotated

MIXTURE = "-log(0.99*exp(-(x**2 + y**2 + z**2)/2) + 80*exp(-((x - 1)**2 + y**2 + z**2)/0.005))"


def assert_product_of_lines(solution, losses, directions, reaches):
    """The directions are independent, so the series of a product is the product of their series."""
    order = solution.order
    lines = [
        line_answer(loss.replace("T", "x"), 1, order, -reach, reach, 401)
        for loss, reach in zip(losses, reaches, strict=True)
    ]
    for powers in [(1, 0, 0), (2, 0, 0), (1, 2, 2)]:
        parts = [mu @ (masses * x**power) for (x, masses, mu), power in zip(lines, powers, strict=True)]
        expected = reduce(np.convolve, parts)[: order + 1]
        formula = "*".join(f"{line}**{power}" for line, power in zip(directions, powers, strict=True))
        errors = abs(solution.coefficients(formula) - expected)
        assert (errors <= solution.coefficient_errors(formula)).all()
        assert (errors <= solution.tol * solution.sizes).all()


@pytest.mark.parametrize(("is_diagonal", "order"), [(False, 2), (True, 1)])
def test_a_barrier_of_100(is_diagonal, order):
    losses = "100*(T**2 - 1)**2 + 3*T/10", "T**2/2", "T**2"
    problem, directions = rotated(*losses)
    if not is_diagonal:
        directions = list("xyz")
        loss = " + ".join(each.replace("T", name) for each, name in zip(losses, directions, strict=True))
        problem = pf.Problem(directions, loss, beta=1)
    assert_product_of_lines(pf.solve(problem, order, tol=1e-2), losses, directions, (1.6, 10, 8))


def test_a_double_well_to_three_digits():
    losses = "2*(T**2 - 1)**2 + 3*T/10", "T**2/2", "T**2"
    problem, directions = rotated(*losses)
    assert_product_of_lines(pf.solve(problem, 2, tol=1e-3), losses, directions, (3, 10, 8))


def test_the_logistic_reference_to_three_digits(tmp_path):
    reference = reference_values("logistic_3d")
    pf.solve(reference_problem("logistic_3d"), 2, tol=1e-3).save(tmp_path / "nested.pfem")
    solution = pf.load(tmp_path / "nested.pfem")
    for formula, expected in reference["coefficients"].items():
        doubts = (np.array(reference["relative_accuracy"]) * np.abs(expected))[:3]
        errors = abs(solution.coefficients(formula) - expected[:3])
        assert (errors <= solution.coefficient_errors(formula) + doubts).all()
        assert (errors <= 1e-3 * np.abs(expected[:3]) + doubts).all()


def test_a_narrow_component_of_a_mixture():
    """With the full gradient μ_1 = |∇U|²/4 − ΔU/2 + const. By parts, ∫ x μ_1 dρ = −Cov(x, |∇U|²)/4.

    The covariance is taken by Gauss–Legendre in x and the distance r from the axis.
    """
    solution = pf.solve(pf.Problem(list("xyz"), MIXTURE, beta=1), 1, tol=2e-2)
    nodes, weights = np.polynomial.legendre.leggauss(150)

    def rule(*ends):
        halves = np.diff(ends)[:, None] / 2
        return (np.array(ends[:-1])[:, None] + halves * (nodes + 1)).ravel(), (halves * weights).ravel()

    (x, dx), (r, dr) = rule(-9, 0.6, 1.4, 9), rule(0, 0.4, 9)
    x, dx = x[:, None], dx[:, None]
    wide, narrow = 0.99 * np.exp(-(x**2 + r**2) / 2), 80 * np.exp(-((x - 1) ** 2 + r**2) / 0.005)
    squares = (wide * x + 400 * narrow * (x - 1)) ** 2 + ((wide + 400 * narrow) * r) ** 2
    masses = (wide + narrow) * r * dx * dr
    first = -np.sum(masses * (x - 0.01) * squares / (wide + narrow) ** 2) / masses.sum() / 4
    errors, bars = abs(solution.coefficients("x") - [0.01, first]), solution.coefficient_errors("x")
    assert (errors <= bars).all() and (bars < [1e-3, 0.05 * abs(first)]).all()
