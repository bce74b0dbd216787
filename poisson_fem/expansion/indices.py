"""Multi-indices α, which stand for the derivatives ∂^α."""

from functools import cache
from itertools import combinations_with_replacement
from math import factorial, prod

Index = tuple[int, ...]


@cache
def of_degree(dimension: int, degree: int) -> tuple[Index, ...]:
    """Every α with |α| = degree, the first axis first: (2, 0), (1, 1), (0, 2)."""
    choices = combinations_with_replacement(range(dimension), degree)
    return tuple(tuple(map(axes.count, range(dimension))) for axes in choices)


@cache
def multi_indices(dimension: int, order: int) -> tuple[Index, ...]:
    """Every α with |α| ≤ order, by degree, so that a lower order is a prefix."""
    return tuple(alpha for degree in range(order + 1) for alpha in of_degree(dimension, degree))


def shifted(alpha: Index, axis: int, by: int = 1) -> Index:
    return (*alpha[:axis], alpha[axis] + by, *alpha[axis + 1 :])


def parent(alpha: Index) -> tuple[Index, int]:
    """α with one derivative taken away, and that derivative's axis."""
    axis = next(axis for axis, count in enumerate(alpha) if count)
    return shifted(alpha, axis, -1), axis


def index_factorial(alpha: Index) -> int:
    return prod(map(factorial, alpha))
