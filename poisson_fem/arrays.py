"""Names for the array types that cross layers, the machine epsilon, and a grid of points."""

from collections.abc import Callable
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
