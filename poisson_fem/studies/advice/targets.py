"""The biases that advice is about: of each parameter's mean and standard deviation, and of any observables.

All follow from means. With y = (x − ρ(x))/sd_ρ(x), a standard deviation is off by sqrt(E y² − (E y)²) − 1.
Arrays over quantities hold the d means, then the d standard deviations, then the observables.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.chains.options import check_problem, observables
from poisson_fem.errors import AccuracyError, InputError, LimitError
from poisson_fem.laws.quantiles import SERIES
from poisson_fem.laws.referees import MOMENTS, Referees
from poisson_fem.options import SD_TOLERANCE, AdviseOptions
from poisson_fem.problem.arguments import positive
from poisson_fem.problem.language import algebra
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.choice import solver_for
from poisson_fem.solvers.protocol import MEMORY_LIMIT, Expansion
from poisson_fem.solvers.series import Series
from poisson_fem.stability.limit import stability_limit

_SERIES_MEMORY = 0.5  # GB: a larger solve takes over ten seconds


@dataclass(frozen=True)
class Goals:
    """The tolerances: relative for standard deviations, absolute for observables, infinite for none."""

    sd_tolerance: float
    observables: dict[str, Observable]
    bias_tolerances: list[float]


def goals_of(problem: Problem, sd_tolerance: Any, bias_tolerance: Any, observe: Any) -> Goals:
    check_problem(problem)
    if isinstance(bias_tolerance, Mapping):
        if observe is not None or not bias_tolerance:
            raise InputError(
                'Give bias_tolerance as {"x**2": 0.01} alone, or as one number with observe.',
                "bias_tolerance",
            )
        observe = list(bias_tolerance)
    if observe is None and bias_tolerance is not None:
        observe = problem.parameter_space.observables()
    found = {} if observe is None else observables(problem, observe, AdviseOptions.observe)
    if bias_tolerance is None:
        tolerances = [math.inf] * len(found)
        sd_tolerance = SD_TOLERANCE if sd_tolerance is None else sd_tolerance
    else:
        each = (
            bias_tolerance.values() if isinstance(bias_tolerance, Mapping) else [bias_tolerance] * len(found)
        )
        tolerances = [positive(value, "bias_tolerance") for value in each]
        if not found or len(found) != len(tolerances):
            raise InputError("bias_tolerance needs observables, each named once.", "observe")
    if sd_tolerance is not None and positive(sd_tolerance, "sd_tolerance") > AdviseOptions.sd_tolerance.most:
        raise InputError(
            f"sd_tolerance is a fraction, at most 1, and not {sd_tolerance:g}. For 5%, give 0.05.",
            "sd_tolerance",
        )
    return Goals(math.inf if sd_tolerance is None else float(sd_tolerance), found, tolerances)


def standardized(solution: Expansion, phi: Observable) -> tuple[float, float, Observable, Observable]:
    """φ's mean and standard deviation under ρ, and φ in those units, and the square of that."""

    def powers(scale: float) -> tuple[Observable, Observable]:
        root = algebra.multiply(algebra.number(1 / scale), algebra.subtract(phi.root, algebra.number(mean)))
        square = algebra.power(root, algebra.number(2))
        return (
            Observable(f"the mean of {phi.label}", root, phi.parameters),
            Observable(f"the variance of {phi.label}", square, phi.parameters),
        )

    mean = float(solution.coefficients(phi)[0])
    unit = solution.integrals(phi).spread or 1.0
    deviation = unit * math.sqrt(max(solution.coefficients(powers(unit)[1])[0], 0))
    return mean, deviation, *powers(deviation or 1.0)


@dataclass(frozen=True, eq=False)
class Reading:
    """Each quantity's bias at one step, and a bound on its error. For standard deviations, relative ones."""

    eta: float
    biases: Floats
    errors: Floats
    sources: list[str]

    def agrees_with(self, other: "Reading") -> bool:
        return bool((abs(self.biases - other.biases) <= self.errors + other.errors).all())

    def sharpened_by(self, other: "Reading") -> "Reading":
        """With the other's values where they are finer, unless this one contradicts it."""
        finer = (other.errors < self.errors) & self.agrees_with(other)
        return Reading(
            self.eta,
            np.where(finer, other.biases, self.biases),
            np.where(finer, other.errors, self.errors),
            np.where(finer, other.sources, self.sources).tolist(),
        )


class BiasTargets:
    """Turns means of `observables` into biases, and those into shares of their tolerances."""

    def __init__(self, solution: Expansion, goals: Goals) -> None:
        self.solution, self.problem, self.goals = solution, solution.problem, goals
        names, d = self.problem.parameters, self.problem.dimension
        means, deviations, firsts, seconds = zip(
            *(standardized(solution, phi) for phi in self.problem.parameter_space.observables()), strict=True
        )
        self.observables = [*firsts, *seconds, *goals.observables.values()]
        self.labels = [f"{kind} of {name}" for kind in ("mean", "sd") for name in names] + [
            *goals.observables
        ]
        self.tolerances = np.array([math.inf] * d + [goals.sd_tolerance] * d + goals.bias_tolerances)
        self.sds = slice(d, 2 * d)
        self._base = np.array([solution.coefficients(each)[0] for each in self.observables])
        self._base_errors = np.array([solution.coefficient_errors(each)[0] for each in self.observables])
        self.unbiased = np.array([*means, *deviations, *self._base[2 * d :]])

    @classmethod
    def solved(cls, problem: Problem, goals: Goals, order: int = 2) -> "BiasTargets":
        """To this order if it can be had, and with ρ's own error slight beside the tolerances."""
        solver = solver_for(problem)
        while True:
            try:
                targets = cls(
                    solver.solve(order, memory_limit=_SERIES_MEMORY if order else MEMORY_LIMIT), goals
                )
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

    def reading(self, eta: float, means: Floats, errors: Floats, source: str) -> Reading:
        d, sds = self.problem.dimension, self.sds
        biases, errors = means - self._base, errors + self._base_errors
        with np.errstate(over="ignore"):
            doubt = errors[sds] + (2 * abs(biases[:d]) + errors[:d]) * errors[:d]
        variances = 1 + biases[sds] - biases[:d] ** 2
        low, ratio, high = np.sqrt(np.maximum([variances - doubt, variances, variances + doubt], 0))
        biases[sds], errors[sds] = ratio - 1, np.maximum(high - ratio, ratio - low)
        errors[sds][low == 0] = math.inf
        biases[:d] *= self.unbiased[sds]
        errors[:d] *= self.unbiased[sds]
        return Reading(eta, biases, errors, [source] * len(biases))

    @property
    def unmoved(self) -> Reading:
        """Of ρ itself, with its own errors."""
        return self.reading(0.0, self._base, 0 * self._base, SERIES)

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

    def shares(self, amounts: Floats) -> Floats:
        """Each as a share of its tolerance, and zero where there is none."""
        return np.where(np.isfinite(self.tolerances), abs(amounts), 0.0) / self.tolerances

    def excess(self, reading: Reading) -> tuple[float, float]:
        """The largest share of a tolerance that a bias takes, and the error of that."""
        shares, doubts = self.shares(reading.biases), self.shares(reading.errors)
        worst = shares.max()
        return float(worst), float(max((shares + doubts).max() - worst, worst - (shares - doubts).max()))

    @cached_property
    def ceiling(self) -> float:
        """The largest step worth trying: short of the stability limit, or far past every relaxation time."""
        limit = stability_limit(self.problem)
        share = 0.9 if limit.kind == "escape" else 0.95  # escapes set in gradually
        return min(share * limit.eta, 100 / float(self.solution.curvatures.min()))
