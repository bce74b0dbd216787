"""Imported meshes tile the same domain, in an orientation on which neighbours agree, or are refused."""

import itertools
import runpy
import subprocess
import sys
from pathlib import Path

import meshio
import numpy as np
import pytest
import skfem
from hypothesis import given, settings
from hypothesis import strategies as st

from poisson_fem.errors import MeshError
from poisson_fem.fem.mesh import files as mesh_files
from poisson_fem.fem.mesh.files import read_mesh
from poisson_fem.fem.mesh.splitting import split_into_simplices

MESHES = Path(__file__).parents[2] / "meshes"
VTK_CUBE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]])
SEEDS = st.integers(0, 2**32 - 1)


def measure(mesh):
    return skfem.Basis(mesh, mesh.elem(), intorder=1).dx.sum()


def boundary_measure(mesh):
    """A crack or a hanging node would add to it."""
    facets = mesh.p[:, mesh.facets[:, mesh.boundary_facets()]]
    edges = (facets[:, 1:] - facets[:, :1]).T
    return np.sqrt(np.linalg.det(edges @ edges.swapaxes(1, 2))).sum() / (mesh.dim() - 1)


def assert_canonical(mesh):
    """Each edge and face has its vertices in one order, whichever cell lists it."""
    if len(mesh.t) == mesh.dim() + 1:
        assert (np.diff(mesh.t, axis=0) > 0).all()
        return
    corners = mesh.elem.refdom.p
    cells = mesh.t[np.lexsort(corners)].T.reshape(-1, *[2] * mesh.dim())
    orders = {}
    for index in itertools.product([0, 1, slice(None)], repeat=mesh.dim()):
        for vertices in cells[:, *index].reshape(len(cells), -1).tolist():
            assert orders.setdefault(frozenset(vertices), vertices) == vertices
    centres = mesh.p[:, mesh.t].mean(axis=1)
    mapped = mesh.mapping().F(np.full((mesh.dim(), 1), 0.5))[:, :, 0]
    np.testing.assert_allclose(mapped, centres, atol=1e-9 * np.abs(mesh.p).max())


def grid(dimension, count=3, random=None):
    """The unit box's points and cells in VTK's order; with `random`, renumbered, and each cell turned."""
    shape, corners = (count + 1,) * dimension, VTK_CUBE[: 2**dimension, :dimension]
    points, cells = np.array(list(np.ndindex(shape))) / count, []
    for origin in np.ndindex((count,) * dimension):
        turned = random.permutation(corners, axis=1) ^ random.integers(0, 2, dimension) if random else corners
        cells.append(np.ravel_multi_index((origin + turned).T, shape))
    order = random.permutation(len(points)) if random else np.arange(len(points))
    return points[order], order.argsort()[cells]


def from_arrays(points, dimension=2, **cells):
    return read_mesh(meshio.Mesh(np.array(points, dtype=float), cells), dimension)


BOXES = {2: "quad", 3: "hexahedron"}


@settings(max_examples=25)
@given(SEEDS, st.sampled_from([2, 3]), st.sampled_from([1.0, 1e-6]))
def test_affine_boxes_stay_and_agree_however_turned_and_stretched(seed, dimension, thin):
    random = np.random.default_rng(seed)
    points, cells = grid(dimension, random=random)
    rotation = np.linalg.qr(random.normal(size=(dimension, dimension)))[0]
    shear = np.eye(dimension) + np.triu(random.normal(size=(dimension, dimension)), 1)
    points = (points**2 @ shear * [1, thin, 1][:dimension]) @ rotation + 50
    mesh = from_arrays(points, dimension, **{BOXES[dimension]: cells})
    assert type(mesh) is {2: skfem.MeshQuad1, 3: skfem.MeshHex1}[dimension]
    assert measure(mesh) == pytest.approx(thin, rel=1e-6)
    assert_canonical(mesh)
    assert_canonical(read_mesh(mesh, dimension))
    assert measure(split_into_simplices(mesh)) == pytest.approx(thin, rel=1e-6)


@settings(max_examples=25)
@given(SEEDS, st.sampled_from([2, 3]), st.sampled_from([1e-6, 0.1]))
def test_warped_boxes_are_split_conformingly(seed, dimension, size):
    random = np.random.default_rng(seed)
    points, cells = grid(dimension, random=random)
    points += size * random.uniform(-1, 1, points.shape) * (points % 1 > 0)
    mesh = from_arrays(points, dimension, **{BOXES[dimension]: cells})
    assert len(mesh.t) == dimension + 1
    assert (measure(mesh), boundary_measure(mesh)) == pytest.approx((1, 2 * dimension))
    assert_canonical(mesh)


