"""The compiled kernels, on 32 lanes at a time. Their functions are the table's vector forms.

`run` interprets programs, whose every line is   target = function(Σ weight · left · right, other).
Its lanes hold a tile of points × rows. A program is a list of sections: the first runs once, and the others
once for each tile of points or, if they take means, once for each tile of points and rows.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, models, register_model

from poisson_fem.arrays import Floats, Integers
from poisson_fem.compiled import kernel
from sgld_kernels.expression import functions
from sgld_kernels.simd import elementary, lanes, vector

LANES = 32
_SUMS = 2 if lanes.native_width() == 8 else 1  # of so many lanes, that fit in the registers
# Rows are added plainly in runs of this many, and the runs with compensation.
_RUN = 32
# The lines (op, target, other, first term, last term), and the terms' weights and (left, right).
Lines = tuple[Integers, Floats, Integers]


# A line's op is a place in this table. The first leaves the sum as it is. A power is the C library's, since
# exp(y·log x) would lose digits.
OPS: dict[str, Callable[..., vector.Vector]] = {
    "sum": lambda x: x,
    "sqrt": lambda x: x.call("sqrt"),
    **{op: each.vector for op, each in functions.PRIMITIVES.items() if callable(each.vector)},
    "pow": lambda x, y: x.call("pow", y),
}

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):
    """An LLVM vector. Numba would keep an array's running sums in memory, and these stay in registers."""


_lanes = _Lanes("poisson_fem.lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


@intrinsic
def _load(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=8, typ=_VECTOR)

    return _lanes(array, types.intp), emit


@intrinsic
def _store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=8)

    return types.void(array, types.intp, _lanes), emit


