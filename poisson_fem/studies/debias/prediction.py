"""What a chain's means should be at one step, to hold both the series and the draws against."""

import math

from poisson_fem.errors import RAISE_ORDER, AccuracyError, InputError
from poisson_fem.problem.observable import Observable
from poisson_fem.solvers.protocol import Expansion
from poisson_fem.studies.debias.draws import Average

_IMPLAUSIBLE = 6.0  # standard errors
_RANGE = 0.25  # the series' error, as a share of the bias
_AIM = 0.25  # the referee's error, as a share of the draws' standard error


class Prediction:
    def __init__(self, solution: Expansion, eta: float) -> None:
        self._solution, self._series = solution, solution.density(eta)

    def bias(self, phi: Observable, stderr: float) -> tuple[float, float, str]:
        """The bias of φ, a bound on its error, and a note if it is a referee's and not the series'."""
        series, (values, _, spread) = self._series, self._solution.integrals(phi)
        floor = self._solution.coefficient_errors(phi)[0]
        mean, error, source = series.chain_mean(phi, _AIM * stderr)
        if math.isinf(error):
            raise AccuracyError(
                f"At η = {series.eta:g} the chain's mean of {phi.label} is infinite, or depends on tails too "
                "far out to measure. Sample with a smaller step, or observe what grows more slowly.",
                "eta",
            )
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
        expected, error, _ = self._series.chain_mean(phi, _AIM * found.stderr)
        # Draws that miss a tail by chance have a standard error that is low too.
        usual = 1.5 * self._solution.integrals(phi).spread / math.sqrt(found.ess)
        stderr, distance = max(found.stderr, min(usual, 2 * found.stderr)), abs(found.mean - expected)
        if distance > _IMPLAUSIBLE * stderr + 2 * error:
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
        if problem.is_noisy:
            sampler = (
                f"The problem draws a fresh batch of {problem.batch_size} at each step. Reshuffled epochs or "
                "control variates may be why, since they have less noise: for those, solve the problem "
                "without batch_size. Otherwise check the batch size, "
            )
        elif problem.rows > 1:
            sampler = (
                "The problem has the full gradient. Batch noise may be why, or what reshuffled epochs or "
                "control variates leave of it: for plain batches, set batch_size. Otherwise check "
            )
        else:
            sampler = "Another sampler may be why. Check the scheme, "
        return (
            f"{sampler}the step's units and the order of the parameters. Leave out the "
            "burn-in, and run long enough to visit every well and to meet every rare row."
        )
