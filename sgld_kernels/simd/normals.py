"""Standard normals by Box–Muller, made ahead for a stretch of steps, with full registers even for one chain.

A chain's normals form one sequence, of which step k takes d from place k·d on. The generator is left at
the pair that holds the next unused one, so the sequence does not depend on where the stretches end.
"""

from typing import Any

from sgld_kernels.simd.elementary import ONE_BITS, SIGN, fit, polynomial, scaled_log
from sgld_kernels.simd.lanes import Lanes, Place, Variable, native_width
from sgld_kernels.simd.streams import Stream
from sgld_kernels.simd.vector import Vector

_FRACTION = 2**52 - 1
_STRETCH_VALUES, _MOST_STEPS = 1024, 64  # a stretch takes a small part of the first cache


class Normals:
    """`steps` is the longest stretch. `singly` makes it one, for steps whose waits can hide a pair."""

    def __init__(self, lanes: Lanes, stream: Stream, dimension: int, singly: bool) -> None:
        self.lanes, self.stream, self.dimension = lanes, stream, dimension
        self.steps = max(1, min(_MOST_STEPS, _STRETCH_VALUES // (lanes.width * dimension)) // 2 * 2)
        self._across = max(1, 2 * native_width() // lanes.width)  # pairs that are transformed together
        if singly:
            self.steps = self._across = 1
        self._room = (self.steps * dimension // (2 * self._across) + 1) * self._across
        self._halves = lanes.array(2 * self._room)  # the pairs' first members, and then their second
        self._base = Variable(lanes.word(0))

    def make(self, first: Vector, last: Vector) -> None:
        """For the steps from `first` up to `last`."""
        lanes, halves, room, across = self.lanes, self._halves, self._room, self._across
        self._base.value = first * self.dimension & -2
        count = last * self.dimension - self._base.value

        def draw(stream: Stream, pair: Vector) -> None:
            halves[pair], halves[pair + room] = stream.word().real, stream.word().real

        for pair in lanes.range(0, count >> 1):
            draw(self.stream, pair)
        with lanes.when((count & 1).equals(1)):
            draw(Stream(lanes, self.stream.state), count >> 1)
        wide = halves.view(0, across * lanes.width, across * lanes.width)
        for k in lanes.range(0, (count + (2 * across - 1)) / (2 * across)):
            other = k + room // across
            wide[k], wide[other] = _box_muller(wide[k].bits, wide[other].bits)

    def of(self, step: Vector, i: Place) -> Vector:
        place = step * self.dimension - self._base.value + i
        return self._halves[(place >> 1) + (place & 1) * self._room]


def _box_muller(first: Vector, second: Vector) -> tuple[Vector, Vector]:
    """Two independent normals from two words, to about 1e-13: ±radius·(cos 2θ, sin 2θ) with |θ| < π/4."""
    uniform = ((first & _FRACTION) | ONE_BITS).real - (1 - 2.0**-53)
    diameter = (scaled_log(uniform, -8.0, 6).call("sqrt").bits ^ (second & SIGN)).real
    turn = ((second & _FRACTION) | ONE_BITS).real - 1.5
    sine = turn * polynomial(turn * turn, fit(_sine_ratio, 0, 0.25, 6))
    cosine = polynomial(turn * turn, fit(_cosine, 0, 0.25, 7))  # a second root would wait for the divider
    return diameter * (0.5 - sine * sine), diameter * sine * cosine


def _sine_ratio(mp: Any, square: Any) -> Any:
    return mp.sinpi(mp.sqrt(square) / 2) / mp.sqrt(square)


def _cosine(mp: Any, square: Any) -> Any:
    return mp.cospi(mp.sqrt(square) / 2)
