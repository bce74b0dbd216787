"""SGHMC as BlackJAX and posteriors step it, on U = βF at temperature 1, with the friction γ:

    X' = X + ηp,        p' = (1 − ηγ) p − η ∇U_ζ(X) + sqrt(2γη) ξ.

Both lines read the old state. With `refresh` = L, one step of the chain is BlackJAX's: it draws p from
N(0, I), and makes L such updates on one batch. Without, it is one update, and p is carried on.

The last of the L forces never reaches the position. So as η falls, the law tends to ρ^(1 − 1/L).
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.samplers.dynamics import EULER, Dynamics, Recursion

SGHMC = "sghmc"
_RUNGS = 4000  # of a ladder of steps, whose ratio is below the relative width 1/sqrt(L) of a resonance


@dataclass(frozen=True)
class Momentum(Dynamics):
    friction: float = 1.0
    refresh: int | None = None
    beta: float = 1.0
    has_momentum: ClassVar[bool] = True

    @classmethod
    def of(cls, friction: float, refresh: int | None, beta: float) -> "Momentum":
        return cls(SGHMC, EULER.tableau, 1, math.nan, True, friction, refresh, beta)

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

    def move(self, *_: Any) -> NoReturn:
        raise NotImplementedError("A step with momentum is no function of the position alone.")

    def euler_step(self, eta: float) -> float:
        if self.refresh is None:
            return self.beta * eta / self.friction
        return abs(float(self.recursion(eta, np.zeros(1), self.beta).gain[0, 0]))

    def step_like(self, euler_step: float) -> float:
        damped = euler_step * self.friction / (self.beta * self.stages)
        if self.refresh is None:
            return damped
        return max(damped, math.sqrt(2 * euler_step / (self.beta * self.refresh * (self.refresh - 1))))

    @property
    def is_consistent(self) -> bool:
        return self.refresh is None

    @property
    def softest_swinging(self) -> float:
        return math.inf if self.refresh else self.friction**2 / (4 * self.beta)

    def longest_step(self, curvatures: Floats) -> float:
        """Stiff axes swing wider and wider from γ/λ on, and on soft ones the friction overshoots near 2/γ."""
        ends, friction = np.array([curvatures.min(), curvatures.max()]), self.friction
        slack = friction**2 - 4 * self.beta * ends[0]
        eta = min(friction / (self.beta * ends[1]), 4 / (friction + slack**0.5) if slack > 0 else math.inf)
        if self.refresh is None:
            return float(eta)

        def growth(etas: Floats) -> Floats:
            change = self.recursion(np.repeat(etas, 2), np.tile(ends, len(etas)), self.beta).change
            return np.nan_to_num(np.maximum(change, -2 - change), nan=1.0).reshape(-1, 2).max(axis=1)

        from scipy.optimize import brentq  # which making a problem should not wait for

        # Fresh momenta keep the chain stable until a trajectory swings through half a period.
        eta = max(eta, 1 / (self.refresh * max(friction, (self.beta * ends[1]) ** 0.5))) / 4
        ladder = eta * (1 + 0.3 / (30 + self.refresh**0.5)) ** np.arange(_RUNGS)
        with np.errstate(all="ignore"):
            rung = max(int((growth(ladder) >= 0).argmax()), 1)
            return brentq(lambda eta: growth(np.array([eta]))[0], *ladder[rung - 1 : rung + 1], xtol=1e-300)

    @np.errstate(all="ignore")
    def recursion(self, eta: Any, curvatures: Floats, beta: float) -> Recursion:
        (change, source), gain = np.zeros((2, len(curvatures), 2, 2)), np.zeros((len(curvatures), 2))
        change[:, 0, 1], change[:, 1, 1] = eta, -eta * self.friction
        change[:, 1, 0], gain[:, 1] = -eta * beta * curvatures, -eta * beta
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
