"""A saved solution loads as it was, or is refused."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poisson_fem.errors import InputError
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.files.storage import load, save
from poisson_fem.solvers.mesh.solve import solve
from tests.regression.cell_types import DIMENSIONS, centred_mesh

VERSION_1 = Path(__file__).with_name("version_1.pfem")


def assert_same(loaded, solution):
    points = np.random.default_rng(0).uniform(-1, 1, (20, solution.problem.dimension))

    def results(each):
        yield from (each.mu(k)(points) for k in range(each.order + 1))
        yield from (each.rho(points), each.coefficients("x**2"), each.integrals("x**2").errors, each.sizes)
        yield from (each.error_estimate, each.history, each.vector(each.order), each.tol, each.degree)

    assert loaded.problem.to_document() == solution.problem.to_document()
    for found, expected in zip(results(loaded), results(solution), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("problem", "order"),
    [
        (Problem(["x"], "(x**2 - 1)**2 + x/50", beta=40), 3),
        (Problem(["x"], "x**2/2", beta=1, scheme="heun"), 0),
        (
            Problem(
                ["x"], lambda x, z: np.log1p((x[0] - z["y y"]) ** 2) + x @ x, data={"y y": [1, 2]}, beta=4
            ),
            1,
        ),
        (
            Problem(
                ["x", "b"],
                log_likelihood="-softplus(z*x + b)",
                log_prior="-x**2 - b**2",
                data={"z": [0.1, -1, 2]},
                batch_size=2,
                replace=False,
            ),
            2,
        ),
    ],
)
def test_an_adaptive_solution_comes_back_identical(problem, order, tmp_path):
    solution, path = solve(problem, order), tmp_path / "no suffix"
    save(solution, path)
    assert list(tmp_path.iterdir()) == [path]
    assert_same(load(path), solution)
    save(load(str(path)), tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("kind", DIMENSIONS)
def test_every_cell_type_comes_back_identical(kind, tmp_path):
    names = ["x", "y", "w"][: DIMENSIONS[kind]]
    problem = Problem(names, " + ".join(f"{name}**2/2" for name in names), beta=2)
    solution = solve(problem, 2, mesh=centred_mesh(kind, 4, 12), degree=3, adapt=False)
    save(solution, tmp_path / "saved")
    assert_same(load(tmp_path / "saved"), solution)


def assert_is_the_stored_gaussian(solution):
    """f = x²/2 + zx with z = ±½, β = 2: Var = (1 + η/4)/(2 − η), and μ_1 = 3(2x² − 1)/8."""
    x = np.linspace(-2, 2, 9)
    assert (solution.problem.table.tolist(), solution.problem.batch_size) == ([[-0.5], [0.5]], 1)
    np.testing.assert_allclose(solution.coefficients("x**2"), [1 / 2, 3 / 8, 3 / 16], rtol=1e-7)
    np.testing.assert_allclose(solution.mu(1)(x), 3 * (2 * x**2 - 1) / 8, atol=1e-7)
    np.testing.assert_allclose(solution.rho(x), np.exp(-(x**2)) / np.sqrt(np.pi), rtol=1e-7)
    assert solution.spectral_gap == pytest.approx(1)
    assert solution.history[-1][1] == solution.error_estimate.max() <= solution.tol == 1e-6
    assert 0 < solution.coefficient_errors("x**2").max() < 1e-6


def test_version_1_opens_whole():
    assert_is_the_stored_gaussian(load(VERSION_1))
    assert np.load(VERSION_1, allow_pickle=False)["vertices"].shape[1] == 1


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def edited(folder, header=None, compression=zipfile.ZIP_STORED, source=VERSION_1, **arrays):
    """The stored file with valid checksums, and other content."""
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["header.json"] = json.dumps(json.loads(members["header.json"]) | (header or {}))
    members |= {f"{name}.npy": content for name, content in arrays.items()}
    with zipfile.ZipFile(folder / "edited", "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return folder / "edited"


def test_levels_on_another_quadrature_rule_are_taken_from_the_loss(tmp_path):
    count = len(np.load(VERSION_1)["corners"])
    path = edited(tmp_path, main_points=npy(np.full((1, 1), 0.5)), main_levels=npy(np.zeros((count, 1))))
    assert_is_the_stored_gaussian(load(path))


def test_a_newer_version_asks_for_an_upgrade(tmp_path):
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        load(edited(tmp_path, {"version": 99}))


@pytest.mark.parametrize(
    "edit",
    [
        {"header": {"format": "other"}},
        {"header": {"order": 1}},
        {"header": {"degrees": {"main": 10**6}}},
        {"header": {"tol": float("nan")}},
        {"header": {"problem": {"version": 1}}},
        {"compression": zipfile.ZIP_DEFLATED},
        {"vertices": npy(np.zeros((2, 1)))},
        {"vertices": npy(np.zeros((3, 1))).replace(b"(3, 1), }" + b" " * 12, b"(3000000000000, 1), }")},
        {"curvatures": npy(np.array([np.nan]))},
        {"curvatures": npy(np.array([{}]))},
    ],
    ids=lambda edit: next(iter(edit)),
)
def test_parts_that_do_not_fit_are_refused(edit, tmp_path):
    with pytest.raises(InputError, match="damaged"):
        load(edited(tmp_path, **edit))


def test_other_files_are_refused(tmp_path):
    np.savez(tmp_path / "arrays.npz", a=np.ones(3))
    (tmp_path / "text").write_text("parameters = ['x']")
    for name, cause in [
        ("arrays.npz", "not a saved"),
        ("text", "not a saved"),
        ("absent", "no such"),
        ("", "no such"),
    ]:
        with pytest.raises(InputError, match=cause) as refusal:
            load(tmp_path / name)
        assert refusal.value.field == "path"


@settings(max_examples=300)
@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7), st.booleans())
def test_a_flipped_bit_or_a_cut_never_gives_another_number(tmp_path_factory, place, bit, is_cut):
    content, path = bytearray(VERSION_1.read_bytes()), tmp_path_factory.getbasetemp() / "damaged"
    place = int(place * len(content))
    content[place] ^= 1 << bit
    path.write_bytes(content[:place] if is_cut else content)
    try:
        loaded = load(path)
    except InputError as refusal:
        assert "damaged" in str(refusal)
    else:
        assert not is_cut
        assert_same(loaded, load(VERSION_1))
