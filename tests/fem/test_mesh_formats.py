"""Files as their programs write them give the whole domain and its named parts, or the real cause.

Those in meshes/ were written by Gmsh and by VTK. They are the unit square or cube, or the square of side 16.
"""

import gzip
import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import meshio
import numpy as np
import pytest
import skfem

from poisson_fem.errors import MeshError
from poisson_fem.fem.mesh.files import read_mesh
from poisson_fem.fem.mesh.formats import read_file
from poisson_fem.fem.mesh.groups import groups_of
from poisson_fem.fem.mesh.readers import common

MESHES = Path(__file__).parent / "meshes"
POINTS = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], float)
TRIANGLES = [[0, 1, 2], [0, 2, 3]]
LEFT = [[0, 0], [0, 1]]  # the side x = 0, by its least and greatest corner


def measure(path, dimension=2):
    mesh = read_mesh(path, dimension)
    return pytest.approx(skfem.Basis(mesh, mesh.elem(), intorder=1).dx.sum())


def extent(path, name):
    source = read_file(path)
    group = groups_of(source)[name]
    assert {dimension for dimension, _ in group} <= {-1, 1}
    points = source.points[np.concatenate([nodes.ravel() for _, nodes in group]), :2]
    return [points.min(axis=0).tolist(), points.max(axis=0).tolist()]


@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("parametric22_binary.msh", "left"),
        ("parametric40.msh", "left"),
        ("parametric41_binary.msh", "left"),
        ("second_order.inp", "left"),
        ("groups.med.gz", "left"),
        ("second_order.mesh", "4"),
        ("groups.vtk", "11"),
    ],
)
def test_gmshs_formats_keep_the_named_side(tmp_path, capfd, name, left):
    content = (MESHES / name).read_bytes()
    (path := tmp_path / "upload").write_bytes(gzip.decompress(content) if name.endswith("gz") else content)
    assert (measure(path), extent(path, left)) == (1, LEFT)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", sorted(path.name for path in MESHES.glob("square_*")))
def test_the_wide_squares(name):
    assert measure(MESHES / name) == 256


@pytest.mark.parametrize(
    "name", ["default.vtu", "strings_lz4.vtu", "strings_raw_big_endian.vtu", "strings.vtk"]
)
def test_what_vtk_writes(name):
    assert measure(MESHES / name) == 1


def test_wedges_of_fifteen_nodes():
    assert measure(MESHES / "wedge15.msh", 3) == 1


def test_a_vtu_file_in_pieces(tmp_path):
    pieces = []
    for cell in TRIANGLES:
        meshio.vtu.write(path := tmp_path / "a.vtu", meshio.Mesh(POINTS[cell], {"triangle": [[0, 1, 2]]}))
        head, rest = path.read_text().split("<UnstructuredGrid>")
        pieces.append(rest.split("</UnstructuredGrid>")[0])
    path.write_text(f"{head}<UnstructuredGrid>{''.join(pieces)}</UnstructuredGrid></VTKFile>")
    assert measure(path) == 1


def numbered():
    cells = [("line", np.array([[3, 0], [1, 2]])), ("triangle", np.array(TRIANGLES))]
    return meshio.Mesh(POINTS, cells, cell_data={"medit:ref": [np.array([7, 8]), np.array([1, 1])]})


@pytest.mark.parametrize("suffix", ["mesh", "meshb", "xdmf", "vtu", "med"])
def test_what_meshio_writes_whole_and_cut_short(tmp_path, suffix):
    mesh, path = numbered(), tmp_path / f"a.{suffix}"
    if suffix == "med":
        mesh.cell_data, mesh.cell_tags = (
            {"cell_tags": [-each for each in mesh.cell_data["medit:ref"]]},
            {-7: ["7"]},
        )
    meshio.write(path, mesh)
    assert (measure(path), extent(path, "7")) == (1, LEFT)
    content = path.read_bytes()
    for length in np.linspace(0, len(content) - 14, 12, dtype=int):
        path.write_bytes(content[:length])
        with pytest.raises(MeshError):
            read_mesh(path, 2)


FENICS = """<?xml version="1.0"?>
<!DOCTYPE Xdmf SYSTEM "Xdmf.dtd" []>
<Xdmf Version="3.0" xmlns:xi="https://www.w3.org/2001/XInclude"><Domain>
<Grid Name="mesh" GridType="Uniform">
<Topology TopologyType="Triangle"><DataItem Dimensions="2 3" DataType="Int">0 1 2 0 2 3</DataItem></Topology>
  <Geometry GeometryType="XY"><DataItem Dimensions="4 2" Format="HDF">{}:/points</DataItem></Geometry>
</Grid>
<Grid Name="facet_tags" GridType="Uniform">
  <xi:include xpointer="xpointer(/Xdmf/Domain/Grid/Geometry)"/>
  <Topology TopologyType="PolyLine"><DataItem Dimensions="1 2" NumberType="Int">3 0</DataItem></Topology>
  <Attribute Name="facet_tags" Center="Cell"><DataItem Dimensions="1 1">5</DataItem></Attribute>
</Grid>
</Domain></Xdmf>"""


@pytest.fixture
def folder(tmp_path):
    """An upload's folder, with valid arrays and nodes both in it and outside."""
    (own := tmp_path / "upload").mkdir()
    for place in (own, tmp_path):
        with h5py.File(place / "a.h5", "w") as file:
            file["points"] = POINTS[:, :2]
        (place / "nodes.inp").write_text("3, 1., 1.\n4, 0., 1.\n")
    return own


def test_xdmf_with_facet_tags_in_a_second_grid(folder):
    (path := folder / "a.xdmf").write_text(FENICS.format("a.h5"))
    assert (measure(path), extent(path, "5")) == (1, LEFT)


