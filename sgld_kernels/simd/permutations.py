"""A random order of n rows in each lane. It follows from the stream, so it can be made again and not kept."""

import math
from typing import Protocol

import numpy as np
from llvmlite import ir

from sgld_kernels.simd.lanes import Lanes, Memory, Variable, native_width
from sgld_kernels.simd.matrices import picked
from sgld_kernels.simd.streams import Stream
from sgld_kernels.simd.vector import INDEX, REAL, WORD, Vector, joined

_LISTED_ROWS, _SHORT_ROWS = 2048, 2**14
_SHORT = ir.IntType(16)
_ROUNDS = 8
_WINDOW = 128  # places whose rows are made together


class Permutation(Protocol):
    def __init__(self, lanes: Lanes, rows: Vector, radix: Vector) -> None: ...

    def renew(self, stream: Stream) -> None: ...

    def read(self, target: Memory, first: Vector, count: Vector) -> None:
        """The rows at `count` places from `first` on, which are at most 128."""


def permutation_for(rows: int) -> type[Permutation]:
    return Listed if rows <= _LISTED_ROWS else ShortKeyed if rows <= _SHORT_ROWS else Keyed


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
            owns = [order.view(0).view(lane, 1, lanes.width) for lane in range(lanes.width)]
            places = [own[row].convert("zext", WORD) for own in owns]
            # One store for all the lanes, since stores of 16 bits are slow.
            order[row] = joined([own[place] for own, place in zip(owns, places, strict=True)])
            for own, place in zip(owns, places, strict=True):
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

    element, mixer = INDEX, 0x7FEB352D

    def __init__(self, lanes: Lanes, rows: Vector, radix: Vector) -> None:
        self.lanes, self.rows, self.radix = lanes, rows, radix
        # Eight registers of places go through the rounds together, to hide their latency.
        self.across = min(_WINDOW, max(1, 512 * native_width() // (self.element.width * lanes.width)))
        self.keys = lanes.array(2 * _ROUNDS, self.element)
        self.window, self.start = lanes.array(_WINDOW, self.element), Variable(rows)

    def renew(self, stream: Stream) -> None:
        self.start.value = self.rows
        for key in self.lanes.range(0, 2 * _ROUNDS):
            self.keys[key] = (stream.word() >> 32).convert("trunc", self.element)

    def read(self, target: Memory, first: Vector, count: Vector) -> None:
        with self.lanes.when((first < self.start.value) | (first + count > self.start.value + _WINDOW)):
            self.start.value = first
            self._fill_window(first)
        for k in self.lanes.range(0, count):
            target[k] = self.window[first - self.start.value + k].convert("zext", WORD)

    def _fill_window(self, first: Vector) -> None:
        lanes, element, width = self.lanes, self.element, self.across * self.lanes.width
        offsets = (
            lanes.table(np.arange(width) // lanes.width, WORD).view(0, width)[0].convert("trunc", element)
        )
        rows, radix = self.rows.convert("trunc", element), self.radix.convert("trunc", element)
        highs = (rows + radix - 1) / radix
        bases = lanes.widened(width).array(2, element)
        bases[0], bases[1] = highs, radix
        for k in lanes.range(0, _WINDOW // self.across):
            row = Variable((offsets + (first + k * self.across).convert("trunc", element)).at_most(rows - 1))
            is_open = Variable(row.value < rows)
            with lanes.repeating(lambda: is_open.value.any()):  # noqa: B023
                high = self._quotient(row.value, radix)
                moving, other = Variable(high), Variable(row.value - high * radix)
                for turn in lanes.range(0, _ROUNDS):
                    factor, shift = (
                        picked(self.keys[2 * turn + j], [*range(lanes.width)] * self.across) for j in (0, 1)
                    )
                    base, linear = bases[turn & 1], other.value * factor + shift
                    # A linear hash is uniform on pairs. Mixing breaks up the sums of four that it keeps.
                    moved = moving.value + self._below(
                        base, (linear ^ (linear >> element.width // 2)) * self.mixer
                    )
                    moving.value, other.value = other.value, moved.call("umin", moved - base)
                row.value = is_open.value.choose(moving.value * radix + other.value, row.value)
                is_open.value = row.value >= rows
            self.window.view(0, width, width)[k] = row.value

    def _quotient(self, row: Vector, radix: Vector) -> Vector:
        inverse = 1 / radix.convert("sitofp", REAL)
        return ((row.convert("sitofp", REAL) + 0.5) * inverse).convert("fptosi", INDEX)

    def _below(self, radix: Vector, word: Vector) -> Vector:
        bits = (radix.convert("sitofp", REAL).bits >> 52).convert("trunc", INDEX) - 1022  # that the radix has
        return ((word >> bits) * radix) >> (32 - bits)


class ShortKeyed(Keyed):
    """The same in 16 bits, which is twice as fast. A hash still has 400 values for each of a digit."""

    element, mixer = _SHORT, 0x2C95

    def _quotient(self, row: Vector, radix: Vector) -> Vector:
        low = self._below((2**16 - 1) / radix, row)  # too small by at most one
        return (row - low * radix < radix).choose(low, low + 1)

    def _below(self, radix: Vector, word: Vector) -> Vector:
        return ((word.convert("zext", INDEX) * radix.convert("zext", INDEX)) >> 16).convert("trunc", _SHORT)
