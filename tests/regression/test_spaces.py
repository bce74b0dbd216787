"""The spaces are continuous and complete, and their fast assembly is scikit-fem's plain one."""

import numpy as np
import pytest
import skfem
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.linalg import spsolve
from skfem.helpers import dot

from poisson_fem.fem.elements.space import Space
from poisson_fem.fem.elements.subcells import subdivided
from poisson_fem.fem.linear.factorization import Factorization
from tests.regression import checks
from tests.regression.cell_types import DIMENSIONS, box_cells

SPACES = [(kind, degree) for kind, d in DIMENSIONS.items() for degree in range(1, 7 if d == 3 else 11)]
ASSEMBLED = [
    (kind, degree) for kind, d in DIMENSIONS.items() for degree in {1: (1, 9), 2: (1, 4), 3: (1, 3)}[d]
]


@pytest.mark.parametrize(("kind", "degree"), SPACES)
def test_continuity_and_exactness(kind, degree):
    cells = box_cells(kind, 2 if DIMENSIONS[kind] == 3 else 4, seed=degree)
    checks.check_continuity(cells, degree)
    checks.check_exactness(cells, degree)


@settings(max_examples=30)
@given(st.sampled_from(list(DIMENSIONS)), st.integers(0, 2**32 - 1), st.integers(1, 3))
def test_any_vertex_order_stays_continuous_when_the_cells_are_cut(kind, seed, pieces):
    whole = box_cells(kind, 3 if kind == "lines" else 2, seed=seed)
    cells = subdivided(whole, pieces)
    assert len(cells) == len(whole) * pieces**whole.dimension
    assert len(cells.boundary[0]) == len(whole.boundary[0]) * pieces ** (whole.dimension - 1)
    assert cells.determinants.sum() == pytest.approx(whole.determinants.sum())
    checks.check_continuity(cells, 4)


def test_cut_tetrahedra_keep_their_shapes():
    def flatness(cells):
        corners = cells.vertices[cells.corners]
        diameters = np.linalg.norm(corners[:, :, None] - corners[:, None], axis=3).max(axis=(1, 2))
        return (diameters**3 / cells.determinants).max()

    whole = box_cells("tetrahedra", 1)
    assert flatness(subdivided(whole, 9)) == pytest.approx(flatness(subdivided(whole, 3)))


def weight(x):
    return np.exp(-(x**2).sum(axis=0) - x[0])


def plain_matrices(space):
    basis = space.basis()
    stiffness = skfem.BilinearForm(lambda u, v, w: weight(w.x) * dot(u.grad, v.grad)).assemble(basis)
    return stiffness, skfem.BilinearForm(lambda u, v, w: weight(w.x) * u * v).assemble(basis)


def weighted_space(kind, degree):
    space = Space(box_cells(kind, 2 if DIMENSIONS[kind] == 3 else 3), degree)
    return space, weight(space.points.T).reshape(space.volumes.shape) * space.volumes


def assert_equal_to_rounding(ours, theirs):
    assert abs(ours - theirs).max() < 1e-12 * abs(theirs).max()


@pytest.mark.parametrize(("kind", "degree"), ASSEMBLED)
def test_assembly_is_that_of_scikit_fem(kind, degree):
    space, weights = weighted_space(kind, degree)
    element, inverses = space.element, space.cells.inverses
    places = np.broadcast_arrays(space.dofs[:, :, None], space.dofs[:, None, :])
    ours = element.matrices(weights, None, inverses), element.matrices(0 * weights, weights, inverses)
    for (flat, layout), plain in zip(ours, plain_matrices(space), strict=True):
        entries = flat[:, layout]
        assert_equal_to_rounding(coo_array((entries.ravel(), tuple(p.ravel() for p in places))), plain)

    x = space.points.T.reshape(-1, *weights.shape)
    loads = space.tested(weights * np.sin(x), slice(None)) + (weights * x[-1]) @ element.value_table
    form = skfem.LinearForm(lambda v, w: weight(w.x) * (dot(np.sin(w.x), v.grad) + w.x[-1] * v))
    assert_equal_to_rounding(space.assembled(loads), form.assemble(space.basis()))


@pytest.mark.parametrize(("kind", "degree"), ASSEMBLED)
def test_cholesky_and_qr_solve_as_scipy_does(kind, degree, monkeypatch):
    space, weights = weighted_space(kind, degree)
    stiffness, mass = plain_matrices(space)
    load, pinned = np.random.default_rng(0).normal(size=space.size), np.array([1])
    free = np.delete(np.arange(space.size), pinned)
    for method in ("cholesky", "qr"):
        if method == "qr":
            monkeypatch.setattr(Factorization, "_by_cholesky", lambda *_: False)
        for matrix, masses in [(stiffness, None), (stiffness + 3 * mass, 3 * weights)]:
            factorization, expected = Factorization(space, pinned, weights, masses), np.zeros(space.size)
            expected[free] = spsolve(matrix[free][:, free].tocsc(), load[free])
            assert factorization.is_delicate == (method == "qr")
            assert abs(factorization.solve(load) - expected).max() < 1e-10 * abs(expected).max()
