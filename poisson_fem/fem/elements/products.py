"""Products with an element's small tables, on which BLAS spends most of its time in packing its operands."""

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.compiled import kernel
from sgld_kernels.simd.lanes import Lanes, Variable, native_width, written
from sgld_kernels.simd.vector import Vector

_WIDTH, _ROWS = max(native_width(), 4), 6  # twice so many sums stay in registers


def along(table: Floats, values: Floats, later: int) -> Floats:
    """The table applied to the index of `values` that has so many entries after it. The result is flat."""
    (rows, depth), runs = table.shape, values.size // table.shape[1]
    values, result = np.asarray(values, float), np.empty(runs * rows)
    if later == 1:
        _multiply(values.ravel(), table.T.ravel(), result, 1, runs, rows, depth, depth, 1)
    else:
        _multiply(table.ravel(), values.ravel(), result, runs // later, rows, later, depth, depth, 1)
    return result


def inner(first: Floats, second: Floats) -> Floats:
    """firstᵀ second."""
    result = np.empty((first.shape[1], second.shape[1]))
    _multiply(first.ravel(), second.ravel(), result.ravel(), 1, *result.shape, len(first), 1, len(result))
    return result


@written(_WIDTH)
def _tiles(lanes: Lanes, *arguments: Vector) -> None:
    """A tile that would pass the last row or column is moved back, and computes some entries again."""
    left, right, result, count, rows, columns, depth, row_step, depth_step = arguments
    for vectors, is_due in (2, columns >= _WIDTH), (1, columns < _WIDTH):
        mask = lanes.numbers < (columns if vectors == 1 else _WIDTH)
        with lanes.when(is_due):
            for batch in lanes.range(0, count):
                rights = lanes.at(right, _WIDTH).after(batch * depth * columns)
                results = lanes.at(result, _WIDTH).after(batch * rows * columns)
                for band in lanes.range(0, (rows + (_ROWS - 1)) / _ROWS):
                    down = [(band * _ROWS + i).at_most(rows - 1) for i in range(_ROWS)]
                    lefts = [lanes.at(left).after(i * row_step) for i in down]
                    for tile in lanes.range(0, (columns + (2 * _WIDTH - 1)) / (2 * _WIDTH)):
                        last = (columns - _WIDTH).at_least(0)
                        across = [((2 * tile + j) * _WIDTH).at_most(last) for j in range(vectors)]
                        sums = [[Variable(lanes.constant(0.0)) for _ in across] for _ in down]
                        for k in lanes.range(0, depth):
                            factors = [rights.read(k * columns + j, mask) for j in across]
                            for row, totals in zip(lefts, sums, strict=True):
                                for total, factor in zip(totals, factors, strict=True):
                                    total.value += row[k * depth_step] * factor
                        for i, totals in zip(down, sums, strict=True):
                            for j, total in zip(across, totals, strict=True):
                                results.write(i * columns + j, mask, total.value)


@kernel(_nrt=False)
def _multiply(left: Floats, right: Floats, result: Floats, *sizes: int) -> None:
    """One matrix, which may have any strides, times each of `count` others."""
    _tiles((np.int64(left.ctypes.data), np.int64(right.ctypes.data), np.int64(result.ctypes.data), *sizes))
