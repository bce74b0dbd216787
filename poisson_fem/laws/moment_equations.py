"""What π^N leaves out, from the equations π(Pv − v) = 0 for polynomials v and the true one-step kernel P.

They hold every moment of the batch gradient, and so rare large jumps and all orders in η. The law is sought
as ρ times a polynomial, by Galerkin's method. That solution has a series in η of its own,

    c(η) = c_0 + η c_1 + … + η^N c_N + remainder,

and the remainder stands for that of π^N. So the polynomials' error is a share of it, not of the whole bias.
"""

from functools import lru_cache
from math import ceil, inf, log
from typing import Any, NamedTuple

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.laws.polynomials import Polynomials
from poisson_fem.laws.step_matrices import euler_operators, staged_change
from poisson_fem.problem.bounds.degrees import is_quadratic, polynomial_degree
from poisson_fem.problem.observable import Observable
from poisson_fem.solvers.protocol import TabulatedExpansion
from poisson_fem.solvers.wells import wells_with_mass

_MOST_ROWS_IF_CLOSED = 20_000
# The L²(ρ) norm of the law's top two degrees, past which it lies where the polynomials do not look. At
# degree 8, jumps of 10 standard deviations reach it if they come once in a million relaxation times.
_TOP_DEGREES = 0.1
_HIGH_BARRIER = 4.0  # in βF: past it, polynomials of these degrees misjudge the rate of crossing
_KINK_ERROR = 0.22  # the trapezoid rule's on |sin|, with two points to each arch: 1 − π/4
_COARSEST_LATTICE = 0.01  # its error in φ's mean, as a share of φ's spread


class Remainder(NamedTuple):
    """`doubt` is from its change over three degrees. `unseen` is the share of the μ_k that they miss."""

    value: float
    doubt: float
    unseen: float


