"""A solution of the Poisson equation as a result: gradient, bars, files, document and command."""

import pickle
from pathlib import Path

import meshio
import numpy as np
import pytest
import skfem

import poisson_fem as pf
from tests.cli.running import run
from tests.solvers.poisson.domains import FREE, box, interval, interval_file

TILTED = pf.Problem(["x", "y"], "(x**2 + x*y + y**2)/2", beta=2)
POINTS = np.array([[0.3, 0.2], [0.9, 0.7]])
EXACT = "sin(x) + y"
RIGHT_SIDE = "-sin(x)/2 - (x + y/2)*cos(x) - (y + x/2)"


def solved(is_bounded, **options):
    if is_bounded:
        mesh = box(skfem.MeshTri, (0, 0), (1, 1), 2, all=lambda x: x[0] < 2)
        options |= {"mesh": mesh, "boundary": {"all": EXACT}}
    return pf.solve_poisson(TILTED, RIGHT_SIDE, tol=1e-3, degree=5, **options)


@pytest.mark.parametrize("is_bounded", [False, True])
def test_gradient_bars_and_files(tmp_path, is_bounded):
    u, (x, y) = solved(is_bounded), POINTS.T
    assert (abs(u(POINTS) - np.sin(x) - y) <= u.error(POINTS)).all() and u.error(POINTS).max() < 5e-3
    slopes = np.column_stack([np.cos(x), 1 + 0 * y])
    assert (abs(u.gradient(POINTS) - slopes) <= u.gradient_error(POINTS)).all()
    assert u.gradient_error(POINTS).max() < 0.05
    near = np.hypot(*u.basis.doflocs) < 1.5
    assert u.vector()[near] == pytest.approx(u(u.basis.doflocs.T[near]), abs=1e-9)
    assert 0.01 * u.error_estimate < u.errors(EXACT)["L1"] <= u.error_estimate

    u.save(tmp_path / "u.pfem")
    for other in pf.load(tmp_path / "u.pfem"), pickle.loads(pickle.dumps(u)):
        assert type(other) is type(u) and other.to_document() == u.to_document()
        assert (other(POINTS) == u(POINTS)).all() and (other.error(POINTS) == u.error(POINTS)).all()

    for name in ("u.vtu", "u.msh")[: 1 + is_bounded]:
        u.export(tmp_path / name)
        read = meshio.read(tmp_path / name, "vtu" if name == "u.vtu" else "gmsh")
        (x, y, _), fields = read.points.T, read.point_data
        assert (abs(fields["u"] - np.sin(x) - y) <= fields["error"]).all()
        heavy = fields["level"] < 3
        assert fields["gradient"][heavy, 0] == pytest.approx(np.cos(x[heavy]), abs=0.05)


@pytest.mark.parametrize("is_bounded", [False, True])
def test_one_solve_has_no_bars(tmp_path, is_bounded):
    solved(is_bounded, adapt=False).save(tmp_path / "u.pfem")
    u = pf.load(tmp_path / "u.pfem")
    assert u.error_estimate is None and np.isnan(u.error(POINTS)).all() and "error is unknown" in repr(u)
    assert 0 < u.errors(EXACT)["L2"] < 0.01
    assert {value for key, value in u.to_document().items() if "error" in key} == {None}


def test_version_3_still_opens():
    """The mean time to reach 1 for F = x²/2 on [−40, 1]. Its far points need the saved mesh and parts."""
    u = pf.load(Path(__file__).with_name("version_3.pfem"))
    fresh = pf.solve_poisson(u.problem, -1, mesh=interval(-40, 1), boundary={"right": 0})
    assert u.boundary_values == {"right": "0"}
    assert u([0.0, -25.0]) == pytest.approx(fresh([0.0, -25.0]), rel=1e-3)
    assert u([0.0]) == pytest.approx([2.0934066], rel=1e-3)  # √(2π) ∫ from 0 to 1 of e^(y²/2) Φ(y)


def test_a_bounded_parameter_has_its_gradient_on_its_own_scale():
    """log(t) is standard normal, so u = −log(t)."""
    u = pf.solve_poisson(pf.Problem(["t > 0"], "log(t)**2/2 + log(t)", beta=1), "log(t)")
    assert u.gradient([0.5, 2.0])[:, 0] == pytest.approx([-2, -0.5])
    assert np.isnan(u.gradient([-1.0], outside=np.nan)) and u.errors("-log(t)")["H1"] < 1e-9


def test_the_command(tmp_path):
    (tmp_path / "free.toml").write_text('parameters = ["x"]\nloss = "0"\nbeta = 1\n')
    (tmp_path / "line.msh").write_text(interval_file(2))
    command = ["poisson", tmp_path / "free.toml", "--mesh", tmp_path / "line.msh", "--right-side", "-1"]
    files = ["--save", tmp_path / "u.pfem", "--out", tmp_path / "u.vtu", "--report", tmp_path / "u.html"]
    asked = ["--boundary", "right=0", "--points", "0,0.5", "--exact", "(1 - x**2)/2"]
    found = run(*command, *asked, *files, "--json").document
    assert found["u"] == pytest.approx([0.5, 0.375]) and max(found["u_error"]) < 1e-9
    assert abs(found["mean_of_u"] - 1 / 3) <= found["mean_of_u_error"] and found["errors"]["H1"] < 1e-9
    assert pf.load(tmp_path / "u.pfem").to_document().items() <= found.items()
    assert "0.375" in run(*command, *asked).out
    assert run(*command, "--boundary", "reflect", "--json").document["boundary"] == {}
    for entry, cause in ("left=0", "Choose from 'right'"), ("right", "NAME=FORMULA"):
        ran = run(*command, "--boundary", entry)
        assert ran.code == 2 and cause in " ".join(ran.err.split())


def test_values_on_the_boundary_give_no_variance():
    u = pf.solve_poisson(FREE[1], -1, mesh=interval(0, 1), boundary={"right": 0})
    with pytest.raises(pf.InputError, match="no asymptotic variance"):
        u.asymptotic_variance  # noqa: B018
