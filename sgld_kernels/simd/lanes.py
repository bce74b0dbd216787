"""Memory, loops and compilation for code that runs one chain in each SIMD lane."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

from sgld_kernels.simd.vector import INDEX, REAL, WORD, Vector, shaped

Place = Vector | int

_UNROLLED = 4
_ON_STACK = 2**13  # doubles in one array


@cache
def native_width() -> int:
    """The doubles in one of this processor's vector registers."""
    features = numba.config.CPU_FEATURES
    features = binding.get_host_cpu_features().flatten() if features is None else features
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


class Memory:
    """Doubles or words. Indexing reads or writes `width` neighbours, from the place `stride`·index."""

    def __init__(self, builder: Any, pointer: Any, element: Any, width: int = 1, stride: Place = 1) -> None:
        self.builder, self.pointer, self.element = builder, pointer, element
        self.width, self.stride = width, stride
        self._bytes = getattr(element, "width", 64) // 8

    def view(self, first: Place, width: int = 1, stride: Place = 1) -> "Memory":
        return Memory(self.builder, self.address(first), self.element, width, stride)

    def after(self, count: Place) -> "Memory":
        return self.view(count, self.width, self.stride)

    def address(self, index: Place) -> Any:
        place = self.stride * index
        return self.builder.gep(self.pointer, [place.value if isinstance(place, Vector) else WORD(place)])

    def _typed(self, index: Place) -> Any:
        return self.builder.bitcast(self.address(index), shaped(self.element, self.width).as_pointer())

    def prefetch(self, index: Place) -> None:
        pointer = self.builder.bitcast(self.address(index), cgutils.voidptr_t)
        _call(self.builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *map(INDEX, (0, 3, 1)))

    def __getitem__(self, index: Place) -> Vector:
        return Vector(self.builder, self.builder.load(self._typed(index), align=self._bytes))

    def __setitem__(self, index: Place, value: Any) -> None:
        vector = Vector(self.builder, self.element(0)).matched(value)[1].spread(self.width)
        self.builder.store(vector.value, self._typed(index), align=self._bytes)

    def read(self, index: Place, mask: Vector) -> Vector:
        """The doubles in the lanes of `mask`, and zero in the others, whose memory is not touched."""
        kind = shaped(REAL, self.width)
        arguments = self._typed(index), INDEX(8), mask.value, kind(None)
        return Vector(
            self.builder, _call(self.builder, f"llvm.masked.load.v{self.width}f64.p0", kind, *arguments)
        )

    def expanded(self, index: Place, mask: Vector) -> tuple[Vector, Vector]:
        """The next doubles, one for each lane of `mask`, with zero in the others; and how many they are."""
        builder, kind, bits = self.builder, shaped(REAL, self.width), ir.IntType(self.width)
        name = f"llvm.masked.expandload.v{self.width}f64"
        values = _call(builder, name, kind, self.address(index), mask.value, kind(None))
        count = builder.ctpop(builder.zext(builder.bitcast(mask.value, bits), WORD))
        return Vector(builder, values), Vector(builder, count)

    def write(self, index: Place, mask: Vector, vector: Vector) -> None:
        arguments = vector.value, self._typed(index), INDEX(8), mask.value
        _call(self.builder, f"llvm.masked.store.v{self.width}f64.p0", ir.VoidType(), *arguments)


class Variable:
    """A value that changes in a loop or a branch."""

    def __init__(self, first: Vector) -> None:
        self._builder = first.builder
        self._slot = cgutils.alloca_once(first.builder, first.value.type)
        self.value = first

    @property
    def value(self) -> Vector:
        return Vector(self._builder, self._builder.load(self._slot))

    @value.setter
    def value(self, vector: Vector) -> None:
        self._builder.store(vector.value, self._slot)


