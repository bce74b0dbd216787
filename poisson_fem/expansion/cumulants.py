"""The cumulants κ_γ of a batch's mean gradient, from the central moments of the rows' gradients.

With m_j the j-th central moment along p, and M_j = m_j/j!, the part of degree k of log E exp(p·deviation) is

    Σ_{|γ|=k} κ_γ p^γ/γ! = Σ_λ c_λ(n, b) Π_{j∈λ} M_j,

over the partitions λ of k into parts of at least 2. The c_λ are exact fractions, whatever n and b are.
"""

from collections import defaultdict
from fractions import Fraction
from functools import cache, lru_cache
from math import factorial, perm
from operator import add

import flint
import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.expansion.indices import Index, index_factorial, multi_indices, of_degree, parent
from poisson_fem.expansion.jets.arithmetic import UNIT, Jet, Jets
from poisson_fem.expansion.jets.tape import Value
from poisson_fem.expansion.operators.algebra import Polynomial


@cache
def partitions(highest: int) -> tuple[tuple[int, ...], ...]:
    """Every λ with parts of at least 2 and a sum of at most `highest`, each after those that it extends."""
    found: list[tuple[int, ...]] = [()]
    for parts in found:
        found += [(*parts, j) for j in range(max(parts, default=2), highest - sum(parts) + 1)]
    return tuple(found[1:])


@lru_cache(maxsize=256)
def batch_weights(highest: int, rows: int, batch_size: int, replace: bool) -> Floats:
    """c_λ for each of `partitions(highest)`."""
    ring = flint.fmpq_mpoly_ctx.get(("v", highest + 1))
    share, _, *moments = ring.gens()
    zero, one = ring.constant(0), ring.constant(1)
    if replace:
        of_sum = [batch_size * term for term in _log([one, zero, *moments])]
    else:
        # Let each row be in the batch independently, with a chance s. The product of k rows' indicators then
        # has the mean s^k, where in a batch of exactly b it has b(b − 1)…(b − k + 1)/n(n − 1)…(n − k + 1).
        indicator = _log([one, *(share / factorial(j) for j in range(1, highest + 1))])
        exponent = [rows * factorial(j) * indicator[j] * moment for j, moment in enumerate(moments, 2)]
        generating = []
        for term in _exp([zero, zero, *exponent]):
            chances = {
                powers: flint.fmpq(perm(batch_size, int(powers[0])), perm(rows, int(powers[0])) or 1) * weight
                for powers, weight in term.terms()
            }
            generating.append(ring.from_dict(chances).subs({0: 1}))
        of_sum = _log(generating)
    weights = [
        of_sum[sum(parts)][tuple(map(parts.count, range(highest + 1)))] for parts in partitions(highest)
    ]
    return np.array(
        [
            float(Fraction(int(weight.p), int(weight.q) * batch_size ** sum(parts)))
            for weight, parts in zip(weights, partitions(highest), strict=True)
        ]
    )


def cumulant_jets(jets: Jets, loss: Jet, order: int, weights: list[Value]) -> dict[Index, Jet]:
    """κ_γ for 2 ≤ |γ| ≤ order + 1, to degree 2·order + 1 − |γ|. The weights are β^|λ| c_λ."""
    tape, d = jets.tape, jets.dimension
    arithmetic = {size: Jets(tape, d, 2 * order + 1 - size) for size in range(1, order + 2)}
    deviation = {key: tape.deviation(value) for key, value in loss.items() if key}
    slopes = [jets.partial(deviation, axis) for axis in range(d)]

    origin, *gammas = multi_indices(d, order + 1)
    powers, moments = {origin: UNIT}, {}
    for gamma in gammas:
        lower, axis = parent(gamma)
        powers[gamma] = arithmetic[max(2, sum(gamma))].times(powers[lower], slopes[axis])
        if sum(gamma) >= 2:
            moments[gamma] = {key: tape.mean(value) for key, value in powers[gamma].items()}

    # products[λ][γ] is the coefficient of p^γ in Π M_j.
    products: dict[tuple[int, ...], dict[Index, Jet]] = {(): {origin: UNIT}}
    sums = defaultdict(list)
    for parts, weight in zip(partitions(order + 1), weights, strict=True):
        terms = defaultdict(list)
        for first, product in products[parts[:-1]].items():
            for last in of_degree(d, parts[-1]):
                terms[tuple(map(add, first, last))].append(
                    (1 / index_factorial(last), product, moments[last])
                )
        products[parts] = {gamma: arithmetic[sum(parts)].dot(terms[gamma]) for gamma in terms}
        for gamma, product in products[parts].items():
            sums[gamma].append((index_factorial(gamma), {0: weight}, product))
    return {gamma: jets.dot(sums[gamma]) for gamma in sums}


def _exp(series: list[Polynomial]) -> list[Polynomial]:
    """Of a series that starts at 0."""
    result = [series[0] + 1]
    for k in range(1, len(series)):
        result.append(sum(j * series[j] * result[k - j] for j in range(1, k + 1)) / k)
    return result


def _log(series: list[Polynomial]) -> list[Polynomial]:
    """Of a series that starts at 1."""
    result = [series[0] - 1]
    for k in range(1, len(series)):
        result.append(series[k] - sum(j * result[j] * series[k - j] for j in range(k)) / k)
    return result
