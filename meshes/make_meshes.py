"""Write the example meshes, as Gmsh 2.2 text files: python meshes/make_meshes.py [FOLDER]."""

import sys
from itertools import pairwise
from pathlib import Path

import meshio
import numpy as np
import skfem

RADIUS = 4.0
VALLEY_LEVEL = 18.0

Cells = tuple[np.ndarray, str, np.ndarray]


def interval() -> Cells:
    mesh = skfem.MeshLine(np.linspace(-RADIUS, RADIUS, 17))
    return mesh.p, "line", mesh.t


def graded_square() -> Cells:
    """Rectangles, a third as wide at the centre as at the edge."""
    even = np.linspace(-1, 1, 11)
    ticks = RADIUS * (even + even**3) / 2
    mesh = skfem.MeshQuad.init_tensor(ticks, ticks)
    return mesh.p, "quad", mesh.t


def disc() -> Cells:
    """Four rings, of 6, 12, 18 and 24 nodes, around the centre."""
    rings = [np.zeros(1)] + [k / 4 * np.exp(2j * np.pi * np.arange(6 * k) / (6 * k)) for k in range(1, 5)]
    starts = np.cumsum([0, *map(len, rings)])

    def node(ring: int, sector: int, step: int) -> int:
        return starts[ring] + (ring * sector + step) % len(rings[ring])

    triangles = []
    for inner, outer in pairwise(range(5)):
        for sector, step in np.ndindex(6, outer):
            triangles.append(
                [node(inner, sector, step), node(outer, sector, step), node(outer, sector, step + 1)]
            )
            if step < inner:
                triangles.append(
                    [node(inner, sector, step), node(outer, sector, step + 1), node(inner, sector, step + 1)]
                )
    points = RADIUS * np.concatenate(rings)
    return np.array([points.real, points.imag]), "triangle", np.transpose(triangles)


def curved_valley() -> Cells:
    """A strip along y = x²/2 that covers x²/2 + (y − x²/2)²/2 < 18."""
    reach = np.sqrt(2 * VALLEY_LEVEL)
    # The margin covers what the straight sides cut off the parabola.
    mesh = skfem.MeshTri.init_tensor(
        np.linspace(-reach, reach, 17), np.linspace(-reach - 0.25, reach + 0.25, 7)
    )
    x, height = mesh.p
    return np.array([x, height + x**2 / 2]), "triangle", mesh.t


def ball() -> Cells:
    """An octahedron cut into 8·3³ tetrahedra, with each shell of nodes pushed out to a sphere."""
    steps = skfem.MeshTet.init_tensor(*[np.arange(4.0)] * 3)
    # The cells with x ≥ y ≥ z fill one tetrahedron, which a shear turns into an octant of the octahedron.
    x, y, z = corners = steps.p[:, steps.t]
    x, y, z = corners[:, :, ((x >= y) & (y >= z)).all(axis=0)]
    octant = np.array([x - y, y - z, z])
    signs = 1 - 2 * np.array(list(np.ndindex(2, 2, 2)))
    lattice = np.concatenate([sign[:, None, None] * octant for sign in signs], axis=2).astype(int)
    nodes, cells = np.unique(lattice.reshape(3, -1), axis=1, return_inverse=True)
    shells = np.abs(nodes).sum(axis=0)
    points = nodes * (RADIUS / 3) * shells / np.maximum(np.linalg.norm(nodes, axis=0), 1)
    return points, "tetra", cells.reshape(4, -1)


def write(path: Path, points: np.ndarray, kind: str, cells: np.ndarray) -> None:
    """Cells are turned to a positive orientation, as other programs expect."""
    dimension = len(points)
    axes = points[:, cells[[1, -1] if kind == "quad" else slice(1, None)]] - points[:, cells[:1]]
    mirrored = cells[::-1] if kind == "quad" else cells[[1, 0, *range(2, len(cells))]]
    cells = np.where(np.linalg.det(axes.T) > 0, cells, mirrored)
    padded = np.pad(points.T, ((0, 0), (0, 3 - dimension))).round(10) + 0.0
    tags = {name: [np.ones(cells.shape[1], dtype=int)] for name in ("gmsh:physical", "gmsh:geometrical")}
    mesh = meshio.Mesh(padded, [(kind, cells.T)], cell_data=tags)
    meshio.gmsh.write(path, mesh, fmt_version="2.2", binary=False, float_fmt=".12g")


def main(folder: Path) -> None:
    for make in (interval, graded_square, disc, curved_valley, ball):
        write(folder / f"{make.__name__}.msh", *make())


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
