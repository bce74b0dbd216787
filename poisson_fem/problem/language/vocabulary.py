"""A call of one of the table's functions or distributions, built with the rewritings that keep it stable."""

from collections import ChainMap
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

from poisson_fem.errors import InputError
from poisson_fem.problem.arguments import hint, shown
from poisson_fem.problem.bounds.signs import Sign, sign
from poisson_fem.problem.language import algebra, stable
from sgld_kernels.expression.distributions import DISTRIBUTIONS, Condition, LogDensity
from sgld_kernels.expression.functions import FUNCTIONS, PRIMITIVES
from sgld_kernels.expression.graph import Node, interpret, walk

CALLABLE = ChainMap[str, Any](FUNCTIONS, DISTRIBUTIONS).keys()

_REWRITING: dict[str, Callable[..., Node]] = {
    "div": stable.divide,
    "pow": stable.power,
    "log": stable.log,
    "log1p": stable.log1p,
    "logaddexp": stable.logaddexp,
    "is_zero": stable.is_zero,
    "log1p_product": stable.log1p_product,
    "plain_log1p": partial(algebra.call, "log1p"),
    "nan_if_negative": stable.nan_if_negative,
}
_WHOLE_CALLS: dict[Node, Callable[..., Node]] = {
    FUNCTIONS["abs"].rule: algebra.absolute,
    FUNCTIONS["xlogy"].rule: stable.xlogy,
    FUNCTIONS["xlog1py"].rule: stable.xlog1py,
}
_FROM_R = {
    "poly": "Write the powers out, as in x + I(x^2).",
    "relevel": 'Choose a baseline with C(g, "a").',
    "Surv": "Give a log_likelihood, such as died*weibull(t, k, s) + (1 - died)*weibull_lccdf(t, k, s).",
    **dict.fromkeys(("bs", "ns", "s", "cr"), "Put a spline's basis into the table, as columns."),
}
_COUNTS = {1: "one argument", 2: "two", 3: "three arguments", 4: "four arguments"}


def build(name: str, *args: Node) -> Node:
    """A name that both a function and a distribution have, such as gamma, goes by the arguments' number."""
    if (entry := DISTRIBUTIONS.get(name)) and entry.arguments == len(args):
        return _log_density(entry, args)
    function = FUNCTIONS.get(name)
    if not function or not (len(args) > 1 if function.folds else len(args) == function.arguments):
        raise _miscounted(name, len(args))
    if len(args) > 2 and function.folds:
        return algebra.balanced(partial(build, name), args)
    whole = _WHOLE_CALLS.get(function.rule)
    return whole(*args) if whole else interpret(function.rule, args, _apply)


def unknown_function(name: str) -> InputError:
    stem, _, suffix = name.rpartition("_")
    if stem in DISTRIBUTIONS and suffix in ("lcdf", "lccdf"):
        having = ", ".join(each.removesuffix("_lccdf") for each in DISTRIBUTIONS if each.endswith("_lccdf"))
        return InputError(f"{name} is not available. The distributions with _lcdf and _lccdf are {having}.")
    if name in _FROM_R:
        return InputError(f"{name} is not available. {_FROM_R[name]}")
    known = hint(name, CALLABLE) or " Write it with exp, log, sqrt, sin, tanh, erf, softplus and the like."
    return InputError(f"Unknown function {shown(name)}.{known}")


def _miscounted(name: str, count: int) -> InputError:
    if entry := DISTRIBUTIONS.get(name):
        other = f", or one as the {name} function" * (name in FUNCTIONS)
        return InputError(f"{name} takes the arguments of {entry.call}{other}, and has {count} here.")
    if FUNCTIONS[name].folds:
        return InputError(
            f"{name} takes a vector, or two or more arguments. It cannot run over a column's rows."
        )
    return InputError(f"{name} takes {_COUNTS[FUNCTIONS[name].arguments]}, not {count}.")


def _apply(op: str, *args: Node) -> Node:
    if op in _REWRITING:
        return _REWRITING[op](*args)
    return algebra.apply(op, *args) if op in PRIMITIVES else build(op, *args)


def _log_density(entry: LogDensity, args: tuple[Node, ...]) -> Node:
    if entry is DISTRIBUTIONS["bernoulli"] and args[1].op == "sigmoid":  # half the work
        return build("bernoulli_logit", args[0], *args[1].args)
    conditions = [_required(each, args) for each in entry.conditions]
    return reduce(algebra.add, conditions, interpret(entry.rule, args, _apply))


def _required(condition: Condition, args: tuple[Node, ...]) -> Node:
    """The term that has the problem check the condition, unless it is settled here."""
    margin = interpret(condition.margin, args, algebra.apply)
    if condition.relation == "whole":
        holds = margin.op == "number" and margin.value.is_integer()
    else:
        holds = sign(margin) >= (Sign.POSITIVE if condition.relation == ">" else Sign.NONNEGATIVE)
    if not holds and margin.op == "number":
        raise InputError(f"{condition.call} needs {condition.text}. Correct its arguments.")
    return algebra.ZERO if holds else algebra.call("require", margin, algebra.number(condition.key))


@cache
def cost_of_call(name: str) -> int:
    """The operations in one call of a function."""
    rule = (DISTRIBUTIONS.get(name) or FUNCTIONS[name]).rule
    return sum(bool(node.args) for node in walk(rule))
