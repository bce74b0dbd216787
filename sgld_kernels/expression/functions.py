"""The table of functions. The parser, the tracer, NumPy, the jets and the chains all read it.

A function that others can spell takes one line: define(names, rule). A new primitive takes
primitive(names, NumPy's value, vector form, slope, ...facts), where `Primitive` lists the facts. Rules are
written in the arguments T and U. Each form must keep its relative accuracy in the tails.
"""

import math
import operator
from collections.abc import Callable
from functools import cache, partial, reduce
from importlib import import_module
from math import inf, pi
from typing import Any

import numpy as np

from sgld_kernels.expression.graph import parameter
from sgld_kernels.expression.table import FUNCTIONS, PRIMITIVES, Bend, F, across_lanes, define, primitive
from sgld_kernels.simd import elementary
from sgld_kernels.simd.elementary import exp, expm1, fit, log, log1p, polynomial, with_sign
from sgld_kernels.simd.vector import WORD, Vector

__all__ = ["FUNCTIONS", "PRIMITIVES", "STORED", "across_lanes"]

T, U = parameter(0), parameter(1)
POSITIVE, ROOT_HALF = (0, inf), math.sqrt(0.5)

internal = partial(primitive, public=False)
STORED = ("add", "mul", "is_zero", "lgamma_rest", "require")  # the internal ones that a saved graph may hold


def _scipy(name: str) -> Callable[..., Any]:
    return lambda *args: getattr(import_module("scipy.special"), name)(*args)


def _nan_below_zero(function: Callable[..., Any]) -> Callable[..., Any]:
    def masked(t: Any, *others: Any) -> Any:
        choose = Vector.choose if isinstance(t, Vector) else np.where
        return choose(t < 0, math.nan, function(t, *others))

    return masked


# Arithmetic and kinks


def _numpy_power(a: Any, b: Any) -> Any:
    if np.ndim(b) or b not in (3, 4, 5, 6):
        return np.asarray(a) ** (b if np.ndim(b) else float(b))
    return _numpy_power(a, b - 1) * a  # many times faster than pow


def _maximum(a: Vector, b: Vector) -> Vector:
    return (a >= b).choose(a, (a < b).choose(b, math.nan))


def _step(t: Vector) -> Vector:
    return (t > 0).choose(1.0, (t < 0).choose(0.0, t + 0.5))


def _indicator(t: Vector) -> Vector:
    return (t > 0).choose(1.0, (t <= 0).choose(0.0, math.nan))


internal("add", np.add, operator.add, 1, 1, monotone=1, cost=1)
internal("mul", np.multiply, operator.mul, U, T, cost=1)
internal("div", np.divide, operator.truediv, 1 / U, -(T / U) / U)
# A zero exponent or base, as a column may hold, must not make a slope of 0·∞.
_BY_BASE, _BY_EXPONENT = U * T ** (U - 1 + F.is_zero(U)), T**U * F.log(T + F.is_zero(T))
primitive("pow power", _numpy_power, elementary.power, _BY_BASE, _BY_EXPONENT, cost=1)
define("sqrt", T**0.5)
define("square", T**2)
define("hypot", (T**2 + U**2) ** 0.5)

primitive(
    "max maximum", np.maximum, _maximum, F.step(T - U), F.step(U - T),
    folds=True, monotone=1, shifts=True, cost=1,
)  # fmt: skip
define("min minimum", -F.max(-T, -U), folds=True)
define("abs fabs absolute", F.max(T, -T))
define("relu", F.max(0, T))
define("clip", F.min(F.max(T, U), parameter(2)))
primitive("indicator", lambda t: np.heaviside(t, 0.0), _indicator, 0, monotone=1, cost=1)
# A distribution's condition, as a term. A problem checks these against its data, and drops them.
internal("require", lambda t, key: 0.0 * t, 0 * T, 0, 0, cost=1)
internal("step", lambda t: np.heaviside(t, 0.5), _step, 0, cost=1)
internal("is_zero", lambda t: np.where(t == 0, 1.0, 0.0), lambda t: t.equals(0).choose(1.0, 0.0), 0, cost=1)
internal(
    "one_or", lambda t, u: np.where(t < 0, u, 1.0), lambda t, u: (t < 0).choose(u, 1.0),
    0, 1 - F.one_or(T, 0), cost=1,
)  # fmt: skip