CAE = """*Heading
*Part, name=Plate
*Node
1, 0., 0.
** a comment among the nodes
2, 1., 0.,
*Node
*Include, input={}
*Element, type=dc2d3
10, 1, 2, 3
*Element, type=CPE3H,
 elset=Upper
20, 1, 3,
4
*Nset, nset=Left, generate
1, 4, 3
*Elset, elset=Left
20,
*End Part
*Assembly, name=Assembly
*Instance, name=Plate-1, part=Plate
*End Instance
*Node
1, 9., 9., 9.
*Nset, nset=Point
1,
*Nset, nset="Right side", instance=Plate-1
2,
*Nset, nset="RIGHT SIDE", instance=Plate-1
3,
*Surface, type=ELEMENT, name=Top
Plate-1.upper, S2
*End Assembly
"""


def test_abaqus_sets_and_surfaces(folder):
    (path := folder / "a.inp").write_text(CAE.format("nodes.inp"), newline="\r\n")
    assert measure(path) == 1
    assert extent(path, "Left") == LEFT
    assert extent(path, "Right side") == [[1, 0], [1, 1]]
    assert extent(path, "Top") == [[0, 1], [1, 1]]
    assert "Point" not in groups_of(read_file(path))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("*End Instance", "2., 0., 0.\n*End Instance", "shifted or turned"),
        ("*End Instance", "*End Instance\n*Instance, name=B, part=Plate", "several parts"),
        ("dc2d3", "SPRINGA", "type SPRINGA"),
        ("10, 1, 2, 3", "10, 1, 2", "do not list 3 nodes"),
        ("*End Part", "*Ngen\n1, 9", r"at \*NGEN"),
        ("nodes.inp", "a.inp", "includes itself"),
    ],
)
def test_what_an_abaqus_file_is_refused_for(folder, old, new, words):
    (folder / "a.inp").write_text(CAE.format("nodes.inp").replace(old, new))
    with pytest.raises(MeshError, match=words):
        read_mesh(folder / "a.inp", 2)


@pytest.mark.parametrize(("text", "name"), [(FENICS, "a.h5"), (CAE, "nodes.inp")], ids=["XDMF", "Abaqus"])
def test_no_file_outside_the_meshs_folder_is_read(folder, monkeypatch, text, name):
    (folder / name).unlink()
    monkeypatch.chdir(folder.parent)
    for outside in (name, f"../{name}", f"..\\{name}", folder.parent / name):
        (folder / "mesh").write_text(text.format(outside))
        with pytest.raises(MeshError, match="not in its own folder"):
            read_mesh(folder / "mesh", 2)


@pytest.mark.parametrize("way", ["link", "virtual", "external"])
def test_nor_is_one_that_hdf5_names(folder, way):
    meshio.write(path := folder / "a.med", meshio.Mesh(POINTS[:, :2], {"triangle": np.array(TRIANGLES)}))
    outside = str(folder.parent / "a.h5")
    with h5py.File(path, "a") as file:
        if way == "link":
            file["ENS_MAA/mesh/more"] = h5py.ExternalLink(outside, "points")
        elif way == "virtual":
            layout = h5py.VirtualLayout((4, 2), float)
            layout[:] = h5py.VirtualSource(outside, "points", (4, 2))
            file.create_virtual_dataset("more", layout)
        else:
            file.create_dataset("more", (8,), float, external=[(outside, 0, 64)])
    with pytest.raises(MeshError, match="other files"):
        read_mesh(path, 2)


@pytest.mark.parametrize("suffix", ["vtu", "xdmf", "med"])
def test_the_limit_holds_for_what_is_unpacked(tmp_path, monkeypatch, suffix):
    mesh = meshio.Mesh(np.zeros((10**4, 3)), {"triangle": np.array(TRIANGLES)})
    meshio.write(path := tmp_path / f"a.{suffix}", mesh)
    monkeypatch.setattr(common, "MAX_FILE_BYTES", 10**5)
    with pytest.raises(MeshError, match="content is past the limit"):
        read_mesh(path, 2)


def test_a_missing_package_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    monkeypatch.setitem(sys.modules, "lz4.block", None)
    for path, package in ((folder / "a.h5", "h5py"), (MESHES / "strings_lz4.vtu", "lz4")):
        with pytest.raises(MeshError, match=f"pip install {package}"):
            read_mesh(path, 2)


def test_threads_read_at_once_and_stderr_stays(capfd):
    def read(path):
        os.write(2, b".")
        print(".", end="", file=sys.stderr, flush=True)
        return read_mesh(path, 2).nelements

    paths = [
        MESHES / name for name in ("default.vtu", "groups.vtk", "second_order.inp", "parametric40.msh")
    ] * 5
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, paths)) == [4, 8, 8, 8] * 5
    read(paths[0])
    assert capfd.readouterr().err == "." * 42


def test_refining_a_large_mesh_logs_nothing(caplog):
    with caplog.at_level(logging.WARNING):
        mesh = read_mesh(skfem.MeshTri().refined(5), 2)
        skfem.MeshTri(np.asfortranarray(mesh.p), np.asfortranarray(mesh.t), sort_t=False)
        mesh.refined(np.arange(9))
    assert not caplog.records


def test_gmsh_entities_that_end_early_cost_only_the_names(tmp_path):
    lines = (MESHES / "square_parametric41.msh").read_text().splitlines()
    del lines[lines.index("$Entities") + 2 : lines.index("$EndEntities")]
    (path := tmp_path / "square.msh").write_text("\n".join([*lines, ""]))
    assert measure(path) == measure(MESHES / "square_parametric41.msh").expected
    assert groups_of(read_file(path)) == {}
