"""The kernels of multifrontal Cholesky, K = LLᵀ.

A node's panel holds its pivots' columns of L, one after another. Its update is the Schur complement
that it hands to its parent. Both are stored by columns, and only their lower triangles are touched.
A front that is not large is `packed`: each column starts at the diagonal, right after the one before.

On fronts of a hundred unknowns LAPACK reaches a quarter of the processor's speed. So these kernels work on
tiles that stay in the vector registers, `_WIDTH` columns at a time. They take matrices by their addresses.
"""

from collections.abc import Iterator
from math import nan
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from poisson_fem.arrays import Floats, Integers
from poisson_fem.compiled import kernel
from poisson_fem.fem.linear.fronts import Fronts
from sgld_kernels.simd.lanes import Lanes, Memory, Variable, native_width, written
from sgld_kernels.simd.vector import REAL, WORD, Vector, shuffle

_WIDTH = max(native_width(), 4)
_COLUMNS = range(_WIDTH)
# The processor does not foresee reads of columns this short, so they are asked for this many entries ahead.
_SHORT, _AHEAD = 400, 2048


@intrinsic
def _doubles(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], REAL.as_pointer())

    return types.CPointer(types.float64)(types.int64), emit


@intrinsic
def _address(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.ptrtoint(builder.gep(data, [values[1]]), WORD)

    return types.int64(array, types.int64), emit


def _between(lanes: Lanes, first: int, last: Vector) -> Vector:
    return (lanes.numbers >= first) & (lanes.numbers < last)


def _total(vector: Vector) -> Vector:
    for shift in (4, 2, 1)[-_WIDTH.bit_length() + 1 :]:
        places = [lane ^ shift for lane in _COLUMNS]
        vector += Vector(vector.builder, shuffle(vector.builder, vector.value, vector.value, places))
    return vector.lane(0)


def _start(column: Vector, size: Vector, packed: Vector) -> Vector:
    """Where a column's entry in the first row would be."""
    return column * size - packed * (column * (column + 1) >> 1)


def _starts(lanes: Lanes, count: Vector, size: Vector, packed: Vector) -> Iterator[Vector]:
    """A loop over the same for so many columns, without the products."""
    start, step = Variable(lanes.word(0)), Variable(size)
    for _ in lanes.range(0, count):
        yield start.value
        step.value -= packed
        start.value += step.value


def _blocks(lanes: Lanes, columns: Vector, is_short_first: Vector) -> Iterator[tuple[Vector, Vector]]:
    """Each block's first column and width. A short one is cheapest where it has few products to take."""
    spare = is_short_first.choose((0 - columns) % _WIDTH, lanes.word(0))
    for block in lanes.range(0, (columns + (_WIDTH - 1)) / _WIDTH):
        first = (block * _WIDTH - spare).at_least(0)
        yield first, ((block + 1) * _WIDTH - spare).at_most(columns) - first


@written(_WIDTH)
def _sweep(lanes: Lanes, *arguments: Vector) -> None:
    """target −= source sourceᵀ, in the rows from `first` to `last`. A target that is the source is factored.

    Rows that start below its diagonal block need that block factored already.
    """
    target, stride, source, source_stride, depth, columns, first, last, packed = arguments
    is_panel = target.equals(source)
    vectors, sources, scalars = lanes.at(target, _WIDTH), lanes.at(source, _WIDTH), lanes.at(source)
    diagonal, inverses = lanes.array(_WIDTH), lanes.array(1).view(0)
    for j, width in _blocks(lanes, columns, is_panel):
        starts = [_start(j + (width - 1).at_most(c), stride, packed) for c in _COLUMNS]
        steps = is_panel.choose(j, depth)

        masks = [_between(lanes, c, (width > c).choose(last - j, lanes.word(0))) for c in _COLUMNS]
        tile = [Variable(vectors.read(start + j, mask)) for start, mask in zip(starts, masks, strict=True)]
        with lanes.when(first <= j):
            for k in _starts(lanes, steps, source_stride, packed):
                left = sources.read(k + j, masks[0])
                for c, column in enumerate(tile):
                    column.value -= left * left.lane(c)
            with lanes.when(is_panel):
                for c, column in enumerate(tile):
                    # The next pivot need not wait for this one's root.
                    pivot = column.value.lane(c)
                    multiples = column.value / (pivot > 0).choose(pivot, nan)
                    for later in _COLUMNS[c + 1 :]:
                        tile[later].value -= multiples * column.value.lane(later)
                    column.value = (multiples * pivot.call("sqrt")).rounded
            for start, mask, column in zip(starts, masks, tile, strict=True):
                vectors.write(start + j, mask, column.value)
        with lanes.when(is_panel):
            for c, column in enumerate(tile):
                diagonal[c], inverses[c] = column.value, 1 / column.value.lane(c)

        row = Variable((first <= j).choose(j + _WIDTH, first))
        for height, least in (2, 2 * _WIDTH), (1, 1):
            with lanes.repeating(lambda: row.value + least <= last):  # noqa: B023
                rows = [row.value + part * _WIDTH for part in range(height)]
                mask = _between(lanes, 0, last - row.value if height == 1 else lanes.word(_WIDTH))
                tiles = [[Variable(vectors.read(start + i, mask)) for start in starts] for i in rows]
                for k in _starts(lanes, steps, source_stride, packed):
                    lefts = [sources.read(k + i, mask) for i in rows]
                    rights = scalars.after(k + j)
                    for c in _COLUMNS:
                        for left, tile in zip(lefts, tiles, strict=True):
                            tile[c].value -= left * rights[c]
                with lanes.when(is_panel):
                    for c in _COLUMNS:
                        for tile in tiles:
                            tile[c].value *= inverses[c]
                            for later in _COLUMNS[c + 1 :]:
                                tile[later].value -= tile[c].value * diagonal.view(c)[later]
                # The columns that a short block lacks stand on its last one, which is written after them.
                for c in reversed(_COLUMNS):
                    for i, tile in zip(rows, tiles, strict=True):
                        vectors.write(starts[c] + i, mask, tile[c].value)
                row.value += height * _WIDTH


@kernel(_nrt=False)
def sweep(arguments: tuple[int, ...]) -> None:
    _sweep(arguments)


@written(_WIDTH)
def _gather(lanes: Lanes, *arguments: Vector) -> None:
    """A child's rows are in the order of its parent's, so a vector takes its next few entries."""
    sides, size, pivots, packed, panel, update, first, last, *children = arguments
    byte = ir.IntType(8)
    flags = Memory(lanes.builder, lanes.builder.inttoptr(sides.value, byte.as_pointer()), byte)
    taken = [Variable(lanes.word(0)) for _ in range(2)]
    for j in lanes.range(0, last):
        own = flags[j].convert("zext", WORD)
        with lanes.when(j >= first):
            in_panel = panel + 8 * _start(j, size, packed)
            in_update = update + 8 * (_start(j - pivots, size - pivots, packed) - pivots)
            column = lanes.at((j < pivots).choose(in_panel, in_update), _WIDTH)
            sources = [lanes.at(address, _WIDTH) for address in children[::3]]
            places = [
                Variable(_start(each.value, rows, is_packed) + each.value)
                for each, rows, is_packed in zip(taken, children[1::3], children[2::3], strict=True)
            ]
            for block in lanes.range(0, (size - j + (_WIDTH - 1)) / _WIDTH):
                i, parts = j + block * _WIDTH, []
                mask, shared = _between(lanes, 0, size - i), flags.view(i, _WIDTH)[0].convert("zext", WORD)
                for side, source, place in zip((1, 2), sources, places, strict=True):
                    part, count = source.expanded(place.value, mask & (shared & (own & side) > 0))
                    place.value += count
                    parts.append(part)
                column.write(i, mask, parts[0] + parts[1])
        taken[0].value += own & 1
        taken[1].value += own >> 1


@kernel(_nrt=False)
def gather(fronts: Fronts, node: int, panel: int, updates: Integers, first: int, last: int) -> None:
    """These columns of an inner node's front, as the sum of its children's updates."""
    starts, pivots, packed, inner = fronts.starts, fronts.pivots, fronts.packed, node - len(fronts.nodes)
    left, right = fronts.children[inner, 0], fronts.children[inner, 1]
    sides, size = _address(fronts.sides, starts[node]), starts[node + 1] - starts[node]
    one = updates[left], starts[left + 1] - starts[left] - pivots[left], packed[left]
    other = updates[right], starts[right + 1] - starts[right] - pivots[right], packed[right]
    _gather((sides, size, pivots[node], packed[node], panel, updates[node], first, last, *one, *other))


@kernel(_nrt=False)
def eliminate(
    fronts: Fronts,
    sequence: Integers,
    matrices: Floats,
    layout: Integers,
    shifts: Floats,
    factor: Floats,
    updates: Integers,
) -> tuple[int, int]:
    """Nodes in turn, up to a large one, which is left unfactored. Returns how many, and how many were cells.

    `matrices` are the cells', whose diagonals grow by the factor 1 + shift. `updates` are addresses.
    """
    done = taken = 0
    for node in sequence:
        done += 1
        size, pivots = fronts.starts[node + 1] - fronts.starts[node], fronts.pivots[node]
        panel, rest, packed = _address(factor, fronts.panels[node]), size - pivots, fronts.packed[node]
        top = size - size  # not the literal 0, for which Numba would compile the callees again
        if node < len(fronts.nodes):
            source, nodes = matrices[taken], fronts.nodes[node]
            start = panel
            for j in range(size):
                start = updates[node] if j == pivots else start
                column, entries, rows = _doubles(start), layout[nodes[j]], nodes[j:size]
                for i in range(len(rows)):
                    column[i] = source[entries[rows[i]]]
                column[0] *= 1 + shifts[node]
                start += 8 * (size - j if packed else size + 1 if j < pivots else rest + 1)
            taken += 1
        elif packed:
            gather(fronts, node, panel, updates, top, size)
        if not packed:
            break
        if pivots:
            sweep((panel, size, panel, size, top, pivots, top, size, packed))
            sweep((updates[node], rest, panel + 8 * pivots, size, pivots, rest, top, rest, packed))
    return done, taken


@written(_WIDTH)
def _substitute(lanes: Lanes, *arguments: Vector) -> None:
    """One front's part of L⁻¹ vector, or going `back`, of L⁻ᵀ vector."""
    panel, size, pivots, packed, vector, back = arguments
    columns, entries, values = lanes.at(panel, _WIDTH), lanes.at(panel), lanes.at(vector, _WIDTH)
    blocks, zero = (pivots + (_WIDTH - 1)) / _WIDTH, lanes.constant(0.0)
    for turn in lanes.range(0, blocks):
        j = _WIDTH * (back > 0).choose(blocks - 1 - turn, turn)
        with lanes.when(size < _SHORT):
            ahead = entries.after(
                _start(j, size, packed) + j + (back > 0).choose(lanes.word(-_AHEAD), _AHEAD)
            )
            for line in lanes.range(0, (size - j) * (pivots - j).at_most(_WIDTH) / 8 + 1):
                ahead.prefetch(8 * line)
        is_real = [j + c < pivots for c in _COLUMNS]
        numbers = [(j + c).at_most(pivots - 1) for c in _COLUMNS]
        starts = [_start(number, size, packed) for number in numbers]
        inverses = [
            real.choose(1 / entries[start + number], 0.0)
            for real, start, number in zip(is_real, starts, numbers, strict=True)
        ]
        below = [columns.read(starts[c] + j, _between(lanes, c + 1, size - j) & is_real[c]) for c in _COLUMNS]
        head, is_pivot = (
            values[j],
            [_between(lanes, c, is_real[c].choose(lanes.word(c + 1), 0)) for c in _COLUMNS],
        )
        later = 1, (size - j + (_WIDTH - 1)) / _WIDTH
        with lanes.when(back.equals(0)):
            part, solved = head, []
            for c in _COLUMNS:
                solved.append((part.lane(c) * inverses[c]).rounded)
                part = is_pivot[c].choose(solved[c], part - below[c] * solved[c])
            values[j] = part
            for block in lanes.range(*later):
                i = j + block * _WIDTH
                part, mask = values[i], _between(lanes, 0, size - i)
                for c in _COLUMNS:
                    part -= columns.read(starts[c] + i, mask) * solved[c]
                values[i] = part
        with lanes.when(back > 0):
            known = _between(lanes, 0, pivots - j).choose(
                zero, _between(lanes, 0, size - j).choose(head, zero)
            )
            sums = [Variable(column * known) for column in below]
            for block in lanes.range(*later):
                i = j + block * _WIDTH
                mask = _between(lanes, 0, size - i)
                part = mask.choose(values[i], zero)
                for c in _COLUMNS:
                    sums[c].value += columns.read(starts[c] + i, mask) * part
            rests, part = [head.lane(c) - _total(sums[c].value) for c in _COLUMNS], head
            for c in reversed(_COLUMNS):
                value = (rests[c] * inverses[c]).rounded
                part = is_pivot[c].choose(value, part)
                rests[:c] = [rests[other] - below[other].lane(c) * value for other in range(c)]
            values[j] = part


@kernel(_nrt=False)
def substitute(
    fronts: Fronts, sequence: Integers, factor: Floats, vector: Floats, local: Floats, first: int, last: int
) -> None:
    """These nodes' part of L⁻¹ vector (pass 0) and L⁻ᵀ vector (1). `local` holds a front and 8 more."""
    for back in range(first, last + 1):
        for step in range(len(sequence)):
            node = sequence[len(sequence) - 1 - step if back else step]
            members = fronts.members[fronts.starts[node] : fronts.starts[node + 1]]
            size, pivots = len(members), fronts.pivots[node]
            if pivots:
                for i in range(size):
                    local[i] = vector[members[i]]
                _substitute(
                    (
                        _address(factor, fronts.panels[node]),
                        size,
                        pivots,
                        fronts.packed[node],
                        _address(local, 0),
                        back,
                    )
                )
                for i in range(pivots if back else size):
                    vector[members[i]] = local[i]
