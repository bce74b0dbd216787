"""The stationary law of the chain itself, in one or two dimensions, with no expansion in η."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError, InputError, LimitError
from poisson_fem.expansion.terrain import landscape_of
from poisson_fem.problem.arguments import positive
from poisson_fem.problem.problem import Problem
from poisson_fem.validation.collocation import Stationary
from poisson_fem.validation.lattice import Interpolant
from poisson_fem.validation.narrow_rule import narrow_rule
from poisson_fem.validation.refinement import solve
from poisson_fem.validation.stability import require_stable
from poisson_fem.validation.step import Step

_DEFAULT_GOAL = {1: 2e-12, 2: 1e-9}
_DEFAULT_WORST = 1e-6
_MOST_QUADRATURE_POINTS = 2**19


class ExactLaw:
    """The density that one step of the chain leaves unchanged.

    Where ∇F grows faster than linearly, this is the law of the chains that have not left its domain.

    Attributes:
        truncation_error: A bound on its numerical error, in total variation.
        escape_rate: The chance per step of leaving the domain.
    """

    def __init__(self, step: Step, stationary: Stationary, error: float) -> None:
        self.problem, self.eta = step.problem, step.eta
        self.truncation_error = error
        self.escape_rate = stationary.escape_rate
        self.negative_mass = 0.0
        self._step, self._stationary = step, stationary

    def __reduce__(self) -> tuple:
        return type(self), (self._step, self._stationary, self.truncation_error)

    def __repr__(self) -> str:
        return f"ExactLaw(eta={self.eta:g}, total-variation error {self.truncation_error:.1e})"

    @cached_property
    def _interpolant(self) -> Interpolant:
        lattice = self._stationary.lattice
        return Interpolant(lattice, self._stationary.masses / lattice.volume)

    @cached_property
    def _wider(self) -> "ExactLaw | None":
        """A loose `tol` cuts the tails short. This is the law with more of them, if it can be had."""
        best, error = _DEFAULT_GOAL[self.problem.dimension], self.truncation_error
        if error > 100 * best:
            with suppress(AccuracyError, LimitError):
                return ExactLaw(self._step, *solve(self._step, max(best, error / 1000), error / 30))
        return None

    def __call__(self, points: Any) -> Floats:
        """The density at `points` of shape (m, d); zero outside its domain.

        >>> pf.exact_law(pf.Problem(["x"], "x**2/2", beta=1), eta=0.4)([0.0, 1.0]).round(4)
        array([0.3568, 0.2392])
        """
        local = self._step.frame.to_local(self.problem.points(points))
        values = np.maximum(self._interpolant(self._step.state(local)), 0)
        values[values > 0] *= np.linalg.det(self._step.jacobian(local[values > 0]))
        return values

    def quadrature(self, refinement: int = 0) -> tuple[Floats, Floats, Floats]:
        """Points, their volumes and the density there. Each refinement doubles the points per axis."""
        lattice = self._stationary.lattice.refined(2**refinement)
        values = self._interpolant(lattice.points) if refinement else self._stationary.masses / lattice.volume
        local = self._step.position(lattice.points)
        expansion = np.linalg.det(self._step.jacobian(local))
        return self._step.frame.to_user(local), lattice.volume / expansion, np.maximum(values, 0) * expansion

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
        observable = self.problem.observable(spec)
        lattice, frame = self._stationary.lattice, self._step.frame
        nodes, volumes, density = self.quadrature()
        rim, rim_masses = nodes[lattice.rim], (volumes * density / (volumes @ density))[lattice.rim]
        pieces = narrow_rule(
            observable, self, frame, frame.to_local(nodes), lattice.spacing, self.truncation_error
        )
        means: list[float] = []
        for refinement in range(20):
            points, volumes, density = (pieces or self).quadrature(refinement)
            values, masses = observable(points), volumes * density / (volumes @ density)
            if not np.isfinite(values).all():
                raise InputError(
                    f"{observable.label} is not finite everywhere that the law has mass. "
                    "Use an observable that is defined on the whole line or plane.",
                    field="observable",
                )
            means.append(float(masses @ values))
            deviations = np.abs(values - means[-1])
            if not refinement:
                rounding = 8 * np.finfo(float).eps * float(masses @ np.abs(values))
                spread, tails = masses @ deviations, 4 * float(rim_masses @ abs(observable(rim) - means[0]))
                # Errors of the density lie in its bulk, but for those that `tails` counts.
                bulk = deviations[density > 1e-6 * density.max()].max()
                if spread <= rounding:
                    bulk = observable.reach(nodes)
                elif pieces:
                    # A narrow φ may lie wholly in a tail, where the density is as uncertain as at its peak.
                    bulk = max(bulk, density.max() * (volumes * (density > 0)) @ deviations)
                error = float(2 * self.truncation_error * bulk + tails + rounding)
                error += float(pieces.unseen * spread) if pieces else 0.0
                continue
            changes = np.abs(np.diff(means[-3:]))
            if changes.max() <= error or len(points) * 2**self.problem.dimension > _MOST_QUADRATURE_POINTS:
                break
        if tails > 1e-4 * spread + rounding:
            if self._wider is not None:
                return self._wider.mean_and_error(observable)
            raise AccuracyError(
                f"The mean of {observable.label} depends on the far tails of the law, and may not exist. "
                "Use an observable that grows more slowly.",
                field="observable",
            )
        return means[-1], error + 2 * float(changes.max())


def require_low_dimension(problem: Problem) -> None:
    if not isinstance(problem, Problem):
        raise InputError(f"problem must be a pf.Problem, not {type(problem).__name__}.", field="problem")
    if problem.dimension > 2:
        raise LimitError(
            f"The exact law is computed for one or two parameters, and this problem has {problem.dimension}. "
            "Use pf.sample, which runs the chains themselves.",
            field="parameters",
        )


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
    require_low_dimension(problem)
    eta = positive(eta, "eta")
    if tol is None:
        goal, worst = _DEFAULT_GOAL[problem.dimension], _DEFAULT_WORST
    else:
        goal = worst = min(positive(tol, "tol"), 1e-3)
    require_stable(problem, eta)
    step = Step(problem, eta, landscape_of(problem).frame)
    return ExactLaw(step, *solve(step, goal, worst))
