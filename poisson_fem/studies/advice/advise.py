"""The largest step that keeps the chain's bias within a tolerance, and the run that it needs."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from poisson_fem.analysis import refuse_deep_funnel
from poisson_fem.arrays import Floats
from poisson_fem.errors import with_own_remedies
from poisson_fem.options import SEED, AdviseOptions
from poisson_fem.problem.arguments import checked
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import progress_shown
from poisson_fem.result import Result
from poisson_fem.solvers.polynomial.solution import PolynomialSolution
from poisson_fem.solvers.protocol import Expansion
from poisson_fem.solvers.smoothing import SmoothingShift
from poisson_fem.stability.limit import StabilityLimit, stability_limit
from poisson_fem.stability.power_tails import CLEARANCE
from poisson_fem.studies.advice.conventions import LibraryStep, library_steps
from poisson_fem.studies.advice.geometry import Geometry, last_batch_share
from poisson_fem.studies.advice.lyapunov import lyapunov_step
from poisson_fem.studies.advice.polynomial.referee import AIM, PolynomialReferee
from poisson_fem.studies.advice.polynomial.search import placed_crossing
from poisson_fem.studies.advice.referees import AdviceReferees
from poisson_fem.studies.advice.route import routed
from poisson_fem.studies.advice.search import confirmed_crossing
from poisson_fem.studies.advice.series_targets import SeriesTargets
from poisson_fem.studies.advice.step_bias import Bias, biases_of
from poisson_fem.studies.advice.targets import BiasTargets, Crossing, Goals, goals_of

STABILITY, SEARCH = "stability", "the end of the search"


@dataclass(frozen=True, eq=False)
class Advice(Result, report="advice.report", task="advise"):
    """`eta` is within `eta_error` of the first step at which a bias reaches its tolerance.

    `limited_by` names that quantity, or is "stability" if the limit comes first. `confirmed_by` is
    "exact law", "moment equations", "polynomials" or "chains", at the step `confirmed_at`. After `burn_in`,
    `steps` in all give each quantity a standard error of a fifth of its tolerance. `lyapunov_eta` is the step
    that the linearized chain suggests. `geometry` says which directions set the step and the run's length.
    """

    problem: Problem
    goals: Goals
    eta: float
    eta_error: float
    limited_by: str
    confirmed_by: str
    confirmed_at: float
    stability_limit: StabilityLimit
    libraries: dict[str, LibraryStep]
    burn_in: int
    steps: int
    gradient_evaluations: int
    lyapunov_eta: float | None
    biases: dict[str, Bias]
    trials: Floats
    """For each step that was confirmed: η, the worst bias as a multiple of its tolerance, and its error."""
    geometry: Geometry
    last_batch_share: float
    """About how much of the worst bias of a standard deviation is due to an epoch's short last batch."""
    solution: Expansion = field(repr=False)

    @property
    def method(self) -> str:
        """The solver's: "mesh" or "polynomial"."""
        return "polynomial" if isinstance(self.solution, PolynomialSolution) else "mesh"

    @property
    def smoothing(self) -> SmoothingShift | None:
        """How far the problem's `smoothing` has moved ρ, from which the biases are counted."""
        return self.solution.smoothing

    @property
    def limiting_direction(self) -> Floats:
        """The unit vector along which the step changes the variance by the largest share."""
        return self.geometry.limiting_direction


