"""Values that write LLVM instructions as Python computes with them.

A value is a double, a 64-bit word or a flag: one for each lane, or one for all. No instruction carries a
fast-math flag. A product is fused into the sum that takes it here, and not where the optimizer sees fit,
so a lane's result is the same at every width.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

REAL, WORD, FLAG, INDEX = ir.DoubleType(), ir.IntType(64), ir.IntType(1), ir.IntType(32)


def shaped(element: Any, width: int) -> Any:
    return element if width == 1 else ir.VectorType(element, width)


def shuffle(builder: Any, first: Any, second: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INDEX, len(places)), places))


def _operator(real: str | None, word: str, swapped: bool = False) -> Callable[["Vector", Any], "Vector"]:
    def apply(self: "Vector", other: Any) -> "Vector":
        values = [each.value for each in self.matched(other)]
        emit = getattr(self.builder, real if real and self.element == REAL else word)
        return Vector(self.builder, emit(*(values[::-1] if swapped else values)))

    return apply


def _comparison(relation: str) -> Callable[["Vector", Any], "Vector"]:
    def apply(self: "Vector", other: Any) -> "Vector":
        emit = self.builder.fcmp_ordered if self.element == REAL else self.builder.icmp_signed
        return Vector(self.builder, emit(relation, *(each.value for each in self.matched(other))))

    return apply


class Vector:
    """Comparisons with NaN are false, and shifts bring in zeros."""

    def __init__(self, builder: Any, value: Any, factors: tuple["Vector", "Vector"] | None = None) -> None:
        self.builder, self.value, self.factors = builder, value, factors
        self.width: int = getattr(value.type, "count", 1)
        self.element = getattr(value.type, "element", value.type)

    def spread(self, width: int) -> "Vector":
        if width == self.width:
            return self
        blank = ir.Constant(shaped(self.element, width), ir.Undefined)
        first = self.builder.insert_element(blank, self.value, INDEX(0))
        return Vector(self.builder, shuffle(self.builder, first, blank, [0] * width))

    def matched(self, *others: Any) -> list["Vector"]:
        """This and the others, which may be Python numbers, at one width."""
        cast = float if self.element == REAL else int
        vectors = [
            each if isinstance(each, Vector) else Vector(self.builder, self.element(cast(each)))
            for each in (self, *others)
        ]
        return [each.spread(max(vector.width for vector in vectors)) for each in vectors]

    def call(self, name: str, *others: Any) -> "Vector":
        """One of LLVM's intrinsics whose arguments and result have one type."""
        values = [each.value for each in self.matched(*others)]
        kind = values[0].type
        suffix = (f"v{kind.count}" if hasattr(kind, "count") else "") + self.element.intrinsic_name
        return Vector(self.builder, self._invoke(f"llvm.{name}.{suffix}", values))

    def by_lane(self, name: str) -> "Vector":
        """A function of the C library, called for each lane in turn."""
        results = [self._invoke(name, [self.lane(lane).value]) for lane in range(self.width)]
        return joined([Vector(self.builder, result) for result in results])

    def _invoke(self, name: str, values: list) -> Any:
        kind = ir.FunctionType(values[0].type, [value.type for value in values])
        module = self.builder.module
        return self.builder.call(module.globals.get(name) or ir.Function(module, kind, name), values)

    def lane(self, lane: int) -> "Vector":
        if self.width == 1:
            return self
        return Vector(self.builder, self.builder.extract_element(self.value, INDEX(lane)))

    def convert(self, instruction: str, element: Any) -> "Vector":
        return Vector(
            self.builder, getattr(self.builder, instruction)(self.value, shaped(element, self.width))
        )

    @property
    def bits(self) -> "Vector":
        return self.convert("bitcast", WORD)

    @property
    def real(self) -> "Vector":
        """The double that has these bits."""
        return self.convert("bitcast", REAL)

    @property
    def rounded(self) -> "Vector":
        """The same value, which no later sum will fuse."""
        return Vector(self.builder, self.value)

    def choose(self, yes: Any, no: Any) -> "Vector":
        """`yes` where this flag is set, else `no`. Two Python numbers are taken as doubles."""
        model = next((each for each in (yes, no) if isinstance(each, Vector)), Vector(self.builder, REAL(0)))
        values = [each.value for each in model.matched(self, yes, no)[1:]]
        return Vector(self.builder, self.builder.select(*values))

    def seldom(self, yes: Callable[[], "Vector"], no: Any) -> "Vector":
        """`choose`, for a costly `yes` that is computed only if some lane needs it."""
        builder = self.builder
        usual = Vector(builder, REAL(0)).matched(self, no)[2]
        before = builder.block
        with builder.if_then(self.any().value, likely=False):
            rare, inside = self.choose(yes(), usual), builder.block
        merged = builder.phi(usual.value.type)
        merged.add_incoming(usual.value, before)
        merged.add_incoming(rare.value, inside)
        return Vector(builder, merged)

    def any(self) -> "Vector":
        packed = self.builder.bitcast(self.value, ir.IntType(self.width))
        return Vector(self.builder, self.builder.icmp_unsigned("!=", packed, packed.type(0)))

    def at_least(self, bound: Any) -> "Vector":
        return (self < bound).choose(bound, self)

    def at_most(self, bound: Any) -> "Vector":
        return (self > bound).choose(bound, self)

    def __mul__(self, other: Any) -> "Vector":
        a, b = self.matched(other)
        product = a._times(b)
        return Vector(self.builder, product.value, (a, b)) if self.element == REAL else product

    def __add__(self, other: Any) -> "Vector":
        if isinstance(other, Vector) and other.factors:
            return other.factors[0].call("fmuladd", other.factors[1], self)
        return self.factors[0].call("fmuladd", self.factors[1], other) if self.factors else self._plus(other)

    def __neg__(self) -> "Vector":
        if self.factors:
            return -self.factors[0] * self.factors[1]
        return Vector(self.builder, self.builder.fneg(self.value)) if self.element == REAL else self._from(0)

    def __sub__(self, other: Any) -> "Vector":
        return self + -other

    def __rsub__(self, other: Any) -> "Vector":
        return -self + other

    def __abs__(self) -> "Vector":
        return self.call("fabs")

    def __invert__(self) -> "Vector":
        return self ^ (1 if self.element == FLAG else -1)

    _times, _plus, _from = _operator("fmul", "mul"), _operator("fadd", "add"), _operator(None, "sub", True)
    __radd__, __rmul__ = __add__, __mul__
    __truediv__, __rtruediv__ = _operator("fdiv", "udiv"), _operator("fdiv", "udiv", True)
    __and__, __or__, __xor__ = _operator(None, "and_"), _operator(None, "or_"), _operator(None, "xor")
    __lshift__, __rlshift__ = _operator(None, "shl"), _operator(None, "shl", True)
    __rshift__, __mod__ = _operator(None, "lshr"), _operator(None, "urem")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    equals = _comparison("==")


def joined(scalars: list[Vector]) -> Vector:
    """The vector with these lanes."""
    if len(scalars) == 1:
        return scalars[0]
    builder = scalars[0].builder
    value = ir.Constant(shaped(scalars[0].element, len(scalars)), ir.Undefined)
    for lane, scalar in enumerate(scalars):
        value = builder.insert_element(value, scalar.value, INDEX(lane))
    return Vector(builder, value)


def out_of_line(name: str, function: Callable[..., Vector], *arguments: Vector) -> Vector:
    """function(*arguments) by a call to one copy of its code."""
    first, *_ = matched = arguments[0].matched(*arguments[1:])
    module, name = first.builder.module, f"across_lanes.{name}.{first.width}"
    if name not in module.globals:
        copy = ir.Function(module, ir.FunctionType(first.value.type, [first.value.type] * len(matched)), name)
        copy.linkage = "internal"
        copy.attributes.add("noinline")
        builder = ir.IRBuilder(copy.append_basic_block())
        builder.ret(function(*(Vector(builder, argument) for argument in copy.args)).value)
    return Vector(first.builder, first.builder.call(module.globals[name], [each.value for each in matched]))
