"""The step size from which the chain has no law with a variance.

That is decided far from the modes, and not by the curvature at them. Where the gradient grows linearly, the
limit is where a step makes the mean square grow. Where it grows faster, every explicit chain diverges in the
end, and the limit is where a run would meet that. An implicit step is stable, but must have one solution.

Past three dimensions escapes are too many-sided to count, and the chain linearized in its main well stands
in. Beyond that chain's limit, a run diverges or leaves for gentler ground. Only the run can tell which.
The same stands in for momenta and reshuffled epochs, unless the loss is quadratic.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from weakref import ref

import numpy as np

from poisson_fem.analysis import MOST_PARAMETERS, survey_of, wells_of
from poisson_fem.arrays import Floats
from poisson_fem.errors import SAMPLE, LossError, Remedy, StabilityError
from poisson_fem.problem.arguments import positive
from poisson_fem.problem.bounds.degrees import is_quadratic
from poisson_fem.problem.bounds.shapes import is_convex
from poisson_fem.problem.findings import remembered
from poisson_fem.problem.problem import Problem
from poisson_fem.stability import escape
from poisson_fem.stability.far_field import FarField
from poisson_fem.stability.linearized import linearized_minimum, linearized_modes
from poisson_fem.stability.mean_square import mean_square_limit

# The chance of escape per step that a run of a few hundred million steps in all would begin to meet.
ESCAPE_RATE = 1e-9
_STEEP_WALLS = 3.0  # times the curvature at the centre
_HESSIAN_WORK = 1e9  # rows × parameters², over all the points
_MOST_AXIS_VALUES = 10**6  # rows × parameters; past them, the limit of the well serves alone


@dataclass(frozen=True)
class StabilityLimit:
    eta: float
    kind: str
    """One of "curvature", "batch noise", "escape", "well", "concavity" and "none"."""
    reason: str

    def __float__(self) -> float:
        return self.eta

    def __str__(self) -> str:
        return f"η = {self.eta:.4g}: {self.reason}"


_NO_LIMIT = StabilityLimit(math.inf, "none", "no step is so large that the chain diverges")
_UNKNOWN = StabilityLimit(math.inf, "none", "only a run can tell whether this chain diverges")


def stability_limit(problem: Problem) -> StabilityLimit:
    """The largest step with a stationary law, and what sets it."""
    with np.errstate(all="ignore"):
        return _search(problem).limit if problem.sampler.has_expansion else _limit_with_memory(problem)


def require_stable(problem: Problem, eta: float) -> None:
    """Refuse a step at or past the stability limit, unless that is of the kind which a run may survive."""
    eta = positive(eta, "eta")
    with np.errstate(all="ignore"):
        if not problem.sampler.has_expansion:
            if not problem.has_closed_moments or linearized_modes(problem)[0].chain(eta).is_stable:
                return
            limit = _overshoot_of_mode(problem)
        elif _search(problem).is_plainly_stable(eta):
            return
        else:
            limit = _search(problem).certain_limit
    if eta >= limit.eta:
        remedy = ", or a larger batch" if limit.kind == "batch noise" else ""
        raise StabilityError(
            f"η = {eta:g} is past the chain's stability limit of {limit.eta:.4g}, at which {limit.reason}. "
            f"Use a step below that{remedy}.",
            field="eta",
        )


class _LimitSearch:
    """What is known so far of one chain's limit. A costly one is found only if a step comes near it."""

    def __init__(self, problem: Problem) -> None:
        # A weak reference and a copy, since the problem itself keeps this search.
        self._problem, self.far = ref(problem), FarField(problem.without_findings())
        self.interval, self.passed = problem.sampler.dynamics.stability_interval, 0.0

    @property
    def problem(self) -> Problem:
        problem = self._problem()
        assert problem is not None
        return problem

    def is_plainly_stable(self, eta: float) -> bool:
        if math.isinf(self.interval) or "certain_limit" in vars(self) or self.far.growth == "slowly":
            return False
        if self.far.growth != "wildly":
            return not self.far.has_formula and eta < self.far.safe / 2
        if not self.has_landscape or eta >= self.along_axes.eta:
            return eta < self.along_axes.eta
        # Escapes grow with the step, so one rate well below the limit's saves the search for that limit.
        if eta > max(self.passed, self.safe) and self.escape_rate(eta) > ESCAPE_RATE / 1000:
            return False
        self.passed = max(self.passed, eta)
        return True

    @cached_property
    def limit(self) -> StabilityLimit:
        is_open = math.isfinite(self.interval) and self.far.growth == "wildly"
        if is_open and self.problem.dimension > MOST_PARAMETERS:
            return min(self.certain_limit, self._well_limit(), key=float)
        return self.certain_limit

    @cached_property
    def certain_limit(self) -> StabilityLimit:
        if math.isinf(self.interval):
            return self._implicit_limit()
        if self.far.growth == "wildly":
            return self._escape_limit() if self.has_landscape else self.along_axes
        if self.far.growth == "slowly" or math.isinf(eta := self.far.limit):
            return _NO_LIMIT
        if self.far.growth != "linearly":
            return _overshoot(eta, "far from the mode", is_random=self.far.has_random_slopes)
        curvature = self.far.spectrum[0][-1]
        is_random = eta * curvature < 0.999 * self.interval
        return _overshoot(
            eta, f"far from the mode, where the curvature is {curvature:.4g}", is_random=is_random
        )

    def _well_limit(self) -> StabilityLimit:
        problem, metric = self.problem, self.problem.sampler.metric
        well = wells_of(problem, problem.chain_starts)[0]
        frame, count = (
            well.frame,
            int(_HESSIAN_WORK / (problem.dimension**2 * (problem.rows + problem.dimension))),
        )
        # A flat bottom says nothing of the walls, and there the stiffest typical point stands in.
        points = np.vstack([frame.origin, well.pool[:count]])
        hessians = np.nan_to_num(metric.hessians(problem.mean_hessian(points)), posinf=0, neginf=0)
        tops = np.linalg.eigvalsh(hessians)[:, -1]
        stiffest = tops.argmax() if tops.max() > _STEEP_WALLS * tops[0] else 0
        curvatures, axes = metric.principal(hessians[stiffest])
        if not curvatures[-1] > 0:
            return _UNKNOWN
        eta, cause = self.interval / float(curvatures[-1]), "steps overshoot by more and more"
        if problem.is_noisy:
            step = 1e-4 * np.linalg.norm(frame.axes / frame.widths, axis=1) ** -1
            if (noisy := mean_square_limit(problem, curvatures, axes, points[stiffest], step)) < 0.999 * eta:
                eta, cause = noisy, "the batches' random slopes make the variance grow"
        reason = (
            f"{cause} in the main well, where the curvature is {curvatures[-1]:.4g}, so the chain diverges "
            "or leaves it; a long run may diverge at a smaller step"
        )
        return StabilityLimit(eta, "well", reason)

    def _implicit_limit(self) -> StabilityLimit:
        if not self.has_landscape:
            return _NO_LIMIT if is_convex(self.problem) else _UNKNOWN
        if (concavity := escape.concavity(self.problem)) == 0:
            return _NO_LIMIT
        reason = f"the implicit equation has no unique solution where the curvature is {-concavity:.4g}"
        return StabilityLimit(1 / concavity, "concavity", reason)

    def _escape_limit(self) -> StabilityLimit:
        highest = self.along_axes.eta
        eta = escape.onset(self.escape_rate, ESCAPE_RATE, self.safe, self.usual, highest)
        if eta >= highest:
            return self.along_axes if math.isfinite(highest) else _NO_LIMIT
        reason = (
            "the gradient grows so fast that a chain overshoots and diverges "
            f"about once in {1 / ESCAPE_RATE:.0e} steps, and far more often at larger ones"
        )
        return StabilityLimit(eta, "escape", reason)

    def escape_rate(self, eta: float) -> float:
        return escape.escape_rate(self.problem, self.far.has_edge, eta)

    @cached_property
    def has_landscape(self) -> bool:
        """Chains also take kinks and many parameters, for which nothing is known of the law's extent."""
        return survey_of(self.problem) is not None

    @cached_property
    def usual(self) -> float:
        """The limit of the chain linearized at the lowest mode."""
        return self.interval / float(linearized_modes(self.problem)[0].curvatures[-1])

    @cached_property
    def safe(self) -> float:
        return escape.safe_step(self.problem, self.usual)

    @cached_property
    def along_axes(self) -> StabilityLimit:
        """Where each step along one of the main well's stiffest axes ends farther out, at every distance.

        Just past that, growth is too slow for a short run to show.
        """
        problem = self.problem
        if problem.dimension > MOST_PARAMETERS and problem.rows * problem.dimension > _MOST_AXIS_VALUES:
            return _UNKNOWN
        well = wells_of(problem, problem.chain_starts)[0].in_metric(problem.sampler.metric)
        limits, frame = [_UNKNOWN], well.frame
        for axis in np.argsort(-well.curvatures)[:3]:
            line = frame.axes[:, axis]
            rungs = frame.widths[axis] * np.geomspace(1e-2, 1e10, 41 if problem.rows < 1000 else 13)
            moves = np.concatenate([rungs, -rungs])
            points = frame.origin + np.outer(moves, line)
            gradients = problem.mean_gradient(points) / moves[:, None]
            pulls = gradients @ line
            # A chain that is pushed off the line may find gentler ground.
            if (2 * pulls**2 <= (frame.metric.slopes(gradients) ** 2).sum(axis=1))[
                np.isfinite(pulls**2)
            ].any():
                continue
            slopes = pulls.copy()
            if problem.is_noisy:
                slopes += problem.gradient_noise(points, line[:, None])[:, 0] / moves**2 / np.abs(pulls)
            if np.isfinite(slopes).any() and np.nanmin(pulls) > 0:
                gentlest = np.nanmin(slopes)
                is_random = bool(np.nanmin(pulls) < 0.999 * gentlest)
                where = f"at any distance from the mode, as the curvature is {np.nanmin(pulls):.4g} or more"
                limits.append(_overshoot(float(self.interval / gentlest), where, is_random=is_random))
        return min(limits, key=float)


