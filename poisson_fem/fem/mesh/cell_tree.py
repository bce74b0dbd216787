"""A binary tree over the cells by recursive bisection. It orders the factorization and locates points.

Nodes 0..c−1 are the cells. The others follow in postorder, and `children[node − c]` are their halves.
"""

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.compiled import kernel


@kernel()
def _balanced_gap(keys: Floats) -> int:
    """The split of sorted keys nearest to the middle that separates no tie, so that it follows grid lines."""
    size = len(keys)
    tie = 1e-9 * (keys[-1] - keys[0])
    for distance in range(size // 3 + 1):
        for split in (size // 2 - distance, size // 2 + distance):
            if 0 < split < size and keys[split] - keys[split - 1] > tie:
                return split
    return size // 2


@kernel()
def _lightest_cut(
    keys: Floats, cells: Integers, corners: Integers, weights: Floats, loads: Floats, last: Integers
) -> tuple[int, float]:
    """Of the sorted cells: the split with the least load on its vertices for what it parts, and that cost."""
    size = len(cells)
    changes, total = np.zeros(size + 1), 0.0
    for i in range(size):
        total += weights[cells[i]]
        for vertex in corners[cells[i]]:
            last[vertex] = i
    for i in range(size):
        for vertex in corners[cells[i]]:
            if last[vertex] > i:
                changes[i + 1] += loads[vertex]
                changes[last[vertex] + 1] -= loads[vertex]
                last[vertex] = -1
    best, best_split, cut, below = 1e300, size // 2, 0.0, 0.0
    for split in range(1, size):
        cut += changes[split]
        below += weights[cells[split - 1]]
        cost = cut / (below * (total - below))
        if cost < best and keys[split] - keys[split - 1] > 1e-9 * (keys[-1] - keys[0]):
            best, best_split = cost, split
    return best_split, best


@kernel()
def bisect(centres: Floats, directions: Floats, corners: Integers, weights: Floats) -> Integers:
    """Halve the cells again and again, along whichever of a cell's `directions` cuts fewest vertices.

    Unless `weights` is empty, it says how many unknowns a cell has on a face, and the parts may be unequal.
    """
    count, dimension = centres.shape
    children = np.empty((count - 1, 2), np.int64)
    # Loops, since each of NumPy's functions would add a fraction of a second to the first run's compilation.
    order, best_order, trial = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count, np.int64)
    vertices = 0
    for cell in range(count):
        order[cell] = best_order[cell] = cell
        for vertex in corners[cell]:
            vertices = max(vertices, vertex + 1)
    seen, stamp = np.zeros(vertices, np.int64), 0
    pending = [(0, count, -1, 0)]
    free = count - 1
    loads = np.zeros(len(seen))
    for cell in range(len(weights)):
        for vertex in corners[cell]:
            loads[vertex] = max(loads[vertex], weights[cell])
    while pending:
        low, high, parent, side = pending.pop()
        size = high - low
        if size == 1:
            if parent >= 0:
                children[parent, side] = order[low]
            continue
        free -= 1
        if parent >= 0:
            children[parent, side] = count + free
        best, best_split = np.inf, size // 2
        keys, sorted_keys = np.empty(size), np.empty(size)
        for axis in range(dimension):
            for i in range(size):
                keys[i] = 0.0
                for j in range(dimension):
                    keys[i] += centres[order[low + i], j] * directions[order[low], axis, j]
            ranks = np.argsort(keys)
            for i in range(size):
                sorted_keys[i], trial[i] = keys[ranks[i]], order[low + ranks[i]]
            if len(weights):
                split, cost = _lightest_cut(sorted_keys, trial[:size], corners, weights, loads, seen)
            else:
                split = _balanced_gap(sorted_keys)
                stamp += 1
                shared = 0
                for i in range(size):
                    for vertex in corners[trial[i]]:
                        if i < split:
                            seen[vertex] = stamp
                        elif seen[vertex] == stamp:
                            seen[vertex] = 0
                            shared += 1
                cost = shared / (split * (size - split))
            if cost < best:
                best, best_split = cost, split
                for i in range(size):
                    best_order[i] = trial[i]
        for i in range(size):
            order[low + i] = best_order[i]
        pending.append((low, low + best_split, free, 0))
        pending.append((low + best_split, high, free, 1))
    return children


@kernel()
def grow_boxes(children: Integers, boxes: Floats) -> None:
    """Fill in the inner nodes' bounding boxes, (node, low or high, axis), from the cells'."""
    count = len(children) + 1
    for inner in range(count - 1):
        left, right = children[inner]
        for axis in range(boxes.shape[2]):
            boxes[count + inner, 0, axis] = min(boxes[left, 0, axis], boxes[right, 0, axis])
            boxes[count + inner, 1, axis] = max(boxes[left, 1, axis], boxes[right, 1, axis])


@kernel()
def find_cells(
    points: Floats, children: Integers, boxes: Floats, origins: Floats, inverses: Floats, simplices: bool
) -> tuple[Integers, Floats]:
    """The cell of each point (−1 outside the mesh), and its reference coordinates there."""
    count, dimension = origins.shape
    cells = np.full(len(points), -1, np.int64)
    reference = np.zeros(points.shape)
    pending = np.empty(count + 1, np.int64)
    for i in range(len(points)):
        pending[0], depth = 2 * count - 2, 1
        while depth > 0:
            depth -= 1
            node, inside = pending[depth], True
            for axis in range(dimension):
                inside &= boxes[node, 0, axis] <= points[i, axis] <= boxes[node, 1, axis]
            if inside and node >= count:
                pending[depth], pending[depth + 1] = children[node - count]
                depth += 2
            elif inside:
                total = 0.0
                for axis in range(dimension):
                    coordinate = 0.0
                    for j in range(dimension):
                        coordinate += inverses[node, axis, j] * (points[i, j] - origins[node, j])
                    reference[i, axis] = coordinate
                    total += coordinate
                    inside &= -1e-8 <= coordinate <= 1 + 1e-8
                if inside and (total <= 1 + 1e-8 or not simplices):
                    cells[i] = node
                    break
    return cells, reference
