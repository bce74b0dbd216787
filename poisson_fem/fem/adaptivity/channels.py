"""Which cells matter when wells lie behind high barriers: those with mass, and those that carry the current.

Nearly all that lies below a high saddle has neither. The cells of a grid form a network, with the
conductances c_ij = e^(−U) area/distance. If q_w is the chance of reaching the well w first, the paths from
w to v cross from cell i to cell j at the net rate c_ij (q_w(i) q_v(j) − q_v(i) q_w(j)). An error in a cell
shifts one well against the other in proportion to that. The network sees every route, not only the lowest.
"""

from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.fem.linear.wells import basin_bottoms
from poisson_fem.fem.mesh.cells import box_corners

_TINY = 1e-300


def depths(lowest: Floats, reached: Flags, spans: list[Floats], wells: Integers) -> tuple[Floats, Floats]:
    """For each reached cell: −log of its share of a current, and its height in the basin of one of `wells`.

    `lowest` holds the grid cells' lowest levels, which flatters a coarse cell, and so draws the current to
    it until it is halved. `spans` are their lengths along each axis, and `wells` are indices in the grid.
    """
    indices, levels = np.argwhere(reached), lowest[reached]
    numbers = np.full(reached.shape, -1)
    numbers[reached] = np.arange(len(levels))
    corners = (indices[:, None] + box_corners(reached.ndim)).T
    bottoms = basin_bottoms(levels, np.ravel_multi_index(tuple(corners), np.add(reached.shape, 1)).T)
    first, second, conductances = _links(indices, numbers, levels, spans)
    network = sparse.csr_array((conductances, (first, second)), shape=(len(levels),) * 2)
    network = network + network.T
    chances = _committors(network, bottoms)

    capacities = network[bottoms] @ chances.T
    widest = np.maximum(capacities, _TINY)
    for via in range(len(bottoms)):
        widest = np.maximum(widest, np.minimum.outer(widest[:, via], widest[via]))
    shares = np.full(len(levels), _TINY)
    for w, v in combinations(range(len(bottoms)), 2):
        # Beside the best way between the two, which may lead through other wells.
        net = abs(chances[w, first] * chances[v, second] - chances[v, first] * chances[w, second])
        net *= conductances / widest[w, v]
        through = np.bincount(first, net, len(levels)) + np.bincount(second, net, len(levels))
        shares = np.maximum(shares, through / 2)

    own = numbers[tuple(wells.T)]
    basins = chances[chances[:, own].argmax(axis=0)]
    heights = (levels - levels[own, None] - np.log(basins + _TINY)).min(axis=0)
    return -np.log(shares.clip(max=1)), np.minimum(heights, levels)


def _links(
    indices: Integers, numbers: Integers, levels: Floats, spans: list[Floats]
) -> tuple[Integers, Integers, Floats]:
    """The pairs of cells that share a face, and their conductances."""
    sides = np.column_stack([span[index] for span, index in zip(spans, indices.T, strict=True)])
    parts = []
    for axis in range(len(spans)):
        along = np.moveaxis(numbers, axis, 0)
        is_linked = (along[:-1] >= 0) & (along[1:] >= 0)
        first, second = along[:-1][is_linked], along[1:][is_linked]
        shapes = sides[first].prod(axis=1) / sides[first, axis] / (sides[first, axis] + sides[second, axis])
        # Across a rise t, a weight e^(−U) conducts as t/(e^t − 1) times its lower end (Scharfetter, Gummel).
        rises = abs(levels[first] - levels[second]) + 1e-9
        slopes = np.exp(-np.maximum(levels[first], levels[second])) * rises / -np.expm1(-rises)
        parts.append((first, second, shapes * slopes))
    first, second, conductances = map(np.concatenate, zip(*parts, strict=True))
    return first, second, np.maximum(conductances, _TINY)


def _committors(network: sparse.csr_array, bottoms: Integers) -> Floats:
    """q_w for each bottom, (wells, cells). With no trap left and no pivoting, even e^(−500) is accurate."""
    is_free = np.ones(network.shape[0])
    is_free[bottoms] = 0
    jumps = sparse.diags_array(is_free / network.sum(axis=1).clip(_TINY)) @ network
    # The slight loss keeps cells regular that touch the others only at an edge.
    matrix = sparse.csc_array(sparse.eye_array(len(is_free)) * (1 + 1e-14) - jumps)
    factor = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    arrivals = np.zeros((len(is_free), len(bottoms)))
    arrivals[bottoms, np.arange(len(bottoms))] = 1
    return factor.solve(arrivals).T.clip(min=0)