# Exponentials and logarithms

_GROWTH = Bend(inf, np.exp, lambda t: 1.0)
primitive(
    "exp", np.exp, exp, F.exp(T),
    range=POSITIVE, monotone=1, exponential=(1, T), bend=_GROWTH, has_monotone_log_slope=True,
)  # fmt: skip
primitive(
    "expm1", np.expm1, expm1, F.exp(T),
    range=(-1, inf), monotone=1, exponential=(F.tanh(0.5 * T), F.softplus(T)), bend=_GROWTH,
)  # fmt: skip
define("exp2", 2**T)
primitive("log ln", np.log, log, F.log_slope(T), monotone=1, least=0.0, bend=Bend(0.0, np.ones_like))
primitive("log1p", np.log1p, log1p, F.log_slope(1 + T), monotone=1, least=-1.0, bend=Bend(-1.0, np.ones_like))
define("log2", F.log(T) / math.log(2))
define("log10", F.log(T) / math.log(10))
define("xlogy", T * F.log(U + F.is_zero(T) * F.is_zero(U)))
define("xlog1py", T * F.log1p(U + F.is_zero(T) * F.is_zero(1 + U)))
_reciprocal = _nan_below_zero(lambda t: 1 / t)  # where a logarithm is undefined, so is its slope
internal("log_slope", _reciprocal, _reciprocal, -F.log_slope(T) * F.log_slope(T))

# The logistic family. All of it comes from one exp(−|t|). The complement is sigmoid(−t).

_SMALL, _LOGISTIC = F.decay(T), Bend(0.0, lambda t: np.exp(-abs(t)), lambda t: 1.0)
internal("decay", lambda t: np.exp(-np.abs(t)), elementary.decay, (1 - 2 * F.step(T)) * _SMALL)
primitive(
    "sigmoid expit logistic inv_logit", lambda t: 1 / (1 + np.exp(-t)), F.one_or(T, _SMALL) / (1 + _SMALL),
    F.bell(T),
    range=(0, 1), monotone=1, exponential=(1, -F.softplus(-T)), complements={-1: F.sigmoid(-T)},
    inflections=(0.0,), bend=_LOGISTIC, has_monotone_log_slope=True,
)  # fmt: skip
internal("complement", lambda t: 1 / (1 + np.exp(t)), F.one_or(-T, _SMALL) / (1 + _SMALL), -F.bell(T))
internal(
    "bell", lambda t: 0.5 / (1 + np.cosh(t)), _SMALL / ((1 + _SMALL) * (1 + _SMALL)),
    F.bell(T) * (F.complement(T) - F.sigmoid(T)),
)  # fmt: skip
primitive(
    "softplus log1pexp log1p_exp", lambda t: np.maximum(t, 0) + np.log1p(np.exp(-np.abs(t))),
    F.max(T, 0) + F.log1p(_SMALL), F.sigmoid(T),
    range=POSITIVE, monotone=1, bend=_LOGISTIC, has_monotone_log_slope=True,
)  # fmt: skip
primitive(
    "logaddexp logsumexp log_sum_exp",
    lambda a, b: np.maximum(a, b) + np.log1p(np.fmin(np.exp(-np.abs(a - b)), 1)),
    F.max(T, U) + F.log1p(F.one_or(F.decay(T - U) - 1, F.decay(T - U))),  # 1 in place of the NaN of ∞ − ∞
    F.sigmoid(T - U), F.complement(T - U),
    folds=True, monotone=1, shifts=True, bend=_LOGISTIC,
)  # fmt: skip
define("log_sigmoid logsigmoid log_expit log_inv_logit", -F.softplus(-T))
define("logit", F.log(T) - F.log1p(-T))

