"""The symbolic half of a multifrontal factorization over the tree of cells.

An unknown is eliminated at the lowest node of the tree that holds all of its cells. At the leaves
that is static condensation, and above them nested dissection.
"""

from typing import Any, NamedTuple

import numpy as np

from poisson_fem.arrays import Integers
from poisson_fem.compiled import kernel
from poisson_fem.fem.elements.space import Space
from poisson_fem.fem.elements.trunk import Trunk

# A front is large if its panel outgrows the cache, or if it is worth several threads.
_LARGE_PANEL, _LARGE_SIZE = 100_000, 1000
_OVERREAD = 8  # `sides` are read a vector at a time


class Fronts(NamedTuple):
    """A node's front is `members[starts[node]:starts[node + 1]]`, ascending: its own `pivots` come first."""

    children: Integers
    ranks: Integers  # each unknown's place in the elimination; the pinned ones come last
    pivots: Integers
    starts: Integers
    members: Integers
    sides: Integers  # beside `members`: 1 if the first child hands it up, 2 if the second does, 3 if both
    nodes: Integers  # for each cell, its element's node at each place of its front
    panels: Integers  # where each node's columns of the factor start
    packed: Integers  # 1, or 0 for a large front
    sequence: Integers  # the nodes in postorder, so that few updates wait for their parents
    updates: Integers  # where each node's update stands in the workspace, and last that one's size


def plan_fronts(space: Space | Trunk, pinned: Integers) -> Fronts:
    children = space.tree
    owners = _owners(children, space.dofs, space.size)
    owners[pinned] = owners[space.idle] = 2 * len(space.cells) - 1
    *parts, sizes = _merge(children, space.dofs, owners, _LARGE_PANEL)
    return Fronts(children, *parts, *schedule(children, sizes))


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
def _merge(children: Integers, dofs: Integers, owners: Integers, large_panel: int) -> tuple[Any, ...]:
    """The fields of `Fronts` from `ranks` to `packed`, and the updates' sizes. The sorts go by counting."""
    (count, width), nodes = dofs.shape, 2 * len(dofs) - 1
    pivots, firsts = np.zeros(nodes + 1, np.int64), np.zeros(nodes + 1, np.int64)
    for owner in owners:
        pivots[owner] += 1
    for node in range(nodes):
        firsts[node + 1] = firsts[node] + pivots[node]
    ranks, free = np.empty(len(owners), np.int64), firsts[nodes]
    for dof in range(len(owners)):
        ranks[dof] = firsts[owners[dof]]
        firsts[owners[dof]] += 1

    # Each rank has a list of the places in cells where it stands, counted from 1.
    heads, links = np.zeros(len(owners), np.int64), np.empty(dofs.size + 1, np.int64)
    starts, end = np.zeros(nodes + 1, np.int64), 0
    for cell in range(count):
        for node in range(width):
            rank, entry = ranks[dofs[cell, node]], cell * width + node + 1
            links[entry], heads[rank] = heads[rank], entry
            end += rank < free
        starts[cell + 1], firsts[cell] = end, 0
    # Unsigned indices spare the kernels a test of each.
    members, sides = np.empty(3 * dofs.size, np.uint32), np.empty(3 * dofs.size, np.uint8)
    cell_nodes = np.empty((count, width), np.uint32)
    for rank in range(free):
        entry = heads[rank]
        while entry:
            cell = (entry - 1) // width
            members[starts[cell] + firsts[cell]] = rank
            cell_nodes[cell, firsts[cell]] = entry - 1 - cell * width
            firsts[cell] += 1
            entry = links[entry]

    for node in range(count, 2 * count - 1):
        left, right = children[node - count]
        i, i_end = starts[left] + pivots[left], starts[left + 1]
        j, j_end = starts[right] + pivots[right], starts[right + 1]
        while end + (i_end - i) + (j_end - j) + _OVERREAD > len(members):
            members, sides = np.concatenate((members, members)), np.concatenate((sides, sides))
        while i < i_end or j < j_end:
            lowest = min(members[i] if i < i_end else free, members[j] if j < j_end else free)
            in_left, in_right = i < i_end and members[i] == lowest, j < j_end and members[j] == lowest
            members[end], sides[end] = lowest, in_left + 2 * in_right
            i, j = i + in_left, j + in_right
            end += 1
        starts[node + 1] = end

    panels, packed, sizes = (
        np.zeros(nodes + 1, np.int64),
        np.empty(nodes, np.int64),
        np.empty(nodes, np.int64),
    )
    for node in range(nodes):
        size, own = starts[node + 1] - starts[node], pivots[node]
        packed[node] = size * own <= large_panel and size <= _LARGE_SIZE
        panels[node + 1] = panels[node] + size * own - packed[node] * own * (own - 1) // 2
        sizes[node] = (size - own) * (size - own) - packed[node] * (size - own) * (size - own - 1) // 2
    return ranks, pivots[:nodes], starts, members, sides, cell_nodes, panels, packed, sizes
