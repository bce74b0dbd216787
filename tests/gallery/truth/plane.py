"""In two dimensions, Galerkin's method on polynomials v that are orthonormal under ρ:

∫ρ ∇μ_k·∇v = Σ_{j ≥ 2} ∫ρ μ_{k+1−j} A_j v.

Every derivative falls on v, and differentiation maps the polynomials into themselves, so it is a matrix.
"""

from functools import lru_cache
from math import factorial

import numpy as np
from scipy.linalg import cho_factor, cho_solve, eigvalsh
from scipy.optimize import minimize

from tests.gallery.truth.one_step import batch_moments, box, grid, potential, row_potentials
from tests.gallery.truth.panels import Grading


def solve_in_a_plane(case, extra, degree, count):
    """Points (m, 2), weights, μ_k there and μ_k at the `extra` points, in units of the first scale."""
    points, weights = _quadrature(case, degree, count)
    # The extra points ride along, with weights too small to count.
    size, points = len(points), np.vstack([points, extra])
    weights = np.append(weights, 1e-40 * np.exp(_mode(case)[2] - potential(case, extra)))
    weights /= weights.sum()
    stretch = case.scales / case.scales[0]
    gradients = [row_potentials(case, points, axis, 2).terms[1] / stretch[axis] for axis in range(2)]
    moments = batch_moments(case, gradients, case.order + 1, lambda rows: rows @ case.shares)

    basis, derivatives = _orthonormal(points, weights, degree)
    across, up = (matrix / length for matrix, length in zip(derivatives, stretch, strict=True))
    stiffness = cho_factor((across @ across.T + up @ up.T)[1:, 1:])
    fields = [np.sqrt(weights)]
    for k in range(1, case.order + 1):
        load = np.zeros(len(basis))
        for j in range(2, k + 2):
            indices = [index for index in moments if sum(index) <= j]
            parts = basis @ np.array([fields[k + 1 - j] * moments[index] for index in indices]).T
            for (first, second), part in zip(indices, parts.T, strict=True):
                for matrix in [across] * first + [up] * second:
                    part = -(matrix @ part)
                for _ in range(j - first - second):
                    part = across @ (across @ part) + up @ (up @ part)
                load += part / factorial(j - first - second)
        fields.append(cho_solve(stiffness, load[1:]) @ basis[1:])
    mu = np.array(fields) / fields[0]
    return points[:size], weights[:size], mu[:, :size], mu[:, size:]


def relax_in_a_plane(case, degree, count):
    """The stiffness matrix K's least eigenvalue, and σ² = 2 φ·K⁻¹φ for each observable."""
    points, weights = _quadrature(case, degree, count)
    basis, derivatives = _orthonormal(points, weights, degree)
    stiffness = sum(each @ each.T for each in derivatives * (case.scales[0] / case.scales)[:, None, None])[
        1:, 1:
    ]
    loads = basis[1:] @ (case.observed(points) * np.sqrt(weights)).T
    variances = 2 * (loads * cho_solve(cho_factor(stiffness), loads)).sum(axis=0)
    return eigvalsh(stiffness, subset_by_index=[0, 0])[0], variances


def _quadrature(case, degree, count):
    """Points and weights. They must reach as far as the polynomials do, which is well beyond the mass."""
    cut = 2.2 * degree + 55
    nodes, widths = [], []
    for low, high, centre, sd in zip(*box(case, cut), *_mode(case)[:2], strict=True):
        # Under long tails a uniform grid would leave the bulk a handful of points.
        base = count / (high - low)
        grading = Grading(base, 4 * max(count / 30 - base * sd, 0), ((centre, 4 * sd),))
        nodes.append(grading.inverse(np.arange(grading(low), grading(high)), low, high))
        widths.append(1 / grading.density(nodes[-1]))
    points = np.stack(np.meshgrid(*nodes, indexing="ij"), axis=-1).reshape(-1, 2)
    levels = potential(case, points)
    weights, inside = np.exp(levels.min() - levels) * np.outer(*widths).ravel(), levels < levels.min() + cut
    return points[inside], weights[inside] / weights.sum()


@lru_cache(maxsize=2)
def _mode(case):
    """Where U is least, ρ's width there along each axis, and U."""
    points = grid(*box(case, 20), 40)
    found = minimize(lambda point: potential(case, point[None])[0], points[potential(case, points).argmin()])
    halves = [row_potentials(case, found.x[None], axis, 3).terms[2, 0] @ case.shares for axis in range(2)]
    return found.x, np.maximum(2 * np.array(halves), 1e-6) ** -0.5, found.fun


def _orthonormal(points, weights, degree):
    """sqrt(weights)·p_i at the points, and for each axis the matrix D with ∂p_i = Σ_j D_ij p_j.

    Stieltjes' recurrence, a degree at a time: multiply the last block by each coordinate, remove the two
    blocks before, and keep the leading singular vectors.
    """
    centred = points - weights @ points
    values, vectors = np.linalg.eigh(centred.T * weights @ centred)
    whitening = vectors / np.sqrt(values)
    coordinates = (centred @ whitening).T
    edges = np.cumsum(np.arange(degree + 2))
    size = edges[-1]
    basis = np.empty((size, len(points)))
    basis[0] = np.sqrt(weights)
    multiply, derive = np.zeros((2, size, size)), np.zeros((2, size, size))
    for n in range(degree):
        last, recent, new = (
            slice(*edges[n : n + 2]),
            slice(edges[max(n - 1, 0)], edges[n + 1]),
            slice(*edges[n + 1 : n + 3]),
        )
        raised = (coordinates[:, None] * basis[last]).reshape(2 * n + 2, -1)
        known = raised @ basis[recent].T
        raised -= known @ basis[recent]
        squares, mixing = np.linalg.eigh(raised @ raised.T)
        lengths, mixing = np.sqrt(squares[-n - 2 :]), mixing[:, -n - 2 :]
        basis[new] = (mixing / lengths).T @ raised
        multiply[:, last, recent] = known.reshape(2, n + 1, -1)
        multiply[:, last, new] = (mixing * lengths).reshape(2, n + 1, -1)
        low = edges[n + 1]
        for axis in range(2):
            slopes = derive[axis, last, :low] @ multiply[:, :low, :low]
            slopes[:, :, last] += whitening[axis][:, None, None] * np.eye(n + 1)
            slopes = slopes.reshape(2 * n + 2, low) - known @ derive[axis, recent, :low]
            derive[axis, new, :low] = (mixing / lengths).T @ slopes
    return basis, derive
