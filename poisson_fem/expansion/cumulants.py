"""The cumulants κ_γ of the estimated gradient as jets, from the formula in `samplers.cumulants`."""

from collections import defaultdict
from operator import add

from poisson_fem.expansion.indices import Index, index_factorial, multi_indices, of_degree, parent
from poisson_fem.expansion.jets.arithmetic import UNIT, Jet, Jets
from poisson_fem.expansion.jets.tape import Value
from poisson_fem.samplers.cumulants import partitions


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
