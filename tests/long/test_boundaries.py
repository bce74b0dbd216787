"""Bounded domains that take longer: singular corners, a barrier in the plane, and three dimensions."""

import numpy as np
import pytest
import skfem

import poisson_fem as pf
from tests.regression.test_manufactured import check_orders, manufactured
from tests.solvers.poisson.domains import FREE, box, exit_time
from tests.solvers.poisson.test_barriers import WELLS, assert_right, wells

RANDOM = np.random.default_rng(0)


def test_tetrahedra_show_their_orders():
    check_orders("tetrahedra", 6)


def test_the_users_own_meshes_against_a_reference():
    """Unrelated meshes, in any order. The errors are those from the exact u."""
    problem, right_side, exact = manufactured(2)
    parts = {"ends": lambda x: x[1] * (1 - x[1]) == 0}
    meshes = [box(skfem.MeshTri, (0, 0), (1, 1), count, **parts) for count in (7, 3, 11, 5)]
    options = {"degree": 1, "mesh": meshes, "right_side": right_side, "boundary": {"ends": exact}}
    study, known = pf.mesh_study(problem, **options), pf.mesh_study(problem, exact=exact, **options)
    assert study.by_size.values == pytest.approx([1, 3 / 5, 3 / 7, 3 / 11]) and not study.missed_orders
    assert study.by_size.errors["L2"][:, 1] == pytest.approx(known.by_size.errors["L2"][:, 1], rel=1e-3)
    assert "u in L²" in repr(study) and "<img" in study.to_html()
    for given, cause in (meshes[:2], "between 3 and 16"), ([*meshes, meshes[1]], "meshes 2 and 5"):
        with pytest.raises(pf.Error, match=cause):
            pf.mesh_study(problem, **options | {"mesh": given})


@pytest.mark.parametrize("degree", [None, 14])
def test_the_bars_hold_around_the_end_of_a_part(degree):
    """u = √r cos(θ/2), which two more degrees improve only a little."""
    parts = {"half": lambda x: (x[1] == 0) & (x[0] < 0), "far": lambda x: x[1] > 0}
    boundary = {"half": 0, "far": "sqrt((sqrt(x**2 + y**2) + x)/2)"}
    mesh = box(skfem.MeshTri, (-1, 0), (1, 1), 2, **parts)
    u = pf.solve_poisson(FREE[2], 0, mesh=mesh, boundary=boundary, tol=1e-2, degree=degree)
    z = 10 ** RANDOM.uniform(-3, 0, 500) * np.exp(1j * RANDOM.uniform(0, np.pi, 500))
    points = np.column_stack([z.real, z.imag])
    assert (abs(u(points) - np.sqrt(z).real) <= u.error(points)).all() and u.error(points).max() < 0.012
    assert u([[0, 0]]) == 0


def test_two_values_that_meet():
    """A square's sides each give a quarter at its centre, and near a corner u goes with the angle."""
    mesh = box(skfem.MeshQuad, (0, 0), (1, 1), 2, rest=lambda x: x[0] > 0)
    u = pf.solve_poisson(FREE[2], 0, mesh=mesh, boundary={"left": 1, "rest": 0})
    assert u([[0.5, 0.5], [1e-4, 3**0.5 * 1e-4]]) == pytest.approx([1 / 4, 2 / 3], abs=1e-4)
    assert (u([[0, 0]]), u.error([[0, 0]])) == (0.5, 0.5)
    with pytest.raises(pf.InputError, match="gradient"):
        u.gradient([[0, 0]])


def test_a_barrier_of_100_in_the_plane_and_down_its_far_side():
    problem = pf.Problem(["x", "y"], f"{WELLS} + y**2/2", beta=100)
    mesh, x = box(skfem.MeshQuad, (-1.5, -0.6), (1, 0.6), 4), np.linspace(-1.5, 1, 1001)
    u = pf.solve_poisson(problem, -1, mesh=mesh, boundary={"right": 0})
    assert_right(u, np.column_stack([x, 0.6 * np.cos(40 * x)]), 100 * exit_time(wells(100), x))


def test_the_time_to_leave_a_cube():
    """At the centre, from the triple sine series."""
    mesh = box(skfem.MeshHex, (0, 0, 0), (1, 1, 1), 2, all=lambda x: x[0] < 2)
    u, centre = pf.solve_poisson(FREE[3], -1, mesh=mesh, boundary={"all": 0}), [[0.5, 0.5, 0.5]]
    assert abs(u(centre) - 0.0562128) <= u.error(centre) < 0.01 * 0.0562128