@intrinsic
def _spread(_: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return vector.Vector(builder, values[0]).spread(LANES).value

    return _lanes(types.float64), emit


@intrinsic
def _add_product(_: Any, total: Any, weight: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        product = builder.fmul(builder.fmul(values[1], values[2]), values[3], flags=["contract"])
        return builder.fadd(values[0], product, flags=["contract"])

    return _lanes(_lanes, _lanes, _lanes, _lanes), emit


_OPTIONS = {
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
_inner, _inlined = njit(_nrt=False, **_OPTIONS), njit(forceinline=True, **_OPTIONS)


@intrinsic
def _apply(_: Any, op: Any, memory: Any, target: Any, other: Any, used: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        width = lanes.native_width()
        data = lanes.Memory(
            builder, context.make_array(memory)(context, builder, values[1]).data, vector.REAL
        )
        operands = [data.view(vector.Vector(builder, at), width, width) for at in values[2:4]]
        count = (vector.Vector(builder, values[4]) + (width - 1)) / width
        after = builder.append_basic_block()
        switch = builder.switch(values[0], after)
        for code, (name, function) in enumerate(OPS.items()):
            builder.position_at_end(builder.append_basic_block())
            switch.add_case(code, builder.block)
            arity = len(functions.PRIMITIVES[name].slopes) if name in functions.PRIMITIVES else 1
            for k in lanes.Lanes(builder, width).range(0, count):
                operands[0][k] = function(*(each[k] for each in operands[:arity]))
            builder.branch(after)
        builder.position_at_end(after)

    return types.void(types.intp, memory, types.intp, types.intp, types.intp), emit


@_inner
def _execute(lines: Lines, memory: Floats, used: int) -> None:
    code, weights, factors = lines
    for line in range(len(code)):
        op, target, other = code[line, 0], code[line, 1], code[line, 2]
        total = _spread(0.0)
        for term in range(np.uint64(code[line, 3]), np.uint64(code[line, 4])):
            left, right = _load(memory, factors[term, 0]), _load(memory, factors[term, 1])
            total = _add_product(total, _spread(weights[term]), left, right)
        _store(memory, target, total)
        if op:
            _apply(op, memory, target, other, used)


@_inner
def _bank(runs: Floats, high: Floats, low: Floats, used: int) -> None:
    """Add the first `used` lanes of each run to its sum high + low (Knuth's two-sum), and clear the runs."""
    for at in range(len(runs)):
        run = runs[at] if (at & (LANES - 1)) < used else 0.0
        total = high[at] + run
        part = total - high[at]
        low[at] += (high[at] - (total - part)) + (run - part)
        high[at] = total
        runs[at] = 0.0


@_inner
def _fold(means: Floats, high: Floats, low: Floats, width: int, rows: int) -> None:
    """Add up, pairwise, the lanes that belong to one point, and give each of them the mean."""
    for start in range(0, len(means), LANES):
        mean, large, small = means[start:], high[start:], low[start:]
        for lane in range(LANES):
            mean[lane] = large[lane] + (small[lane] if small[lane] == small[lane] else 0.0)
        half = LANES // 2
        while half >= width:
            for lane in range(half):
                mean[lane] += mean[lane + half]
            half //= 2
        for lane in range(LANES):
            mean[lane] = mean[lane] / rows if lane < width else mean[lane & (width - 1)]


@_inner
def _average(code: Lines, memory: Floats, table: Floats, columns_at: int, means: Floats, shift: int) -> None:
    """Run `code` over all rows, for a tile of 2^shift points. It adds each row's share to `means`."""
    size, rows, height = len(means), table.shape[1], LANES >> shift
    high, low = memory[len(memory) - size :], memory[len(memory) - 2 * size :]
    for at in range(size):
        means[at] = high[at] = low[at] = 0.0
    for tile, row in enumerate(range(0, rows, height)):
        count = min(height, rows - row)
        for column in range(len(table)):
            at = columns_at + column * LANES
            if height == 1:
                _store(memory, at, _spread(table[column, row]))
            elif count == LANES:
                _store(memory, at, _load(table, column * rows + row))
            else:
                for lane in range(LANES):
                    memory[at + lane] = table[column, row + min(lane >> shift, count - 1)]
        if count < height or tile % _RUN == _RUN - 1:
            _bank(means, high, low, np.intp(LANES))
        _execute(code, memory, count << shift)
        if row + count == rows:
            _bank(means, high, low, count << shift)
    _fold(means, high, low, 1 << shift, rows)


@_inlined
def _aligned(memory: Floats) -> Floats:
    return memory[np.intp(-(memory.ctypes.data // 8) % 8) :]


def _named_after_sources(kernel: Any) -> Any:
    """Numba's cache watches only this file, so the kernel's name there tells of the others."""
    sources = (Path(str(module.__file__)).read_bytes() for module in (functions, elementary, lanes, vector))
    kernel.__qualname__ += f"_{zlib.crc32(b''.join(sources)):x}"
    return kernel


@kernel(error_model="numpy")
@_named_after_sources
def run(
    code: Integers,
    weights: Floats,
    factors: Integers,
    sections: Integers,
    outputs: Integers,
    scales: Floats,
    memory: Floats,
    constants: Floats,
    table: Floats,
    points: Floats,
    results: Floats,
    first: int,
    last: int,
) -> None:
    """Fill results[:, first:last]. Memory starts with 1, the constants, the coordinates and the columns."""
    memory = _aligned(memory)
    _store(memory, 0, _spread(1.0))
    for k in range(len(constants)):
        _store(memory, (1 + k) * LANES, _spread(constants[k]))
    points_at = (1 + len(constants)) * LANES
    columns_at = points_at + points.shape[1] * LANES
    _execute((code[: sections[0, 1]], weights, factors), memory, np.intp(LANES))

    while first < last:
        # The last few points leave lanes free, which go to the rows.
        shift, left = 0, last - first
        while 1 << shift < LANES and (2 << shift <= left or (1 << shift < left and table.shape[1] < LANES)):
            shift += 1
        count, mask = min(left, 1 << shift), (1 << shift) - 1
        for axis in range(points.shape[1]):
            coordinates, tile = memory[points_at + axis * LANES :], points[first:]
            for lane in range(LANES):
                coordinates[lane] = tile[np.uint64(min(lane & mask, count - 1)), axis]
        for k in range(1, len(sections)):
            part = code[sections[k, 0] : sections[k, 1]], weights, factors
            means = memory[sections[k, 2] : sections[k, 3]]
            if len(means):
                _average(part, memory, table, columns_at, means, shift)
            else:
                _execute(part, memory, np.intp(LANES) if len(table) else count)
        for k in range(len(outputs)):
            result, source, scale = results[k, first:], memory[outputs[k] :], scales[k]
            for lane in range(count):
                result[lane] = scale * source[lane]
        first += count


@kernel(error_model="numpy")
def sum_newton(
    lines: Integers, weights: Floats, nodes: Floats, factors: Floats, points: Floats, results: Floats
) -> None:
    """results[q] = Σ_lines N[a] N[b] Σ_k weights[first + k, q] N_k(last axis), for an even number of q.

    A line is (a, b, first, length). N has N_0 = 1, N_{k+1} = N_k (t − nodes[k]) factors[k], axes reversed.
    """
    dimension, size, outputs = points.shape[1], len(nodes), len(results)
    totals_at = dimension * size * LANES
    memory = _aligned(np.empty(totals_at + (outputs + 1) * LANES))
    zero, one = _spread(0.0), _spread(1.0)
    for start in range(0, len(points), LANES):
        count = min(LANES, len(points) - start)
        for axis in range(dimension):
            at = axis * size * LANES
            for lane in range(LANES):
                memory[at + lane] = points[start + min(lane, count - 1), dimension - 1 - axis]
            t, newton = _load(memory, at), one
            for k in range(size):
                _store(memory, at + k * LANES, newton)
                distance = _add_product(t, _spread(-nodes[k]), one, one)
                newton = _add_product(zero, _spread(factors[k]), distance, newton)
        for q in range(outputs):
            _store(memory, totals_at + q * LANES, zero)
        for line in range(len(lines)):
            a, b = _load(memory, lines[line, 0] * LANES), _load(memory, lines[line, 1] * LANES)
            for q in range(0, outputs, _SUMS):
                even = odd = zero
                for k in range(lines[line, 3]):
                    newton, term = _load(memory, k * LANES), np.uint64(lines[line, 2] + k)
                    even = _add_product(even, one, _spread(weights[term, np.uint64(q)]), newton)
                    if _SUMS == 2:
                        odd = _add_product(odd, one, _spread(weights[term, np.uint64(q + 1)]), newton)
                at = totals_at + q * LANES
                _store(memory, at, _add_product(_load(memory, at), a, b, even))
                if _SUMS == 2:
                    _store(memory, at + LANES, _add_product(_load(memory, at + LANES), a, b, odd))
        for q in range(outputs):
            result, total = results[q, start:], memory[totals_at + q * LANES :]
            for lane in range(count):
                result[lane] = total[lane]
