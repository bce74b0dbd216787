"""Total variation, ½∫|p − q|, between two distributions.

The integrand is shared out as |p − q| |p|/(|p| + |q|) + |p − q| |q|/(|p| + |q|). Each part is at most its
own density, so that density's rule covers it, however the supports and the scales differ.
"""

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.distribution import Distribution
from poisson_fem.errors import SMALLER, AccuracyError, InputError, setting

TV_TOL = 0.01  # relative: three times the change at which the rules stop
_MOST_POINTS = 2**21
_ROUNDING = 1e-14  # of a distance between unit masses: some 50 ε, a margin


def total_variation(p: Distribution, q: Distribution) -> float:
    """The distance in total variation between two distributions.

    Parameters:
        p, q: Each a `Density` or an `ExactLaw`, of the same parameters.

    Returns:
        ½∫|p − q|, to 1% of itself.

    >>> problem = pf.Problem(["x"], "x**2/2", beta=1)
    >>> print(f"{pf.total_variation(pf.exact_law(problem, 0.1), pf.exact_law(problem, 0.4)):.2f}")
    0.04
    """
    for field, distribution in (("p", p), ("q", q)):
        if not hasattr(distribution, "quadrature"):
            raise InputError(
                f"Total variation needs two densities or exact laws, not a {type(distribution).__name__}. "
                "Pass solution.density(eta) or pf.exact_law(problem, eta).",
                field,
            )
    if p.problem.dimension != q.problem.dimension:
        raise InputError(
            f"One distribution has {p.problem.dimension} parameters and the other {q.problem.dimension}. "
            "Compare two of the same problem.",
            field="q",
        )
    first = _share(p, q, 0.0)
    return (first + _share(q, p, first)) / 2


def _in_coordinates_of(own: Distribution, other: Distribution, points: Floats) -> Floats:
    """The other's density. With other bounds, the two meet on the parameters' own scale."""
    space, others = own.problem.parameter_space, other.problem.parameter_space
    if all((a.low, a.high) == (b.low, b.high) for a, b in zip(space.entries, others.entries, strict=True)):
        return other.unconstrained(points)
    return other(space.constrain(points)) * abs(space.slopes(points)).prod(axis=1)


def _share(own: Distribution, other: Distribution, rest: float) -> float:
    """∫ |own − other| |own|/(|own| + |other|), to a small part of itself and `rest`."""
    dimension = own.problem.dimension
    estimates: list[float] = []
    # In one dimension points are cheap, and two coarse rules may agree by chance.
    for refinement in range(3 if dimension == 1 else 0, 30):
        points, volumes, values = own.quadrature(refinement)
        # The lightest points cannot add more than their mass.
        matters = volumes * np.abs(values) > (1e-4 * estimates[-1] / len(points) if estimates else 0)
        values, others = values[matters], _in_coordinates_of(own, other, points[matters])
        parts = np.abs(values - others) * np.abs(values) / (np.abs(values) + np.abs(others))
        estimates.append(float(volumes[matters] @ parts))
        changes = np.abs(np.diff(estimates[-3:])) / (estimates[-1] + rest + 100 * _ROUNDING)
        if len(changes) == 2 and changes[1] < 3e-3 and changes[0] < 3e-2:
            break
        if len(points) * 2**dimension > _MOST_POINTS:
            if len(changes) and changes[-1] > 0.03:
                raise AccuracyError(
                    "The two densities differ on a finer scale than can be integrated.",
                    remedies=[setting("solve for them with a smaller {}", tol=SMALLER)],
                )
            break
    return estimates[-1]
