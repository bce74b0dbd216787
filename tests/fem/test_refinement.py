import numpy as np
import pytest
import skfem
from hypothesis import given, settings
from hypothesis import strategies as st

import poisson_fem as pf
from poisson_fem.fem.elements.space import Field, Space, fields_at
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.fem.mesh.files import read_mesh
from poisson_fem.fem.mesh.refinement import refined
from tests.solvers.test_hard_problems import PRINZ

KINDS = [(skfem.MeshQuad, 2), (skfem.MeshTri, 2), (skfem.MeshHex, 3), (skfem.MeshTet, 3)]


@settings(max_examples=12)
@given(st.sampled_from(KINDS), st.integers(0, 1000))
def test_refined_meshes_fill_the_same_box_and_carry_continuous_functions(kind, seed):
    (mesh, dimension), rng = kind, np.random.default_rng(seed)
    cells = Cells.of(read_mesh(mesh.init_tensor(*[np.linspace(0, 1, 3)] * dimension), dimension))
    for _ in range(3):
        marked = rng.random((len(cells), 1 if cells.are_simplices else dimension)) < 0.05
        marked[0] = True
        cells = refined(cells, marked, np.ones(dimension))
    space = Space(cells, 4)
    assert space.volumes.sum() == pytest.approx(1)
    # A node has one position, and a position has one node.
    positions = np.empty((space.size, dimension))
    positions[space.dofs] = cells.mapped(space.element.nodes)
    np.testing.assert_allclose(positions[space.dofs], cells.mapped(space.element.nodes), atol=1e-12)
    vector = rng.normal(size=space.size)
    np.testing.assert_allclose(
        fields_at([Field.from_vector(space, vector)], *cells.locate(positions))[0], vector, atol=1e-9
    )


def test_bisecting_tetrahedra_leaves_numpys_global_generator_alone():
    cells = Cells.of(read_mesh(skfem.MeshTet(), 3))
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    refined(cells, np.ones((len(cells), 1), bool), np.ones(3))
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


@pytest.mark.parametrize(
    "mesh", [None, skfem.MeshTri.init_tensor(np.linspace(-2, 2, 5), np.linspace(-9, 9, 7))]
)
def test_local_refinement_needs_fewer_unknowns_than_uniform(mesh):
    problem = pf.Problem(["x", "y"], PRINZ + " + y**2", beta=1)
    local, uniform = (
        pf.solve(problem, 1, mesh=mesh, degree=6, tol=5e-4, refinement=way) for way in ("local", "uniform")
    )
    assert 2 * local.unknowns < uniform.unknowns
    bars = local.coefficient_errors("x") + uniform.coefficient_errors("x")
    assert (abs(local.coefficients("x") - uniform.coefficients("x")) <= bars).all()
