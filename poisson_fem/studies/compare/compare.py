"""Samplers and batch sizes side by side: each one's safe step, the run that it needs, and what that costs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError, Error, InputError, Remedy, UnconfinedError, with_own_remedies
from poisson_fem.options import OVERHEAD, SD_TOLERANCE, SEED, CompareOptions
from poisson_fem.problem.arguments import checked
from poisson_fem.problem.problem import Problem
from poisson_fem.problem.settings import SAMPLER_DEFAULTS
from poisson_fem.progress import progress_shown, report
from poisson_fem.result import Result
from poisson_fem.solvers.choice import solver_for
from poisson_fem.stability.linearized import Linearized, linearized_modes
from poisson_fem.studies.advice.advise import SEARCH, STABILITY, Advice, Adviser
from poisson_fem.studies.advice.bias_map import given_sizes
from poisson_fem.studies.advice.conventions import LibraryStep
from poisson_fem.studies.advice.cost import step_cost
from poisson_fem.studies.advice.geometry import linear_chain
from poisson_fem.studies.advice.polynomial.referee import AIM
from poisson_fem.studies.advice.targets import Goals, goals_of
from poisson_fem.studies.compare.blackjax_code import blackjax_code, has_code
from poisson_fem.studies.compare.candidates import candidates

_ROUGH_AIM, _ROW_EFFORT = 0.2, 0.25  # for a row that is only ranked: its step to about a fifth
_SHARP = 0.1  # the relative error of a step that is recommended as it stands
# How much cheaper a sampler must be for each thing that it adds, and if it is limited by stability.
_EACH_FEATURE, _NEAR_INSTABILITY = 1.15, 3.0


@dataclass(frozen=True, eq=False)
class SamplerChoice:
    """One sampler. If its `advice` was refused, `refusal` says why, and the numbers are NaN.

    Attributes:
        problem: The problem with this sampler.
        keys: Those in which it differs from the problem that was compared, for `changed`.
        eta, eta_error, steps: As in the `advice`, with the burn-in among the steps.
        library: The step in the units that were asked for, unless that library lacks this sampler.
        cost: Gradients of single rows, with each step's overhead counted as so many more.
    """

    problem: Problem = field(repr=False)
    keys: dict[str, Any]
    advice: Advice | None = field(repr=False)
    refusal: str = ""
    eta: float = math.nan
    eta_error: float = math.nan
    library: LibraryStep | None = None
    steps: float = math.nan
    cost: float = math.nan

    @property
    def sampler(self) -> str:
        return str(self.problem.sampler)

    @property
    def is_at_tolerance(self) -> bool:
        """Or else no bias reaches its tolerance up to this step, the largest that was confirmed."""
        return self.advice is not None and self.advice.limited_by not in (STABILITY, SEARCH)

    @property
    def code(self) -> str:
        """Its run in BlackJAX, if it has one, for a namespace that has the compared `problem`."""
        return blackjax_code(self.advice, self.keys) if self.advice and has_code(self.problem) else ""


@dataclass(frozen=True, eq=False)
class Comparison(Result, report="compare.report", task="compare"):
    """`rows` are cheapest first. `own` is the problem's sampler, and `recommended` the one to use."""

    problem: Problem
    goals: Goals
    units: str
    overhead: float
    rows: list[SamplerChoice]
    own: SamplerChoice
    recommended: SamplerChoice
    preamble: str = ""
    """Python that makes `problem`, where that is known."""

    @property
    def preconditioner(self) -> Floats | None:
        """The recommended P, if there is one."""
        best = self.recommended.problem
        return best.preconditioner_matrix if best.sampler.preconditioning else None

    @property
    def control_point(self) -> Floats | None:
        return self.recommended.problem.control_point

    @property
    def code(self) -> str:
        """The recommended run, in BlackJAX."""
        return self.preamble + self.recommended.code


