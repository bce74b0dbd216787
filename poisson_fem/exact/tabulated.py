"""A costly smooth field, such as a gradient summed over many rows, as a Chebyshev series on a box."""

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander
from scipy import fft

from poisson_fem.arrays import Floats, VectorField

_SETTLED = 1e-13


def tabulated(field: VectorField, low: Floats, high: Floats) -> VectorField:
    """`field` to rounding. It is called itself outside the box, and everywhere if no series settles."""
    centre, radius, dimension = (high + low) / 2, (high - low) / 2, len(low)
    for size in (16, 28, 48, 80):
        nodes = np.stack(np.meshgrid(*[chebpts1(size)[::-1]] * dimension, indexing="ij"), axis=-1)
        values = field(centre + radius * nodes.reshape(-1, dimension)).reshape(nodes.shape)
        series = fft.dctn(values, axes=range(dimension)) / size**dimension
        last = np.abs(series[np.indices(series.shape[:-1]).max(axis=0) >= size - 3]).max(axis=0)
        if (last <= _SETTLED * np.abs(values.reshape(-1, dimension)).max(axis=0)).all():
            break
    else:
        return field
    for axis in range(dimension):
        np.moveaxis(series, axis, 0)[0] /= 2

    def interpolant(points: Floats) -> Floats:
        places = (points - centre) / radius
        outside = ~(np.abs(places) <= 1).all(axis=1)
        places[outside] = 0
        values = chebvander(places[:, 0], size - 1) @ series.reshape(size, -1)
        if dimension == 2:
            values = (chebvander(places[:, 1], size - 1)[:, None] @ values.reshape(-1, size, 2))[:, 0]
        if outside.any():
            values[outside] = field(points[outside])
        return values

    return interpolant
