"""Sums over rows with one point in each lane: the predictors t = D·w, their link's adjoints a, and Dᵀa.

These loops are about twice as fast as BLAS with a pass over memory between its two products.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from sgld_kernels.expression.graph import Node
from sgld_kernels.simd.lanes import Lanes, compiled, native_width
from sgld_kernels.simd.matrices import multiply
from sgld_kernels.simd.vector import WORD
from sgld_kernels.tape import Tape, invariants

_CHUNK = 32  # rows


def link_width() -> int:
    """Two registers of points, where there are registers enough."""
    return 16 if native_width() == 8 else native_width()


class Link(NamedTuple):
    """The first roots are the adjoints of the `predictors` with data. The others are only summed."""

    roots: tuple[Node, ...]
    predictors: tuple[Node, ...]
    spans: tuple[tuple[int, int, int], ...]  # each one's first slot, first column and length
    plain: tuple[Node, ...]  # the predictors without data, which have the last slots
    features: tuple[Node, ...]
    slots: int
    columns: int


class LinkArguments(NamedTuple):
    points: Any  # a multiple of the width
    first_row: Any
    rows: Any
    weights: Any  # (slots, points)
    matrix: Any  # (all rows, columns)
    table: Any  # (features, all rows)
    all_rows: Any
    slopes: Any  # (slots, points): Dᵀa in the designs' slots
    sums: Any  # (other roots, points)
    keeps: Any  # whether to fill the values
    values: Any  # (roots, rows, points)


@lru_cache(maxsize=32)
def link_kernel(link: Link) -> Callable[[tuple], None]:
    def write(lanes: Lanes, values: list) -> None:
        given = LinkArguments(*values)
        for block in lanes.range(0, given.points / lanes.width):
            _write_block(lanes, link, given, block * lanes.width)

    return compiled(write, link_width())


def _write_block(lanes: Lanes, link: Link, given: LinkArguments, point: Any) -> None:
    designs, plain, others = len(link.predictors), len(link.plain), len(link.roots) - len(link.predictors)
    tape = Tape(lanes, [*link.predictors, *link.features, *link.plain], link.roots)
    spans, values = lanes.table(link.spans, WORD), lanes.array(designs * _CHUNK)
    weights, slopes, sums = lanes.array(link.slots), lanes.zeros(link.slots), lanes.zeros(others)
    lanes.copy(given.weights.view(point, lanes.width, given.points), weights, link.slots)
    lanes.copy(weights.after(link.slots - plain), tape.cells.after(designs + len(link.features)), plain)
    tape.run(invariants(link.roots, link.features))
    for chunk in lanes.range(0, (given.rows + (_CHUNK - 1)) / _CHUNK):
        count, row = (given.rows - chunk * _CHUNK).at_most(_CHUNK), given.first_row + chunk * _CHUNK
        for j in lanes.each(designs):
            rows, own = given.matrix.view(row * link.columns + spans[3 * j + 1]), weights.after(spans[3 * j])
            multiply(lanes, rows, (count, spans[3 * j + 2]), (link.columns, 1), own, values.after(_CHUNK * j))
        for k in lanes.range(0, count):
            at_row = values.view(k, lanes.width, lanes.width * _CHUNK)
            lanes.copy(at_row, tape.cells, designs)
            lanes.copy(
                given.table.view(row + k, 1, given.all_rows), tape.cells.after(designs), len(link.features)
            )
            tape.run(link.roots)
            for j, value in tape.each(link.roots[:designs]):
                at_row[j] = value
            for j, value in tape.each(link.roots[designs:]):
                sums[j] += value
            with lanes.when(given.keeps > 0):
                first = (chunk * _CHUNK + k) * given.points + point
                for j, value in tape.each(link.roots):
                    given.values.view(first, lanes.width, given.rows * given.points)[j] = value
        for j in lanes.each(designs):
            rows, own = given.matrix.view(row * link.columns + spans[3 * j + 1]), slopes.after(spans[3 * j])
            multiply(
                lanes, rows, (spans[3 * j + 2], count), (1, link.columns), values.after(_CHUNK * j), own, own
            )
    lanes.copy(slopes, given.slopes.view(point, lanes.width, given.points), link.slots)
    lanes.copy(sums, given.sums.view(point, lanes.width, given.points), others)
