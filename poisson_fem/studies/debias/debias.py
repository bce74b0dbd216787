"""A chain's estimate of ρ(φ), less the bias that the series gives it: mean − Σ_{k=1..N} η^k ∫ φ μ_k dρ.

The polynomials give the bias to all orders in η instead.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.chains.run import Run
from poisson_fem.errors import AccuracyError, Error, InputError, Remedy, setting, with_own_remedies
from poisson_fem.problem.arguments import positive, shown
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import progress_shown
from poisson_fem.result import Result
from poisson_fem.solvers.choice import takes_series
from poisson_fem.solvers.polynomial.solution import PolynomialSolution
from poisson_fem.solvers.protocol import Expansion
from poisson_fem.solvers.solve import solve
from poisson_fem.studies.advice.targets import standardized
from poisson_fem.studies.debias.draws import Average, as_chains, average, on_chain_scale
from poisson_fem.studies.debias.prediction import PolynomialPrediction, Prediction, among

LEAST_ESS = 50
BY_CHANCE = "is over two standard errors off, as chance has it once in twenty runs"
_CHANCE = 3.0  # standard errors, which honest draws exceed once in 370 runs


@dataclass(frozen=True, eq=False)
class Debiased(Result, report="debias.report", task="debias"):
    """`mean` = `raw_mean` − `bias` estimates ρ(φ).

    `stderr` is that of the draws, and `bias_error` bounds the bias that is left. `total_error` always holds
    ρ's own mean. Where the draws are too far from it, `note` says what may be the cause. It also
    says so if the series is out of its range, and the bias is from the chain's own law.
    """

    solution: Expansion = field(repr=False)
    observable: Observable
    eta: float
    mean: float
    stderr: float
    raw_mean: float
    bias: float
    bias_error: float
    ess: float
    note: str

    @property
    def problem(self) -> Problem:
        return self.solution.problem

    @property
    def order(self) -> int | None:
        """None if the bias holds all orders in η."""
        return None if isinstance(self.solution, PolynomialSolution) else self.solution.order

    @property
    def total_error(self) -> float:
        """Two standard errors and the bias's error."""
        return 2 * self.stderr + self.bias_error


@progress_shown()
@with_own_remedies
def debias(solution: Expansion | Problem, draws: Any, observable: Any, eta: float | None = None) -> Debiased:
    """Subtract the step's bias from the mean of an observable over SGLD's draws.

    Parameters:
        solution: From `solve`, for the problem that was sampled. A `PolynomialSolution` of any order, even 0,
            gives the bias to all orders. The problem itself may stand here, as it must for reshuffled epochs
            and SGHMC, which have no μ_k.
        draws: In order and after burn-in. A run from `sample`, an array (draws, d) or (chains, draws, d), a
            data frame or dict by parameter, or ArviZ data. Bounded parameters are on their own scale.
        observable: A formula in the parameters, or a NumPy-style function of x.
        eta: The step that made the draws. A run knows its own.

    Returns:
        `mean` ± `total_error`, which is `raw_mean` less `bias`. A `note` says if the draws do not fit.

    >>> problem = pf.Problem(["x"], "x**2/2", beta=1)
    >>> result = pf.debias(pf.solve(problem, order=3), pf.sample(problem, eta=0.2, steps=1000), "x**2")
    >>> print(f"{result.raw_mean:.1f} becomes {result.mean:.1f}")
    1.1 becomes 1.0
    """
    return debias_all(solution, draws, [observable], eta)[0]


def debias_all(
    solution: Expansion | Problem, draws: Any, observables: list, eta: float | None = None
) -> list[Debiased]:
    if isinstance(solution, Problem):
        solution = solve(solution) if takes_series(solution) else solve(solution, 0)
    if not isinstance(solution, Expansion):
        raise InputError(
            f"solution must come from pf.solve or be a problem, and not be {shown(solution)}.", "solution"
        )
    is_polynomial = isinstance(solution, PolynomialSolution)
    if not (solution.order or is_polynomial):
        raise InputError(
            "A solution of order 0 has no bias to subtract.", "solution", [setting("solve with {}", order=2)]
        )
    problem, results = solution.problem, []
    observables = [problem.observable(each) for each in observables]
    eta, count = _step_of(problem, draws, eta), max(2 * problem.dimension, len(observables))
    prediction = (PolynomialPrediction if is_polynomial else Prediction)(solution, eta, count)
    if not isinstance(draws, Run):
        draws = on_chain_scale(problem, as_chains(problem, draws))
        for parameter in problem.parameter_space.coordinates():
            for phi in standardized(solution, parameter)[2:]:
                prediction.misfit(phi, _draws_average(draws, phi), f"{phi.label}, standardized by ρ,")
    for phi in observables:
        raw = _run_average(draws, phi) if isinstance(draws, Run) else _draws_average(draws, phi)
        bias, error, note = _held_against_rho(prediction, phi, raw, len(observables))
        results.append(
            Debiased(solution, phi, eta, raw.mean - bias, raw.stderr, raw.mean, bias, error, raw.ess, note)
        )
    return results


