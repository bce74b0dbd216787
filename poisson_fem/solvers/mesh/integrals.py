"""∫ φ u dρ for u = 1 and for each solved function, with error bars.

The main and the checking solve are compared cell by cell. That keeps the cancellation inside a cell, which
makes these integrals far more accurate than u itself, and does not trust any cancellation between cells.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from poisson_fem.arrays import EPSILON, Floats
from poisson_fem.errors import RAISE_TOL, RAMP, SAMPLE, AccuracyError, InputError
from poisson_fem.fem.adaptivity.details import Inspection
from poisson_fem.fem.adaptivity.estimate import SAFETY, rounded_rises, uncancelled_rises
from poisson_fem.fem.adaptivity.resolving import SPARED, pieces, too_narrow
from poisson_fem.fem.elements.cut_rule import CutRule
from poisson_fem.fem.elements.element import EXTRA_POINTS
from poisson_fem.fem.elements.measure import Levels, Measure
from poisson_fem.problem.observable import Observable
from poisson_fem.solvers.mesh.approximation import Approximation, Solved
from poisson_fem.solvers.mesh.domain import details_of, missed_wells
from poisson_fem.solvers.protocol import Integrals

OUTGROWN = "grows too fast in the tails"
_SAFETY = 10.0  # times the two solves' difference in a cell: a margin, not derived
# In case the two solves agree by luck, this share of the bound that trusts no cancellation is added.
_UNCANCELLED = 0.003  # calibrated on hard problems, not derived
_MOST_POINTS = 3_000_000
_FEW_PIECES = 500
_MOST_UNRESOLVED = 0.01  # of a source's spread. Two degrees' rules differ by about what they miss of it.


def integrals(
    approximation: Approximation,
    observable: Observable,
    sizes_of: Callable[[], Floats],
    noise: Floats,
    turned: Callable[[Floats], Approximation | None] = lambda axes: None,
    *,
    is_source: bool = False,
) -> Integrals:
    """`sizes_of()` gives the functions' natural sizes, and `noise` are their relative rounding errors.

    `turned(axes)` solves for the same functions on a grid along those axes. If φ `is_source` of the
    functions, they lack its tail too, which by L's symmetry loses as much again.
    """
    whole = approximation
    approximation, unseen = _resolving(approximation, observable, turned)
    main, check, tol = approximation.main, approximation.check, approximation.tol
    phi = _Integrand(approximation, observable)
    spread, parts = phi.spread, phi.by_cell(main)
    if check is None:
        return Integrals(phi.uncentred(parts), None, spread)

    sizes = sizes_of()
    magnitudes = np.array(
        [np.ones_like(check.measure.masses), *(abs(field.values) for field in check.fields)]
    )
    rim = check.measure, approximation.boundary_level
    tails = np.divide(*_falls(magnitudes * abs(phi.on(check)), *rim))
    if is_source:
        # The boundary flattens u, which would else grow about as φ does, and so hides how slowly u φ ρ falls.
        falls = _falls(np.array([magnitudes[1] * abs(phi.on(check)), phi.on(check) ** 2]), *rim)[1]
        tails[1] *= 2 * max(falls[0] / falls[1], 1)
    wells, shares = missed_wells(whole.problem, whole.cells, len(main.fields))
    if len(wells):
        tails += sizes * (shares @ np.nan_to_num(abs(observable(wells) - phi.centre)))
    weighted = check.measure.masses * phi.on(check)
    # Where φ and a function both grow in the tails, their product is far above that of their sizes.
    products = np.maximum(sizes * spread, np.tensordot(magnitudes, abs(weighted)))
    # 8 ε allows for a few roundings in each value of φ: a margin.
    rounding = noise * products + 8 * EPSILON * (sizes * abs(phi.centre) + products)
    rounding[1:] += [rounded_rises(field, weighted.sum(axis=1)) for field in check.fields]
    if (tails > min(100 * tol, 0.3) * sizes * spread + rounding).any():
        raise outgrown(observable)
    if spread <= 8 * EPSILON * abs(phi.centre):
        # All that φ does, it does beyond the domain.
        reach = observable.reach(whole.frame.to_user(whole.cells.vertices))
        tails += sizes * check.measure.outer_masses(approximation.boundary_level).sum() * reach

    doubts = _SAFETY * abs(parts - phi.by_cell(check))
    doubts += phi.roughness(main, check) * (magnitudes * check.measure.masses).sum(axis=2)
    shifts = np.zeros(len(doubts))
    # No degree resolves ρ in a steep cell, so there the finer solve's integral is no better than the other's.
    uncancelled = np.where(check.measure.is_steep, SAFETY, _UNCANCELLED)
    for k, (field, finer) in enumerate(zip(main.fields, check.fields, strict=True), 1):
        difference = finer.plus(field.raised(check.measure.space), -1)
        doubts[k] += uncancelled * abs(weighted * difference.values).sum(axis=1)
        shifts[k] = SAFETY * uncancelled_rises(difference, main.measure, weighted.sum(axis=1))
    wanted = tol * spread / 2 + rounding[0]
    hidden = spread * magnitudes.max(axis=2) @ unseen if unseen.any() else 0.0
    hidden = hidden + phi.unresolved(check, magnitudes)
    repeats = 1
    while doubts[0].sum() > wanted:
        repeats *= 2
        which = np.flatnonzero(doubts[0] > wanted / (2 * doubts.shape[1]))
        points = len(check.measure.space.element.rule.weights) * repeats**approximation.cells.dimension
        if not 0 < len(which) * points <= _MOST_POINTS:
            break
        parts[:, which], checked = (phi.subdivided(solved, repeats, which) for solved in (main, check))
        # Two rules can agree by luck at a kink, so a doubt falls no faster than the error of one does.
        doubts[:, which] = np.maximum(_SAFETY * abs(parts[:, which] - checked), doubts[:, which] / 3)
    if doubts[0].sum() > 200 * wanted:
        raise AccuracyError(
            f"{observable.label} is too rough to integrate: its mean is uncertain by {doubts[0].sum():.1e}.",
            "observable",
            ["smooth it", RAISE_TOL],
        )
    discretization = np.maximum(doubts.sum(axis=1), shifts)
    return Integrals(phi.uncentred(parts), discretization + tails + rounding + hidden, spread)


def outgrown(observable: Observable) -> AccuracyError:
    return AccuracyError(
        f"{observable.label} {OUTGROWN}: its integral does not exist, or lies further out than a mesh "
        "can follow.",
        "observable",
        ["use an observable that grows more slowly", "strengthen the prior"],
    )


def _resolving(
    approximation: Approximation, observable: Observable, turned: Callable[[Floats], Approximation | None]
) -> tuple[Approximation, Floats]:
    """On pieces of the cells that resolve φ's details, and the share of φ's spread that each may hide."""
    if not observable.bends:
        return approximation, np.zeros(0)
    space, frame = (approximation.check or approximation.main).measure.space, approximation.frame
    levels = partial(approximation.levels, strict=False)
    # Without a check nothing subdivides them further, so the pieces are made for the coarsest rule.
    degree = approximation.main.measure.space.degree if approximation.check else 0
    inspect = Inspection(details_of(observable), levels, frame, degree)
    allowed = SPARED[space.cells.dimension] * approximation.tol
    more = _MOST_POINTS // (2 * len(space.element.rule.weights))
    cells, left = pieces(space.cells, inspect, allowed, min(more, _FEW_PIECES))
    # Details that run across the grid take far more pieces than those along it.
    # In 3-D a second solve is dear, and a step that the samples show does not need it.
    is_short = (left.leniently() if space.cells.dimension == 3 else left).total > allowed
    if is_short and approximation.check and (other := turned(left.axes(frame.widths))):
        fewer, less = pieces(other.cells, inspect, allowed, more)
        if less.total <= allowed:
            approximation, cells, left = other, fewer, less
    if left.total > allowed:
        cells, left = pieces(cells, inspect, allowed, more)
    if left.unseen.sum() > min(100 * approximation.tol, 0.1):
        raise too_narrow(left, cells, approximation.levels.describe, field="observable")
    if cells is not approximation.cells:
        approximation = approximation.in_pieces(cells)
    return approximation, left.unseen.sum(axis=1)


def observed(observable: Observable, levels: Levels, local: Floats, masses: Floats) -> Floats:
    """φ at local points, in the shape of their masses. It must be finite wherever they are not zero."""
    local = local.reshape(masses.size, -1)
    values = np.where(masses > 0, observable(levels.frame.to_user(local)).reshape(masses.shape), 0.0)
    if not np.isfinite(values).all():
        raise InputError(
            f"{observable.label} is undefined or infinite at "
            f"{levels.describe(local[np.isfinite(values).argmin()])}, "
            "inside the domain. Give an observable that is finite for all real values of the parameters.",
            field="observable",
        )
    return values


def as_source(observable: Observable, levels: Levels, measure: Measure) -> Floats:
    """φ at the measure's points. In a cell that a jump cuts, it is the polynomial with the same moments."""
    space = measure.space
    values = observed(observable, levels, space.points, measure.masses)
    if observable.jumps:
        rule, masses, inside, doubts = _Cut.of(observable, levels, measure)
        typical = values.flat[measure.masses.argmax()]
        spread = measure.mean(abs(values - typical)) + masses @ abs(inside - typical)
        if doubts.sum() > _MOST_UNRESOLVED * spread + EPSILON**0.5 * abs(typical):
            raise AccuracyError(
                f"{observable.label} jumps along surfaces that are too many or too winding to follow.",
                "observable",
                [RAMP, SAMPLE],
            )
        moments = rule.moved(rule.volumes * (inside - typical) * (masses > 0), space.degree + EXTRA_POINTS)
        values[rule.cut] = typical + moments / space.volumes[rule.cut]
    return values


