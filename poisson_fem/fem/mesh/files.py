"""Users' meshes, from a file or from memory, as clean first-order scikit-fem meshes.

Our elements do not orient edges or faces, so the mesh must. Lines run left to right, and simplices have
ascending vertex numbers. Quadrilaterals and hexahedra stay only if all are affine, labelled so that
neighbours agree. Anything else is split into simplices.
"""

import contextlib
import os
from typing import Any

import numpy as np
import skfem

from poisson_fem.arrays import Floats
from poisson_fem.errors import MeshError
from poisson_fem.fem.mesh.arrays import (
    KINDS,
    SIMPLICES,
    Blocks,
    as_mesh,
    binary_numbers,
    cells_of,
    refusal,
    whitened,
)
from poisson_fem.fem.mesh.checks import components, verify
from poisson_fem.fem.mesh.formats import meshio_cells, read_file
from poisson_fem.fem.mesh.orientation import oriented_boxes
from poisson_fem.fem.mesh.splitting import split_blocks, untwisted

MAX_CELLS = 1_000_000
MAX_NODES = 1_000_000


def read_mesh(source: Any, dimension: int) -> skfem.Mesh:
    """The mesh in a file, a meshio mesh or a scikit-fem mesh, checked and oriented."""
    if isinstance(source, str | os.PathLike):
        source = read_file(source)
    if isinstance(source, skfem.Mesh):
        points, blocks = cells_of(source)
    elif hasattr(source, "points") and hasattr(source, "cells_dict"):
        points, blocks = meshio_cells(source)
    else:
        raise refusal(
            f"mesh must be a file's path, a scikit-fem mesh or a meshio mesh, not a {type(source).__name__}."
        )
    points, blocks = _used(points, blocks)
    points = _in_dimension(points, blocks, dimension)
    # Most meshes need no repair, and the check that shows it is cheaper than looking for one.
    with contextlib.suppress(MeshError):
        return _boxes(points, blocks) or _simplices(points, blocks)
    points, blocks = _repaired(points, blocks)
    with contextlib.suppress(MeshError):
        if mesh := _boxes(points, blocks):
            return mesh
    return _simplices(points, blocks)


def _used(points: Floats, blocks: Blocks) -> tuple[Floats, Blocks]:
    """The mesh without the nodes that are no cell's corner."""
    count = sum(cells.shape[1] for cells in blocks.values())
    if count == 0:
        raise refusal("The mesh has no cells. In Gmsh, generate the mesh before saving it.")
    used = np.zeros(points.shape[1], dtype=bool)
    for cells in blocks.values():
        if cells.min() < 0 or cells.max() >= len(used):
            raise refusal("A cell of the mesh names a node that does not exist. Save the mesh again.")
        used[cells] = True
    if count > MAX_CELLS or used.sum() > MAX_NODES:
        raise refusal(
            f"The mesh has {count:,} cells and {used.sum():,} nodes, and the limits are {MAX_CELLS:,} and "
            f"{MAX_NODES:,}. Use a coarser mesh: the elements are of high degree."
        )
    points = points.compress(used, axis=1)
    if not (np.abs(points) < 1e100).all():
        raise refusal("A node of the mesh has a coordinate that is not finite. Correct it, or remesh.")
    numbers = used.cumsum() - 1
    return points, {kind: numbers[cells] for kind, cells in blocks.items()}


def _in_dimension(points: Floats, blocks: Blocks, dimension: int) -> Floats:
    """The points without their trailing constant coordinates."""
    found = min(KINDS[next(iter(blocks))][0], len(points))
    if found != dimension:
        advice = " In Gmsh, put the domain in a physical group." if found < dimension else ""
        raise refusal(
            f"The mesh has dimension {found}, but the problem needs dimension {dimension}: "
            f"one for each parameter. Give such a mesh.{advice}"
        )
    if KINDS[next(iter(blocks))][0] > found:
        raise refusal("The mesh is degenerate: its nodes have too few coordinates for its cells. Remesh.")
    if len(points) > dimension:
        spans = np.ptp(points, axis=1)
        if spans[dimension:].max() > 1e-9 * spans.max():
            raise refusal(
                f"The mesh has cells of dimension {dimension}, but it bends or tilts out of it. "
                f"Lay it {'along the x axis' if dimension == 1 else 'in the plane z = 0'}."
            )
    return points[:dimension]


def _boxes(points: Floats, blocks: Blocks) -> skfem.Mesh | None:
    (kind, cells), *others = blocks.items()
    if others or kind not in ("quad", "hexahedron"):
        return None
    local, rounding = whitened(points)
    boxes = oriented_boxes(local, rounding, cells)
    if boxes is None and kind == "quad":
        boxes = oriented_boxes(local, rounding, untwisted(local, cells))
    if boxes is None:
        return None
    verify(points, local, boxes)
    return as_mesh(points, kind, boxes[binary_numbers(kind)])


def _simplices(points: Floats, blocks: Blocks) -> skfem.Mesh:
    points, cells = split_blocks(points, blocks)
    if len(points) == 1:
        # Numbered from the left, a line's cells both ascend and run left to right.
        order = points[0].argsort()
        points, cells = points[:, order], np.sort(order.argsort()[cells], axis=0)
    verify(points, whitened(points)[0], cells)
    return as_mesh(points, SIMPLICES[len(points)], cells)


def _repaired(points: Floats, blocks: Blocks) -> tuple[Floats, Blocks]:
    """The mesh with coincident nodes merged, and each cell listed once."""
    from scipy.spatial import KDTree

    # Exact copies go first, or a heap of them would make a quadratic number of pairs.
    _, kept, copy_of = np.unique(points, axis=1, return_index=True, return_inverse=True)
    local, _ = whitened(points)
    sides = [np.linalg.norm(np.diff(local[:, cells], axis=1), axis=0).ravel() for cells in blocks.values()]
    lengths = np.concatenate(sides)
    reach = max(1e-10, 1e-4 * lengths.min(where=lengths > 1e-10, initial=1.0))
    pairs = KDTree(local[:, kept].T).query_pairs(reach, output_type="ndarray")
    _, groups = components(pairs[:, 0], pairs[:, 1], len(kept))
    merged = kept[np.unique(groups, return_index=True)[1]][groups][copy_of.ravel()]
    distinct = {}
    for kind, cells in blocks.items():
        _, first = np.unique(np.sort(merged[cells], axis=0), axis=1, return_index=True)
        distinct[kind] = merged[cells[:, np.sort(first)]]
    return _used(points, distinct)
