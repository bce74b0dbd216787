"""The stationary law of the chain itself, in one or two dimensions, with no expansion in η."""

from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import EPSILON, Floats
from poisson_fem.distribution import WithMarginals
from poisson_fem.errors import SAMPLE, AccuracyError, InputError, LimitError
from poisson_fem.exact.collocation import Stationary
from poisson_fem.exact.far_mean import far_mean
from poisson_fem.exact.iteration import PATIENT, QUICK
from poisson_fem.exact.line.law import LineLaw
from poisson_fem.exact.narrow_rule import narrow_rule
from poisson_fem.exact.refinement import solve, solve_line
from poisson_fem.exact.step import Step
from poisson_fem.problem.arguments import positive
from poisson_fem.problem.bounds.intervals import ranges
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem, require_problem
from poisson_fem.progress import progress_shown
from poisson_fem.result import Result
from poisson_fem.stability.limit import require_stable
from poisson_fem.stability.power_tails import has_no_mean

_DEFAULT_GOAL = {1: 2e-12, 2: 1e-9}
_DEFAULT_WORST = 1e-6
_FINEST_GOAL = 1e-13  # below which collocation's masses at the rim are rounding
_MOST_QUADRATURE_POINTS = 2**19


class ExactLaw(WithMarginals, Result, report="solve.density_report:law"):
    """The density that one step of the chain leaves unchanged. It answers the same calls as π^N.

    Where ∇F grows faster than linearly, this is the law of the chains that have not left its domain.

    Attributes:
        truncation_error: A bound on its numerical error, in total variation.
        escape_rate: The chance per step of leaving the domain.
    """

    def __init__(
        self, step: Step, stationary: Stationary | LineLaw, error: float, is_last: bool = False
    ) -> None:
        self.problem, self.eta = step.problem, step.eta
        self.truncation_error = error
        self.escape_rate = stationary.escape_rate
        self.negative_mass = 0.0
        self._step, self._stationary, self._is_last = step, stationary, is_last
        self._means = lru_cache(64)(self._mean_and_error)

    def __reduce__(self) -> tuple:
        return type(self), (self._step, self._stationary, self.truncation_error, self._is_last)

    @cached_property
    def _wider(self) -> "ExactLaw | None":
        """Any goal cuts the tails short. This is the law with more of them, if it can be had."""
        best, error = _DEFAULT_GOAL[self.problem.dimension], self.truncation_error
        goal = max(best if error > 100 * best else _FINEST_GOAL, error / 1000)
        if goal < error / 30 and not self._is_last:
            with suppress(AccuracyError, LimitError):
                return ExactLaw(self._step, *solve(self._step, goal, error / 30))
        return None

    def __call__(self, points: Any) -> Floats:
        """The density at `points` of shape (m, d); zero outside its domain.

        >>> pf.exact_law(pf.Problem(["x"], "x**2/2", beta=1), eta=0.4)([0.0, 1.0]).round(4)
        array([0.3568, 0.2392])
        """
        return self.problem.parameter_space.density_at(points, self.unconstrained)

    def unconstrained(self, points: Floats) -> Floats:
        """The density of the chain's coordinates, at those."""
        local = self._step.frame.to_local(points)
        values = np.maximum(self._stationary.density(self._step.state(local)), 0)
        values[values > 0] *= self._expansion(local[values > 0])
        return values

    def quadrature(self, refinement: int = 0) -> tuple[Floats, Floats, Floats]:
        """The chain's points, their volumes and `unconstrained` there. A refinement doubles them per axis."""
        states, volumes, values = self._stationary.rule(2**refinement)
        local = self._step.position(states)
        expansion = self._expansion(local)
        return self._step.frame.to_user(local), volumes / expansion, np.maximum(values, 0) * expansion

    def _expansion(self, local: Floats) -> Floats:
        """The volume of states in a unit of the user's."""
        return np.linalg.det(self._step.jacobian(local)) / self._step.frame.metric.volume

    def expect(self, observable: Any) -> float:
        """The mean of `observable`. `expect_error` bounds its numerical error.

        >>> law = pf.exact_law(pf.Problem(["x"], "x**2/2", beta=1), eta=0.4)
        >>> round(law.expect("cos(x)"), 6), law.expect_error("cos(x)") < 1e-9
        (0.535261, True)
        """
        return self.mean_and_error(observable)[0]

    def expect_error(self, observable: Any) -> float:
        """A bound on the numerical error of `expect`."""
        return self.mean_and_error(observable)[1]

    def mean_and_error(self, spec: Any) -> tuple[float, float]:
        return self._means(self.problem.observable(spec))

    def _mean_and_error(self, observable: Observable) -> tuple[float, float]:
        is_infinite = has_no_mean(self.problem, self.eta, observable)
        if is_infinite or (reached := self._reaching(observable)) is None:
            if (
                self.problem.dimension == 2
                and not is_infinite
                and (found := far_mean(self._step, observable))
            ):
                return found
            # A bounded φ that lives where the law has next to no mass still has a mean within TV × its range.
            with np.errstate(all="ignore"):
                span = float(np.ptp(ranges(observable.root, {})))
            if not np.isfinite(span):
                raise AccuracyError(
                    f"The mean of {observable.label} depends on the far tails of the law, and may not exist. "
                    "Use an observable that grows more slowly.",
                    field="observable",
                )
            reached = self, span * self.truncation_error
        law, error = reached
        frame, (nodes, volumes, _) = self._step.frame, law.quadrature()
        is_line = isinstance(law._stationary, LineLaw)
        spacing = (
            np.median(volumes)[None] / frame.metric.volume
            if isinstance(law._stationary, LineLaw)
            else law._stationary.lattice.spacing
        )
        pieces = narrow_rule(
            law.problem.parameter_space,
            observable,
            law.unconstrained,
            frame,
            frame.to_local(nodes),
            spacing,
            law.truncation_error,
        )
        error += pieces.unresolved() if pieces else 0.0
        means: list[float] = []
        for refinement in range(20):
            points, volumes, density = (pieces or law).quadrature(refinement)
            values, masses = finite_values(observable, points), volumes * density / (volumes @ density)
            means.append(float(masses @ values))
            if not refinement:
                deviations = np.abs(values - means[0])
                spread, rounding = masses @ deviations, 8 * EPSILON * masses @ np.abs(values)
                # In the plane, errors of the density lie in its bulk, but for those of the tails.
                bulk = 0.0 if is_line else deviations[density > 1e-6 * density.max()].max()
                if spread <= rounding:
                    bulk = observable.reach(nodes)
                elif pieces:
                    # A narrow φ may lie wholly in a tail, where the density is as uncertain as at its peak.
                    # A graded lattice reaches very far, with errors that fall as its cells widen.
                    weights = density.max() * (density > 0)
                    if is_line:
                        weights = np.minimum(weights, 1 / (1e-300 + abs(points - frame.origin)[:, 0]))
                        # Where its points see φ, it has been refined for φ already.
                        seen = np.abs(observable(nodes) - means[0])
                        cells = np.searchsorted(frame.to_local(nodes)[1:-1, 0], frame.to_local(points)[:, 0])
                        deviations = (deviations - np.maximum(seen[:-1], seen[1:])[cells]).clip(0)
                    bulk = max(bulk, spread, (weights * volumes) @ deviations)
                # |∫ φ d(p − q)| ≤ 2 TV(p, q) max|φ − mean|.
                error += float(
                    2 * law.truncation_error * bulk + rounding + (pieces.unseen * spread if pieces else 0)
                )
                continue
            changes = np.abs(np.diff(means[-3:]))
            if changes.max() <= error or len(points) * 2**self.problem.dimension > _MOST_QUADRATURE_POINTS:
                break
        return means[-1], error + 2 * float(changes.max())

    def _reaching(self, observable: Observable) -> tuple["ExactLaw", float] | None:
        """A law with as much of the tails as this mean needs, and what its own error does to the mean."""
        step, stationary = self._step, self._stationary
        points, volumes, density = self.quadrature()
        if isinstance(stationary, LineLaw):
            # An overflow is a matter of the tails.
            finite_values(observable, points[~np.isinf(observable(points))])

            def phi(states: Floats) -> Floats:
                return observable(step.frame.to_user(step.position(states[:, None])))

            longer = None if stationary.line.far.outgrown_by(observable) else stationary.reaching(phi)
            if longer and np.isfinite(error := longer.mean_error(phi)):
                return ExactLaw(step, longer, longer.error), error
        else:
            values, masses = finite_values(observable, points), volumes * density / (volumes @ density)
            deviations, rim = np.abs(values - masses @ values), stationary.lattice.rim
            # The rim's part stands for all that lies beyond it. The 4 is a margin.
            tails = 4 * float(masses[rim] @ deviations[rim])
            if tails <= 1e-4 * masses @ deviations + 8 * EPSILON * masses @ np.abs(values):
                # Between the bulk and the rim, the errors can outweigh the masses.
                return self, tails + float(deviations @ stationary.doubts)
            if self._wider is not None:
                return self._wider._reaching(observable)
        return None


