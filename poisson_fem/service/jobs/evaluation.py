"""A finished solution at new points and at a new step, with no further solve."""

from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.optimize import brentq

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.laws.density import IN_RANGE, Density
from poisson_fem.problem import arguments
from poisson_fem.problem.problem import Problem
from poisson_fem.service.shapes import Query
from poisson_fem.solvers.mesh.solution import Solution
from poisson_fem.solvers.poisson.equation import PoissonSolution
from poisson_fem.solvers.polynomial.gibbs import heavy_wells
from poisson_fem.solvers.polynomial.solution import PolynomialSolution
from poisson_fem.solvers.protocol import Expansion
from poisson_fem.stability.limit import stability_limit
from poisson_fem.studies.poisson.report import points_document
from poisson_fem.studies.solve.density_report import document
from poisson_fem.studies.solve.polynomial_report import document_density
from poisson_fem.studies.task import observed

_OUTSIDE = 1e-4  # the share of ρ beyond each side of the box, before its margin


class SolutionReader:
    """Keeps what depends neither on the points nor on the step."""

    def __init__(self, solution: Solution) -> None:
        self.solution = solution
        self.trusted_eta = cache(self._find_trusted_eta)

    def answer(self, query: Query, usual_observables: list[str]) -> dict[str, Any]:
        solution, problem = self.solution, self.solution.problem
        order, formulas = _asked(solution, query, usual_observables)
        points = None if query.points is None else arguments.points(query.points, problem.dimension, "points")
        density = None if query.eta is None else solution.density(query.eta, order)
        answer = self._view | {"order": order, "trusted_eta": self.trusted_eta(order)}
        if points is not None:
            answer["rho"] = solution.rho(points)
            answer["mu"] = [np.ones(len(points)), *self._terms(points, order)]
            if density:
                answer["pi"] = density(points)
        if density:
            answer["density"] = document(density, formulas, query.intervals)
        return answer

    def _terms(self, points: Floats, order: int) -> Floats:
        """μ_1 onwards. They are NaN beyond the domain, and beyond the bounds, where a lattice may stray."""
        places = self.solution.problem.parameter_space.unconstrain(points)
        terms, inside = np.full((order, len(points)), np.nan), np.isfinite(places).all(axis=1)
        if inside.any():
            _, values, resolved = self.solution.approximation.at(places[inside], slice(order))
            terms[:, inside] = np.where(resolved, values[1:], np.nan)
        return terms

    @cached_property
    def _view(self) -> dict[str, Any]:
        rho = Density(self.solution, 0.0, 0)
        points, volumes, values = rho.quadrature(3 if self.solution.problem.dimension == 1 else 0)
        levels = [_OUTSIDE, 1 - _OUTSIDE]
        box = np.quantile(points, levels, axis=0, weights=volumes * values, method="inverted_cdf").T
        return _view(self.solution.problem, box, points[values.argmax()])

    def _find_trusted_eta(self, order: int) -> float | None:
        """The step at which π^N leaves its range. Its truncation error grows with η."""
        natural, limit = 1 / self.solution.curvatures.mean(), stability_limit(self.solution.problem).eta
        least, most = np.log([1e-12 * natural, min(1e3 * natural, 0.999 * limit)])

        @cache
        def excess(log_eta: float) -> float:
            return float(np.log(Density(self.solution, np.exp(log_eta), order).truncation_error / IN_RANGE))

        if (
            self.solution.error_estimate is None
            or Density(self.solution, 0.0, order).truncation_error > IN_RANGE
        ):
            return None
        # Each step far from the answer may cost an exact law, so the bracket grows from a likely one.
        low = high = min(np.log(natural / 30), most)
        while excess(low) > 0:
            if (low := (high := low) - 1) < least:
                return None
        while excess(high) <= 0:
            if (low := high) == most:
                return float(np.exp(most))
            high = min(high + 0.7, most)
        return float(np.exp(brentq(excess, low, high, xtol=3e-4) - 5e-4))


class PolynomialReader:
    """It has no ρ or π^N at points, and so no step at which that density is trusted."""

    def __init__(self, solution: PolynomialSolution) -> None:
        self.solution = solution

    def answer(self, query: Query, usual_observables: list[str]) -> dict[str, Any]:
        order, formulas = _asked(solution := self.solution, query, usual_observables)
        answer = self._view | {"order": order, "trusted_eta": None}
        if query.points is not None:
            with np.errstate(all="ignore"):
                answer["mu"] = [solution.mu(k)(query.points) for k in range(order + 1)]
        if query.eta is not None:
            density = solution.density(query.eta, query.order)
            answer["density"] = document_density(density, formulas, intervals=query.intervals)
        return answer

    @cached_property
    def _view(self) -> dict[str, Any]:
        box = np.quantile(self.solution.gibbs.cloud.points, [_OUTSIDE, 1 - _OUTSIDE], axis=(0, 1)).T
        peak = heavy_wells(self.solution.problem)[0].frame.origin
        return _view(self.solution.problem, box, peak)


def _asked(solution: Expansion, query: Query, usual_observables: list[str]) -> tuple[int, list[str]]:
    """The order and the formulas."""
    order = solution.order if query.order is None else solution.checked_term(query.order, "order")
    return order, observed(solution.problem, query.observe) if query.observe else usual_observables


def _view(problem: Problem, box: Floats, peak: Floats) -> dict[str, Any]:
    space = problem.parameter_space
    return {
        "parameters": problem.parameters,
        "box": space.constrain_box(box + 0.05 * np.diff(box) * [-1, 1]),
        "peak": space.constrain(peak),
        "stability_limit": stability_limit(problem).eta,
    }


class PoissonReader:
    def __init__(self, solution: PoissonSolution) -> None:
        self.solution = solution

    def answer(self, query: Query, _: list[str]) -> dict[str, Any]:
        if query.points is None or query.model_fields_set != {"points"}:
            raise InputError(
                "A solution u has values at points alone. Give points, and nothing else.", "points"
            )
        return {
            "parameters": self.solution.problem.parameters,
            **points_document(self.solution, query.points),
        }


Reader = SolutionReader | PolynomialReader | PoissonReader


def reader_of(solution: Solution | PolynomialSolution | PoissonSolution) -> Reader:
    if isinstance(solution, PoissonSolution):
        return PoissonReader(solution)
    return SolutionReader(solution) if isinstance(solution, Solution) else PolynomialReader(solution)
