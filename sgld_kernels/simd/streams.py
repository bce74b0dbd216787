"""Random words from xoshiro256++, and Lemire's index draw. A chain has one stream for noise, one for rows."""

import numpy as np
from numpy.typing import NDArray

from sgld_kernels.simd.lanes import Lanes, Memory
from sgld_kernels.simd.vector import WORD, Vector

WORDS = 4
_LOW = 2**32 - 1


def seeded(seed: int, chains: int) -> NDArray[np.uint64]:
    """States of shape (2·4, chains). A chain's depends only on the seed and its index."""
    noise = np.random.PCG64DXSM(seed)
    return np.hstack([each.random_raw((chains, WORDS)) for each in (noise, noise.jumped())]).T.copy()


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

    def two_indices(self, first: Vector, second: Vector) -> tuple[Vector, Vector]:
        """The same from each half of one word, which is uniform to count/2^32."""
        word = self.word()
        return ((word & _LOW) * (first & _LOW)) >> 32, ((word >> 32) * (second & _LOW)) >> 32
