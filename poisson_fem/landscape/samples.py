"""Points with U, ∇U and ∇²U there, in one array so that choosing among them is one operation."""

from dataclasses import dataclass

import numpy as np

from poisson_fem.arrays import EPSILON, Flags, Floats, Integers
from poisson_fem.landscape.potential import Frame, Potential


@dataclass(frozen=True, eq=False)
class Samples:
    """Each row of `table` is (U, x, ∇U, ∇²U). Where any is not finite, U is +∞ and its derivatives 0."""

    table: Floats
    dimension: int

    @classmethod
    def of(cls, potential: Potential, points: Floats) -> "Samples":
        count, dimension = points.shape
        if count == 0:
            return cls(np.empty((0, (dimension + 1) ** 2)), dimension)
        values, gradients, hessians = potential.derivatives(np.ascontiguousarray(points))
        table = np.concatenate([values[:, None], points, gradients, hessians.reshape(count, -1)], axis=1)
        # The bound leaves room to change coordinates without overflow.
        unusable = ~(np.abs(table).max(axis=1) < 1e200)
        table[unusable, 0] = np.inf
        table[unusable, 1 + dimension :] = 0.0
        return cls(table, dimension)

    @property
    def values(self) -> Floats:
        return self.table[:, 0]

    @property
    def points(self) -> Floats:
        return self.table[:, 1 : 1 + self.dimension]

    @property
    def gradients(self) -> Floats:
        return self.table[:, 1 + self.dimension : 1 + 2 * self.dimension]

    @property
    def hessians(self) -> Floats:
        return self.table[:, 1 + 2 * self.dimension :].reshape(-1, self.dimension, self.dimension)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: Integers | Flags | slice | list[int]) -> "Samples":
        return Samples(self.table[rows], self.dimension)

    def __setitem__(self, rows: Integers | Flags | slice, other: "Samples") -> None:
        self.table[rows] = other.table

    def __add__(self, other: "Samples") -> "Samples":
        return Samples(np.concatenate([self.table, other.table]), self.dimension)

    def copy(self) -> "Samples":
        return Samples(self.table.copy(), self.dimension)

    def lowest(self, count: int) -> "Samples":
        return self[np.argsort(self.values, kind="stable")[:count]]

    def principal(self, basis: Floats) -> tuple[Floats, Floats, Floats]:
        """Curvatures (m, r) ascending, slopes (m, r) and directions (m, d, r) in the span of `basis`.

        `basis` has shape (d, r) or (m, d, r), and its columns are the units of length.
        """
        curvatures, rotation = np.linalg.eigh(basis.swapaxes(-1, -2) @ self.hessians @ basis)
        directions = basis @ rotation
        return curvatures, np.einsum("md,mdr->mr", self.gradients, directions), directions


def stiffness(curvatures: Floats) -> Floats:
    """|λ|, kept above the rounding error of the largest, so that one may divide by it."""
    sizes = np.abs(curvatures)
    return np.maximum(sizes, 4 * EPSILON * sizes.max(axis=1, keepdims=True) + 1e-300)


def units(frame: Frame) -> Floats:
    """The frame's axes as columns, each one width long."""
    return frame.axes * frame.widths


def whiten(frame: Frame, points: Floats) -> Floats:
    """Local coordinates, counted in widths."""
    return frame.to_local(points) / frame.widths


def distances(frame: Frame, first: Floats, second: Floats) -> Floats:
    """From each point of `first` to each of `second`, in widths."""
    pairs = zip(whiten(frame, first).T, whiten(frame, second).T, strict=True)
    return np.sqrt(sum(np.subtract.outer(one, other) ** 2 for one, other in pairs))
