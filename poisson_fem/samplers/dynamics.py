"""How a step moves the chain, given a gradient: a Runge–Kutta discretization of the Langevin diffusion.

On a quadratic loss with curvature a, and with z = −ηa, one step is y' = R(z) y + S(z) W.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from poisson_fem.arrays import Floats, VectorField
from sgld_kernels.schemes import SCHEMES, Row, Scheme


class Recursion(NamedTuple):
    """One step on each axis of a quadratic loss, for a state s of k numbers that begins with the position.

    s' = s + `change`·s + w + `gain`·δ, where w has the covariance `source`, and δ is the batch gradient's
    deviation. The shapes are (d, k, k), (d, k, k) and (d, k).
    """

    change: Floats
    source: Floats
    gain: Floats


@dataclass(frozen=True)
class Dynamics:
    name: str
    tableau: Scheme
    order: int
    """With the full gradient, the stationary law's bias is O(η^order)."""
    stability_interval: float
    """The first u > 0 with |R(−u)| = 1."""
    accepts_noise: bool = False
    """Whether the gradient may be random."""
    has_momentum: ClassVar[bool] = False

    @property
    def kernel_options(self) -> dict[str, Any]:
        return {"scheme": self.name}

    def euler_step(self, eta: float) -> float:
        """The step with which Euler's scheme moves as fast along a soft axis."""
        return eta

    def step_like(self, euler_step: float) -> float:
        """The inverse of that, within a small factor."""
        return euler_step

    @property
    def is_consistent(self) -> bool:
        """Whether the bias vanishes with the step."""
        return True

    @property
    def softest_swinging(self) -> float:
        """The curvature from which an axis oscillates over many steps."""
        return math.inf

    def longest_step(self, curvatures: Floats) -> float:
        """The first at which a chain diverges that has these positive curvatures."""
        return self.stability_interval / float(curvatures.max())

    def recursion(self, eta: float, curvatures: Floats, beta: float) -> Recursion:
        change, gain = self.amplification(-eta * curvatures)
        source = gain**2 * 2 * eta / beta
        return Recursion(change[:, None, None], source[:, None, None], np.full((len(gain), 1), -eta))

    def __str__(self) -> str:
        return f"{self.name} steps"

    @property
    def stages(self) -> int:
        return len(self.tableau.weights)

    @property
    def is_implicit(self) -> bool:
        return self.tableau.is_implicit

    @property
    def has_gaussian_step(self) -> bool:
        """Whether the move is −η∇F(X) + W, so that its moments are polynomials in η and the gradient."""
        return self.stages == 1 and not self.is_implicit

    def amplification(self, z: Floats) -> tuple[Floats, Floats]:
        """R(z) − 1 and S(z)."""
        stages, weights = np.array(self.tableau.stages, float), np.array(self.tableau.weights, float)
        response = z[:, None] * (weights @ np.linalg.inv(np.eye(self.stages) - z[:, None, None] * stages))
        return response.sum(axis=1), 1 + response @ np.array(self.tableau.noise, float)

    def relaxation_steps(self, eta: float, curvatures: Floats) -> Floats:
        """1/(1 − |R(z)|), without cancelling, or 0 where a step does not contract."""
        change = self.amplification(-eta * curvatures)[0]
        return self._inverse(np.where(change > -1, -change, 2 + change))

    @staticmethod
    def _inverse(shrinkage: Floats) -> Floats:
        return np.where(shrinkage > 0, 1 / np.maximum(shrinkage, 1e-300), 0)

    def move(
        self,
        eta: float,
        points: Floats,
        noise: Floats | float,
        gradient: VectorField,
        solve: Callable[[Floats, float], Floats] | None = None,
    ) -> Floats:
        """X' − X for the increments W in `noise`. A stage without W has the shape of `points` alone.

        An implicit stage needs `solve(target, h)`, which gives the y with y + h∇F(X + y) = target.
        """
        slopes: list[Floats] = []

        def displacement(row: Row, increment: Floats | float) -> Floats:
            pulls = (float(a) * slope for a, slope in zip(row, slopes, strict=False))
            return increment - eta * sum(pulls, np.zeros(1))

        for stage, (row, share) in enumerate(zip(self.tableau.stages, self.tableau.noise, strict=True)):
            offset = displacement(row, float(share) * noise if share else 0.0)
            if row[stage]:
                assert solve is not None
                offset = solve(offset, eta * float(row[stage]))
            slopes.append(gradient(points + offset))
        return displacement(self.tableau.weights, noise)


EULER = Dynamics("euler", SCHEMES["euler"], order=1, stability_interval=2.0, accepts_noise=True)
IMPLICIT_EULER = Dynamics("implicit-euler", SCHEMES["implicit-euler"], order=1, stability_interval=math.inf)
HEUN = Dynamics("heun", SCHEMES["heun"], order=2, stability_interval=2.0)
DYNAMICS = {each.name: each for each in (EULER, IMPLICIT_EULER, HEUN)}
