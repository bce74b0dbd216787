"""Subtrees, blocks and batches on threads, with limits so low that a small mesh has them all."""

import numba
import numpy as np
import pytest
import skfem
from scipy.sparse import coo_array
from scipy.sparse.linalg import spsolve

import poisson_fem as pf
from poisson_fem.fem.elements import space as spaces
from poisson_fem.fem.elements.space import Space
from poisson_fem.fem.linear import elimination, fronts
from poisson_fem.fem.linear.factorization import Factorization
from poisson_fem.fem.mesh.cells import Cells, box_corners, halved_boxes


@pytest.fixture
def on_threads(monkeypatch):
    for name, limit in {
        "_LEAST_ENTRIES": 0,
        "_PANEL": 11,
        "_ROWS": 37,
        "_COLUMNS": 21,
    }.items():
        monkeypatch.setattr(elimination, name, limit)
    monkeypatch.setattr(fronts, "_LARGE_PANEL", 1000)
    monkeypatch.setattr(spaces, "_BATCH_POINTS", 3000)

    def each(work):
        for threads in 1, 2, 3:
            monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
            yield work()

    return each


def boxes():
    cells = Cells(box_corners(3) * [1.0, 2.0, 1.5], np.arange(8)[None])
    for _ in range(2):
        cells = halved_boxes(cells, np.ones((len(cells), 3), bool))
    return cells


@pytest.mark.parametrize("degree", [3, 6], ids=["whole", "trunk"])
def test_the_factor_solves_as_superlu_does_with_the_same_bits_on_any_threads(degree, on_threads):
    """SuperLU's matrix is from the elements' full tables, without sum factorization."""
    random, cells = np.random.default_rng(0), boxes()
    space = Space(cells, degree, random.integers(2, 5, (len(cells), 3)) if degree > 3 else None)
    unknowns, weights = space.unknowns, space.volumes * random.uniform(0.5, 2, space.volumes.shape)
    roots = unknowns.element.energy_roots(weights, weights, cells.inverses)
    places = np.broadcast_arrays(unknowns.dofs[:, :, None], unknowns.dofs[:, None, :])
    matrix = coo_array(((roots.swapaxes(1, 2) @ roots).ravel(), tuple(each.ravel() for each in places)))
    load, expected = random.normal(size=unknowns.size), np.zeros(unknowns.size)
    free = np.setdiff1d(np.arange(1, unknowns.size), unknowns.idle)
    expected[free] = spsolve(matrix.tocsc()[free][:, free], load[free])

    def solve():
        factorization = Factorization(unknowns, np.array([0]), weights, weights)
        assert not factorization.is_delicate
        return factorization.solve(load)

    first, *others = on_threads(solve)
    assert abs(first - expected).max() < 1e-10 * abs(expected).max()
    np.testing.assert_array_equal(others, [first, first])


def test_a_pivot_that_is_not_positive_is_seen_in_a_cell_or_only_at_the_top(on_threads):
    """With a mass of −m the matrix is definite while m is below the least eigenvalue, here 0."""
    space = Space(boxes(), 3)
    plan = fronts.plan_fronts(space, np.empty(0, int))

    def is_definite(mass):
        def matrices(cells):
            return space.element.matrices(
                space.volumes[cells], mass * space.volumes[cells], space.cells.inverses[cells]
            )

        return list(
            on_threads(
                lambda: elimination.Elimination(plan).by_cholesky(matrices, np.zeros(len(space.cells)))
            )
        )

    assert [is_definite(mass) for mass in (1e-6, -1e-6, -1e4)] == [[True] * 3, [False] * 3, [False] * 3]


def test_a_solve_with_two_wells_has_the_same_bits_on_any_threads(on_threads):
    problem = pf.Problem(["x", "y"], "(x**2 - 1)**2 + (y - x/2)**2 + x/10", beta=8)
    mesh = skfem.MeshQuad.init_tensor(np.linspace(-2, 2, 17), np.linspace(-3, 3, 13))
    first, *others = on_threads(lambda: pf.solve(problem, 2, mesh=mesh, degree=6, adapt=False).vector(2))
    np.testing.assert_array_equal(others, [first, first])
