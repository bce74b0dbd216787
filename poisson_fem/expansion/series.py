"""Taylor coefficients g^(k)(x)/k!, k = 0, 1, 2, …, of the functions that a loss may call.

Each comes from its function's differential equation, and starts from values that keep their relative
accuracy in the tails.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, cycle
from math import pi, sqrt

import sympy
from sympy.codegen.cfunctions import expm1

from poisson_fem.expansion.machine import Op
from poisson_fem.expansion.tape import ONE, ZERO, Tape, Value, scaled
from sgld_kernels import functions

Series = Iterator[Value]


def is_zero(tape: Tape, x: Value) -> Value:
    """1 at zero, and 0 elsewhere."""
    return scaled(4.0, tape.times(tape.call(Op.STEP, x), tape.call(Op.STEP, scaled(-1.0, x))))


def whole_power(tape: Tape, x: Value, exponent: int) -> Value:
    if exponent == 0:
        return ONE
    # A node of its own: the powers of x's numerical factor alone might overflow.
    x = x if 0.01 < abs(x[0]) < 100 and exponent < 32 else tape.call(Op.SUM, x)
    root = whole_power(tape, x, exponent // 2)
    square = tape.times(root, root)
    return tape.times(square, x) if exponent % 2 else square


def binomials(tape: Tape, exponent: Value) -> Series:
    """(1 + t)^exponent."""
    coefficient = ONE
    for k in count():
        yield coefficient
        coefficient = scaled(1 / (k + 1), tape.times(coefficient, tape.add(exponent, (-k, 0))))


def logarithm(value: Value) -> Series:
    """value + log(1 + t)."""
    yield value
    yield from (((-1) ** (k + 1) / k, 0) for k in count(1))


def periodic(*derivatives: Value) -> Series:
    """The function whose derivatives repeat."""
    factor = 1.0
    for k, derivative in enumerate(cycle(derivatives), 1):
        yield scaled(factor, derivative)
        factor /= k


def _integral(value: Value, slope: Series) -> Series:
    yield value
    yield from (scaled(1 / k, coefficient) for k, coefficient in enumerate(slope, 1))


def _riccati(tape: Tape, value: Value, slope: Value, growth: Value, square: float) -> Series:
    """g = value + u, with u' = slope + growth·u + square·u²."""
    known = [value, slope]
    yield from known
    for k in count(1):
        products = [(square, known[j], known[k - j]) for j in range(1, k)]
        known.append(scaled(1 / (k + 1), tape.dot([(1.0, growth, known[k]), *products])))
        yield known[-1]


def _decay(tape: Tape, x: Value) -> Value:
    """exp(−|x|)."""
    return tape.call(Op.EXP, scaled(-1.0, tape.call(Op.MAX, x, scaled(-1.0, x))))


def shares(tape: Tape, x: Value) -> tuple[Value, Value]:
    """sigmoid(x) and sigmoid(−x)."""
    decay = _decay(tape, x)
    larger = tape.call(Op.RECIPROCAL, tape.add(ONE, decay))
    up, down = (tape.times(larger, tape.call(Op.ONE_OR, scaled(sign, x), decay)) for sign in (1.0, -1.0))
    return up, down


def logaddexp(tape: Tape, a: Value, b: Value) -> Value:
    decay = _decay(tape, tape.add(a, scaled(-1.0, b)))
    return tape.add(tape.call(Op.MAX, a, b), tape.call(Op.LOG1P, decay))


def _sigmoid(tape: Tape, x: Value) -> Series:
    up, down = shares(tape, x)
    return _riccati(tape, up, tape.times(up, down), tape.add(down, scaled(-1.0, up)), -1.0)


def softplus(tape: Tape, x: Value) -> Series:
    return _integral(logaddexp(tape, x, ZERO), _sigmoid(tape, x))


def _tanh(tape: Tape, x: Value) -> Series:
    value = tape.call(Op.TANH, x)
    slope = scaled(4.0, tape.times(*shares(tape, scaled(2.0, x))))
    return _riccati(tape, value, slope, scaled(-2.0, value), -1.0)


def _tan(tape: Tape, x: Value) -> Series:
    value = tape.call(Op.TAN, x)
    return _riccati(tape, value, tape.add(ONE, tape.times(value, value)), scaled(2.0, value), 1.0)


def _wave(op: Op, partner: Op, sign: float, curvature: float, tape: Tape, x: Value) -> Series:
    """g' = sign·partner, and g'' = curvature·g."""
    value, slope = tape.call(op, x), scaled(sign, tape.call(partner, x))
    return periodic(value, slope, scaled(curvature, value), scaled(curvature, slope))


def _expm1(tape: Tape, x: Value) -> Series:
    return _integral(tape.call(Op.EXPM1, x), periodic(tape.call(Op.EXP, x)))


def _arc(op: Op, exponent: float, tape: Tape, x: Value) -> Series:
    """g' = (1 + x²)^exponent."""

    def slope() -> Series:
        inverse = tape.call(Op.RECIPROCAL, tape.add(ONE, tape.times(x, x)))
        before, now = ZERO, inverse if exponent == -1 else tape.call(Op.SQRT, inverse)
        for k in count():
            yield now
            step = tape.dot([(2 * (exponent - k), x, now), (2 * exponent - k + 1, before, ONE)])
            before, now = now, scaled(1 / (k + 1), tape.times(step, inverse))

    return _integral(tape.call(op, x), slope())


def _error_function(op: Op, sign: float, tape: Tape, x: Value) -> Series:
    def slope() -> Series:
        before, now = ZERO, scaled(sign * 2 / sqrt(pi), tape.call(Op.EXP, scaled(-1.0, tape.times(x, x))))
        for k in count(1):
            yield now
            before, now = now, scaled(-2 / k, tape.dot([(1.0, x, now), (1.0, before, ONE)]))

    return _integral(tape.call(op, x), slope())


SERIES: dict[type, Callable[[Tape, Value], Series]] = {
    sympy.exp: lambda tape, x: periodic(tape.call(Op.EXP, x)),
    expm1: _expm1,
    sympy.sin: partial(_wave, Op.SIN, Op.COS, 1.0, -1.0),
    sympy.cos: partial(_wave, Op.COS, Op.SIN, -1.0, -1.0),
    sympy.sinh: partial(_wave, Op.SINH, Op.COSH, 1.0, 1.0),
    sympy.cosh: partial(_wave, Op.COSH, Op.SINH, 1.0, 1.0),
    sympy.tan: _tan,
    sympy.tanh: _tanh,
    sympy.atan: partial(_arc, Op.ATAN, -1.0),
    sympy.asinh: partial(_arc, Op.ASINH, -0.5),
    sympy.erf: partial(_error_function, Op.ERF, 1.0),
    sympy.erfc: partial(_error_function, Op.ERFC, -1.0),
    sympy.loggamma: lambda tape, x: (tape.call(Op.LGAMMA, x, (float(k), 0)) for k in count()),
    functions.sigmoid: _sigmoid,
    functions.softplus: softplus,
    functions.step: lambda tape, x: iter([tape.call(Op.STEP, x)]),
}
