"""The Gibbs measure ρ ∝ exp(−U) at the quadrature points of a space."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import LossError
from poisson_fem.fem.space import Field, Space
from poisson_fem.landscape.potential import Frame, Potential

# A cell that lies higher is weighted as if it lay here, which keeps its matrix from underflow.
HIGHEST_LEVEL = 640.0
# The stiffness weight is at least this share of the cell's largest ρ, or the matrix would be singular.
# Adding it to ρ instead would bias every barrier by the same amount at all degrees, unseen.
FLOOR = 1e-14


@dataclass(frozen=True, eq=False)
class Levels:
    """U − U_min in a frame's local coordinates."""

    potential: Potential
    minimum: float
    frame: Frame

    def __call__(self, points: Floats, *, strict: bool = True) -> Floats:
        """For points of any shape (..., d). Where U is undefined: a refusal, or NaN if not `strict`."""
        flat = points.reshape(-1, points.shape[-1])
        levels = self.potential(flat) - self.minimum
        if strict and not levels.min(initial=0.0) > -np.inf:
            raise self.undefined_at(flat[np.argmin(levels > -np.inf)])
        return levels.reshape(points.shape[:-1])

    def describe(self, point: Floats) -> str:
        coordinates = zip(self.potential.names, self.frame.to_user(point), strict=True)
        return ", ".join(f"{name} = {value:.6g}" for name, value in coordinates)

    def undefined_at(self, point: Floats) -> LossError:
        return LossError(
            f"The loss or one of its derivatives is undefined at {self.describe(point)}, inside the domain. "
            "Reparametrize so that it is smooth for all real values: for a positive σ, use log_sigma as the "
            "parameter, write exp(log_sigma) for σ, and add the Jacobian log_sigma to the log prior.",
            field="loss",
        )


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
        self._floors = volumes * (FLOOR / total)
        self.normalizer = float(total * np.exp(-base))

    @cached_property
    def stiffness(self) -> Floats:
        return np.maximum(self.masses, self._floors)

    def mean(self, values: Floats) -> float:
        return float(np.vdot(self.masses, values))

    def centred(self, field: Field) -> Field:
        return Field(field.space, field.offset - self.mean(field.values), field.variation)

    def outer_masses(self, boundary_level: float) -> Floats:
        """Masses that integrate a function to about ten times its integral beyond the boundary.

        They are the masses near the boundary's level, fading inwards faster than ρ grows.
        """
        return 3 * self.masses * np.exp(1.5 * np.clip(self.levels - boundary_level, -200.0, 0.0))
