"""Estimators of ∇F: the mean gradient of a batch of b rows out of n.

An estimator gives the law of a batch from that of one row, in each form that a solver needs. Those forms are
asked only of one that `is_noisy`. Their libraries load on first use, since making a problem needs none.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from poisson_fem import samplers
from poisson_fem.arrays import Floats, Integers


class SeriesArithmetic(Protocol):
    """Power series in t, cut at `degree`, as arrays (terms, points)."""

    degree: int
    degrees: Integers

    def times(self, left: Floats, right: Floats) -> Floats: ...


@dataclass(frozen=True)
class GradientEstimator(ABC):
    rows: int
    size: int
    """The rows whose gradients one estimate takes, which is its cost."""
    rows_differ: bool = True
    """Whether the rows' gradients do."""
    replace: ClassVar[bool]
    is_independent: ClassVar[bool] = True
    """Whether each step draws its batch afresh."""

    @property
    def is_noisy(self) -> bool:
        return self.rows_differ and not self.exhausts(self.rows)

    @property
    def has_memory(self) -> bool:
        """Whether a step's noise depends on that of those before it."""
        return self.is_noisy and not self.is_independent

    @property
    def epoch(self) -> int:
        """The steps after which the batches begin anew."""
        return 1

    @property
    def mean_size(self) -> float:
        return self.size

    @property
    def epoch_covariance(self) -> float:
        """That of two estimates in one epoch, over the variance of one row."""
        return 0.0

    @abstractmethod
    def exhausts(self, rows: int) -> bool:
        """Whether a batch would hold each row of a table of this length once."""

    @property
    @abstractmethod
    def variance_factor(self) -> float:
        """The estimate's variance over that of one row. It is 0 without noise."""

    @property
    @abstractmethod
    def cumulant_ratio(self) -> float:
        """The third cumulant's factor over the variance's, in a long table."""

    @property
    def kernel_options(self) -> dict[str, Any]:
        return {"batch_size": self.size, "replace": self.replace}

    def cumulant_weights(self, highest: int) -> Floats:
        """The c_λ of `cumulants`, for each of its `partitions(highest)`."""
        return samplers.cumulants.batch_weights(highest, self.rows, self.size, replace=self.replace)

    @abstractmethod
    def characteristic(self, moves: Floats, wavenumbers: list[Floats]) -> Floats:
        """E exp(−ik·sum of a batch's moves) − 1, for moves (points, rows, d) that sum to zero."""

    def recursion_length(self) -> int:
        """How many steps of Newton's identities `characteristic` takes."""
        return 0

    def batches(self, copies: Integers, most: int) -> tuple[Floats, Floats] | None:
        """Each different batch, as its shares of rows with so many `copies`, and its chance, if few."""
        return samplers.batches.listed(copies, self.size, most, replace=self.replace)

    @abstractmethod
    def least_sum(self, values: Floats) -> Floats:
        """Over all batches, of values (points, rows)."""

    def moments(self, series: SeriesArithmetic, of_row: Floats) -> Floats:
        """E exp(t·mean of a batch), from E exp(t·row).

        With u_i = exp(t·row_i/b) − 1, it is Σ_j C(b, j) times the mean product of j of the batch's u_i.
        """
        single = of_row / float(self.size) ** series.degrees[:, None]
        means = [np.zeros_like(single)]
        means[0][0], single[0] = 1, 0
        for j, coefficients in enumerate(self._newton(min(self.size, series.degree)), 1):
            means.append(np.zeros_like(single))
            for m, coefficient in enumerate(coefficients[:j], 1):
                # The mean of u^m has Stirling's factors on the terms of the mean of u.
                terms = [(-1) ** (m - i) * math.comb(m, i) * float(i) ** series.degrees for i in range(m + 1)]
                means[j] += coefficient * series.times(np.sum(terms, axis=0)[:, None] * single, means[j - m])
        return np.tensordot([float(math.comb(self.size, j)) for j in range(len(means))], means, 1)

    @abstractmethod
    def _newton(self, count: int) -> Floats:
        """c with ē_j = Σ_m c[j − 1, m − 1] mean(u^m) ē_{j−m}, where ē_j is the mean product of j draws."""

    def __str__(self) -> str:
        return f"batches of {self.size}, {'with' if self.replace else 'without'} replacement"


class WithReplacement(GradientEstimator):
    replace = True

    def exhausts(self, rows: int) -> bool:
        return False

    @property
    def variance_factor(self) -> float:
        return 1 / self.size if self.is_noisy else 0.0

    @property
    def cumulant_ratio(self) -> float:
        return 1 / self.size

    def characteristic(self, moves: Floats, wavenumbers: list[Floats]) -> Floats:
        return samplers.characteristic.with_replacement(moves, self.size, wavenumbers)

    def least_sum(self, values: Floats) -> Floats:
        return self.size * values.min(axis=1)

    def _newton(self, count: int) -> Floats:
        return np.ones((count, 1))


class WithoutReplacement(GradientEstimator):
    """A batch of nearly all the rows is noisy through the few that it leaves out."""

    replace = False

    def exhausts(self, rows: int) -> bool:
        return self.size >= rows

    @property
    def variance_factor(self) -> float:
        return (self.rows - self.size) / (self.rows - 1) / self.size if self.is_noisy else 0.0

    @property
    def cumulant_ratio(self) -> float:
        return (1 - 2 * self.size / self.rows) / self.size

    def characteristic(self, moves: Floats, wavenumbers: list[Floats]) -> Floats:
        return samplers.characteristic.without_replacement(moves, self.size, wavenumbers)

    def recursion_length(self) -> int:
        return min(self.size, self.rows - self.size) if self.is_noisy else 0

    def least_sum(self, values: Floats) -> Floats:
        return np.sort(values, axis=1)[:, : self.size].sum(axis=1)

    def _newton(self, count: int) -> Floats:
        return samplers.characteristic.newton_coefficients(self.rows, count, negligible=0.0)


@dataclass(frozen=True)
class Reshuffled(WithoutReplacement):
    """Each epoch takes the rows in a new order. Its short last batch has its own mean, or is dropped.

    The law of one batch, which it inherits, says little of such a chain.
    """

    drop_last: bool = False
    is_independent: ClassVar[bool] = False

    @property
    def last_size(self) -> int:
        """Of the short batch, or 0 if none is used."""
        return 0 if self.drop_last else self.rows % self.size

    @property
    def epoch(self) -> int:
        return self.rows // self.size + bool(self.last_size)

    @property
    def mean_size(self) -> float:
        return self.size if self.drop_last else self.rows / self.epoch

    @property
    def epoch_covariance(self) -> float:
        return -1 / (self.rows - 1) if self.is_noisy else 0.0

    @property
    def variance_factor(self) -> float:
        """Averaged over the places in an epoch."""
        inverses = self.rows // self.size / self.size + (self.last_size and 1 / self.last_size)
        return (1 - self.rows * inverses / self.epoch) * self.epoch_covariance

    @property
    def kernel_options(self) -> dict[str, Any]:
        return super().kernel_options | {"reshuffle": True, "drop_last": self.drop_last}

    def __str__(self) -> str:
        text, rest = f"reshuffled batches of {self.size}", self.rows % self.size
        last = f" ({'dropping' if self.drop_last else 'with'} a last one of {rest})"
        return text + last * bool(rest)


class FullGradient(WithoutReplacement):
    """The batch of all the rows, however many they are."""

    def __init__(self, rows: int) -> None:
        super().__init__(rows, rows)

    def exhausts(self, rows: int) -> bool:
        return True

    def __str__(self) -> str:
        return "full gradient"
