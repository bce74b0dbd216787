"""The gallery's own methods, against the reference values and the closed form of μ_1."""

from dataclasses import replace

import numpy as np
import pytest

import poisson_fem as pf
from tests.gallery.cases import Observable, case_of
from tests.gallery.draws import SCHEDULE, SHARES, case
from tests.gallery.families import Draw
from tests.gallery.terms import cos
from tests.gallery.truth.answers import answer
from tests.reference.problems import reference_values

TILTS = {"u": np.array([0.9, -0.2, -0.4, 1.5, -0.6, -0.5]), "v": np.array([0.3, -0.4, 0.1, -0.2, 0.6, 0])}
NO_DATA = {"z": np.zeros(1)}
ON_A_LINE = {"x": lambda x: x, "x**2": lambda x: x**2, "cos(x)": cos}


def tilted(x, z):
    return (x**2 - 1) ** 2 / 4 + x * z["u"] + x**2 * z["v"] / 2


def unmoved(dimension, order, loss, columns, beta, functions, **batching):
    place = {"scales": np.ones(dimension), "shift": np.zeros(dimension), "rotation": np.eye(dimension)}
    observables = tuple(Observable("", function) for function in functions)
    return case_of(
        Draw("reference", loss, columns, beta), order, observables=observables, **place, **batching
    )


@pytest.mark.parametrize("name", ["double_well_minibatch", "double_well_no_replacement"])
def test_the_line_method_gives_the_reference_values(name):
    expected = reference_values(name)["coefficients"]
    problem = unmoved(1, 4, tilted, TILTS, 4, ON_A_LINE.values(), batch_size=2, replace="no_" not in name)
    for label, found in zip(ON_A_LINE, answer(problem).coefficients.value, strict=True):
        assert found == pytest.approx(expected[label], rel=1e-9)


def test_the_plane_method_gives_the_reference_values():
    def loss(x, y, z):
        return (x**2 - 1) ** 2 / 4 + (y - x / 2) ** 2 / 2 + x / 10

    reference = reference_values("coupled_wells")
    functions = {"y": lambda x, y: y, "x**2": lambda x, y: x**2, "x*y": lambda x, y: x * y}
    found = answer(unmoved(2, 3, loss, NO_DATA, 4, functions.values()))
    for label, values in zip(functions, found.coefficients.value, strict=True):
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
    assert (np.abs(line.coefficients.value - plane.coefficients.value) <= plane.coefficients.doubt).all()


@pytest.mark.parametrize(
    "family", [name for name in SHARES if name not in ("ripples-2d", "counts-2d", "mixture-2d")]
)
def test_the_first_correction_has_its_closed_form_in_the_users_units(family):
    """With the full gradient, μ_1 = β|∇F|²/4 − ΔF/2 + const."""
    drawn, changes = case(0, SCHEDULE.index(family)), {"batch_size": None, "replace": True, "order": 1}
    full = replace(drawn, terms=tuple(replace(term, **changes) for term in drawn.terms), **changes)
    problem, found = pf.Problem(**full.arguments), answer(full)
    laplacian = np.trace(problem.mean_hessian(found.points), axis1=1, axis2=2)
    expected = problem.beta * (problem.mean_gradient(found.points) ** 2).sum(axis=1) / 4 - laplacian / 2
    difference = found.mu[1] - expected
    difference -= np.average(difference, weights=found.weights)
    rounding = 1e-10 * found.weights @ np.abs(expected)
    assert found.weights @ np.abs(difference) <= 2 * found.mu_accuracy[1] + rounding
    if not full.terms:  # whose quadrature is random
        # The points cover ρ's mass, which is enough for the first two observables.
        for formula, values, sizes in zip(
            full.formulas[:2], found.coefficients.value, found.sizes, strict=False
        ):
            again = found.mu @ (found.weights * problem.observable(formula)(found.points))
            assert (np.abs(again - values) <= 1e-9 * sizes).all()
