"""Random numbers: one xoshiro256++ stream for each chain, Box–Muller normals, and Lemire's index draw."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgld_kernels.elementary import ONE_BITS, SIGN, fit, polynomial, scaled_log
from sgld_kernels.lanes import Lanes, Memory
from sgld_kernels.vector import WORD, Vector

WORDS = 4
_LOW, _FRACTION = 2**32 - 1, 2**52 - 1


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

    def two_indices(self, count: Vector) -> tuple[Vector, Vector]:
        """The same from each half of one word, which is uniform to count/2^32."""
        word, count = self.word(), (count & _LOW)
        return ((word & _LOW) * count) >> 32, ((word >> 32) * count) >> 32

    def normals(self) -> tuple[Vector, Vector]:
        """Two independent standard normals, to about 1e-13: ±radius·(cos 2θ, sin 2θ) with |θ| < π/4."""
        first, second = self.word(), self.word()
        uniform = ((first & _FRACTION) | ONE_BITS).real - (1 - 2.0**-53)
        diameter = (scaled_log(uniform, -8.0, 6).call("sqrt").bits ^ (second & SIGN)).real
        turn = ((second & _FRACTION) | ONE_BITS).real - 1.5
        sine = turn * polynomial(turn * turn, fit(_sine_ratio, 0, 0.25, 6))
        cosine_squared = 1 - sine * sine
        return diameter * (cosine_squared - 0.5), diameter * sine * cosine_squared.call("sqrt")


def _sine_ratio(mp: Any, square: Any) -> Any:
    return mp.sinpi(mp.sqrt(square) / 2) / mp.sqrt(square)