@pytest.mark.parametrize("turn", range(4))
def test_a_dart_is_cut_along_its_inner_diagonal(turn):
    points, cell = np.array([[0, 0], [4, 1], [0, 2], [3, 1]]), np.roll(np.arange(4), turn)
    assert measure(from_arrays(points, quad=[cell])) == pytest.approx(1)
    prism = np.block([[points[cell], np.zeros((4, 1))], [points[cell], np.ones((4, 1))]])
    assert measure(from_arrays(prism, 3, hexahedron=[np.arange(8)])) == pytest.approx(1)


def test_crosswise_and_collapsed_quadrilaterals():
    points, cells = grid(2)
    assert measure(from_arrays(points, quad=cells[:, [0, 1, 3, 2]])) == pytest.approx(1)
    assert measure(
        from_arrays([[0, 0], [1, 0], [1, 1], [0, 1]], quad=[[0, 1, 2, 2], [0, 0, 2, 3]])
    ) == pytest.approx(1)


@settings(max_examples=10)
@given(SEEDS)
def test_hexahedra_wedges_and_pyramids_together(seed):
    points, cells = grid(3, 2)
    faces = [[0, 1, 2, 3], [4, 5, 6, 7], [0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7]]
    points = np.vstack([points, points[cells[7]].mean(axis=0)])
    blocks = {
        "hexahedron": cells[2:7],
        "wedge": cells[:2, [[0, 1, 2, 4, 5, 6], [0, 2, 3, 4, 6, 7]]].reshape(-1, 6),
        "pyramid": np.column_stack([cells[7][faces], np.full(6, 27)]),
    }
    order = np.random.default_rng(seed).permutation(28)
    mesh = from_arrays(points[order], 3, **{kind: order.argsort()[block] for kind, block in blocks.items()})
    assert (measure(mesh), boundary_measure(mesh)) == pytest.approx((1, 6))


@pytest.mark.parametrize(
    ("mesh", "volume"),
    [
        (skfem.MeshTri2().refined(2), 1),
        (skfem.MeshTri.init_lshaped().refined(4).oriented(), 3),
        (skfem.MeshQuad2().refined(1), 1),
        (skfem.MeshTet2(), 1),
        (skfem.MeshHex2(), 1),
        (skfem.MeshTri() * skfem.MeshLine(), 1),
    ],
)
def test_scikit_fem_meshes(mesh, volume):
    clean = read_mesh(mesh, mesh.dim())
    assert clean.p.shape[1] == mesh.nvertices
    assert measure(clean) == pytest.approx(volume)
    assert_canonical(clean)


def test_lines_run_left_to_right():
    mesh = from_arrays(
        [[3, 0, 0], [0, 0, 0], [9, 9, 9], [1, 0, 0], [2, 0, 0]], 1, line3=[[0, 3, 4]], line=[[3, 1]]
    )
    assert sorted(mesh.p[0, mesh.t].T.tolist()) == [[0, 1], [1, 3]]


@pytest.mark.parametrize("dimension", [2, 3])
def test_coincident_nodes_and_repeated_cells_are_merged(dimension):
    points, cells = grid(dimension)
    loose = points[cells].reshape(-1, dimension)
    loose += np.random.default_rng(0).uniform(-1e-13, 1e-13, loose.shape)
    numbers = np.arange(len(loose)).reshape(cells.shape)
    mesh = from_arrays(loose, dimension, **{BOXES[dimension]: np.vstack([numbers, numbers[:2]])})
    assert (mesh.nvertices, mesh.nelements) == (len(points), len(cells))
    assert_canonical(mesh)


