"""The rows of one step's batch, a different one in each lane."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sgld_kernels.chain.epochs import Epochs
from sgld_kernels.simd.lanes import Lanes, Memory, Place, native_width
from sgld_kernels.simd.matrices import transposed
from sgld_kernels.simd.streams import WORDS, Stream
from sgld_kernels.simd.vector import WORD, Vector, joined

Batching = Literal["full", "one row", "with replacement", "without replacement", "reshuffled"]

_PIECE = 4  # columns in one load
LINE = 8  # doubles in a line of the cache. A load may reach so far past the table's end.
_PREFETCHED, _CACHED_VALUES = range(5, 65), 2**20  # the processor sees longer rows coming by itself
_FEW_ROWS = 2**14  # 32 random bits draw among so many with chances that are equal to 4 in a million


@dataclass
class Batches:
    """`taken` has a bit for each row in each lane. It is all zero between steps.

    With `epochs`, batches are "reshuffled" or of "one row".
    """

    lanes: Lanes
    batching: Batching
    stream: Stream
    table: Memory
    columns: int
    rows: Vector
    size: Vector
    taken: Memory
    epochs: Epochs | None
    group: int  # rows that are read together
    is_repeated: Vector | None = None  # whether this pass is over the batch of the last one

    def begin_step(self, turn: Vector) -> None:
        """`turn` is the step's place in its stretch."""
        self._turn = turn
        if self.epochs and self.batching == "reshuffled":
            self._place, self.size = self.epochs.take(self.size)

    @property
    def is_direct(self) -> bool:
        """Whether all the lanes read one row, so that fetching it is plain loads."""
        return self.batching == "full" or self.lanes.width == 1

    def start(self, k: Place, lane: Place) -> Vector:
        """Where in the table a lane's k-th row of this chunk begins."""
        return (self._first + k) * self.columns if self.batching == "full" else self._drawn.view(k)[lane]

    def fetch(self, k: Vector, across: int, count: Vector) -> list[Vector]:
        """A single chain may read its k-th group of `across` rows at once. The last fills a short group."""
        places = [k] if across == 1 else [(k * across + j).at_most(count - 1) for j in range(across)]
        lanes = range(1 if self.batching == "full" else self.lanes.width)
        return self._fetch([self.start(place, lane) for place in places for lane in lanes], self.columns)

    def fetch_into(self, target: Memory, starts: list[Vector], first: int, columns: int) -> None:
        """Some columns of these rows, by a loop."""
        together = min(columns, _PIECE)
        for piece in self.lanes.each(-(-columns // _PIECE)):
            place = self.lanes.word(piece * _PIECE).at_most(columns - together)
            for j, value in enumerate(self._fetch([start + first + place for start in starts], together)):
                target[place + j] = value

    def chunks(self, most: int) -> Iterator[Vector]:
        """The loop over the batch, an even `most` rows at a time, which gives their count.

        The first drawn row fills a short last group.
        """
        lanes = self.lanes
        self._drawn = lanes.array(most, WORD)
        is_new = self._rewind(most)
        replay = Stream(lanes, self.stream.state)
        for chunk in lanes.range(0, (self.size + (most - 1)) / most):
            self._first = chunk * most
            count = (self.size - self._first).at_most(most)
            if self.batching != "full":
                with lanes.when(is_new):
                    self._draw_chunk(count)
            yield count
        if self.batching == "without replacement":
            with lanes.when(is_new):
                self._wipe(replay)

    def _rewind(self, most: int) -> Vector:
        """Whether to draw rows. A repeated batch is still there if it is one chunk, or else drawn again."""
        lanes = self.lanes
        if self.is_repeated is None:
            return lanes.word(0).equals(0)
        start, is_long = lanes.array(WORDS, WORD), self.size > most
        with lanes.when(~self.is_repeated):
            lanes.copy(self.stream.state, start, WORDS)
        with lanes.when(self.is_repeated & is_long):
            lanes.copy(start, self.stream.state, WORDS)
        return ~self.is_repeated | is_long

    def _draw_chunk(self, count: Vector) -> None:
        lanes, drawn, group = self.lanes, self._drawn, self.group
        if self.epochs:
            self.epochs.order.read(drawn, self._place + self._first, count)
        elif self.batching == "without replacement":
            self._draw_distinct(drawn, self.rows - self.size + self._first, count)
        else:
            self._draw(drawn, count)
        for k in lanes.range(0, count):
            drawn[k] = (drawn[k] & (2**32 - 1)) * self.columns
        for k in lanes.range(count, (count + (group - 1)) & -group) if group > 1 else ():
            drawn[k] = drawn[0]
        if self.columns in _PREFETCHED and group == 1:
            self._prefetch(drawn.view(0), count * lanes.width)

    def _prefetch(self, drawn: Memory, count: Vector) -> None:
        """Ask for all the rows of a long table at once, so that the waits for them overlap."""
        for k in self.lanes.range(0, (self.rows * self.columns > _CACHED_VALUES).choose(count, 0)):
            for column in range(0, self.columns + self.columns % LINE, LINE):
                self.table.prefetch(drawn[k] + min(column, self.columns - 1))

    def draw_ahead(self, steps: Vector, most: int) -> None:
        """Batches of one row are drawn for a stretch of steps, so that no step waits for its row."""
        if self.batching == "one row":
            self._ahead = ahead = self.lanes.array(most, WORD)
            if self.epochs:
                self.epochs.read_on(ahead, steps)
            for k in self.lanes.range(0, steps):
                ahead[k] = (ahead[k] if self.epochs else self.stream.index(self.rows)) * self.columns

    def one_row(self) -> list[Vector]:
        starts = self._ahead.view(self._turn)
        return self._fetch([starts[lane] for lane in range(self.lanes.width)], self.columns)

    def _draw(self, drawn: Memory, count: Vector) -> None:
        lanes, is_few = self.lanes, self.rows <= _FEW_ROWS
        for pair in lanes.range(0, is_few.choose((count + 1) >> 1, 0)):
            drawn[2 * pair], drawn[2 * pair + 1] = self.stream.two_indices(self.rows, self.rows)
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

    def _fetch(self, starts: list[Vector], wanted: int) -> list[Vector]:
        """Load a few neighbouring columns for each lane and transpose them, which beats a gather."""
        columns: list[Vector] = []
        while (left := wanted - len(columns)) > 0:
            count = 1 if len(starts) == 1 else min(native_width(), _PIECE if left > 2 else left)
            pieces = [self.table.view(start + len(columns), count)[0] for start in starts]
            columns += transposed(pieces) if count > 1 else [joined(pieces)]
        return columns[:wanted]
