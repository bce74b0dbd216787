"""Control variates for the gap π_z(F − F_z), whose mean is of order 1/n and whose noise is of order n^(−1/2).

With D = F_z − F and the population's own ρ, tilting by exp(−βD) gives π_z(−D) ≈ −ρ(D) + β Var_ρ(D). The first
term has mean zero, and the second has the mean (β/n) E Var_ρ(f(·, z) − F). That holds for any fixed weights in
place of ρ, so neither the solver's error nor its quadrature can bias the estimate. What is left is of third
order in D, and so nearly symmetric, which keeps its standard error honest.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from poisson_fem.arrays import Floats
from poisson_fem.expansion.terrain import landscape_of
from poisson_fem.problem.evaluation import Evaluator
from poisson_fem.problem.problem import Problem
from poisson_fem.solution.approximation import Solved
from poisson_fem.solution.solve import solve
from poisson_fem.studies.generalization_population import Tests

_MOST_POINTS = 4000
_LEFT_OUT = 1e-7  # of ρ, by the points that are kept
_BLOCK = 2_000_000  # losses held at once
_FOLDS = 20
_DRAWS_PER_CONTROL = 12


class Reference(NamedTuple):
    """The population at one size: weights for its ρ and π^N − ρ at some points, F there, and F's minimizer."""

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


def reference_of(eta: float, order: int, population: Problem) -> Reference:
    approximation = solve(population, order).approximation
    measure, terms = approximation.main.measure, term_masses(approximation.main)
    heaviest = np.argsort(-terms[0], kind="stable")
    kept = heaviest[
        : min(
            1 + np.searchsorted(np.cumsum(terms[0, heaviest]), 1 - _LEFT_OUT),
            _MOST_POINTS * 4 ** (population.dimension > 2),
        )
    ]
    weights = np.array([terms[0, kept], eta ** np.arange(1, order + 1) @ terms[1:, kept]])
    return Reference(
        approximation.frame.to_user(measure.space.points[kept]),
        weights / weights[0].sum(),
        (measure.levels.ravel()[kept] + approximation.minimum) / population.beta,
        landscape_of(population).modes[0].point,
    )


def losses_at(
    problem: Problem, rows: Floats, points: Floats, held: int = 0
) -> Iterator[tuple[slice, Floats]]:
    """The problem's f on other rows, as (rows, points), for as many points at a time as suit max(rows, held)."""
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
    """For each test set, four numbers of mean zero: both orders in D under ρ, and then under π^N − ρ."""
    means, weights = averaging(tests), reference.weights.T
    own, rows = member.mean_loss(reference.points)[None], all_losses(member, tests.rows, reference.points)
    first = (own @ weights) - means @ (rows @ weights)
    own, rows = reference.centred(own), reference.centred(rows)
    tested = means @ rows
    variances = means @ (rows**2 @ weights) - tested**2 @ weights
    if not tests.is_whole:
        variances /= 1 - tests.shares[0]
    # One factor is F_z less the reference, and not less the test rows, whose noise would add to the mean.
    second = member.beta * (((own - tested) * own) @ weights - variances / member.rows)
    return np.stack([first, second], axis=2).reshape(len(first), -1)


def controlled_means(values: Floats, variates: Floats) -> tuple[Floats, Floats]:
    """The means of the columns of `values` (draws, quantities), and their standard errors.

    Each draw is adjusted with coefficients that were fitted to other draws, so the means are unbiased.
    """
    count = len(values)
    spreads = variates.std(axis=0)
    # The leading controls are the size of the gap. If they miss their mean, rare rows have not been met.
    missed = np.maximum(abs(variates.mean(axis=0)) - 4 * spreads / np.sqrt(count), 0.0)[:2].sum()
    usable = np.flatnonzero(spreads > 1e-9 * abs(variates).max())[: max(count // _DRAWS_PER_CONTROL, 1)]
    scaled = variates[:, usable] / spreads[usable]
    folds, adjusted = np.arange(count) % _FOLDS, np.empty_like(values)
    for fold in range(min(count, _FOLDS)):
        inputs, outputs = scaled[folds != fold], values[folds != fold]
        slopes = np.linalg.lstsq(inputs - inputs.mean(axis=0), outputs - outputs.mean(axis=0), rcond=1e-6)[0]
        adjusted[folds == fold] = values[folds == fold] - scaled[folds == fold] @ slopes
    return adjusted.mean(axis=0), np.hypot(adjusted.std(axis=0, ddof=1) / np.sqrt(count), missed)
