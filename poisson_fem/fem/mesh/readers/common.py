"""What the readers share. They refuse with a clause that names the cause, and perhaps a remedy."""

import os
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from poisson_fem.errors import MeshError

MAX_FILE_BYTES = 2**29
SAVE_AGAIN = "Save it again as Gmsh 2.2 or 4.1 (.msh), VTK (.vtk) or VTU (.vtu)"


def unreadable(cause: str, remedy: str = SAVE_AGAIN) -> MeshError:
    return MeshError(f"{cause}. {remedy}.", "mesh")


def limit_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise unreadable(f"its content is past the limit of {MAX_FILE_BYTES >> 20} MB", "Use a coarser mesh")


def optional(module: str, kind: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise unreadable(f"{kind} needs the package {package}", f"Run: pip install {package}") from None


def through_file(read: Callable[[str], Any], content: bytes, suffix: str = "") -> Any:
    """Most of meshio's readers need a real file."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, f"mesh{suffix}")).write_bytes(content)
        return read(os.fspath(path))


def beside(path: Path, name: str) -> Path:
    """The file that the one at `path` names, which must be in its folder or below.

    The service keeps each upload alone in a folder, so one can name nothing but itself.
    """
    folder = Path(os.path.abspath(path.parent))
    named = Path(os.path.normpath(folder / name.replace("\\", "/")))
    if not (named.is_relative_to(folder) and os.path.isfile(named)):
        raise unreadable(
            f"it names the file {name[:100]!r}, which is not in its own folder",
            "Keep that file there and name it alone, or save the mesh as a single file, such as .msh or .vtu",
        )
    return named


def add_sets(mesh: Any, of_nodes: dict[str, Any], of_cells: dict[str, list[Any]]) -> Any:
    """A boundary's name often goes on its nodes and on the cells that touch it. Then the nodes are meant."""
    highest = max((block.dim for block in mesh.cells), default=0)
    mesh.point_sets = of_nodes
    mesh.cell_sets = {
        name: chosen
        for name, chosen in of_cells.items()
        if name not in of_nodes
        or any(len(which) and block.dim < highest for block, which in zip(mesh.cells, chosen, strict=True))
    }
    return mesh
