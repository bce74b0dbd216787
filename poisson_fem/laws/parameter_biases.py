"""Each parameter's mean and standard deviation under a polynomial solution's ρ, and the step's bias in them.

They come from y and y², where y is the parameter in units of about its own standard deviation. So a mean far
from zero costs no digits, and the variance v = ρ(y²) − ρ(y)² has nearly the bar of y² alone.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from poisson_fem.errors import AccuracyError
from poisson_fem.problem.observable import Observable
from poisson_fem.solvers.polynomial.cloud import Bar
from poisson_fem.solvers.polynomial.solution import PolynomialSolution
from sgld_kernels.blas import one_blas_thread

_UNKNOWN = Bar(math.nan, math.inf)


class ParameterBias(NamedTuple):
    """In the parameter's own units."""

    mean: Bar
    sd: Bar
    mean_bias: Bar
    sd_bias: Bar


@one_blas_thread
def parameter_biases(
    solution: PolynomialSolution, eta: float | None = None
) -> tuple[dict[str, ParameterBias], list[str]]:
    """At `eta`, or else to first order and for each unit of η. Also the refusals of those left unknown."""
    problem, gibbs, found = solution.problem, solution.gibbs, {}
    notes: list[str] = []

    def bias(phi: Observable) -> Bar:
        try:
            if eta is not None:
                return solution.law(eta, phi).bias(phi)
            if solution.order:
                values, errors, _ = solution.integrals(phi)
                return Bar(float(values[1]), float(errors[1]))  # type: ignore[index]
        except AccuracyError as refusal:
            notes.append(str(refusal))
        return _UNKNOWN

    for index, phi in enumerate(problem.parameter_space.observables()):
        y, square = gibbs.standard_moments[index :: problem.dimension]
        unit = 1 / float(y.slopes_on_columns(gibbs.cloud.centre[None])[0, 0])
        if index in problem.parameter_space.bounded:
            values = phi.on_columns(gibbs.base.points)
            y, square = phi.standardized(float(values.mean()), unit := float(values.std()))
        parts = _standard(gibbs.mean, bias, y, square, is_rate=eta is None)
        scaled = (Bar(unit * value, unit * error) for value, error in parts)
        found[phi.label] = ParameterBias(gibbs.mean(phi), *scaled)
    return found, notes


def _standard(
    mean: Callable[[Observable], Bar],
    bias: Callable[[Observable], Bar],
    y: Observable,
    square: Observable,
    *,
    is_rate: bool,
) -> tuple[Bar, Bar, Bar]:
    """y's standard deviation, and the biases in its mean and in that. A rate has no terms of second order."""
    (m, dm), (s, ds), (a, da), (b, db) = mean(y), mean(square), bias(y), bias(square)
    variance, doubt = s - m * m, ds + dm * (2 * abs(m) + dm)
    if not variance > doubt:
        return _UNKNOWN, Bar(a, da), _UNKNOWN
    gain, slack = b - 2 * m * a, db + 2 * (abs(m) * da + dm * (abs(a) + da))
    if not is_rate:
        gain, slack = gain - a * a, slack + da * (2 * abs(a) + da)

    def widening(v: float, g: float) -> float:
        return g / (math.sqrt(v) + math.sqrt(v if is_rate else max(v + g, 0.0)))

    sd = Bar(math.sqrt(variance), math.sqrt(variance) - math.sqrt(variance - doubt))
    if not math.isfinite(gain + slack):
        return sd, Bar(a, da), _UNKNOWN
    value = widening(variance, gain)
    corners = [widening(variance + i * doubt, gain + j * slack) for i in (-1, 1) for j in (-1, 1)]
    return sd, Bar(a, da), Bar(value, max(abs(corner - value) for corner in corners))