class MomentEquations:
    def __init__(self, solution: TabulatedExpansion) -> None:
        self._solution, self._basis, problem = solution, Polynomials(solution), solution.problem
        self._dynamics = problem.sampler.dynamics
        self._is_closed = is_quadratic(problem) and (
            problem.rows <= _MOST_ROWS_IF_CLOSED or not problem.is_noisy
        )
        self._time = 1 / float(solution.curvatures.max())  # the unit of η, which keeps its powers in range
        self._operators = euler_operators(self._basis, self._time, all_rows=self._is_closed)
        self._terms = lru_cache(None)(self._series_terms)
        self._change, self._converged = lru_cache(2)(self._change_at), lru_cache(8)(self._converged_at)

    def closed_mean(self, observable: Observable, eta: float) -> float | None:
        """The exact remainder of a polynomial's mean under a quadratic loss, whose equations close.

        It is infinite if that moment is, and None for any other loss or observable.
        """
        degree = polynomial_degree(observable.root)
        if not self._is_closed or degree > self._basis.degree or not self._dynamics.has_gaussian_step:
            return None
        remainder = self._remainder(eta, max(2 * ceil(degree / 2), 2))
        return inf if remainder is None else self._integral(observable, remainder)

    def mean(self, observable: Observable, eta: float) -> Remainder | None:
        """None if the polynomials cannot follow the chain or the observable."""
        remainders = self._converged(eta)
        if not remainders:
            return None
        degree, values = self._degree_of(remainders[0]), self._basis.values(observable)
        # Where a higher moment grows without bound, only a low polynomial is sure to have a mean.
        if degree < self._basis.degree and polynomial_degree(observable.root) > degree - 4:
            return None
        (mean, *_), _, spread = self._solution.integrals(observable)
        allowed = 0.5 if observable.jumps else _COARSEST_LATTICE
        if not abs(self._basis.weights @ values - mean) <= allowed * spread:
            return None
        if not self._basis.weights @ abs(values - mean) >= spread / 2:
            return None
        basis, centred, unseen = self._basis, values - mean, self._unseen(degree)
        best, *lower = (self._integral(observable, each) for each in remainders)
        # A change may be small by cancellation, or the first of many. The product of the norms of what the
        # lowest degree leaves out, of φ and of the remainder, is neither.
        size = len(remainders[2])
        left_out = basis.weights @ centred**2 - (basis.projected(centred)[:size] ** 2).sum()
        doubt = 2 * max(abs(best - each) for each in lower)
        doubt += np.sqrt(max(left_out, 0)) * np.linalg.norm(remainders[0][size:])
        # Galerkin's error in a mean is the product of those in the law and in the Poisson equation.
        doubt += unseen * abs(best) + unseen**2 * basis.norm(remainders[0], centred)
        if observable.jumps:
            # The lattice gives the remainder's size, to the factor of two that is checked above, and no more.
            doubt += abs(best) + 2 * basis.norm(remainders[0], centred)
        # With a doubt past φ's whole spread, the degrees have not begun to converge.
        return Remainder(best, float(doubt), unseen) if doubt <= spread else None

    def distance(self, eta: float) -> Remainder | None:
        """The remainder's size in total variation."""
        remainders = self._converged(eta)
        if not remainders:
            return None
        best, lower, _ = remainders
        value, change = self._basis.norm(best) / 2, best - np.pad(lower, (0, len(best) - len(lower)))
        doubt = self._basis.norm(change) + _KINK_ERROR * value
        return Remainder(value, doubt, self._unseen(self._degree_of(best)))

    def _integral(self, observable: Observable, remainder: Floats) -> float:
        values = self._basis.values(observable)
        return float(
            self._basis.projected(values - self._basis.weights @ values)[: len(remainder)] @ remainder
        )

    def _degree_of(self, polynomial: Floats) -> int:
        return int(self._basis.series.degrees[len(polynomial) - 1])

    def _converged_at(self, eta: float) -> list[Floats]:
        """The remainders at the three highest even degrees that have one, unless the law is far from ρ."""
        found: list[Floats] = []
        for degree in range(self._basis.degree, 0, -2):
            remainder = self._remainder(eta, degree)
            found = [] if remainder is None else [*found, remainder]
            if len(found) == 3:
                terms = self._terms(degree + 4)
                law = (eta / self._time) ** np.arange(len(terms)) @ terms + found[0]
                return found if np.linalg.norm(law[len(found[1]) :]) < _TOP_DEGREES else []
        return []

    def _remainder(self, eta: float, degree: int) -> Floats | None:
        """None if a moment of this degree grows from step to step."""
        step, order, size = eta / self._time, self._solution.order, self._basis.size(degree)
        change = self._change(eta)[:size, :size]
        if not np.isfinite(change).all():
            return None
        rates = np.linalg.eigvals(np.linalg.solve(self._basis.gram[:size, :size], change.T))
        if (2 * rates.real + step * abs(rates) ** 2).max() > 1e-9 * abs(rates).max():
            return None
        terms = self._terms(degree) * step ** np.arange(order + 1)[:, None]
        if not self._dynamics.has_gaussian_step:
            return _solved(change, -change @ terms.sum(axis=0))
        # The orders up to N cancel, and are left out.
        parts = self._operators[:, :size, :size] * step ** np.arange(self._basis.degree)[:, None, None]
        return _solved(
            change, -sum(parts[order - k + 1 :].sum(axis=0) @ term for k, term in enumerate(terms))
        )

    def _change_at(self, eta: float) -> Floats:
        """(P − I)/η."""
        step = eta / self._time
        if not self._dynamics.has_gaussian_step:
            return staged_change(self._basis, eta) / step
        return np.tensordot(step ** np.arange(self._basis.degree), self._operators, 1)

    def _series_terms(self, degree: int) -> Floats:
        """c_0..c_N. Every scheme has the same c_0. For one with stages, the μ_k stand for the others."""
        solution, basis, size = self._solution, self._basis, self._basis.size(degree)
        first, *later = self._operators[:, :size, :size]
        constant = np.eye(size)[0] / basis.gram[0, 0]
        terms = [constant + _solved(first, -first @ constant)]
        if not self._dynamics.has_gaussian_step:
            fields = solution.at(basis.rule.frame.to_user(basis.points), solution.order)[1][1:]
            scales = self._time ** np.arange(1, solution.order + 1)
            return np.vstack([terms, scales[:, None] * basis.projected(fields)[:, :size]])
        for _ in range(solution.order):
            terms.append(_solved(first, -sum(a @ c for a, c in zip(later, terms[::-1], strict=False))))
        return np.array(terms)

    def _unseen(self, degree: int) -> float:
        solution = self._solution
        wells = wells_with_mass(solution.problem, log(1 / solution.tol))[1:]
        if not solution.order or any(well.saddle_level > _HIGH_BARRIER for well in wells):
            return 1.0
        scales = self._time ** -np.arange(1.0, solution.order + 1)
        return min(self._basis.misfit(scales[:, None] * self._terms(degree)[1:]), 1.0)


def _solved(operator: Floats, right: Any) -> Floats:
    """The polynomial of mean zero that `operator` takes to `right`."""
    scales = abs(operator[1:, 1:]).max(axis=1)
    return np.append(0.0, np.linalg.solve(operator[1:, 1:] / scales[:, None], right[1:] / scales))
