"""A scikit-fem mesh as affine images x = origin + J ξ of one reference cell."""

from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.fem.elements.box import BoxElement
from poisson_fem.fem.elements.element import LagrangeElement
from poisson_fem.fem.elements.simplex import SimplexElement
from poisson_fem.fem.mesh import cell_tree
from poisson_fem.fem.mesh.arrays import KINDS, MESH_TYPES
from poisson_fem.fem.mesh.checks import components

_MESHES = {KINDS[kind]: mesh_type for kind, mesh_type in MESH_TYPES.items()}


@lru_cache(maxsize=24)
def _element(dimension: int, simplices: bool, degree: int) -> LagrangeElement:
    return SimplexElement(dimension, degree) if simplices else BoxElement(dimension, degree)


def box_corners(dimension: int) -> Integers:
    """The unit box's corners, in scikit-fem's order."""
    return _element(dimension, False, 1).refdom.p.T.astype(int)


def linked_groups(rows: Integers, count: int) -> Integers:
    """The connected component of each row, where rows are linked through the items, of `count`, in them."""
    first = np.broadcast_to(rows[..., :1], rows.shape)
    return components(first.ravel(), rows.ravel(), count)[1][rows[..., 0]]


class Cells:
    """`vertices` is (v, d). `corners` is (c, corners), in scikit-fem's order and canonically oriented."""

    def __init__(self, vertices: Floats, corners: Integers) -> None:
        self.vertices = np.ascontiguousarray(vertices, dtype=float)
        self.corners = np.ascontiguousarray(corners, dtype=np.int64)
        self.dimension: int = vertices.shape[1]
        self.are_simplices = self.dimension > 1 and corners.shape[1] == self.dimension + 1
        spanning = np.vstack([np.zeros(self.dimension), np.eye(self.dimension)])
        which = (spanning[:, None] == self.element(1).refdom.p.T).all(axis=2).argmax(axis=1)
        ends = self.vertices[self.corners[:, which]]
        self.origins = np.ascontiguousarray(ends[:, 0])
        self.jacobians = (ends[:, 1:] - ends[:, :1]).transpose(0, 2, 1)
        self.inverses = np.linalg.inv(self.jacobians)
        self.determinants = abs(np.linalg.det(self.jacobians))

    @classmethod
    def of(cls, mesh: Any) -> "Cells":
        return cls(mesh.p.T, mesh.t.T)

    def __len__(self) -> int:
        return len(self.corners)

    def __reduce__(self) -> tuple[type, tuple[Floats, Integers]]:
        return Cells, (self.vertices, self.corners)

    @cached_property
    def mesh(self) -> Any:
        kind = _MESHES[self.dimension, self.corners.shape[1]]
        return kind(np.ascontiguousarray(self.vertices.T), np.ascontiguousarray(self.corners.T))

    @cached_property
    def aspect(self) -> float:
        """The thinnest cell's ratio of length to width."""
        return float(np.prod(np.linalg.norm([self.jacobians, self.inverses], axis=(2, 3)), axis=0).max())

    def element(self, degree: int) -> LagrangeElement:
        return _element(self.dimension, self.are_simplices, degree)

    def dofs(self, degree: int) -> Integers:
        """scikit-fem's number for each cell's nodes, in lattice order: by kind of entity, then by entity."""
        (entities, counts), element = self._entities, self.element(degree)
        sizes = element.entity_sizes
        firsts = np.array([0, *accumulate(count * size for count, size in zip(counts, sizes, strict=True))])
        entity, kind, place = element.node_entities
        return entities.take(entity, axis=1) * np.array(sizes)[kind] + (firsts[kind] + place)

    @cached_property
    def _entities(self) -> tuple[Integers, list[int]]:
        """Each cell's vertices, edges, facets and itself, numbered by kind; and each kind's count."""
        mesh, none = self.mesh, np.empty((0, len(self)), np.int64)
        edges, facets = mesh.t2e if self.dimension == 3 else none, mesh.t2f if self.dimension > 1 else none
        kinds = mesh.t, edges, facets, np.arange(len(self))[None]
        return np.vstack(kinds).T.copy(), [int(kind.max(initial=-1)) + 1 for kind in kinds]

    @property
    def conforming(self) -> "Cells":
        """The same domain in cells that meet face to face."""
        return self

    def mapped(self, reference: Floats, which: Any = slice(None)) -> Floats:
        """The same reference points (m, d) in each chosen cell: (cells, m, d)."""
        maps = np.concatenate([self.jacobians[which].transpose(0, 2, 1), self.origins[which, None]], axis=1)
        extended = np.ones((len(reference), self.dimension + 1))
        extended[:, :-1] = reference
        return extended @ maps

    def kept(self, keep: Flags) -> "Cells":
        # Renumbering keeps the vertices' order, on which the simplices' orientation rests.
        used, corners = np.unique(self.corners[keep], return_inverse=True)
        return Cells(self.vertices[used], corners.reshape(-1, self.corners.shape[1]))

    @cached_property
    def pieces(self) -> Integers:
        """The connected piece to which each cell belongs."""
        return linked_groups(self.corners, len(self.vertices))

    @cached_property
    def boundary(self) -> tuple[Integers, Integers]:
        """The cell and the local facet number of each boundary facet."""
        facets = self.mesh.t2f.T
        cells, sides = np.nonzero(np.bincount(facets.ravel())[facets] == 1)
        return cells, sides

    @cached_property
    def tree(self) -> Integers:
        return self.dissection(self.corners, np.empty(0))

    def dissection(self, links: Integers, weights: Floats) -> Integers:
        axes = np.broadcast_to(np.eye(self.dimension), self.inverses.shape)
        directions = np.array(axes if self.are_simplices else self.inverses, order="C")
        return cell_tree.bisect(self.vertices[self.corners].mean(axis=1), directions, links, weights)

    @cached_property
    def _boxes(self) -> Floats:
        corners = self.vertices[self.corners]
        low, high = corners.min(axis=1), corners.max(axis=1)
        boxes = np.empty((2 * len(self) - 1, 2, self.dimension))
        boxes[: len(self)] = np.stack([low - 1e-8 * (high - low), high + 1e-8 * (high - low)], axis=1)
        cell_tree.grow_boxes(self.tree, boxes)
        return boxes

    def locate(self, points: Floats) -> tuple[Integers, Floats]:
        """The cell of each point (−1 outside the mesh), and its reference coordinates there."""
        points = np.ascontiguousarray(points, dtype=float)
        return cell_tree.find_cells(
            points, self.tree, self._boxes, self.origins, self.inverses, self.are_simplices
        )


def corners_by_bits(cells: Cells) -> Integers:
    """Each box's vertex numbers, indexed by the corner's reference coordinates: (cells, 2, …, 2)."""
    order = np.lexsort(box_corners(cells.dimension).T[::-1])
    return cells.corners[:, order].reshape(len(cells), *(2,) * cells.dimension)


def halved_boxes(cells: Cells, split: Flags) -> Cells:
    """Conforming only if whole sheets are split."""
    # A new vertex is the centre of an edge, face or box, named by that one's first and last corner.
    bits, corners = box_corners(cells.dimension), corners_by_bits(cells)
    parents, halves = np.nonzero((split[:, None] | (bits == 0)).all(axis=2))
    doubled = np.where(split[parents, None], bits[halves, None] + bits, 2 * bits)
    first, last = (
        corners[parents[:, None], *np.moveaxis(end, 2, 0)] for end in (doubled // 2, (doubled + 1) // 2)
    )
    keys, numbers = np.unique(first * len(cells.vertices) + last, return_inverse=True)
    first, last = np.divmod(keys, len(cells.vertices))
    return Cells((cells.vertices[first] + cells.vertices[last]) / 2, numbers.reshape(len(parents), -1))
