"""The biases as a tabulated series gives them, by itself and through the moment equations."""

import math
from contextlib import suppress
from typing import Self

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.errors import AccuracyError, LimitError
from poisson_fem.laws.quantiles import SERIES
from poisson_fem.laws.referees import MOMENTS, Referees
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.choice import tabulating_solver
from poisson_fem.solvers.polynomial.gibbs import heavy_wells
from poisson_fem.solvers.protocol import MEMORY_LIMIT, TabulatedExpansion
from poisson_fem.solvers.series import Series
from poisson_fem.studies.advice.targets import BiasTargets, Goals, Reading

_FAR, _WIDE = 1e6, 30.0  # in widths, and in βF
_SERIES_MEMORY = 0.5  # GB: a larger solve takes over ten seconds


def _memory(problem: Problem, order: int) -> float:
    """Between wells in 3-D only the moment equations may be left as a referee, and they need one term."""
    if order == 1 and problem.dimension == 3 and len(heavy_wells(problem)) > 1:
        return MEMORY_LIMIT / 2
    return _SERIES_MEMORY if order else MEMORY_LIMIT


class SeriesTargets(BiasTargets):
    solution: TabulatedExpansion

    @classmethod
    def solved(cls, problem: Problem, goals: Goals, order: int = 2) -> Self:
        """To this order if it can be had, and with ρ's own error slight beside the tolerances."""
        solver = tabulating_solver(problem)
        if order and _may_lack_variance(problem):
            try:  # ρ alone shows that, with no factorization
                cls(solver.solve(0, tol=1e-2, cut=_WIDE), goals)
            except (AccuracyError, LimitError) as refusal:
                if refusal.field == "observable":
                    raise
        while True:
            try:
                targets = cls(solver.solve(order, memory_limit=_memory(problem, order)), goals)
                break
            except (AccuracyError, LimitError):
                # The series only guides the referees, who need ρ's own means.
                if not order:
                    raise
                order //= 2
        with suppress(AccuracyError, LimitError):
            for _ in range(2):
                if (doubt := targets.excess(targets.unmoved)[1]) > 3e-3:
                    # A doubt that the referees can bear is not worth a large solve.
                    tol, memory = targets.solution.tol / 100, _SERIES_MEMORY if doubt < 0.1 else MEMORY_LIMIT
                    targets = cls(solver.solve(order, tol=tol, memory_limit=memory), goals)
        return targets

    def equations(self, eta: float) -> Reading:
        """By the moment equations, which see the true kernel. Errors are infinite where they give out."""
        referees, series = Referees.of(self.solution), Series(self.solution, eta, self.solution.order)
        means, errors = np.array([referees.by_equations(series, phi)[:2] for phi in self.observables]).T
        if np.isnan(means[: 2 * self.problem.dimension]).any():
            return Reading(eta, 0 * self._base, np.full(len(means), math.inf), [MOMENTS] * len(means))
        return self.reading(eta, np.where(np.isnan(means), self._base, means), errors, MOMENTS)

    def series(self, eta: float) -> Reading:
        """A guide for searches and plots. Its errors are forecasts, and no bars."""
        density = Series(self.solution, eta, self.solution.order)
        means, errors = np.array(
            [(density.expect(phi), density.forecast_error(phi)) for phi in self.observables]
        ).T
        return self.reading(eta, means, errors, SERIES)


def _may_lack_variance(problem: Problem) -> bool:
    """Whether ρ falls more slowly than r^−(d + 3) along one of its axes."""
    frame, d = landscape_of(problem).frame, problem.dimension
    rays = np.vstack([np.zeros(d), np.eye(d), -np.eye(d)])
    with np.errstate(all="ignore"):
        levels = problem.beta * problem.mean_loss(frame.to_user(_FAR * rays * frame.widths))
    return bool((levels[1:] - levels[0] < (d + 3) * math.log(_FAR)).any())
