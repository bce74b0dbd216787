"""The gallery's own methods, against the reference values and the closed form of μ_1."""

import json
from dataclasses import replace

import numpy as np
import pytest

from poisson_fem.problem.problem import Problem
from tests.gallery.answers import answer
from tests.gallery.cases import BLOCK, Case, case
from tests.gallery.terms import cos

TILTS = {"u": np.array([0.9, -0.2, -0.4, 1.5, -0.6, -0.5]), "v": np.array([0.3, -0.4, 0.1, -0.2, 0.6, 0])}
NO_DATA = {"z": np.zeros(1)}
ON_A_LINE = {"x": lambda x: x, "x**2": lambda x: x**2, "cos(x)": cos}


def tilted(x, z):
    return (x**2 - 1) ** 2 / 4 + x * z["u"] + x**2 * z["v"] / 2


def unmoved(dimension, order, loss, columns, beta, functions, **batching):
    place = np.ones(dimension), np.zeros(dimension), np.eye(dimension)
    return Case("reference", order, loss, columns, beta, *place, functions=tuple(functions), **batching)


@pytest.mark.parametrize("name", ["double_well_minibatch", "double_well_no_replacement"])
def test_the_line_method_gives_the_reference_values(shared, name):
    expected = json.loads((shared / "reference" / f"{name}.json").read_text())["coefficients"]
    problem = unmoved(1, 4, tilted, TILTS, 4, ON_A_LINE.values(), batch_size=2, replace="no_" not in name)
    for label, found in zip(ON_A_LINE, answer(problem).coefficients.values(), strict=True):
        assert found == pytest.approx(expected[label], rel=1e-9)


def test_the_plane_method_gives_the_reference_values(shared):
    def loss(x, y, z):
        return (x**2 - 1) ** 2 / 4 + (y - x / 2) ** 2 / 2 + x / 10

    reference = json.loads((shared / "reference" / "coupled_wells.json").read_text())
    functions = {"y": lambda x, y: y, "x**2": lambda x, y: x**2, "x*y": lambda x, y: x * y}
    found = answer(unmoved(2, 3, loss, NO_DATA, 4, functions.values()))
    for label, values in zip(functions, found.coefficients.values(), strict=True):
        errors = np.abs(values / reference["coefficients"][label][:4] - 1)
        assert (errors < reference["relative_accuracy"][:4]).all()


@pytest.mark.parametrize("with_replacement", [True, False])
def test_the_two_methods_agree_where_the_second_parameter_is_idle(with_replacement):
    """v² adds a known, independent factor to the law, which leaves every mean of u as it was."""
    batching = {"batch_size": 3, "replace": with_replacement}
    line = answer(unmoved(1, 3, tilted, TILTS, 4, [cos], **batching))
    plane = answer(
        unmoved(2, 3, lambda u, v, z: tilted(u, z) + v**2, TILTS, 4, [lambda u, v: cos(u)], **batching)
    )
    (first,), (second,), (accuracy,) = (
        line.coefficients.values(),
        plane.coefficients.values(),
        plane.accuracy.values(),
    )
    assert (np.abs(first - second) <= accuracy).all()


@pytest.mark.parametrize("index", range(0, BLOCK, 3))
def test_the_first_correction_has_its_closed_form_in_the_users_units(index):
    """With the full gradient, μ_1 = β|∇F|²/4 − ΔF/2 + const."""
    full = replace(case(index), batch_size=None, replace=True, order=1)
    problem, found = Problem(**full.arguments), answer(full)
    laplacian = np.trace(problem.mean_hessian(found.points), axis1=1, axis2=2)
    expected = problem.beta * (problem.mean_gradient(found.points) ** 2).sum(axis=1) / 4 - laplacian / 2
    expected -= found.weights @ expected
    rounding = 1e-13 * found.weights @ np.abs(expected)
    assert found.weights @ np.abs(found.mu[1] - expected) <= found.mu_accuracy[1] + rounding
    for formula, values in found.coefficients.items():
        assert found.mu @ (found.weights * problem.observable(formula)(found.points)) == pytest.approx(
            values, rel=1e-9, abs=1e4 * rounding + 1e-9
        )
