"""Manufactured solutions with values on the boundary, by `mesh_study`, and the gate on their orders."""

import meshio
import numpy as np
import pytest
import skfem
import sympy

import poisson_fem as pf
from poisson_fem.fem.elements.space import Space
from poisson_fem.solvers.poisson.boundary import Parts
from tests.cli.running import run
from tests.regression.cell_types import DIMENSIONS, box_mesh
from tests.solvers.poisson.domains import FREE, box, interval_file

# The degree, and the finest relative error in L²(ρ) as measured.
EXPECTED = {
    "lines": (3, 7.15e-6),
    "triangles": (2, 3.65e-4),
    "parallelograms": (2, 3.77e-4),
    "quadrilaterals": (2, 3.24e-4),
    "tetrahedra": (2, 1.41e-4),
    "hexahedra": (1, 1.32e-2),
}


def manufactured(dimension):
    """u has no slope across x = 0 and x = 1, so of the unit box x = 1 may reflect."""
    x, y, z = names = sympy.symbols("x y z")
    absent = dict.fromkeys(names[dimension:], 0)
    loss, u = (
        each.subs(absent) for each in (x * y - x**2 + z, sympy.cos(sympy.pi * x) * sympy.exp(y / 2 - z / 3))
    )
    right_side = sum(u.diff(each, 2) / 2 - loss.diff(each) * u.diff(each) for each in names)
    return pf.Problem(list("xyz"[:dimension]), str(loss), beta=2), str(right_side), str(u)


def tagged(kind):
    """Shuffled and turned, with the nodes of all sides but x = 1 as a named set for each."""
    dimension = DIMENSIONS[kind]
    mesh = box_mesh(kind, 2, np.eye(dimension))
    sides = [(axis, end) for axis in range(dimension) for end in (0, 1) if (axis, end) != (0, 1)]
    sets = {f"side {a}{end}": np.flatnonzero(abs(mesh.points[:, a] - end) < 1e-9) for a, end in sides}
    return meshio.Mesh(mesh.points, mesh.cells, point_sets=sets)


def check_orders(kind, meshes):
    (problem, right_side, exact), mesh = manufactured(DIMENSIONS[kind]), tagged(kind)
    degree, finest = EXPECTED[kind]
    boundary = dict.fromkeys(mesh.point_sets, exact)
    study = pf.mesh_study(
        problem,
        degree=degree,
        mesh=mesh,
        right_side=right_side,
        boundary=boundary,
        exact=exact,
        meshes=meshes,
    )
    assert [study.rates[norm][1] for norm in ("L2", "H1")] == pytest.approx([degree + 1, degree], abs=0.1)
    assert study.by_size.errors["L2"][-1, 1] == pytest.approx(finest, rel=0.05)
    assert study.missed_orders == []


@pytest.mark.parametrize("kind", [kind for kind in DIMENSIONS if kind != "tetrahedra"])
def test_each_type_of_cell_shows_its_orders(kind):
    """Tetrahedra take longer to show theirs, in tests/long."""
    check_orders(kind, 4)


def test_the_terms_on_the_users_own_meshes_and_a_right_side_on_all_of_space():
    quartic = pf.Problem(["x"], "x**4/4", beta=1)
    meshes = [skfem.MeshLine(np.linspace(-4, 4, count)) for count in (30, 45, 71)]
    assert pf.mesh_study(quartic, 2, 2, meshes=meshes).rates["L2"][1:] == pytest.approx([3, 3], abs=0.1)
    study = pf.mesh_study(quartic, degree=2, right_side="-sin(x) - x**3*cos(x)", exact="sin(x)")
    assert study.rates["L2"][1] == pytest.approx(3, abs=0.1) and not study.missed_orders


def test_a_singular_solution_misses_its_orders_and_is_not_doubted():
    exact = "sqrt((sqrt(x**2 + y**2) + x)/2)"
    parts = {"half": lambda x: (x[1] == 0) & (x[0] < 0), "far": lambda x: x[1] > 0}
    mesh, boundary = box(skfem.MeshTri, (-1, 0), (1, 1), 2, **parts), {"half": 0, "far": exact}
    study = pf.mesh_study(
        FREE[2], degree=2, mesh=mesh, right_side=0, boundary=boundary, exact=exact, meshes=3, tol=0.01
    )
    assert study.rates["H1"][1] == pytest.approx(0.5, abs=0.05)
    assert not study.doubted and len(study.missed_orders) == 3


@pytest.fixture
def gate(tmp_path):
    (tmp_path / "free.toml").write_text('parameters = ["x"]\nloss = "0"\nbeta = 1\n')
    command = ["mesh-study", tmp_path / "free.toml", "--right-side", "-cos(x)", "--boundary", "right=cos(1)"]
    for count in (2, 4, 8):
        (tmp_path / f"{count}.msh").write_text(interval_file(count))
        command += ["--mesh", tmp_path / f"{count}.msh"]
    return lambda *flags: run(*command, "--json", *flags)


def test_the_gate_fails_on_a_wrong_answer_and_on_an_unresolved_order(gate):
    assert gate("--exact", "cos(x)", "--require-order").document["passed"]
    assert gate("--exact", "cos(x) + x/100").code == 0
    wrong = gate("--exact", "cos(x) + x/100", "--require-order")
    assert wrong.code == 1 and "The order of u in L2 is 0.00 against 4." in wrong.document["missed_orders"]
    unresolved = gate("--exact", "cos(x)", "--degree", "7", "--require-order")
    assert unresolved.code == 1 and "unresolved" in unresolved.document["missed_orders"][0]


def test_the_gate_fails_on_a_fault_in_the_solver(gate, monkeypatch):
    """The boundary's value is off by the cube of a cell's size, which costs one order of four."""
    held = Parts.held

    def shifted(parts: Parts, space: Space, levels):
        unknowns, values = held(parts, space, levels)
        return unknowns, values + (space.degree == 3) * space.cells.determinants.max() ** 3

    monkeypatch.setattr(Parts, "held", shifted)
    ran = gate("--exact", "cos(x)", "--require-order")
    assert ran.code == 1 and "The order of u in L2 is 3.00 against 4." in ran.document["missed_orders"]
