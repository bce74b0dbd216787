"""The chain's stationary means at one step, from methods that see its true one-step kernel.

They are asked in the order of their cost: the moment equations, the exact law, and chains. On a line the
exact law is quick, and comes first.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from math import inf, isfinite, nan
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from poisson_fem.chains.sample import step_work
from poisson_fem.chains.stored import STORED_CHAINS, StoredRun
from poisson_fem.errors import AccuracyError, Error
from poisson_fem.exact.law import ExactLaw, quick_law
from poisson_fem.laws.moment_equations import MomentEquations, Remainder
from poisson_fem.problem.observable import Observable
from poisson_fem.solvers.protocol import TabulatedExpansion
from poisson_fem.solvers.series import Series
from poisson_fem.stability.power_tails import has_no_mean
from poisson_fem.validation.distances import total_variation

if TYPE_CHECKING:
    from poisson_fem.laws.density import Density

MOMENTS, LAW, CHAINS, NONE = "moment equations", "exact law", "chains", "none"
# A referee is good enough once its error is within so many times the distance that it measures.
SLACK = 8.0
# On a measured distance, so that its bar still holds when it is rounded to the two digits that are shown.
MARGIN = 1.05
STANDARD_ERRORS = 5.0  # chance exceeds them once in a million bars
_CHAIN_WORK = 3e10  # in the chains' units: about a second of one core
_LEAST_RELAXATIONS = 20  # in each chain
# The least errors, as shares of φ's spread, that it is worth asking a dear referee for.
_LAW_RESOLUTION, _CHAIN_RESOLUTION = 1e-7, 1e-2
# The ranges of the exact law's tolerance, in the order in which they are tried.
_LAW_TOLS = {1: [(1e-10, 1e-7), (1e-4, 1e-4)], 2: [(1e-9, 1e-5)], 3: []}
_LEEWAY = {1: 1.0, 2: 30.0}  # which still leaves a law 300 times closer than the series is forecast to be

Found = TypeVar("Found")


class Estimate(NamedTuple):
    """`source` is "moment equations", "exact law" or "chains"; or "none", with an infinite error."""

    mean: float
    error: float
    source: str

    def bound_on(self, value: float) -> float:
        """On the distance of `value` from the true mean."""
        return MARGIN * abs(value - self.mean) + self.error if isfinite(self.error) else inf


NO_ESTIMATE = Estimate(nan, inf, NONE)


class Referees:
    """Those of one solution, which keeps them. Each works on first use, and remembers its last steps."""

    def __init__(self, solution: TabulatedExpansion) -> None:
        self._solution = solution
        self._law, self._run = lru_cache(8)(self._solve_law), lru_cache(4)(self._run_chains)

    @classmethod
    def of(cls, solution: TabulatedExpansion) -> "Referees":
        return vars(solution).setdefault("_referees", cls(solution))

    def mean(self, series: Series, phi: Observable, aim: float | None = None) -> Estimate:
        """The best estimate. The search stops at the error `aim`, or at a few times the series' own."""
        spread = self._solution.integrals(phi).spread
        whole = Series(self._solution, series.eta, self._solution.order)
        if has_no_mean(self._solution.problem, series.eta, phi):
            return NO_ESTIMATE
        if closed := self._closed(whole, phi):
            return closed
        best = NO_ESTIMATE
        for resolution, referee in self._referees(series.eta):
            if best.error > resolution * spread:
                best = min(best, referee(whole, phi), key=lambda each: each.error)
            missed = abs(series.expect(phi) - best.mean) + whole.solver_error(phi)
            if best.error <= (SLACK * missed if aim is None else aim):
                break
        return best

    def by_equations(self, series: Series, phi: Observable) -> Estimate:
        """From the moment equations alone, which take milliseconds."""
        whole = Series(self._solution, series.eta, self._solution.order)
        return self._closed(whole, phi) or self._by_moments(whole, phi)

    def _closed(self, whole: Series, phi: Observable) -> Estimate | None:
        if not whole.eta or not phi.root.has_parameter:
            return Estimate(whole.expect(phi), whole.solver_error(phi), MOMENTS)
        exact = self._asked(lambda equations: equations.closed_mean(phi, whole.eta))
        if exact == inf:
            return NO_ESTIMATE
        if exact is None or self._solution.integrals(phi).errors is None:
            return None
        # The Hermite products' Gram matrix costs a few of the sixteen digits, and never ten.
        return Estimate(whole.expect(phi) + exact, whole.solver_error(phi) + 1e-6 * abs(exact), MOMENTS)

    def distance(self, series: "Density") -> float:
        """A bound on the total variation between the series and the chain's law."""
        if not series.eta:
            return series.discretization_error
        whole = Series(self._solution, series.eta, self._solution.order)
        # However the series behaves, the law is positive and has mass one.
        bound, measured = 1 + 1.03 * series.negative_mass, series.negative_mass
        if found := self._asked(lambda equations: equations.distance(series.eta)):
            measured = series.omitted_distance + whole.discretization_error + found.value
            bound = min(bound, measured + _doubt(found, whole.forecast_tail_distance))
        is_loose = series.problem.dimension == 1 or bound > max(SLACK * measured, _LAW_RESOLUTION)
        if is_loose and (law := self._law(series.eta)):
            with suppress(AccuracyError):
                # The distance itself is integrated to 1% or to rounding, and is shown to two digits.
                return 1.06 * total_variation(series, law) + 2 * law.truncation_error + 1e-13
        return bound

    def _referees(self, eta: float) -> Iterator[tuple[float, Callable[[Series, Observable], Estimate]]]:
        dimension = self._solution.problem.dimension
        if dimension == 1 and self._law(eta):
            # It follows φ as far as the tails go. The others would only miss what makes a mean infinite.
            yield 0.0, self._by_law
            return
        yield 0.0, self._by_moments
        if dimension == 2:
            yield _LAW_RESOLUTION, self._by_law
        yield _CHAIN_RESOLUTION, self._by_chains

    def _by_moments(self, whole: Series, phi: Observable) -> Estimate:
        found = self._asked(lambda equations: equations.mean(phi, whole.eta))
        if found is None or self._solution.error_estimate is None:
            return NO_ESTIMATE
        error = _doubt(found, whole.forecast_tail(phi)) + whole.solver_error(phi)
        return Estimate(whole.expect(phi) + found.value, error, MOMENTS)

    def _by_law(self, whole: Series, phi: Observable) -> Estimate:
        if law := self._law(whole.eta):
            with suppress(AccuracyError):
                return Estimate(*law.mean_and_error(phi), LAW)
        return NO_ESTIMATE

    def _by_chains(self, whole: Series, phi: Observable) -> Estimate:
        if (run := self._run(whole.eta)) and (found := run.mean(phi)):
            return Estimate(found[0], STANDARD_ERRORS * found[1], CHAINS)
        return NO_ESTIMATE

    @cached_property
    def _equations(self) -> MomentEquations | None:
        with suppress(np.linalg.LinAlgError):
            return MomentEquations(self._solution)
        return None

    def _asked(self, question: Callable[[MomentEquations], Found]) -> Found | None:
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            return None if self._equations is None else question(self._equations)
        return None

    def _solve_law(self, eta: float) -> ExactLaw | None:
        solution = self._solution
        # Each digit costs, and a law need only be well within the series' own error.
        needed = Series(solution, eta, solution.order).forecast_tail_distance / 1e4
        for tol in (float(np.clip(needed, *ends)) for ends in _LAW_TOLS[solution.problem.dimension]):
            with suppress(Error):
                return quick_law(solution.problem, eta, tol, _LEEWAY[solution.problem.dimension])
        return None

    def _run_chains(self, eta: float) -> StoredRun | None:
        problem = self._solution.problem
        steps = int(_CHAIN_WORK / (step_work(problem, STORED_CHAINS) * STORED_CHAINS))
        if steps * eta * self._solution.curvatures.min() > _LEAST_RELAXATIONS:
            with suppress(Error):
                return StoredRun(problem, eta, steps)
        return None


def _doubt(found: Remainder, forecast: float) -> float:
    """Only for the share of the terms that polynomials miss does the series' own forecast stand in."""
    return found.doubt + found.unseen * forecast
