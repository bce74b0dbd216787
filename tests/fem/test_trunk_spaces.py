"""Trunk spaces on conforming and nested boxes, against polynomials that they must reproduce."""

import numpy as np
import pytest

import poisson_fem as pf
from poisson_fem.arrays import product_grid
from poisson_fem.fem.adaptivity.channels import depths
from poisson_fem.fem.elements.measure import Measure
from poisson_fem.fem.elements.space import Space, fields_at
from poisson_fem.fem.linear.factorization import Factorization
from poisson_fem.fem.linear.laplacian import Laplacian
from poisson_fem.fem.mesh.cells import Cells, box_corners, halved_boxes
from poisson_fem.fem.mesh.nested import NestedCells

SKEW = np.array([[1, 0.3, 0], [0, 2, 0.2], [0.1, 0, 0.5]])


def boxes(is_nested):
    """Nested at one point, so that faces meet others up to eight times smaller."""
    cube = Cells(box_corners(3) @ SKEW, np.arange(8)[None])
    cells = halved_boxes(cube, np.ones((1, 3), bool))
    for _ in range(3 * is_nested):
        cells = cells if isinstance(cells, NestedCells) else NestedCells(cells)
        cells = cells.halved(np.arange(len(cells)) == cells.locate(np.array([[0.49, 0.3, 0.4]]) @ SKEW)[0])
    return cells


@pytest.mark.parametrize("method", ["cholesky", "qr"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_polynomial_of_the_total_degree_comes_back_from_its_gradient(is_nested, method, monkeypatch):
    if method == "qr":
        monkeypatch.setattr(Factorization, "_by_cholesky", lambda *_: False)
    cells = boxes(is_nested)
    space = Space(cells, 5, np.random.default_rng(0).integers(4, 6, (len(cells), 3)))
    direction = np.array([1.0, -0.7, 2.0])
    along = (space.points @ direction).reshape(len(cells), -1)
    measure = Measure(space, (space.points**2).sum(axis=1))
    found = Laplacian(measure).solve(flux=4 * along**3 * direction[:, None, None])
    assert abs(found.values - along**4 + measure.mean(along**4)).max() < 1e-10
    assert space.free < space.size / 2


@pytest.mark.parametrize("is_nested", [False, True])
def test_every_function_is_continuous(is_nested):
    cells, random = boxes(is_nested), np.random.default_rng(1)
    space = Space(cells, 6, random.integers(2, 7, (len(cells), 3)))
    vector = random.normal(size=space.unknowns.size)
    vector[space.unknowns.idle] = 0
    faces = np.array([np.roll([side, 0.31, 0.77], axis) for side in (0, 1) for axis in range(3)])
    inner, outer = (cells.mapped(0.5 + (faces - 0.5) * (1 + gap)).reshape(-1, 3) for gap in (-1e-6, 1e-6))
    is_shared = cells.locate(outer)[0] >= 0
    here, there = (cells.locate(points[is_shared]) for points in (inner, outer))
    assert (here[0] != there[0]).all()
    field = space.field(vector)
    assert abs(fields_at([field], *here) - fields_at([field], *there)).max() < 1e-3 < field.values.std() / 100


def test_the_channels_follow_both_ways_round_a_ring():
    """The way over y > 0 is higher by 3, and so carries e^−3 of the current, by Kramers' law."""
    x, y = product_grid([np.linspace(-1.5, 1.5, 61)] * 2).T
    radius = np.hypot(x, y) + 1e-9
    levels = (400 * (radius - 1) ** 2 + 100 * (y / radius) ** 2 + 1.5 * y / radius).reshape(61, 61)
    reached, off_channel = levels < 130, np.full(levels.shape, np.inf)
    off_channel[reached] = depths(levels, reached, [np.ones(61)] * 2, np.array([[10, 30], [50, 30]]))[0]
    currents = np.exp(-off_channel[30])
    assert currents.sum() == pytest.approx(1, rel=0.05)
    assert currents[31:].sum() / currents[:30].sum() == pytest.approx(np.exp(-3), rel=0.1)
    assert reached[1, 30] and off_channel[1, 30] > 50


def test_a_mean_that_needs_too_wide_a_domain_blames_memory(monkeypatch):
    solution = pf.solve(pf.Problem(list("xyz"), "(x**2 + y**2 + z**2)/2", beta=1), 0)
    monkeypatch.setattr("poisson_fem.fem.adaptivity.cost._USUAL_WORK", 1e8)
    with pytest.raises(
        pf.AccuracyError, match=r"needs the domain up to .* memory limit.* cut=\d+"
    ) as refusal:
        solution.coefficients("exp(4*x)")
    monkeypatch.undo()
    cut = float(str(refusal.value).split("cut=")[1].split()[0])
    wider = pf.solve(solution.problem, 0, cut=cut)
    assert abs(wider.coefficients("exp(4*x)")[0] - np.exp(8)) <= wider.coefficient_errors("exp(4*x)")[0] < 30


def test_a_poisson_equation_that_rounding_decides_says_so():
    problem = pf.Problem(["x", "y"], "80*(x**2 - 1)**2 + x + (y - 0.1)**2/2 + y**4", beta=1)
    with pytest.raises(pf.AccuracyError, match="last digits of the loss decide"):
        pf.solve_poisson(problem, "y**2")
