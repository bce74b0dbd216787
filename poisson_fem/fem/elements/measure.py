"""The Gibbs measure ρ ∝ exp(−U) at the quadrature points of a space."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import LossError
from poisson_fem.fem.elements.space import Field, Space
from poisson_fem.landscape.potential import Coordinates, Frame, Potential
from poisson_fem.landscape.refusals import undefined

# A cell that lies higher is weighted as if it lay here, which keeps its matrix from underflow.
HIGHEST_LEVEL = 640.0
# In a cell over which U rises by more than STEEP_RISE, the stiffness weight is at least FLOOR times the
# cell's largest ρ. Without it the matrix would be singular, and polynomials would swing freely between the
# few points that have weight. Other cells have no floor, which would bias a barrier at every degree alike.
STEEP_RISE = 32.0
FLOOR = 1e-10
_WILDEST = 30.0


def describe(coordinates: Coordinates, frame: Frame, point: Floats) -> str:
    """A local point, as the user would write it."""
    return coordinates.describe(frame.to_user(point), digits=6)


@dataclass(frozen=True, eq=False)
class Levels:
    """U − U_min in a frame's local coordinates. From `blur_level` up, rounding noise may wall ρ in."""

    potential: Potential
    minimum: float
    frame: Frame
    blur_level: float = np.inf

    def __call__(self, points: Floats, *, strict: bool = True) -> Floats:
        """For points of any shape (..., d). Where U is undefined: a refusal, or NaN if not `strict`."""
        flat = points.reshape(-1, points.shape[-1])
        levels = self.potential(flat) - self.minimum
        if strict and not levels.min(initial=0.0) > -np.inf:
            raise self.undefined_at(flat[np.argmin(levels > -np.inf)])
        return levels.reshape(points.shape[:-1])

    def describe(self, point: Floats) -> str:
        return describe(self.potential.coordinates, self.frame, point)

    def undefined_at(self, point: Floats) -> LossError:
        return undefined(self.potential.coordinates, self.frame.to_user(point))


class Measure:
    """`masses` are the points' shares of ρ, and ρ = exp(−level)/`normalizer`."""

    def __init__(self, space: Space, levels: Floats) -> None:
        self.space = space
        self.levels = levels.reshape(len(space.cells), -1)
        lowest = self.levels.min(axis=1)
        base = lowest.min()
        self.cell_levels = np.minimum(lowest - base, HIGHEST_LEVEL)
        self.masses, self.is_steep = np.empty(self.levels.shape), np.empty(len(lowest), bool)
        lowest[~np.isfinite(lowest)] = 0.0
        self._scales = space.cells.determinants * np.exp(-self.cell_levels)

        def weigh(part: slice) -> float:
            # Capped, because arithmetic on subnormal numbers is slow.
            fall = np.maximum(lowest[part, None] - self.levels[part], -60.0)
            self.is_steep[part] = fall.min(axis=1) < -STEEP_RISE
            masses = np.multiply(np.exp(fall), self._volumes(part), out=self.masses[part])
            masses[fall == -60.0] = 0.0
            return masses.sum()

        total = np.sum(space.in_batches(weigh))
        space.in_batches(lambda part: np.divide(self.masses[part], total, out=self.masses[part]))
        self._floor, self.normalizer = FLOOR / total, float(total * np.exp(-base))

    def _volumes(self, which: Any) -> Floats:
        return self._scales[which, None] * self.space.element.rule.weights

    @cached_property
    def stiffness(self) -> Floats:
        floors = self._floor * self.is_steep[:, None]
        return self.space.filled(
            lambda part: np.maximum(self.masses[part], floors[part] * self._volumes(part))
        )

    def weighted(self, flux: Floats) -> Floats:
        """The flux times the stiffness weight, so that a gradient comes back exactly, floor or no floor.

        Under the floor it is clipped, since up a wall it can outgrow any polynomial.
        """
        stiffness = self.stiffness

        def weigh(part: slice) -> Floats:
            weighted, (steep,) = stiffness[part] * flux[:, part], self.is_steep[part].nonzero()
            if len(steep):
                own, weights = flux[:, part].take(steep, axis=1), stiffness[part][steep]
                sizes = abs(own)
                bound = _WILDEST * (sizes * (self.masses[part][steep] == weights)).max(axis=2, keepdims=True)
                if (sizes > bound).any():
                    weighted[:, steep] = weights * np.copysign(np.minimum(sizes, bound), own)
            return weighted

        return self.space.filled(weigh)

    def mean(self, values: Floats) -> float:
        return float(np.vdot(self.masses, values))

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        """Each cell's mass, and its integral of each basis function."""
        moments = self.space.filled(lambda part: self.space.element.tested(self.masses[part]))
        return moments.sum(axis=1), moments

    def mean_of(self, field: Field) -> float:
        return float(self._moments[0] @ field.offset + np.vdot(self._moments[1], field.variation))

    def distance(self, field: Field, centre: float = 0.0) -> float:
        """From that constant, in L¹(ρ)."""
        sums = self.space.in_batches(
            lambda part: np.vdot(self.masses[part], abs(field.values_in(part) - centre))
        )
        return float(sum(sums))

    def centred(self, field: Field) -> Field:
        return Field(field.space, field.offset - self.mean_of(field), field.variation)

    def outer_masses(self, boundary_level: float) -> Floats:
        """Masses that integrate a function to 3 to 20 times its integral beyond the boundary.

        They are the masses near the boundary's level, fading inwards faster than ρ grows.
        """
        masses, levels = self.masses, self.levels
        return self.space.filled(
            lambda part: 4 * masses[part] * np.exp(1.5 * np.clip(levels[part] - boundary_level, -200.0, 0.0))
        )
