"""exp(tA) v at many times, from Arnoldi's method on the resolvent R = σ(σ − A)⁻¹:

    exp(tA) v ≈ V exp(σt (I − H⁻¹)) e_1 ‖v‖,    R V ≈ V H.

Away from the mass A is a transport, far from normal, so a fixed polynomial or contour would not do.
"""

from collections.abc import Callable
from functools import cache
from math import comb, perm

import numpy as np
from numpy.polynomial import Polynomial

from poisson_fem.arrays import Floats

MOST_VECTORS = 120
_STRIDE = 3  # vectors between two looks at the answer
_PATIENCE = 36  # vectors that may bring no gain
_SUBSTEPS = 64
_EXHAUSTED = 1e-14


class Krylov:
    """Vectors are flat, and `weights` give their inner product. The entries `wanted` are the answer."""

    def __init__(
        self,
        resolvent: Callable[[Floats], Floats],
        shift: float,
        vector: Floats,
        weights: Floats,
        wanted: slice,
    ) -> None:
        self._resolvent, self._shift, self._weights, self._wanted = resolvent, shift, weights, wanted
        self._basis = np.empty((MOST_VECTORS + 1, len(vector)))
        self._hessenberg = np.zeros((MOST_VECTORS + 1, MOST_VECTORS))
        self._length = self._norm(vector)
        self._basis[0] = vector / (self._length or 1.0)
        self._count, self._is_exhausted = 0, False

    def converged(self, times: Floats, allowed: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
        """The wanted entries at increasing times, and their errors. `allowed` maps the one to the other."""
        probes = times[np.unique(np.linspace(0, len(times) - 1, 4).astype(int))]
        answers: list[Floats] = []
        excess, best = np.inf, 3 * _STRIDE
        while excess > 1 and self._count < min(best + _PATIENCE, MOST_VECTORS) and not self._is_exhausted:
            for _ in range(_STRIDE):
                self._extend()
            answers.append(self._answer(probes, self._count))
            if len(answers) > 2:
                # An iterate that has blown up must not widen what is allowed.
                least = np.nan_to_num(np.fmin.reduce(np.abs(answers[-3:])))
                if (share := (_change(answers[-3:]) / allowed(least)).max()) < excess:
                    excess, best = share, self._count
        counts = [self._count] if self._is_exhausted else [best - 2 * _STRIDE, best - _STRIDE, best]
        answers, self._count = [self._answer(times, count) for count in counts], counts[-1]
        return np.nan_to_num(answers[-1], posinf=0, neginf=0), _change(answers)

    def whole(self, time: float) -> Floats:
        return np.nan_to_num(self._coordinates(time, self._count)) @ self._basis[: self._count]

    def _norm(self, vector: Floats) -> float:
        return float(np.sqrt((self._weights * vector) @ vector))

    def _extend(self) -> None:
        if self._is_exhausted:
            return
        basis, column = self._basis[: self._count + 1], self._hessenberg[:, self._count]
        vector = self._resolvent(basis[-1])
        for _ in range(2):
            overlaps = basis @ (self._weights * vector)
            vector -= overlaps @ basis
            column[: len(basis)] += overlaps
        self._count += 1
        column[self._count] = self._norm(vector)
        self._is_exhausted = column[self._count] < _EXHAUSTED
        self._basis[self._count] = vector / max(column[self._count], _EXHAUSTED)

    def _answer(self, times: Floats, count: int) -> Floats:
        with np.errstate(all="ignore"):
            return np.array([self._coordinates(t, count) for t in times]) @ self._basis[:count, self._wanted]

    def _coordinates(self, time: float, count: int) -> Floats:
        """By steps of an L-stable Padé approximant, which damps H's spurious eigenvalues near zero."""
        matrix = self._hessenberg[:count, :count]
        poles, residues = _pade()
        scaled = self._shift * time / _SUBSTEPS * (matrix - np.eye(count))
        inverses = np.linalg.inv(scaled - poles[:, None, None] * matrix)
        with np.errstate(all="ignore"):
            step = matrix @ np.tensordot(residues, inverses, 1).real
            return self._length * np.linalg.matrix_power(step, _SUBSTEPS)[:, 0]


def _change(answers: list[Floats]) -> Floats:
    with np.errstate(all="ignore"):
        return np.nan_to_num(abs(np.array(answers) - answers[-1]).max(axis=0), nan=1e100, posinf=1e100)


@cache
def _pade() -> tuple[Floats, Floats]:
    """Poles p and residues w with exp z ≈ Re Σ w/(z − p), of degrees 4 over 5."""
    above, below = (
        Polynomial([sign**j * comb(degree, j) / perm(9, j) for j in range(degree + 1)])
        for degree, sign in ((4, 1), (5, -1))
    )
    poles = below.roots()
    poles = poles[poles.imag >= 0]
    residues = above(poles) / below.deriv()(poles) * np.where(poles.imag > 0, 2, 1)
    # Constants must stay constant to the last digit.
    return poles, residues / -(residues / poles).real.sum()
