"""A constant preconditioner P = B Bᵀ. The chain is the plain one in the coordinates w of x = Bw."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from poisson_fem.arrays import Floats


@dataclass(frozen=True, eq=False)
class Metric:
    """`root` is B, and None stands for the identity. Vectors lie along the last axis."""

    root: Floats | None = None

    @cached_property
    def key(self) -> bytes:
        """Equal for equal metrics."""
        return b"" if self.root is None else self.root.tobytes()

    @cached_property
    def volume(self) -> float:
        """In x, of a unit of volume in w."""
        return 1.0 if self.root is None else float(np.diag(self.root).prod())

    def to_user(self, vectors: Floats) -> Floats:
        """Bw."""
        return vectors if self.root is None else vectors @ self.root.T

    def to_chain(self, vectors: Floats) -> Floats:
        """B⁻¹x."""
        return vectors if self.root is None else vectors @ self._inverse.T

    def slopes(self, gradients: Floats) -> Floats:
        """The gradients in w: Bᵀg."""
        return gradients if self.root is None else gradients @ self.root

    def drifts(self, gradients: Floats) -> Floats:
        """Pg, of which a step subtracts η times from x."""
        return self.to_user(self.slopes(gradients))

    def hessians(self, hessians: Floats) -> Floats:
        """The Hessians (..., d, d) in w: BᵀHB."""
        return hessians if self.root is None else self.root.T @ hessians @ self.root

    def principal(self, hessian: Floats) -> tuple[Floats, Floats]:
        """The curvatures of a Hessian in w, ascending, and its unit axes as columns in x."""
        curvatures, axes = np.linalg.eigh(hessian)
        return curvatures, self.to_user(axes.T).T

    def dual(self, axes: Floats) -> Floats:
        """The transposed inverse of columns that are orthonormal in w."""
        return axes if self.root is None else self._inverse.T @ (self._inverse @ axes)

    def size(self, point: Floats) -> float:
        """Times ε, how far in w the rounding of x moves it."""
        return float(np.linalg.norm(point if self.root is None else abs(self._inverse) @ abs(point)))

    @cached_property
    def _inverse(self) -> Floats:
        # Without the parameters' own scales, which may be far apart.
        assert self.root is not None
        scales = np.linalg.norm(self.root, axis=1)
        return np.linalg.inv(self.root / scales[:, None]) / scales


PLAIN = Metric()
