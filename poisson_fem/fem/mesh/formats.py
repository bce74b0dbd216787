"""Gmsh, VTK and VTU files, through meshio's readers for those formats (`meshio.read` exits on failure)."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import MeshError
from poisson_fem.fem.mesh.arrays import KINDS, Blocks, refusal
from poisson_fem.fem.mesh.groups import with_physical_groups

MAX_FILE_BYTES = 2**29

_SAVE_AGAIN = "Save it again as Gmsh 2.2 or 4.1 (.msh), VTK (.vtk) or VTU (.vtu)."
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
        return _parse(content, path)
    except Exception as error:  # on a damaged file meshio can raise anything
        cause = str(error) if isinstance(error, MeshError) else "it is damaged, cut short or of a rare kind"
        raise refusal(f"Cannot read the mesh file {Path(path).name}: {cause}. {_SAVE_AGAIN}") from error


def _parse(content: bytes, path: str | os.PathLike) -> Any:
    import meshio

    if content.startswith(b"# vtk DataFile"):
        return _complete(meshio.vtk.read(path), re.findall(rb"\nCELL_TYPES\s+(\d+)", content))
    if b"<VTKFile" in content[:4096]:
        return _complete(meshio.vtu.read(os.fspath(path)), re.findall(rb'NumberOfCells="\s*(\d+)', content))
    if b"$MeshFormat" not in content[:4096]:
        raise refusal("it is not a Gmsh, VTK or VTU file")
    # meshio fails on partly tagged meshes and on its own node data, so it sees neither.
    with tempfile.TemporaryDirectory() as folder:
        bare = Path(folder, "bare.msh")
        bare.write_bytes(b"".join(_section(content, name) for name in ("MeshFormat", "Nodes", "Elements")))
        return with_physical_groups(meshio.gmsh.read(bare), content)


def _complete(mesh: Any, declared: list[bytes]) -> Any:
    """meshio leaves out the cells that it does not know, and those past the end of a cut file."""
    found, expected = sum(map(len, mesh.cells)), sum(map(int, declared))
    if found < expected:
        raise refusal(
            f"only {found} of its {expected} cells can be read. It is cut short, is in several pieces, "
            "or has cells such as strips or voxels, which must be converted to triangles or tetrahedra"
        )
    return mesh


def _section(content: bytes, name: str) -> bytes:
    start, closing = re.search(rf"\${name}\s*?\n".encode(), content), f"$End{name}".encode()
    end = content.find(closing, start.end()) if start else -1
    if not start or end < 0:
        raise refusal(f"its ${name} section is missing or cut short")
    return content[start.start() : end] + closing + b"\n"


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
                    f"The mesh's {kind} cells do not list {corners} node numbers each. {_SAVE_AGAIN}"
                )
            parts.setdefault(kind, []).append(block.data[:, :corners].T.astype(np.int64))
    points = np.atleast_2d(np.asarray(mesh.points, dtype=float).T)
    return points, {kind: np.hstack(cells) for kind, cells in parts.items()}
