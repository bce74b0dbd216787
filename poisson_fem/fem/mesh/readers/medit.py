"""Medit files, as text (.mesh) or binary (.meshb). The references of their cells number the parts."""

import re
from typing import Any

import meshio
import numpy as np

from poisson_fem.fem.mesh.readers.common import through_file, unreadable

_CORNERS = {b"Edges": 2, b"Triangles": 3, b"Quadrilaterals": 4, b"Tetrahedra": 4}
_CORNERS |= {b"Pyramids": 5, b"Prisms": 6, b"Hexahedra": 8}
_END = 54  # the binary code of "End"


def read_medit(content: bytes) -> Any:
    """meshio needs each count on a line of its own, fails on most keywords, and rounds in version 1."""
    _, *parts = re.split(rb"(?<!\S)([A-Z][A-Za-z]+\d*)(?!\S)", re.sub(rb'#.*|"[^"]*"', b"", content))
    sections = list(zip(parts[::2], parts[1::2], strict=True))
    if b"End" not in parts[::2]:
        raise unreadable('it lacks its "End", so it may be cut short')
    bare = [b"MeshVersionFormatted 2"]
    for keyword, body in sections:
        if keyword in (b"Dimension", b"Vertices", b"Hexaedra", *_CORNERS):
            bare += [keyword, *body.split(None, 1)]
        elif keyword[:-2] in _CORNERS and keyword[-2] in b"PQ":
            # Of higher order: the corners come first, and the reference last.
            count, *words = body.split()
            rows = np.array(words).reshape(int(count), -1)[:, [*range(_CORNERS[keyword[:-2]]), -1]]
            bare += [keyword[:-2], count, b" ".join(rows.ravel())]
    return through_file(meshio.medit.read, b"\n".join(bare), ".mesh")


def read_binary_medit(content: bytes) -> Any:
    if _END not in content[-12:]:
        raise unreadable('it lacks its "End", so it may be cut short')
    return through_file(meshio.medit.read, content, ".meshb")
