"""Quadrature on the unit cube and the unit simplex. Every weight is positive, so matrices stay definite."""

from dataclasses import dataclass
from functools import cache, reduce

import numpy as np
from numpy.polynomial import Legendre, legendre

from poisson_fem.arrays import Floats, product_grid


@dataclass(frozen=True, eq=False)
class Rule:
    points: Floats
    weights: Floats


@cache
def gauss_line(count: int, power: int = 0) -> Rule:
    """Gauss–Jacobi on [0, 1] for the weight (1 − t)^power."""
    if power:
        from scipy.special import roots_jacobi  # slow to import, and boxes do without

        points, weights = roots_jacobi(count, power, 0)
    else:
        points, weights = legendre.leggauss(count)
    return Rule((points + 1) / 2, weights / 2 ** (power + 1))


@cache
def lobatto_points(degree: int) -> Floats:
    """The degree + 1 Gauss–Lobatto points of [0, 1]; the midpoint for degree 0."""
    if degree < 2:
        return np.array([0.0, 1.0] if degree else [0.5])
    slope = Legendre.basis(degree).deriv()
    roots: Floats = np.real(slope.roots()).astype(float)
    roots -= slope(roots) / slope.deriv()(roots)  # Newton's step gains the last digit
    return np.concatenate([[0.0], ((roots - roots[::-1]) / 2 + 1) / 2, [1.0]])


def _product(lines: list[Rule]) -> Rule:
    weights = reduce(np.multiply.outer, [line.weights for line in lines])
    return Rule(product_grid([line.points for line in lines]), weights.ravel())


def _repeated(line: Rule, pieces: int) -> Rule:
    points = (np.arange(pieces)[:, None] + line.points).ravel() / pieces
    return Rule(points, np.tile(line.weights, pieces) / pieces)


def cube_rule(dimension: int, count: int, pieces: int = 1) -> Rule:
    """`count` Gauss points in each of `pieces` equal parts of every axis."""
    return _product([_repeated(gauss_line(count), pieces)] * dimension)


def simplex_rule(dimension: int, count: int, pieces: int = 1) -> Rule:
    """The cube's rule, collapsed by x_i = t_i Π_{j<i} (1 − t_j)."""
    powers = range(dimension - 1, -1, -1)
    if pieces == 1:
        cube = _product([gauss_line(count, power) for power in powers])
    else:
        line = _repeated(gauss_line(count), pieces)
        cube = _product([Rule(line.points, line.weights * (1 - line.points) ** power) for power in powers])
    points = cube.points.copy()
    points[:, 1:] *= np.cumprod(1 - cube.points[:, :-1], axis=1)
    return Rule(points, cube.weights)
