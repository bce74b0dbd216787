"""The series under test: which of its terms vanish, where it is asymptotic, and how finely to solve it.

The error of π^N is led by the first term after N that is not zero, so a first solve looks past the order.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError, LimitError
from poisson_fem.laws.density import Density
from poisson_fem.options import MEMORY_LIMIT
from poisson_fem.problem.language.declarations import quoted
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.choice import tabulating_solver
from poisson_fem.solvers.protocol import TabulatedExpansion
from poisson_fem.stability.limit import stability_limit

_REFEREE_FLOOR = {1: 3e-13, 2: 1e-10, 3: 3e-4}  # the referee's own error, by dimension
_HEADROOM = 50.0
_OUT_OF_LINE = 3.0
_LEAD = 0.025  # the third of the study's steps, as a share of the radius
_MEMORY = 1.0  # GB, for the solves that the study can do without

Request = tuple[int, float | None, float]  # the order, tol and memory limit of a solve


@dataclass(frozen=True, eq=False)
class Solves:
    """A problem's latest solution. It stays in its process: a worker solves again, to the same bits."""

    problem: Problem
    _latest: dict[tuple, TabulatedExpansion] = field(default_factory=dict, init=False, repr=False)

    def __call__(self, order: int, tol: float | None, memory: float) -> TabulatedExpansion:
        solution = self._latest.get((order, tol, memory))
        if solution is None:
            solution = tabulating_solver(self.problem).solve(order, tol=tol, memory_limit=memory)
            self._latest.clear()
            self._latest[order, tol, memory] = solution
        return solution.fresh()

    def __reduce__(self) -> tuple:
        return type(self), (self.problem,)


class TermSizes(NamedTuple):
    """The size of each term k = 0, 1, … of an expansion in η, and its error bar."""

    values: Floats
    errors: Floats

    def leading(self, order: int) -> int:
        """The first k > order whose term is not seen to be zero."""
        later = range(order + 1, len(self.values))
        return next(filter(self.is_seen, later), max(later.stop, order + 1))

    def is_seen(self, k: int) -> bool:
        return k < len(self.values) and bool(abs(self.values[k]) > self.errors[k])

    def partial_sums(self, etas: Floats, order: int) -> Floats:
        return np.polyval(self.values[order::-1], etas)

    def floor(self, etas: Floats, order: int) -> Floats:
        """The solver's error in the partial sum, and what the terms taken for zero could be."""
        bounds = self.errors * np.where(np.arange(len(self.errors)) > order, 2, 1)
        return np.polyval(bounds[: self.leading(order)][::-1], etas)


@dataclass(frozen=True, eq=False)
class PredictedTerms:
    """`norms` are ½‖μ_k‖ in L¹(ρ), and `means` are ∫ φ μ_k dρ by label. Both may go past `order`.

    At the step `radius`, successive terms are of one size. Those of means are nearer to it at 2/`curvature`.
    `request` gives the solution, from `Solves`.
    """

    order: int
    request: Request
    tol: float
    norms: TermSizes
    means: dict[str, TermSizes]
    spreads: dict[str, float]
    radius: float
    curvature: float
    stability_limit: float
    notes: tuple[str, ...]

    def step(self, share: float) -> float:
        """That share of the radius, in two digits. Near the stability limit there is no series to test."""
        return float(f"{share * min(self.radius, 1.6 * self.stability_limit):.2g}")


