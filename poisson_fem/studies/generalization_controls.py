"""Control variates for the gap π_z(F − F_z), whose mean is of order 1/n and whose noise is of order n^(−1/2).

With D = F_z − F and the population's own ρ and π^N, tilting by exp(−βD) gives

    π^N_z(−D) ≈ −π^N(D) + β Var_ρ(D),    E π^N(D) = 0,    E Var_ρ(D) = E Var_ρ(f(·, z) − F)/n.

The means hold for any fixed weights, so neither the solver's error nor its quadrature can bias the estimate.
What is left is of third order in D, and so usually symmetric. Where it is not, its error is widened.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from poisson_fem.arrays import Floats
from poisson_fem.expansion.terrain import landscape_of
from poisson_fem.problem.evaluation import Evaluator
from poisson_fem.problem.problem import Problem
from poisson_fem.solution.approximation import Solved
from poisson_fem.solution.solve import solve
from poisson_fem.studies.generalization_population import Tests

_MOST_POINTS = 20_000
_LEFT_OUT = 1e-6  # of ρ, by the points that are kept
_BLOCK = 2_000_000  # losses held at once
_FOLDS = 20
# A fit must win by the factor 1 + _MANY_DRAWS/draws, with its slopes' variance counted _DISTRUST times.
_MANY_DRAWS, _DISTRUST = 100, 9
_SKEWED = 16.0  # calibrated on wells that trade weight


class Reference(NamedTuple):
    """The population at one size: weights for each ρ μ_k at some points, F there, and F's minimizer."""

    points: Floats
    weights: Floats
    risks: Floats
    minimizer: Floats

    def centred(self, losses: Floats) -> Floats:
        """Functions (functions, points) less F, and then less their means under ρ."""
        excess = losses - self.risks
        return excess - (excess @ self.weights[0])[:, None]


def term_masses(solved: Solved) -> Floats:
    """The masses of ρ μ_k at a solve's quadrature points: (terms, points)."""
    masses = solved.measure.masses.ravel()
    return np.array([masses, *(masses * field.values.ravel() for field in solved.fields)])


def reference_of(order: int, population: Problem, most_rows: float = np.inf) -> Reference:
    """All but the minimizer come from a sample of a population that has more than `most_rows` rows."""
    sample = population
    if population.rows > most_rows:
        rows = np.random.default_rng(0).choice(population.rows, int(most_rows), replace=False)
        sample = population.with_table(population.table[rows])
    approximation = solve(sample, order).approximation
    measure, terms = approximation.main.measure, term_masses(approximation.main)
    heaviest = np.argsort(-terms[0], kind="stable")
    enough = 1 + np.searchsorted(np.cumsum(terms[0, heaviest]), 1 - _LEFT_OUT)
    kept = heaviest[: min(enough, _MOST_POINTS)]
    weights = terms[:, kept]
    return Reference(
        approximation.frame.to_user(measure.space.points[kept]),
        weights / weights[0].sum(),
        (measure.levels.ravel()[kept] + approximation.minimum) / population.beta,
        landscape_of(population).modes[0].point,
    )


def losses_at(
    problem: Problem, rows: Floats, points: Floats, held: int = 0
) -> Iterator[tuple[slice, Floats]]:
    """The problem's f on other rows, as (rows, points), in blocks that `held` rows would fit in too."""
    evaluator = Evaluator(problem.root, problem.dimension, problem.column_names, rows)
    step = _BLOCK // max(len(rows), held) + 1
    for first in range(0, len(points), step):
        part = slice(first, first + step)
        yield part, evaluator.row_losses(points[part]).T


def all_losses(problem: Problem, rows: Floats, points: Floats) -> Floats:
    return np.hstack([losses for _, losses in losses_at(problem, rows, points)])


def averaging(tests: Tests) -> csr_array:
    """The matrix that takes values on the test rows to their means over each test set."""
    sets, width = tests.picks.shape
    entries = np.tile(tests.shares, sets), (np.repeat(np.arange(sets), width), tests.picks.ravel())
    return csr_array(entries, shape=(sets, len(tests.rows)))


def controls(reference: Reference, member: Problem, tests: Tests) -> Floats:
    """For each test set, numbers of mean zero: β Var_ρ(D) less its mean, and then −∫ D μ_k dρ for each k."""
    means, rho = averaging(tests), reference.weights[0]
    own, rows = member.mean_loss(reference.points)[None], all_losses(member, tests.rows, reference.points)
    first = means @ (rows @ reference.weights.T) - own @ reference.weights.T
    own, rows = reference.centred(own), reference.centred(rows)
    tested = means @ rows
    variances = means @ (rows**2 @ rho) - tested**2 @ rho
    if not tests.is_whole:
        variances /= 1 - tests.shares[0]
    # One factor is F_z less the reference, and not less the test rows, whose noise would add to the mean.
    second = member.beta * (((own - tested) * own) @ rho - variances / member.rows)
    return np.column_stack([second, first])


def controlled_mean(values: Floats, variates: Floats, slope: Any) -> tuple[float, float]:
    """The mean of `values` and its standard error, given `variates` (draws, m) and their `slope` in theory.

    Fitted slopes are used only where they do far better, as when wells trade weight: the error of a fit to
    few draws is hard to know. Each draw gets the fit to the others, which keeps the mean unbiased.
    """
    count, spreads = len(values), variates.std(axis=0)
    # Variates that miss their known mean show that rare rows have not been met.
    missed = np.maximum(abs(variates.mean(axis=0)) - 4 * spreads / np.sqrt(count), 0.0).sum()
    plain = values - (slope * variates).sum(axis=1)
    mean, error = plain.mean(), plain.std(ddof=1) / np.sqrt(count)

    usable = spreads > 1e-9 * abs(variates).max()
    scaled, folds = variates[:, usable] / spreads[usable], np.arange(count) % _FOLDS
    fits = np.array([_slopes(scaled[folds != f], values[folds != f]) for f in range(min(count, _FOLDS))])
    adjusted = values - (scaled * fits[folds]).sum(axis=1)
    jackknife = (len(fits) - 1) * fits.var(axis=0).sum()
    fitted_error = np.sqrt((adjusted.var(ddof=1) + _DISTRUST * jackknife) / count)
    # One-sided draws that miss their tail have both their mean and their scatter too small, which moves
    # Student's quantiles out like skewness/√n. A fit absorbs the tail that was met, and so hides the rest.
    if fitted_error * (1 + _MANY_DRAWS / count) < error:
        mean, error = adjusted.mean(), fitted_error * (1 + _MANY_DRAWS / 2 / count)
    else:
        error *= 1 + _SKEWED * _lean(plain) ** 4 / np.sqrt(count)
    return float(mean), float(np.hypot(error, missed))


def _lean(draws: Floats) -> float:
    """From 0 for symmetric draws to 1 for one-sided ones. Unlike the third moment, it needs no tail."""
    deviations = draws - np.median(draws)
    return abs(deviations.mean()) / (abs(deviations).mean() + 1e-300)


def _slopes(inputs: Floats, outputs: Floats) -> Floats:
    return np.linalg.lstsq(inputs - inputs.mean(axis=0), outputs - outputs.mean(), rcond=1e-6)[0]