class Lanes:
    """The function being written. A `for` over one of its loops runs once, and writes the loop's body."""

    def __init__(self, builder: Any, width: int) -> None:
        self.builder, self.width = builder, width
        self.borrowed: list[Any] = []  # from the heap

    def widened(self, width: int) -> "Lanes":
        """The same function, for a part of it whose vectors have another width."""
        other = Lanes(self.builder, width)
        other.borrowed = self.borrowed
        return other

    def constant(self, number: float, element: Any = REAL) -> Vector:
        return Vector(self.builder, element(number)).spread(self.width)

    def word(self, number: Place) -> Vector:
        """One word for all the lanes."""
        return number if isinstance(number, Vector) else Vector(self.builder, WORD(number))

    @property
    def numbers(self) -> Vector:
        """Each lane's own."""
        return Vector(self.builder, ir.Constant(shaped(WORD, self.width), list(range(self.width))))

    def at(self, address: Vector, width: int = 1) -> Memory:
        return Memory(self.builder, self.builder.inttoptr(address.value, REAL.as_pointer()), REAL, width)

    def array(self, count: int, element: Any = REAL) -> Memory:
        """Room for `count` vectors, which are in registers if every index is a Python number."""
        builder = self.builder
        if count * self.width <= _ON_STACK:
            slots = cgutils.alloca_once(builder, shaped(element, self.width), size=WORD(count))
            slots.align = max(64, 8 * self.width)
        else:
            with builder.goto_entry_block():
                self.borrowed.append(
                    _call(builder, "malloc", cgutils.voidptr_t, WORD(8 * count * self.width + 64))
                )
                excess = builder.and_(builder.neg(builder.ptrtoint(self.borrowed[-1], WORD)), WORD(63))
                slots = builder.gep(self.borrowed[-1], [excess])
        return Memory(builder, builder.bitcast(slots, element.as_pointer()), element, self.width, self.width)

    def zeros(self, count: int) -> Memory:
        memory = self.array(count)
        for i in self.each(count):
            memory[i] = 0.0
        return memory

    def table(self, numbers: Any, element: Any = REAL) -> Memory:
        """Constants that are compiled in."""
        data = bytearray(np.asarray(numbers, float if element == REAL else np.int64).tobytes())
        module = self.builder.module
        stored = cgutils.global_constant(
            module, module.get_unique_name("table"), cgutils.make_bytearray(data)
        )
        stored.align = 8
        return Memory(self.builder, self.builder.bitcast(stored, element.as_pointer()), element)

    def range(self, start: Place, stop: Place) -> Iterator[Vector]:
        with cgutils.for_range(self.builder, self.word(stop).value, self.word(start).value) as loop:
            yield Vector(self.builder, loop.index)

    def each(self, count: int) -> Iterator[Place]:
        """A short loop written out, or a long one rolled up, so that code does not grow with the count."""
        return iter(range(count)) if count <= _UNROLLED else self.range(0, count)

    def copy(self, source: Memory, target: Memory, count: int) -> None:
        for i in self.each(count):
            target[i] = source[i]

    def when(self, flag: Vector) -> Any:
        return self.builder.if_then(flag.value)

    @contextmanager
    def repeating(self, condition: Callable[[], Vector]) -> Iterator[None]:
        test, body, after = (self.builder.append_basic_block(name) for name in ("test", "body", "after"))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().value, body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(after)


def written(width: int) -> Callable[[Callable[..., None]], Any]:
    """Turns a function that writes instructions into one that kernels call, with a tuple of integers."""

    def decorate(write: Callable[..., None]) -> Any:
        @intrinsic
        def function(_: Any, kinds: Any) -> Any:
            def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
                words = cgutils.unpack_tuple(builder, values[0])
                write(Lanes(builder, width), *(Vector(builder, word) for word in words))

            return numba.types.void(kinds), emit

        return function

    return decorate


def compiled(write: Callable[[Lanes, list], None], width: int) -> Callable[[tuple], None]:
    """A function of one tuple of numbers and C arrays, which `write` sees as `Vector`s and `Memory`s.

    It compiles on its first call, and runs without the interpreter's lock.
    """

    @intrinsic
    def body(typing: Any, kinds: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments: list[Vector | Memory] = []
            for kind, value in zip(kinds, cgutils.unpack_tuple(builder, values[0]), strict=True):
                if isinstance(kind, numba.types.Array):
                    data = context.make_array(kind)(context, builder, value).data
                    arguments.append(Memory(builder, data, context.get_data_type(kind.dtype)))
                else:
                    arguments.append(Vector(builder, value))
            write(lanes := Lanes(builder, width), arguments)
            for pointer in lanes.borrowed:
                _call(builder, "free", ir.VoidType(), pointer)
            return context.get_dummy_value()

        return numba.types.none(kinds), generate

    @numba.njit(nogil=True, no_cfunc_wrapper=True, _nrt=False)
    def kernel(arguments: tuple) -> None:
        body(arguments)

    return kernel
