"""A mesh as plain arrays: points (d, n), and for each kind of cell its corners (corners, cells)."""

import logging

import numpy as np
import skfem

from poisson_fem.arrays import EPSILON, Floats, Integers
from poisson_fem.errors import MeshError

# scikit-fem's own refinement makes arrays that it then warns of having to copy.
logging.getLogger("skfem.mesh.mesh").addFilter(lambda record: "Transforming over" not in str(record.msg))

Blocks = dict[str, Integers]

# Each kind's dimension and number of corners. The corners are in VTK's order.
KINDS = {
    "line": (1, 2),
    "triangle": (2, 3),
    "quad": (2, 4),
    "tetra": (3, 4),
    "pyramid": (3, 5),
    "wedge": (3, 6),
    "hexahedron": (3, 8),
}
SIMPLICES = {1: "line", 2: "triangle", 3: "tetra"}
MESH_TYPES = {
    "line": skfem.MeshLine1,
    "triangle": skfem.MeshTri1,
    "quad": skfem.MeshQuad1,
    "tetra": skfem.MeshTet1,
    "wedge": skfem.MeshWedge1,
    "hexahedron": skfem.MeshHex1,
}

# A box's corner in VTK's order, by its number x + 2y + 4z. The permutation is its own inverse.
BINARY_ORDER = np.array([0, 1, 3, 2, 4, 5, 7, 6])


def binary_numbers(kind: str) -> Integers:
    """x + 2y + 4z for each of scikit-fem's reference corners."""
    corners = MESH_TYPES[kind].elem.refdom.p
    return (2 ** np.arange(len(corners)) @ corners).astype(int)


def refusal(message: str) -> MeshError:
    return MeshError(message, "mesh")


def cells_of(mesh: skfem.Mesh) -> tuple[Floats, Blocks]:
    kind = next((kind for kind, mesh_type in MESH_TYPES.items() if isinstance(mesh, mesh_type)), None)
    if kind is None or hasattr(mesh, "periodic"):
        raise refusal(f"A {type(mesh).__name__} cannot be used. Give an ordinary mesh that is not periodic.")
    if kind == "hexahedron":
        return mesh.p, {kind: mesh.t[np.argsort(binary_numbers(kind))[BINARY_ORDER]]}
    return mesh.p, {kind: mesh.t}


def as_mesh(points: Floats, kind: str, cells: Integers) -> skfem.Mesh:
    return MESH_TYPES[kind](np.ascontiguousarray(points), np.ascontiguousarray(cells))


def whitened(points: Floats) -> tuple[Floats, Floats]:
    """The points with mean zero and unit covariance, and the rounding error of each new coordinate.

    Tolerances in these coordinates do not mind how a mesh is shifted, stretched or rotated.
    """
    centred = points - points.mean(axis=1, keepdims=True)
    rounding = 4 * EPSILON * np.abs(points).max(axis=1)
    factor = np.asarray(np.linalg.qr(centred.T, mode="r")).T / np.sqrt(points.shape[1])
    if factor.shape[1] < len(points) or (np.abs(factor.diagonal()) <= rounding).any():
        raise refusal("The mesh is degenerate: it is flat, and encloses nothing. Check its coordinates.")
    inverse = np.linalg.inv(factor * np.sign(factor.diagonal()))
    return inverse @ centred, np.abs(inverse) @ rounding


def adjugate(axes: Floats) -> tuple[Floats, Floats]:
    """det J and det J · J⁻¹, for matrices J of shape (d, d, cells)."""
    if len(axes) == 1:
        rows = np.ones_like(axes)
    elif len(axes) == 2:
        rows = np.array([[axes[1, 1], -axes[0, 1]], [-axes[1, 0], axes[0, 0]]])
    else:
        rows = np.array([np.cross(axes[:, k - 2], axes[:, k - 1], axis=0) for k in range(3)])
    return (rows[0] * axes[:, 0]).sum(axis=0), rows
