"""That affine cells tile one domain: none is flat, none overlaps, and neighbours share whole facets.

Two cells that share a facet must lie on its two sides. A facet of one cell only must be on the boundary:
a probe just outside it may be in no cell. Hanging nodes, cracks and overlaps all fail that test, and so do
neighbours that list a shared facet's vertices in different orders.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from poisson_fem.arrays import Floats, Integers
from poisson_fem.fem.mesh.arrays import adjugate, refusal

_FLAT = 1e-11  # a cell's volume over the product of its axes' lengths
_PROBE = 1e-4  # how far outside its facet a probe is, in cell widths
_PAIRS_AT_ONCE = 2**16


class _Shape(NamedTuple):
    axes: Integers  # the corner at the end of each axis from corner 0
    facets: Integers  # (corners of a facet, facets)
    sides: Floats  # on which side of each facet the cell lies
    probes: Floats  # (d, facets)


@cache
def _shape(dimension: int, count: int) -> _Shape:
    """The reference simplex, or the box whose corners are numbered x + 2y + 4z."""
    if count == dimension + 1:
        corners, axes = np.eye(count)[1:], np.arange(1, count)
        facets = [np.delete(np.arange(count), k) for k in range(count)]
    else:
        axes = 2 ** np.arange(dimension)
        corners = np.arange(count) // axes[:, None] % 2
        facets = [np.flatnonzero(row == side) for row in corners for side in (0, 1)]
    centres = np.array([corners[:, facet].mean(axis=1) for facet in facets]).T
    outward = centres - corners.mean(axis=1, keepdims=True)
    frames = [
        np.column_stack([corners[:, facet[1:dimension]] - corners[:, facet[:1]], direction])
        for facet, direction in zip(facets, outward.T, strict=True)
    ]
    return _Shape(axes, np.array(facets).T, np.sign(np.linalg.det(frames)), centres + 2 * _PROBE * outward)


def verify(points: Floats, local: Floats, cells: Integers) -> None:
    """Refuse what is not a tiling. `local` are the whitened points; `points` only serve the messages."""
    dimension, count = len(points), cells.shape[1]
    shape = _shape(dimension, len(cells))
    corners = local.take(cells, axis=1)
    axes = corners[:, shape.axes] - corners[:, :1]
    volumes, adjugates = adjugate(axes)

    def near(vertices: Integers) -> str:
        return f"near ({', '.join(f'{x:.6g}' for x in points[:, vertices].mean(axis=1))})"

    lengths = np.sqrt((axes**2).sum(axis=0))
    flat = (np.abs(volumes) <= _FLAT * lengths.prod(axis=0)) | (lengths.min(axis=0) < 1e-13)
    if flat.any():
        raise refusal(
            f"The mesh is degenerate: a cell {near(cells[:, flat.argmax()])} has no "
            f"{('length', 'area', 'volume')[dimension - 1]} ({flat.sum()} in all). "
            "Remove such cells, or remesh."
        )

    facets = cells[shape.facets].reshape(len(shape.facets), -1)
    first, second = _equal_columns(facets, points.shape[1])
    sides = np.outer(shape.sides, np.sign(volumes)).ravel()
    uses = np.bincount(np.concatenate([first, second]), minlength=facets.shape[1])
    folded = (sides[first] == sides[second]) | (uses[first] > 1)
    if folded.any():
        raise refusal(
            f"Cells of the mesh overlap {near(facets[:, first[folded.argmax()]])}: one is folded over its "
            "neighbour, or twisted. Check the cells' vertices there, or remesh."
        )

    outer = np.flatnonzero(uses == 0)
    side, owner = np.divmod(outer, count)
    probes = corners[:, 0, owner] + (axes[:, :, owner] * shape.probes[:, side]).sum(axis=1)
    boxes = corners.min(axis=1) - 1e-12, corners.max(axis=1) + 1e-12
    for probe, cell in _in_boxes(probes, *boxes, np.arange(len(outer)), np.arange(count)):
        offsets = probes[:, probe] - corners[:, 0, cell]
        reference = (adjugates[:, :, cell] * offsets).sum(axis=1) / volumes[cell]
        reach = reference.sum(axis=0) if len(cells) == dimension + 1 else reference.max(axis=0)
        inside = (reference.min(axis=0) > -1e-9) & (reach < 1 + 1e-9)
        if inside.any():
            raise refusal(
                f"The mesh is not conforming {near(facets[:, outer[probe[inside.argmax()]]])}: cells there "
                "touch or overlap without sharing a whole side (a hanging node, a crack, or disconnected "
                "parts laid together). Remesh in one piece; in Gmsh, join the parts with BooleanFragments."
            )

    pieces, labels = components(first % count, second % count, count)
    if pieces > 1:
        smallest = np.argmax(labels == np.bincount(labels).argmin())
        raise refusal(
            f"The mesh is disconnected: it has {pieces} pieces that share no side, the smallest "
            f"{near(cells[:, smallest])}. Mesh the region between them too, or remove the stray pieces."
        )


def components(first: Integers, second: Integers, count: int) -> tuple[int, Integers]:
    """The connected components of the graph on `count` nodes with edges first–second."""
    starts = np.concatenate([[0], np.bincount(first, minlength=count).cumsum()])
    edges = csr_array((np.ones(len(first)), second[first.argsort(kind="stable")], starts), (count, count))
    return connected_components(edges, directed=False)


def _equal_columns(facets: Integers, vertices: int) -> tuple[Integers, Integers]:
    keys = np.ravel_multi_index(tuple(facets[:3]), (vertices,) * len(facets[:3]))
    order = keys.argsort(kind="stable")
    keys, last = keys[order], facets[-1, order]
    same = np.flatnonzero((keys[1:] == keys[:-1]) & (last[1:] == last[:-1]))
    return order[same], order[same + 1]


def _in_boxes(
    probes: Floats, low: Floats, high: Floats, some: Integers, cells: Integers
) -> Iterator[tuple[Integers, Integers]]:
    """The pairs of a probe and a cell whose box holds it, found by halving the probes."""
    here = probes[:, some]
    if len(some) * len(cells) <= _PAIRS_AT_ONCE or len(some) == 1:
        holds = ((low[:, None] <= here[:, :, None]) & (here[:, :, None] <= high[:, None])).all(axis=0)
        probe, cell = np.divmod(np.flatnonzero(holds), len(cells))
        yield some[probe], cells[cell]
        return
    order = here[np.ptp(here, axis=1).argmax()].argsort()
    for half in (order[: len(some) // 2], order[len(some) // 2 :]):
        least, most = here[:, half].min(axis=1)[:, None], here[:, half].max(axis=1)[:, None]
        meets = np.flatnonzero(((low <= most) & (least <= high)).all(axis=0))
        yield from _in_boxes(probes, low.take(meets, 1), high.take(meets, 1), some[half], cells[meets])
