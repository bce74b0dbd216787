"""The functions that users may call, by every name that they go by, in terms of the graph's operations."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from poisson_fem.problem import algebra, stable
from poisson_fem.problem.algebra import HALF, ONE, TWO, add, call, multiply, negate, number, subtract
from poisson_fem.problem.stable import divide, log
from sgld_kernels.expression.graph import Node


class Function(NamedTuple):
    build: Callable[..., Node]
    arguments: int | None  # None: any number of them


def _sqrt(t: Node) -> Node:
    return algebra.power(t, HALF)


def _square(t: Node) -> Node:
    return algebra.power(t, TWO)


def _log1p(t: Node) -> Node:
    return call("log1p", t) if t.op == "number" else log(add(ONE, t))


def _atanh(t: Node) -> Node:
    return multiply(HALF, subtract(_log1p(t), _log1p(negate(t))))


def _asin(t: Node) -> Node:
    return multiply(TWO, call("atan", divide(t, add(ONE, _sqrt(subtract(ONE, _square(t)))))))


def _normal_cdf(t: Node) -> Node:
    return multiply(HALF, call("erfc", multiply(number(-math.sqrt(0.5)), t)))


def _lbeta(a: Node, b: Node) -> Node:
    return subtract(add(call("lgamma", a), call("lgamma", b)), call("lgamma", add(a, b)))


def _maximum(*terms: Node) -> Node:
    return algebra.balanced(partial(call, "max"), terms)


_PLAIN = ("exp", "expm1", "sin", "cos", "tan", "sinh", "cosh", "tanh", "erf", "erfc")

_BY_NAMES: dict[str, tuple[Callable[..., Node], int | None]] = {
    **{name: (partial(call, name), 1) for name in _PLAIN},
    "log ln": (log, 1),
    "log1p": (_log1p, 1),
    "log2": (lambda t: divide(log(t), log(TWO)), 1),
    "log10": (lambda t: divide(log(t), log(number(10))), 1),
    "exp2": (partial(algebra.power, TWO), 1),
    "sqrt": (_sqrt, 1),
    "square": (_square, 1),
    "pow power": (stable.power, 2),
    "hypot": (lambda a, b: _sqrt(add(_square(a), _square(b))), 2),
    "atan arctan": (partial(call, "atan"), 1),
    "asin arcsin": (_asin, 1),
    "acos arccos": (lambda t: subtract(number(math.pi / 2), _asin(t)), 1),
    "asinh arcsinh": (partial(call, "asinh"), 1),
    "acosh arccosh": (lambda t: log(add(t, _sqrt(subtract(_square(t), ONE)))), 1),
    "atanh arctanh": (_atanh, 1),
    "sech": (lambda t: divide(ONE, call("cosh", t)), 1),
    "logcosh log_cosh": (lambda t: log(call("cosh", t)), 1),
    "sigmoid expit logistic inv_logit": (partial(call, "sigmoid"), 1),
    "log_sigmoid logsigmoid log_expit log_inv_logit": (stable.log_sigmoid, 1),
    "logit": (lambda t: subtract(log(t), _log1p(negate(t))), 1),
    "softplus log1pexp log1p_exp": (partial(call, "softplus"), 1),
    "logaddexp logsumexp log_sum_exp": (lambda *terms: algebra.balanced(stable.logaddexp, terms), None),
    "ndtr Phi": (_normal_cdf, 1),
    "lgamma gammaln loggamma": (partial(call, "lgamma"), 1),
    "gamma": (lambda t: call("exp", call("lgamma", t)), 1),
    "lbeta betaln": (_lbeta, 2),
    "abs fabs absolute": (algebra.absolute, 1),
    "max maximum": (_maximum, None),
    "min minimum": (lambda *terms: negate(_maximum(*map(negate, terms))), None),
    "relu": (partial(_maximum, algebra.ZERO), 1),
}

FUNCTIONS = {name: Function(*entry) for names, entry in _BY_NAMES.items() for name in names.split()}