# Circular and hyperbolic functions

_AXES, _PEAKS = (0.0, pi), (-pi / 2, pi / 2)
primitive("sin", np.sin, elementary.sin, F.cos(T), turns=_PEAKS, inflections=_AXES, period=2 * pi)
primitive("cos", np.cos, elementary.cos, -F.sin(T), turns=_AXES, inflections=_PEAKS, period=2 * pi)
primitive(
    "tan", np.tan, F.sin(T) / F.cos(T), 1 + F.tan(T) * F.tan(T),
    inflections=(0.0,), poles=(pi / 2,), period=pi,
)  # fmt: skip
primitive(
    "atan arctan", np.arctan, elementary.atan, 1 / (1 + T * T),
    monotone=1, inflections=(0.0,), bend=Bend(0.0, lambda t: pi / np.hypot(1, t), partial(np.hypot, 1)),
)  # fmt: skip
define("asin arcsin", 2 * F.atan(T / (1 + (1 - T**2) ** 0.5)))
define("acos arccos", pi / 2 - F.asin(T))

_BOTH_WAYS = F.logaddexp(T, -T)
primitive(
    "sinh", np.sinh, elementary.sinh, F.cosh(T),
    monotone=1, exponential=(0.5 * F.tanh(T), _BOTH_WAYS), inflections=(0.0,),
)  # fmt: skip
primitive(
    "cosh", np.cosh, elementary.cosh, F.sinh(T),
    range=(1, inf), exponential=(0.5, _BOTH_WAYS), turns=(0.0,), has_monotone_log_slope=True,
)  # fmt: skip
primitive(
    "tanh", np.tanh, elementary.tanh, 4 * F.bell(2 * T),
    range=(-1, 1), monotone=1, complements={1: 2 * F.sigmoid(2 * T), -1: 2 * F.sigmoid(-2 * T)},
    inflections=(0.0,), bend=Bend(0.0, lambda t: 2 * np.exp(-2 * abs(t)), lambda t: 0.5),
)  # fmt: skip
define("sech", 1 / F.cosh(T))
define("logcosh log_cosh", F.log(F.cosh(T)))
primitive(
    "asinh arcsinh", np.arcsinh, elementary.asinh, (1 + T * T) ** -0.5,
    monotone=1, inflections=(0.0,), bend=Bend(0.0, np.ones_like, partial(np.hypot, 1)),
)  # fmt: skip
define("acosh arccosh", F.log(T + (T**2 - 1) ** 0.5))
define("atanh arctanh", 0.5 * (F.log1p(T) - F.log1p(-T)))

# Error functions


def _erfcx_factor(mp: Any, q: Any) -> Any:
    t = 4 * (1 + q) / (1 - q)
    return mp.erfc(t) * mp.exp(t * t) * (1 + 2 * t)


def _erfcx(size: Vector) -> Vector:
    """exp(t²)·erfc(t), for t ≥ 0."""
    q = (size.at_most(1e100) - 4) / (size.at_most(1e100) + 4)
    return polynomial(q, fit(_erfcx_factor, -1, 1 - 1e-9, 25)) * 0.5 / (0.5 + size)


def _gauss(t: Vector, rate: float) -> Vector:
    """exp(−rate·t²), without the rounding of t²."""
    size = abs(t).at_most(40)
    head = (size.bits & -(2**32)).real  # its square is exact
    return exp((head - size) * (head + size) * rate) * exp(head * head * -rate)


def _erfc(t: Vector) -> Vector:
    tail = (_erfcx(abs(t)) * _gauss(t, 1)).rounded
    return (t < 0).choose(2 - tail, tail)


def _erf_ratio(mp: Any, square: Any) -> Any:
    return mp.erf(mp.sqrt(square)) / mp.sqrt(square)


