"""Named parts of a mesh, as flags on its cells' sides (cells, sides), and the same on a refined mesh."""

import difflib
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import skfem
from scipy.sparse import csr_array

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.errors import InputError
from poisson_fem.fem.mesh.arrays import whitened
from poisson_fem.fem.mesh.cells import Cells
from poisson_fem.fem.mesh.files import read_mesh
from poisson_fem.fem.mesh.formats import read_file
from poisson_fem.fem.mesh.groups import Group, groups_of

_MOST_LISTED = 30
_SAME_NODE = 1e-3  # of the distance to the next vertex: ten times that at which nodes are merged
_ON_SIDE = 1e-3  # of a cell's own height above the side
_KINDS = ("points", "curves", "surfaces", "volumes")


def read_parts(source: Any, dimension: int, names: Iterable[str]) -> tuple[skfem.Mesh, dict[str, Flags]]:
    """The mesh, as from `read_mesh`, and the sides that belong to each of the parts with these names."""
    if isinstance(source, str | os.PathLike):
        source = read_file(source)
    mesh, parts = read_mesh(source, dimension), {}
    if not (names := list(names)):
        return mesh, {}
    groups = groups_of(source)
    usable = [name for name, group in groups.items() if any(dim in (-1, dimension - 1) for dim, _ in group)]
    points = source.p if isinstance(source, skfem.Mesh) else np.atleast_2d(np.asarray(source.points, float).T)
    for name in names:
        if name not in usable:
            raise _unknown(name, groups.get(name), usable, dimension)
        parts[name] = _sides_in(groups[name], points[:dimension], mesh)
    for name, sides in parts.items():
        if not sides.any():
            raise InputError(
                f"The part {name!r} of the mesh holds no side of any cell. Check how it was selected.",
                "boundary",
            )
    return mesh, parts


def _unknown(name: str, group: Group | None, usable: list[str], dimension: int) -> InputError:
    wanted = _KINDS[dimension - 1]
    if group:
        cause = f"The part {name!r} of the mesh is made of {_KINDS[group[0][0]]}, and values go on {wanted}."
    else:
        close = difflib.get_close_matches(name, usable, n=1)
        cause = f"The mesh has no part {name[:60]!r}." + "".join(f" Did you mean {x!r}?" for x in close)
    listed = ", ".join(map(repr, usable[:_MOST_LISTED])) + ", …" * (len(usable) > _MOST_LISTED)
    advice = (
        f"Choose from {listed}."
        if usable
        else f"It names no {wanted} at all. In Gmsh, put them in physical groups and save as .msh; in "
        "scikit-fem, use mesh.with_boundaries."
    )
    return InputError(f"{cause} {advice}", "boundary")


def _sides_in(group: Group, points: Floats, mesh: skfem.Mesh) -> Flags:
    """Reading renumbers nodes and splits faces, so a side counts if one element has all its corners."""
    from scipy.spatial import KDTree

    count, dimension = mesh.p.shape[1], len(points)
    centre = mesh.p.mean(axis=1, keepdims=True)
    local, _ = whitened(mesh.p)
    whitening = np.linalg.lstsq((mesh.p - centre).T, local.T, rcond=0)[0]
    tree = KDTree((mesh.p - centre).T @ whitening)

    def incidence(rows: Integers) -> Any:
        places = np.arange(len(rows)).repeat(rows.shape[1]), rows.ravel()
        return csr_array((np.ones(rows.size), places), (len(rows), count + 1)).sign()

    facets, is_in = incidence(mesh.facets.T), np.zeros(mesh.facets.shape[1], bool)
    for dim, nodes in group:
        if dim in (-1, dimension - 1) and nodes.size:
            distances, nearest = tree.query((points.T[nodes] - centre.T) @ whitening, 2)
            vertices = np.where(distances[..., 0] <= _SAME_NODE * distances[..., 1], nearest[..., 0], count)
            found = (facets @ incidence(vertices).T).max(axis=1).toarray().ravel() == len(mesh.facets)
            # An edge across a corner has both ends in a set of nodes, and is no part of the boundary.
            is_in |= found if dim >= 0 else found & (mesh.f2t[1] < 0)
    return is_in[mesh.t2f.T]


def side_corners(cells: Cells) -> Floats:
    """The reference coordinates of each side's corners: (sides, corners, d)."""
    element = cells.element(1)
    return element.nodes[element.facet_nodes]


def parents_of(cells: Cells, first: Cells) -> Integers:
    """The cell of `first` in which each cell of a refinement of it lies."""
    centres = cells.vertices[cells.corners].mean(axis=1)
    parents, reference = first.locate(centres)
    # A tiny cell fits into the slack with which points are located.
    for stray in np.flatnonzero((parents < 0) | (_heights(first, reference).min(axis=1) <= 0)):
        everywhere = np.einsum("caj,cj->ca", first.inverses, centres[stray] - first.origins)
        parents[stray] = _heights(first, everywhere).min(axis=1).argmax()
    return parents


def inherited(sides: Flags, first: Cells, cells: Cells, parents: Integers) -> Flags:
    """The sides of the refined `cells` that lie in those `sides` of `first`."""
    near = np.flatnonzero(sides[parents].any(axis=1))
    linear, above = cells.element(1), parents[near]
    offsets = cells.mapped(linear.nodes, near) - first.origins[above, None]
    heights = _heights(first, offsets @ first.inverses[above].transpose(0, 2, 1))
    is_on = (heights < _ON_SIDE * heights.max(axis=1, keepdims=True)) & sides[above, None]
    found = np.zeros((len(cells), len(linear.facet_nodes)), bool)
    found[near] = is_on[:, linear.facet_nodes].all(axis=2).any(axis=2)
    return found


def _heights(cells: Cells, reference: Floats) -> Floats:
    """Of reference points (..., d) above each side of the cell: 0 on it, and 1 at the far end."""
    linear = cells.element(1)
    is_off = np.ones((len(linear.nodes), len(linear.facet_nodes)))
    is_off[linear.facet_nodes.T, np.arange(len(linear.facet_nodes))] = 0
    plane = np.linalg.lstsq(np.column_stack([linear.nodes, np.ones(len(is_off))]), is_off)[0].round()
    return reference @ plane[:-1] + plane[-1]
