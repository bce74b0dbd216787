"""Gmsh files. meshio sees no partial tags, node data or parametric nodes, since it fails on each."""

import re
import struct
from collections.abc import Callable, Iterator
from typing import Any

import meshio
import numpy as np

from poisson_fem.arrays import Integers
from poisson_fem.fem.mesh.groups import as_sets, numbered
from poisson_fem.fem.mesh.readers.common import through_file, unreadable

_NAME = re.compile(rb'^\s*(\d)\s+(\d+)\s+"(.*)"\s*$', re.MULTILINE)


def read_gmsh(content: bytes) -> Any:
    header = _section(content, "MeshFormat")
    version, binary, size = header.split()[:3]
    if version.startswith(b"2") and b"$ParametricNodes" in content:
        nodes = _plain_nodes_2(_section(content, "ParametricNodes"), binary == b"1")
    elif version.startswith(b"2"):
        nodes = _section(content, "Nodes")
    elif version == b"4.1":
        nodes = _section(content, "Nodes")
        nodes = _plain_binary_nodes_4(nodes, int(size)) if binary == b"1" else _plain_nodes_4(nodes)
    elif version in (b"4", b"4.0"):
        header, nodes = header.replace(version, b"4.0", 1), _section(content, "Nodes")
        nodes = nodes if binary == b"1" else _plain_nodes_4(nodes, has_tag_lines=False)
    else:
        raise unreadable(f"it is in version {float(version):g} of Gmsh's format")
    parts = {b"MeshFormat": header, b"Nodes": nodes, b"Elements": _section(content, "Elements")}
    bare = b"".join(b"$%s\n%s$End%s\n" % (name, part, name) for name, part in parts.items())
    return _with_physical_groups(through_file(meshio.gmsh.read, bare), content)


def _section(content: bytes, name: str, is_needed: bool = True) -> bytes:
    start = re.search(rf"\${name}\s*?\n".encode(), content)
    end = content.find(f"$End{name}".encode(), start.end()) if start else -1
    if end < 0 and is_needed:
        raise unreadable(f"its ${name} section is missing or cut short")
    return content[start.end() : end] if start and end >= 0 else b""


def _first_words(lines: list[bytes], count: int) -> list[bytes]:
    return [b" ".join(line.split()[:count]) for line in lines]


def _plain_nodes_2(section: bytes, is_binary: bool) -> bytes:
    """A node is its number, x, y, z, its entity's dimension and number, and u on a curve or u v on a face."""
    count, body = section.split(b"\n", 1)
    if not is_binary:
        return b"\n".join([count, *_first_words(body.splitlines(), 4), b""])
    nodes, place = [], 0
    for _ in range(int(count)):
        nodes.append(body[place : place + 28])
        place += 36 + 8 * (struct.unpack_from("i", body, place + 28)[0] % 3)
    return b"\n".join([count, b"".join(nodes), b""])


def _plain_nodes_4(section: bytes, has_tag_lines: bool = True) -> bytes:
    """A block starts with its entity, whether it is parametric, and its number of nodes."""
    lines, place = [line for line in section.splitlines() if line.strip()], 1
    for _ in range(int(lines[0].split()[0])):
        *entity, parametric, count = map(int, lines[place].split())
        start = place + 1 + abs(count) * has_tag_lines
        end = start + abs(count)
        if parametric:
            lines[place] = b"%d %d 0 %d" % (*entity, count)
            lines[start:end] = _first_words(lines[start:end], 4 - has_tag_lines)
        place = end
    return b"\n".join([*lines, b""])


def _plain_binary_nodes_4(section: bytes, size: int) -> bytes:
    whole = {4: "I", 8: "Q"}[size]
    head, parts, place = struct.Struct(f"=3i{whole}"), [section[: 4 * size]], 4 * size
    for _ in range(struct.unpack_from(whole, section)[0]):
        dimension, entity, parametric, count = head.unpack_from(section, place)
        start, width = place + head.size + size * count, 3 + dimension * bool(parametric)
        points = np.frombuffer(section, float, count * width, start).reshape(count, width)
        parts += (
            head.pack(dimension, entity, 0, count),
            section[place + head.size : start],
            points[:, :3].tobytes(),
        )
        place = start + points.nbytes
    return b"".join([*parts, b"\n"])


def _with_physical_groups(mesh: Any, content: bytes) -> Any:
    """The meshio mesh of a Gmsh file's nodes and elements, with the file's physical groups as its cell sets.

    meshio's own reading of them fails where only some entities are in a group.
    """
    listed = _NAME.findall(_section(content, "PhysicalNames", is_needed=False))
    names = {(int(dim), int(number)): name.decode(errors="replace") for dim, number, name in listed}
    try:
        members = list(_members(mesh, content))
    except (ValueError, LookupError):  # the cells are of use without their names
        members = []
    mesh.cell_sets = as_sets(mesh, members, names)
    mesh.cell_data.pop("gmsh:physical", None)
    return mesh


def _members(mesh: Any, content: bytes) -> Iterator[tuple[int, int, Integers]]:
    """A block's place, a physical group's number, and the block's elements that are in that group."""
    version, is_binary, size = _section(content, "MeshFormat").split()[:3]
    if version.startswith(b"2"):
        yield from numbered(mesh.cell_data.get("gmsh:physical", []))
    elif section := _section(content, "Entities", is_needed=False):
        physical = _entities(_numbers(section, is_binary == b"1"), f"<u{int(size)}", version == b"4.1")
        for place, (block, entity) in enumerate(
            zip(mesh.cells, mesh.cell_data["gmsh:geometrical"], strict=True)
        ):
            for number in physical.get((block.dim, int(entity[0])), ()) if len(entity) else ():
                yield place, abs(number), np.arange(len(entity))


def _numbers(section: bytes, is_binary: bool) -> Callable[[str, int], list[Any]]:
    """Gives the next so many numbers of a NumPy type."""
    words, offset = [] if is_binary else section.split(), 0

    def take(kind: str, count: int) -> list[Any]:
        nonlocal offset
        if not is_binary:
            first, offset = offset, offset + count
            return [(float if kind == "<f8" else int)(words[k]) for k in range(first, offset)]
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
