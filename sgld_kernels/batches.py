"""The rows of one step's batch, a different one in each lane."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sgld_kernels.lanes import Lanes, Memory, native_width
from sgld_kernels.streams import Stream
from sgld_kernels.vector import WORD, Vector, joined, shuffle

Batching = Literal["full", "with replacement", "without replacement"]

_PIECE = 4  # columns in one load


@dataclass
class Batches:
    """`taken` has a bit for each row in each lane. It is all zero between steps."""

    lanes: Lanes
    batching: Batching
    stream: Stream
    table: Memory
    columns: int
    rows: Vector
    size: Vector
    taken: Memory

    def __iter__(self) -> Iterator[list[Vector]]:
        """The loop over the batch, which gives each row's columns."""
        lanes = self.lanes
        if self.batching == "full":
            for row in lanes.range(0, self.rows):
                yield [self.table[row * self.columns + j].spread(lanes.width) for j in range(self.columns)]
        elif self.batching == "with replacement":
            for _ in lanes.range(0, self.size):
                yield self._fetch(self._scalars(self.stream.index(self.rows) * self.columns))
        else:
            for chosen in self._distinct():
                yield self._fetch([row * self.columns for row in chosen])

    def _distinct(self) -> Iterator[list[Vector]]:
        """Floyd's subset: for each of the last b rows, a row up to it, or itself if that one is taken."""
        lanes, taken = self.lanes, self.taken
        replay = Stream(lanes, self.stream.state)
        for last in lanes.range(self.rows - self.size, self.rows):
            chosen = []
            for lane, drawn in enumerate(self._scalars(self.stream.index(last + 1))):
                is_taken = (taken[self._word(drawn, lane)] >> (drawn & 63)) & 1
                row = is_taken.equals(0).choose(drawn, last)
                taken[self._word(row, lane)] |= 1 << (row & 63)
                chosen.append(row)
            yield chosen
        # Wipe the bits at a cost of order b: all of them if they are few, else by drawing the rows again.
        words = (self.rows + 63) >> 6
        is_sparse = words > self.size * 8
        for word in lanes.range(is_sparse.choose((self.rows - self.size) >> 6, 0), words):
            taken.view(0, lanes.width, lanes.width)[word] = 0
        with lanes.when(is_sparse):
            for last in lanes.range(self.rows - self.size, self.rows):
                for lane, drawn in enumerate(self._scalars(replay.index(last + 1))):
                    taken[self._word(drawn, lane)] = 0

    def _word(self, row: Vector, lane: int) -> Vector:
        return (row >> 6) * self.lanes.width + lane

    def _scalars(self, words: Vector) -> list[Vector]:
        """The lanes one by one. Passing through memory costs less than extracting them."""
        if words.width == 1:
            return [words]
        spill = self.lanes.array(1, WORD)
        spill[0] = words
        scalars = spill.view(0)
        load = self.lanes.builder.load_atomic  # which the optimizer leaves in memory
        return [Vector(words.builder, load(scalars.address(i), "monotonic", 8)) for i in range(words.width)]

    def _fetch(self, starts: list[Vector]) -> list[Vector]:
        """Load a few neighbouring columns for each lane and transpose them, which beats a gather."""
        columns: list[Vector] = []
        while left := self.columns - len(columns):
            count = 1 if len(starts) == 1 else min(_PIECE, native_width(), 1 << (left.bit_length() - 1))
            pieces = [self.table.view(start + len(columns), count)[0] for start in starts]
            columns += _transposed(pieces) if count > 1 else [joined(pieces)]
        return columns


def _concatenated(pieces: list[Vector]) -> Vector:
    if len(pieces) == 1:
        return pieces[0]
    a, b = _concatenated(pieces[: len(pieces) // 2]), _concatenated(pieces[len(pieces) // 2 :])
    return Vector(a.builder, shuffle(a.builder, a.value, b.value, list(range(2 * a.width))))


def _transposed(pieces: list[Vector]) -> list[Vector]:
    """Stack the pieces into square blocks, and transpose every block at once by swapping its corners."""
    count, width, builder = pieces[0].width, len(pieces), pieces[0].builder
    if width < count:
        return [joined([piece.lane(j) for piece in pieces]) for j in range(count)]
    rows = [_concatenated(pieces[i::count]).value for i in range(count)]
    for bit in (1 << k for k in range(count.bit_length() - 1)):
        low = [width + i - bit if i & bit else i for i in range(width)]
        for i in (i for i in range(count) if not i & bit):
            a, b = rows[i], rows[i + bit]
            rows[i], rows[i + bit] = (
                shuffle(builder, a, b, low),
                shuffle(builder, a, b, [k + bit for k in low]),
            )
    return [Vector(builder, row) for row in rows]
