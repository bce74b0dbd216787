"""Evenly spread points at which to look at a potential: in a box, and at every scale around a centre."""

import numpy as np

from poisson_fem.arrays import Floats

# The root above one of t^(d+1) = t + 1: multiples of its inverse powers fill a cube evenly.
_GOLDEN = {1: 1.618033988749895, 2: 1.324717957244746, 3: 1.2207440846057596}


def cube(count: int, dimension: int, skip: int = 0) -> Floats:
    """Points of the unit cube. Those after the first `skip` fall in the gaps between them."""
    strides = _GOLDEN[dimension] ** -np.arange(1.0, dimension + 1)
    return (0.5 + np.arange(skip + 1, skip + count + 1)[:, None] * strides) % 1.0


def shells(count: int, dimension: int, decades: tuple[float, float, float, float]) -> Floats:
    """Points in all directions, with log₁₀ radius between the outer `decades`, mostly between the inner."""
    radii = 10.0 ** np.interp(np.linspace(0, 1, count), [0, 0.05, 0.85, 1], decades)
    if dimension == 1:
        return (radii * (-1.0) ** np.arange(count))[:, None]
    spread = cube(count, dimension - 1)
    angles = 2 * np.pi * spread[:, 0]
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    if dimension == 3:
        heights = 2 * spread[:, 1:] - 1
        directions = np.hstack([directions * np.sqrt(1 - heights**2), heights])
    return radii[:, None] * directions


def burst(count: int, dimension: int, decades: tuple[float, float, float, float]) -> Floats:
    """Shells, with a share of the points on the coordinate axes, where the wells of symmetric losses lie."""
    lengths = shells(count // (6 * dimension) * (dimension > 1), 1, decades)
    rays = (lengths[:, :, None] * np.eye(dimension)).reshape(-1, dimension)
    return np.vstack([shells(count - len(rays), dimension, decades), rays])
