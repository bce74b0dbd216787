"""The biases that advice is about: of each parameter's mean and standard deviation, and of any observables.

All follow from means. With y = (x − ρ(x))/sd_ρ(x), a standard deviation is off by sqrt(E y² − (E y)²) − 1.
Arrays over quantities hold the d means, then the d standard deviations, then the observables.
"""

import math
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.chains.options import check_problem, observables
from poisson_fem.errors import RAISE_EFFORT, AccuracyError, InputError, setting
from poisson_fem.laws.quantiles import SERIES
from poisson_fem.options import SD_TOLERANCE, AdviseOptions
from poisson_fem.problem.arguments import positive
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.protocol import Expansion
from poisson_fem.stability.limit import stability_limit
from poisson_fem.stability.power_tails import last_step_with_mean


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
        each = [bias_tolerance] * len(found)
        if isinstance(bias_tolerance, Mapping):
            each = [most for spec, most in bias_tolerance.items() for _ in problem.observables(spec)]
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
    (mean, *_), _, unit = solution.unbiased(phi)
    deviation = unit and unit * math.sqrt(
        max(solution.unbiased(phi.standardized(mean, unit)[1]).values[0], 0)
    )
    return float(mean), deviation, *phi.standardized(mean, deviation or 1.0)


def _standardized_parameters(solution: Expansion) -> Iterator[tuple[float, float, Observable, Observable]]:
    """With one bound, a parameter may have no variance although its coordinate has."""
    space = solution.problem.parameter_space
    for phi, declared in zip(space.observables(), space.entries, strict=True):
        try:
            yield standardized(solution, phi)
        except AccuracyError as refusal:
            if refusal.field != "observable" or math.isinf(declared.low) == math.isinf(declared.high):
                raise
            raise AccuracyError(
                f"The advice needs the standard deviation of {phi.label}, whose tail is so heavy that it has "
                "none, or that rare values decide it.",
                "observable",
                [
                    f"give {declared.name} a prior with a lighter tail, such as a normal",
                    'declare a second bound, as in "0 < tau < 100"',
                ],
            ) from None


@dataclass(frozen=True, eq=False)
class Reading:
    """Each quantity's bias at one step, and a bound on its error. For standard deviations, relative ones."""

    eta: float
    biases: Floats
    errors: Floats
    sources: list[str]

    def sharpened_by(self, other: "Reading") -> "Reading":
        """With the other's values where they are finer, unless this one contradicts it."""
        agrees = (abs(self.biases - other.biases) <= self.errors + other.errors).all()
        finer = (other.errors < self.errors) & agrees
        return Reading(
            self.eta,
            np.where(finer, other.biases, self.biases),
            np.where(finer, other.errors, self.errors),
            np.where(finer, other.sources, self.sources).tolist(),
        )


class Crossing(NamedTuple):
    """Unless it `is_reached`, the step is the largest that could be confirmed, and has no `error`.

    `trials` has η, the excess and its error, for each step that was confirmed.
    """

    reading: Reading
    witness: str
    error: float
    is_reached: bool
    trials: list[tuple[float, float, float]]


class BiasTargets:
    """Turns means of `observables` into biases, and those into shares of their tolerances."""

    def __init__(self, solution: Expansion, goals: Goals) -> None:
        self.solution, self.problem, self.goals = solution, solution.problem, goals
        names, d = self.problem.parameters, self.problem.dimension
        means, deviations, firsts, seconds = zip(*_standardized_parameters(solution), strict=True)
        self.observables = [*firsts, *seconds, *goals.observables.values()]
        self.labels = [f"{kind} of {name}" for kind in ("mean", "sd") for name in names] + [
            *goals.observables
        ]
        self.tolerances = np.array([math.inf] * d + [goals.sd_tolerance] * d + goals.bias_tolerances)
        self.sds = slice(d, 2 * d)
        found = [solution.unbiased(each) for each in self.observables]
        self._base = np.array([each.values[0] for each in found])
        self._base_errors = np.array([0.0 if each.errors is None else each.errors[0] for each in found])
        self.unbiased = np.array([*means, *deviations, *self._base[2 * d :]])

    @property
    def mean_tolerances(self) -> Floats:
        """Of the `observables`' means. A variance is off by twice as much as its root."""
        tolerances = self.tolerances.copy()
        tolerances[self.sds] *= 2
        return tolerances

    def with_means(self, means: Floats) -> Self:
        """With better values of ρ's means of the `observables`."""
        other, d = copy(self), self.problem.dimension
        deviations = self.unbiased[self.sds]
        centres, widths = (
            self.unbiased[:d] + deviations * means[:d],
            np.sqrt(means[self.sds] - means[:d] ** 2),
        )
        other.unbiased = np.concatenate([centres, deviations * widths, means[2 * d :]])
        return other

    def reading(self, eta: float, means: Floats, errors: Floats, source: str) -> Reading:
        return self.of_biases(eta, means - self._base, errors + self._base_errors, source)

    def of_biases(self, eta: float, biases: Floats, errors: Floats, source: str) -> Reading:
        """From those of the `observables`' means, whose arrays it takes over."""
        d, sds = self.problem.dimension, self.sds
        with np.errstate(over="ignore", invalid="ignore"):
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

    def shares(self, amounts: Floats) -> Floats:
        """Each as a share of its tolerance, and zero where there is none."""
        return np.where(np.isfinite(self.tolerances), abs(amounts), 0.0) / self.tolerances

    def excess(self, reading: Reading) -> tuple[float, float]:
        """The largest share of a tolerance that a bias takes, and the error of that."""
        shares, doubts = self.shares(reading.biases), self.shares(reading.errors)
        worst = shares.max()
        return float(worst), float(max((shares + doubts).max() - worst, worst - (shares - doubts).max()))

    def require(self, reading: Reading, precision: float, finest: float) -> None:
        """Refuse sds whose errors pass the `precision`. More effort could take them to `finest` of theirs."""
        if (reached := float(reading.errors[self.sds].max())) > precision:
            raise AccuracyError(
                f"A standard deviation's bias is known to {reached:.2g} of it, and not to {precision:g}.",
                "sd_precision",
                [
                    setting("use {}", sd_precision=min(float(f"{1.5 * reached:.2g}"), 1.0)),
                    *[RAISE_EFFORT] * (finest * reached < precision),
                ],
            )

    @cached_property
    def ceiling(self) -> float:
        """The largest step worth trying."""
        return min([self._longest_step, *self.last_steps.values()])

    @cached_property
    def last_steps(self) -> dict[str, float]:
        """Of the observables whose means end before the longest step."""
        longest, named = self._longest_step, self.goals.observables
        steps = {label: last_step_with_mean(self.problem, longest, phi) for label, phi in named.items()}
        return {label: step for label, step in steps.items() if step < longest}

    @cached_property
    def _longest_step(self) -> float:
        """Short of the stability limit, or far past every relaxation time."""
        limit = stability_limit(self.problem)
        share = 0.9 if limit.kind == "escape" else 0.95  # escapes set in gradually
        far = self.problem.sampler.dynamics.step_like(100 / float(self.solution.curvatures.min()))
        return min(share * limit.eta, far)
