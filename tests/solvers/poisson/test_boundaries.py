"""Values on named parts of a mesh, against closed forms."""

import meshio
import numpy as np
import pytest
import skfem

import poisson_fem as pf
from tests.solvers.poisson.domains import FREE, box, interval, interval_file

RANDOM = np.random.default_rng(0)


def test_the_tags_follow_refinement_into_the_basis():
    mesh = box(skfem.MeshTri, (0, 0), (1, 1), 2)
    u = pf.solve_poisson(FREE[2], "-400*sin(20*x)", mesh=mesh, boundary={"left": 0, "right": "sin(20)"})
    assert u.basis.mesh.nelements > mesh.nelements
    assert set(u.basis.get_dofs("left").all()) == set(np.flatnonzero(u.basis.doflocs[0] == 0))
    assert u.vector() == pytest.approx(np.sin(20 * u.basis.doflocs[0]), abs=u.error_estimate)


def test_reflection_everywhere_centres_the_right_side():
    """On [0, π], u = −cos x, and σ² = 2∫ρ cos² = 1."""
    u, x = pf.solve_poisson(FREE[1], "cos(x) + 3", mesh=interval(0, np.pi), boundary={}), np.linspace(0, 3, 7)
    assert u(x) == pytest.approx(-np.cos(x), abs=1e-9) and u.errors("5 - cos(x)")["L2"] < 1e-9
    assert abs(u.mean - 3) <= u.mean_error < 1e-9
    assert abs(u.asymptotic_variance - 1) <= u.asymptotic_variance_error < 1e-9
    assert not pf.solve_poisson(FREE[1], 2, mesh=interval(0, 1), boundary={})(x / 3).any()


def test_a_loss_that_does_not_confine_or_is_infinite_on_the_boundary():
    x, zero = np.linspace(0, 1, 9), {"mesh": interval(0, 1), "boundary": {"right": 0}}
    falling = pf.solve_poisson(pf.Problem(["x"], "-x", beta=2), -1, **zero)
    assert falling(x) == pytest.approx(1 - x + (np.exp(-2) - np.exp(-2 * x)) / 2, abs=1e-9)
    radial = pf.solve_poisson(pf.Problem(["x"], "-2*log(x)", beta=1), -1, **zero)  # from a ball
    assert radial(x) == pytest.approx((1 - x**2) / 6, abs=1e-9)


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


def test_a_value_with_a_bump_between_the_nodes():
    """Far from it, u is the bump's area times the square's Poisson kernel, a sine series."""
    mesh, k = box(skfem.MeshTri, (0, 0), (1, 1), 2, rest=lambda x: x[0] > 0), np.arange(1, 30) * np.pi
    u = pf.solve_poisson(FREE[2], 0, mesh=mesh, boundary={"left": "exp(-((y - 0.37)/0.001)**2)", "rest": 0})
    kernel = 2 * np.sin(0.37 * k) * np.sin(k / 2) * np.sinh(k / 2) / np.sinh(k)
    assert u([[0.5, 0.5]]) == pytest.approx(0.001 * np.pi**0.5 * kernel.sum(), rel=1e-3)


@pytest.mark.parametrize(
    ("version", "binary"), [("2.2", False), ("2.2", True), ("4.1", False), ("4.1", True)]
)
def test_gmshs_names(tmp_path, version, binary):
    """Two warped quadrilaterals, which are split, with an unused node. Group 5 has no name."""
    points = [[0, 0, 0], [0, 1, 0], [9, 9, 0], [0.4, 0, 0], [0.7, 1, 0], [1, 0, 0], [1, 1, 0]]
    cells = [("line", [[0, 1]]), ("line", [[5, 6]]), ("quad", [[0, 3, 4, 1], [3, 5, 6, 4]])]
    mesh = meshio.Mesh(
        np.array(points, float),
        cells,
        {"gmsh:dim_tags": [[1, 1], [1, 1], [2, 1], [2, 1], [2, 1], [1, 2], [1, 2]]},
        {"gmsh:physical": [[1], [5], [1, 1]], "gmsh:geometrical": [[1], [2], [1, 1]]},
        {"in let": [1, 1], "domain": [1, 2]},
    )
    path = tmp_path / "strip.msh"
    meshio.gmsh.write(path, mesh, version, binary)
    for source in path, mesh:
        u = pf.solve_poisson(FREE[2], 0, mesh=source, boundary={"in let": 2, 5: 4}, degree=1, adapt=False)
        assert u([[0.25, 0.3]]) == pytest.approx([2.5])
    with pytest.raises(
        pf.InputError, match=r"no part 'inlet'\. Did you mean 'in let'\? Choose from 'in let', '5'"
    ):
        pf.solve_poisson(FREE[2], 0, mesh=path, boundary={"inlet": 0})
    with pytest.raises(pf.InputError, match="made of surfaces, and values go on curves"):
        pf.solve_poisson(FREE[2], 0, mesh=path, boundary={"domain": 0})


def test_a_partly_tagged_file_with_windows_line_ends(tmp_path):
    (tmp_path / "line.msh").write_bytes(interval_file(3).replace("\n", "\r\n").encode())
    u = pf.solve_poisson(FREE[1], -1, mesh=tmp_path / "line.msh", boundary={"right": 0})
    assert u([0.0]) == pytest.approx([0.5])


@pytest.mark.parametrize(
    ("problem", "options", "field", "cause"),
    [
        (FREE[1], {"mesh": None}, "mesh", "there is none"),
        (FREE[1], {"mesh": skfem.MeshLine()}, "boundary", "names no points"),
        (FREE[1], {"boundary": ["right"]}, "boundary", "by the names"),
        (FREE[1], {"boundary": {"right": "w"}}, "boundary", "In the value on 'right'"),
        (FREE[1], {"boundary": {"left": "1/x"}}, "boundary", "infinite at x = 0"),
        (FREE[1], {"method": "polynomial"}, "boundary", "no boundary"),
        (pf.Problem(["x > 0"], "x", beta=1), {}, "parameters", "without the bound"),
    ],
)
def test_refusals(problem, options, field, cause):
    with pytest.raises(pf.InputError, match=cause) as refusal:
        pf.solve_poisson(problem, -1, **{"mesh": interval(0, 1), "boundary": {"right": 0}} | options)
    assert refusal.value.field == field
