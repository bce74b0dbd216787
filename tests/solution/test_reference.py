"""The reference values come from a Galerkin method on global polynomials, with the raw one-step operators."""

import json

import numpy as np
import pytest

import poisson_fem as pf

NAMES = [
    "banana",
    "coupled_wells",
    "double_well",
    "double_well_minibatch",
    "double_well_no_replacement",
    "kidiq_linear",
    "logistic_3d",
    "mixture",
    "wells_logistic",
]


@pytest.mark.parametrize("name", NAMES)
def test_default_settings_give_the_reference_values(shared, name):
    reference = json.loads((shared / "reference" / f"{name}.json").read_text())
    problem = pf.Problem.from_file(shared / "reference" / f"{name}.toml")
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
