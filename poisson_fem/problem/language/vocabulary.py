"""A call of one of the table's functions, built with the rewritings that keep it stable."""

from collections.abc import Callable
from functools import partial

from poisson_fem.problem.language import algebra, stable
from sgld_kernels.expression.functions import FUNCTIONS, PRIMITIVES
from sgld_kernels.expression.graph import Node, interpret

_REWRITING: dict[str, Callable[..., Node]] = {
    "div": stable.divide,
    "pow": stable.power,
    "log": stable.log,
    "log1p": stable.log1p,
    "logaddexp": stable.logaddexp,
}


def build(name: str, *args: Node) -> Node:
    rule, _, folds = FUNCTIONS[name]
    if folds and len(args) != 2:
        return algebra.balanced(partial(build, name), args)
    return algebra.absolute(*args) if rule is FUNCTIONS["abs"].rule else interpret(rule, args, _apply)


def _apply(op: str, *args: Node) -> Node:
    if op in _REWRITING:
        return _REWRITING[op](*args)
    return algebra.apply(op, *args) if op in PRIMITIVES else build(op, *args)
