"""The compiled loop: blocks of chains take steps, and sum their quantities over segments of the run.

The quantities are the parameters and then the observables. Each is summed as its difference from its
value at the segment's start, so a narrow mode far from zero loses no digits. All that a chain needs to
go on is written back, and so results do not depend on how a run is cut into calls.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from sgld_kernels.chain.batches import Batches, Batching
from sgld_kernels.chain.epochs import Epochs
from sgld_kernels.chain.evaluation import evaluated
from sgld_kernels.chain.momentum import CarriedMomentum
from sgld_kernels.chain.program import ChainProgram
from sgld_kernels.chain.roots import DenseRoot
from sgld_kernels.chain.step import StepEmitter
from sgld_kernels.expression.graph import parameter, walk
from sgld_kernels.schemes import Scheme
from sgld_kernels.simd.lanes import Lanes, Memory, Variable, compiled
from sgld_kernels.simd.normals import Normals
from sgld_kernels.simd.permutations import Permutation
from sgld_kernels.simd.streams import WORDS, Stream
from sgld_kernels.simd.vector import REAL, WORD, Vector
from sgld_kernels.tape import Tape, is_long

FIRST, SUM, SQUARES = PARTS = range(3)
NEVER = 2**62
_FEW_OBSERVABLES = 16


@dataclass(frozen=True)
class Variant:
    """What of a sampler is compiled in."""

    scheme: Scheme
    momentum: type[CarriedMomentum] | None  # in place of the scheme
    batching: Batching
    group: int  # rows of a batch that are read together
    order: type[Permutation] | None  # of reshuffled epochs
    root: type[DenseRoot] | None


class Arguments(NamedTuple):
    """Arrays and numbers to the caller; `Memory`s and `Vector`s while the kernel is being written."""

    first_block: Any
    last_block: Any
    now: Any  # steps taken so far
    until: Any
    segment: Any  # the one that `now` lies in
    eta: Any
    noise_scale: Any
    decay: Any  # this and the next two are the momentum's
    kick: Any
    updates: Any
    root: Any  # (d, d) or (1, d), if the steps are preconditioned
    chains: Any
    padded: Any  # the chains, rounded up to whole blocks
    state: Any  # (d, padded): the positions, and below them any momenta that are carried on
    streams: Any  # (2·4, padded)
    table: Any  # (rows, features)
    rows: Any
    batch_size: Any
    epoch_rows: Any
    radix: Any
    taken: Any
    edges: Any  # (segments + 1,) step counts
    sums: Any  # (segments + 1, 3, quantities, padded): the last has only its first values
    thin: Any
    draws: Any  # (kept, d, padded)
    tally_every: Any
    bins: Any
    groups: Any
    grid: Any  # (d, 2): the first edge, and bins per unit
    counts: Any  # (groups, d, bins + 2), or (groups, bins + 2, bins + 2) if d = 2


@lru_cache(maxsize=32)
def kernel_for(program: ChainProgram, variant: Variant, width: int) -> Callable[[tuple], None]:
    def write(lanes: Lanes, values: list) -> None:
        given = Arguments(*values)
        for block in lanes.range(given.first_block, given.last_block):
            _Block(lanes, program, given, block * width).write(variant)

    return compiled(write, width)


class _Block:
    def __init__(self, lanes: Lanes, program: ChainProgram, given: Arguments, first_chain: Vector) -> None:
        self.lanes, self.program, self.given, self.first_chain = lanes, program, given, first_chain
        self.d = program.dimension
        self.count = self.d + len(program.observables)
        self.position, self.momenta = lanes.array(self.d), lanes.array(self.d)
        self.sums = [lanes.array(self.count) for _ in PARTS]

    def _own(self, memory: Memory, first_row: Any = 0) -> Memory:
        """This block's part of an array whose last axis is the chain."""
        return memory.view(
            self.given.padded * first_row + self.first_chain, self.lanes.width, self.given.padded
        )

    def _step(self, variant: Variant, noise: Stream, rows: Stream) -> StepEmitter:
        lanes, given, d, batching = self.lanes, self.given, self.d, variant.batching
        columns = len(self.program.features)
        is_serial = lanes.width == 1 and d <= 2 and (batching == "one row" or not columns)
        normals = Normals(lanes, noise, d, is_serial and self.program.calls_functions)
        epochs = None
        if variant.order:
            order = variant.order(lanes, given.rows, given.radix)
            epochs = Epochs(lanes, order, rows, given.epoch_rows, given.batch_size, given.now)
        table = given.table, columns, given.rows
        batches = Batches(lanes, batching, rows, *table, given.batch_size, given.taken, epochs, variant.group)
        root = variant.root(lanes, given.root, d) if variant.root else None
        parts = lanes, self.program, variant.scheme, batches, given.eta, given.noise_scale, self.position
        if variant.momentum:
            return variant.momentum(
                *parts, normals, root, self.momenta, given.decay, given.kick, given.updates
            )
        return StepEmitter(*parts, normals, root)

    def write(self, variant: Variant) -> None:
        lanes, given, d = self.lanes, self.given, self.d
        kept = [self.position, self.momenta] if variant.momentum is CarriedMomentum else [self.position]
        for k, own in enumerate(kept):
            lanes.copy(self._own(given.state, k * d), own, d)
        seeds = [self._own(given.streams, first) for first in (0, WORDS)]
        noise, rows = (Stream(lanes, each) for each in seeds)
        step = self._step(variant, noise, rows)

        now, segment = Variable(given.now), Variable(given.segment)
        with lanes.repeating(lambda: now.value < given.until):
            *stored, following = (
                self._own(given.sums, (segment.value * len(PARTS) + part) * self.count)
                for part in range(len(PARTS) + 1)
            )
            with lanes.when(now.value.equals(given.edges[0])):
                self._quantities(stored[FIRST].__setitem__)
            for i in lanes.each(self.count):
                self.sums[FIRST][i] = (abs(stored[FIRST][i]) < math.inf).choose(stored[FIRST][i], 0.0)
                self.sums[SUM][i], self.sums[SQUARES][i] = stored[SUM][i], stored[SQUARES][i]
            end = given.edges[segment.value + 1]
            self._run(step, now, end.at_most(given.until))
            with lanes.when(now.value.equals(end)):
                self._average((end - given.edges[segment.value]).convert("sitofp", REAL))
            for part in (SUM, SQUARES):
                lanes.copy(self.sums[part], stored[part], self.count)
            self._quantities(following.__setitem__)
            segment.value += 1

        for k, own in enumerate(kept):
            lanes.copy(own, self._own(given.state, k * d), d)
        for stream, seed in zip((noise, rows), seeds, strict=True):
            lanes.copy(stream.state, seed, WORDS)

    def _run(self, step: StepEmitter, now: Variable, stop: Vector) -> None:
        """Take steps up to `stop`, with a pause at each draw and each tally."""
        lanes, given = self.lanes, self.given
        origin = given.edges[0]
        draw, tally = (
            Variable(now.value + every - (now.value - origin) % every)
            for every in (given.thin, given.tally_every)
        )
        with lanes.repeating(lambda: now.value < stop):
            end = step.begin_stretch(now.value, stop)
            with lanes.repeating(lambda: now.value < end):
                pause = end.at_most(draw.value).at_most(tally.value)
                for number in lanes.range(now.value, pause):
                    step.write(number)
                    self._quantities(self._accumulate)
                now.value = pause
                with lanes.when(pause.equals(draw.value)):
                    row = ((pause - origin) / given.thin - 1) * self.d
                    lanes.copy(self.position, self._own(given.draws, row), self.d)
                    draw.value += given.thin
                with lanes.when(pause.equals(tally.value)):
                    self._tally()
                    tally.value += given.tally_every

    def _quantities(self, take: Callable[[Any, Vector], None]) -> None:
        for i in self.lanes.each(self.d):
            take(i, self.position[i])
        roots = self.program.observables
        values: Any
        if len(roots) > _FEW_OBSERVABLES or is_long(walk(*roots)):
            tape = Tape(self.lanes, list(map(parameter, range(self.d))), roots)
            self.lanes.copy(self.position, tape.cells, self.d)
            values = tape.each(roots)
        else:
            values = enumerate(evaluated(self.lanes, self.program, roots, {"parameter": self.position}))
        for i, value in values:
            take(self.d + i, value)

    def _accumulate(self, i: Any, value: Vector) -> None:
        change = value - self.sums[FIRST][i]
        self.sums[SUM][i] += change
        self.sums[SQUARES][i] += change * change

    def _average(self, length: Vector) -> None:
        """Turn a finished segment's sums into its means and variances."""
        first, sums, squares = self.sums
        for i in self.lanes.each(self.count):
            change = sums[i] / length
            sums[i], squares[i] = first[i] + change, (squares[i] / length - change * change).at_least(0)

    def _bin(self, i: Any) -> Vector:
        """The bin on axis i, where 0 and bins + 1 take all that is outside, and NaN."""
        given = self.given
        place = (self.position[i] - given.grid[2 * i]) * given.grid[2 * i + 1] + 1
        last = (given.bins + 1).convert("sitofp", REAL)
        return (place > 0).choose(place, 0.0).at_most(last).convert("fptosi", WORD)

    def _tally(self) -> None:
        lanes, given = self.lanes, self.given
        side = given.bins + 2
        cells = lanes.array(1, WORD)
        live = (given.chains - self.first_chain).at_most(lanes.width)
        for i in lanes.each(1 if self.d == 2 else self.d):
            cells[0] = self._bin(0) * side + self._bin(1) if self.d == 2 else self._bin(i) + side * i
            for lane in lanes.range(0, live):
                group = (self.first_chain + lane) & (given.groups - 1)
                given.counts[group * side * (side if self.d == 2 else self.d) + cells.view(0)[lane]] += 1
