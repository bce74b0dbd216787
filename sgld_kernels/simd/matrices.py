"""Matrices in vector code: products with one vector in each lane, and transposition in registers."""

from collections.abc import Sequence
from operator import add

from sgld_kernels.simd.lanes import Lanes, Memory, Place, Variable
from sgld_kernels.simd.vector import Vector, joined, shuffle

_SUMS = 8  # at a time, which keeps the multipliers busy


def multiply(
    lanes: Lanes,
    matrix: Memory,
    shape: tuple[Place, Place],
    strides: tuple[int, int],
    vector: Memory,
    result: Memory,
    base: Memory | None = None,
) -> None:
    """result = base + matrix·vector, as loops. The `base` may be the result, and the vector may not."""
    rows, columns = shape
    together = -(-rows // -(-rows // _SUMS)) if isinstance(rows, int) else _SUMS
    for block in lanes.range(0, (lanes.word(rows) + (together - 1)) / together):
        own = [(block * together + i).at_most(rows - 1) for i in range(together)]  # the last may repeat
        sums = [Variable(lanes.constant(0.0)) for _ in own]
        lines = [matrix.view(i * strides[0], 1, strides[1]) for i in own]
        for j in lanes.range(0, columns):
            entry = vector[j]
            for total, line in zip(sums, lines, strict=True):
                total.value += line[j] * entry
        totals = [total.value + base[i] if base else total.value for i, total in zip(own, sums, strict=True)]
        for i, value in zip(own, totals, strict=True):
            result[i] = value


def concatenated(pieces: list[Vector]) -> Vector:
    if len(pieces) == 1:
        return pieces[0]
    a, b = concatenated(pieces[: len(pieces) // 2]), concatenated(pieces[len(pieces) // 2 :])
    return Vector(a.builder, shuffle(a.builder, a.value, b.value, list(range(2 * a.width))))


def picked(vector: Vector, places: Sequence[int]) -> Vector:
    if len(places) == 1 or vector.width == 1:
        return vector.lane(places[0]).spread(len(places))
    return Vector(vector.builder, shuffle(vector.builder, vector.value, vector.value, list(places)))


def _corners(a: Vector, b: Vector, bit: int) -> tuple[Vector, Vector]:
    """Two rows, after the swap of a's lanes that have this bit with b's lanes that do not."""
    low = [a.width + i - bit if i & bit else i for i in range(a.width)]
    first, second = (shuffle(a.builder, a.value, b.value, [k + shift for k in low]) for shift in (0, bit))
    return Vector(a.builder, first), Vector(a.builder, second)


def totals(pieces: list[Vector]) -> Vector:
    """In lane k, the sum of the k-th piece's lanes, taken in pairs."""
    count = len(pieces)
    for bit in (1 << k for k in range(count.bit_length() - 1)):
        pieces = [add(*_corners(a, b, bit)) for a, b in zip(pieces[::2], pieces[1::2], strict=True)]
    (whole,) = pieces
    while (half := whole.width // 2) >= count:
        whole = picked(whole, range(half)) + picked(whole, range(half, 2 * half))
    return whole


def transposed(pieces: list[Vector]) -> list[Vector]:
    """Stack the pieces into square blocks, and transpose every block at once by swapping its corners."""
    count = pieces[0].width
    if len(pieces) < count or count == 1:
        return [joined([piece.lane(j) for piece in pieces]) for j in range(count)]
    rows = [concatenated(pieces[i::count]) for i in range(count)]
    for bit in (1 << k for k in range(count.bit_length() - 1)):
        for i in (i for i in range(count) if not i & bit):
            rows[i], rows[i + bit] = _corners(rows[i], rows[i + bit], bit)
    return rows
