"""The named groups of a mesh's elements: Gmsh's physical groups, meshio's sets, scikit-fem's boundaries."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import skfem

from poisson_fem.arrays import Integers

# A group's elements, in blocks: their dimension, and their nodes as (elements, nodes).
Group = list[tuple[int, Integers]]

_NUMBERED = ("gmsh:physical", "medit:ref")
_NAME = re.compile(rb'^\s*(\d)\s+(\d+)\s+"(.*)"\s*$', re.MULTILINE)


def with_physical_groups(mesh: Any, content: bytes) -> Any:
    """The meshio mesh of a Gmsh file's nodes and elements, with the file's physical groups as its cell sets.

    meshio's own reading of them fails where only some entities are in a group.
    """
    listed = _NAME.findall(_between(content, "PhysicalNames"))
    names = {(int(dim), int(number)): name.decode(errors="replace") for dim, number, name in listed}
    try:
        members = list(_members(mesh, content))
    except (ValueError, LookupError, StopIteration):  # the cells are of use without their names
        members = []
    mesh.cell_sets = _as_sets(mesh, members, names)
    mesh.cell_data.pop("gmsh:physical", None)
    return mesh


def groups_of(source: Any) -> dict[str, Group]:
    """Of a scikit-fem or meshio mesh. A set of nodes is one element of dimension −1."""
    if isinstance(source, skfem.Mesh):
        d = source.p.shape[0]
        regions = {str(name): [(d, source.t.T[which])] for name, which in (source.subdomains or {}).items()}
        sides = (source.boundaries or {}).items()
        return regions | {str(name): [(d - 1, source.facets.T[np.asarray(which)])] for name, which in sides}
    groups: dict[str, Group] = {
        str(name): [(-1, np.asarray(nodes)[None])] for name, nodes in source.point_sets.items()
    }
    fields = source.field_data.items()
    names = {(int(pair[1]), int(pair[0])): name for name, pair in fields if np.shape(pair) == (2,)}
    numbers: list = next((source.cell_data[key] for key in _NUMBERED if key in source.cell_data), [])
    for name, chosen in (_as_sets(source, list(_numbered(numbers)), names) | source.cell_sets).items():
        if not str(name).startswith("gmsh:"):
            pairs = zip(source.cells, chosen, strict=False)
            groups[str(name)] = [
                (block.dim, block.data[which]) for block, which in pairs if which is not None and len(which)
            ]
    return groups


def _as_sets(
    mesh: Any, members: list[tuple[int, int, Integers]], names: dict[tuple[int, int], str]
) -> dict[str, list[Integers]]:
    """A group of facets that has no name is known by its number."""
    facet = max((block.dim for block in mesh.cells), default=0) - 1
    sets: dict[str, list[Integers]] = {}
    for place, number, which in members:
        dimension = mesh.cells[place].dim
        if name := names.get((dimension, number), str(number) if dimension == facet else None):
            blocks = sets.setdefault(name, [np.empty(0, int)] * len(mesh.cells))
            blocks[place] = np.concatenate([blocks[place], which])
    return sets


def _numbered(numbers: list[Integers]) -> Iterator[tuple[int, int, Integers]]:
    for place, each in enumerate(numbers):
        for number in np.unique(each[each != 0]).tolist():
            yield place, abs(int(number)), np.flatnonzero(each == number)


def _members(mesh: Any, content: bytes) -> Iterator[tuple[int, int, Integers]]:
    """A block's place, a physical group's number, and the block's elements that are in that group."""
    version, is_binary, size = _between(content, "MeshFormat").split()[:3]
    if version.startswith(b"2"):
        yield from _numbered(mesh.cell_data.get("gmsh:physical", []))
    elif section := _between(content, "Entities"):
        physical = _entities(_numbers(section, is_binary == b"1"), f"<u{int(size)}", version == b"4.1")
        for place, (block, entity) in enumerate(
            zip(mesh.cells, mesh.cell_data["gmsh:geometrical"], strict=True)
        ):
            for number in physical.get((block.dim, int(entity[0])), ()) if len(entity) else ():
                yield place, abs(number), np.arange(len(entity))


def _between(content: bytes, name: str) -> bytes:
    start = re.search(rf"\${name}[ \t\r]*\n".encode(), content)
    end = content.find(f"$End{name}".encode(), start.end()) if start else -1
    return content[start.end() : end] if start and end >= 0 else b""


def _numbers(section: bytes, is_binary: bool) -> Callable[[str, int], list[Any]]:
    """Gives the next so many numbers of a NumPy type."""
    words, offset = iter([] if is_binary else section.split()), 0

    def take(kind: str, count: int) -> list[Any]:
        nonlocal offset
        if not is_binary:
            return [(float if kind == "<f8" else int)(next(words)) for _ in range(count)]
        found = np.frombuffer(section, kind, min(count, len(section)), offset)
        offset += found.nbytes
        return found.tolist()

    return take


def _entities(
    take: Callable[[str, int], list[Any]], size: str, has_plain_points: bool
) -> dict[tuple[int, int], list[int]]:
    """The physical groups of each entity, by its dimension and number."""
    physical = {}
    for dimension, count in enumerate(take(size, 4)):
        for _ in range(count):
            (number,) = take("<i4", 1)
            take("<f8", 3 if dimension == 0 and has_plain_points else 6)
            physical[dimension, number] = take("<i4", *take(size, 1))
            if dimension:
                take("<i4", *take(size, 1))
    return physical
