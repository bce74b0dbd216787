"""What a chain's means should be at one step, to hold both the series and the draws against.

The series' own bound is cautious. Where it is not slight beside the draws' standard error, the exact law
measures what the series leaves out, if there is one.
"""

import math
from contextlib import suppress
from functools import cached_property

from poisson_fem.errors import AccuracyError, InputError, LimitError
from poisson_fem.problem.observable import Observable
from poisson_fem.solution.solution import Solution
from poisson_fem.studies.advice_gauge import series_at
from poisson_fem.studies.debias_draws import Average
from poisson_fem.validation.exact_law import ExactLaw, exact_law
from poisson_fem.validation.stability import require_stable

_IMPLAUSIBLE = 6.0  # standard errors
_RANGE = 0.25  # the series' error, as a share of the bias


class Prediction:
    def __init__(self, solution: Solution, eta: float) -> None:
        require_stable(solution.problem, eta)
        self._solution, self._series = solution, series_at(solution, eta)

    @cached_property
    def _law(self) -> ExactLaw | None:
        with suppress(AccuracyError, LimitError):
            return exact_law(self._solution.problem, self._series.eta, 1e-6)
        return None

    def _mean(self, phi: Observable, stderr: float) -> tuple[float, float]:
        mean, error = self._series.expect(phi), self._series.expect_error(phi)
        if error > stderr / 2 and self._law is not None:
            with suppress(AccuracyError):
                return min((mean, error), self._law.mean_and_error(phi), key=lambda pair: pair[1])
        return mean, error

    def bias(self, phi: Observable, stderr: float) -> tuple[float, float]:
        """The series' bias of φ and a bound on its error, unless that makes it useless."""
        series, (values, _, spread) = self._series, self._solution.integrals(phi)
        floor = self._solution.coefficient_errors(phi)[0]
        mean, error = self._mean(phi, stderr)
        bias, missed = series.expect(phi) - values[0], abs(series.expect(phi) - mean)
        # A bound may far overstate the error, so it is allowed more than what is known to be missed.
        allowed = max(_RANGE * abs(bias), 2 * stderr) + 2 * floor
        if missed - error > allowed or error > max(allowed, _RANGE * spread):
            raise AccuracyError(
                f"η = {series.eta:g} is outside the range of the order-{series.order} series, which has the "
                f"bias of {phi.label} only as {bias:.3g} ± {missed + error:.2g}. Solve to a higher order, or "
                "sample with a smaller step.",
                "eta",
            )
        return float(bias), float(missed + error + floor)

    def require_near(self, phi: Observable, found: Average, subject: str) -> None:
        (expected, error), spread = self._mean(phi, found.stderr), self._solution.integrals(phi).spread
        # Draws that miss a tail by chance have a standard error that is low too.
        stderr = max(found.stderr, min(1.5 * spread / math.sqrt(found.ess), 2 * found.stderr))
        if abs(found.mean - expected) > _IMPLAUSIBLE * stderr + 2 * error:
            raise InputError(
                f"The draws are not from this problem at η = {self._series.eta:g}: {subject} is "
                f"{found.mean:.5g} ± {found.stderr:.2g}, and should be {expected:.5g}. Check the step's "
                "units (pf.eta_from), the batch size and the order of the parameters. Leave out the burn-in, "
                "and run long enough to visit every well.",
                "draws",
            )
