"""A degree for each box and axis, in three dimensions, where an unknown with no use is dear.

Each (cell, axis) is allowed the same error θ, and asks for log(error/θ)/log(_GAIN) more degrees. A cell that
would then pass the highest degree is halved instead, and halves need a lower degree than the whole did.
"""

from collections.abc import Iterator

import numpy as np

from poisson_fem.arrays import Flags, Floats, Integers
from poisson_fem.fem.adaptivity.region import SAMPLE_DEGREE, Region
from poisson_fem.fem.elements.space import Space
from poisson_fem.fem.mesh.cells import Cells, halved_boxes
from poisson_fem.fem.mesh.nested import NestedCells
from poisson_fem.fem.mesh.refinement import fitted, sheets

HIGHEST, _LOWEST = 10, 2
# These steer the refinement and no error bar. They were chosen for speed, on ripples, wells and mixtures.
_GAIN = 2.2  # by which one more degree divides an error
_HALF = 0.6  # of a cell's degree, at which its halves are as accurate
_LEVELS_PER_DEGREE = 3.0
_MOST_FALL = 200.0  # of the error that one round aims at, since a rough solve also blames roughly
_WASTE = 2.0  # the most cells that sheets may add, for each that nesting would


def first_degrees(cells: Cells, region: Region, degree: int) -> Integers:
    """The less mass a cell has, the lower. One that matters all the same is found by the first round."""
    samples = region.levels(cells.mapped(cells.element(SAMPLE_DEGREE[3]).nodes), strict=False)
    lowest = np.fmin.reduce(samples, axis=1, initial=np.inf)
    fewer = (lowest.clip(0, 100) // _LEVELS_PER_DEGREE).astype(int)
    return np.repeat((degree - fewer).clip(min(4, degree), degree)[:, None], 3, axis=1)


def improvements(space: Space, errors: Floats, aim: float, region: Region) -> Iterator[Space]:
    """Spaces that should bring `errors`, which are by cell and axis, down to a sum of `aim`.

    All cells have the quadrature of the highest degree among them, so it may be cheaper to halve a few.
    """
    cells, degrees = space.cells, space.degrees
    assert degrees is not None
    aim = np.clip(aim, errors.sum() / _MOST_FALL, errors.sum() / 2)
    wanted = degrees + np.log(np.maximum(errors / _allowance(errors, aim), 1)) / np.log(_GAIN)
    # The quadrature never gets coarser, since it must go on resolving the details.
    for highest in sorted({*range(space.degree, HIGHEST, 2), HIGHEST}):
        left = np.where(wanted > highest, errors / _GAIN ** (highest - degrees), 0.0)
        finer = fitted(_halved(cells, left, aim / 2), region)
        owners = cells.locate(finer.vertices[finer.corners].mean(axis=1))[0]
        lengths = (np.linalg.norm(each, axis=1) for each in (finer.jacobians, cells.jacobians[owners]))
        own = np.where(np.divide(*lengths) < 0.75, 1 + _HALF * (wanted[owners] - 1), wanted[owners])
        yield Space(finer, highest, np.ceil(own - 0.2).astype(int).clip(_LOWEST, highest))
        if left.sum() <= aim / 2:
            return


def _halved(cells: Cells, errors: Floats, spared: float) -> Cells:
    """In sheets, which keep the mesh conforming and halve one axis at a time, unless that is wasteful."""
    alone = _all_but(errors.sum(axis=1), spared)
    if not alone.any():
        return cells
    if isinstance(cells, NestedCells):
        return cells.halved(alone)
    layers = sheets(cells)
    marked = _all_but(np.bincount(layers.ravel(), errors.ravel()), spared)[layers]
    if (2 ** marked.sum(axis=1) - 1).sum() > _WASTE * (2**cells.dimension - 1) * alone.sum():
        return NestedCells(cells).halved(alone)
    return halved_boxes(cells, marked)


def _allowance(errors: Floats, total: float) -> float:
    """θ with Σ min(error, θ) = total."""
    ascending = np.sort(errors, axis=None)
    return float(np.interp(total, np.cumsum(ascending) + ascending * np.arange(errors.size)[::-1], ascending))


def _all_but(errors: Floats, spared: float) -> Flags:
    """All but the smallest, which add up to no more than `spared`."""
    ascending = np.sort(errors)
    least = np.append(ascending, np.inf)[np.searchsorted(np.cumsum(ascending), spared, side="right")]
    # Mirror images differ by rounding, and should be refined together.
    return errors >= 0.999 * least
