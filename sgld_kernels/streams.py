"""Random numbers: one xoshiro256++ stream for each chain, Box–Muller normals, and Lemire's index draw."""

import math

import numpy as np
from numpy.typing import NDArray

from sgld_kernels.elementary import ONE_BITS, cosine_of_root, fit, polynomial, scaled_log, sine_ratio
from sgld_kernels.lanes import Lanes, Memory
from sgld_kernels.vector import WORD, Vector

WORDS = 4
_LOW = 2**32 - 1


def seeded(seed: int, chains: int) -> NDArray[np.uint64]:
    """States of shape (4, chains). A chain's depends only on the seed and its index."""
    return np.random.PCG64DXSM(seed).random_raw((chains, WORDS)).T.copy()


def _rotated(word: Vector, places: int) -> Vector:
    return word.call("fshl", word, places)


class Stream:
    """Each lane's generator, continued from the states in `source`."""

    def __init__(self, lanes: Lanes, source: Memory) -> None:
        self.state = lanes.array(WORDS, WORD)
        lanes.copy(source, self.state, WORDS)

    def word(self) -> Vector:
        a, b, c, d = (self.state[i] for i in range(WORDS))
        for i, word in enumerate((a ^ d ^ b, b ^ c ^ a, c ^ a ^ (b << 17), _rotated(d ^ b, 45))):
            self.state[i] = word
        return _rotated(a + d, 23) + a

    def index(self, count: Vector) -> Vector:
        """floor(count·word/2^64) for a count below 2^32, which is uniform to count/2^64."""
        word, count = self.word(), (count & _LOW)
        return ((word >> 32) * count + (((word & _LOW) * count) >> 32)) >> 32

    def normals(self) -> tuple[Vector, Vector]:
        """Two independent standard normals, to about 1e-13: a signed radius, and an angle within ±π/2."""
        first, second = self.word(), self.word()
        uniform = ((first >> 12) | ONE_BITS).real - (1 - 2.0**-53)
        radius = (scaled_log(uniform, -2.0, 6).call("sqrt").bits ^ (second << 63)).real
        turn = ((second >> 12) | ONE_BITS).real - 1.5
        square = turn * turn
        return (
            radius * polynomial(square, _in_half_turns(fit(cosine_of_root, 0, 2.4675, 8), 1.0)),
            radius * turn * polynomial(square, _in_half_turns(fit(sine_ratio, 0, 2.4675, 7), math.pi)),
        )


def _in_half_turns(coefficients: tuple[float, ...], factor: float) -> list[float]:
    """factor·p((πt)²) as a polynomial in t²."""
    return [factor * c * math.pi ** (2 * k) for k, c in enumerate(reversed(coefficients))][::-1]
