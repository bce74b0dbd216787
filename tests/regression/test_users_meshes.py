"""Real mesh files solve a loss that is concentrated inside them. One that cuts off ρ is refused."""

from pathlib import Path

import numpy as np
import pytest
import skfem
from scipy.spatial import KDTree

from poisson_fem.errors import MeshError
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.fem.mesh.files import read_mesh
from poisson_fem.fem.mesh.formats import read_file
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.mesh.solve import solve

MESHES = Path(__file__).parents[2] / "meshes"
SHARED = sorted((MESHES.parents[1] / "shared" / "meshes").glob("*.[mv][st][hku]"))


def largest_ball(path):
    """The centre and radius of a large ball inside the mesh."""
    cells = Cells.of(read_mesh(path, max(block.dim for block in read_file(path).cells)))
    element, (owners, sides) = cells.element(8), cells.boundary
    on_facets = element.nodes[element.facet_nodes[sides]]
    boundary = cells.origins[owners, None] + on_facets @ cells.jacobians[owners].swapaxes(1, 2)
    candidates = cells.mapped(cells.element(2).nodes).reshape(-1, cells.dimension)
    distances = KDTree(boundary.reshape(-1, cells.dimension)).query(candidates)[0]
    return candidates[distances.argmax()], distances.max()


@pytest.mark.parametrize("path", sorted(MESHES.glob("*.msh")) + SHARED, ids=lambda path: path.name)
def test_every_file_gives_the_variance_of_a_gaussian(path):
    """With curvature 1 the chain's variance is 1/(β(1 − η/2))."""
    centre, radius = largest_ball(path)
    dimension, names = len(centre), ["x", "y", "w"][: len(centre)]
    beta, order = ({1: 9, 2: 7.5, 3: 5.5}[dimension] / radius) ** 2, 2 if dimension < 3 else 1
    squares = [f"({name} - ({place!r}))**2" for name, place in zip(names, centre.tolist(), strict=True)]
    problem = Problem(names, f"({' + '.join(squares)})/2", beta=beta)
    expected = 0.5 ** np.arange(order + 1) / beta

    adapted = solve(problem, order, mesh=path, degree=None if dimension < 3 else 2)
    errors = adapted.coefficient_errors(squares[0])
    assert (abs(adapted.coefficients(squares[0]) - expected) <= errors).all()
    assert (errors < 10 * adapted.tol * expected).all()

    fixed = solve(problem, order, mesh=path, degree={1: 10, 2: 10, 3: 4}[dimension], adapt=False)
    assert len(fixed.approximation.cells) == read_mesh(path, dimension).nelements
    np.testing.assert_allclose(fixed.coefficients(squares[0]), expected, rtol=fixed.tol)


@pytest.mark.parametrize(
    ("name", "loss", "beta"),
    [
        ("disc.msh", "(x**2 - 1)**2/4 + (y - x/2)**2/2 + x/10", 6),
        ("graded_square.msh", "(x**2 - 1)**2/4 + (y - x/2)**2/2 + x/10", 6),
        ("curved_valley.msh", "x**2/2 + (y - x**2/2)**2/2", 2),
    ],
)
def test_our_meshes_agree_with_the_automatic_one(name, loss, beta):
    problem = Problem(["x", "y"], loss, beta=beta)
    own, automatic = solve(problem, 2, mesh=MESHES / name), solve(problem, 2)
    bars = own.coefficient_errors("x*y + y") + automatic.coefficient_errors("x*y + y")
    assert (abs(own.coefficients("x*y + y") - automatic.coefficients("x*y + y")) <= bars).all()
    assert bars.max() < 1e-3


def without(mesh, is_removed):
    return mesh.remove_elements(np.flatnonzero(is_removed(*mesh.p[:, mesh.t].mean(axis=1))))


PLANE = skfem.MeshTri.init_tensor(np.linspace(-4, 4, 41), np.linspace(-4, 4, 41))
BOWL, WELLS = "2*(x**2 + y**2)", "8*(x**2 - 1)**2 + x/4 + 2*y**2"


@pytest.mark.parametrize("adapt", [True, False])
@pytest.mark.parametrize(
    ("loss", "is_removed"),
    [
        pytest.param(BOWL, lambda x, y: x > 1.2, id="boundary"),
        pytest.param(BOWL, lambda x, y: np.hypot(x - 0.7, y - 0.1) < 0.15, id="hole"),
        pytest.param(BOWL, lambda x, y: x < 3, id="elsewhere"),
        pytest.param(WELLS, lambda x, y: x > 0, id="second well"),
        pytest.param(WELLS, lambda x, y: (abs(x) < 0.2) & (abs(y) > 0.4), id="narrowed pass"),
        pytest.param(
            "20*(x**2 - 1)**2 + x/4 + 2*y**2", lambda x, y: (abs(x) < 0.2) & (abs(y) > 0.2), id="pinched pass"
        ),
        pytest.param(
            "20*(x**2 - 1)**2 + x/4 + 2*y**2", lambda x, y: (abs(x) < 0.2) & (y < 2), id="blocked pass"
        ),
    ],
)
def test_a_mesh_that_cuts_off_the_density_is_refused(loss, is_removed, adapt):
    problem = Problem(["x", "y"], loss, beta=1)
    with pytest.raises(MeshError, match=r"cuts off|does not join") as refusal:
        solve(problem, 2, mesh=without(PLANE, is_removed), degree=4, adapt=adapt)
    assert refusal.value.field == "mesh"
