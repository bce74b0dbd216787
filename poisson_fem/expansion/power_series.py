"""Power series in t = (t_1..t_d), cut at a total degree, at many points at once.

A series is an array (terms, points), with the terms in the order of `multi_indices`.
"""

from functools import cache, reduce
from math import factorial

import numpy as np

from poisson_fem.arrays import Floats, Integers
from poisson_fem.compiled import kernel
from poisson_fem.expansion.indices import index_factorial, multi_indices, parent


class PowerSeries:
    def __init__(self, dimension: int, degree: int) -> None:
        indices = multi_indices(dimension, degree)
        places = {alpha: place for place, alpha in enumerate(indices)}
        self.degree, self.exponents = degree, np.array(indices)
        self.degrees = self.exponents.sum(axis=1)
        self.factorials = np.array([index_factorial(alpha) for alpha in indices], float)
        self._parents = np.array([(places[lower], axis) for lower, axis in map(parent, indices[1:])])
        self.products = np.array(
            [
                (i, j, places[tuple(map(sum, zip(alpha, beta, strict=True)))])
                for i, alpha in enumerate(indices)
                for j, beta in enumerate(multi_indices(dimension, degree - sum(alpha)))
            ]
        )
        """Rows (i, j, k) such that term i times term j is term k."""

    def times(self, left: Floats, right: Floats, left_degree: int | None = None) -> Floats:
        """The product or, given `left_degree`, that of the left factor's terms of this degree."""
        products = self.products
        if left_degree is not None:
            products = products[self.degrees[products[:, 0]] == left_degree]
        return _product(left, right, products)

    def mean_exponential(self, values: Floats, weights: Floats) -> Floats:
        """Σ_i weights_i exp(t·values_i), for values of shape (points, d, rows)."""
        return _moments(np.ascontiguousarray(values), weights, self._parents) / self.factorials[:, None]

    def hermite(self, points: Floats) -> Floats:
        """exp(t·y − |t|²/2), whose terms are He_α(y)/α!."""
        scales = np.array([[1 / factorial(n)] for n in range(self.degree + 1)])
        tables = [scales * np.polynomial.hermite_e.hermevander(y, self.degree).T for y in points.T]
        return reduce(np.multiply, (table[n] for table, n in zip(tables, self.exponents.T, strict=True)))


power_series = cache(PowerSeries)


@kernel(fastmath={"contract"})
def _product(left: Floats, right: Floats, products: Integers) -> Floats:
    result = np.zeros_like(right)
    for i, j, k in products:
        for point in range(right.shape[1]):
            result[k, point] += left[i, point] * right[j, point]
    return result


@kernel(fastmath={"contract", "reassoc"})
def _moments(values: Floats, weights: Floats, parents: Integers) -> Floats:
    moments = np.ones((len(parents) + 1, len(values)))
    powers = np.empty((len(parents) + 1, len(weights)))
    for row in range(len(weights)):
        powers[0, row] = weights[row]
    for point in range(len(values)):
        for term in range(len(parents)):
            lower, along, total = powers[parents[term, 0]], values[point, parents[term, 1]], 0.0
            own = powers[term + 1]
            for row in range(len(weights)):
                power = lower[row] * along[row]
                own[row] = power
                total += power
            moments[term + 1, point] = total
    return moments
