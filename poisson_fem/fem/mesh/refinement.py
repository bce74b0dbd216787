"""Refinement: boxes by sheets unless nested, simplices one by one, and the trimming of a mesh to a region."""

import logging

import numpy as np

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.errors import LimitError
from poisson_fem.fem.adaptivity.region import SAMPLE_DEGREE, Region
from poisson_fem.fem.mesh.cells import Cells, corners_by_bits, halved_boxes, linked_groups
from poisson_fem.fem.mesh.nested import NestedCells
from poisson_fem.fem.mesh.splitting import split_into_simplices

_MOST_CELLS = 400_000
_MOST_HALVINGS = 80
_INSET = 5e-3  # of a cell, so that a loss may be infinite on a domain's boundary, as −log(x) is at 0

# scikit-fem warns of the layout of arrays that its own bisection made.
logging.getLogger("skfem.mesh.mesh").addFilter(lambda record: "C_CONTIGUOUS" not in str(record.msg))


def sheets(cells: Cells) -> Integers:
    """Halving a box along an axis forces the same on a whole layer of boxes: its sheet, (cells, d)."""
    corners = corners_by_bits(cells)
    ends = np.stack(
        [np.moveaxis(corners, 1 + axis, 0).reshape(2, len(cells), -1) for axis in range(cells.dimension)],
        axis=2,
    )
    keys, edges = np.unique(ends[0] * len(cells.vertices) + ends[1], return_inverse=True)
    return linked_groups(edges.reshape(ends.shape[1:]), len(keys))


def refined(cells: Cells, marked: Flags, widths: Floats) -> Cells:
    """`marked` is (cells, d) for boxes, and (cells, 1) for simplices. Lengths are measured in `widths`."""
    if isinstance(cells, NestedCells):
        return cells.halved(marked.sum(axis=1) > 0)
    if not cells.are_simplices:
        layers = sheets(cells)
        return halved_boxes(cells, np.isin(layers, layers[marked]))
    mesh = Cells(cells.vertices / widths, cells.corners).mesh
    # scikit-fem's bisection of tetrahedra reseeds NumPy's global generator, which is the user's.
    state = np.random.get_state()  # noqa: NPY002
    mesh = mesh.refined(np.flatnonzero(marked))
    np.random.set_state(state)  # noqa: NPY002
    return Cells(mesh.p.T * widths, np.sort(mesh.t.T, axis=1))


def uniformly_refined(cells: Cells) -> Cells:
    marked = np.ones((len(cells), 1 if cells.are_simplices else cells.dimension), bool)
    return refined(cells, marked, np.ones(cells.dimension))


def as_simplices(cells: Cells) -> Cells:
    return (
        cells if cells.are_simplices or cells.dimension == 1 else Cells.of(split_into_simplices(cells.mesh))
    )


def fitted(cells: Cells, region: Region) -> Cells:
    """The cells that meet the region, refined until none is too steep. Nested ones are all kept."""
    for _ in range(_MOST_HALVINGS):
        element = cells.element(SAMPLE_DEGREE[cells.dimension])
        nodes = element.nodes + region.is_bounded * _INSET * (element.nodes.mean(axis=0) - element.nodes)
        samples = region.levels(cells.mapped(nodes), strict=False)
        well_cells = cells.locate(region.wells)[0]
        lowest = region.lowest_levels(samples, well_cells)
        if not cells.are_simplices:
            samples = samples.reshape(len(cells), *(element.degree + 1,) * cells.dimension)
        steep = region.too_steep(samples, lowest)
        if not steep.any():
            if region.is_bounded or isinstance(cells, NestedCells):
                return cells
            cells = cells.kept(lowest < region.cut)
            return cells.kept(cells.pieces == cells.pieces[lowest[lowest < region.cut].argmin()])
        if len(cells) > _MOST_CELLS:
            break
        cells = refined(cells, steep, region.levels.frame.widths)
    advice = "Lower beta" if region.is_bounded else "Leave the mesh to the solver"
    raise LimitError(
        f"The loss changes too fast for the mesh: {len(cells):,} cells do not resolve it. "
        f"{advice}, or reparametrize so that the posterior is rounder.",
        field="mesh",
    )
