"""What one step of the chain does, in the units U = βF and h = η/β.

With g the batch's gradient, E v(X') = Σ h^j A_j v, where
A_j = Σ_{|γ| ≤ j} (−1)^|γ| E[g^γ]/γ! ∂^γ Δ^(j−|γ|)/(j − |γ|)!.
The law is stationary if Σ_j A_j*(ρ μ_{k+1−j}) = 0.
"""

from functools import reduce
from itertools import product
from math import comb, factorial, prod

import numpy as np

from tests.gallery.terms import Jet


def row_potentials(case, points, axis, length):
    """βf at points (m, d) for each row, as a series along one of the case's own axes: (length, m, rows)."""
    coordinates = [Jet.line(points[:, [each]], each == axis, length) for each in range(case.dimension)]
    return (case.loss(*coordinates, case.columns) + np.zeros(len(case.counts))) * case.beta


def potential(case, points):
    return row_potentials(case, points, 0, 1).terms[0] @ case.shares


def slopes(case, points):
    """U' and U'' at points (m,) on a line."""
    terms = row_potentials(case, points[:, None], 0, 3).terms @ case.shares
    return terms[1], 2 * terms[2]


def box(case, cut):
    """Corners of a box around {U − min U < cut}, from a scan that closes in on it."""
    # On a line the scan is uniform in asinh u, to reach the ends of a power tail.
    reach, count, warp = (33.0, 2000, np.sinh) if case.dimension == 1 else (60.0, 48, np.positive)
    low, high = np.full(case.dimension, -reach), np.full(case.dimension, reach)
    for _ in range(1 + case.dimension):
        points = grid(low, high, count)
        with np.errstate(over="ignore", invalid="ignore"):
            values = potential(case, warp(points))
        inside = points[values < np.nanmin(values) + cut]
        assert np.abs(inside).max() < reach, "the mass reaches the edge of the scan"
        margin = 1.5 * (high - low) / count
        low, high = inside.min(axis=0) - margin, inside.max(axis=0) + margin
    return warp(low), warp(high)


def grid(low, high, count):
    return np.stack(np.meshgrid(*np.linspace(low, high, count).T), axis=-1).reshape(-1, len(low))


def batch_moments(case, gradients, degree, mean):
    """E[g^γ]/γ! for 0 < |γ| ≤ degree: the Taylor coefficients of E exp(t·g).

    `gradients` has one entry for each axis, and `mean` averages such an entry over the rows.
    """
    rows, size = int(case.counts.sum()), case.batch_size
    if size is None:
        gradients, size, mean = [mean(each) for each in gradients], 1, lambda value: value
    indices = [index for index in product(range(degree + 1), repeat=len(gradients)) if sum(index) <= degree]
    powers = {}
    for index in indices[1:]:
        axis = int(np.flatnonzero(index)[0])
        lower = tuple(count - (each == axis) for each, count in enumerate(index))
        powers[index] = powers[lower] * gradients[axis] if any(lower) else gradients[axis]
    single = {indices[0]: 1} | {
        index: mean(power) / (size ** sum(index) * prod(map(factorial, index)))
        for index, power in powers.items()
    }
    if case.replace:
        return reduce(_times, [single] * size)
    # Newton's identities give the elementary symmetric polynomials of the rows' exp(t·g/size).
    sums = [
        {index: term * (rows * count ** sum(index)) for index, term in single.items()}
        for count in range(size + 1)
    ]
    symmetric = [None]
    for count in range(1, size + 1):
        parts = [_times(symmetric[count - i], sums[i]) for i in range(1, count)] + [sums[count]]
        symmetric.append(
            {index: sum(part[index] * (-1) ** i for i, part in enumerate(parts)) / count for index in indices}
        )
    return {index: term / comb(rows, size) for index, term in symmetric[size].items()}


def _times(first, second):
    result = dict.fromkeys(first, 0)
    for left, right in product(first, second):
        index = tuple(map(sum, zip(left, right, strict=True)))
        if index in result:
            result[index] = first[left] * second[right] + result[index]
    return result
