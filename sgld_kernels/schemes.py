"""Discretizations of the Langevin diffusion, each given by its Runge–Kutta tableau.

With one Gaussian increment W = sqrt(2η/β) ξ for the whole step,

    Y_i = X − η Σ_j stages[i][j] ∇F(Y_j) + noise[i] W,        X' = X − η Σ_i weights[i] ∇F(Y_i) + W.
"""

from dataclasses import dataclass
from fractions import Fraction

Row = tuple[Fraction | int, ...]


@dataclass(frozen=True)
class Scheme:
    stages: tuple[Row, ...]
    noise: Row
    weights: Row

    @property
    def is_implicit(self) -> bool:
        return any(any(row[i:]) for i, row in enumerate(self.stages))


SCHEMES = {
    "euler": Scheme(stages=((0,),), noise=(0,), weights=(1,)),
    "implicit-euler": Scheme(stages=((1,),), noise=(1,), weights=(1,)),
    "heun": Scheme(stages=((0, 0), (1, 0)), noise=(0, 1), weights=(Fraction(1, 2), Fraction(1, 2))),
}
