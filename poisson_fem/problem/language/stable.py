"""Logarithms and quotients of exponentials, in forms that do not overflow.

An expression is split as w·exp(e), where the weight w is of moderate size. Then

    log(w·exp(e)) = log w + e,        w·exp(e) / (v·exp(g)) = (w/v)·exp(e − g).

A sum Σ w_i·exp(e_i) has e = logaddexp(log w_i + e_i) if its weights are positive. If they may not be,
e = logaddexp(e_i) and w = Σ w_i·exp(e_i − e). Either way the result is defined where the original was.
"""

import math
from functools import lru_cache, reduce

from poisson_fem.errors import InputError
from poisson_fem.problem.bounds.signs import Sign, sign
from poisson_fem.problem.language import algebra
from poisson_fem.problem.language.algebra import HALF, add, call, multiply, negate, subtract
from sgld_kernels.expression.functions import PRIMITIVES
from sgld_kernels.expression.graph import MINUS_ONE, ONE, ZERO, Node, as_node, chain, interpret

Split = tuple[Node, Node]

_OFFSET = 128.0


def logaddexp(a: Node, b: Node) -> Node:
    if ZERO in (a, b):
        return call("softplus", add(a, b))
    return call("logaddexp", a, b)


def log(t: Node) -> Node:
    if rest := _less_one(t):
        weight, exponent = _split(rest, {})
        if exponent is not ZERO and sign(weight) is Sign.NONNEGATIVE:
            return _log1p_of_product(weight, exponent)
    weight, exponent = _split(t, {})
    return add(_plain_log(weight), exponent)


def _log1p_of_product(w: Node, e: Node) -> Node:
    """log(1 + w·exp(e)), keeping its relative accuracy when small: Student's t multiplies it by ν.

    The sum is divided by 1 + exp(e − c), which matters only where it would come near overflow.
    """
    shifted, scaled = subtract(e, algebra.number(_OFFSET)), multiply(algebra.number(math.exp(_OFFSET)), w)
    rest = multiply(add(scaled, MINUS_ONE), call("sigmoid", shifted))
    return add(call("log1p", rest), call("softplus", shifted))


def log1p(t: Node) -> Node:
    return call("log1p", t) if t.op == "number" else log(add(ONE, t))


def log1p_product(w: Node, t: Node) -> Node:
    """log(1 + w·t), where both are known to be nonnegative. Only t is searched for exponentials."""
    weight, exponent = _split(t, {})
    weight = multiply(w, weight)
    if exponent is ZERO:
        return call("log1p", weight)
    if sign(weight) is Sign.POSITIVE:
        return call("softplus", add(_plain_log(weight), exponent))
    return _log1p_of_product(weight, exponent)


def is_zero(t: Node) -> Node:
    return ZERO if sign(t) is Sign.POSITIVE else call("is_zero", t)


def xlogy(a: Node, b: Node) -> Node:
    """a·log b, which is 0 where both are."""
    if a is ZERO and not b.has_parameter:
        return ZERO
    weight, exponent = _split(b, {})
    # A zero in the data under a factor that moves is left to fail, so that its row is named.
    if weight.has_parameter or not a.has_parameter:
        weight = add(weight, multiply(is_zero(a), is_zero(weight)))
    return multiply(a, add(_plain_log(weight), exponent))


def xlog1py(a: Node, b: Node) -> Node:
    factor, rest = algebra.coefficient(b)
    if factor == -1 and (inner := _less_one(rest)):  # 1 − (1 − q), as a complementary log-log has
        return xlogy(a, negate(inner))
    if _has_exponential(b):
        return xlogy(a, add(ONE, b))
    if a is ZERO and not b.has_parameter:
        return ZERO
    if b.has_parameter or not a.has_parameter:
        b = add(b, multiply(is_zero(a), is_zero(add(ONE, b))))
    return multiply(a, call("log1p", b))


def nan_if_negative(t: Node) -> Node:
    """Data are checked beforehand."""
    return t if sign(t) or not t.has_parameter else call("exp", log(t))


def divide(a: Node, b: Node) -> Node:
    if b is ZERO:
        raise InputError("This divides by zero. Correct the denominator.")
    if a.op == b.op == "number":
        return algebra.number(a.value / b.value)
    bottom, below = _split_denominator(b)
    if below is ZERO or (_has_exponential(bottom) and not _has_exponential(a)):
        return multiply(a, algebra.power(b, MINUS_ONE))
    top, above = _split(a, {})
    return multiply(multiply(top, algebra.power(bottom, MINUS_ONE)), _exp_of_difference(above, below))


def power(base: Node, exponent: Node) -> Node:
    if base.op == "add" and exponent.op == "number" and exponent.value < 0:
        weight, inside = _split(base, {})
        if weight is ONE:
            return algebra.power(_exp_of_difference(ZERO, inside), negate(exponent))
    return algebra.power(base, exponent)


@lru_cache(maxsize=4)  # a softmax divides every term by one long sum
def _split_denominator(b: Node) -> Split:
    return _split(b, {})


def _exp_of_difference(a: Node, b: Node) -> Node:
    if b.op in ("softplus", "logaddexp"):
        first, second = (*b.args, ZERO)[:2]
        if a in (first, second):
            return call("sigmoid", subtract(a, second if a is first else first))
    return call("exp", subtract(a, b))


def _less_one(t: Node) -> Node | None:
    """s, if t is written as 1 + s."""
    return t.args[t.args[0] is ONE] if t.op == "add" and ONE in t.args else None


def _plain_log(t: Node) -> Node:
    return call("log1p", rest) if (rest := _less_one(t)) else call("log", t)


def _has_exponential(node: Node) -> bool:
    return any(PRIMITIVES[op].exponential for op in node.outer if op in PRIMITIVES)


def _split(node: Node, done: dict[Node, Split]) -> Split:
    """(w, e) such that the node is w·exp(e). Without an exponential in it, that is (node, 0)."""
    if not _has_exponential(node):
        return node, ZERO
    if node in done:
        return done[node]
    weight, exponent = node, ZERO
    match node.op, node.args:
        case op, args if form := PRIMITIVES[op].exponential:
            weight, exponent = (interpret(as_node(rule), args, algebra.apply) for rule in form)
        case "pow", (base, order):
            inner, inside = _split(base, done)
            if inside is not ZERO:
                weight, exponent = algebra.power(inner, order), multiply(order, inside)
        case "mul" | "add", _:
            parts = [_split(operand, done) for operand in chain(node, _has_exponential)]
            weights, exponents = zip(*parts, strict=True)
            if any(part is not ZERO for part in exponents):
                product = node.op == "mul"
                weight, exponent = (
                    (reduce(multiply, weights), reduce(add, exponents)) if product else _sum(parts)
                )
    done[node] = weight, exponent
    return weight, exponent


def _sum(parts: list[Split]) -> Split:
    weights: dict[Node, Node] = {}
    for weight, exponent in parts:
        weights[exponent] = add(weights.get(exponent, ZERO), weight)
    if all(sign(weight) is Sign.POSITIVE for weight in weights.values()):
        return ONE, algebra.balanced(logaddexp, [add(_plain_log(w), e) for e, w in weights.items()])
    total = algebra.balanced(logaddexp, list(weights))
    if len(weights) == 2 and (pair := list(weights.values()))[0] is negate(pair[1]):  # a difference
        return multiply(pair[0], call("tanh", multiply(HALF, subtract(*weights)))), total
    return reduce(add, (multiply(w, _exp_of_difference(e, total)) for e, w in weights.items())), total
