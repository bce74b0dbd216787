"""Gmsh files. meshio sees no partial tags, node data or parametric nodes, since it fails on each."""

import re
import struct
from typing import Any

import meshio
import numpy as np

from poisson_fem.fem.mesh.groups import with_physical_groups
from poisson_fem.fem.mesh.readers.common import through_file, unreadable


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
    return with_physical_groups(through_file(meshio.gmsh.read, bare), content)


def _section(content: bytes, name: str) -> bytes:
    start = re.search(rf"\${name}\s*?\n".encode(), content)
    end = content.find(f"$End{name}".encode(), start.end()) if start else -1
    if not start or end < 0:
        raise unreadable(f"its ${name} section is missing or cut short")
    return content[start.end() : end]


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
