"""A seeded gallery of random problems. Each block of 24 holds every family with every way of batching.

A case is a loss f(u, z) in its own coordinates. The user sees gain·f at x = shift + rotation·(scales·u).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.gallery.families import FAMILIES, between, spread
from tests.gallery.terms import Text, cos

BATCHINGS = ("full", "replace", "distinct")
BLOCK = len(FAMILIES) * len(BATCHINGS)
SIZE = 10 * BLOCK

FUNCTIONS = {
    1: (lambda u: u, lambda u: u**2, lambda u: cos(u * 1.5 + 0.5)),
    2: (lambda u, v: u, lambda u, v: v**2 + u * v, lambda u, v: cos(u - v * 0.5 + 0.5)),
}


@dataclass(frozen=True)
class Case:
    """`loss`, `beta` and `functions` belong to the case's own coordinates."""

    name: str
    order: int
    loss: Callable
    columns: dict
    beta: float
    scales: np.ndarray
    shift: np.ndarray
    rotation: np.ndarray
    gain: float = 1.0
    batch_size: int | None = None
    replace: bool = True
    functions: tuple = ()

    @property
    def dimension(self):
        return len(self.scales)

    @property
    def arguments(self):
        """Keywords for `Problem`."""
        loss = self.loss(*self._own_coordinates(), {name: Text(name) for name in self.columns})
        return {
            "parameters": list("xy"[: self.dimension]),
            "loss": str(loss * self.gain),
            "data": {name: [float(value) for value in column] for name, column in self.columns.items()},
            "beta": self.beta / self.gain,
            "batch_size": self.batch_size,
            "replace": self.replace,
        }

    @property
    def observables(self):
        return [str(function(*self._own_coordinates())) for function in self.functions]

    def to_user(self, points):
        return self.shift + (points * self.scales) @ self.rotation.T

    def _own_coordinates(self):
        moved = [Text(name) - float(shift) for name, shift in zip("xy", self.shift, strict=False)]
        if self.dimension == 2:
            moved = [moved[0] * float(first) + moved[1] * float(second) for first, second in self.rotation.T]
        return [each / float(scale) for each, scale in zip(moved, self.scales, strict=True)]


def case(index):
    block, place = divmod(index, BLOCK)
    family, batching = divmod(
        int(np.random.default_rng([0, block]).permutation(BLOCK)[place]), len(BATCHINGS)
    )
    name, dimension, draw = FAMILIES[family]
    rng = np.random.default_rng([1, index])
    kind, loss, columns, beta = draw(rng, int(rng.integers(4, 11)))

    # A quarter stay where they are. The rest move by up to a thousand times their size.
    moved = rng.random() < 0.75
    scale = 10 ** between(rng, -3, 3) if moved else 1.0
    aspect = spread(rng, 1, 20 if name == "regression" else 4) if moved else 1.0
    shift = np.round(rng.standard_normal(dimension) * 10 ** between(rng, 0, 3), 2) * scale * moved
    angle = between(rng, 0, 3.14) * moved * (dimension == 2)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return Case(
        name=f"{index:03d}-{name}-{kind}-{dimension}d-{BATCHINGS[batching]}",
        order=int(rng.integers(2, 5) if dimension == 1 else rng.integers(1, 4)),
        loss=loss,
        columns=columns,
        beta=beta,
        scales=scale * rng.permutation([1.0, aspect][:dimension]),
        shift=shift,
        rotation=rotation[:dimension, :dimension],
        gain=10 ** between(rng, -3, 3) if moved else 1.0,
        batch_size=int(rng.integers(batching, 4)) if batching else None,
        replace=batching != 2,
        functions=FUNCTIONS[dimension],
    )
