"""Adaptive piecewise Chebyshev interpolation and integration, of many functions of one variable at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev

from poisson_fem.arrays import Floats, Integers

_DEGREE = 16
# The ends are nodes, so that a tail reaching into a wide panel is seen.
_NODES = chebyshev.chebpts2(_DEGREE + 1)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, _DEGREE)).T
_INTEGRALS = np.array([0 if n % 2 else 2 / (1 - n**2) for n in range(_DEGREE + 1)])


@dataclass(frozen=True, eq=False)
class Panels:
    """Panel i holds the function `owners[i]` on the interval centres[i] ± radii[i]."""

    owners: Integers
    centres: Floats
    radii: Floats
    coefficients: Floats

    @property
    def integrals(self) -> Floats:
        return self.radii * (self.coefficients @ _INTEGRALS)


def resolve(
    function: Callable[[Integers, Floats], Floats], count: int, edges: Floats, tol: float, depth: int
) -> Panels:
    """Halve panels, at most `depth` times, until each one's last coefficients integrate to under `tol`.

    `function(owners, places)` evaluates the functions numbered `owners`, of which there are `count`.
    """
    owners = np.repeat(np.arange(count), len(edges) - 1)
    centres, radii = np.tile((edges[1:] + edges[:-1]) / 2, count), np.tile(np.diff(edges) / 2, count)
    finished = []
    for halvings in range(depth + 1):
        places = centres[:, None] + radii[:, None] * _NODES
        coefficients = (
            function(owners.repeat(len(_NODES)), places.ravel()).reshape(places.shape) @ _TO_COEFFICIENTS
        )
        rough = (radii * np.abs(coefficients[:, -3:]).max(axis=1) > tol) & (halvings < depth)
        finished.append((owners[~rough], centres[~rough], radii[~rough], coefficients[~rough]))
        if not rough.any():
            break
        radii = radii[rough] / 2
        centres = np.concatenate([centres[rough] - radii, centres[rough] + radii])
        owners, radii = np.tile(owners[rough], 2), np.tile(radii, 2)
    parts = [np.concatenate(part) for part in zip(*finished, strict=True)]
    order = np.argsort(parts[1], kind="stable")
    return Panels(*(part[order] for part in parts))
