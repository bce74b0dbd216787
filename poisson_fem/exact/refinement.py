"""Solve for the stationary law on better and better lattices, until two agree.

Two signs say how good one lattice is: the mass near its edge, and its top Fourier modes. The error is
estimated from the difference between two lattices, of which the second is both wider and finer.

A step's noise smooths the law, so a lattice that is finer than it has no top modes even where it misses a
sharp bend of the drift. That error swings with the lattice's place, and two lattices can share it by luck. It
changes sign over half a cell, so the first is then averaged with a twin that is shifted by as much.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from poisson_fem.errors import RAISE_TOL, SAMPLE, AccuracyError, LimitError, Remedy, setting
from poisson_fem.exact import collocation, elimination, iteration
from poisson_fem.exact.collocation import MOST_POINTS, Stationary
from poisson_fem.exact.expected_law import ExpectedLaw, LatticePlan
from poisson_fem.exact.line.law import Line, LineLaw
from poisson_fem.exact.narrow_rule import unseen_in_loss
from poisson_fem.exact.step import MOST_BATCHES, Step
from poisson_fem.samplers.characteristic import newton_coefficients

_MOST_TRANSFORMED = 4e8
_MOST_ROW_VISITS = 4e9
_MOST_NEWTON = 30_000
_FINEST_TARGET = 2e-15
# True errors reached three times the signs on rippled double wells.
_SAFETY = 6.0  # twice that
# Barriers, in units of βF, from which elimination is preferred and collocation is hopeless.
_HIGH_BARRIER = {1: 5.0, 2: 10.0}
_HOPELESS_BARRIER = 20.0
_UNDERFLOWING_BARRIER = 250.0
_SMOOTHED = 1.5  # a spacing, in deviations of the noise, at which that damps the top modes tenfold
_RAISE_TOL = RAISE_TOL._replace(of="exact_law")


@dataclass(frozen=True, eq=False)
class Attempt:
    plan: LatticePlan
    law: Stationary

    @property
    def outer_mass(self) -> float:
        return self.plan.outer_mass(self.law.masses) + max(self.law.escape_rate, self.law.leakage)

    @cached_property
    def top_mode(self) -> float:
        return float(self.law.lattice.top_modes(self.law.masses).max())

    @property
    def doubt(self) -> float:
        return self.outer_mass + self.top_mode

    @property
    def shifted_plan(self) -> LatticePlan:
        lattice = self.plan.lattice
        return replace(self.plan, lattice=replace(lattice, low=lattice.low + lattice.spacing / 2))

    def error(self, rougher: "Attempt", trust_signs: bool, twin: "Attempt | None" = None) -> float:
        lattice = self.law.lattice
        theirs = [each.law.density(lattice.points) * lattice.volume for each in (rougher, twin) if each]
        difference = np.abs(np.mean(theirs, axis=0) - self.law.masses).sum() / 2
        # The twins' mean has half their spacing, and so even at a kink keeps a quarter of their error.
        shared = np.abs(theirs[0] - theirs[-1]).sum() / 4 / 4
        # As far as the signs explain it, the difference is the rougher one's error, and has shrunk with them.
        explained = min(difference, 10 * rougher.doubt) if trust_signs else 0.0
        # The power 0.8, below the signs' own rate of 1, and the factors 10 and 2 are margins.
        gain = min(1.0, self.doubt / rougher.doubt) ** 0.8
        return float(
            2 * (difference - explained * (1 - gain)) + shared + _SAFETY * self.doubt + self.law.rounding
        )

    def successors(self, expected: ExpectedLaw, target: float, finer: float) -> Iterator[LatticePlan | None]:
        """Plans at least `finer` times finer than this one: for `target`, and then for less and less."""
        plan, lattice = self.plan, self.plan.lattice
        # Unresolved modes ring across the whole lattice, and say nothing of its edge.
        cut = plan.cut_for(self.outer_mass, target) if self.outer_mass > self.top_mode else plan.cut
        ratios = np.maximum(lattice.spacing / lattice.spacing_for(self.law.masses, target), finer)
        for share in (1.0, 0.6, 0.3):
            wider = plan.cut + max(share * (cut - plan.cut), 2)
            yield expected.plan(wider, lattice.spacing / np.maximum(ratios**share, 1.05), lattice, self.law)


def _expected_law(step: Step, goal: float, worst: float) -> tuple[ExpectedLaw, float]:
    """A guess at the law, and the goal that its floor allows."""
    expected = ExpectedLaw(step, negligible=min(worst / 10, 10 * goal))
    if (floor := expected.floor) > worst:
        raise AccuracyError(
            f"The law is so narrow, this far from the origin, that rounding limits it to {floor:.1e}.",
            "tol",
            ["shift the parameters so that the mode is near 0", _RAISE_TOL],
        )
    return expected, min(worst, max(goal, 10 * floor))


def solve_line(step: Step, goal: float, worst: float) -> tuple[LineLaw, float]:
    """As `solve`, on a graded lattice."""
    expected, goal = _expected_law(step, goal, worst)
    law, floor = Line(expected).solve(goal - expected.floor), expected.floor
    if law is None or not law.error + floor <= worst:
        raise _refusal(expected, law.error + floor if law else None, worst)
    return law, law.error + floor


def solve(step: Step, goal: float, worst: float, budget: float = iteration.QUICK) -> tuple[Stationary, float]:
    """The law and its error in total variation, which is at most `worst`, and if possible `goal`.

    `budget` is for the iteration, which takes over where the direct methods end.
    """
    expected, goal = _expected_law(step, goal, worst)
    problem, floor = step.problem, expected.floor
    krylov = iteration.Iteration(step, float(expected.extents.max()), budget)

    def collocate(plan: LatticePlan, effort: float) -> Stationary | None:
        count = len(plan.levels)
        visits = count * problem.rows * (3 if step.has_stages else 1)
        if (
            count**2 > effort * MOST_POINTS**2
            or count * plan.lattice.inside.size > effort * _MOST_TRANSFORMED
        ):
            return None
        if visits * (1 + min(_newton_terms(step), 40) / 10) > _MOST_ROW_VISITS:
            raise LimitError(
                f"The exact law would evaluate {problem.rows:,} rows at {visits // problem.rows:,} points, "
                "which is past its limit.",
                remedies=["use fewer rows", SAMPLE],
            )
        return collocation.stationary(step, plan.lattice, -plan.levels, goal / 10)

    def eliminate(plan: LatticePlan, effort: float) -> Stationary | None:
        return elimination.stationary(step, plan.lattice, plan.cut, effort)

    def iterate(plan: LatticePlan, effort: float) -> Stationary | None:
        return krylov.stationary(plan.lattice, plan.levels, effort)

    methods = []
    if expected.barrier < _HOPELESS_BARRIER:
        methods.append((collocate, MOST_POINTS, math.inf))
    if not step.has_stages and expected.barrier < _UNDERFLOWING_BARRIER:
        first = expected.barrier > _HIGH_BARRIER[problem.dimension]
        methods.insert(
            0 if first else 1, (eliminate, 250_000, (0.7, 0.85)[problem.dimension - 1] * step.deviation)
        )
    if not step.has_stages and problem.dimension == 2 and expected.barrier < _HIGH_BARRIER[2]:
        first = goal >= iteration.FINEST and krylov.is_cheapest
        methods.insert(0 if first else len(methods), (iterate, 250_000, iteration.COARSEST * step.deviation))

    best: tuple[Stationary, float] | None = None
    for method, most_points, coarsest in methods:
        if method is not collocate and step.chances is None:
            continue
        found = _refine(expected, method, most_points, coarsest, goal - floor, worst)
        floor = expected.floor + step.interpolation_error
        if found is not None and (best is None or found[1] < best[1]):
            best = found
        if best is not None and best[1] + floor <= worst:
            lattice = best[0].lattice
            nodes = step.position(lattice.points)
            floor += unseen_in_loss(problem, expected.local_levels, step.frame, nodes, lattice.spacing)
            if best[1] + floor > worst:
                raise _refusal(expected, None, worst)
            return best[0], best[1] + floor
    raise _refusal(expected, None if best is None else best[1] + floor, worst)


def _newton_terms(step: Step) -> int:
    problem = step.problem
    if not (size := step.estimator.recursion_length()):
        return 0
    terms = len(newton_coefficients(problem.rows, min(size, _MOST_NEWTON))[0])
    if size * terms > _MOST_NEWTON * 100 ** (2 - problem.dimension):
        raise LimitError(
            f"Batches of {step.estimator.size:,} out of {problem.rows:,} rows without replacement are past "
            "the exact law's limit.",
            "batch_size",
            ["use a smaller batch", setting("use {}", "problem", replace=True), SAMPLE],
        )
    return terms


def _refine(
    expected: ExpectedLaw,
    method: Callable[[LatticePlan, float], Stationary | None],
    most_points: float,
    coarsest: float,
    goal: float,
    worst: float,
) -> tuple[Stationary, float] | None:
    """The best law that `method` reaches within its limits, with its error."""

    def attempt(plan: LatticePlan | None, effort: float = 1.0) -> Attempt | None:
        law = None if plan is None else method(plan, effort)
        return None if plan is None or law is None else Attempt(plan, law)

    target, last = max(goal / 3, 10 * _FINEST_TARGET), None
    while last is None:
        # Leave room for a better lattice to check the first.
        last = attempt(expected.first_plan(target, most_points, coarsest), effort=0.55)
        if last is None and target > 0.99 * worst / 3:
            return None
        target = min(worst / 3, 30 * target) if last is None else target

    best, finer = None, 1.07
    for _ in range(12):
        if not math.isfinite(last.doubt):
            break
        target = max(target / 30, goal / 1e5, _FINEST_TARGET)
        current = next(filter(None, map(attempt, last.successors(expected, target, finer))), None)
        if current is None:
            break
        # Cheap lattices can afford to agree outright. On a high pass the density shows in neither sign.
        is_cheap = len(current.plan.levels) < most_points / 8
        trust_signs = not is_cheap and expected.barrier < _HOPELESS_BARRIER
        error = current.error(last, trust_signs)
        is_unexplained = error > 100 * current.doubt
        is_smoothed = current.plan.lattice.spacing.min() < _SMOOTHED * expected.step.deviation
        if is_smoothed and (error <= worst or is_unexplained):
            error = current.error(last, trust_signs=False, twin=attempt(last.shifted_plan))
        is_stuck = best is not None and not error < best[1] / 2 and (best[1] <= worst or not is_cheap)
        if best is None or error < best[1]:
            best = current.law, error
        is_enough = error <= (
            goal if len(current.plan.levels) < 0.45 * most_points else min(20 * goal, worst)
        )
        is_rounded = current.law.rounding > error / (10 if goal < current.law.rounding < worst / 10 else 4)
        if is_enough or is_stuck or is_rounded:
            break
        finer = 1.25 if is_unexplained else 1.07
        last, target = current, max(target, min(current.doubt, goal))
    return best


def _refusal(expected: ExpectedLaw, reached: float | None, worst: float) -> AccuracyError:
    if expected.barrier > (10 if expected.step.problem.dimension == 2 else 100):
        return AccuracyError(
            f"The wells are parted by a barrier of {expected.barrier:.3g} in βF, so rounding would decide "
            "their weights in the exact law. With the Euler schemes, a barrier under "
            f"{_UNDERFLOWING_BARRIER:g} and at most {MOST_BATCHES[2]:,} different batches, a larger step "
            "helps.",
            remedies=["lower beta", Remedy("use {}, whose series holds across barriers", task="solve")],
        )
    if reached is None:
        return AccuracyError(
            "The exact law needs a larger grid than its limit allows: the law's tails are heavy, or its "
            "finest features are narrow beside its extent.",
            remedies=["reparametrize so that it is rounder", _RAISE_TOL, SAMPLE],
        )
    return AccuracyError(
        f"The exact law reached a total-variation error of {reached:.1e}, and not {worst:.1e}. "
        "Rare long jumps, heavy tails or a step near the stability limit spread it too far.",
        "tol",
        [_RAISE_TOL, "use a smaller step", SAMPLE],
    )
