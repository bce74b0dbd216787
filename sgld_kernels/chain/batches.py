"""The rows of one step's batch, a different one in each lane."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from sgld_kernels.simd.lanes import Lanes, Memory, Place, native_width
from sgld_kernels.simd.matrices import transposed
from sgld_kernels.simd.streams import Stream
from sgld_kernels.simd.vector import WORD, Vector, joined

Batching = Literal["full", "one row", "with replacement", "without replacement"]

_PIECE = 4  # columns in one load
SPARE_COLUMNS = 1  # a load may reach so far past the table's end
_FEW_ROWS = 2**14  # 32 random bits draw among so many with chances that are equal to 4 in a million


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
    turn: Place = 0  # the step's place in its stretch

    @property
    def is_direct(self) -> bool:
        """Whether all the lanes read one row, so that fetching it is plain loads."""
        return self.batching == "full" or self.lanes.width == 1

    def chunks(self, most: int) -> Iterator[tuple[Vector, Callable[[Vector, int], list[Vector]]]]:
        """The loop over the batch, an even `most` rows at a time: their count, and their reader.

        A single chain may read its k-th group of `across` rows at once. The last row fills a short group.
        """
        lanes = self.lanes
        drawn = lanes.array(most, WORD)

        def fetch(k: Vector, across: int) -> list[Vector]:
            places = [k] if across == 1 else [(k * across + j).at_most(count - 1) for j in range(across)]
            if self.batching == "full":
                rows = [first + place for place in places]
            else:
                rows = [drawn.view(place)[lane] for place in places for lane in range(lanes.width)]
            return self._fetch([row * self.columns for row in rows])

        replay = Stream(lanes, self.stream.state)
        for chunk in lanes.range(0, (self.size + (most - 1)) / most):
            first = chunk * most
            count = (self.size - first).at_most(most)
            if self.batching == "without replacement":
                self._draw_distinct(drawn, self.rows - self.size + first, count)
            elif self.batching != "full":
                self._draw(drawn, count)
            yield count, fetch
        if self.batching == "without replacement":
            self._wipe(replay)

    def draw_ahead(self, steps: Vector, most: int) -> None:
        """Batches of one row are drawn for a stretch of steps, so that no step waits for its row."""
        if self.batching == "one row":
            self._ahead = self.lanes.array(most, WORD)
            for k in self.lanes.range(0, steps):
                self._ahead[k] = self.stream.index(self.rows) * self.columns

    def one_row(self) -> list[Vector]:
        starts = self._ahead.view(self.turn)
        return self._fetch([starts[lane] for lane in range(self.lanes.width)])

    def _draw(self, drawn: Memory, count: Vector) -> None:
        lanes, is_few = self.lanes, self.rows <= _FEW_ROWS
        for pair in lanes.range(0, is_few.choose((count + 1) >> 1, 0)):
            drawn[2 * pair], drawn[2 * pair + 1] = self.stream.two_indices(self.rows)
        for k in lanes.range(0, is_few.choose(0, count)):
            drawn[k] = self.stream.index(self.rows)

    def _draw_distinct(self, drawn: Memory, first: Vector, count: Vector) -> None:
        """Floyd's subset: for each of the last b rows, a row up to it, or itself if that one is taken."""
        lanes, taken = self.lanes, self.taken
        for k in lanes.range(0, count):
            drawn[k] = self.stream.index(first + k + 1)
        for k in lanes.range(0, count):
            scalars = drawn.view(k)
            for lane in lanes.range(0, lanes.width):
                is_taken = (taken[self._word(scalars[lane], lane)] >> (scalars[lane] & 63)) & 1
                scalars[lane] = row = is_taken.equals(0).choose(scalars[lane], first + k)
                taken[self._word(row, lane)] |= 1 << (row & 63)

    def _wipe(self, replay: Stream) -> None:
        """Clear the bits at a cost of order b: all if they are few, else by drawing the rows again."""
        lanes, taken, words = self.lanes, self.taken, (self.rows + 63) >> 6
        is_sparse = words > self.size * 8
        for word in lanes.range(is_sparse.choose((self.rows - self.size) >> 6, 0), words):
            taken.view(0, lanes.width, lanes.width)[word] = 0
        with lanes.when(is_sparse):
            for last in lanes.range(self.rows - self.size, self.rows):
                rows = replay.index(last + 1)
                for lane in range(lanes.width):
                    taken[self._word(rows.lane(lane), lane)] = 0

    def _word(self, row: Vector, lane: Place) -> Vector:
        return (row >> 6) * self.lanes.width + lane

    def _fetch(self, starts: list[Vector]) -> list[Vector]:
        """Load a few neighbouring columns for each lane and transpose them, which beats a gather."""
        columns: list[Vector] = []
        while (left := self.columns - len(columns)) > 0:
            count = 1 if len(starts) == 1 else min(native_width(), _PIECE if left > 2 else left)
            pieces = [self.table.view(start + len(columns), count)[0] for start in starts]
            columns += transposed(pieces) if count > 1 else [joined(pieces)]
        return columns[: self.columns]
