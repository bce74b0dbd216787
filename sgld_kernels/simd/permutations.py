"""A random order of n rows in each lane. It follows from the stream, so it can be made again and not kept."""

import math
from typing import Protocol

import numpy as np
from llvmlite import ir

from sgld_kernels.simd.lanes import Lanes, Memory, Variable, native_width
from sgld_kernels.simd.streams import Stream
from sgld_kernels.simd.vector import INDEX, REAL, WORD, Vector

_LISTED_ROWS = 2048
_SHORT = ir.IntType(16)
_ROUNDS = 8
_MIXER = 0x7FEB352D
_WINDOW = 128  # places whose rows are made together


class Permutation(Protocol):
    def __init__(self, lanes: Lanes, rows: Vector, radix: Vector) -> None: ...

    def renew(self, stream: Stream) -> None: ...

    def read(self, target: Memory, first: Vector, count: Vector) -> None:
        """The rows at `count` places from `first` on, which are at most 128."""


def permutation_for(rows: int) -> type[Permutation]:
    return Listed if rows <= _LISTED_ROWS else Keyed


def radix_for(rows: int) -> int:
    """The a a little above √n that has a multiple closest above n."""
    root = math.isqrt(rows)
    return min(range(root, root + root // 4 + 1), key=lambda radix: -rows % radix)


class Listed:
    """Fisher and Yates's shuffle, inside out: row i takes a place up to i, whose row moves to place i."""

    def __init__(self, lanes: Lanes, rows: Vector, radix: Vector) -> None:
        self.lanes, self.rows, self.order = lanes, rows, lanes.array(_LISTED_ROWS, _SHORT)

    def renew(self, stream: Stream) -> None:
        lanes, order = self.lanes, self.order
        for pair in lanes.range(0, (self.rows + 1) >> 1):
            for k, place in enumerate(stream.two_indices(2 * pair + 1, 2 * pair + 2)):
                order[2 * pair + k] = place.convert("trunc", _SHORT)
        for row in lanes.range(0, self.rows):
            for lane in range(lanes.width):
                own = order.view(0).view(lane, 1, lanes.width)
                place = own[row].convert("zext", WORD)
                own[row] = own[place]
                own[place] = row.convert("trunc", _SHORT)

    def read(self, target: Memory, first: Vector, count: Vector) -> None:
        for k in self.lanes.range(0, count):
            target[k] = self.order[first + k].convert("zext", WORD)


class Keyed:
    """A Feistel network on a place's two digits, high·a + low: each in turn is shifted by the other's hash.

    The few results past n go through it again. A round leaves the difference of two places' digits uniform,
    unless the hashed digits are equal, which has the chance 1/√n. After eight rounds, what is left of that
    changes the variance of any sum of rows by the order of 1/n of itself, even in a sorted table.
    """

    def __init__(self, lanes: Lanes, rows: Vector, radix: Vector) -> None:
        self.lanes, self.rows, self.radix = lanes, rows, radix
        self.across = max(1, 16 * native_width() // lanes.width)  # places at once, to hide latency
        self.keys = lanes.array(2 * _ROUNDS * self.across, INDEX)
        self.window, self.start = lanes.array(_WINDOW, INDEX), Variable(rows)

    def renew(self, stream: Stream) -> None:
        self.start.value = self.rows
        for key in self.lanes.range(0, 2 * _ROUNDS):
            value = (stream.word() >> 32).convert("trunc", INDEX)
            for k in self.lanes.each(self.across):
                self.keys[key * self.across + k] = value

    def read(self, target: Memory, first: Vector, count: Vector) -> None:
        with self.lanes.when((first < self.start.value) | (first + count > self.start.value + _WINDOW)):
            self.start.value = first
            self._fill_window(first)
        for k in self.lanes.range(0, count):
            target[k] = self.window[first - self.start.value + k].convert("zext", WORD)

    def _fill_window(self, first: Vector) -> None:
        lanes, width = self.lanes, self.across * self.lanes.width
        offsets = lanes.table(np.arange(width) // lanes.width, WORD).view(0, width)[0].convert("trunc", INDEX)
        rows, radix = self.rows.convert("trunc", INDEX), self.radix.convert("trunc", INDEX)
        highs, inverse = (rows + radix - 1) / radix, 1 / radix.convert("sitofp", REAL)
        keys = self.keys.view(0, width, width)
        for k in lanes.range(0, _WINDOW // self.across):
            row = Variable((offsets + (first + k * self.across).convert("trunc", INDEX)).at_most(rows - 1))
            is_open = Variable(row.value < rows)
            with lanes.repeating(lambda: is_open.value.any()):  # noqa: B023
                high = ((row.value.convert("sitofp", REAL) + 0.5) * inverse).convert("fptosi", INDEX)
                moving, other = Variable(high), Variable(row.value - high * radix)
                for turn in lanes.range(0, _ROUNDS):
                    linear = other.value * keys[2 * turn] + keys[2 * turn + 1]
                    moved = _shifted(moving.value, (turn & 1).equals(0).choose(highs, radix), linear)
                    moving.value, other.value = other.value, moved
                row.value = is_open.value.choose(moving.value * radix + other.value, row.value)
                is_open.value = row.value >= rows
            self.window.view(0, width, width)[k] = row.value


def _shifted(digit: Vector, radix: Vector, linear: Vector) -> Vector:
    """A linear hash is uniform on pairs. Mixing it breaks up the sums of four places that it would keep."""
    bits = (radix.convert("sitofp", REAL).bits >> 52).convert("trunc", INDEX) - 1022  # that the radix has
    mixed = (linear ^ (linear >> 16)) * _MIXER
    moved = digit + (((mixed >> bits) * radix) >> (32 - bits))
    return moved.call("umin", moved - radix)
