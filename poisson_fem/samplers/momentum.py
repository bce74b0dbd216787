"""SGHMC as BlackJAX and posteriors step it, on U = βF at temperature 1, with the friction γ:

    X' = X + ηp,        p' = (1 − ηγ) p − η ∇U_ζ(X) + sqrt(2γη) ξ.

Both lines read the old state. With `refresh` = L, one step of the chain is BlackJAX's: it draws p from
N(0, I), and makes L such updates on one batch. Without, it is one update, and p is carried on.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import numpy as np
from scipy.optimize import brentq

from poisson_fem.arrays import Floats
from poisson_fem.samplers.dynamics import EULER, Dynamics, Recursion

SGHMC = "sghmc"


@dataclass(frozen=True)
class Momentum(Dynamics):
    friction: float = 1.0
    refresh: int | None = None
    beta: float = 1.0
    has_momentum: ClassVar[bool] = True

    @classmethod
    def of(cls, friction: float, refresh: int | None, beta: float) -> "Momentum":
        """Its `stability_interval` is in terms of `euler_step`, and holds roughly."""
        return cls(SGHMC, EULER.tableau, 1, 1.0, True, friction, refresh, beta)

    @property
    def stages(self) -> int:
        return self.refresh or 1

    @property
    def has_gaussian_step(self) -> bool:
        return False

    @property
    def kernel_options(self) -> dict[str, Any]:
        return {"friction": self.friction, "refresh": self.refresh}

    def amplification(self, z: Floats) -> NoReturn:
        raise NotImplementedError("A step with momentum depends on η and the curvature apart.")

    def move(self, *_: Any) -> NoReturn:  # type: ignore[override]
        raise NotImplementedError("A step with momentum is no function of the position alone.")

    def euler_step(self, eta: float) -> float:
        if self.refresh is None:
            return self.beta * eta / self.friction
        return abs(float(self.recursion(eta, np.zeros(1), self.beta).gain[0, 0]))

    def longest_step(self, curvatures: Floats) -> float:
        """Past 2/γ the momenta alone grow, so no step counts that is longer."""
        ends = self.beta * np.array([curvatures.min(), curvatures.max()])
        if self.refresh is None:
            return min(self.friction / float(ends[1]), 2 / self.friction)

        def growth(eta: float) -> float:
            change = self.recursion(eta, ends[1:] / self.beta, self.beta).change[0, 0, 0]
            return float(max(change, -2 - change))

        # The phase of a trajectory moves by under a tenth from one step of this ladder to the next.
        eta, top = min(0.1 / (self.refresh * ends[1] ** 0.5), 1 / self.friction), 2 / self.friction
        while (longer := min(eta + min(0.1 * eta, 0.1 / (self.refresh * ends[1] ** 0.5)), top)) > eta:
            if growth(longer) >= 0:
                return brentq(growth, eta, longer, xtol=1e-300, rtol=1e-12)
            eta = longer
        return top

    def recursion(self, eta: float, curvatures: Floats, beta: float) -> Recursion:
        change = np.zeros((len(curvatures), 2, 2))
        change[:, 0, 1], change[:, 1, 1] = eta, -eta * self.friction
        change[:, 1, 0] = -eta * beta * curvatures
        source, gain = np.zeros_like(change), np.tile([0.0, -eta * beta], (len(change), 1))
        source[:, 1, 1] = 2 * self.friction * eta
        if self.refresh is None:
            return Recursion(change, source, gain)
        change, source, gain = _repeated(Recursion(change, source, gain), self.refresh)
        return Recursion(change[:, :1, :1], source[:, :1, :1] + change[:, :1, 1:] ** 2, gain[:, :1])

    def relaxation_steps(self, eta: float, curvatures: Floats) -> Floats:
        changes = np.linalg.eigvals(self.recursion(eta, curvatures, self.beta).change)
        # 1 − |1 + c|, without cancelling.
        return self._inverse((-(2 * changes.real + abs(changes) ** 2) / (1 + abs(1 + changes))).min(axis=1))

    def __str__(self) -> str:
        fresh = f", and new momenta after {self.refresh} updates" * bool(self.refresh)
        return f"SGHMC with friction {self.friction:.4g}{fresh}"


def _repeated(step: Recursion, count: int) -> Recursion:
    """So many steps with one δ, by doubling."""
    if count == 1:
        return step
    half = _repeated(step, count // 2)
    return _followed(_followed(half, half), step) if count % 2 else _followed(half, half)


def _followed(first: Recursion, then: Recursion) -> Recursion:
    matrix = np.eye(2) + then.change
    return Recursion(
        then.change + matrix @ first.change,
        then.source + matrix @ first.source @ matrix.mT,
        then.gain + (matrix @ first.gain[:, :, None])[:, :, 0],
    )
