"""MED files, and XDMF files with their arrays. Both keep them in HDF5."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import meshio
import numpy as np
from meshio.med._med import med_to_meshio_type
from meshio.xdmf.main import XdmfReader

from poisson_fem.fem.mesh.groups import NUMBER_FIELDS
from poisson_fem.fem.mesh.readers.common import add_sets, beside, limit_size, optional, unreadable

_FULL_INTERLACE = 0
_ONE_MESH = "Save the one that you want in a file of its own"

med_to_meshio_type.update(TR7="triangle7", QU9="quad9", H27="hexahedron27", P18="wedge18")


@contextmanager
def _opened(path: Path, kind: str) -> Iterator[Any]:
    """An HDF5 file that draws on no other, as it could by a link, a virtual array or external storage."""
    h5py = optional("h5py", kind)
    with h5py.File(path, "r") as file:

        def is_elsewhere(_: str, item: Any) -> bool | None:
            is_array = isinstance(item, h5py.Dataset)
            return (
                isinstance(item, h5py.ExternalLink)
                or (is_array and (item.is_virtual or item.external))
                or None
            )

        if file.visititems_links(is_elsewhere) or file.visititems(is_elsewhere):
            raise unreadable("its HDF5 arrays lie in yet other files")
        yield file


def read_med(path: Path) -> Any:
    """meshio fails on families that are in no group, and on many fields, so it sees neither."""
    h5py, bare = optional("h5py", "MED"), io.BytesIO()
    with _opened(path, "MED") as file, h5py.File(bare, "w") as copy:
        if "ENS_MAA" not in file:
            raise unreadable("it is HDF5, but not MED", "If it belongs to an .xdmf file, give that")
        name, *others = file["ENS_MAA"]
        if others:
            raise unreadable(f"it holds {1 + len(others)} meshes", _ONE_MESH)
        sizes: list[int] = []
        file.visititems(
            lambda key, item: None if key.startswith("CHA") else sizes.append(getattr(item, "nbytes", 0))
        )
        limit_size(sum(sizes))
        copy.copy(file["ENS_MAA"], "ENS_MAA")
        copy.create_group(f"FAS/{name}")
        step = copy["ENS_MAA"][name]
        step = step if "NOE" in step else step[min(step)]
        families = step.pop("FAS", None) or file["FAS"][name]
        of_nodes, of_cells = (_groups(families.get(part, {})) for part in ("NOEUD", "ELEME"))
        if unknown := set(step["MAI"]) - set(med_to_meshio_type):
            raise unreadable(
                f"it has cells of type {min(unknown)[:20]}", "Convert them to triangles or tetrahedra"
            )
        parts = step["NOE"], *step["MAI"].values()
        numbers: list[Any] = [part["FAM"][()] if "FAM" in part else [] for part in parts]
        for part in parts:
            part.pop("FAM", None)
        # MED 6 may store an array row by row, and marks that. meshio takes every one column by column.
        for array in (step["NOE/COO"], *(part["NOD"] for part in step["MAI"].values())):
            if array.attrs.get("ILC") == _FULL_INTERLACE:
                array[...] = array[()].reshape(array.attrs["NBR"], -1).ravel("F")
    return add_sets(
        meshio.med.read(bare),
        {group: np.flatnonzero(np.isin(numbers[0], own)) for group, own in of_nodes.items()},
        {
            group: [np.flatnonzero(np.isin(each, own)) for each in numbers[1:]]
            for group, own in of_cells.items()
        },
    )


def _groups(families: Any) -> dict[str, list[int]]:
    """The numbers of the families in each group."""
    groups: dict[str, list[int]] = {}
    for family in families.values():
        for letters in family["GRO/NOM"][()] if "GRO" in family else ():
            name = letters.tobytes().split(b"\0")[0].decode(errors="replace").strip()
            groups.setdefault(name, []).append(int(family.attrs["NUM"]))
    return groups


def read_xdmf(content: bytes, path: Path) -> Any:
    """The grid that has the nodes, at its first time; and the numbered facets that FEniCS puts in others."""
    root = ElementTree.fromstring(content)
    for series in root.findall(".//Grid[@CollectionType='Temporal']"):
        series[:] = series.findall("Grid")[:1]
    grids = [grid for grid in root.iter("Grid") if grid.find("Topology") is not None]
    whole = [grid for grid in grids if grid.find("Geometry/DataItem") is not None]
    if len({_referent(grid.find("Geometry/DataItem"), root).text for grid in whole}) != 1:
        raise unreadable(f"it holds {len(whole)} meshes", _ONE_MESH)
    geometry = whole[0].find("Geometry")
    parts = [_grid(grid, geometry, root, path) for grid in grids]
    cells = [block for part in parts for block in part.cells]
    numbers = [
        each.ravel()
        for part in parts
        for each in part.cell_data.get("numbers") or [np.zeros(len(block), int) for block in part.cells]
    ]
    return meshio.Mesh(
        parts[0].points, cells, cell_data={NUMBER_FIELDS[0]: numbers}, field_data=parts[0].field_data
    )


def _grid(grid: Any, geometry: Any, root: Element, path: Path) -> Any:
    """meshio reads a document of one grid, with nothing else in it."""
    document = Element("Xdmf")
    bare = SubElement(SubElement(document, "Domain"), "Grid")
    for part, usual in ((grid.find("Topology"), ""), (geometry, "XYZ")):
        kind = part.get("Type") or part.get(f"{part.tag}Type", usual)
        if (usual and kind.upper() not in ("XY", "XYZ")) or len(part.findall("DataItem")) != 1:
            raise unreadable(f"its {part.tag.lower()} is of the type {kind[:40]}")
        SubElement(bare, part.tag, Type=kind.upper() if usual else kind.title()).append(
            _item(part.find("DataItem"), root, path)
        )
    for field in grid.findall("Attribute[@Center='Cell']"):
        if field.get("Name") in NUMBER_FIELDS or grid.find("Geometry") is not geometry:
            SubElement(bare, "Attribute", Name="numbers", Center="Cell").append(_item(field[0], root, path))
            break
    bare.extend(each for each in grid.findall("Information") if "<map " in (each.text or ""))
    optional("h5py", "XDMF")
    # meshio looks for arrays beside the name that it is given, and would follow a link in the file's own.
    return XdmfReader(path.parent / "plain.xdmf").read_xdmf3(document)


def _referent(item: Any, root: Element) -> Any:
    if reference := item.get("Reference"):
        return root.find((item.text if reference == "XML" else reference).strip().replace("/Xdmf", ".", 1))
    return item


def _item(item: Any, root: Element, path: Path) -> Element:
    """An array, with the file that it names checked."""
    item = _referent(item, root)
    kind = item.get("DataType") or item.get("NumberType", "Float")
    plain = Element("DataItem", Format=item.get("Format", "XML"), Dimensions=item.get("Dimensions", ""))
    plain.attrib.update(DataType="Float" if kind == "Float" else "Int", Precision="8")
    plain.text = (item.text or "").strip()
    if len(item) or plain.get("Format") not in ("XML", "HDF"):
        raise unreadable("its arrays are neither plain XML nor HDF5")
    if plain.get("Format") == "HDF":
        name, _, key = plain.text.rpartition(":")
        with _opened(named := beside(path, name), "XDMF") as file:
            limit_size(file[key].nbytes)
        plain.text = f"{os.path.relpath(named, os.path.abspath(path.parent))}:{key}"
    return plain
