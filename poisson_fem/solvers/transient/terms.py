"""The terms of E φ(X_k) ≈ Σ_m η^m v_m(kη, x) from a start x, on a mesh that is refined for those values.

An error in L¹(ρ) says nothing of a start in the tail. So the domain reaches beyond the start, two degrees
are compared at the start itself, and cells are blamed by how much the diffusion from there visits them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import comb, log
from typing import NamedTuple

import numpy as np

from poisson_fem.analysis import landscape_of
from poisson_fem.arrays import EPSILON, Floats
from poisson_fem.errors import LOWER_ORDER, RAISE_TOL, SAMPLE, AccuracyError, InputError, LimitError
from poisson_fem.expansion.coefficients import Coefficients
from poisson_fem.fem.adaptivity.adapt import adapt
from poisson_fem.fem.adaptivity.estimate import SAFETY, Verdict, axis_shares
from poisson_fem.fem.adaptivity.region import Region
from poisson_fem.fem.elements.measure import Measure
from poisson_fem.fem.elements.space import Field
from poisson_fem.fem.linear.laplacian import Laplacian
from poisson_fem.options import MEMORY_LIMIT
from poisson_fem.problem.observable import Observable
from poisson_fem.problem.problem import Problem
from poisson_fem.progress import report
from poisson_fem.solvers.mesh import domain, settings
from poisson_fem.solvers.transient.system import System, Window
from poisson_fem.solvers.wells import curvature_at_modes, mass_level

HIGHEST_START = 450.0  # in βF above its minimum
_NARROWEST_WINDOW, _WIDEST_WINDOW = 3.0, 100.0  # the ratio of times that one factorization serves
# σ times a window's middle time, in the order of trial. The first is the quickest, but over a time too
# short for the mesh it carries errors from the wells up into the tail, magnified by the ratio of the weights.
_SHIFTS = (6.0, 0.6, 0.04, 0.002)
_BLAME_SAFETY = 4.0  # times the cells' errors, summed with no cancellation: a margin, not derived
_ROUNDING = 1e-12  # of the time integration: a floor of some thousands of ε, not derived


class TransientTerms(NamedTuple):
    """`values[m, j]` is v_m at the j-th time, within `errors[m, j]`."""

    values: Floats
    errors: Floats
    spread: float  # φ's mean absolute deviation under ρ


def start_level(problem: Problem, start: Floats) -> float:
    """βF at the start, above its minimum. A start that no mesh can reach is refused."""
    level = problem.beta * float(problem.mean_loss(start[None])[0]) - landscape_of(problem).minimum
    if np.isnan(level):
        raise InputError("The loss is undefined at start. Start where it is defined.", "start")
    if level > HIGHEST_START:
        raise LimitError(
            f"βF at start is {level:.3g} above its minimum, and the limit is {HIGHEST_START:g}, near which ρ "
            "underflows.",
            "start",
            ["start nearer a mode", SAMPLE],
        )
    return max(level, 0.0)


def transient_terms(
    problem: Problem,
    observable: Observable,
    start: Floats,
    times: Floats,
    order: int,
    tol: float,
    *,
    eta: float | None = None,
    memory_limit: float = MEMORY_LIMIT,
) -> TransientTerms:
    """v_0..v_order to the relative error `tol`, at increasing times t > 0.

    With `eta`, a term need only be right to `tol` of the largest in the sum at that step.
    """
    d, level = problem.dimension, start_level(problem, start)
    region = _region(problem, level, order, tol)
    goal = settings.goal_for(d, order, tol, None, memory_limit, is_aim=eta is not None)
    # The Krylov vectors, and the coefficients of the L_l.
    goal = replace(goal, arrays=goal.arrays + 30 * (order + 1) + 2 * comb(order + d + 2, d + 1))
    goal = replace(goal, effort=5 * (order + 1))
    frame, scaled = region.levels.frame, times / problem.beta
    sums = Coefficients(problem, order, frame, domain.interpolation_accuracy(tol))
    judge = _Judge(problem, sums, region, observable, frame.to_local(start), scaled, tol, order, eta)
    outcome = adapt(domain.observing(region, observable), judge, goal)
    values, errors, spread = outcome.answer
    return TransientTerms(values, errors + outcome.unseen[:, None] * (spread + abs(values)), spread)


def _region(problem: Problem, level: float, order: int, tol: float) -> Region:
    """Beside the wells with mass it joins those that may hold the start, or that the start may fall into."""
    cut = level + min(settings.usual_cut(problem.dimension, order, tol), 100.0)
    lowest, *others = landscape_of(problem).modes
    wells = [
        mode
        for mode in others
        if mode.level <= level + 1e-6 * (1 + level)
        or mode.saddle_level < cut
        or mass_level(mode, lowest, order) < log(1 / tol) + 10
    ]
    region = domain.region_around(problem, [lowest, *wells], cut, tol, order)
    return replace(region, gentle_level=max(region.gentle_level, level + min(level, log(1 / tol))))


@dataclass(frozen=True, eq=False)
class _Judge:
    """`start` is local, and `times` are t/β."""

    problem: Problem
    coefficients: Coefficients
    region: Region
    observable: Observable
    start: Floats
    times: Floats
    tol: float
    order: int
    eta: float | None

    def __call__(self, coarse: Measure, fine: Measure, boundary_level: float) -> Verdict[TransientTerms]:
        levels, beta = self.region.levels, self.problem.beta
        unit = 1 / (beta * curvature_at_modes(self.problem))
        main, check = (
            System(measure, self.coefficients, levels, self.observable, self.start, unit)
            for measure in (coarse, fine)
        )
        floor = max(check.spread, 1e3 * EPSILON * abs(check.centre) / self.tol, 1e-300)

        def sizes(values: Floats) -> Floats:
            own = np.maximum(abs(values).max(axis=0), floor + abs(values[:, 0]).max())
            weights = (self.eta / (beta * unit) if self.eta else 1) ** np.arange(len(own))
            return np.minimum((weights * own).max() / weights, 1e4 * own) if self.eta else own

        parts, blames = [], np.zeros((self.order + 1, len(fine.masses), len(self.start)))
        for first, second in _windows(main, check, self.times, lambda each: self.tol / 40 * sizes(each)):
            differences = [
                finer.plus(rougher.raised(fine.space), -1)
                for rougher, finer in zip(first.smoothed, second.smoothed, strict=True)
            ]
            visits, apart, blame = _along_the_way(check, second.laplacian, differences)
            outer = fine.outer_masses(boundary_level) * visits
            tails = np.array([np.vdot(outer, abs(each.values)) for each in second.smoothed])
            first.values[:, 0] += main.centre - check.centre
            blames += blame
            # Two degrees can agree at one point by luck. The other two measures let nothing cancel.
            gaps = SAFETY * abs(first.values - second.values) + apart + _BLAME_SAFETY * blame.sum(axis=(1, 2))
            parts.append(np.broadcast_arrays(second.values, gaps, tails, second.errors + first.errors))
        values, *errors = np.concatenate(parts, axis=1)
        size = sizes(values)
        noise = _ROUNDING + domain.input_noise(levels) + self.coefficients.relative_error
        # A path climbs from the start to the boundary with a chance near exp(−rise). The 10 is a margin.
        errors[1] += size * 10 * np.exp(levels(self.start) - boundary_level)
        errors[2] += size * noise + 8 * EPSILON * abs(check.centre) * (floor > 1e-300)
        values[:, 0] += check.centre
        scales = (beta * unit) ** -np.arange(len(size))
        terms = TransientTerms((scales * values).T, (scales * sum(errors)).T, check.spread)
        discretization, truncation, rounding = (each.max(axis=0) / size for each in errors)

        def blamed(which: Sequence[int]) -> Floats:
            # By the last time the diffusion has reached cells that it hardly sees within a window's 1/σ.
            whole = blames + _along_the_way(check, Laplacian(fine, shift=1 / self.times[-1]), differences)[2]
            shares = whole * (discretization / (whole.sum(axis=(1, 2)) + 1e-300))[:, None, None]
            return shares[list(which)].sum(axis=0)

        names = [f"v_{m}" for m in range(len(size))]
        return Verdict(terms, names, discretization, truncation, rounding, blamed)


def _windows(
    main: System, check: System, times: Floats, allowed: Callable[[Floats], Floats]
) -> Iterator[tuple[Window, Window]]:
    """Both solves, over as few spans of time as the integration allows."""
    span, middle = times[-1] / times[0], np.sqrt(times[0]) * np.sqrt(times[-1])
    if span <= _WIDEST_WINDOW:
        for shift in _SHIFTS:
            report("Integrating in time")
            first = main.window(times, shift / middle, allowed)
            if first.has_converged and (second := check.window(times, shift / middle, allowed)).has_converged:
                yield first, second
                return
        if span < _NARROWEST_WINDOW:
            raise AccuracyError(
                "The integration in time does not reach tol, most likely for rounding errors in the "
                "loss's high derivatives.",
                "tol",
                [RAISE_TOL, LOWER_ORDER, "start nearer a mode"],
            )
    split = np.searchsorted(times, times[0] * min(np.sqrt(span), _WIDEST_WINDOW), side="right")
    yield from _windows(main, check, times[:split], allowed)
    yield from _windows(main, check, times[split:], allowed)


def _along_the_way(
    system: System, laplacian: Laplacian, differences: list[Field]
) -> tuple[Floats, Floats, Floats]:
    """Where the diffusion goes within 1/σ and, for each term, the difference that it meets and the blame."""
    measure, visits = laplacian.measure, system.visits(laplacian)
    shares = measure.masses * abs(visits.values)
    pull = measure.stiffness * abs(visits.gradient())
    # A cell errs through L, and through the L_l, which see no jump between cells.
    blames = [
        ((pull * abs(each.gradient())).sum(axis=0) + shares * abs(source)).sum(axis=1)[:, None]
        * axis_shares(each, measure)
        for each, source in zip(differences, system.couplings(differences), strict=True)
    ]
    apart = np.array([np.vdot(shares, abs(each.values)) for each in differences])
    return abs(visits.values), apart, np.array(blames) / laplacian.shift
