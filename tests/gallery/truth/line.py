"""In one dimension the stationary flux vanishes, which gives μ_k' at each point with no equation to solve:

ρ μ_k' = Σ_{j ≥ 2} Σ_{r ≤ j} (−1)^r/(j − r)! (−∂)^(2j − r − 1) (E[g^r]/r! ρ μ_{k+1−j}).

Derivatives come from Taylor series, and μ_k from Chebyshev quadrature on panels, both in long double.
"""

from math import factorial

import numpy as np

from tests.gallery.terms import Jet, exp
from tests.gallery.truth.one_step import batch_moments, row_potentials
from tests.gallery.truth.panels import NODES, Panels


def solve_on_a_line(case, extra, count, cut):
    """Points (m, 1), weights, μ_k there and μ_k at the `extra` points, in the case's own units."""

    def mean(jet):
        return Jet(jet.terms @ case.shares)

    panels = Panels(case, count, cut, np.longdouble)
    points = panels.points[:, None]
    rows = row_potentials(case, points, 0, 2 * case.order + 3)
    potential = mean(rows)
    weights = np.exp(potential.terms[0].min() - potential.terms[0]) * panels.widths
    weights /= weights.sum()
    moments = batch_moments(case, [rows.derivative()], case.order + 1, mean)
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
        # Sum outwards from the mode, so that the tails' large values do not cancel in the middle.
        values = panels.integral(slope.terms[0], weights.argmax() // NODES)
        mu.append(values - weights @ values)
        laws.append(slope.integral(mu[k]) * density)
    mu = np.array(mu)
    return points, weights, mu, panels.interpolated(mu, extra[:, 0])
