"""Control variates for the gap π_z(F − F_z), whose mean is of order 1/n and whose noise is of order n^(−1/2).

With D = F_z − F and the population's own ρ and π^N, tilting by exp(−βD) gives

    π^N_z(−D) ≈ −π^N(D) + β Var_ρ(D),    E π^N(D) = 0,    E Var_ρ(D) = E Var_ρ(f(·, z) − F)/n.

The means hold for any fixed weights, so neither the solver's error nor its quadrature can bias the estimate.
What is left is of third order in D.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import Floats, slices
from poisson_fem.problem.evaluation import Evaluator, loss_on
from poisson_fem.problem.language import algebra
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem, subsample
from poisson_fem.solvers.choice import tabulating_solver
from poisson_fem.studies.generalization.population import Tests

_MOST_POINTS = 20_000
_LEFT_OUT = 1e-6  # of ρ, by the points that are kept
_BLOCK = 2_000_000  # losses held at once
_DESCENTS, _SETTLED = 8, 1e-3  # modes to start from; a slope of βF over a width that leaves 1e-6 to fall


class PopulationSolve(NamedTuple):
    """The population at one size: weights for each ρ μ_k at some points, F there, and F's local minima.

    Those are the chain's. The risk has no Jacobian in it, and is least at `best`: NaN if it has no floor.
    """

    points: Floats
    weights: Floats
    risks: Floats
    minima: Floats
    best: Floats

    @property
    def minimizer(self) -> Floats:
        return self.minima[0]

    def centred(self, losses: Floats) -> Floats:
        """Functions (functions, points) less F, and then less their means under ρ."""
        excess = losses - self.risks
        return excess - (excess @ self.weights[0])[:, None]


def reference_of(order: int, population: Problem, most_rows: float = np.inf) -> PopulationSolve:
    """All but the minima come from a sample of a population that has more than `most_rows` rows."""
    sample = subsample(population, most_rows)
    rule = tabulating_solver(sample).solve(order).quadrature()
    terms = rule.masses * rule.terms
    # Mirrored points differ by rounding alone, which must not decide the data sets that a seed draws.
    heaviest = np.argsort(-terms[0].astype(np.float32), kind="stable")
    enough = 1 + np.searchsorted(np.cumsum(terms[0, heaviest]), 1 - _LEFT_OUT)
    kept = heaviest[: min(enough, _MOST_POINTS)]
    weights, minima = terms[:, kept], np.array([mode.point for mode in landscape_of(population).modes])
    return PopulationSolve(
        rule.frame.to_user(rule.points[kept]),
        weights / weights[0].sum(),
        (rule.levels[kept] + rule.minimum) / population.beta,
        minima,
        _least_risk(population, minima) if population.parameter_space.bounded else minima[0],
    )


def _least_risk(population: Problem, starts: Floats) -> Floats:
    """It may lie on a bound. The descent then ends where the slope, and so the rest of the fall, is tiny."""
    from scipy.optimize import minimize

    risk = Evaluator(population.stated_root, population.dimension, population.column_names, population.table)
    frame = landscape_of(population).frame
    basis = frame.axes * frame.widths

    def level(local: Floats, start: Floats) -> tuple[float, Floats]:
        point = (start + basis @ local)[None]
        value = np.nan_to_num(population.beta * risk.mean_loss(point)[0], nan=np.inf)
        return value, population.beta * risk.mean_gradient(point)[0] @ basis

    with np.errstate(all="ignore"):
        ends = [
            (minimize(level, 0 * start, (start,), jac=True, tol=1e-7), start) for start in starts[:_DESCENTS]
        ]
    end, start = min(ends, key=lambda each: each[0].fun)
    return start + basis @ end.x if abs(end.jac).max() < _SETTLED else np.full(len(start), np.nan)


def jacobian_share(problem: Problem) -> Observable:
    """What the stated loss has over the chain's: the bounds' log Jacobian, over β."""
    root = algebra.multiply(algebra.number(1 / problem.beta), problem.parameter_space.log_jacobian)
    return Observable("the Jacobian", root, problem.parameters)


def losses_at(
    problem: Problem, rows: Floats, points: Floats, held: int = 0
) -> Iterator[tuple[slice, Floats]]:
    """The problem's f on other rows, as (rows, points), in blocks that `held` rows would fit in too."""
    evaluator = loss_on(problem, rows)
    for part in slices(len(points), _BLOCK // max(len(rows), held) + 1):
        yield part, evaluator.row_losses(points[part]).T


def all_losses(problem: Problem, rows: Floats, points: Floats) -> Floats:
    return np.hstack([losses for _, losses in losses_at(problem, rows, points)])


def risks_at(problem: Problem, rows: Floats, shares: Floats, points: Floats) -> Floats:
    """The mean of f over rows with these shares, at each point."""
    return np.concatenate([shares @ losses for _, losses in losses_at(problem, rows, points)])


def averaging(tests: Tests) -> csr_array:
    """The matrix that takes values on the test rows to their means over each test set."""
    sets, width = tests.picks.shape
    entries = np.tile(tests.shares, sets), (np.repeat(np.arange(sets), width), tests.picks.ravel())
    return csr_array(entries, shape=(sets, len(tests.rows)))


def controls(reference: PopulationSolve, member: Problem, tests: Tests) -> Floats:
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
