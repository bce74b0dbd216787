"""The Gibbs measure ρ ∝ exp(−U) at the quadrature points of a space."""

from dataclasses import dataclass
from functools import cached_property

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
        # Capped, because arithmetic on subnormal numbers is slow.
        rise = np.minimum(self.levels - np.where(np.isfinite(lowest), lowest, 0.0)[:, None], 60.0)
        volumes = space.volumes
        volumes *= np.exp(-self.cell_levels)[:, None]
        self.masses = np.exp(-rise) * volumes
        self.masses[rise == 60.0] = 0.0
        total = self.masses.sum()
        self.masses /= total
        self._steep = np.flatnonzero(rise.max(axis=1) > STEEP_RISE)
        self._floors = volumes[self._steep] * (FLOOR / total)
        self.normalizer = float(total * np.exp(-base))

    @cached_property
    def stiffness(self) -> Floats:
        stiffness = self.masses.copy()
        stiffness[self._steep] = np.maximum(stiffness[self._steep], self._floors)
        return stiffness

    def weighted(self, flux: Floats) -> Floats:
        """The flux times the stiffness weight, so that a gradient comes back exactly, floor or no floor.

        Under the floor it is clipped, since up a wall it can outgrow any polynomial.
        """
        weighted = self.stiffness * flux
        if len(self._steep):
            is_heavy = self.masses[self._steep] >= self._floors
            for part, whole in zip(weighted, flux, strict=True):
                steep = whole[self._steep]
                bound = _WILDEST * (abs(steep) * is_heavy).max(axis=1, keepdims=True)
                part[self._steep] = self.stiffness[self._steep] * steep.clip(-bound, bound, out=steep)
        return weighted

    def mean(self, values: Floats) -> float:
        return float(np.vdot(self.masses, values))

    def centred(self, field: Field) -> Field:
        return Field(field.space, field.offset - self.mean(field.values), field.variation)

    def outer_masses(self, boundary_level: float) -> Floats:
        """Masses that integrate a function to 3 to 20 times its integral beyond the boundary.

        They are the masses near the boundary's level, fading inwards faster than ρ grows.
        """
        return 4 * self.masses * np.exp(1.5 * np.clip(self.levels - boundary_level, -200.0, 0.0))
