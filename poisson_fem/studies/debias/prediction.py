"""What a chain's means should be at one step, to hold both the series and the draws against."""

import math
from contextlib import suppress

from scipy.special import stdtr, stdtrit

from poisson_fem.errors import RAISE_ORDER, AccuracyError, InputError
from poisson_fem.laws.referees import Estimate
from poisson_fem.problem.observable import Observable
from poisson_fem.solvers.polynomial.solution import PolynomialSolution
from poisson_fem.solvers.protocol import Expansion
from poisson_fem.stability.power_tails import has_no_mean
from poisson_fem.studies.debias.draws import Average

_IMPLAUSIBLE = 6.0  # standard errors
_RANGE = 0.25  # the series' error, as a share of the bias
_AIM = 0.25  # the referee's error, as a share of the draws' standard error
_FEW = 6  # means, whose chance of a false alarm no larger number may exceed
_ESS_EACH = 5.0  # independent draws for each degree of freedom of Geyer's standard error


def among(count: int, score: float, ess: float) -> float:
    """The score that chance exceeds in one of `count` means as seldom as `score` in one of a few."""
    if count <= _FEW:
        return score
    freedom = max(ess / _ESS_EACH, 1)
    return float(-stdtrit(freedom, stdtr(freedom, -score) * _FEW / count))


class Prediction:
    """By a series, and its referees. `count` is how many means will be held against it."""

    def __init__(self, solution: Expansion, eta: float, count: int) -> None:
        self._solution, self._series, self._count = solution, solution.density(eta), count

    def unbiased(self, phi: Observable) -> tuple[float, float]:
        """ρ's mean, and its error."""
        found = self._solution.unbiased(phi)
        return float(found.values[0]), float(found.required_errors()[0])

    def bias(self, phi: Observable, stderr: float) -> tuple[float, float, str]:
        """The bias of φ, a bound on its error, and a note if it is a referee's and not the series'."""
        series, (values, _, spread) = self._series, self._solution.integrals(phi)
        floor = self.unbiased(phi)[1]
        mean, error, source = series.chain_mean(phi, _AIM * stderr)
        self._require_finite(phi, error)
        bias, missed = series.expect(phi) - values[0], abs(series.expect(phi) - mean)
        # A bound may far overstate the error, so it is allowed more than what is known to be missed.
        allowed = max(_RANGE * abs(bias), 2 * stderr) + 2 * floor
        outside, note = f"η = {series.eta:g} is outside the range of the order-{series.order} series", ""
        if missed - error > allowed:
            bias, missed = mean - values[0], 0.0
            note = f"{outside}, so the bias of {phi.label} is from the {source}."
        if error > max(_RANGE * max(abs(bias), spread), 2 * stderr) + 2 * floor:
            raise AccuracyError(
                f"{outside}, and the bias of {phi.label} is known only as {bias:.3g} ± {missed + error:.2g}.",
                "eta",
                [RAISE_ORDER, "sample with a smaller step"],
            )
        return float(bias), float(missed + error + floor), note

    def misfit(self, phi: Observable, found: Average, subject: str) -> float:
        """How many standard errors the draws are from the stated sampler's mean. Too many are refused."""
        expected, error, _ = self._chain_mean(phi, _AIM * found.stderr)
        # Draws that miss a tail by chance have a standard error that is low too.
        usual = 1.5 * self._solution.unbiased(phi).spread / math.sqrt(found.ess)
        stderr, distance = max(found.stderr, min(usual, 2 * found.stderr)), abs(found.mean - expected)
        if distance > among(self._count, _IMPLAUSIBLE, found.ess) * stderr + 2 * error:
            raise InputError(
                f"The draws are not from this problem at η = {self._series.eta:g}: {subject} is "
                f"{found.mean:.5g} ± {found.stderr:.2g}, and should be {expected:.5g}. {self.causes}",
                "draws",
            )
        return (distance - error) / stderr if distance > error and stderr else 0.0

    @property
    def causes(self) -> str:
        """Why draws may not fit, and what to do."""
        problem = self._solution.problem
        if problem.rows > 1:
            sampler = (
                f"The problem has {problem.sampler}. Reshuffled epochs or control variates may be why, or a "
                "preconditioner: set reshuffle, drop_last, control_variates and preconditioner as the run "
                "had them, and debias with that problem. Otherwise check the batch size, "
            )
        else:
            sampler = "Another sampler may be why. Check the scheme, "
        return (
            f"{sampler}the step's units and the order of the parameters. Leave out the "
            "burn-in, and run long enough to visit every well and to meet every rare row."
        )

    def _chain_mean(self, phi: Observable, aim: float) -> Estimate:
        return self._series.chain_mean(phi, aim)

    def _require_finite(self, phi: Observable, error: float) -> None:
        if not math.isfinite(error):
            raise AccuracyError(
                f"At η = {self._series.eta:g} the chain's mean of {phi.label} is infinite, or depends on "
                "tails too far out to measure. Sample with a smaller step, or observe what grows more "
                "slowly.",
                "eta",
            )


class PolynomialPrediction(Prediction):
    """By the chain's own law, which holds all orders in η."""

    _solution: PolynomialSolution

    def bias(self, phi: Observable, stderr: float) -> tuple[float, float, str]:
        eta, spread = self._series.eta, self._solution.unbiased(phi).spread
        bias, error = self._solution.law(eta, phi).bias(phi)
        self._require_finite(phi, math.inf if has_no_mean(self._solution.problem, eta, phi) else error)
        if error > max(_RANGE * max(abs(bias), spread), 2 * stderr):
            raise AccuracyError(
                f"At η = {eta:g} the bias of {phi.label} is known only as {bias:.3g} ± {error:.2g}.",
                "eta",
                ["sample with a smaller step"],
            )
        return float(bias), float(error), ""

    def _chain_mean(self, phi: Observable, aim: float) -> Estimate:
        with suppress(AccuracyError):  # a moment that only serves as a check may be beyond the chains
            return super()._chain_mean(phi, aim)
        return Estimate(0.0, math.inf, "")