def _erf(t: Vector) -> Vector:
    near = t * polynomial(t * t, fit(_erf_ratio, 0, 1, 13))
    return (abs(t) < 1).choose(near, with_sign(1 - _erfc(abs(t)), t))


_GAUSSIAN = Bend(0.0, lambda t: 2 * np.exp(-t * t), lambda t: math.sqrt(0.125))
primitive(
    "erf", _scipy("erf"), _erf, 2 / math.sqrt(pi) * F.exp(-(T * T)),
    range=(-1, 1), monotone=1, complements={1: F.erfc(-T), -1: F.erfc(T)}, cost=50,
    inflections=(0.0,), bend=_GAUSSIAN,
)  # fmt: skip
primitive(
    "erfc", _scipy("erfc"), _erfc, -2 / math.sqrt(pi) * F.exp(-(T * T)),
    range=(0, 2), monotone=-1, complements={-0.5: 0.5 * F.erfc(-T)}, cost=40,
    exponential=(2, F.log_ndtr(-1 / ROOT_HALF * T)),
    inflections=(0.0,), bend=_GAUSSIAN, has_monotone_log_slope=True,
)  # fmt: skip
define("ndtr Phi", 0.5 * F.erfc(-ROOT_HALF * T))


def _numpy_smooth_max(a: Any, b: Any) -> Any:
    gap = np.fmin(np.abs(a - b), 40)
    return np.maximum(a, b) + np.maximum(np.exp(-0.5 * gap * gap) * _PEAK - gap * _scipy("ndtr")(-gap), 0)


# E max(a + ξ, b) for a standard normal ξ: the larger, plus φ(g) − gΦ(−g) at their distance g.
_PEAK, _GAP = (2 * pi) ** -0.5, -F.max(-F.max(T - U, U - T), -40)
_ABOVE = _PEAK * F.exp(-0.5 * (_GAP * _GAP)) - 0.5 * _GAP * F.erfc(ROOT_HALF * _GAP)
internal(
    "smooth_max", _numpy_smooth_max, F.max(T, U) + F.max(_ABOVE, 0),
    0.5 * F.erfc(-ROOT_HALF * (T - U)), 0.5 * F.erfc(ROOT_HALF * (T - U)),
    monotone=1, shifts=True, cost=60, bend=Bend(0.0, lambda t: np.exp(-0.5 * t * t), lambda t: 0.5),
)  # fmt: skip

# log Φ. Its slope is the hazard λ = φ/Φ, and λ' = −λ·(t + λ), which cancels in the left tail. There the
# moments m_n = ∫_0^∞ uⁿ/n!·exp(tu − u²/2) du take over: m_0 = 1/λ, and λ' = 2λm_2 − (λm_1)² − 1.
# Both forms give 17 derivatives to about 1e-9 of their size at the seam, and do better away from it.

_SEAM, _MOMENTS_END = -1.5, -1.45
_FRACTION_DEPTH = 100  # an error shrinks by about exp(−2|t|(√100 − √n)) on its way down to m_n


def _log_ndtr(t: Vector) -> Vector:
    ratio = (_erfcx(abs(t) * ROOT_HALF) * 0.5).rounded
    return (t < 0).choose(log(ratio) - t * 0.5 * t, log1p(-ratio * _gauss(t, 0.5)))


def _hazard(t: Vector) -> Vector:
    ratio, bell = (_erfcx(abs(t) * ROOT_HALF) * 0.5).rounded, _gauss(t, 0.5)
    return (t < 0).choose(1.0, bell) * (2 * pi) ** -0.5 / (t < 0).choose(ratio, 1 - ratio * bell)