WRITERS = {
    "gmsh22": lambda path, mesh, binary: meshio.gmsh.write(path, mesh, "2.2", binary),
    "gmsh41": lambda path, mesh, binary: meshio.gmsh.write(path, mesh, "4.1", binary),
    "vtk42": lambda path, mesh, binary: meshio.vtk.write(path, mesh, "4.2", binary=binary),
    "vtk51": lambda path, mesh, binary: meshio.vtk.write(path, mesh, "5.1", binary=binary),
    "vtu": lambda path, mesh, binary: meshio.vtu.write(path, mesh, binary=binary),
}


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("form", WRITERS)
def test_each_format_whole_and_cut_short(tmp_path, capsys, form, binary):
    points, cells = grid(2, 2)
    points = np.vstack([np.pad(points, ((0, 0), (0, 1)), constant_values=7), [5, 5, 5]])
    path = tmp_path / "mesh"
    WRITERS[form](str(path), meshio.Mesh(points, {"quad": cells}, point_data={"u": points[:, 0]}), binary)
    capsys.readouterr()
    whole, content, refused = read_mesh(path, 2), path.read_bytes(), 0
    assert (whole.p.shape, measure(whole)) == ((2, 9), pytest.approx(1))
    for length in range(0, len(content), 13):
        path.write_bytes(content[:length])
        try:
            np.testing.assert_array_equal((mesh := read_mesh(path, 2)).p[:, mesh.t], whole.p[:, whole.t])
        except MeshError:
            refused += 1
    assert refused > 20
    assert capsys.readouterr() == ("", "")


def test_reading_leaves_stderr_to_other_threads(tmp_path, monkeypatch):
    points, cells = grid(2, 2)
    meshio.vtu.write(tmp_path / "mesh", meshio.Mesh(np.pad(points, ((0, 0), (0, 1))), {"quad": cells}))
    streams, read = [], meshio.vtu.read
    monkeypatch.setattr(meshio.vtu, "read", lambda path: streams.append(sys.stderr) or read(path))
    read_mesh(tmp_path / "mesh", 2)
    assert streams == [sys.stderr]


def test_a_gmsh_file_with_only_some_entities_in_groups(tmp_path):
    (tmp_path / "mesh.msh").write_text(
        "$MeshFormat\n4.1 0 8\n$EndMeshFormat\n"
        "$Entities\n0 1 1 0\n1 0 0 0 1 0 0 0 0\n1 0 0 0 1 1 0 1 5 0\n$EndEntities\n"
        "$Nodes\n1 3 4 9\n2 1 0 3\n4\n9\n6\n0 0 0\n1 0 0\n0 1 0\n$EndNodes\n"
        "$Elements\n2 2 1 2\n1 1 1 1\n1 4 9\n2 1 2 1\n2 4 9 6\n$EndElements\n",
        newline="\r\n",
    )
    assert measure(read_mesh(tmp_path / "mesh.msh", 2)) == pytest.approx(0.5)


def test_cells_that_meshio_would_leave_out_are_refused(tmp_path):
    path = tmp_path / "mesh.vtu"
    meshio.vtu.write(path, meshio.Mesh(VTK_CUBE[:4], {"triangle": [[0, 1, 2], [0, 2, 3]]}), binary=False)
    path.write_text(path.read_text().replace("\n5\n5\n", "\n5\n6\n"))  # one becomes a triangle strip
    with pytest.raises(MeshError, match="only 1 of its 2 cells"):
        read_mesh(path, 2)


SQUARE = [[0, 0], [2, 0], [2, 2], [0, 2]]
FAN = [[0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4]]
SPIRAL = [[0, 0]] + [[(1 + k / 9) * np.cos(k), (1 + k / 9) * np.sin(k)] for k in range(9)]


@pytest.mark.parametrize(
    ("points", "cells", "words"),
    [
        ([*SQUARE, [1, 0]], {"triangle": FAN}, r"degenerate: a cell near \(1, 0\) has no area"),
        ([*SQUARE, [0, 0]], {"triangle": FAN}, "degenerate"),
        ([[0, 0], [1, 1], [2, 2]], {"triangle": [[0, 1, 2]]}, "degenerate"),
        ([*SQUARE, [3, 1]], {"triangle": FAN}, "overlap"),
        (SPIRAL, {"triangle": [[0, k, k + 1] for k in range(1, 9)]}, "overlap"),
        ([*SQUARE, [1, 1]], {"triangle": [[0, 1, 2], [2, 3, 4], [3, 0, 4]]}, "hanging node"),
        (
            [*SQUARE, [3, 0], [3, 1], [2, 1], [3, 2]],
            {"quad": [[0, 1, 2, 3], [1, 4, 5, 6], [6, 5, 7, 2]]},
            "hanging node",
        ),
        ([*SQUARE, *np.add(SQUARE, 5)], {"quad": [[0, 1, 2, 3], [4, 5, 6, 7]]}, "disconnected: it has 2"),
        ([*SQUARE, [1, 1]], {"triangle": FAN[::2]}, "disconnected: it has 2"),
        ([*SQUARE, [1, np.nan]], {"triangle": FAN}, "not finite"),
        (SQUARE, {"triangle": FAN}, "does not exist"),
        (SQUARE, {"vertex": [[0]]}, "no cells"),
        (SQUARE, {"line": [[0, 1]]}, "dimension 1.*physical group"),
        (VTK_CUBE, {"hexahedron": [range(8)]}, "dimension 3"),
        (VTK_CUBE, {"triangle": [[0, 1, 6]]}, "plane z = 0"),
        ([*SQUARE, [-1, 1]], {"polygon": [range(5)]}, "type polygon"),
    ],
)
def test_faults_are_named(points, cells, words):
    with pytest.raises(MeshError, match=words) as refusal:
        from_arrays(points, **cells)
    assert refusal.value.field == "mesh"