@progress_shown()
@with_own_remedies
def advise(
    problem: Problem,
    sd_tolerance: float | None = None,
    *,
    bias_tolerance: Any = None,
    observe: Any = None,
    seed: int = SEED.default,
    effort: float = AdviseOptions.effort.default,
) -> Advice:
    """The largest η up to which every bias is within its tolerance, confirmed against the true kernel.

    Parameters:
        problem: A `Problem` with up to 500 parameters.
        sd_tolerance: The relative bias allowed in each parameter's standard deviation. With neither tolerance
            given, it is 0.05.
        bias_tolerance: The absolute bias allowed in means, as one number or a dict by formula.
        observe: The observables that one such number applies to. By default, the parameters.
        seed: For the chains, if any are run.
        effort: Multiplies the work that chains may do.

    Returns:
        The step `eta` ± `eta_error`, the same in other `libraries`, and the `burn_in` and `steps` it needs.

    >>> advice = pf.advise(pf.Problem(["x"], "x**2/2", beta=1), sd_tolerance=0.05)
    >>> print(f"{advice.eta:.3f}, limited by {advice.limited_by}")  # the sd is (1 − η/2)^(−1/2)
    0.186, limited by sd of x
    """
    goals = goals_of(problem, sd_tolerance, bias_tolerance, observe)
    return Adviser(goals, seed, checked(AdviseOptions.effort, effort)).advice(problem)


@dataclass
class Adviser:
    """For problems that differ only in their sampler. Each takes over the draws of ρ that the last left."""

    goals: Goals
    seed: int
    effort: float
    drawn: PolynomialSolution | None = None
    is_hurried: bool = False
    """Then the polynomials go first wherever ρ has one well, since each exact law takes seconds."""

    def advice(self, problem: Problem, aim: float = AIM) -> Advice:
        """Where chains place the step, `aim` is the error wanted in the worst bias, over its tolerance."""

        def on_mesh() -> Advice:
            referees = AdviceReferees(SeriesTargets.solved(problem, self.goals), self.seed, self.effort)
            eta = (crossing := confirmed_crossing(referees)).reading.eta
            lengths = referees.lengths.burn_in(eta), referees.lengths.steps(problem, eta, measure=True)
            return _advice(referees.targets, crossing, *lengths)

        def by_polynomials() -> Advice:
            referee = self.referee(problem)
            crossing = placed_crossing(referee, aim)
            self.drawn = replace(referee.solution, gibbs=referee.gibbs)
            return _advice(referee.final_targets, crossing, *referee.lengths(referee.law))

        refuse_deep_funnel(problem, self.effort)
        return routed(
            problem, on_mesh, by_polynomials, lambda advice: advice.limited_by != SEARCH, self.is_hurried
        )

    def referee(self, problem: Problem) -> PolynomialReferee:
        referee = PolynomialReferee(problem, self.goals, self.seed, self.effort, self.drawn)
        self.drawn = self.drawn or referee.solution
        return referee


def _advice(targets: BiasTargets, crossing: Crossing, burn_in: int, steps: int) -> Advice:
    problem, goals, (reading, witness, error, is_reached, trials) = targets.problem, targets.goals, crossing
    eta, limit = reading.eta, stability_limit(problem)
    if is_reached:
        limited_by = targets.labels[targets.shares(reading.biases).argmax()]
    elif targets.last_steps and eta >= targets.ceiling / 2:
        limited_by = min(targets.last_steps, key=targets.last_steps.__getitem__)
        error = 1.001 * targets.ceiling / CLEARANCE - eta
    elif limit.kind == "well":  # which is an estimate, and bounds nothing
        limited_by, error = SEARCH, math.inf
    else:
        is_at_limit = limit.eta < 1.2 * targets.ceiling and eta >= targets.ceiling / 2
        limited_by, error = STABILITY if is_at_limit else SEARCH, limit.eta - eta
    return Advice(
        problem=problem,
        goals=goals,
        eta=eta,
        eta_error=error,
        limited_by=limited_by,
        confirmed_by=witness,
        confirmed_at=eta,
        stability_limit=limit,
        libraries=library_steps(problem, eta),
        burn_in=burn_in,
        steps=steps,
        gradient_evaluations=round((burn_in + steps) * problem.sampler.gradients_per_step),
        lyapunov_eta=lyapunov_step(targets),
        biases=biases_of(targets, reading),
        trials=np.array(trials),
        geometry=Geometry.of(targets, eta),
        last_batch_share=last_batch_share(targets, eta),
        solution=targets.solution,
    )