def _held_against_rho(
    prediction: Prediction, phi: Observable, raw: Average, count: int
) -> tuple[float, float, str]:
    """The bias to subtract, an error with which the bar holds ρ's own mean, and why if that took more."""
    bias, error, note = prediction.bias(phi, raw.stderr)
    misfit = prediction.misfit(phi, raw, f"the mean of {phi.label}")
    unbiased, floor = prediction.unbiased(phi)
    offset, floor = raw.mean - unbiased, floor + 4 * math.ulp(abs(raw.mean) + abs(bias))
    if misfit > among(count, _CHANCE, raw.ess):
        # These draws' bias is not known, so it is bounded by their own distance from ρ.
        bias = bias if abs(offset - bias) < abs(offset) else 0.0
        error = max(error, abs(offset - bias) + floor + 2 * raw.stderr)
        finding = (
            f"The draws do not fit the stated sampler: their mean of {phi.label} is {misfit:.1f} standard "
        )
        finding += (
            f"errors from its own. So {'' if bias else 'nothing is subtracted, and '}the bar is widened"
        )
    elif (lacking := abs(offset - bias) + floor - 2 * raw.stderr) > error:
        is_off = lacking - 2 * floor > error  # or else it is only that ρ's mean is rough
        error = lacking + raw.stderr / 20  # so that it still holds ρ's mean when both are rounded
        if not is_off:
            return bias, error, note
        finding = f"The mean of {phi.label} {BY_CHANCE}, or else the draws do not fit the stated sampler. "
        finding += "So the bar is widened"
    else:
        return bias, error, note
    return bias, error, f"{finding} to hold ρ's mean. {prediction.causes} {note}".strip()


def _step_of(problem: Problem, draws: Any, eta: Any) -> float:
    """The step that was given, which must be the one that the draws record, if they do."""
    recorded = getattr(draws, "attrs", {}).get("eta")
    if isinstance(draws, Run):
        recorded, other = draws.eta, draws.problem
        keys = ["parameters", "root", "table", "beta", "batch_size", "scheme", "friction", "refresh"]
        drawing = ["reshuffle", "drop_last" if problem.reshuffle else "replace", "control_point"]
        for key in [*keys, "preconditioner_matrix", *drawing * (problem.batch_size is not None)]:
            if not np.array_equal(getattr(problem, key), getattr(other, key)):
                name = "loss" if key == "root" else key
                raise InputError(
                    f"The run's problem and the solution's differ in their {name}. Use run.problem.",
                    "draws",
                )
    if eta is None and recorded is None:
        raise InputError(
            "Give eta, the step with which the draws were made.", "eta", [Remedy("see {}", task="eta_from")]
        )
    eta = positive(recorded if eta is None else eta, "eta")
    if recorded is not None and not math.isclose(eta, positive(recorded, "eta"), rel_tol=1e-9):
        raise InputError(f"eta is {eta:g}, but the draws have η = {recorded:g}. Leave eta out.", "eta")
    return eta


def _run_average(run: Run, phi: Observable) -> Average:
    if not run.mixed:
        raise AccuracyError(run.mixing_note, "draws")
    for label in run.mean:
        is_same = label == phi.label
        with suppress(Error):  # the label of a Python function need not be a formula
            is_same = run.problem.observable(label).root is phi.root
        if is_same:
            return Average(run.mean[label], run.stderr[label], run.ess[label])
    if run.unconstrained_draws is None:
        raise InputError(
            f"The run did not observe {phi.label}, and kept no draws. "
            "Sample again with it in observe, or with thin.",
            "observable",
        )
    return _draws_average(run.unconstrained_draws, phi)


def _draws_average(chains: Floats, phi: Observable) -> Average:
    values = phi(chains.reshape(-1, chains.shape[2])).reshape(chains.shape[:2])
    if not abs(values).max() < 1e100:
        raise InputError(
            f"At some draws, {phi.label} is undefined or huge. If the chain diverged, use a smaller step.",
            "draws",
        )
    found = average(values)
    if found.ess < LEAST_ESS and phi.root.has_parameter:
        raise AccuracyError(
            f"For {phi.label}, the {values.size:,} draws are worth about {found.ess:.0f} independent ones, "
            f"and a standard error needs {LEAST_ESS}. Run longer, and leave out the burn-in.",
            "draws",
        )
    return found
