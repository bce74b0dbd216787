"""What every family gives: a problem, a step, and their truths. Inside, U = βF and h = η/β."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

TOLERANCE = 0.05  # of `advise`, by default
ORDER = 2
LEVELS = {"2.5%": 0.025, "97.5%": 0.975}
MOST_CONDITION = 1e8


class Truth(NamedTuple):
    """`doubt` is four standard errors of a run, or the accuracy of a calculation."""

    value: float
    doubt: float


@dataclass
class Case:
    """`condition` is the Hessian's: at the mode, or averaged over ρ where the truth is a run.

    `biases()` gives, for labels such as "sd of w1", a Truth under ρ and a Truth of the bias.
    `advice()` gives the Truth of the advised step, and whether that is only a lower bound.
    `means()` gives, by formula, the Truths of the coefficients in η and then of the chain's mean.
    """

    arguments: dict
    eta: float
    condition: float
    biases: Callable
    advice: Callable | None = None
    means: Callable | None = None

    @property
    def rows(self):
        return len(next(iter(self.arguments["data"].values()))) if "data" in self.arguments else 1


def names(count, letter="w"):
    return [f"{letter}{j + 1}" for j in range(count)]


def dot(left, right):
    return "(" + " + ".join(f"{a}*{b}" for a, b in zip(left, right, strict=True)) + ")"


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def rounded(number):
    """To three digits, so that formulas are short and a last bit does not change a case."""
    return float(f"{number:.3g}")


def correlated(rng, rows, count, correlation):
    """Standard normal columns, with one correlation between all pairs or between neighbours."""
    lags = np.abs(np.subtract.outer(range(count), range(count)))
    root = np.linalg.cholesky(correlation ** (lags if rng.random() < 0.5 else np.sign(lags)))
    return rng.normal(size=(rows, count)) @ root.T


def memberships(rng, rows, groups):
    """Indicator columns of groups of unequal sizes, none empty."""
    rest = rng.choice(groups, rows - groups, p=rng.dirichlet(np.full(groups, 3.0)))
    return np.eye(groups)[rng.permutation(np.concatenate([np.arange(groups), rest]))]


def batching(rng, rows):
    size = round(log_uniform(rng, max(1, rows / 60), rows / 2))
    return {"batch_size": size, "replace": bool(rng.random() < 0.5)}


def noise_share(rows, batch_size=None, replace=True, **_):
    """A batch mean's variance over one row's."""
    if batch_size is None:
        return 0.0
    return (1 if replace else (rows - batch_size) / (rows - 1)) / batch_size


def wanted_bias(rng):
    return 0.4 if rng.random() < 0.1 else log_uniform(rng, 0.02, 0.15)


def first_step(worst_bias, level, start, cap):
    """The first h at which `worst_bias(h)` reaches the level, or else `cap`."""
    low = start
    while worst_bias(low) > level / 3:
        low /= 3
    while worst_bias(high := min(1.6 * low, cap)) < level:
        if high == cap:
            return cap
        low = high
    return brentq(lambda h: worst_bias(h) - level, low, high, xtol=1e-10 * low)


def lyapunov_step(curvatures, axes, noise, level, cap):
    """Where the linearized chain's worst sd is off by `level`. `noise` is the batch's covariance in the axes.

    (λ_a + λ_b − h λ_a λ_b) S_ab = 2 δ_ab + h noise_ab.
    """
    sums, products = np.add.outer(curvatures, curvatures), np.outer(curvatures, curvatures)

    def worst_bias(h):
        covariance = (2 * np.eye(len(axes)) + h * noise) / (sums - h * products)
        return np.sqrt(((axes @ covariance) * axes).sum(axis=1) / (axes**2 @ (1 / curvatures))).max() - 1

    return first_step(worst_bias, level, cap, cap)
