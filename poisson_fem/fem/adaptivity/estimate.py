"""Errors in L¹(ρ), from the same solve at two degrees, and the cells to which they are due."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from poisson_fem.arrays import EPSILON, Floats
from poisson_fem.fem.elements.element import EXTRA_POINTS
from poisson_fem.fem.elements.measure import STEEP_RISE, Measure
from poisson_fem.fem.elements.space import Field, Space
from poisson_fem.fem.linear.laplacian import Laplacian

Answer = TypeVar("Answer")

# The difference of the two is the first one's error to within 30%, but on a coarse mesh only half of it.
SAFETY = 4.0  # 2 for that half, times a margin of 2


@dataclass(frozen=True)
class Verdict(Generic[Answer]):
    """Relative errors of each of the named quantities, by cause.

    `blame(which)` spreads the discretization errors of those quantities over the cells' reference axes,
    as an array (cells, d) in any units.
    """

    answer: Answer
    names: Sequence[str]
    discretization: Floats
    truncation: Floats
    rounding: Floats
    blame: Callable[[Sequence[int]], Floats]

    @property
    def errors(self) -> Floats:
        return self.discretization + self.truncation + self.rounding


def axis_shares(difference: Field, measure: Measure) -> Floats:
    """What is unresolved along an axis oscillates along it, so its slope there is the larger."""
    stiffness = measure.stiffness
    slopes = 1e-300 + measure.space.filled(
        lambda part: (difference.reference_gradient(part) ** 2 * stiffness[part]).sum(axis=2).T
    )
    return slopes / slopes.sum(axis=1, keepdims=True)


def rounded_rises(field: Field, weights: Floats) -> float:
    """On a line, what the points' rounding may add to the field's integral against `weights`, by cell.

    A point t is off by ε|t|/2, and so the slope there by that times the curvature. Across a narrow feature
    the slopes cancel and their errors do not, which shifts all that lies beyond. In more dimensions no mesh
    comes near this error.
    """
    space = field.space
    if space.cells.dimension > 1:
        return 0.0
    distances = abs(space.points).reshape(len(space.cells), -1)[:, 1:]
    slips = EPSILON / 2 * (distances * abs(np.diff(field.gradient()[0]))).sum(axis=1)
    return _shift_by(slips, space, weights)


def uncancelled_rises(difference: Field, coarse: Measure, weights: Floats) -> float:
    """On a line, what the errors in each cell's rise may add to a field's integral against `weights`.

    Each shifts all that lies beyond, so a few cells on a barrier decide a well's offset, and their sum can
    be the same at two degrees by chance. In more dimensions many cells side by side share that error.
    """
    space = difference.space
    if space.cells.dimension > 1:
        return 0.0
    rises = difference.gradient()[0] * space.volumes
    # So can one cell's. A slope that swings p times leaves a swing at an end, where they are p² to a cell.
    left_over = np.minimum(_misfit_of_reciprocal(coarse), 1 / space.degree**2)
    return _shift_by(abs(rises.sum(axis=1)) + left_over * abs(rises).sum(axis=1), space, weights)


def _misfit_of_reciprocal(measure: Measure) -> Floats:
    """The most of |1 − ρq| in each cell, where the polynomial q fits 1/ρ with the degree of a slope.

    A slope's error is orthogonal to ρq, so no more than this share of its size adds up to a rise.
    """
    space = measure.space
    powers = np.polynomial.legendre.legvander(2 * space.element.rule.points[:, 0] - 1, space.degree - 1)
    levels = np.nan_to_num(measure.levels)
    reciprocal = np.exp(np.minimum(levels - levels.min(axis=1, keepdims=True), STEEP_RISE))
    return abs(1 - reciprocal @ np.linalg.pinv(powers).T @ powers.T / reciprocal).max(axis=1)


def _shift_by(slips: Floats, space: Space, weights: Floats) -> float:
    """A step in each cell, times the weight on its lighter side."""
    order = np.argsort(space.cells.origins[:, 0])
    left, right = np.cumsum(np.append(0, weights[order])), np.cumsum(np.append(0, weights[order[::-1]]))
    return float(slips[order] @ np.minimum(abs(left[:-1]), abs(right[-2::-1])))


def _roughness_shares(values: Floats, measure: Measure) -> Floats:
    """By the axes of the quadrature rule, along which its points form a grid."""
    d = measure.space.cells.dimension
    grid = values.reshape(len(values), *(measure.space.degree + EXTRA_POINTS,) * d)
    parts = [abs(np.diff(grid, 4, axis=1 + axis)).reshape(len(grid), -1).sum(axis=1) for axis in range(d)]
    return np.transpose(parts / (np.sum(parts, axis=0) + 1e-300))


class CoarseAndFine:
    """The same functions from a coarse and a fine solve. Quantity 0 is ρ's quadrature; the fields follow."""

    def __init__(
        self,
        coarse: Measure,
        fine: Laplacian,
        fields: Sequence[Field],
        checks: Sequence[Field],
        sources: Sequence[Floats] = (),
    ) -> None:
        """`sources` are the right-hand side on the coarse and the fine measure, if it is not a flux."""
        self._coarse, self._sources = coarse, sources
        self._fine = fine
        self._checks = checks
        self._differences = [
            check.plus(field.raised(fine.space), -1) for field, check in zip(fields, checks, strict=True)
        ]
        self._mass_errors = abs(coarse.masses.sum(axis=1) - fine.measure.masses.sum(axis=1))

    def verdict(
        self, answer: Answer, names: Sequence[str], least_sizes: Floats, boundary_level: float, noise: float
    ) -> Verdict[Answer]:
        """Errors are relative to each field's norm or least size. `noise` is the relative rounding error."""
        measure = self._fine.measure
        outer = measure.outer_masses(boundary_level)
        absolute = [abs(check.values) for check in self._checks]
        sizes = np.maximum([1.0, *map(measure.mean, absolute)], [1.0, *least_sizes])
        # A step moves a centred field by at most twice the mass on its lighter side.
        moved = 2 * measure.masses.sum(axis=1)
        distances = (
            max(measure.distance(each), uncancelled_rises(each, self._coarse, moved))
            for each in self._differences
        )
        gaps = [self._mass_errors.sum(), *distances]
        # The quadrature's errors shift a field's mean, whether or not they cancel between the two solves.
        relative = self._mass_errors / measure.masses.sum(axis=1).clip(1e-300)
        shifts = [0.0, *(relative @ (measure.masses * each).sum(axis=1) for each in absolute)]
        tails = [outer.sum(), *(np.vdot(outer, each) for each in absolute)]
        discretization = (SAFETY * np.array(gaps) + shifts) / sizes
        slips = (rounded_rises(check, moved) for check in self._checks)
        rounding = noise + np.array([0.0, *slips]) / sizes

        def blame(which: Sequence[int]) -> Floats:
            quadrature = np.outer(self._mass_errors, np.ones(measure.space.cells.dimension))
            parts = [self._blame_field(k - 1) if k else quadrature for k in which]
            return np.sum(
                [discretization[k] * part / (part.sum() or 1) for k, part in zip(which, parts, strict=True)],
                axis=0,
            )

        return Verdict(answer, names, discretization, np.array(tails) / sizes, rounding, blame)

    def _blame_field(self, index: int) -> Floats:
        """∫ρ|e| = ∫ρ ∇z·∇e, where −Lz = sign e. So a barrier is blamed for offsetting a well."""
        difference, measure = self._differences[index], self._fine.measure
        dual = self._fine.solve(source=np.sign(difference.values))

        def local(part: slice) -> Floats:
            products = abs(dual.gradient_in(part) * difference.gradient_in(part)).sum(axis=0)
            return (measure.stiffness[part] * products).sum(axis=1, keepdims=True)

        blame = measure.space.filled(local) * axis_shares(difference, measure)
        if self._sources:
            # An error in a source's integral shifts the solution everywhere, and is due to its own cell.
            rough, exact = self._sources
            missed = abs((self._coarse.masses * rough).sum(axis=1) - (measure.masses * exact).sum(axis=1))
            blame += (missed * abs(dual.offset))[:, None] * _roughness_shares(exact, measure)
        return blame
