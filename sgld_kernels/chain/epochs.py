"""Reshuffled epochs: each chain walks through the rows in an order of its own, and then draws another.

Between calls, a chain's stream stays where it was before the last order that it used. So a call makes that
order again, and no chain keeps one.
"""

from sgld_kernels.simd.lanes import Lanes, Memory, Variable
from sgld_kernels.simd.permutations import Permutation
from sgld_kernels.simd.streams import WORDS, Stream
from sgld_kernels.simd.vector import Vector


class Epochs:
    """An epoch uses `length` rows, in batches of `size` and perhaps a short one. `now` steps are taken."""

    def __init__(
        self, lanes: Lanes, order: Permutation, stream: Stream, length: Vector, size: Vector, now: Vector
    ) -> None:
        self.lanes, self.order, self.stream, self.length = lanes, order, stream, length
        steps = (length + size - 1) / size
        self._used = Variable((now > 0).choose((((now - 1) % steps + 1) * size).at_most(length), 0))
        self._ahead, self._has_order = Stream(lanes, stream.state), Variable(lanes.word(0))

    def take(self, most: Vector) -> tuple[Vector, Vector]:
        """The first of the next places in the order, and their count, which the epoch's end may cut."""
        lanes, used = self.lanes, self._used
        with lanes.repeating(lambda: self._has_order.value.equals(0) | used.value.equals(self.length)):
            with lanes.when(self._has_order.value > 0):
                lanes.copy(self._ahead.state, self.stream.state, WORDS)
                used.value = lanes.word(0)
            self.order.renew(self._ahead)
            self._has_order.value = lanes.word(1)
        first = used.value
        used.value = (first + most).at_most(self.length)
        return first, used.value - first

    def read_on(self, target: Memory, count: Vector) -> None:
        """The next rows, from as many epochs as it takes."""
        done = Variable(self.lanes.word(0))
        with self.lanes.repeating(lambda: done.value < count):
            first, some = self.take(count - done.value)
            self.order.read(target.after(done.value), first, some)
            done.value += some
