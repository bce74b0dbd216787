"""One labelling of the corners of parallelograms and parallelepipeds on which all neighbours agree.

Each axis points along a fixed generic direction, and the axes are sorted by their cosines with it. Cells
that share an edge or a face share those axes, and so make the same choices.
"""

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.fem.mesh.arrays import BINARY_ORDER, adjugate

_DIRECTION = np.array([0.7390851332, 0.5671432904, 0.3183098862])
_AFFINE = 1e-9  # how far a corner may be from its place, in the cell's own widths


def oriented_boxes(local: Floats, rounding: Floats, cells: Integers) -> Integers | None:
    """The cells with corners numbered x + 2y + 4z along their new axes, or None if one is not affine."""
    dimension, numbers = len(local), np.arange(len(cells))
    powers = 2 ** np.arange(dimension)
    bits = numbers // powers[:, None] % 2
    cells = cells[BINARY_ORDER[numbers]]
    offsets = local.take(cells, axis=1)
    offsets = offsets - offsets[:, :1]
    axes = offsets[:, powers]
    volumes, adjugates = adjugate(axes)
    far = bits.sum(axis=0) > 1
    misfit = offsets[:, far] - bits.T[far].astype(float) @ axes
    scaled = np.abs((adjugates[:, :, None] * misfit).sum(axis=1)).max(axis=1)
    noise = np.minimum(rounding @ np.abs(adjugates), 1e-6 * np.abs(volumes))
    if not (scaled < _AFFINE * np.abs(volumes) + noise).all():
        return None
    cosines = (_DIRECTION[:dimension, None, None] * axes).sum(axis=0) / np.sqrt((axes**2).sum(axis=0))
    origin = powers @ (cosines < 0)
    old = origin ^ (bits.T @ powers[np.argsort(-np.abs(cosines), axis=0)])
    return cells[old, np.arange(cells.shape[1])]
