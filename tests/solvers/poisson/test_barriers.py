"""Exit times and committors, against quadrature on a line and NGSolve in the plane."""

import json
from pathlib import Path

import numpy as np
import pytest
import skfem

import poisson_fem as pf
from tests.solvers.poisson.domains import committor, exit_time, interval

ROOT = Path(__file__).parents[3]
WELLS = "(x**2 - 1)**2 + 0.05*x"


def wells(beta):
    return lambda x: beta * ((x**2 - 1) ** 2 + 0.05 * x)


def potential_of(problem):
    return lambda x: problem.beta * problem.mean_loss(x.reshape(-1, 1)).reshape(x.shape)


def assert_right(u, points, exact):
    """Within its bars, and to tol relative to each value but those next to the boundary's zero."""
    errors = abs(u(points) - exact)
    assert (errors <= u.error(points) + 1e-13 * exact).all()
    assert not u(points[exact == 0]).any()
    assert u.error_estimate <= u.tol and errors.max() <= u.error_estimate * exact.max()
    least = np.quantile(exact, 0.01) * (2 if points.ndim == 1 else 100)  # 2 for the points' own spacing
    assert (errors <= u.tol * np.maximum(exact, least)).all()


@pytest.mark.parametrize(
    ("beta", "end"), [(1, 1), (20, 0), (40, 1), (100, 0), (100, 1), (100, 1.5), (400, 1)]
)
def test_on_a_line(beta, end):
    start = -1.4 if beta > 100 else -1.75
    problem, mesh, x = (
        pf.Problem(["x"], WELLS, beta=beta),
        interval(start, end),
        np.linspace(start, end, 1001),
    )
    time = pf.solve_poisson(problem, "-1", mesh=mesh, boundary={"right": 0})
    assert_right(time, x, beta * exit_time(wells(beta), x))
    q = pf.solve_poisson(problem, 0, mesh=mesh, boundary={"left": 0, "right": 1})
    assert_right(q, x, committor(wells(beta), x))


@pytest.mark.parametrize(("degree", "tol"), [(2, 1e-2), (6, 1e-3), (9, 1e-9)])
def test_up_a_wall_where_u_is_smooth_and_the_weight_is_not(degree, tol):
    problem, x = pf.Problem(["x"], "x**2/2", beta=1), np.linspace(-15, 1, 1601)
    u = pf.solve_poisson(problem, -1, mesh=interval(-40, 1), boundary={"right": 0}, degree=degree, tol=tol)
    assert_right(u, x[400:], exit_time(lambda y: y**2 / 2, x)[400:])


def test_a_high_well_whose_mass_a_low_degree_gets_wrong():
    """Its error shifts u in all of its basin by one factor, and shows in no cell's shape."""
    problem = pf.Problem(["x"], "2.55*cos(1.91*x) - sin(1.91*x) - 1.25*x + 0.15*x**2", beta=28)
    u = pf.solve_poisson(problem, -1, mesh=interval(-3, 2, 1), boundary={"right": 0}, degree=3, tol=1e-7)
    x = np.linspace(-3, 2, 2001)
    exact = 28 * exit_time(potential_of(problem), x)
    assert u(x[:1900]) == pytest.approx(exact[:1900], rel=1e-7)


def test_a_plateau_that_both_degrees_miss_alike():
    problem = pf.Problem(["x"], "1.16*cos(2.81*x) + 1.28*sin(4.78*x) - 0.65*x + x**2/8", beta=5.94)
    q = pf.solve_poisson(
        problem, 0, mesh=interval(-3, 2, 3), boundary={"left": 0, "right": 1}, degree=3, tol=1e-4
    )
    x = np.linspace(-3, 2, 2001)
    assert_right(q, x, committor(potential_of(problem), x))


