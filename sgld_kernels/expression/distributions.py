"""Log densities by name, with Stan's arguments and whole constants, and the logarithms of their tails.

An entry is a signature, the conditions on its arguments, and a rule. A rule may use the table's functions,
the other entries, and the few forms that the language builds stably: log1p_product(w, t) = log(1 + w·t) for
w, t ≥ 0, plain_log1p, which is never rewritten, and nan_if_negative.
"""

import re
import zlib
from math import log, pi
from typing import NamedTuple

from sgld_kernels.expression.graph import Node, as_node, interpret, operation, parameter
from sgld_kernels.expression.table import F

Y, A, B, C = map(parameter, range(4))


class Condition(NamedTuple):
    """That `margin` is positive, nonnegative or whole. A graph holds it as the term require(margin, key)."""

    call: str  # such as "poisson(y, lambda)"
    text: str  # such as "y ≥ 0"
    margin: Node
    relation: str  # ">", "≥" or "whole"
    # Whether the rule stays finite where it fails. If so, it must be proved for all values of the parameters.
    is_silent: bool

    @property
    def key(self) -> float:
        """Stored problems hold it, so it may not depend on the table's order."""
        return float(zlib.crc32(f"{self.call} {self.text}".encode()))


class LogDensity(NamedTuple):
    call: str
    arguments: int
    conditions: tuple[Condition, ...]
    rule: Node


DISTRIBUTIONS: dict[str, LogDensity] = {}
CONDITIONS: dict[float, Condition] = {}


def _condition(call: str, names: list[str], text: str) -> Condition:
    def term(word: str) -> Node:
        return parameter(names.index(word)) if word in names else as_node(float(word))

    left, relation, right = text.split()
    if relation == "is":
        return Condition(call, f"a whole number for {left}", term(left), "whole", True)
    margin = term(right) - term(left) if relation == "≤" else term(left) - term(right)
    return Condition(call, text, margin, relation.replace("≤", "≥"), left == names[0])


def _enter(call: str, conditions: str, rule: Node, *aliases: str) -> None:
    name, *names = re.findall(r"\w+", call)
    checks = tuple(_condition(call, names, text) for text in conditions.split(", ") if text)
    CONDITIONS.update({each.key: each for each in checks})
    DISTRIBUTIONS.update(dict.fromkeys([name, *aliases], LogDensity(call, len(names), checks, rule)))


def density(
    call: str,
    conditions: str,
    rule: Node,
    below: Node | None = None,
    above: Node | None = None,
    alias: str = "",
) -> None:
    """`below` and `above` are the logarithms of P(Y ≤ y) and P(Y > y)."""
    name, rest = call.split("(")
    names, kind = [name, *alias.split()], "lpmf" if "whole" in conditions else "lpdf"
    _enter(call, conditions, rule, *names, *(f"{each}_{kind}" for each in names))
    for suffix, tail in (("lcdf", below), ("lccdf", above)):
        if tail is not None:
            _enter(f"{name}_{suffix}({rest}", conditions, tail)


def _rule(name: str, *args: Node | float) -> Node:
    """Another entry's, without its conditions."""
    return interpret(DISTRIBUTIONS[name].rule, list(map(as_node, args)), operation)


def _standard(centre: Node | float, scale: Node) -> Node:
    return (Y - centre) * scale**-1


def _excess(a: Node, k: Node | float) -> Node:
    """log Γ(a + k) − log Γ(a) − k log a, which vanishes for large a. G = lgamma_rest holds what is small."""
    return (a + k) * F.plain_log1p(k / a) - k + F.lgamma_rest(a + k) - F.lgamma_rest(a)


def _log_rising(a: Node, k: Node) -> Node:
    return _excess(a, k) + k * F.log(a)


def _log_choose(n: Node, k: Node) -> Node:
    return _log_rising(n - k + 1, k) - F.lgamma(k + 1)


