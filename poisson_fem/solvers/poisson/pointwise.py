"""The error of a solve on a bounded domain at every point, however small ρ is there.

It is measured against a scale that follows u down: the solution s of −L s = |f|, with the boundary values'
sizes, which bounds |u| and is an exit time itself. The scale never exceeds u's largest value, and it stops
falling near the boundary, where u falls to zero. In two and three dimensions it is dear to follow u down the
far side of a barrier, so that waits until a point there is asked for.

Where u is singular, as at a corner or where two values meet, no mesh of reasonable size meets tol at every
point. Tiny cells that hold a share tol of the domain may stay unresolved, until a point in one is asked for.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from poisson_fem.arrays import Flags, Floats
from poisson_fem.errors import LARGER, AccuracyError, setting
from poisson_fem.fem.adaptivity.estimate import SAFETY, CoarseAndFine, Verdict
from poisson_fem.fem.adaptivity.region import Region
from poisson_fem.fem.elements.measure import Levels, Measure
from poisson_fem.fem.elements.space import CHECK_DEGREES, Field, Space
from poisson_fem.fem.linear.boundary import BoundaryLaplacian
from poisson_fem.fem.mesh.parts import side_corners
from poisson_fem.problem.observable import Observable
from poisson_fem.solvers.mesh.approximation import Solved
from poisson_fem.solvers.mesh.domain import input_noise
from poisson_fem.solvers.mesh.integrals import as_source
from poisson_fem.solvers.poisson.boundary import Boundary, Parts, finite
from poisson_fem.solvers.poisson.reach import GENTLE_RISE, layer, spills_of

_RIM = 0.01  # the share of the domain where s is least. The scale falls no further than s there.
_FOLLOWED = 0.01  # of the largest value, down to which u is followed from the start
_CORNER_MARGIN = 1.5
_CANCELLED = 1e-12  # of a cell's largest value: well above its rounding errors
_EXPLAINED = 30.0  # the worst error may be so many times what any one cell makes
_TINY = 1 / 16  # of its cell in the user's mesh
_ROUNDINGS = 16.0  # in each value of ρ and of the right side: a margin
_WIDTHS_PER_NODE = 2.0  # of a bend in a boundary value that the nodes still show


class OneSolve(NamedTuple):
    laplacian: BoundaryLaplacian
    source: Floats
    values: Floats
    field: Field
    correction: Field

    @property
    def solved(self) -> Solved:
        return Solved(self.laplacian.measure, [self.field])


class Judged(NamedTuple):
    """By cell: the `ratios` of the error that were held to tol, its `own_ratios` to the scale that follows u,
    what the two solves leave `unshown` of the error itself, and the least of those `scales`.
    """

    main: Solved
    check: Solved
    ratios: Floats
    own_ratios: Floats
    unshown: Floats
    scales: Floats


class Scales(NamedTuple):
    """The `least` and `largest` sizes of u that count; and at each point `_reach`, the `own` scale, which
    follows u all the way down, and the one to which its error is `held` for now.
    """

    least: float
    largest: float
    reach: Floats
    own: Floats
    held: Floats


def solved_once(
    measure: Measure, parts: Parts, right_side: Observable, beta: float, levels: Levels
) -> OneSolve:
    space = measure.space
    held, values = parts.held(space, levels)
    source = -beta * values_of(right_side, levels, measure)
    laplacian = BoundaryLaplacian(measure, held)
    return OneSolve(laplacian, source, values, *laplacian.with_values(source, values))


def values_of(right_side: Observable, levels: Levels, measure: Measure) -> Floats:
    values = finite(right_side, levels, measure.space.points, "observable").reshape(measure.masses.shape)
    return as_source(right_side, levels, measure) if right_side.jumps else values


def error_factor(space: Space) -> float:
    """By which the two solves' difference bounds the first one's error.

    A corner where u ~ r^α spreads an error ~ degree^(−4α) all over the domain. At worst, at the tip of a slit
    with a value on one face, α = 1/4, and two more degrees take away only 2/(degree + 2) of it.
    """
    worst = (space.degree + CHECK_DEGREES) / CHECK_DEGREES
    return max(SAFETY, _CORNER_MARGIN * worst) if space.cells.dimension > 1 else SAFETY


def everywhere(field: Field) -> Floats:
    """At each cell's nodes, which reach its corners, and at its quadrature points."""
    return np.hstack([field.nodal(), field.values])


