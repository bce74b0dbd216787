"""Each of three classic faults, planted in the product, fails the checks that pass without it."""

import numpy as np
import pytest

from poisson_fem.expansion import coefficients
from poisson_fem.expansion.operators import generators as operators
from poisson_fem.expansion.operators import tables
from poisson_fem.fem.mesh import files as mesh_files
from poisson_fem.fem.mesh.cells import Cells
from tests.regression import checks
from tests.regression.cell_types import box_cells


def first_term():
    checks.check_first_term("triangles", 3, 1e-7)


def four_terms():
    checks.check_periodic("lines", (32, 48, 64), 4, True, (5e-11, 5e-10, 2e-8, 3e-5))


@pytest.fixture
def forget():
    """Drops what was derived, so that a planted fault takes effect and does not outlive its test."""
    caches = [operators.operators, tables.flux_tables, tables.generator_tables, coefficients._program]

    def clear():
        for cache in caches:
            cache.cache_clear()

    yield clear
    clear()


@pytest.mark.parametrize("check", [first_term, four_terms])
def test_dropping_the_factorial(check, monkeypatch, forget):
    check()
    exponential = operators._exponential

    def without_factorials(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(operators, "factorial", lambda _: 1)
            return exponential(*arguments)

    monkeypatch.setattr(operators, "_exponential", without_factorials)
    forget()
    # Without them L_l has too high an order, so what is left of it makes a wrong flux.
    with pytest.raises(AssertionError, match=r"orders|finest"):
        check()


@pytest.mark.parametrize(
    ("check", "term", "entry"),
    [(first_term, 1, 0), (first_term, 1, 1)]
    + [(four_terms, term, entry) for term, count in enumerate([2, 3, 4, 1], 1) for entry in range(count)],
)
def test_flipping_the_sign_of_one_flux_term(check, term, entry, monkeypatch):
    def flipped(*arguments):
        found = [list(table) for table in tables.flux_tables(*arguments)]
        *rest, (weight, fields) = found[term - 1][entry]
        found[term - 1][entry] = [*rest, (-weight, fields)]
        return found

    check()
    monkeypatch.setattr(coefficients, "flux_tables", flipped)
    with pytest.raises(AssertionError, match=r"orders|finest"):
        check()


def misorient(cells):
    """The same cells, with the middle one's vertices listed from another corner."""
    corners = cells.corners.copy()
    middle = np.argmin(abs(cells.vertices[corners].mean(axis=1) - cells.vertices.mean(axis=0)).sum(axis=1))
    turned = {3: [1, 0, 2], 4: [1, 0, 3, 2], 8: [3, 5, 6, 0, 7, 1, 2, 4]}[corners.shape[1]]
    corners[middle] = corners[middle, turned]
    return Cells(cells.vertices, corners)


@pytest.mark.parametrize("kind", ["triangles", "parallelograms", "tetrahedra", "hexahedra"])
def test_misorienting_one_cell(kind):
    cells = box_cells(kind, 3)
    faulty = misorient(cells)
    np.testing.assert_allclose(faulty.determinants, cells.determinants)
    for check, message in [(checks.check_continuity, "continuous"), (checks.check_exactness, "reproduced")]:
        check(cells, 3)
        with pytest.raises(AssertionError, match=message):
            check(faulty, 3)


def test_misorienting_an_edge_spoils_the_order(monkeypatch):
    checks.check_manufactured("parallelograms", 3, "source", 3e-6)
    as_mesh = mesh_files.as_mesh
    monkeypatch.setattr(mesh_files, "as_mesh", lambda *parts: misorient(Cells.of(as_mesh(*parts))).mesh)
    with pytest.raises(AssertionError, match="orders"):
        checks.check_manufactured("parallelograms", 3, "source", 3e-6)