@progress_shown()
@with_own_remedies
def compare_samplers(
    problem: Problem,
    sd_tolerance: float | None = None,
    *,
    bias_tolerance: Any = None,
    observe: Any = None,
    batch_sizes: Any = None,
    units: str = CompareOptions.units.default,
    overhead: float = OVERHEAD.default,
    seed: int = SEED.default,
    effort: float = CompareOptions.effort.default,
) -> Comparison:
    """Which sampler and batch size keep the bias within a tolerance at the least cost.

    Parameters:
        problem, sd_tolerance, bias_tolerance, observe, seed, effort: As for `advise`.
        batch_sizes: The sizes to choose from, where None is the full gradient. By default, any.
        units: The library in whose units each row's step is given, as for `eta_from`.
        overhead: What a step costs beyond its rows, in gradients of single rows. The default fits a compiled
            loop of BlackJAX on a processor. A loop in Python, or on a GPU, has thousands.

    Returns:
        The `rows`, the `recommended` one, its `preconditioner` and `control_point`, and `code` that runs it.

    >>> problem = pf.Problem(["x", "y"], "(x**2 + 100*y**2)/2", beta=1)
    >>> pf.compare_samplers(problem).recommended.keys
    {'preconditioner': 'diagonal'}
    """
    goals = goals_of(problem, sd_tolerance, bias_tolerance, observe)
    plain = problem.changed(**SAMPLER_DEFAULTS | {"replace": problem.replace})
    sizes = None if batch_sizes is None else given_sizes(plain, batch_sizes)
    units, overhead = checked(CompareOptions.units, units), checked(OVERHEAD, overhead)
    seed, effort = checked(SEED, seed), checked(CompareOptions.effort, effort)
    adviser = Adviser(goals, seed, effort, is_hurried=True)
    others = candidates(
        problem,
        partial(_linearized, adviser),
        sizes,
        tolerance=goals.sd_tolerance if math.isfinite(goals.sd_tolerance) else SD_TOLERANCE,
        overhead=overhead,
        keeps_momenta=units == "posteriors",
    )
    refusals: list[Error] = []

    def row(other: Problem, aim: float) -> SamplerChoice:
        report(f"Comparing: {other.sampler}")
        try:
            return _choice(adviser.advice(other, aim), _changes(problem, other), units, overhead)
        except (InputError, UnconfinedError):
            raise
        except Error as refusal:
            refusal.remedies = [*_for_all_rows(refusal.remedies)]
            refusals.append(refusal)
            return SamplerChoice(other, _changes(problem, other), None, str(refusal))

    adviser.effort = _ROW_EFFORT * effort
    rows = [row(each, _ROUGH_AIM) for each in others]
    allowed = [k for k, each in enumerate(rows) if not sizes or each.problem.batch_size in sizes]
    adviser.effort, best = effort, min(allowed, key=lambda k: _handicap(rows[k]))
    if not rows[best].eta_error <= _SHARP * rows[best].eta and (sharper := row(others[best], AIM)).advice:
        rows[best] = sharper
    if rows[best].advice is None:
        raise refusals[-1].after("No sampler's step could be confirmed.")
    ranked = sorted(rows, key=lambda each: each.cost if each.advice else math.inf)
    return Comparison(problem, goals, units, overhead, ranked, rows[0], rows[best])


def _for_all_rows(remedies: list[Remedy]) -> Iterator[Remedy]:
    """A row gets only a part of the effort that the comparison is given."""
    for remedy in remedies:
        if not isinstance(needed := remedy.options.get("effort"), int | float):
            yield remedy
        elif (needed := math.ceil(needed / _ROW_EFFORT)) <= CompareOptions.effort.most:
            yield remedy._replace(options={"effort": needed})


def _linearized(adviser: Adviser, problem: Problem) -> Linearized:
    """On ρ's own axes. Where ρ cannot be drawn, a mesh may still give advice, and the mode stands in."""
    try:
        return linear_chain(adviser.referee(problem).targets)[0]
    except AccuracyError:
        if solver_for(problem).method != "mesh":
            raise
    return linearized_modes(problem)[0]


def _choice(advice: Advice, keys: dict[str, Any], units: str, overhead: float) -> SamplerChoice:
    problem, steps, library = advice.problem, advice.burn_in + advice.steps, advice.libraries.get(units)
    cost = steps * step_cost(problem, overhead)
    return SamplerChoice(problem, keys, advice, "", advice.eta, advice.eta_error, library, steps, cost)


def _handicap(row: SamplerChoice) -> tuple[bool, float]:
    """One that BlackJAX cannot run is recommended only if no other will do."""
    if row.advice is None:
        return True, math.inf
    sampler = row.problem.sampler
    features = (sampler.control_point is not None) + (not sampler.has_expansion)
    features += [None, "diagonal", "dense"].index(sampler.preconditioning)
    handicap = _EACH_FEATURE**features * (1 if row.is_at_tolerance else _NEAR_INSTABILITY)
    return not has_code(row.problem), row.cost * handicap


def _changes(problem: Problem, other: Problem) -> dict[str, Any]:
    """Its friction is spelled out, since a run needs the number."""
    pairs = {key: (getattr(problem, key), getattr(other, key)) for key in SAMPLER_DEFAULTS}
    return {key: new for key, (old, new) in pairs.items() if not np.array_equal(old, new)}