@dataclass(frozen=True, eq=False)
class Judge:
    """Holds u to `tol` in L¹(ρ), and at each point. No cell of a `watched` local point stays unresolved."""

    boundary: Boundary
    right_side: Observable
    beta: float
    region: Region
    tol: float
    watched: Floats

    def __call__(self, coarse: Measure, fine: Measure, _: float) -> Verdict[Judged]:
        parts, levels, top = self.boundary.on(fine.space.cells), self.region.levels, self.region.cut
        main, check = (solved_once(m, parts, self.right_side, self.beta, levels) for m in (coarse, fine))
        spills = spills_of(parts, fine.levels.min(axis=1))
        leaks = _leaks(spills, fine, top)
        is_wanted = leaks <= 10 * np.exp(-layer(self.tol))
        least, largest, reach, own_scale, scale = self._scales(check, is_wanted)

        difference = check.field.plus(main.field.raised(fine.space), -1)
        factor = error_factor(coarse.space)
        relative = factor * everywhere(difference) / scale
        noise = input_noise(levels, _ROUNDINGS) * (reach + abs(everywhere(check.field)))
        rounding = noise + SAFETY * abs(everywhere(check.correction))
        rounded = (rounding / scale).max(axis=1)
        self._require_conditioned(float((noise / scale)[is_wanted].max(initial=0.0)))
        unseen = _unseen_values(parts, coarse.space.degree, levels)
        hidden = unseen / scale.min(axis=1)
        ratios = abs(relative).max(axis=1) + hidden + rounded + leaks
        is_due = is_wanted & ~self._spared(parts, fine, np.where(is_wanted & (hidden < self.tol), ratios, 0))
        worst = float(ratios[is_due].max(initial=0.0))
        own_ratios = ((abs(relative) * scale + rounding + unseen[:, None]) / own_scale).max(axis=1) + leaks
        unshown = rounding.max(axis=1) + unseen + leaks * own_scale.max(axis=1)
        judged = Judged(main.solved, check.solved, ratios, own_ratios, unshown, own_scale.min(axis=1))

        # In units of the largest value, whose square may overflow.
        field, finer = (each.field.times(1 / largest) for each in (main, check))
        sources = [each.source / largest for each in (main, check)]
        size = max(fine.mean(abs(check.field.values)), least)
        in_mean = CoarseAndFine(coarse, check.laplacian, [field], [finer], sources).verdict(
            judged, ["ρ", "u"], np.array([least / largest]), np.inf, 0.0
        )
        mean_rounding = fine.mean(rounding[:, -fine.masses.shape[1] :]) / size
        floor = float(rounded[is_due].max(initial=0.0))
        felt = np.exp((top - layer(self.tol) - spills).clip(max=0))

        def blame(which: Sequence[int]) -> Floats:
            if worst <= self.tol:
                return in_mean.blame(sorted({min(k, 1) for k in which}))
            cell = int(np.where(is_due, ratios, 0).argmax())
            return self._blame_for(cell, worst, main, check, difference, scale, felt, hidden)

        return replace(
            in_mean,
            names=["ρ", "u", "u at its worst point"],
            discretization=np.append(in_mean.discretization * [1, factor / SAFETY], worst - floor),
            truncation=np.zeros(3),
            rounding=np.array([0.0, mean_rounding, floor]),
            blame=blame,
        )

    def _scales(self, check: OneSolve, is_wanted: Flags) -> Scales:
        largest_value = abs(check.values).max(initial=0.0)
        least = largest_value * np.exp(layer(self.tol) - self.region.cut) + 1e-280
        largest = max(abs(check.field.nodal()[is_wanted]).max(initial=0.0), largest_value, least)
        reach = _reach(check)
        own = _scale(check, reach, is_wanted, least, largest)
        # Where u falls to a part's value from far above, it is the difference of numbers of its cell's size.
        own = own.clip(min=own.max(axis=1, keepdims=True) * min(_CANCELLED / self.tol, 1))
        follows = self.boundary.cells.dimension == 1 or len(self.watched)
        return Scales(least, largest, reach, own, own if follows else np.maximum(own, _FOLLOWED * largest))

    def _blame_for(
        self,
        cell: int,
        worst: float,
        main: OneSolve,
        check: OneSolve,
        difference: Field,
        scale: Floats,
        felt: Floats,
        hidden: Floats,
    ) -> Floats:
        """Each cell's and axis's share in the `worst` error, which is in this `cell`."""
        # An error spreads smoothly from the cell that makes it, and only there is past the lower degree.
        lower = main.laplacian.measure.space
        factor, excess = error_factor(lower), _excess(difference, lower)
        made = felt * (factor * (abs(everywhere(excess)) / scale).max(axis=1) + hidden)
        summed, bent = (factor * each / scale[cell].max() for each in _shares(main, check, excess, cell))
        errors = np.maximum(made, summed)
        if errors.max() < worst / _EXPLAINED:
            return _rough_axes(excess, summed > bent) * (summed + bent)[:, None]
        least_blamed = min(max(self.tol / 4, worst / 100), errors.max() / 4)
        axes = _rough_axes(excess, np.maximum(hidden, summed) > least_blamed)
        return axes * (errors > least_blamed)[:, None]

    def _spared(self, parts: Parts, measure: Measure, ratios: Floats) -> Flags:
        """The worst of the tiny cells, up to a share tol of both the volume and ρ."""
        cells, spared = parts.cells, np.zeros(len(ratios), bool)
        is_tiny = cells.determinants < _TINY * self.boundary.cells.determinants[parts.parents]
        is_tiny[cells.locate(self.watched)[0]] = False
        shares = np.maximum(cells.determinants / cells.determinants.sum(), measure.masses.sum(axis=1))
        chosen = np.flatnonzero(is_tiny & (ratios > self.tol) & (cells.dimension > 1))
        chosen = chosen[np.argsort(-ratios[chosen])]
        spared[chosen[shares[chosen].cumsum() <= self.tol]] = True
        return spared

    def _require_conditioned(self, noise: float) -> None:
        if noise > self.tol and noise > 10 * input_noise(self.region.levels, _ROUNDINGS):
            raise AccuracyError(
                f"tol = {self.tol:g} cannot be met: the right side cancels in a well, and the time that it "
                f"takes to leave magnifies its rounding errors to {min(noise, 1):.0e} of u or more.",
                "tol",
                [
                    "lower beta",
                    "give values on a part of the mesh inside each well",
                    *[setting("raise {}", tol=LARGER)] * (noise < 1e-3),
                ],
            )


