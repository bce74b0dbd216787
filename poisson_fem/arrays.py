"""Names for the array types that cross layers, the machine epsilon, and grids and blocks of points."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]
Integers = NDArray[Any]
Flags = NDArray[Any]
VectorField = Callable[[Floats], Floats]

EPSILON = float(np.finfo(float).eps)


def product_grid(lines: list[Floats]) -> Floats:
    """Every combination of the lines' entries, the last axis running fastest."""
    return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, len(lines))


def plane_through(point: Floats, pair: Sequence[int], lines: Floats) -> tuple[Floats, Floats, Floats]:
    """A grid of two `lines` in this `pair` of coordinates: each of the two as a matrix, and the points."""
    across, up = np.meshgrid(*lines)
    points = np.tile(point, (across.size, 1))
    points[:, pair] = np.column_stack([across.ravel(), up.ravel()])
    return across, up, points


def slices(count: int, size: int) -> list[slice]:
    """Successive blocks of `size` that cover `count` items. The last may be shorter."""
    return [slice(first, min(first + size, count)) for first in range(0, count, size)]


def spread_places(count: int, most: int) -> Integers:
    """Up to `most` places among `count`, evenly from the first to the last."""
    return np.unique(np.linspace(0, count - 1, most).astype(int))