def finite_values(observable: Observable, points: Floats) -> Floats:
    if not np.isfinite(values := observable(points)).all():
        raise InputError(
            f"{observable.label} is not finite everywhere that the law has mass. "
            "Use an observable that is defined on the whole line or plane.",
            field="observable",
        )
    return values


def require_low_dimension(problem: Problem) -> None:
    require_problem(problem)
    problem.require_expansion("The exact law")
    if problem.dimension > 2:
        raise LimitError(
            f"The exact law is computed for one or two parameters, and this problem has {problem.dimension}.",
            "parameters",
            [SAMPLE],
        )


@progress_shown()
def exact_law(problem: Problem, eta: float, tol: float | None = None) -> ExactLaw:
    """Compute the chain's stationary law, with no expansion in η and no sampling.

    Parameters:
        problem: A `Problem` with one or two parameters.
        eta: The step η.
        tol: The error allowed, in total variation. Without it the aim is 2e-12 in one dimension and 1e-9 in
            two, and worse than 1e-6 is refused.

    Returns:
        An `ExactLaw`.

    >>> law = pf.exact_law(pf.Problem(["x"], "x**2/2", beta=1), eta=0.4)
    >>> round(law.expect("x**2"), 9)  # 1/(1 − η/2)
    1.25
    """
    return _law(problem, eta, tol, PATIENT)


def quick_law(problem: Problem, eta: float, tol: float | None, leeway: float = 1.0) -> ExactLaw:
    """For a caller that asks at many steps, and has other sources: long iterations are refused.

    A law within `leeway` times `tol` is kept, where `tol` itself would take the largest lattices.
    """
    return _law(problem, eta, tol, QUICK, leeway)


def _law(problem: Problem, eta: float, tol: float | None, budget: float, leeway: float = 1.0) -> ExactLaw:
    require_low_dimension(problem)
    eta = positive(eta, "eta")
    if tol is None:
        goal, worst = _DEFAULT_GOAL[problem.dimension], _DEFAULT_WORST
    else:
        goal = min(positive(tol, "tol"), 1e-3)
        worst = goal * leeway
    require_stable(problem, eta)
    step = Step(problem, eta, landscape_of(problem).frame)
    if problem.dimension == 1:
        return ExactLaw(step, *solve_line(step, goal, worst))
    stationary, error = solve(step, goal, worst, budget)
    return ExactLaw(step, stationary, error, is_last=leeway > 1 and error > goal)
