"""A trunk space on nested boxes. On a face or edge of a larger box, the smaller ones follow that box.

All cells' coefficients are P u, for the unknowns u. P is built generation by generation: where a part of a
box lies in a face, edge or vertex that a leaf shares or that is itself tied, its coefficients there are
those of the parent's function, restricted. A cell's matrix K becomes PᵀKP.
"""

from functools import reduce

import numpy as np
from scipy import sparse

from poisson_fem.arrays import Floats, Integers, product_grid
from poisson_fem.fem.elements.trunk import Trunk, TrunkElement, trunk_element
from poisson_fem.fem.mesh.cells import box_corners
from poisson_fem.fem.mesh.nested import NestedCells


class NestedTrunk(Trunk):
    """`dofs` lists the unknowns on which each cell depends. The last is idle, and fills short rows."""

    def __init__(self, cells: NestedCells, degree: int, degrees: Integers) -> None:
        self.cells, self.element = cells, trunk_element(cells.dimension, degree)
        count, modes = len(cells), len(self.element.places)
        ties, own = _ties(cells, self.element)
        used = np.unique(own[self.element.within(degrees) & (own >= 0)])
        self._ties = sparse.hstack([ties[:, used], sparse.csr_array((count * modes, 1))], format="csr")
        self.size, self.idle = len(used) + 1, np.array([len(used)])

        rows, columns = self._ties.tocoo().coords
        self.dofs, places = _by_cell(rows // modes, columns, count, len(used))
        parts = self._ties.data, places, self._ties.indptr
        self._local = sparse.csr_array(parts, shape=(count * modes, self.dofs.shape[1]))
        self._is_vertex = np.isin(np.append(used, -2), own[:, self.element.vertices])
        is_link = self._is_vertex[columns]
        links = _by_cell(rows[is_link] // modes, columns[is_link], count, -1)[0]
        self.links = np.where(links < 0, links[:, :1], links)
        self.tree = self._dissection(degrees)

    def of_cell(self, cell: int) -> sparse.csr_array:
        """From the cell's `dofs` to its coefficients."""
        modes = len(self.element.places)
        return self._local[cell * modes : (cell + 1) * modes]

    def tied(self, cells: Integers, entries: Floats, layout: Integers) -> tuple[Floats, Integers]:
        """The element's matrices for these cells, on their `dofs`."""
        size = self.dofs.shape[1]
        matrices = np.empty((len(cells), size, size))
        for cell, own, matrix in zip(cells, entries, matrices, strict=True):
            back = self.of_cell(cell).T
            matrix[:] = back @ (back @ own.take(layout)).T
        return matrices.reshape(len(cells), -1), np.arange(size**2, dtype=np.uint32).reshape(size, size)

    def assembled(self, local: Floats) -> Floats:
        return local.ravel() @ self._ties

    def coefficients(self, vector: Floats) -> Floats:
        return (self._ties @ vector).reshape(len(self.cells), -1)

    def ones(self, cells: Integers) -> Integers:
        return self.links[cells]

    def nearest(self, cells: Integers, points: Integers) -> Integers:
        rows = cells * len(self.element.places) + self.element.nearest_vertices(points)
        return (self._ties[rows].toarray() * self._is_vertex).argmax(axis=1)


def _ties(cells: NestedCells, element: TrunkElement) -> tuple[sparse.csr_array, Integers]:
    """P, with a column for every generation's functions; and each leaf's own columns, or −1 where tied."""
    d, modes = cells.dimension, len(element.places)
    halves = box_corners(d)
    restrictions = sparse.vstack([_restriction(element, half) for half in halves], format="csr")
    # A box's vertices, edges, faces and interior are the nodes of degree 2. These are for each part's.
    doubled = 2 * halves[:, None] + product_grid([np.arange(3)] * d)
    in_parent = ((doubled > 0).astype(int) + (doubled == 4)) @ 3 ** np.arange(d)[::-1]
    of_mode = np.where(element.orders > 0, 1, 2 * element.nodes[element.places]).astype(int)
    of_mode = of_mode @ 3 ** np.arange(d)[::-1]

    numberings = [
        np.unique(each.dofs(element.degree)[:, element.places], return_index=True, return_inverse=True)[1:]
        for each in cells.generations
    ]
    starts = np.cumsum([0, *(len(firsts) for firsts, _ in numberings)])
    blocks, own = [], []
    is_tied = np.zeros((len(cells.conforming), 3**d), bool)
    inherited = sparse.csr_array((starts[1], starts[-1]))
    for g, (generation, split) in enumerate(zip(cells.generations, cells.splits, strict=True)):
        firsts, dofs = numberings[g][0], numberings[g][1].reshape(-1, modes)
        is_free = ~is_tied[:, of_mode]
        free = np.flatnonzero(is_free.ravel()[firsts])
        ties = inherited + sparse.csr_array((np.ones(len(free)), (free, starts[g] + free)), inherited.shape)
        blocks.append(ties[dofs[~split].ravel()])
        own.append(np.where(is_free, starts[g] + dofs, -1)[~split])
        if split.any():
            entities = generation.dofs(2)
            is_held = is_tied | np.isin(entities, entities[~split])
            is_tied = is_held[split][:, in_parent].reshape(-1, 3**d)
            firsts = numberings[g + 1][0]
            tied = np.flatnonzero(is_tied[:, of_mode].ravel()[firsts])
            parents, places = np.divmod(firsts[tied], len(halves) * modes)
            part = restrictions[places].tocoo()
            entries = part.data, (tied[part.row], dofs[split][parents[part.row], part.col])
            inherited = sparse.csr_array(entries, (len(firsts), ties.shape[0])) @ ties
    return sparse.vstack(blocks, format="csr"), np.concatenate(own)


def _restriction(element: TrunkElement, half: Integers) -> sparse.csr_array:
    lines = [sparse.csr_array(element.on_half(side)) for side in half]
    whole = sparse.csr_array(reduce(lambda first, second: sparse.kron(first, second, "csr"), lines))
    return whole[element.places][:, element.places]


def _by_cell(cells: Integers, items: Integers, count: int, filler: int) -> tuple[Integers, Integers]:
    """Each cell's distinct items as a row, and where in that row each of the given ones stands."""
    base = int(items.max()) + 1
    keys, which = np.unique(cells.astype(np.int64) * base + items, return_inverse=True)
    owners = keys // base
    places = np.arange(len(keys)) - np.searchsorted(owners, owners)
    rows = np.full((count, places.max() + 1), filler)
    rows[owners, places] = keys % base
    return rows, places[which]
