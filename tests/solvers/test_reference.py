"""The reference values come from a Galerkin method on global polynomials, with the raw one-step operators."""

import numpy as np
import pytest

import poisson_fem as pf
from tests.reference.problems import NAMES, reference_problem, reference_values


@pytest.mark.parametrize("name", NAMES)
def test_default_settings_give_the_reference_values(name):
    reference = reference_values(name)
    problem = reference_problem(name)
    solution = pf.solve(problem, order=reference["order"])
    accuracy = np.array(reference["relative_accuracy"])
    assert solution.error_estimate.max() <= solution.tol
    for formula, expected in reference["coefficients"].items():
        errors = abs(solution.coefficients(formula) - expected)
        assert (errors <= solution.coefficient_errors(formula) + accuracy * np.abs(expected)).all()
        assert (errors <= np.maximum(10 * solution.tol, accuracy) * np.abs(expected)).all()
    if "spectral_gap" in reference:
        tolerance = 1e-2 if problem.dimension == 3 else 1e-4
        assert solution.spectral_gap == pytest.approx(reference["spectral_gap"], rel=tolerance)