def _failed(log_hazard: Node) -> Node:
    """log(1 − exp(−H)) from log H. A floor under H keeps it from underflowing, and is taken out again."""
    hazard = F.exp(log_hazard) + _FLOOR
    return F.log(F.tanh(0.5 * hazard)) + F.softplus(-hazard) - F.softplus(log(_FLOOR) - log_hazard)


def _cauchy_below(z: Node) -> Node:
    """½ + atan(z)/π, by the half angle, which does not cancel."""
    return F.log(F.atan(F.exp(F.asinh(z)))) + log(2 / pi)


_FLOOR = 1e-20  # it moves the value by half as much
_LOG_ROOT_TAU = 0.5 * log(2 * pi)
_POSITIVE_A, _POSITIVE_B = F.nan_if_negative(A), F.nan_if_negative(B)
_Z, _SCALE = _standard(A, _POSITIVE_B), "sigma > 0"

# On the line

density("std_normal(y)", "", -0.5 * Y**2 - _LOG_ROOT_TAU, F.log_ndtr(Y), F.log_ndtr(-Y))
density("normal(y, mu, sigma)", _SCALE, _rule("std_normal", _Z) - F.log(B), F.log_ndtr(_Z), F.log_ndtr(-_Z))
density(
    "student_t(y, nu, mu, sigma)", "nu > 0, sigma > 0",
    _excess(0.5 * A, 0.5) - _LOG_ROOT_TAU - F.log(C)
    - 0.5 * (A + 1) * F.log1p_product((Y - B) ** 2, C**-2 * A**-1),
)  # fmt: skip
density(
    "cauchy(y, mu, sigma)", _SCALE, -F.log1p_product((Y - A) ** 2, B**-2) - F.log(B) - log(pi),
    _cauchy_below(_Z), _cauchy_below(-_Z),
)  # fmt: skip
density("double_exponential(y, mu, sigma)", _SCALE, -(F.abs(Y - A) * B**-1) - F.log(2 * B), alias="laplace")
density(
    "logistic(y, mu, sigma)", _SCALE, -F.softplus(_Z) - F.softplus(-_Z) - F.log(B),
    -F.softplus(-_Z), -F.softplus(_Z),
)  # fmt: skip
density("gumbel(y, mu, beta)", "beta > 0", -_Z - F.exp(-_Z) - F.log(B), -F.exp(-_Z), _failed(-_Z))
density(
    "skew_normal(y, xi, omega, alpha)", "omega > 0", _rule("normal", Y, A, B) + F.log_ndtr(C * _Z) + log(2)
)

# On a half-line or an interval

_LOG_Y = F.log(Y)
density("half_normal(y, sigma)", "y ≥ 0, sigma > 0", _rule("normal", Y, 0, A) + log(2))
density("half_cauchy(y, sigma)", "y ≥ 0, sigma > 0", _rule("cauchy", Y, 0, A) + log(2))
density(
    "lognormal(y, mu, sigma)", "y > 0, sigma > 0", _rule("normal", _LOG_Y, A, B) - _LOG_Y,
    _rule("normal_lcdf", _LOG_Y, A, B), _rule("normal_lccdf", _LOG_Y, A, B),
)  # fmt: skip
density(
    "exponential(y, beta)",
    "y ≥ 0, beta > 0",
    F.log(A) - A * Y,
    _failed(_LOG_Y + F.log(A)),
    -(_POSITIVE_A * Y),
)
density(
    "gamma(y, alpha, beta)", "y ≥ 0, alpha > 0, beta > 0",
    A * F.log(B) - F.lgamma(A) + F.xlogy(A - 1, Y) - B * Y,
)  # fmt: skip
density(
    "inv_gamma(y, alpha, beta)", "y > 0, alpha > 0, beta > 0",
    A * F.log(B) - F.lgamma(A) - (A + 1) * _LOG_Y - B * Y**-1,
)  # fmt: skip
density("chi_square(y, nu)", "y ≥ 0, nu > 0", _rule("gamma", Y, 0.5 * A, 0.5))
_WORN = (1 - F.is_zero(Y)) * F.exp(_POSITIVE_A * (F.log(Y + F.is_zero(Y)) - F.log(B)))  # (y/σ)^α
density(
    "weibull(y, alpha, sigma)", "y ≥ 0, alpha > 0, sigma > 0",
    F.log(A) - A * F.log(B) + F.xlogy(A - 1, Y) - _WORN, _failed(_POSITIVE_A * (_LOG_Y - F.log(B))), -_WORN,
)  # fmt: skip
density(
    "rayleigh(y, sigma)", "y > 0, sigma > 0", _LOG_Y - 2 * F.log(A) - 0.5 * (Y * A**-1) ** 2,
    _failed(2 * (_LOG_Y - F.log(A)) - log(2)), -0.5 * (Y * _POSITIVE_A**-1) ** 2,
)  # fmt: skip
_PAST = _LOG_Y - F.log(A)
density(
    "pareto(y, y_min, alpha)", "y_min > 0, y ≥ y_min, alpha > 0", F.log(B) - B * _PAST - _LOG_Y,
    _failed(F.log(B) + F.log(_PAST)), -(_POSITIVE_B * _PAST),
)  # fmt: skip
density(
    "beta(y, alpha, beta)", "y ≥ 0, y ≤ 1, alpha > 0, beta > 0",
    F.xlogy(A - 1, Y) + F.xlog1py(B - 1, -Y) - F.lbeta(A, B),
)  # fmt: skip
density("uniform(y, alpha, beta)", "beta > alpha, y ≥ alpha, y ≤ beta", -F.log(B - A))

