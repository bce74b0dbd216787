"""In one dimension the stationary flux vanishes, which gives μ_k' at each point with no equation to solve:

ρ μ_k' = Σ_{j ≥ 2} Σ_{r ≤ j} (−1)^r/(j − r)! (−∂)^(2j − r − 1) (E[g^r]/r! ρ μ_{k+1−j}).

Derivatives come from Taylor series, and μ_k from Chebyshev quadrature on panels, both in long double.
"""

from math import factorial

import numpy as np

from tests.gallery.one_step import batch_moments, box, row_potentials
from tests.gallery.terms import Jet, exp

NODES = 24


def solve_on_a_line(case, extra, panels, cut):
    """Points (m, 1), weights, μ_k there and μ_k at the `extra` points, in the case's own units."""
    (low,), (high,) = np.array(box(case, cut), np.longdouble)
    nodes, series, running, whole = _chebyshev()
    half = (high - low) / (2 * panels)
    points = (low + half * (2 * np.arange(panels)[:, None] + 1 + nodes)).reshape(-1, 1)
    rows = row_potentials(case, points, 0, 2 * case.order + 3)
    potential = _mean(rows)
    weights = np.exp(potential.terms[0].min() - potential.terms[0]) * np.tile(whole, panels)
    weights /= weights.sum()
    moments = batch_moments(case, [rows.derivative()], case.order + 1, _mean)
    # ρ over its value at the point, and the reciprocal.
    density, sparsity = (exp((potential - potential.terms[0]) * sign) for sign in (-1, 1))
    mu, laws = [np.ones_like(weights)], [density]
    for k in range(1, case.order + 1):
        flux = 0
        for j in range(2, k + 2):
            for r in range(j + 1):
                term = laws[k + 1 - j] * moments[(r,)] * (-1) ** r / factorial(j - r)
                for _ in range(2 * j - r - 1):
                    term = -term.derivative()
                flux = term + flux
        slope = flux * sparsity
        slopes = half * slope.terms[0].reshape(panels, NODES)
        # Sum outwards from the mode, so that the tails' large values do not cancel in the middle.
        gains, middle = slopes @ whole, weights.argmax() // NODES
        offsets = np.concatenate([-np.cumsum(gains[:middle][::-1])[::-1], [0], np.cumsum(gains[middle:-1])])
        values = (offsets[:, None] + slopes @ running.T).ravel()
        mu.append(values - weights @ values)
        laws.append(slope.integral(mu[k]) * density)
    mu = np.array(mu)
    panel, offset = np.divmod((extra[:, 0] - low) / half, 2)
    pieces = (mu.reshape(-1, panels, NODES) @ series.T)[:, panel.astype(int)]
    return (
        points,
        weights,
        mu,
        (pieces * np.polynomial.chebyshev.chebvander(offset - 1, NODES - 1)).sum(axis=2),
    )


def _mean(jet):
    return Jet(jet.terms.mean(axis=-1))


def _chebyshev():
    """Nodes on (−1, 1), and maps from values there to coefficients, running integrals and the integral."""
    pi = np.arccos(np.longdouble(-1))
    angles = pi * (np.arange(NODES)[::-1] + 0.5) / NODES
    series = 2 * np.cos(np.arange(NODES)[:, None] * angles) / NODES
    series[0] /= 2
    integrals = np.polynomial.chebyshev.chebint(series, lbnd=-1)
    running = np.polynomial.chebyshev.chebval(np.append(np.cos(angles), 1), integrals).T
    return np.cos(angles), series, running[:-1], running[-1]
