"""Every function that a graph may hold, across lanes, in forms that neither overflow nor cancel."""

import math
from collections.abc import Callable
from typing import Any

from sgld_kernels.simd import elementary
from sgld_kernels.simd.elementary import decay, exp, expm1, fit, log, log1p, polynomial, with_sign
from sgld_kernels.simd.vector import Vector

_BERNOULLI = (7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6)  # B_14, ..., B_2
_SHIFT = 10  # from here on, the asymptotic series of log Γ's derivatives are good to rounding


def sigmoid(t: Vector) -> Vector:
    small = decay(t)
    return (t < 0).choose(small, 1.0) / (1 + small)


def complement(t: Vector) -> Vector:
    """sigmoid(−t)."""
    small = decay(t)
    return (t < 0).choose(1.0, small) / (1 + small)


def bell(t: Vector) -> Vector:
    """sigmoid(t)·sigmoid(−t)."""
    small = decay(t)
    return small / ((1 + small) * (1 + small))


def maximum(a: Vector, b: Vector) -> Vector:
    return (a >= b).choose(a, (a < b).choose(b, math.nan))


def logaddexp(a: Vector, b: Vector) -> Vector:
    return maximum(a, b) + log1p(decay(a.equals(b).choose(0.0, a - b)))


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


def hypot(t: Vector) -> Vector:
    """sqrt(1 + t²)."""
    return (abs(t) > 1e9).choose(abs(t), (1 + t * t).call("sqrt"))


def asinh(t: Vector) -> Vector:
    size = abs(t)
    is_large = size > 1e9
    inside = is_large.choose(size - 1, size + t * t / (1 + hypot(t)))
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


def _erfc_factor(mp: Any, q: Any) -> Any:
    t = 4 * (1 + q) / (1 - q)
    return mp.erfc(t) * mp.exp(t * t) * (1 + 2 * t)


def erfc(t: Vector) -> Vector:
    size = abs(t).at_most(28)
    head = (size.bits & -(2**32)).real  # its square is exact
    factor = polynomial((size - 4) / (size + 4), fit(_erfc_factor, -1, 0.75, 24)) / (1 + 2 * size)
    tail = (factor * exp((head - size) * (head + size)) * exp(-head * head)).rounded
    return (t < 0).choose(2 - tail, tail)


def _erf_ratio(mp: Any, square: Any) -> Any:
    return mp.erf(mp.sqrt(square)) / mp.sqrt(square)


def erf(t: Vector) -> Vector:
    near = t * polynomial(t * t, fit(_erf_ratio, 0, 1, 13))
    return (abs(t) < 1).choose(near, with_sign(1 - erfc(abs(t)), t))


def _unless_negative(t: Vector, value: Vector) -> Vector:
    return (t < 0).choose(math.nan, value)


def digamma(t: Vector) -> Vector:
    """By ψ(t) = ψ(t + 1) − 1/t, with the fractions taken in pairs."""
    far = t + _SHIFT
    square = 1 / (far * far)
    series = [b / (2 * (len(_BERNOULLI) - k)) for k, b in enumerate(_BERNOULLI)]
    total = log(far) - 0.5 / far - square * polynomial(square, series)
    near = t.at_most(1e100)
    for k in reversed(range(0, _SHIFT, 2)):
        total = total - (2 * near + (2 * k + 1)) / ((near + k) * (near + (k + 1)))
    return _unless_negative(t, total)


def trigamma(t: Vector) -> Vector:
    inverse = 1 / (t + _SHIFT)
    total = inverse * (1 + inverse * (0.5 + inverse * polynomial(inverse * inverse, _BERNOULLI)))
    for k in reversed(range(_SHIFT)):
        total = total + 1 / ((t + k) * (t + k))
    return _unless_negative(t, total)


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "sin": elementary.sin,
    "cos": elementary.cos,
    "tan": lambda t: elementary.sin(t) / elementary.cos(t),
    "atan": atan,
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "asinh": asinh,
    "erf": erf,
    "erfc": erfc,
    # A log likelihood needs only the slope of log Γ, so its value is left to the C library.
    "lgamma": lambda t: _unless_negative(t, t.by_lane("lgamma")),
    "sigmoid": sigmoid,
    "softplus": lambda t: t.at_least(0) + log1p(decay(t)),
    "logaddexp": logaddexp,
    "max": maximum,
    "pow": elementary.power,
    # The rest arise as slopes.
    "complement": complement,
    "bell": bell,
    "hypot": hypot,
    "digamma": digamma,
    "trigamma": trigamma,
    "log_slope": lambda t: _unless_negative(t, 1 / t),
    "step": lambda t: (t > 0).choose(1.0, (t < 0).choose(0.0, t + 0.5)),
    "is_zero": lambda t: t.equals(0).choose(1.0, 0.0),
}
