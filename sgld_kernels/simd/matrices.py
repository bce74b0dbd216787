"""Matrices in vector code: products with one vector in each lane, and transposition in registers."""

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


def totals(pieces: list[Vector]) -> list[Vector]:
    """The sum of each piece's lanes, taken in pairs."""
    whole = concatenated(pieces)
    while whole.width > len(pieces):
        places = (list(range(first, whole.width, 2)) for first in (0, 1))
        even, odd = (shuffle(whole.builder, whole.value, whole.value, each) for each in places)
        whole = Vector(whole.builder, even) + Vector(whole.builder, odd)
    return [whole.lane(k) for k in range(len(pieces))]


def transposed(pieces: list[Vector]) -> list[Vector]:
    """Stack the pieces into square blocks, and transpose every block at once by swapping its corners."""
    count, width, builder = pieces[0].width, len(pieces), pieces[0].builder
    if width < count or count == 1:
        return [joined([piece.lane(j) for piece in pieces]) for j in range(count)]
    rows = [concatenated(pieces[i::count]).value for i in range(count)]
    for bit in (1 << k for k in range(count.bit_length() - 1)):
        low = [width + i - bit if i & bit else i for i in range(width)]
        high = [k + bit for k in low]
        for i in (i for i in range(count) if not i & bit):
            a, b = rows[i], rows[i + bit]
            rows[i], rows[i + bit] = shuffle(builder, a, b, low), shuffle(builder, a, b, high)
    return [Vector(builder, row) for row in rows]