def test_wells_between_the_parts_and_within_each_other():
    problem = pf.Problem(["x"], "-40*cos(x) - 20*cos(3*x) + 3*x", beta=1)
    mesh, x = interval(-7, 13, 3), np.linspace(-7, 13, 2001)

    def potential(x):
        return -40 * np.cos(x) - 20 * np.cos(3 * x) + 3 * x

    assert_right(pf.solve_poisson(problem, -1, mesh=mesh, boundary={"right": 0}), x, exit_time(potential, x))
    q = pf.solve_poisson(problem, 0, mesh=mesh, boundary={"left": 0, "right": 1})
    assert_right(q, x, committor(potential, x))


def test_a_part_inside_the_mesh_parts_two_wells_of_very_different_depth():
    problem = pf.Problem(["x"], "(x**2 - 1)**2 + 0.6*x", beta=60)
    mesh = skfem.MeshLine(np.linspace(-1.5, 1.5, 5)).with_boundaries({"top": lambda x: x[0] == 0}, False)
    u, x = pf.solve_poisson(problem, -1, mesh=mesh, boundary={"top": 0}), np.linspace(-1.5, 0, 501)
    for side in (1, -1):
        exact = 60 * exit_time(lambda y, side=side: 60 * ((y**2 - 1) ** 2 + 0.6 * side * y), x)
        assert u(side * x[:400]) == pytest.approx(exact[:400], rel=1e-6)


def test_points_up_a_wall_get_a_further_solve_or_a_refusal():
    problem, x = pf.Problem(["x"], "x**2/2", beta=1), np.linspace(-30, 1, 3001)
    u = pf.solve_poisson(problem, -1, mesh=interval(-40, 1), boundary={"right": 0})
    assert np.isnan(u([-25.0], outside=np.nan))
    assert u(x[300::300]) == pytest.approx(exit_time(lambda y: y**2 / 2, x)[300::300], rel=1e-6, abs=1e-9)
    for point, cause in (-39, "The limit is 500"), (1.5, "outside the mesh"):
        with pytest.raises(pf.InputError, match=cause):
            u([point])


def test_a_narrow_well_between_the_samples_of_a_coarse_cell():
    """With reflection everywhere u = x − ρ(x), and ρ(x) = 0 only if both wells are found."""
    problem = pf.Problem(["x"], "(x**2 - 1)**2", beta=150)
    mesh = skfem.MeshLine(np.array([-9, -0.2, 0.98, 1.02, 1.5]))
    assert pf.solve_poisson(problem, "x", mesh=mesh, boundary={}).mean == pytest.approx(0, abs=1e-6)


def test_what_cannot_be_had_is_refused():
    with pytest.raises(pf.LimitError, match="barrier of over 500"):
        pf.solve_poisson(pf.Problem(["x"], WELLS, beta=900), -1, mesh=interval(-2, 1), boundary={"right": 0})
    # u = x, whose right side has the mean zero in the well. Its rounding errors are magnified by e^60.
    with pytest.raises(pf.AccuracyError, match="cancels in a well"):
        ends = {"left": "x", "right": "x"}
        pf.solve_poisson(pf.Problem(["x"], "x**2/2", beta=120), "-x", mesh=interval(-1, 1), boundary=ends)


def test_the_muller_brown_committor_is_ngsolves():
    """tests/reference/committor/muller_brown.py made the values."""
    reference = json.loads((ROOT / "tests/reference/committor/muller_brown.json").read_text())
    problem, points = pf.Problem.from_file(ROOT / "examples/committor/muller_brown.toml"), reference["points"]
    domain = {"mesh": ROOT / "examples/committor/muller_brown.msh", "boundary": {"A": 0, "B": 1}}
    same, converged = reference["same_space"], reference["converged"]
    q = pf.solve_poisson(problem, 0, degree=same["degree"], adapt=False, **domain)
    assert q(points) == pytest.approx(same["values"], rel=0, abs=1e-7)
    assert q.gradient(points) == pytest.approx(np.array(same["gradients"]), rel=0, abs=1e-6)
    q = pf.solve_poisson(problem, 0, **domain)
    assert (abs(q(points) - converged["values"]) <= q.error(points)).all() and q.error(points).max() < 1e-4
    assert (abs(q.gradient(points) - converged["gradients"]) <= q.gradient_error(points)).all()
