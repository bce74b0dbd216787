"""A chain's estimate of ρ(φ), less the bias that the series gives it: mean − Σ_{k=1..N} η^k ∫ φ μ_k dρ."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError, Error, InputError
from poisson_fem.problem.arguments import positive, shown
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.solution.density import Density
from poisson_fem.solution.solution import Solution
from poisson_fem.studies.advice_gauge import parameter, series_at, standardized
from poisson_fem.studies.debias_draws import Average, as_chains, average
from poisson_fem.validation.chain_run import Run
from poisson_fem.validation.stability import require_stable

LEAST_ESS = 50
_IMPLAUSIBLE = 6.0  # standard errors
_RANGE = 0.25  # the series' error, as a share of the bias or of φ's spread


@dataclass(frozen=True, eq=False)
class Debiased:
    """`mean` = `raw_mean` − `bias` estimates ρ(φ). `stderr` is the draws' own, and `bias_error` bounds the rest."""

    solution: Solution = field(repr=False)
    observable: Observable
    eta: float
    mean: float
    stderr: float
    raw_mean: float
    bias: float
    bias_error: float
    ess: float

    @property
    def total_error(self) -> float:
        """Two standard errors and the bias's error: a 95% bound, or better."""
        return 2 * self.stderr + self.bias_error


def debias(solution: Solution, draws: Any, observable: Any, eta: float | None = None) -> Debiased:
    """Subtract the step's bias from the mean of `observable` over SGLD's `draws`, given in order after burn-in.

    They are a run from `sample`, which knows its `eta`; an array (draws, d) or (chains, draws, d); a data frame
    or dict by parameter; or ArviZ data.
    """
    if not isinstance(solution, Solution):
        raise InputError(f"solution must come from pf.solve, and not be {shown(solution)}.", "solution")
    if not solution.order:
        raise InputError("A solution of order 0 has no bias to subtract. Solve with order=2.", "solution")
    problem, phi = solution.problem, solution.problem.observable(observable)
    solution.coefficient_errors(phi)  # which refuses a solve with no error estimate
    eta = _step_of(problem, draws, eta)
    require_stable(problem, eta)
    density = series_at(solution, eta)
    bias, error = _bias(density, phi)
    if isinstance(draws, Run):
        raw = _run_average(draws, phi)
    else:
        chains = as_chains(problem, draws)
        _require_moments(density, chains)
        raw = _draws_average(chains, phi)
    _require_plausible(density, phi, raw, f"the mean of {phi.label}")
    return Debiased(solution, phi, eta, raw.mean - bias, raw.stderr, raw.mean, bias, error, raw.ess)


def in_range(density: Density, phi: Observable) -> bool:
    values, _, spread = density.solution.integrals(phi)
    rounding = 1e-12 * abs(values[0])
    return density.expect_error(phi) <= _RANGE * max(abs(density.expect(phi) - values[0]), spread) + rounding


def _bias(density: Density, phi: Observable) -> tuple[float, float]:
    bias = density.expect(phi) - float(density.solution.coefficients(phi)[0])
    if not in_range(density, phi):
        raise AccuracyError(
            f"η = {density.eta:g} is outside the range of the order-{density.order} series, which has the bias of "
            f"{phi.label} only as {bias:.3g} ± {density.expect_error(phi):.2g}. Solve to a higher order, or sample "
            "with a smaller step.",
            "eta",
        )
    return bias, density.expect_error(phi)


def _step_of(problem: Problem, draws: Any, eta: Any) -> float:
    """The step that was given, which must be the one that the draws record, if they do."""
    recorded = getattr(draws, "attrs", {}).get("eta")
    if isinstance(draws, Run):
        recorded, other = draws.eta, draws.problem
        keys = ["parameters", "loss", "table", "beta", "batch_size", "scheme"] + [
            "replace"
        ] * problem.is_noisy
        for key in keys:
            if not np.array_equal(getattr(problem, key), getattr(other, key)):
                raise InputError(
                    f"The run and the solution are of problems that differ in their {key}. Solve run.problem.",
                    "draws",
                )
    if eta is None and recorded is None:
        raise InputError(
            "Give eta, the step with which the draws were made. pf.eta_from converts one.", "eta"
        )
    eta = positive(recorded if eta is None else eta, "eta")
    if recorded is not None and not math.isclose(eta, positive(recorded, "eta"), rel_tol=1e-9):
        raise InputError(
            f"eta is {eta:g}, but the draws were made with η = {recorded:g}. Leave eta out.", "eta"
        )
    return eta


def _run_average(run: Run, phi: Observable) -> Average:
    if not run.mixed:
        raise AccuracyError(run.mixing_note, "draws")
    for label in run.mean:
        is_same = label == phi.label
        with suppress(Error):  # the label of a Python function need not be a formula
            is_same = run.problem.observable(label).expression == phi.expression
        if is_same:
            return Average(run.mean[label], run.stderr[label], run.ess[label])
    if run.draws is None:
        raise InputError(
            f"The run did not observe {phi.label}, and kept no draws. Sample again with it in observe, or with thin.",
            "observable",
        )
    return _draws_average(run.draws, phi)


def _draws_average(chains: Floats, phi: Observable) -> Average:
    values = phi(chains.reshape(-1, chains.shape[2])).reshape(chains.shape[:2])
    if not abs(values).max() < 1e150:
        raise InputError(
            f"At some draws, {phi.label} is undefined or huge. If the chain diverged, use a smaller step.",
            "draws",
        )
    found = average(values)
    if found.ess < LEAST_ESS and phi.expression.free_symbols:
        raise AccuracyError(
            f"For {phi.label}, the {values.size:,} draws are worth about {found.ess:.0f} independent ones, and a "
            f"standard error needs {LEAST_ESS}. Run longer, and leave out the burn-in.",
            "draws",
        )
    return found


def _require_moments(density: Density, chains: Floats) -> None:
    """Each parameter's first two moments must be near those that the series gives to a chain."""
    for index in range(density.problem.dimension):
        *_, first, second = standardized(density.solution, parameter(density.problem, index))
        for phi in (first, second):
            _require_plausible(density, phi, _draws_average(chains, phi), f"{phi.label}, standardized by ρ,")


def _require_plausible(density: Density, phi: Observable, found: Average, subject: str) -> None:
    expected, spread = density.expect(phi), density.solution.integrals(phi).spread
    # Draws that miss a tail by chance have a standard error that is low too.
    stderr = max(found.stderr, min(1.5 * spread / math.sqrt(found.ess), 2 * found.stderr))
    if abs(found.mean - expected) > _IMPLAUSIBLE * stderr + 2 * density.expect_error(phi):
        raise InputError(
            f"The draws are not from this problem at η = {density.eta:g}: {subject} is {found.mean:.5g} ± "
            f"{found.stderr:.2g}, and should be {expected:.5g}. Check the step's units (pf.eta_from), the batch "
            "size and the order of the parameters, leave out the burn-in, and run long enough to visit every well.",
            "draws",
        )
