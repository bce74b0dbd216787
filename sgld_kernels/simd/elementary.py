"""exp, log, sin and their kin across lanes: an exact range reduction, and then a polynomial.

The polynomials are Chebyshev fits, made in extended precision when they are first needed.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from sgld_kernels.simd.vector import Vector

SIGN, ONE_BITS = -(2**63), 1023 << 52
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest whole number in the low bits
_LOG_2 = (float.fromhex("0x1.62e42feep-1"), float.fromhex("0x1.a39ef35793c76p-33"))
_HALF_PI = tuple(map(float.fromhex, ("0x1.921fb544p0", "0x1.0b4611a6p-34", "0x1.3198a2e037073p-69")))
_REDUCIBLE = 1e6  # up to here, whole multiples of the first two parts of π/2 are exact


@cache
def fit(function: Callable[[Any, Any], Any], low: float, high: float, terms: int) -> tuple[float, ...]:
    """The coefficients, highest first, of a polynomial near to function(mpmath, t) on an interval."""
    import mpmath  # a solve whose kernels are cached never needs it

    precise = mpmath.mp.clone()
    precise.dps = 50
    remembered = cache(partial(function, precise))  # each coefficient asks for the same points
    return tuple(map(float, precise.chebyfit(remembered, [low, high], terms)))


def polynomial(t: Vector, coefficients: Sequence[Vector | float]) -> Vector:
    total = t * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * t + coefficient
    return total


def with_sign(size: Vector, model: Vector) -> Vector:
    return size.call("copysign", model)


def _exp_remainder(mp: Any, r: Any) -> Any:
    return (mp.expm1(r) - r) / r**2


def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """x = k·log 2 + r, as the word with k + 1023 in its low bits, and exp(r) − 1."""
    shifted = x * (1 / math.log(2)) + (_ROUNDER + 1023)
    k = shifted - (_ROUNDER + 1023)
    r = x.rounded - k * _LOG_2[0] - k * _LOG_2[1]
    # Terms are paired, and paired again, which shortens the chain of operations that wait for one another.
    coefficients, square = fit(_exp_remainder, -0.3466, 0.3466, 10), r * r
    pairs = [r * odd + even for odd, even in zip(coefficients[::2], coefficients[1::2], strict=True)]
    fours = [square * odd + even for odd, even in zip(pairs[::2], [*pairs[1::2], r], strict=True)]
    return shifted.bits, polynomial(square * square, fours)


def exp(x: Vector) -> Vector:
    biased, excess = _exp_parts(x.at_least(-746).at_most(710))
    half = (biased + 1023) >> 1  # two factors reach the subnormal numbers and infinity
    first = (half << 52).real
    return ((first + excess * first) * ((biased + 1023 - half) << 52).real).rounded


def decay(x: Vector) -> Vector:
    """exp(−|x|), with zero in place of subnormal numbers."""
    biased, excess = _exp_parts((-abs(x)).at_least(-709))
    return (biased << 52).real + excess * (biased << 52).real


def expm1(x: Vector) -> Vector:
    biased, excess = _exp_parts(x.at_least(-40).at_most(710))
    half = ((biased - 1) << 52).real
    return (x > 709.79).choose(math.inf, ((half - 0.5) + half * excess) * 2)


def _log_remainder(mp: Any, square: Any) -> Any:
    return (2 * mp.atanh(mp.sqrt(square)) / mp.sqrt(square) - 2) / square


def scaled_log(x: Vector, scale: float = 1.0, terms: int = 7) -> Vector:
    """scale·log x for a positive normal x = 2^k·m, by log m = 2·atanh((m − 1)/(m + 1))."""
    least = int(np.float64(math.sqrt(0.5)).view(np.int64))
    moved = x.bits + (ONE_BITS - least)
    k = ((moved >> 52) | (1075 << 52)).real - (2.0**52 + 1023)
    m = ((moved & (2**52 - 1)) + least).real
    s = (m - 1) / (m + 1)
    series = [scale * c for c in (*fit(_log_remainder, 0, 0.02944, terms), 2.0)]
    return k * (scale * math.log(2)) + s * polynomial(s * s, series)


def log(x: Vector) -> Vector:
    tiny = x < 2.0**-1022
    finite = scaled_log(tiny.choose(x * 2.0**54, x)) - tiny.choose(54 * math.log(2), 0.0)
    return (x > 0).choose((x < math.inf).choose(finite, x), x.equals(0).choose(-math.inf, math.nan))


def log1p(x: Vector) -> Vector:
    x = x.rounded
    u = 1 + x
    return log(u) + ((u > 0) & (u < math.inf)).choose((x - (u - 1)) / u, 0.0)


def whole_power(x: Vector, n: int) -> Vector:
    if n < 0:
        return whole_power(1 / x, -n)
    if n == 1:
        return x
    half = whole_power(x, n // 2)
    return half * half * x if n % 2 else half * half


def power(x: Vector, y: Vector | float) -> Vector:
    if not isinstance(y, Vector):
        if y == int(y) and abs(y) <= 1024:
            return whole_power(x, int(y))
        if 2 * y == int(2 * y) and abs(y) <= 8:
            return whole_power((x + 0.0).call("sqrt"), int(2 * y))  # the sum turns −0 into 0
    x, y = x.matched(y)
    size = (y.equals(0) | abs(x).equals(1)).choose(1.0, exp(y * log(abs(x))))
    is_whole, is_even = (part.call("floor").equals(part) for part in (y, y * 0.5))
    return (x < 0).choose(is_whole.choose(is_even.choose(size, -size), math.nan), size)


def _sine_ratio(mp: Any, square: Any) -> Any:
    return mp.sinc(mp.sqrt(square))


def _cosine_of_root(mp: Any, square: Any) -> Any:
    return mp.cos(mp.sqrt(square))


def _wave(x: Vector, quarters: int, name: str) -> Vector:
    """sin(x + quarters·π/2). The C library takes the rare arguments that are too large to reduce."""
    shifted = x * (2 / math.pi) + _ROUNDER
    k, quadrant, r = shifted - _ROUNDER, shifted.bits + quarters, x.rounded
    for part in _HALF_PI:
        r = r - k * part
    sine, cosine = (polynomial(r * r, fit(each, 0, 0.617, 8)) for each in (_sine_ratio, _cosine_of_root))
    size = (quadrant & 1).equals(0).choose(r * sine, cosine)
    reduced = (size.bits ^ ((quadrant & 2) << 62)).real
    return (abs(x) > _REDUCIBLE).seldom(lambda: x.by_lane(name), reduced)


sin, cos = partial(_wave, quarters=0, name="sin"), partial(_wave, quarters=1, name="cos")


def _half_exp(t: Vector) -> Vector:
    """exp(|t|)/2, which is finite a little further than exp is."""
    root = exp(abs(t) * 0.5)
    return (root * 0.5 * root).rounded


def sinh(t: Vector) -> Vector:
    grown = expm1(abs(t))
    return with_sign((abs(t) > 40).choose(_half_exp(t), (grown + grown / (grown + 1)) * 0.5), t)


def cosh(t: Vector) -> Vector:
    half = _half_exp(t)
    return half + 0.25 / half


def tanh(t: Vector) -> Vector:
    fallen = expm1(abs(t) * -2)
    return with_sign(fallen / (fallen + 2), t)


def asinh(t: Vector) -> Vector:
    size = abs(t)
    is_large = size > 1e9
    inside = is_large.choose(size - 1, size + t * t / (1 + (1 + t * t).call("sqrt")))
    return with_sign(log1p(inside) + is_large.choose(math.log(2), 0.0), t)


def _atan_ratio(mp: Any, square: Any) -> Any:
    return mp.atan(mp.sqrt(square)) / mp.sqrt(square)


def atan(t: Vector) -> Vector:
    size = abs(t)
    is_low, is_high = size < math.tan(math.pi / 8), size > math.tan(3 * math.pi / 8)
    r = is_low.choose(size, is_high.choose(-1.0, size - 1)) / is_low.choose(
        1.0, is_high.choose(size, size + 1)
    )
    base = is_low.choose(0.0, is_high.choose(math.pi / 2, math.pi / 4))
    return with_sign(base + r * polynomial(r * r, fit(_atan_ratio, 0, 0.1716, 12)), t)
