"""A loss f(u, z) in its own coordinates. The user sees gain·f at x = shift + rotation·(scales·u)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.gallery.terms import Jet, Text


@dataclass(frozen=True)
class Observable:
    name: str
    function: Callable
    growth: float = 0  # the power of u, or infinity for an exponential
    is_polynomial: bool = False

    def at(self, points):
        """At points (m, d). An exponential is capped, so that its square does not overflow."""
        with np.errstate(over="ignore"):
            return np.minimum(self.function(*(Jet(column[None]) for column in points.T)).terms[0], 1e150)


@dataclass(frozen=True, eq=False)
class Case:
    """`loss`, `beta`, `observables` and `features` belong to the case's own coordinates.

    A sum of losses along the axes has them as its `terms`, and their observables in turn as its own.
    """

    name: str
    order: int
    loss: Callable
    columns: dict
    counts: np.ndarray
    beta: float
    scales: np.ndarray
    shift: np.ndarray
    rotation: np.ndarray
    gain: float = 1.0
    batch_size: int | None = None
    replace: bool = True
    observables: tuple = ()
    features: tuple = ()
    is_linear: bool = False
    terms: tuple = ()

    @property
    def dimension(self):
        return len(self.scales)

    @property
    def parameters(self):
        return list("xyw"[: self.dimension])

    @property
    def lines(self):
        """The cases on a line that are each a chain of their own. A coupled loss has none."""
        return (self,) if self.dimension == 1 else self.terms

    @property
    def is_product(self):
        """Whether the lines are independent, which shared batches spoil."""
        return bool(self.lines) and sum(line.batch_size is not None for line in self.lines) <= 1

    @property
    def shares(self):
        return self.counts / self.counts.sum()

    @property
    def rate(self):
        """h/η along the first axis, where a step is u' = u − h U' + sqrt(2h) ξ with U = βf."""
        return self.gain / (self.beta * self.scales[0] ** 2)

    @property
    def arguments(self):
        """Keywords for `Problem`."""
        loss = self.loss(*self._own_coordinates(), {name: Text(name) for name in self.columns})
        return {
            "parameters": self.parameters,
            "loss": str(loss * self.gain),
            "data": {
                name: np.repeat(column, self.counts).astype(float) for name, column in self.columns.items()
            },
            "beta": self.beta / self.gain,
            "batch_size": self.batch_size,
            "replace": self.replace,
        }

    @property
    def formulas(self):
        return [str(each.function(*self._own_coordinates())) for each in self.observables]

    def observed(self, points):
        """Each observable at points (m, d)."""
        return np.reshape([each.at(points) for each in self.observables], (-1, len(points)))

    def to_user(self, points):
        return self.shift + (points * self.scales) @ self.rotation.T

    def _own_coordinates(self):
        moved = [Text(name) - float(shift) for name, shift in zip(self.parameters, self.shift, strict=True)]
        if not np.array_equal(self.rotation, np.eye(self.dimension)):
            products = [map(Text.__mul__, moved, axis) for axis in self.rotation.T.tolist()]
            moved = [sum(others, first) for first, *others in products]
        return [each / float(scale) for each, scale in zip(moved, self.scales, strict=True)]


def case_of(draw, order=2, **fields):
    """The case of a `Draw`: on a line and where it stands, unless `fields` say otherwise."""
    rows = len(next(iter(draw.columns.values())))
    defaults = {
        "name": draw.kind,
        "counts": np.ones(rows, int) if draw.counts is None else draw.counts,
        "scales": np.ones(1),
        "shift": np.zeros(1),
        "rotation": np.eye(1),
        "features": draw.features,
        "is_linear": draw.kind == "linear",
    }
    return Case(order=order, loss=draw.loss, columns=draw.columns, beta=draw.beta, **(defaults | fields))