def test_faults_in_one_and_three_dimensions():
    with pytest.raises(MeshError, match="overlap"):
        from_arrays([[0], [2], [1], [3]], 1, line=[[0, 1], [1, 2], [2, 3]])
    with pytest.raises(MeshError, match="disconnected: it has 2"):
        from_arrays([[0], [1], [2], [3]], 1, line=[[0, 1], [2, 3]])
    cubes = skfem.MeshTet().refined(3)
    with pytest.raises(MeshError, match="hanging node"):
        read_mesh(cubes + skfem.MeshTet().translated((1, 0, 0)), 3)


def test_other_sources_and_sizes(tmp_path, monkeypatch):
    with pytest.raises(MeshError, match="Check the path"):
        read_mesh(tmp_path / "absent.msh", 2)
    with pytest.raises(MeshError, match="not a Gmsh, VTK, VTU, XDMF"):
        read_mesh(MESHES / "make_meshes.py", 2)
    with pytest.raises(MeshError, match="must be a file's path"):
        read_mesh(3, 2)
    with pytest.raises(MeshError, match="periodic"):
        read_mesh(skfem.MeshLine1DG.init_tensor(np.arange(4.0), periodic=[0]), 1)
    monkeypatch.setattr(mesh_files, "MAX_CELLS", 7)
    with pytest.raises(MeshError, match="limits are 7"):
        read_mesh(skfem.MeshTri().refined(), 2)


def test_a_mesh_in_memory_does_not_import_meshio():
    code = "import sys, skfem, poisson_fem.fem.mesh.files as m; "
    code += "m.read_mesh(skfem.MeshQuad(), 2); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "skfem" in modules.split() and "meshio" not in modules.split()


def test_real_files_keep_their_measure(shared):
    paths = sorted([*shared.glob("meshes/*.msh"), *shared.glob("meshes/*.vtk")])
    assert paths
    for path in paths:
        source = meshio.read(path)
        dimension, expected = max(block.dim for block in source.cells), 0.0
        for block in (block for block in source.cells if block.dim == dimension):
            corners = source.points[block.data[:, : 3 if block.type.startswith("tri") else 4]]
            if dimension == 2:  # the shoelace formula
                expected += (
                    np.abs(np.cross(corners, np.roll(corners, 1, axis=1))[..., 2].sum(axis=1)).sum() / 2
                )
            else:
                expected += np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1])).sum() / 6
        mesh = read_mesh(path, dimension)
        assert measure(mesh) == pytest.approx(expected), path.name
        assert_canonical(mesh)


def test_our_meshes_are_what_their_script_writes(tmp_path):
    runpy.run_path(str(MESHES / "make_meshes.py"))["main"](tmp_path)
    written = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert written == {path.name: path.read_text() for path in MESHES.glob("*.msh")}


def test_our_meshes_cover_their_domains():
    assert measure(read_mesh(MESHES / "interval.msh", 1)) == pytest.approx(8)
    square = read_mesh(MESHES / "graded_square.msh", 2)
    assert (type(square), measure(square)) == (skfem.MeshQuad1, pytest.approx(64))
    assert measure(read_mesh(MESHES / "disc.msh", 2)) == pytest.approx(12 * 16 * np.sin(np.pi / 12))
    ball = read_mesh(MESHES / "ball.msh", 3)
    np.testing.assert_allclose(np.linalg.norm(ball.p[:, ball.boundary_nodes()], axis=0), 4)
    valley = read_mesh(MESHES / "curved_valley.msh", 2)
    ends = valley.p[:, valley.facets[:, valley.boundary_facets()], None]
    x, y = ends[:, 0] + np.linspace(0, 1, 11) * (ends[:, 1] - ends[:, 0])
    assert (x**2 / 2 + (y - x**2 / 2) ** 2 / 2).min() >= 18
