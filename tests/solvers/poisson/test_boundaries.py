"""Values on named parts of a mesh, against closed forms."""

import meshio
import numpy as np
import pytest
import skfem

import poisson_fem as pf
from tests.solvers.poisson.domains import FREE, box, exit_time, interval, interval_file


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


def test_a_right_side_that_jumps_and_a_loss_with_a_kink():
    """The time spent in a narrow strip is its width times Green's function. The drift is −sign(x − 0.001)."""
    zero = {"mesh": interval(0, 1), "boundary": {"right": 0}}
    inside = pf.solve_poisson(FREE[1], "-indicator(abs(x - 0.3) < 0.001)", **zero)
    assert inside([0.1, 0.6]) == pytest.approx([0.002 * 0.7, 0.002 * 0.4], rel=1e-6)
    x = np.r_[0, np.linspace(0.001, 1, 50)]
    kinked = pf.solve_poisson(pf.Problem(["x"], "abs(x - 0.001)", beta=1), -1, **zero)
    assert kinked(x) == pytest.approx(exit_time(lambda y: abs(y - 0.001), x), rel=1e-6)


@pytest.mark.parametrize("is_bounded", [False, True])
def test_a_preconditioner_is_part_of_the_generator(tmp_path, is_bounded):
    """L u = −P∇F·∇u + tr(P∇²u)/β, for F = |x|²/2 and u = xy + x, whose mean is zero."""
    problem = pf.Problem(["x", "y"], "(x**2 + y**2)/2", beta=2, preconditioner=[[2, 0.5], [0.5, 1]])
    mesh = box(skfem.MeshQuad, (0, 0), (1, 2), 2, all=lambda x: x[0] < 2)
    domain = {"mesh": mesh, "boundary": {"all": "x*y + x"}} if is_bounded else {}
    right_side = "0.5 - (2*x + y/2)*(y + 1) - (x/2 + y)*x"
    pf.solve_poisson(problem, right_side, degree=3, **domain).save(tmp_path / "u.pfem")
    u = pf.load(tmp_path / "u.pfem")
    assert u([[0.3, 0.9]]) == pytest.approx([0.57], abs=1e-4) and u.errors("x*y + x")["L1"] < u.tol
    assert u.gradient([[0.3, 0.9]])[0] == pytest.approx([1.9, 0.3], abs=1e-4)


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
        (FREE[2], {"mesh": skfem.MeshTri(), "boundary": {"a": "indicator(x > 0)"}}, "boundary", "jumps"),
        (FREE[1], {"method": "polynomial"}, "boundary", "no boundary"),
        (pf.Problem(["x > 0"], "x", beta=1), {}, "parameters", "without the bound"),
    ],
)
def test_refusals(problem, options, field, cause):
    with pytest.raises(pf.InputError, match=cause) as refusal:
        pf.solve_poisson(problem, -1, **{"mesh": interval(0, 1), "boundary": {"right": 0}} | options)
    assert refusal.value.field == field
