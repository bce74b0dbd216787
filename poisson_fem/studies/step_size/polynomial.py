"""The polynomials' series in test functions, and their law at each step as its referee.

What is compared is the bias π(φ) − ρ(φ) and Σ η^k ∫ φ μ_k dρ, so the error of ρ's own mean drops out.
"""

import math

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import AccuracyError, InputError, LimitError, StabilityError
from poisson_fem.problem.observable import Observable
from poisson_fem.solvers.polynomial.drawn import Drawn
from poisson_fem.solvers.polynomial.gibbs import heavy_wells
from poisson_fem.solvers.polynomial.law import POLYNOMIALS as POLYNOMIALS
from poisson_fem.solvers.polynomial.law import Law
from poisson_fem.solvers.polynomial.solution import PolynomialSolution
from poisson_fem.solvers.polynomial.solver import PolynomialSolver
from poisson_fem.stability.limit import stability_limit
from poisson_fem.studies.step_size.law import Measurement
from poisson_fem.studies.step_size.series import PredictedTerms, TermSizes, first_two_moments

ORDER = 2  # the terms that are solved for, whatever is tested: they say which rate to expect
_PARAMETERS = 3
# Steps, as shares of the radius. The stretch's bar falls with the step, and that of chains does not.
_EXACT_SHARES = 0.2 / 2.0 ** np.arange(7)
_STRETCH_SHARES = 0.3 / 2.0 ** np.arange(6)
_CHAIN_SHARES = np.array([0.6, 0.42, 0.3, 0.21])
# A bar is five standard errors or a bound. An error of three bars is measured to a fifteenth, or better.
_MARGIN, _EXACT_MARGIN = 3.0, 10.0


class RoughTerms(TermSizes):
    """From draws, which can hide a term but never show it to be zero."""

    def is_seen(self, k: int) -> bool:
        return k < len(self.values) and bool(self.values[k] or self.errors[k])


def can_stand_in(drawn: Drawn, order: int) -> bool:
    """For a mesh that was refused."""
    solver = PolynomialSolver(drawn.problem)
    try:
        solver.checked_order(order), solver.checked_tol(drawn.tol)
    except (InputError, LimitError):
        return False
    return len(heavy_wells(drawn.problem)) == 1


def margin(drawn: Drawn, phi: Observable) -> float:
    return _EXACT_MARGIN if drawn.solution.gibbs.is_exact(phi) else _MARGIN


def expand(drawn: Drawn, observed: dict[str, Observable], order: int) -> tuple[PredictedTerms, list[float]]:
    """The series, and the steps at which to test it."""
    solution, limit = drawn.solution, stability_limit(drawn.problem).eta
    gibbs = solution.gibbs
    radius = float(min(1 / gibbs.heating.max(), 1.6 * limit, 2 / gibbs.stiffness.max()))
    probe = Law.stretched(gibbs, _STRETCH_SHARES[1] * radius)
    observed = observed or _most_biased(probe)
    if all(map(gibbs.is_exact, observed.values())):
        # Noise that only adds to the heat leaves the series as it is, and the limit alone sets its radius.
        radius, shares = float(min(limit, 2 / gibbs.stiffness.max())), _EXACT_SHARES
    elif any(abs(bias) > _MARGIN * error for bias, error in map(probe.bias, observed.values())):
        shares = _STRETCH_SHARES
    else:
        shares = _CHAIN_SHARES
    series = PredictedTerms(
        order=order,
        request=(ORDER, drawn.tol, math.inf),
        tol=solution.tol,
        norms=TermSizes(np.empty(0), np.empty(0)),
        means={label: _terms(solution, phi) for label, phi in observed.items()},
        spreads={label: float(solution.unbiased(phi).spread) for label, phi in observed.items()},
        radius=radius,
        curvature=float(gibbs.stiffness.max()),
        stability_limit=float(limit),
        notes=(),
    )
    return series, [*map(series.step, shares)]


def measure(
    drawn: Drawn, series: PredictedTerms, observed: dict[str, Observable], eta: float
) -> Measurement | str:
    """The findings, or why there are none."""
    biases, by_chains = np.full((2, len(observed)), np.nan), False
    refusal = "Rare large moves decide the means. Use smaller steps, or a larger batch."
    for place, phi in enumerate(observed.values()):
        try:
            law = drawn.solution.law(eta, phi)
        except AccuracyError as error:
            refusal = str(error)
        except StabilityError as error:
            refusal = str(error)
            break
        else:
            if math.isfinite((bias := law.bias(phi)).error):
                biases[:, place], by_chains = bias, by_chains or bool(law.measured_at)
    if np.isnan(biases).all():
        return f"The chain's law is refused at η = {eta:g}. {refusal}"
    means = biases[0] + [terms.values[0] for terms in series.means.values()]
    return Measurement(eta, np.full(series.order + 1, np.nan), np.nan, means, biases[1], by_chains)


def _most_biased(law: Law) -> dict[str, Observable]:
    """The first two moments of a few parameters, by the stretch's word, be it sure or not."""
    problem, points = law.gibbs.problem, law.gibbs.base.points
    biases = np.reshape([law.bias(phi).value for phi in law.gibbs.standard_moments], (2, -1))
    # Equal biases, as by symmetry, are not ranked by their rounding.
    places = np.sort(np.argsort(-abs(biases).max(axis=0).round(8), kind="stable")[:_PARAMETERS])
    names = [problem.parameters[place] for place in places]
    own = problem.parameter_space.constrain(points)[:, :, places]
    return first_two_moments(problem, names, own.mean(axis=(0, 1)), own.std(axis=(0, 1)))


def _terms(solution: PolynomialSolution, phi: Observable) -> TermSizes:
    values: Floats = solution.coefficients(phi)
    errors = solution.coefficient_errors(phi)
    # Below the scheme's order, the terms are known to vanish.
    first = solution.problem.sampler.dynamics.order
    values[1:first], errors[:first] = 0.0, 0.0
    return (TermSizes if solution.gibbs.is_exact(phi) else RoughTerms)(values, errors)
