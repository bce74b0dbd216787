"""The coefficients of L_l, and the flux tables B of its weak form:

    ∫ ρ w L_l v = ∫ ρ Σ_α B_{l,α} ∂^α w · ∇v,    |α| ≤ l.

All derivatives but one move from v to ρw, by ∫ ρ c ∂_i v = −∫ ρ (∂_i c − c ∂_i U) v. The one that stays is
shared out evenly among those of ∂^α, so that B turns with the axes.
"""

from functools import cache

from poisson_fem.expansion.indices import multi_indices, of_degree, shifted
from poisson_fem.expansion.operators.algebra import Algebra, Formula, Polynomial
from poisson_fem.expansion.operators.generators import operators
from poisson_fem.samplers.dynamics import Dynamics


def reach(term: int, order: int) -> int:
    """The most derivatives that a term of the flux takes of μ. The last term meets only μ_0 = 1."""
    return term if term < order else 0


@cache
def generator_tables(dimension: int, order: int, dynamics: Dynamics, is_noisy: bool) -> list[list[Formula]]:
    """[l − 1][α]: the coefficient of ∂^α in L_l, for |α| ≤ l + 1."""
    algebra, _, generators = operators(dimension, order, dynamics, is_noisy)
    return [
        [algebra.formula(parts.get(alpha, algebra.zero)) for alpha in multi_indices(dimension, term + 1)]
        for term, parts in enumerate(map(algebra.by_p, generators[1:]), 1)
    ]


@cache
def flux_tables(dimension: int, order: int, dynamics: Dynamics, is_noisy: bool) -> list[list[Formula]]:
    """[l − 1][α·d + axis]: B_{l,α}, for |α| ≤ reach(l)."""
    algebra, _, generators = operators(dimension, order, dynamics, is_noisy)
    tables = []
    for term, generator in enumerate(generators[1:], 1):
        components = [algebra.by_q(part) for part in _flux(algebra, generator, reach(term, order) > 0)]
        alphas = multi_indices(dimension, reach(term, order))
        tables.append([algebra.formula(parts.get(a, algebra.zero)) for a in alphas for parts in components])
    return tables


def _flux(algebra: Algebra, generator: Polynomial, w_varies: bool) -> list[Polynomial]:
    """The factor of each ∂_i v, with q^α standing for ∂^α w."""
    factors = algebra.by_p(generator)
    for degree in range(max(map(sum, factors), default=0), 1, -1):
        for alpha in filter(factors.__contains__, of_degree(algebra.dimension, degree)):
            for axis in filter(alpha.__getitem__, range(algebra.dimension)):
                share, lower = factors[alpha] * alpha[axis] / degree, shifted(alpha, axis, -1)
                of_weight = int(w_varies) * algebra.q[axis] - algebra.slope(axis)
                by_parts = -(algebra.differentiate(share, axis) + share * of_weight)
                factors[lower] = factors.get(lower, algebra.zero) + by_parts
    return [factors.get(unit, algebra.zero) for unit in of_degree(algebra.dimension, 1)]
