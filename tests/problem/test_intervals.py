"""Enclosures, against values and gradients at points of the cell."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import poisson_fem as pf
from poisson_fem.problem.bounds.intervals import Enclosure, prepared
from sgld_kernels.expression.functions import FUNCTIONS, PRIMITIVES

PLANE = pf.Problem(["x", "y"], "x**2 + y**2", beta=1)
FORMULAS = [
    *(
        f"{name}(x*y - 2*x + 1)"
        for name in PRIMITIVES
        if name in FUNCTIONS and FUNCTIONS[name].arguments == 1
    ),
    *(f"(x - y)**{power}" for power in (2, 3, -1, -2, 0.5, -1.5)),
    "(1 + x**2)**y",
    "max(x, y**2) - abs(x)",
    "logaddexp(x*y, -x)",
]


def enclosed(formula, centre, edges):
    nodes = prepared(PLANE.observable(formula).root)
    enclosure = Enclosure(nodes, centre[None], edges[None], {})
    return enclosure.values[nodes[-1]][:, 0, 0], enclosure.slopes[nodes[-1]][:, :, 0]


@pytest.mark.parametrize("formula", FORMULAS)
@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 10**6), size=st.sampled_from([0.01, 0.3, 3.0]))
def test_values_and_slopes_lie_within_their_bounds(formula, seed, size):
    rng = np.random.default_rng(seed)
    centre, edges = rng.normal(size=2), size * rng.normal(size=(2, 2))
    points = centre + rng.uniform(-0.5, 0.5, (200, 2)) @ edges
    phi = PLANE.observable(formula)
    defined = np.isfinite(phi(points))
    found = phi(points)[defined], phi.gradient(points)[defined] @ edges.T
    for (low, high), values in zip(enclosed(formula, centre, edges), found, strict=True):
        rounding = 1e-12 * (1 + abs(values))
        assert ((low <= values + rounding) & (values - rounding <= high)).all()


def test_terms_that_cancel_are_overestimated_to_second_order():
    (low, high), _ = enclosed("x**2 - 2*x*y + y**2", np.array([5.0, 5.0]), 0.01 * np.eye(2))
    assert -3e-4 < low <= 0 and 1e-4 <= high < 3e-4
