"""How far the chain's own gap is from that of π^N, measured on a few data sets against the true kernel.

With R_z = (the chain's law on z) − π^N_z, the gap misses E R_z(F − F_z), and the suboptimality E R_z(F).
The population's own R gives a control variate, since E R(F − F_z) = 0.
"""

from contextlib import suppress
from math import inf

import numpy as np
from scipy.linalg import qr

from poisson_fem.arrays import Floats, spread_places
from poisson_fem.errors import Error
from poisson_fem.laws.density import Density
from poisson_fem.problem.language import algebra
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.choice import tabulating_solver
from poisson_fem.studies.generalization.controls import all_losses, jacobian_share, risks_at
from poisson_fem.studies.generalization.estimates import weighted_mean
from poisson_fem.studies.generalization.jobs import SizeSetting
from poisson_fem.studies.generalization.population import Draws
from sgld_kernels.expression import graph

_SETS = 10
_POINTS, _ROWS, _TERMS = 100, 256, 16  # of the fit that writes a mean over rows as a formula
_STANDARD_ERRORS = 3.0
_ANY_FINITE = 1e300  # the first referee that answers will do


def first_draws(draws: Draws) -> Draws:
    """As many as hold a few distinct pairs of a data set and a test set."""
    firsts = np.sort(np.unique(draws.which, axis=0, return_index=True)[1])
    end = firsts[_SETS] if len(firsts) > _SETS else len(draws.which)
    tables = draws.which[:end, 0].max() + 1
    return Draws(draws.tables[:tables], draws.tests[:tables], *(each[:end] for each in draws[2:]))


def truncation_errors(setting: SizeSetting, population: Problem, draws: Draws) -> tuple[float, float]:
    """Bounds for the gap and the suboptimality. They are infinite if some chain's law cannot be had."""
    control = None
    with suppress(Error):
        control = _density(setting, population)
    pairs, places = np.unique(draws.which, axis=0, return_inverse=True)
    found = []
    for table, test in pairs:
        tests = draws.tests[table]
        density = _density(setting, setting.model.with_table(draws.tables[table]))
        gap, risk = _observables(setting, density, tests.rows[tests.picks[test]], tests.shares)
        found.append([_remainder(density, gap), _remainder(density, risk), _remainder(control, gap)])
        if found[-1][0][1] == inf:
            return inf, inf
    values, errors = np.array(found)[places.ravel()].T
    if np.isfinite(errors[2]).all():
        values[0] -= values[2]
    means, stderrs = np.transpose([weighted_mean(each, draws.weights) for each in values[:2]])
    bounds = abs(means) + _STANDARD_ERRORS * stderrs + np.average(errors[:2], 1, draws.weights)
    return float(bounds[0]), float(bounds[1])


def _density(setting: SizeSetting, problem: Problem) -> Density:
    return Density(
        tabulating_solver(problem).solve(setting.order, tol=setting.tol), setting.eta, setting.order
    )


def _remainder(density: Density | None, phi: Observable) -> tuple[float, float]:
    """R(φ), and its error."""
    if density is not None:
        with suppress(Error):
            mean, error, _ = density.chain_mean(phi, _ANY_FINITE)
            if error < inf:
                return mean - density.expect(phi), error
    return 0.0, inf


def _observables(setting: SizeSetting, density: Density, rows: Floats, shares: Floats) -> list[Observable]:
    """F − F_z and F up to constants, as sums of f over the few rows that span the others' losses."""
    member, rule = density.problem, density.solution.quadrature()
    own = rule.frame.to_user(rule.points[rule.masses > 1e-12])
    points = np.vstack([_spread(own, _POINTS), _spread(setting.reference.points, _POINTS)])
    risks = risks_at(member, rows, shares, points)
    targets = np.column_stack([risks - member.mean_loss(points), risks])
    rows = np.vstack([_spread(np.unique(each, axis=0), _ROWS) for each in (member.table, rows)])
    losses = all_losses(member, rows, points).T
    losses -= losses.mean(axis=0)
    triangle, pivots = qr(losses, mode="r", pivoting=True)
    sizes = abs(np.diag(triangle))[:_TERMS]
    kept = pivots[: (sizes > 1e-9 * sizes[0]).sum()]
    factors = np.linalg.lstsq(losses[:, kept], targets - targets.mean(axis=0), rcond=None)[0]
    terms = [_loss_of(member, row) for row in rows[kept]]
    sums = (
        [algebra.multiply(algebra.number(factor), term) for factor, term in zip(each, terms, strict=True)]
        for each in factors.T
    )
    gap, risk = (algebra.balanced(algebra.add, each) for each in sums)
    stated = algebra.add(risk, jacobian_share(member).root)
    return [Observable("F", root, member.parameters) for root in (gap, stated)]


def _spread(items: Floats, most: int) -> Floats:
    return items[spread_places(len(items), most)]


def _loss_of(problem: Problem, row: Floats) -> graph.Node:
    cells = zip(map(graph.column, problem.column_names), map(algebra.number, row), strict=True)
    return algebra.replaced(problem.root, dict(cells))