# Counts

_COUNT, _CHANCE = "y is whole, y ≥ 0", "theta ≥ 0, theta ≤ 1"
_TRIALS = f"{_COUNT}, N is whole, y ≤ N"
density("bernoulli(y, theta)", f"{_COUNT}, y ≤ 1, {_CHANCE}", F.xlogy(Y, A) + F.xlog1py(1 - Y, -A))
density("bernoulli_logit(y, alpha)", f"{_COUNT}, y ≤ 1", -F.softplus((1 - 2 * Y) * A))
density(
    "binomial(y, N, theta)", f"{_TRIALS}, {_CHANCE}", F.xlogy(Y, B) + F.xlog1py(A - Y, -B) + _log_choose(A, Y)
)
density(
    "binomial_logit(y, N, alpha)",
    _TRIALS,
    -(Y * F.softplus(-B)) - (A - Y) * F.softplus(B) + _log_choose(A, Y),
)
density(
    "beta_binomial(y, N, alpha, beta)", f"{_TRIALS}, alpha > 0, beta > 0",
    _log_rising(B, Y) + _log_rising(C, A - Y) - _log_rising(B + C, A) + _log_choose(A, Y),
)  # fmt: skip
density("poisson(y, lambda)", f"{_COUNT}, lambda ≥ 0", F.xlogy(Y, A) - A - F.lgamma(Y + 1))
density("poisson_log(y, alpha)", _COUNT, Y * A - F.exp(A) - F.lgamma(Y + 1))
density(
    "neg_binomial_2(y, mu, phi)", f"{_COUNT}, mu ≥ 0, phi > 0",
    F.xlogy(Y, A) - (Y + B) * F.log1p_product(1, A * B**-1) + _excess(B, Y) - F.lgamma(Y + 1),
)  # fmt: skip
density("neg_binomial_2_log(y, eta, phi)", f"{_COUNT}, phi > 0", _rule("neg_binomial_2", Y, F.exp(A), B))
density(
    "neg_binomial(y, alpha, beta)", f"{_COUNT}, alpha > 0, beta > 0",
    _log_rising(A, Y) - A * F.log1p_product(1, B**-1) - Y * F.log1p_product(1, _POSITIVE_B) - F.lgamma(Y + 1),
)  # fmt: skip

# Huber's loss is here for its condition, which catches arguments that are not in SciPy's order.

_HELD = F.clip(A, -Y, Y)
_enter("huber(delta, r)", "delta ≥ 0", _HELD * (A - 0.5 * _HELD))
