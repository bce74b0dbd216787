"""The chain's asymptotic variances σ²(η) = η Σ_k Cov(φ(X_0), φ(X_k)), over all integers k, as measured."""

import math

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import Floats
from poisson_fem.chains.sample import sample, step_work
from poisson_fem.errors import AccuracyError, LimitError
from poisson_fem.exact import dense
from poisson_fem.exact.collocation import MOST_POINTS, Stationary, transition
from poisson_fem.exact.lattice import Lattice
from poisson_fem.exact.law import require_low_dimension
from poisson_fem.exact.refinement import solve
from poisson_fem.exact.step import Step
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solvers.choice import tabulating_solver

_TOLS = {1: (1e-8, 1e-12), 2: (1e-4, 1e-7)}
_DOUBT = 0.01  # the share of a variance that may lie at the lattice's rim, or be rounding
_CHAINS, _FEWEST_CHAINS = 2048, 256  # whose scatter gives a variance to 3% and 9%
_RELAXATIONS = 40  # in a chain, which then understates σ² by a fortieth
_JUMPS = 1000  # the chains must meet the rows that throw them furthest so often
_WORK = 1e11  # some two seconds of one core


def variances_from_kernel(problem: Problem, eta: float, observables: list[Observable]) -> Floats:
    """With f = φ − π(φ) and (I − P) g = fπ on the exact law's lattice, σ² = η (2 f·g − π(f²))."""
    require_low_dimension(problem)
    step = Step(problem, eta, landscape_of(problem).frame)
    for tol in _TOLS[problem.dimension]:
        law, _ = solve(step, tol, max(tol, 1e-6))
        lattice, masses, values = _resolving(step, law, observables)
        spreads = values**2 @ masses
        if not (values**2 @ (abs(masses) * lattice.rim) <= _DOUBT / 10 * spreads).all():
            continue
        matrix, peak = -transition(step, lattice, tol).change, np.argmax(masses)
        scale = abs(matrix).max()
        matrix /= scale
        matrix[peak] = 1  # g has no mass, and the other equations imply this one
        sums = []
        for f in values:
            found = dense.solved(matrix, np.where(np.arange(len(f)) == peak, 0.0, f * masses / scale))
            sums.append(f @ found.solution if found.rounding <= _DOUBT * abs(found.solution).sum() else 0.0)
        if ((variances := eta * (2 * np.array(sums) - spreads)) > 0).all():
            return variances
    raise AccuracyError("The exact law's lattice does not resolve the asymptotic variance.")


def _resolving(step: Step, law: Stationary, observables: list[Observable]) -> tuple[Lattice, Floats, Floats]:
    """The law and each φ − π(φ), on a lattice where a finer one leaves their variances as they are."""

    def on(lattice: Lattice) -> tuple[Lattice, Floats, Floats]:
        masses = law.density(lattice.points) * lattice.volume
        masses /= masses.sum()
        points = step.frame.to_user(step.position(lattice.points))
        values = np.array([phi(points) for phi in observables])
        return lattice, masses, values - (values @ masses)[:, None]

    lattice, masses, values = on(law.lattice)
    while len(masses) <= MOST_POINTS:
        _, finer_masses, finer_values = on(lattice.refined(3))
        if np.allclose(values**2 @ masses, finer_values**2 @ finer_masses, rtol=_DOUBT / 10, atol=0):
            return lattice, masses, values
        lattice, masses, values = on(lattice.refined(2))
    raise LimitError("The asymptotic variance needs a larger lattice than the limit allows.")


def variances_from_chains(
    problem: Problem, eta: float, observables: list[Observable], if_unmixed: Floats, *, if_cheap: bool = False
) -> Floats:
    """From the scatter of the means of independent chains. If they have not mixed, at least `if_unmixed`."""
    cost = step_work(problem, _CHAINS, observables)
    rare = _JUMPS * steps_between_jumps(problem, landscape_of(problem).modes[0].point) / _FEWEST_CHAINS
    steps = max(_RELAXATIONS / max(eta * tabulating_solver(problem).relaxation_rate(), 1e-200), rare, 1000)
    chains = min(_CHAINS, int(_WORK / (cost * steps)))
    if chains < _FEWEST_CHAINS or (if_cheap and _CHAINS * cost * steps > _WORK / 4):
        raise LimitError("Chains forget their start too slowly to measure the asymptotic variance.")
    run = sample(problem, eta, chains=chains, steps=math.ceil(steps), observe=observables)
    variances = eta * run.steps * np.array([trusted_variance(each) for each in run.chain_means.values()])
    return variances if run.mixed else np.maximum(variances, if_unmixed)


def trusted_variance(values: Floats) -> float:
    """Infinite if a few of the values hold half of it: then those that no run meets may hold more."""
    squares, few = (values - values.mean()) ** 2, min(10, len(values) // 200)
    return (
        float(squares.mean()) if 2 * np.partition(squares, -few)[-few:].sum() <= squares.sum() else math.inf
    )


def steps_between_jumps(problem: Problem, point: Floats) -> float:
    """How seldom a batch holds one of the rows that carry the noise's fourth moment, here or near a mode."""
    if not problem.is_noisy:
        return 0.0
    frame = landscape_of(problem).frame
    probes = np.vstack([point, frame.to_user(np.vstack([np.diag(frame.widths), -np.diag(frame.widths)]))])
    rows = problem.row_gradients(probes) @ frame.axes / frame.widths
    sizes = ((rows - rows.mean(axis=1, keepdims=True)) ** 2).sum(axis=(0, 2))
    fourths = (sizes / (sizes.max() or 1.0)) ** 2 + 1e-100
    return float(np.mean(fourths**2) / np.mean(fourths) ** 2 / problem.sampler.estimator.size)
