"""Exported fields are read back, and held against closed forms at the points of the file."""

import meshio
import numpy as np
import pytest

import poisson_fem as pf
from poisson_fem.errors import InputError
from poisson_fem.laws.density import Density
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.files.export import FORMATS, SUBCELLS, export
from poisson_fem.solvers.mesh.solve import solve
from tests.regression.cell_types import DIMENSIONS, centred_mesh

CENTRE = np.array([0.3, -0.2, 0.1])
HESSIAN = np.array([[2.0, 0.6, 0.2], [0.6, 1.5, -0.3], [0.2, -0.3, 2.5]])
# The corners next to corner 0 along a box's axes, in VTK's order.
NEIGHBOURS = {"line": [1], "triangle": [1, 2], "quad": [1, 3], "tetra": [1, 2, 3], "hexahedron": [1, 3, 4]}


def gaussian(dimension):
    names = ["x", "y", "w"][:dimension]
    shifted = [f"({name} - ({centre}))" for name, centre in zip(names, CENTRE, strict=False)]
    terms = [f"({HESSIAN[i, j]})*{a}*{b}/2" for i, a in enumerate(shifted) for j, b in enumerate(shifted)]
    return Problem(names, " + ".join(terms), beta=1)


def volumes_of(mesh, dimension):
    (block,) = mesh.cells
    corners = mesh.points[block.data, :dimension]
    share = {"triangle": 2, "tetra": 6}.get(block.type, 1)
    return np.linalg.det(corners[:, NEIGHBOURS[block.type]] - corners[:, :1]) / share


@pytest.mark.parametrize("kind", DIMENSIONS)
def test_every_cell_type_shows_the_gaussian(kind, tmp_path):
    """μ_1 = |H y|²/4 − tr H/4, with y = x − centre."""
    dimension = DIMENSIONS[kind]
    start = centred_mesh(kind, *{1: (12, 14), 2: (10, 14), 3: (7, 10)}[dimension])
    solution = solve(gaussian(dimension), 1, mesh=start, degree=4, adapt=False)
    export(solution, tmp_path / "fields.vtk")
    mesh = meshio.read(tmp_path / "fields.vtk")
    hessian, y = HESSIAN[:dimension, :dimension], mesh.points[:, :dimension] - CENTRE[:dimension]
    levels = ((y @ hessian) * y).sum(axis=1) / 2
    rho = np.exp(-levels) * np.sqrt(np.linalg.det(hessian / (2 * np.pi)))
    assert list(mesh.point_data) == ["rho", "mu_1", "level", "rho_mu_1"]
    np.testing.assert_allclose(mesh.point_data["level"], levels, atol=1e-9)
    np.testing.assert_allclose(mesh.point_data["rho"], rho, rtol=1e-3)
    first = (((y @ hessian) ** 2).sum(axis=1) - np.trace(hessian)) / 4
    np.testing.assert_allclose(mesh.point_data["mu_1"], first, atol=1e-3)
    np.testing.assert_allclose(mesh.point_data["rho_mu_1"], rho * first, atol=1e-4)

    corners, volumes = mesh.cells[0].data, volumes_of(mesh, dimension)
    assert volumes.min() > 0
    assert len(corners) <= 1.2 * SUBCELLS
    assert len(np.unique(mesh.points.round(9), axis=0)) == len(mesh.points) == len(np.unique(corners))
    # What a viewer integrates: the cells neither overlap nor leave gaps, and hold the mass.
    assert volumes @ mesh.point_data["rho"][corners].mean(axis=1) == pytest.approx(1, abs=3e-3)
    middles = np.exp(-((y[corners].mean(axis=1) @ hessian) * y[corners].mean(axis=1)).sum(axis=1) / 2)
    assert abs(np.exp(-levels)[corners].mean(axis=1) - middles).max() < (0.005 if dimension < 3 else 0.05)


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_each_format_round_trips(suffix, dimension, tmp_path, capfd):
    solution, path = solve(gaussian(dimension), 1, degree=4, adapt=dimension < 3), tmp_path / f"a{suffix}"
    export(solution, path, Density(solution, 0.1, 1))
    assert (list(tmp_path.iterdir()), tuple(capfd.readouterr())) == ([path], ("", ""))
    mesh, density = meshio.read(path), Density(solution, 0.1, 1)
    points, fields = mesh.points[::50, :dimension], {key: each[::50] for key, each in mesh.point_data.items()}
    assert volumes_of(mesh, dimension).min() > 0
    np.testing.assert_allclose(fields["mu_1"], solution.mu(1)(points), atol=1e-10)
    np.testing.assert_allclose(fields["pi_1"], density(points), rtol=1e-9)
    assert (set(fields["eta"]), set(fields["truncation_error"])) == ({0.1}, {density.truncation_error})


def test_steep_walls_show_no_wild_value(tmp_path):
    """The corners of the boundary cells lie hundreds above the cut. μ_1 = β|∇F|²/4 − ΔF/2 + const."""
    problem = Problem(["x", "y"], "exp(x**2) + (y - x**2)**4 + y**2", beta=2)
    solution = solve(problem, 2)
    export(solution, tmp_path / "a.vtu")
    mesh = meshio.read(tmp_path / "a.vtu")
    points = mesh.points[:, :2]
    exact = (problem.mean_gradient(points) ** 2).sum(axis=1) / 2
    exact -= np.trace(problem.mean_hessian(points), axis1=1, axis2=2) / 2
    assert mesh.point_data["level"].max() < 30 < solution.approximation.main.measure.levels.max() / 2
    assert np.ptp(mesh.point_data["mu_1"] - exact) < 0.01 * np.ptp(exact)
    assert np.isfinite(mesh.point_data["mu_2"]).all()


def test_order_zero_and_bad_arguments(tmp_path):
    solution = pf.solve(gaussian(1), 0)
    for name, eta, field in [("a.png", None, "path"), ("no/a.vtu", None, "path"), ("a.vtu", -1, "eta")]:
        with pytest.raises(InputError) as refusal:
            solution.export(tmp_path / name, eta)
        assert refusal.value.field == field
    assert not list(tmp_path.iterdir())
    solution.export(tmp_path / "A.VTU", 0.1)
    fields = meshio.read(tmp_path / "A.VTU").point_data
    np.testing.assert_array_equal(fields["pi_0"], fields["rho"])