class _Cut(NamedTuple):
    """ρ's masses and φ on the rule for the cells that φ's jumps cut, and each point's doubt."""

    rule: CutRule
    masses: Floats
    values: Floats
    doubts: Floats

    @classmethod
    def of(
        cls,
        observable: Observable,
        levels: Levels,
        measure: Measure,
        pieces: int = 1,
        which: Any = slice(None),
    ) -> "_Cut":
        count = measure.space.degree + EXTRA_POINTS
        rule = CutRule.of(measure.space.cells, levels.frame, observable.jumps, count, pieces, which)
        if not len(rule.cut):
            return cls(rule, *np.empty((3, 0)))
        masses = (
            rule.volumes * np.exp(-np.fmin(levels(rule.points, strict=False), np.inf)) / measure.normalizer
        )
        values = observed(observable, levels, rule.points, masses)
        return cls(rule, masses, values, masses * np.fmin(rule.doubts, 1e100))


def _falls(integrands: Floats, measure: Measure, level: float) -> tuple[Floats, Floats]:
    """Their integrals at the boundary, and how fast they fall towards it. The quotient lies beyond it."""
    outer = np.tensordot(integrands, measure.outer_masses(level))
    inner = np.tensordot(integrands, measure.outer_masses(level - 4) * (measure.levels < level - 4))
    decay = np.log((inner + 1e-300) / (outer + 1e-300)) / 4
    return outer, np.clip(2 * decay, 0.1, 1)