def _tail_moment(t: Vector, n: Vector) -> Vector:
    """m_n = a_{n+2}/(a_1·|t|^(n+1)), where a_k = a_{k+1} + k·a_{k+2}/t² is Laplace's fraction; n < 30."""

    def moment() -> Vector:
        inverse = -1 / t
        square = (inverse * inverse).rounded
        later, now = 1.0, 0.5 + (0.25 + square * (_FRACTION_DEPTH + 0.5)).call("sqrt")
        wanted: Any = math.nan
        for k in range(_FRACTION_DEPTH, 0, -1):
            later, now = now, now + square * k * later  # type: ignore[assignment]
            wanted = n.equals(k - 2).choose(now, wanted) if k < 32 else wanted
        return wanted / now * inverse * _to_the(inverse, n)

    return (t < _MOMENTS_END).seldom(moment, 0.0)


@cache
def _laguerre() -> Any:
    return _scipy("roots_laguerre")(64)


def _numpy_tail_moment(t: Any, n: float) -> Any:
    nodes, weights = _laguerre()
    result, is_far = np.zeros(np.shape(t)), t < _MOMENTS_END
    inverse = -1 / np.asarray(t)[is_far]
    integrals = np.exp(-0.5 * np.outer(inverse, nodes) ** 2) @ (weights * nodes**n)
    result[is_far] = integrals * inverse ** (n + 1) / math.gamma(n + 1)
    return result


_LAMBDA, _NEAR = F.hazard(T), F.one_or(T - _SEAM, 0)
_MEAN, _SQUARE = F.tail_moment(T, 1) * _LAMBDA, 2 * F.tail_moment(T, 2) * _LAMBDA
primitive(
    "log_ndtr log_Phi", _scipy("log_ndtr"), _log_ndtr, _LAMBDA,
    range=(-inf, 0), monotone=1, bend=_LOGISTIC, cost=60,
)  # fmt: skip
internal(
    "hazard", lambda t: math.sqrt(2 / pi) / _scipy("erfcx")(-ROOT_HALF * t), _hazard,
    (1 - _NEAR) * (_SQUARE - _MEAN * _MEAN - 1) - _NEAR * _LAMBDA * (T + _LAMBDA), cost=40,
)  # fmt: skip
internal("tail_moment", _numpy_tail_moment, _tail_moment, (U + 1) * F.tail_moment(T, U + 1), 0)

# log Γ, for positive arguments. Its higher derivatives are Hurwitz's ζ(s, t) = Σ_k (t + k)^−s, for whole s.

_BERNOULLI = (7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6)  # B_14, ..., B_2
_SHIFT = 10  # from here on, the Euler–Maclaurin series are good to rounding


def _to_the(base: Vector, n: Vector) -> Vector:
    """A power by a whole number below 64."""
    bits, result = n.convert("fptosi", WORD), base.matched(1.0)[1]
    for place in range(6):
        result, base = (bits & 1 << place).equals(0).choose(result, result * base), base * base
    return result


def _digamma(t: Vector, logarithm: Callable[[Vector], Vector] = lambda t: log(t + _SHIFT)) -> Vector:
    """By ψ(t) = ψ(t + 1) − 1/t, with the fractions taken in pairs."""
    far = t + _SHIFT
    square = 1 / (far * far)
    series = [b / (2 * (len(_BERNOULLI) - k)) for k, b in enumerate(_BERNOULLI)]
    total = logarithm(t) - 0.5 / far - square * polynomial(square, series)
    near = t.at_most(1e100)
    for k in reversed(range(0, _SHIFT, 2)):
        total = total - (2 * near + (2 * k + 1)) / ((near + k) * (near + (k + 1)))
    return total


def _zeta_series(inverse: Any, s: Any) -> Any:
    """(ζ(s, t) − t^(1−s)/(s − 1))·t^s for large t, from its `inverse`. At s = 1, that is (log t − ψ(t))·t."""
    factor, series = s * 0.5, []
    for j, bernoulli in enumerate(reversed(_BERNOULLI), 1):
        series.append(factor * bernoulli)
        factor = factor * (s + (2 * j - 1)) * (s + 2 * j) * (1 / ((2 * j + 1) * (2 * j + 2)))
    square = inverse * inverse
    return 0.5 + inverse * reduce(lambda total, term: total * square + term, reversed(series))


