"""The cumulants κ_γ of a batch's mean gradient, from the central moments of the rows' gradients.

With m_j the j-th central moment along p, and M_j = m_j/j!, the part of degree k of log E exp(p·deviation) is

    Σ_{|γ|=k} κ_γ p^γ/γ! = Σ_λ c_λ(n, b) Π_{j∈λ} M_j,

over the partitions λ of k into parts of at least 2. The c_λ are exact fractions, whatever n and b are.
"""

from fractions import Fraction
from functools import cache, lru_cache
from math import factorial, perm

import flint
import numpy as np

from poisson_fem.arrays import Floats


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


def _exp(series: list[flint.fmpq_mpoly]) -> list[flint.fmpq_mpoly]:
    """Of a series that starts at 0."""
    result = [series[0] + 1]
    for k in range(1, len(series)):
        result.append(sum(j * series[j] * result[k - j] for j in range(1, k + 1)) / k)
    return result


def _log(series: list[flint.fmpq_mpoly]) -> list[flint.fmpq_mpoly]:
    """Of a series that starts at 1."""
    result = [series[0] - 1]
    for k in range(1, len(series)):
        result.append(series[k] - sum(j * result[j] * series[k - j] for j in range(k)) / k)
    return result