def expand(
    solves: Solves, order: int, tol: float | None, observed: dict[str, Observable], steps: Floats, unit: bool
) -> PredictedTerms:
    """Solve finely enough for `steps`, which are shares of the radius if `unit`. A given `tol` is kept to."""
    dimension, solver = solves.problem.dimension, tabulating_solver(solves.problem)
    request: Request = order, tol, MEMORY_LIMIT
    solution = scout = solves(*request)
    observed = observed or default_observables(solution)
    means = {label: _means(solution, phi) for label, phi in observed.items()}
    if (ahead := solver.look_ahead(order)) > order:
        with suppress(AccuracyError, LimitError):
            scout = solver.solve(ahead, memory_limit=_MEMORY)
            means = {label: _means(scout, phi) for label, phi in observed.items()}
    # From the growth of the terms, whose natural sizes stand in for those that vanish.
    sizes, hidden = _evened(scout.sizes, _REFEREE_FLOOR[dimension])
    radius = float(1 / max([scout.curvatures.max() / 2, *(sizes[1:] / sizes[:-1])]))
    limit = float(stability_limit(solves.problem))
    etas = steps * min(radius, 1.6 * limit) if unit else steps

    leading = _norms(scout).leading(order)
    leading += leading in hidden
    known = min(leading, scout.order)
    foreseen = (scout.norms if known == leading else scout.sizes)[known] / 2 * etas**known
    allowed = np.maximum(
        foreseen * (etas / radius) ** (leading - known) / _HEADROOM, _REFEREE_FLOOR[dimension]
    )

    def excess(solution: TabulatedExpansion) -> float:
        return float((np.polyval(_norms(solution).errors[order:0:-1], etas) * etas / allowed).max())

    notes = [
        f"μ_{k} outweighs μ_{k + 1} only below η = {scout.sizes[k] / scout.sizes[k + 1]:.1g}, where errors "
        f"are too small to measure. So π^{k - 1} may show the rate {k + 1}, as it does at a smoothed kink."
        for k in hidden
        if k <= order + 1 and _norms(scout).is_seen(k)
    ]
    for _ in range(4 if tol is None else 0):
        if (short := excess(solution)) <= 1:
            break
        assert solution.error_estimate is not None
        reached, before = solution.error_estimate[1 : order + 1].max(), solution
        for gain in dict.fromkeys((max(2 * short, 4), max(math.sqrt(2 * short), 4))):
            with suppress(AccuracyError, LimitError):
                tighter = order, float(f"{reached / gain:.1g}"), _MEMORY
                solution, request = solves(*tighter), tighter
                break
        if solution is before:
            notes.append(f"tol could not be tightened past {solution.tol:g}, which raises the floors.")
            break

    def joined(own: TermSizes, ahead: TermSizes) -> TermSizes:
        return TermSizes(*(np.append(a, b[len(a) :]) for a, b in zip(own, ahead, strict=True)))

    return PredictedTerms(
        order=order,
        request=request,
        tol=solution.tol,
        norms=joined(_norms(solution), _norms(scout)),
        means={label: joined(_means(solution, phi), means[label]) for label, phi in observed.items()},
        spreads={label: float(solution.integrals(phi).spread) for label, phi in observed.items()},
        radius=radius,
        curvature=float(scout.curvatures.max()),
        stability_limit=limit,
        notes=tuple(notes),
    )


def _evened(sizes: Floats, floor: float) -> tuple[Floats, list[int]]:
    """With the terms that never lead an error above the `floor` raised to their neighbours' mean; and those.

    Across a sharp bend the μ_k follow x/(eˣ − 1), which has no odd terms past the first. What is left of
    μ_3 is small, and its ratio to μ_4 would put every step far below where the series needs it.
    """
    evened = sizes.copy()
    hidden: list[int] = []
    for k in range(2, len(sizes) - 1):
        mean = math.sqrt(sizes[k - 1] * sizes[k + 1])
        if mean > _OUT_OF_LINE * sizes[k] and sizes[k] * (_LEAD * sizes[k] / sizes[k + 1]) ** k < 10 * floor:
            evened[k] = mean
            hidden.append(k)
    return evened, hidden


def default_observables(solution: TabulatedExpansion) -> dict[str, Observable]:
    """Each parameter, and its square about the mean: a plain square would mostly repeat a distant mean."""
    problem, (points, volumes, rho) = solution.problem, Density(solution, 0.0, 0).quadrature()
    values, masses = problem.parameter_space.constrain(points[rho > 0]), (volumes * rho)[rho > 0]
    mean = np.average(values, 0, masses)
    deviations = np.sqrt(np.average((values - mean) ** 2, 0, masses))
    return first_two_moments(problem, list(problem.parameters), mean, deviations)


def first_two_moments(
    problem: Problem, firsts: list[str], means: Floats, deviations: Floats
) -> dict[str, Observable]:
    squares = []
    for name, centre, deviation in zip(firsts, means, deviations, strict=True):
        shift = round(float(centre), -math.floor(math.log10(deviation / 2)))
        centred = f"({quoted(name)} {'-' if shift > 0 else '+'} {abs(shift):.15g})"
        squares.append(f"{quoted(name) if abs(centre) < deviation else centred}**2")
    return {formula: problem.observable(formula) for formula in firsts + squares}


def _norms(solution: TabulatedExpansion) -> TermSizes:
    assert solution.error_estimate is not None
    return TermSizes(solution.norms / 2, solution.error_estimate * solution.sizes / 2)


def _means(solution: TabulatedExpansion, observable: Observable) -> TermSizes:
    return TermSizes(solution.coefficients(observable), solution.coefficient_errors(observable))
