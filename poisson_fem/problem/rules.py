"""Each operation's value and first two derivatives in NumPy, free of overflow where the result is."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from poisson_fem.arrays import Floats

Formula = Callable[..., Any]


class Rule(NamedTuple):
    """Derivatives take the arguments and then the value. Second ones are keyed by i ≤ j; absent is zero."""

    value: Formula
    first: tuple[Formula, ...]
    second: dict[tuple[int, int], Formula]


def _special(name: str, *leading: int) -> Formula:
    def call(t: Floats, *_: Floats) -> Floats:
        import scipy.special

        return getattr(scipy.special, name)(*leading, t)

    return call


def _sigmoid(t: Floats) -> Floats:
    return 1 / (1 + np.exp(-t))  # an infinite exp gives the right limit


def _bell(t: Floats) -> Floats:
    """sigmoid(t)·sigmoid(−t)."""
    return 0.5 / (1 + np.cosh(t))


def _gauss(t: Floats) -> Floats:
    return 2 / math.sqrt(math.pi) * np.exp(-t * t)


def _step(t: Floats) -> Floats:
    return (np.sign(t) + 1) / 2


def _power(a: Floats, b: Floats) -> Floats:
    if np.ndim(b) or b not in (3, 4, 5, 6):
        return np.asarray(a) ** (b if np.ndim(b) else float(b))
    return _power(a, b - 1) * a  # many times faster than pow


def _monomial(factor: Floats, a: Floats, b: Floats) -> Floats:
    """factor·a^b, which is zero with the factor even at a pole."""
    return factor * _power(a, b * (factor != 0))


def _log_base(a: Floats) -> Floats:
    """log a as a factor of a^b, which vanishes at a = 0."""
    return np.log(a + (a == 0))


def _unary(value: Formula, first: Formula, second: Formula) -> Rule:
    return Rule(value, (first,), {(0, 0): second})


RULES = {
    "add": Rule(np.add, (lambda a, b, y: 1.0, lambda a, b, y: 1.0), {}),
    "mul": Rule(np.multiply, (lambda a, b, y: b, lambda a, b, y: a), {(0, 1): lambda a, b, y: 1.0}),
    "pow": Rule(
        _power,
        (lambda a, b, y: _monomial(b, a, b - 1), lambda a, b, y: y * _log_base(a)),
        {
            (0, 0): lambda a, b, y: _monomial(b * (b - 1), a, b - 2),
            (0, 1): lambda a, b, y: _power(a, b - 1) * (1 + b * _log_base(a)),
            (1, 1): lambda a, b, y: y * _log_base(a) ** 2,
        },
    ),
    "max": Rule(np.maximum, (lambda a, b, y: _step(a - b), lambda a, b, y: _step(b - a)), {}),
    "logaddexp": Rule(
        lambda a, b: np.maximum(a, b) + np.log1p(np.exp(-np.abs(a - b))),
        (lambda a, b, y: _sigmoid(a - b), lambda a, b, y: _sigmoid(b - a)),
        {
            (0, 0): lambda a, b, y: _bell(a - b),
            (0, 1): lambda a, b, y: -_bell(a - b),
            (1, 1): lambda a, b, y: _bell(a - b),
        },
    ),
    "exp": _unary(np.exp, lambda t, y: y, lambda t, y: y),
    "expm1": _unary(np.expm1, lambda t, y: np.exp(t), lambda t, y: np.exp(t)),
    # Where a logarithm is undefined, so is its slope.
    "log": _unary(np.log, lambda t, y: 1 / t + 0 * y, lambda t, y: -1 / t**2),
    "log1p": _unary(np.log1p, lambda t, y: 1 / (1 + t) + 0 * y, lambda t, y: -1 / (1 + t) ** 2),
    "sin": _unary(np.sin, lambda t, y: np.cos(t), lambda t, y: -y),
    "cos": _unary(np.cos, lambda t, y: -np.sin(t), lambda t, y: -y),
    "tan": _unary(np.tan, lambda t, y: 1 + y * y, lambda t, y: 2 * y * (1 + y * y)),
    "atan": _unary(np.arctan, lambda t, y: 1 / (1 + t * t), lambda t, y: -2 * t / (1 + t * t) ** 2),
    "sinh": _unary(np.sinh, lambda t, y: np.cosh(t), lambda t, y: y),
    "cosh": _unary(np.cosh, lambda t, y: np.sinh(t), lambda t, y: y),
    "tanh": _unary(np.tanh, lambda t, y: 4 * _bell(2 * t), lambda t, y: -8 * y * _bell(2 * t)),
    "asinh": _unary(np.arcsinh, lambda t, y: 1 / np.hypot(1, t), lambda t, y: -t / np.hypot(1, t) ** 3),
    "erf": _unary(_special("erf"), lambda t, y: _gauss(t), lambda t, y: -2 * t * _gauss(t)),
    "erfc": _unary(_special("erfc"), lambda t, y: -_gauss(t), lambda t, y: 2 * t * _gauss(t)),
    "lgamma": _unary(
        lambda t: np.where(t < 0, np.nan, _special("gammaln")(t)),
        lambda t, y: _special("digamma")(t) + 0 * y,
        _special("polygamma", 1),
    ),
    "sigmoid": _unary(_sigmoid, lambda t, y: _bell(t), lambda t, y: -_bell(t) * np.tanh(t / 2)),
    "softplus": _unary(
        lambda t: np.maximum(t, 0) + np.log1p(np.exp(-np.abs(t))),
        lambda t, y: _sigmoid(t),
        lambda t, y: _bell(t),
    ),
}
