"""The symbolic half of a multifrontal factorization over the tree of cells.

An unknown is eliminated at the lowest node of the tree that holds all of its cells. At the leaves
that is static condensation, and above them nested dissection.
"""

from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Flags, Integers
from poisson_fem.compiled import kernel
from poisson_fem.fem.elements.space import Space
from poisson_fem.fem.elements.trunk import Trunk

# A front is large if its panel outgrows the cache, or if it is worth several threads.
_LARGE_PANEL, _LARGE_SIZE = 100_000, 1000


class Fronts(NamedTuple):
    """A node's front is `members[starts[node]:starts[node + 1]]`, ascending: its own `pivots` come first."""

    children: Integers
    ranks: Integers  # each unknown's place in the elimination; the pinned ones come last
    pivots: Integers
    starts: Integers
    members: Integers
    places: Integers  # beside `members`: where a member that is not a pivot stands in the parent's front
    nodes: Integers  # for each cell, its element's node at each place of its front
    panels: Integers  # where each node's columns of the factor start
    is_large: Flags
    sequence: Integers  # the nodes in postorder, so that few updates wait for their parents
    updates: Integers  # where each node's update stands in the workspace, and last that one's size


def plan_fronts(space: Space | Trunk, pinned: Integers) -> Fronts:
    children = space.tree
    owners = _owners(children, space.dofs, space.size)
    nodes = 2 * len(space.cells) - 1
    owners[pinned] = owners[space.idle] = nodes
    ranks = np.empty(space.size, np.int64)
    ranks[np.argsort(owners, kind="stable")] = np.arange(space.size)
    pivots = np.bincount(owners, minlength=nodes + 1)[:nodes]
    cell_ranks = ranks[space.dofs]
    cell_nodes = np.argsort(cell_ranks, axis=1)
    starts, members, places = _merge(children, cell_ranks, cell_nodes, pivots)
    members = members.view(np.uint32)  # unsigned indices spare the kernels a test of each
    sizes = starts[1:] - starts[:-1]
    panels = np.concatenate([[0], np.cumsum(sizes * pivots)])
    is_large = (sizes * pivots > _LARGE_PANEL) | (sizes > _LARGE_SIZE)
    order = schedule(children, (sizes - pivots) ** 2)
    return Fronts(
        children, ranks, pivots, starts, members, places, cell_nodes.view(np.uint64), panels, is_large, *order
    )


@kernel()
def schedule(children: Integers, sizes: Integers) -> tuple[Integers, Integers]:
    """Generations take turns on two stacks, so that no update overwrites those that it is made from."""
    count, nodes = len(children) + 1, len(sizes)
    sequence, sides = np.empty(nodes, np.int64), np.zeros(nodes, np.int64)
    pending = [nodes - 1]
    for position in range(nodes - 1, -1, -1):
        sequence[position] = pending.pop()
        node = sequence[position]
        if node >= count:
            for child in children[node - count]:
                sides[child] = 1 - sides[node]
                pending.append(child)
    updates, tops, most = np.empty(nodes + 1, np.int64), np.zeros(2, np.int64), 0
    for position in range(nodes):
        node = sequence[position]
        updates[node] = tops[sides[node]]
        tops[sides[node]] += sizes[node]
        most = max(most, tops[0] + tops[1])
        if node >= count:
            tops[1 - sides[node]] = updates[children[node - count, 0]]
    # The second stack grows down from the far end. Numba takes two seconds to compile this as array code.
    for node in range(nodes):
        if sides[node]:
            updates[node] = most - updates[node] - sizes[node]
    updates[nodes] = most
    return sequence, updates


@kernel()
def _owners(children: Integers, dofs: Integers, size: int) -> Integers:
    count = len(dofs)
    parents = np.empty(2 * count - 1, np.int64)
    for inner in range(count - 1):
        parents[children[inner, 0]] = parents[children[inner, 1]] = count + inner
    owners = np.full(size, -1, np.int64)
    for cell in range(count):
        for dof in dofs[cell]:
            ours, theirs = cell, owners[dof]
            # Parents are numbered above their children, so the lower of the two climbs.
            while theirs >= 0 and ours != theirs:
                if ours < theirs:
                    ours = parents[ours]
                else:
                    theirs = parents[theirs]
            owners[dof] = ours
    return owners


@kernel()
def _merge(
    children: Integers, cell_ranks: Integers, cell_nodes: Integers, pivots: Integers
) -> tuple[Integers, Integers, Integers]:
    count, free = len(cell_ranks), pivots.sum()
    starts = np.zeros(2 * count, np.int64)
    members = np.empty(3 * cell_ranks.size, np.int32)
    places = np.empty_like(members)
    end = 0
    for cell in range(count):
        for node in cell_nodes[cell]:
            if cell_ranks[cell, node] < free:
                members[end] = cell_ranks[cell, node]
                end += 1
        starts[cell + 1] = end
    for node in range(count, 2 * count - 1):
        left, right = children[node - count]
        i, i_end = starts[left] + pivots[left], starts[left + 1]
        j, j_end = starts[right] + pivots[right], starts[right + 1]
        if end + (i_end - i) + (j_end - j) > len(members):
            members, places = np.concatenate((members, members)), np.concatenate((places, places))
        while i < i_end or j < j_end:
            lowest = min(members[i] if i < i_end else free, members[j] if j < j_end else free)
            if i < i_end and members[i] == lowest:
                places[i] = end - starts[node]
                i += 1
            if j < j_end and members[j] == lowest:
                places[j] = end - starts[node]
                j += 1
            members[end] = lowest
            end += 1
        starts[node + 1] = end
    return starts, members, places
