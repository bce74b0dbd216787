"""Names for the array types that cross layers."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

Floats = NDArray[Any]
Integers = NDArray[Any]
Flags = NDArray[Any]
VectorField = Callable[[Floats], Floats]
