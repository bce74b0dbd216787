"""The one-step operators A_j and the modified generators L_l, in the units U = βF and h = η/β.

    E φ(X') = Σ_j h^j A_j φ(X),    Σ_j h^j A_j = E exp(p·(X' − X)) = exp(h(L + hL_1 + h²L_2 + …))

X' − X follows from the scheme's tableau, and a minibatch adds Σ_{|γ|≥2} (−h)^|γ| κ_γ p^γ/γ! to the exponent.
A series here is a list of the coefficients of √h, and q stands for the increment W/√h.
"""

from fractions import Fraction
from functools import cache
from math import factorial, prod

import flint

from poisson_fem.expansion.indices import Index, index_factorial, multi_indices, parent, shifted
from poisson_fem.expansion.operators.algebra import Algebra, Polynomial
from poisson_fem.samplers.dynamics import Dynamics
from sgld_kernels.schemes import Row, Scheme

Series = list[Polynomial]


@cache
def operators(
    dimension: int, order: int, dynamics: Dynamics, is_noisy: bool, diffuses: bool = True
) -> tuple[Algebra, list[Polynomial], list[Polynomial]]:
    """Their algebra; A_0, …, A_{N+1}; and L, L_1, …, L_N.

    `is_noisy` adds minibatches. Without `diffuses`, W = 0, and the scheme integrates an ODE.
    """
    algebra = Algebra(dimension, order, is_noisy)
    exponent = _increment(algebra, dynamics.tableau, 2 * order + 3, diffuses)
    for gamma in algebra.cumulants:
        term = prod(map(pow, algebra.p, gamma), start=algebra.cumulant(gamma)) / index_factorial(gamma)
        exponent[2 * sum(gamma)] += (-1) ** sum(gamma) * term
    steps = [_expectation(algebra, term) for term in _exponential(algebra, exponent)[::2]]
    return algebra, steps, _logarithm(algebra, steps)


def _increment(algebra: Algebra, scheme: Scheme, length: int, diffuses: bool) -> Series:
    """p·(X' − X). Each pass through the stages gains one power of h, whether or not they are implicit."""
    axes = range(algebra.dimension)
    slopes = [[[algebra.zero] * length for _ in axes] for _ in scheme.weights]

    def move(weights: Row, noise: Fraction | int) -> list[Series]:
        moves = []
        for axis in axes:
            drift = [
                -algebra.add([_exact(w) * slope[axis][k] for w, slope in zip(weights, slopes, strict=True)])
                for k in range(length - 2)
            ]
            moves.append([algebra.zero, _exact(noise * diffuses) * algebra.q[axis], *drift])
        return moves

    for known in range(1, length - 1, 2):
        stages = [move(*stage) for stage in zip(scheme.stages, scheme.noise, strict=True)]
        slopes = [_gradient(algebra, stage, known, length) for stage in stages]
    step = move(scheme.weights, 1)
    return [algebra.add([algebra.p[axis] * step[axis][k] for axis in axes]) for k in range(length)]


def _gradient(algebra: Algebra, move: list[Series], known: int, length: int) -> list[Series]:
    """The first `known` terms of ∇U(X + move), by Taylor's formula, padded with zeros."""
    origin, *alphas = multi_indices(algebra.dimension, known - 1)
    powers = {origin: [algebra.one] + [algebra.zero] * (known - 1)}
    for alpha in alphas:
        lower, axis = parent(alpha)
        powers[alpha] = [term / alpha[axis] for term in _times(algebra, powers[lower], move[axis])]
    return [
        [
            algebra.add(
                [algebra.potential(shifted(a, axis)) * power[k] for a, power in powers.items() if power[k]]
            )
            for k in range(known)
        ]
        + [algebra.zero] * (length - known)
        for axis in range(algebra.dimension)
    ]


def _exponential(algebra: Algebra, exponent: Series) -> Series:
    """Σ_j exponent^j/j!."""
    total = power = [algebra.one] + [algebra.zero] * (len(exponent) - 1)
    for j in range(1, len(exponent)):
        power = _times(algebra, power, exponent)
        total = [before + term / factorial(j) for before, term in zip(total, power, strict=True)]
    return total


def _expectation(algebra: Algebra, polynomial: Polynomial) -> Polynomial:
    """Over q ~ N(0, 2), whose even moments are k!/(k/2)!."""
    return algebra.add(
        [
            part * prod(factorial(k) // factorial(k // 2) for k in alpha)
            for alpha, part in algebra.by_q(polynomial).items()
            if not any(k % 2 for k in alpha)
        ]
    )


def _logarithm(algebra: Algebra, steps: list[Polynomial]) -> list[Polynomial]:
    """Solve A_j = Σ_m [h^j] (hL + h²L_1 + …)^m/m! for L_{j−1}, which is its term m = 1."""
    origin = (0,) * algebra.dimension
    generators: list[Polynomial] = []
    powers: dict[tuple[int, int], dict[Index, Polynomial]] = {}  # [h^j] of the m-th power, over m!
    for j in range(1, len(steps)):
        for m in range(2, j + 1):
            parts = [algebra.compose(generators[k - 1], powers[m - 1, j - k]) for k in range(1, j - m + 2)]
            powers[m, j] = {origin: algebra.add(parts) / m}
        generators.append(steps[j] - algebra.add([powers[m, j][origin] for m in range(2, j + 1)]))
        powers[1, j] = {origin: generators[-1]}
    return generators


def _times(algebra: Algebra, left: Series, right: Series) -> Series:
    return [
        algebra.add([left[j] * right[k - j] for j in range(k + 1) if left[j] and right[k - j]])
        for k in range(len(left))
    ]


def _exact(number: Fraction | int) -> Polynomial:
    return flint.fmpq(number.numerator, number.denominator)
