"""What the landscape and the finite elements know of a loss: a potential, seen in a frame."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.samplers.metric import PLAIN, Metric


class Coordinates(Protocol):
    """The parameter space, as far as a search and its messages need it."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def labels(self) -> tuple[str, ...]:
        """Of the coordinates, such as log(tau) for a bounded parameter tau."""

    @property
    def dimension(self) -> int: ...

    def describe(self, point: Floats, digits: int = 4) -> str: ...

    def heading(self, vector: Floats) -> str: ...


class Potential(Protocol):
    """U = βF. Where it is undefined it is NaN, and where it overflows, infinite."""

    @property
    def coordinates(self) -> Coordinates: ...

    def __call__(self, points: Floats) -> Floats:
        """U at points of shape (m, d)."""

    def derivatives(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """U, ∇U and ∇²U, of shapes (m,), (m, d) and (m, d, d)."""


@dataclass(frozen=True, eq=False)
class Frame:
    """Local coordinates y, with x = origin + axes @ y.

    axes·axesᵀ is the `metric`'s preconditioner, so that chain is the plain one in y. Without one, `axes` is
    orthogonal. `widths` are the lengths over which U changes by about one along each axis. They size cells
    and patches, and are no part of the map.
    """

    origin: Floats
    axes: Floats
    widths: Floats
    metric: Metric = PLAIN

    @classmethod
    def identity(cls, dimension: int) -> "Frame":
        return cls(np.zeros(dimension), np.eye(dimension), np.ones(dimension))

    @classmethod
    def principal(cls, origin: Floats, root: Floats, metric: Metric = PLAIN) -> "Frame":
        """Of the covariance root·rootᵀ, which is never formed: that would square its condition number."""
        axes, widths, _ = np.linalg.svd(metric.to_chain(root.T).T)
        return cls(origin, metric.to_user(axes.T).T, widths, metric)

    def in_metric(self, metric: Metric) -> "Frame":
        """The principal axes there, of the Gaussian that has these widths."""
        if metric.key == self.metric.key:
            return self
        return self.principal(self.origin, self.axes * self.widths, metric)

    @cached_property
    def dual(self) -> Floats:
        """The transposed inverse of `axes`. A gradient in y, times its transpose, is the one in x."""
        return self.metric.dual(self.axes)

    def to_user(self, local: Floats) -> Floats:
        points = local @ self.axes.T
        if len(self.origin) > 3:
            return self.origin + points
        # NumPy is slow to broadcast along so short an axis.
        for axis, origin in enumerate(self.origin):
            points[..., axis] += origin
        return points

    def to_local(self, points: Floats) -> Floats:
        return (points - self.origin) @ self.dual
