"""Conforming splits of quadrilaterals, hexahedra, wedges and pyramids into simplices.

A quadrilateral face is cut along the diagonal from its lowest vertex number, so that both neighbours cut
it alike. A solid is the cone from its lowest vertex over the faces that do not hold that vertex. One that
is too warped for this is the cone from a new point inside it.
"""

import numpy as np
import skfem

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.fem.mesh.arrays import SIMPLICES, Blocks, adjugate, as_mesh, cells_of, whitened

# All faces of a solid turn the same way, seen from outside.
_FACES = {
    "pyramid": [[0, 3, 2, 1], [0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4]],
    "wedge": [[0, 2, 1], [3, 4, 5], [0, 1, 4, 3], [1, 2, 5, 4], [2, 0, 3, 5]],
    "hexahedron": [[0, 3, 2, 1], [4, 5, 6, 7], [0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7]],
}
_SLIVER = 0.02  # a piece with less than this share of its cell is avoided, where there is a choice


def split_into_simplices(mesh: skfem.Mesh) -> skfem.Mesh:
    """The same domain in simplices, each with ascending vertex numbers. The vertices keep their numbers."""
    points, cells = split_blocks(*cells_of(mesh))
    return as_mesh(points, SIMPLICES[len(points)], cells)


def split_blocks(points: Floats, blocks: Blocks) -> tuple[Floats, Integers]:
    """The points, with any new ones at the end, and the simplices with ascending vertex numbers."""
    pieces = []
    for kind, cells in blocks.items():
        if kind == "quad":
            cells = _split_quads(points, cells)
        elif kind in _FACES:
            points, cells = _split_solids(points, cells, _FACES[kind])
        pieces.append(cells)
    return points, np.sort(np.hstack(pieces), axis=0)


def _corner_shares(points: Floats, quads: Integers) -> Floats:
    """For each diagonal, the area of the smaller triangle over that of both: negative if it lies outside."""
    corners = points[:, quads]
    before, after = corners - np.roll(corners, 1, axis=1), np.roll(corners, -1, axis=1) - corners
    areas = before[0] * after[1] - before[1] * after[0]
    size = np.abs(areas).max(axis=0) + np.finfo(float).tiny
    areas = areas * np.where(areas[0] + areas[2] < 0, -1, 1) / size
    return np.array([np.minimum(areas[1], areas[3]), np.minimum(areas[0], areas[2])]) / 2


def untwisted(points: Floats, quads: Integers) -> Integers:
    """The quadrilaterals with their corners in cyclic order, where they were listed crosswise."""
    for order in ([0, 1, 3, 2], [0, 2, 1, 3]):
        crossed = _corner_shares(points, quads).max(axis=0) < -_SLIVER
        if not crossed.any():
            break
        quads = np.where(
            crossed & (_corner_shares(points, quads[order]).min(axis=0) > 0), quads[order], quads
        )
    return quads


def _split_quads(points: Floats, quads: Integers) -> Integers:
    quads = untwisted(points, quads)
    shares = _corner_shares(points, quads)
    lengths = np.linalg.norm(points[:, quads[:2]] - points[:, quads[2:]], axis=0)
    turn = np.where(shares.min(axis=0) > _SLIVER, lengths[1] < 0.999 * lengths[0], shares[1] > shares[0])
    quads = np.where(turn, np.roll(quads, -1, axis=0), quads)
    halves = np.array([quads[[0, 1, 2]], quads[[0, 2, 3]]])
    # Some programs write a triangle as a quadrilateral with a corner repeated.
    proper = (halves != np.roll(halves, 1, axis=1)).all(axis=1)
    return halves.transpose(1, 0, 2)[:, proper | ~proper.any(axis=0)]


def _cut_face(points: Floats, face: Integers) -> tuple[Integers, Flags]:
    """The face turned so that its diagonal starts at corner 0, and whether its shape forced that diagonal."""
    face = np.take_along_axis(face, (face.argmin(axis=0) + np.arange(4)[:, None]) % 4, axis=0)
    side, diagonal, other = (points[:, face[k]] - points[:, face[0]] for k in (1, 2, 3))
    first, second = np.cross(side, diagonal, axis=0), np.cross(diagonal, other, axis=0)
    forced = (first * second).sum(axis=0) <= 1e-6 * (first**2 + second**2).sum(axis=0)
    return np.where(forced, np.roll(face, -1, axis=0), face), forced


def _split_solids(points: Floats, cells: Integers, faces: list[list[int]]) -> tuple[Floats, Integers]:
    local, _ = whitened(points)
    triangles = [cells[face] for face in faces if len(face) == 3]
    warped = np.zeros(cells.shape[1], dtype=bool)
    for face, forced in (_cut_face(local, cells[face]) for face in faces if len(face) == 4):
        triangles += [face[[0, 1, 2]], face[[0, 2, 3]]]
        warped |= forced
    surface = np.stack(triangles, axis=1)
    apex = cells.min(axis=0)
    kept = (surface != apex).all(axis=0)
    edges = local[:, surface] - local[:, apex][:, None, None]
    volumes = adjugate(edges.reshape(3, 3, -1))[0].reshape(kept.shape)
    total = volumes.sum(axis=0)
    warped |= (kept & (volumes * total <= _SLIVER * total**2)).any(axis=0)
    if warped.any():
        inside = _kernel_points(points[:, surface[:, :, warped]], points[:, cells[:, warped]].mean(axis=1))
        apex[warped] = points.shape[1] + np.arange(inside.shape[1])
        points = np.hstack([points, inside])
    cones = np.concatenate([surface, np.broadcast_to(apex, (1, *kept.shape))])
    return points, cones[:, kept | warped]


def _kernel_points(surface: Floats, start: Floats) -> Floats:
    """Points that see every triangle of their cell from inside, by relaxation from `start`."""
    normals = np.cross(surface[:, 1] - surface[:, 0], surface[:, 2] - surface[:, 0], axis=0)
    point, every = start.copy(), np.arange(start.shape[1])
    for _ in range(100):
        volumes = (normals * (surface[:, 0] - point[:, None])).sum(axis=0)
        total = volumes.sum(axis=0)
        worst = (volumes * total).argmin(axis=0)
        lacking = (volumes[worst, every] * total < _SLIVER / 4 * total**2) & (total != 0)
        normal = normals[:, worst, every]
        lacking &= normal.any(axis=0)
        if not lacking.any():
            break
        excess = (volumes[worst, every] - _SLIVER / 2 * total)[lacking]
        point[:, lacking] += normal[:, lacking] * excess / (normal[:, lacking] ** 2).sum(axis=0)
    return point
