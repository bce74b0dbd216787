"""Differential operators with no loss in sight, as polynomials with exact rational coefficients.

Their variables are p, with p^α standing for ∂^α to the right of everything else; a second such set q; and the
fields ∂^α U and ∂^α κ_γ. Operators compose by Leibniz's rule, P∘Q = Σ_α (∂_p^α P)(∂_x^α Q)/α!.
"""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import flint

from poisson_fem.expansion.indices import Index, index_factorial, multi_indices, parent, shifted

Polynomial = Any  # flint.fmpq_mpoly


class FieldDerivative(NamedTuple):
    """∂^α κ_γ, or ∂^α U where γ = 0."""

    gamma: Index
    alpha: Index


# A polynomial in the fields alone: a coefficient and a product of fields for each term.
Formula = list[tuple[Fraction, tuple[FieldDerivative, ...]]]


class Algebra:
    """Holds the fields that the expansion to `order` can meet."""

    def __init__(self, dimension: int, order: int, is_noisy: bool) -> None:
        self.dimension = dimension
        origin, *gammas = multi_indices(dimension, order + 1)
        self.cumulants = [gamma for gamma in gammas if is_noisy and sum(gamma) >= 2]
        self.fields = [
            FieldDerivative(origin, alpha) for alpha in multi_indices(dimension, 2 * order + 1)[1:]
        ]
        for gamma in self.cumulants:
            self.fields += [
                FieldDerivative(gamma, a) for a in multi_indices(dimension, 2 * order + 1 - sum(gamma))
            ]
        self._ring = flint.fmpq_mpoly_ctx.get(("v", 2 * dimension + len(self.fields)))
        variables = self._ring.gens()
        self.p, self.q = variables[:dimension], variables[dimension : 2 * dimension]
        self._variables = dict(zip(self.fields, variables[2 * dimension :], strict=True))
        self.zero, self.one = self._ring.constant(0), self._ring.constant(1)

    def potential(self, alpha: Index) -> Polynomial:
        return self._variables[FieldDerivative((0,) * self.dimension, alpha)]

    def slope(self, axis: int) -> Polynomial:
        return self._variables[self.fields[axis]]

    def cumulant(self, gamma: Index) -> Polynomial:
        return self._variables[FieldDerivative(gamma, (0,) * self.dimension)]

    def differentiate(self, polynomial: Polynomial, axis: int) -> Polynomial:
        """∂/∂x_axis of the coefficients."""
        first = 2 * self.dimension
        return self.add(
            [
                polynomial.derivative(first + k)
                * self._variables[FieldDerivative(gamma, shifted(alpha, axis))]
                for k, degree in enumerate(polynomial.degrees()[first:])
                if degree > 0
                for gamma, alpha in [self.fields[k]]
            ]
        )

    def add(self, summands: list[Polynomial]) -> Polynomial:
        """Pairwise, since each addition copies both sides."""
        while len(summands) > 1:
            summands = [sum(summands[k + 1 : k + 2], summands[k]) for k in range(0, len(summands), 2)]
        return summands[0] if summands else self.zero

    def compose(self, left: Polynomial, right: dict[Index, Polynomial]) -> Polynomial:
        """left∘Q, where `right` holds Q and remembers its derivatives ∂_x^α Q."""
        products = []
        for alpha, lowered in self._derivatives(left, 0):
            if alpha not in right:
                lower, axis = parent(alpha)
                right[alpha] = self.differentiate(right[lower], axis)
            products.append(lowered * right[alpha])
        return self.add(products)

    def by_p(self, polynomial: Polynomial) -> dict[Index, Polynomial]:
        """The coefficients of the powers of p that occur."""
        return self._by(polynomial, 0)

    def by_q(self, polynomial: Polynomial) -> dict[Index, Polynomial]:
        return self._by(polynomial, self.dimension)

    def formula(self, polynomial: Polynomial) -> Formula:
        """Read from the printed form, which lists only the few variables that a term has."""
        first = 2 * self.dimension
        terms = []
        for term in str(polynomial).replace(" - ", " + -").split(" + ") if polynomial else ():
            coefficient, fields = Fraction(-1 if term[0] == "-" else 1), []
            for factor in term.lstrip("-").split("*"):
                if factor[0] == "v":
                    number, _, power = factor[1:].partition("^")
                    fields += [self.fields[int(number) - first]] * int(power or 1)
                else:
                    coefficient *= Fraction(factor)
            terms.append((coefficient, tuple(fields)))
        return terms

    def _by(self, polynomial: Polynomial, first: int) -> dict[Index, Polynomial]:
        at_zero = dict.fromkeys(range(first, first + self.dimension), 0)
        parts = {alpha: part.subs(at_zero) for alpha, part in self._derivatives(polynomial, first)}
        return {alpha: part for alpha, part in parts.items() if part}

    def _derivatives(self, polynomial: Polynomial, first: int) -> Iterator[tuple[Index, Polynomial]]:
        """Each ∂^α/α! that is not zero, in the d variables from `first` on, by degree."""
        level = {(0,) * self.dimension: polynomial} if polynomial else {}
        while level:
            yield from ((alpha, part / index_factorial(alpha)) for alpha, part in level.items())
            higher = dict.fromkeys(shifted(alpha, axis) for alpha in level for axis in range(self.dimension))
            sources = {alpha: parent(alpha) for alpha in higher}
            parts = {a: level[b].derivative(first + axis) for a, (b, axis) in sources.items() if b in level}
            level = {alpha: part for alpha, part in parts.items() if part}