def _overshoot(eta: float, where: str, *, is_random: bool) -> StabilityLimit:
    if is_random:
        return StabilityLimit(
            eta, "batch noise", f"the batches' random slopes make the variance grow {where}"
        )
    return StabilityLimit(eta, "curvature", f"steps overshoot by more and more {where}")


def _overshoot_of_mode(problem: Problem) -> StabilityLimit:
    curvatures = linearized_modes(problem)[0].curvatures
    where = f"around the mode, where the curvature is {curvatures[-1]:.4g}"
    return _overshoot(problem.sampler.dynamics.longest_step(curvatures), where, is_random=False)


@remembered(depends_on_sampler=True)
def _limit_with_memory(problem: Problem) -> StabilityLimit:
    """Random slopes and steep walls are taken to cost what they cost Euler's steps on independent batches."""
    limit, dynamics = _overshoot_of_mode(problem), problem.sampler.dynamics
    if is_quadratic(problem) and problem.has_additive_noise:
        return limit
    drawing = {"reshuffle": False, "replace": False, "batch_size": problem.sampler.estimator.size}
    drawing = drawing if problem.reshuffle else {}
    euler = stability_limit(problem.changed(scheme="euler", **drawing))
    # A swing grows from half the curvature at which Euler's step overshoots. Between steep walls it feels the
    # mean curvature of its orbit, which for a quartic is 1.4 times the secant's that Euler's step feels.
    plain = euler.eta / ((3 if euler.kind == "escape" else 2) if dynamics.has_momentum else 1)
    reason = "the chain leaves its main well or diverges, by an estimate"
    return StabilityLimit(min(limit.eta, dynamics.step_like(plain)), "well", reason)


@remembered(depends_on_sampler=True)
def _search(problem: Problem) -> _LimitSearch:
    return _LimitSearch(problem)


def lyapunov_estimate(problem: Problem, eta: float) -> tuple[Floats, Floats]:
    """The mean and covariance of the chain linearized at the lowest mode."""
    eta = positive(eta, "eta")
    if (linear := linearized_minimum(problem)) is None:
        raise LossError(
            "The loss has no curvature along one direction at its lowest mode, or a kink there, or no such "
            "mode, so the Lyapunov estimate does not exist.",
            remedies=[Remedy("use {}", task="exact_law"), SAMPLE] if survey_of(problem) else [SAMPLE],
        )
    return linear.point.copy(), linear.axes @ linear.covariance(eta) @ linear.axes.T