def _leaks(spills: Floats, measure: Measure, top: float) -> Floats:
    """By cell, a relative error. Steep cells are wrong by as much as u, and so is what spills through."""
    heights = np.maximum(spills + GENTLE_RISE, measure.levels.max(axis=1))
    return 10 * np.exp((heights - top).clip(max=0)) * (heights.max() > top)


def _reach(solve: OneSolve) -> Floats:
    """What a source of the same size and one sign would give: it magnifies the source's rounding errors."""
    is_still = solve.laplacian.floats and not np.ptp(solve.source)
    return abs(everywhere(solve.laplacian.drained(abs(solve.source) * (not is_still), 0.0)[0]))


def _scale(solve: OneSolve, reach: Floats, is_wanted: Flags, least: float, largest: float) -> Floats:
    laplacian = solve.laplacian
    if laplacian.floats:
        bound = reach + laplacian.measure.mean(abs(solve.field.values))
    elif laplacian.space.cells.dimension == 1:
        # Only on a line is it cheap to follow a committor all the way down.
        bound = reach + abs(everywhere(laplacian.drained(0 * solve.source, abs(solve.values))[0]))
    else:
        bound = reach + abs(solve.values).max()
    # In more dimensions the corners are there, so it stops where s would be a whole domain away.
    volumes = laplacian.space.volumes * is_wanted[:, None] + 1e-300
    rim = np.quantile(bound[:, -volumes.shape[1] :], _RIM, weights=volumes, method="inverted_cdf")
    return np.minimum(
        np.maximum(bound, max(rim if laplacian.space.cells.dimension == 1 else rim / _RIM, least)), largest
    )


def _unseen_values(parts: Parts, degree: int, levels: Levels) -> Floats:
    """By cell, the height of what a boundary value may do between the nodes of a side."""
    cells, frame = parts.cells, levels.frame
    unseen = np.zeros(len(cells))
    for sides, value in zip(parts.sides, parts.values, strict=True):
        if cells.dimension > 1 and value.bends:
            cell, side = np.nonzero(sides)
            reference = side_corners(cells)[side, : cells.dimension]
            corners = cells.origins[cell, None] + reference @ cells.jacobians[cell].transpose(0, 2, 1)
            edges = corners[:, 1:] - corners[:, :1]
            centres = frame.to_user(corners[:, 0] + edges.sum(axis=1) / 2)
            lengths = np.linalg.norm(edges / frame.widths, axis=2)
            sharp = value.bends(centres, edges @ frame.axes.T, lengths, _WIDTHS_PER_NODE * degree, 0)
            np.maximum.at(unseen, cell, sharp.heights * sharp.unseen)
    return unseen


def _shares(main: OneSolve, check: OneSolve, excess: Field, cell: int) -> tuple[Floats, Floats]:
    """Each cell's share in the error of u's mean over one `cell`: from its quadrature, and from its degree.

    They are weighted by that mean's Green's function z. So a well is blamed if its mass is wrong, although u
    is flat in it.
    """
    coarse, fine = main.laplacian.measure, check.laplacian.measure
    masses, cell_masses = coarse.masses * (coarse.normalizer / fine.normalizer), fine.masses.sum(axis=1)
    source = np.zeros(fine.masses.shape)
    source[cell] = 1 / cell_masses[cell]
    z = check.laplacian.drained(source, 0.0)[0]
    flux = fine.stiffness * abs(z.gradient())
    missed = abs((masses * main.source).sum(axis=1) - (fine.masses * check.source).sum(axis=1))
    misweighed = abs(masses.sum(axis=1) / cell_masses.clip(1e-300) - 1)
    energies, bent = ((flux * abs(each.gradient())).sum(axis=(0, 2)) for each in (check.field, excess))
    return missed * abs(z.offset) + misweighed * energies, bent


def _excess(field: Field, lower: Space) -> Field:
    """What its interpolant in the `lower` space misses."""
    nodal = field.variation @ field.space.element.values(lower.element.nodes).T
    return field.plus(Field(lower, field.offset, nodal).raised(field.space), -1)


def _rough_axes(difference: Field, is_all: Flags) -> Floats:
    """1 for the reference axes along which each cell must be halved."""
    cells = difference.space.cells
    slopes = abs(difference.space.element.slopes(difference.variation)).max(axis=2).T
    return 1.0 * ((slopes >= slopes.max(axis=1, keepdims=True) / 3) | is_all[:, None] | cells.are_simplices)