def _summed(solved: Solved, weighted: Floats, which: Any = slice(None)) -> Floats:
    sums = ((weighted * field.values[which]).sum(axis=1) for field in solved.fields)
    return np.array([weighted.sum(axis=1), *sums])


class _Integrand:
    """φ less its mean, which spares the integrals against functions of mean zero any cancellation."""

    def __init__(self, approximation: Approximation, observable: Observable) -> None:
        self._approximation, self._observable = approximation, observable
        self._values: dict[int, Floats] = {}
        self._cuts: dict[int, _Cut] = {}
        self.centre = 0.0
        main = approximation.main
        values = self.on(main)
        self.centre = self._mean(main, lambda each: each)
        values -= self.centre
        self.spread = self._mean(main, abs)

    def by_cell(self, solved: Solved) -> Floats:
        parts = _summed(solved, solved.measure.masses * self.on(solved))
        if cut := self._cut(solved):
            parts[:, cut.rule.cut] = self._in_cut_cells(solved, cut)
        return parts

    def unresolved(self, solved: Solved, magnitudes: Floats) -> Floats | float:
        """What jumps that no rule could follow may add to each integral."""
        cut = self._cut(solved)
        return 0.0 if cut is None else magnitudes.max(axis=2)[:, cut.rule.owners] @ cut.doubts

    def _mean(self, solved: Solved, function: Callable[[Floats], Floats]) -> float:
        values = function(self.on(solved))
        if (cut := self._cut(solved)) is None:
            return solved.measure.mean(values)
        sums = (solved.measure.masses * values).sum(axis=1)
        return float(np.delete(sums, cut.rule.cut).sum() + cut.masses @ function(cut.values - self.centre))

    def _cut(self, solved: Solved) -> "_Cut | None":
        degree = solved.measure.space.degree
        if self._observable.jumps and degree not in self._cuts:
            self._cuts[degree] = _Cut.of(self._observable, self._approximation.levels, solved.measure)
        return self._cuts.get(degree)

    def _in_cut_cells(self, solved: Solved, cut: "_Cut") -> Floats:
        count = solved.measure.space.degree + EXTRA_POINTS
        return _summed(solved, cut.rule.moved(cut.masses * (cut.values - self.centre), count), cut.rule.cut)

    def uncentred(self, parts: Floats) -> Floats:
        totals = parts.sum(axis=1)
        totals[0] += self.centre
        return totals

    def on(self, solved: Solved) -> Floats:
        space = solved.measure.space
        if space.degree not in self._values:
            self._values[space.degree] = self._weighed(space.points, solved.measure.masses)
        return self._values[space.degree]

    def subdivided(self, solved: Solved, repeats: int, which: Floats) -> Floats:
        points, volumes, rho, values = self._approximation.sampled(solved, repeats, which)
        masses = volumes * rho
        parts = (values * (masses * self._weighed(points, masses))).sum(axis=2)
        if self._observable.jumps:
            cut = _Cut.of(self._observable, self._approximation.levels, solved.measure, repeats, which)
            parts[:, np.isin(which, cut.rule.cut)] = self._in_cut_cells(solved, cut)
        return parts

    def roughness(self, main: Solved, check: Solved) -> Floats:
        """φ's mean distance from a polynomial, in cells where a higher degree hardly helps: kinks."""
        measure, fine, distances = check.measure, check.measure.space.element, []
        for element in (main.measure.space.element, fine):
            nodes = measure.space.cells.mapped(element.nodes)
            nodal = self._observable(self._approximation.frame.to_user(nodes.reshape(-1, element.dimension)))
            nodal = np.nan_to_num(nodal - self.centre, posinf=0, neginf=0).reshape(nodes.shape[:2])
            misfit = self.on(check) - fine.at_rule(element.raising(fine)(nodal))
            distances.append(
                (measure.masses * abs(misfit)).sum(axis=1) / measure.masses.sum(axis=1).clip(1e-300)
            )
        if cut := self._cut(check):
            distances[1][cut.rule.cut] = 0.0
        return np.where(distances[1] > 0.25 * distances[0], distances[1], 0.0)

    def _weighed(self, local: Floats, masses: Floats) -> Floats:
        return observed(self._observable, self._approximation.levels, local, masses) - self.centre
