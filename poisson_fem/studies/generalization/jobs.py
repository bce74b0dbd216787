"""What one data set z contributes: ∫ (F − F_z) μ_k dρ_z for each k by a solve, and the same gap by chains."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array

from poisson_fem.arrays import Floats
from poisson_fem.chains.sample import sample
from poisson_fem.errors import AccuracyError, Error, LossError, Remedy
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.choice import tabulating_solver
from poisson_fem.solvers.protocol import Quadrature
from poisson_fem.stability.limit import require_stable
from poisson_fem.studies.generalization.controls import (
    PopulationSolve,
    all_losses,
    averaging,
    controls,
    jacobian_share,
    losses_at,
    risks_at,
)
from poisson_fem.studies.generalization.population import Tests

_SAFETY = 3.0
_CHAINS, _DRAWS, _MOST_THIN = 512, 16, 1000


class SizeSetting(NamedTuple):
    """`model` is a data set of the size in question, and lends its loss and its chain to the others."""

    model: Problem
    eta: float
    order: int
    tol: float
    reference: PopulationSolve


class DataSet(NamedTuple):
    rows: Floats
    tests: Tests | None
    probes: Floats | None


class MeasuredGaps(NamedTuple):
    """The last axis is k. `gaps` and `excesses`, of F over its minimum, have a row for each test set.

    `errors` are the solver's, in a gap and in an excess. `probes` holds ∫ f(·, row) μ_k dρ_z for each probe.
    """

    gaps: Floats
    excesses: Floats
    errors: Floats
    controls: Floats
    probes: Floats


class ChainJob(NamedTuple):
    rows: Floats
    test_rows: Floats
    shares: Floats
    seed: int


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """A refusal inside is the study's, since leaving a data set out would bias the mean."""
    try:
        yield
    except Error as error:
        error.remedies.append(Remedy("use larger sizes or a stronger prior"))
        raise error.after(f"{subject} is refused, and the study cannot do without it.") from None


def measure(setting: SizeSetting, data: DataSet) -> MeasuredGaps:
    with naming(f"A data set of {len(data.rows):,} rows from the population"):
        member = setting.model.with_table(data.rows)
        require_stable(member, setting.eta)
        solution = tabulating_solver(member).solve(setting.order, tol=setting.tol)
        fine, terms = solution.quadrature(finer=True), setting.order + 1
        probes = gaps = excesses = errors = variates = np.empty((0, terms))
        if data.probes is not None:
            each = eye_array(len(data.probes), format="csr")
            above, own, _ = _integrals(member, fine, data.probes, each)
            probes = above + own
        if data.tests is not None:
            rows, means = data.tests.rows, averaging(data.tests)
            rough, rough_own, _ = _integrals(member, solution.quadrature(), rows, means)
            gaps, own, tails = _integrals(member, fine, rows, means)
            excesses = gaps + own
            best = setting.reference.best[None]
            least = all_losses(member, rows, best)[:, 0] + jacobian_share(member).on_columns(best)
            excesses[:, 0] -= means @ least
            rounding = solution.sizes * (solution.rounding / member.beta + 1e-15 * abs(own[0]))
            error = _SAFETY * abs(gaps - rough).mean(axis=0) + tails + rounding
            errors = np.array([error, error + _SAFETY * abs(own - rough_own)])
            variates = controls(setting.reference, member, data.tests)
    return MeasuredGaps(gaps, excesses, errors, variates, probes)


def _integrals(
    member: Problem, rule: Quadrature, rows: Floats, means: csr_array
) -> tuple[Floats, Floats, Floats]:
    """Against each ρ μ_k: the `means` of f over `rows` less F_z, the stated F_z, the boundary's share."""
    kept = rule.masses > 0
    masses, points = (rule.masses * rule.terms)[:, kept], rule.frame.to_user(rule.points[kept])
    heights, lowest = rule.levels[kept] / member.beta, rule.minimum / member.beta
    outer = abs(rule.terms[:, kept]) * rule.outer_masses[kept]
    totals, sizes = np.zeros((means.shape[0], len(masses))), np.empty(len(points))
    for part, losses in losses_at(member, rows, points, means.shape[0]):
        if not np.isfinite(losses).all():
            raise LossError(
                "The loss of another row is not finite where this data set's ρ has mass, so F has "
                "no mean. Write the loss so that it is finite for every row, at all parameters.",
                field="loss",
            )
        above = means @ (losses - lowest - heights[part])
        totals += above @ masses[:, part].T
        sizes[part] = abs(above).mean(axis=0)
    if outer[0] @ sizes > 0.01 * (masses[0] @ (sizes + heights)):
        raise AccuracyError(
            "F grows so much faster than this F_z that its mean lies at the edge of the domain, and "
            "may not exist. Use a loss with lighter growth.",
            field="loss",
        )
    own = masses @ (heights + jacobian_share(member).on_columns(points))
    own[0] += lowest
    return totals, own, outer @ sizes


def chain_gap(setting: SizeSetting, job: ChainJob) -> tuple[float, float, str]:
    """The chains' mean of F − F_z on the test rows, its standard error, and any fault in mixing."""
    member = setting.model.with_table(job.rows)
    # Draws are apart by about the time to cross the population's ρ along its longest axis.
    points, weights = setting.reference.points, setting.reference.weights[0]
    variance = weights @ ((points - weights @ points) ** 2).sum(axis=1)
    thin = min(ceil(setting.model.beta * variance / setting.eta) + 10, _MOST_THIN)
    with naming(f"A run of chains on {len(job.rows):,} rows from the population"):
        run = sample(
            member,
            setting.eta,
            chains=_CHAINS,
            steps=_DRAWS * thin,
            thin=thin,
            seed=job.seed,
            observe=member.parameter_space.coordinates(),
        )
    assert run.unconstrained_draws is not None
    points = run.unconstrained_draws.reshape(-1, member.dimension)
    risks = risks_at(member, job.test_rows, job.shares, points)
    gaps = (risks - member.mean_loss(points)).reshape(_CHAINS, -1).mean(axis=1)
    return float(gaps.mean()), float(gaps.std(ddof=1) / np.sqrt(_CHAINS)), run.mixing_note
