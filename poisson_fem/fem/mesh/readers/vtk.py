"""VTK's legacy and XML files. Fields are left out, but for those that number the parts of the boundary."""

import base64
import lzma
import re
import zlib
from bisect import bisect
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import meshio
import numpy as np

from poisson_fem.fem.mesh.groups import NUMBER_FIELDS
from poisson_fem.fem.mesh.readers.common import limit_size, optional, through_file, unreadable

_NUMBERS = (*NUMBER_FIELDS, "CellEntityIds")
_AS_GRID = "Save it as an unstructured grid (in ParaView, after Append Datasets)"


def read_vtk(content: bytes) -> Any:
    if re.search(rb"\nDATASET\s+POLYDATA", content[:1024]):
        raise unreadable("it is VTK's PolyData", _AS_GRID)
    # meshio fails on a field of strings or bits, and Gmsh leaves out the last newline.
    content = re.sub(
        rb"(?s)(\nDATASET \w+\s+)FIELD .*?\n(?=(POINTS|DIMENSIONS) \d)", rb"\1", content, count=1
    )
    try:
        mesh = through_file(meshio.vtk.read, content + b"\n")
    except Exception:
        if not (fields := re.search(rb"\n(POINT|CELL)_DATA \d", content)):
            raise
        mesh = through_file(meshio.vtk.read, content[: fields.start() + 1])
    return _complete(mesh, sum(map(int, re.findall(rb"\nCELL_TYPES\s+(\d+)", content))))


def _complete(mesh: Any, expected: int) -> Any:
    """meshio leaves out the cells that it does not know, and those past the end of a cut file."""
    if (found := sum(map(len, mesh.cells))) < expected:
        raise unreadable(
            f"only {found} of its {expected} cells can be read. It is cut short, or has cells such as strips "
            "or voxels, which must be converted to triangles or tetrahedra"
        )
    numbers = next((mesh.cell_data[name] for name in _NUMBERS if name in mesh.cell_data), None)
    mesh.cell_data = {_NUMBERS[0]: [each.ravel().clip(0) for each in numbers]} if numbers else {}
    return mesh


def read_vtu(content: bytes) -> Any:
    """meshio keeps only the last piece of a file, so it is given one at a time."""
    appended = b""
    if found := re.search(rb"<AppendedData[^>]*>\s*_", content):
        appended = content[found.end() : content.rindex(b"</AppendedData>")]
        content = content[: found.end()] + b"</AppendedData></VTKFile>"
    root = ElementTree.fromstring(content)
    if (kind := root.get("type")) != "UnstructuredGrid":
        raise unreadable(f"it is VTK's {str(kind)[:40]}", _AS_GRID)
    arrays = _Arrays(root, appended)
    pieces = [arrays.mesh(piece) for piece in root.iter("Piece") if int(piece.attrib["NumberOfCells"])]
    starts = np.cumsum([0, *(len(piece.points) for piece in pieces)])
    cells = [
        (block.type, block.data.astype(np.int64) + start)
        for piece, start in zip(pieces, starts, strict=False)
        for block in piece.cells
    ]
    numbers = [each for piece in pieces for each in piece.cell_data.get(_NUMBERS[0], ())]
    points = np.vstack([piece.points for piece in pieces] or [np.empty((0, 3))])
    return meshio.Mesh(points, cells, cell_data={_NUMBERS[0]: numbers} if len(numbers) == len(cells) else {})


class _Arrays:
    """Unpacks a VTU file's arrays. meshio lacks LZ4, and unpacks any size.

    It also counts on `b64decode` to stop at the first padding, which that no longer does in Python 3.14.
    """

    def __init__(self, root: Element, appended: bytes) -> None:
        self._root, self._appended, self._unpacked = root, appended, 0
        self._is_raw = any(each.get("encoding") == "raw" for each in root.iter("AppendedData"))
        self._ends = sorted({len(appended), *(int(each.get("offset", 0)) for each in root.iter())})
        order = ">" if root.get("byte_order") == "BigEndian" else "<"
        self._count = np.dtype(order + ("u8" if root.get("header_type") == "UInt64" else "u4"))

    def mesh(self, piece: Element) -> Any:
        if piece.find("Cells/DataArray[@Name='faces']") is not None or any(
            each.get("Name", "").startswith("polyhedron") for each in piece.iterfind("Cells/DataArray")
        ):
            raise unreadable("it has polyhedra", "Convert them to tetrahedra")
        form = {key: value for key, value in self._root.items() if key not in ("compressor", "version")}
        root = Element("VTKFile", form)
        bare = SubElement(SubElement(root, "UnstructuredGrid"), "Piece", piece.attrib)
        for part in ("Points", "Cells", "CellData"):
            arrays = piece.findall(f"{part}/DataArray")
            kept = [each for each in arrays if part != "CellData" or each.get("Name") in _NUMBERS]
            SubElement(bare, part).extend([self._inline(each) for each in kept])
        mesh = through_file(meshio.vtu.read, ElementTree.tostring(root))
        return _complete(mesh, int(piece.attrib["NumberOfCells"]))

    def _inline(self, array: Element) -> Element:
        """The array as one run of base64, not compressed."""
        if (form := array.get("format", "ascii")) == "ascii":
            return array
        if form == "appended":
            start = int(array.attrib["offset"])
            stored = self._appended[start : self._ends[bisect(self._ends, start)]]
        else:
            stored = (array.text or "").encode()
        if form != "appended" or not self._is_raw:
            stored = b"".join(map(base64.b64decode, re.findall(rb"[^=]+=*", stored)))
        values = self._values(stored)
        plain = Element("DataArray", array.attrib, format="binary")
        plain.text = base64.b64encode(np.array(len(values), self._count).tobytes() + values).decode()
        return plain

    def _values(self, stored: bytes) -> bytes:
        """The header is the size; or the blocks' count, their size, the last one's, and each one packed."""
        width, first = self._count.itemsize, int(np.frombuffer(stored, self._count, 1)[0])
        if not (compressor := self._root.get("compressor")):
            self._unpacked += min(first, len(stored))
            limit_size(self._unpacked)
            return stored[width : width + first]
        _, size, last, *packed = np.frombuffer(stored, self._count, 3 + first).tolist()
        self._unpacked += (first - 1) * size + (last or size) if first else 0
        limit_size(max(self._unpacked, size))
        blocks, place = [], width * (3 + first)
        for length in packed:
            blocks.append(_unpacked(compressor, stored[place : place + length], max(size, 1)))
            place += length
        return b"".join(blocks)


def _unpacked(compressor: str, block: bytes, most: int) -> bytes:
    if compressor == "vtkZLibDataCompressor":
        return zlib.decompressobj().decompress(block, most)
    if compressor == "vtkLZMADataCompressor":
        return lzma.LZMADecompressor().decompress(block, most)
    if compressor == "vtkLZ4DataCompressor":
        return optional("lz4.block", "its LZ4 compression").decompress(block, uncompressed_size=most)
    raise unreadable(f"it is compressed by {compressor[:40]}")