def _zeta(t: Vector, s: Vector) -> Vector:
    inverse = 1 / (t + _SHIFT)
    total = (1 / (s - 1) + inverse * _zeta_series(inverse, s)) * _to_the(inverse, s - 1)
    for k in reversed(range(_SHIFT)):
        total = total.rounded + _to_the(1 / (t + k), s)
    return total


# A log likelihood needs mostly the slope of log Γ, so its value is left to the C library.
primitive(
    "lgamma gammaln loggamma", _nan_below_zero(_scipy("gammaln")),
    _nan_below_zero(lambda t: t.by_lane("lgamma")), F.digamma(T), cost=150,
    least=1e-300, turns=(1.4616321449683623,), bend=Bend(0.0, np.ones_like),
)  # fmt: skip
internal(
    "digamma",
    _nan_below_zero(lambda t: _scipy("digamma")(abs(t))),
    _nan_below_zero(_digamma),
    F.zeta(T, 2),
    cost=50,
)
internal(
    "zeta", _nan_below_zero(lambda t, s: _scipy("zeta")(s, np.abs(t))), _nan_below_zero(_zeta),
    -U * F.zeta(T, U + 1), 0, cost=150,
)  # fmt: skip
define("gamma", F.exp(F.lgamma(T)))
define("lbeta betaln", F.lgamma(T) + F.lgamma(U) - F.lgamma(T + U))

# The rest of log Γ beside t log t − t, and its derivatives. Differences of lgamma are rewritten with it.


def _lgamma_rest(t: Any, lgamma: Any, logarithm: Any, choose: Any) -> Any:
    """By Stirling's series, where subtraction would cancel."""
    square, orders = 1 / (t * t), range(2 * len(_BERNOULLI), 0, -2)
    series = [bernoulli / (n * (n - 1)) for n, bernoulli in zip(orders, _BERNOULLI, strict=True)]
    far = 0.5 * (math.log(2 * pi) - logarithm) + reduce(lambda total, term: total * square + term, series) / t
    return choose(t < _SHIFT, lgamma - t * logarithm + t, far)


def _is_near(t: Any, s: Any) -> Any:
    """The series' first omitted term is 3e-13·s(s + 1)…(s + 14)/t¹⁵, so it is good later for a larger s."""
    return t < 2 * s + _SHIFT


def _numpy_zeta_rest(t: Any, s: float) -> Any:
    t = np.abs(np.asarray(t, float))
    rest, near = np.array(_zeta_series(1 / t, s) * t**-s), t[_is_near(t, s)]
    leading = -np.log(near) if s == 1 else near ** (1 - s) / (s - 1)
    rest[_is_near(t, s)] = (-_scipy("digamma")(near) if s == 1 else _scipy("zeta")(s, near)) - leading
    return rest


def _zeta_rest(t: Vector, s: Vector) -> Vector:
    power = _to_the(1 / t, s - 1)
    return _is_near(t, s).choose(_zeta(t, s) - power / (s - 1), _zeta_series(1 / t, s) * power / t)


internal(
    "lgamma_rest", lambda t: _lgamma_rest(t, _scipy("gammaln")(t), np.log(t), np.where),
    lambda t: _lgamma_rest(t, t.by_lane("lgamma"), log(t), Vector.choose), F.digamma_rest(T),
    monotone=-1, cost=170, least=1e-300, bend=Bend(0.0, np.ones_like),
)  # fmt: skip
internal(
    "digamma_rest", _nan_below_zero(lambda t: -_numpy_zeta_rest(t, 1)),
    _nan_below_zero(partial(_digamma, logarithm=lambda t: log1p(_SHIFT / t))), F.zeta_rest(T, 2), cost=50,
)  # fmt: skip
internal(
    "zeta_rest", _nan_below_zero(_numpy_zeta_rest), _nan_below_zero(_zeta_rest),
    -U * F.zeta_rest(T, U + 1), 0, cost=170,
)  # fmt: skip
