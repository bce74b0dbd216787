"""Mesh files, through meshio's reader for each format (`meshio.read` exits on failure)."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import MeshError
from poisson_fem.fem.mesh.arrays import KINDS, Blocks, refusal
from poisson_fem.fem.mesh.readers.common import MAX_FILE_BYTES, SAVE_AGAIN, unreadable

# meshio's readers know these cells, but its table of dimensions does not.
_DIMENSIONS = {"triangle7": 2, "pixel": 2, "pyramid13": 3, "wedge15": 3, "hexahedron24": 3}
_BINARY_MEDIT = re.compile(rb"\x01\0{3}[\x01-\x04]\0{3}\x03|\0{3}\x01\0{3}[\x01-\x04]\0{3}\x03")
_ABAQUS = re.compile(rb"(?im)^[ \t]*\*(heading|node|include|part)\b")
_LAGRANGE = {"curve": "line", "quadrilateral": "quad", "tetrahedron": "tetra"}


def read_file(path: str | os.PathLike) -> Any:
    """The meshio mesh in a file. Its content decides the format, whatever its name."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            content = file.read(size) if size <= MAX_FILE_BYTES else None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise refusal(f"Cannot read the mesh file {path}: {cause}. Check the path.") from None
    if content is None:
        raise refusal(f"The mesh file is past the limit of {MAX_FILE_BYTES >> 20} MB. Use a coarser mesh.")
    try:
        return _parse(content.removeprefix(b"\xef\xbb\xbf"), Path(path))
    except Exception as error:  # on a damaged file meshio can raise anything
        cause = (
            error
            if isinstance(error, MeshError)
            else unreadable("it is damaged, cut short or of a rare kind")
        )
        raise refusal(f"Cannot read the mesh file {Path(path).name}: {cause.cause}") from error


def _parse(content: bytes, path: Path) -> Any:
    from meshio._mesh import topological_dimension

    from poisson_fem.fem.mesh.readers import abaqus, gmsh, hdf5, medit, vtk

    topological_dimension.update(_DIMENSIONS)
    start = content[: 2**16]
    if start.startswith(b"# vtk DataFile"):
        return vtk.read_vtk(content)
    if start.startswith(b"\x89HDF"):
        return hdf5.read_med(path)
    if _BINARY_MEDIT.match(start):
        return medit.read_binary_medit(content)
    if b"<VTKFile" in start:
        return vtk.read_vtu(content)
    if b"<Xdmf" in start:
        return hdf5.read_xdmf(content, path)
    if re.search(rb"(?m)^\$MeshFormat", start):
        return gmsh.read_gmsh(content)
    if re.search(rb"(?m)^[ \t]*MeshVersionFormatted", start):
        return medit.read_medit(content)
    if _ABAQUS.search(start):
        return abaqus.read_abaqus(path)
    raise unreadable("it is not a Gmsh, VTK, VTU, XDMF, Abaqus, Medit or MED file")


def meshio_cells(mesh: Any) -> tuple[Floats, Blocks]:
    """The points, and the corners of the cells of highest dimension."""
    filled = [block for block in mesh.cells if len(block)]
    highest = max((block.dim for block in filled), default=0)
    parts: dict[str, list] = {}
    for block in filled:
        if block.dim == highest > 0:
            kind = block.type.lower().removeprefix("vtk_lagrange_").rstrip("0123456789")
            if kind == "polygon":
                kind = {3: "triangle", 4: "quad"}.get(block.data.shape[1], kind)
            kind = _LAGRANGE.get(kind, kind)
            if kind not in KINDS:
                raise refusal(
                    f"The mesh has cells of type {block.type}. Convert them to triangles or tetrahedra."
                )
            corners = KINDS[kind][1]
            if block.data.ndim != 2 or block.data.shape[1] < corners or block.data.dtype.kind not in "iu":
                raise refusal(
                    f"The mesh's {kind} cells do not list {corners} node numbers each. {SAVE_AGAIN}."
                )
            parts.setdefault(kind, []).append(block.data[:, :corners].T.astype(np.int64))
    points = np.atleast_2d(np.asarray(mesh.points, dtype=float).T)
    return points, {kind: np.hstack(cells) for kind, cells in parts.items()}
