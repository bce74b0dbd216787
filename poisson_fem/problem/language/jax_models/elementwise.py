"""JAX's operations on single numbers, by the names of their primitives."""

import math
from collections.abc import Callable
from functools import partial

from poisson_fem.problem.language.algebra import HALF, TWO
from poisson_fem.problem.language.jax_models.drafting.draft import Draft
from poisson_fem.problem.language.jax_models.drafting.special_nodes import constant
from sgld_kernels.expression.graph import ONE, ZERO, Node

Rule = Callable[..., Node]

_AS_IN_THE_TABLE = (
    "add mul div pow max min abs sqrt exp exp2 expm1 log log1p logistic sin cos tan asin acos atan "
    "sinh cosh tanh asinh acosh atanh erf erfc lgamma"
)
_RELATIONS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}

# On integers these round, or work on bits.
NOT_FOR_INTEGERS = {"div", "and", "or", "xor", "not", "reduce_and", "reduce_or"}


def rules_of(draft: Draft) -> dict[str, Rule]:
    apply, compare = draft.apply, draft.compare

    def opposite(a: Node) -> Node:
        return draft.subtract(ONE, a)

    def select(index: Node, *cases: Node) -> Node:
        if len(cases) == 2:
            return draft.choose(index, cases[1], cases[0])
        return draft.choose(
            compare("==", index, constant(len(cases) - 1)), cases[-1], select(index, *cases[:-1])
        )

    def is_finite(a: Node) -> Node:
        return ONE if a.has_parameter else compare("<", draft.absolute(a), constant(math.inf))

    return {
        **{name: partial(apply, name) for name in _AS_IN_THE_TABLE.split()},
        **{name: partial(compare, relation) for name, relation in _RELATIONS.items()},
        "add_any": partial(apply, "add"),
        "sub": draft.subtract,
        "neg": draft.negate,
        "square": lambda a: apply("pow", a, TWO),
        "rsqrt": lambda a: apply("pow", a, draft.negate(HALF)),
        "clamp": lambda low, a, high: apply("min", apply("max", a, low), high),
        "sign": lambda a: draft.subtract(compare(">", a, ZERO), compare("<", a, ZERO)),
        "is_finite": is_finite,
        "not": opposite,
        "and": draft.both,
        "or": lambda a, b: opposite(draft.both(opposite(a), opposite(b))),
        "xor": partial(compare, "!="),
        "select_n": select,
        "stop_gradient": draft.hold,
    }


def whole_functions(draft: Draft) -> dict[str, Rule]:
    """Those of JAX's own that we take by name, since the table has them in a better form."""

    def times(logarithm: str, x: Node, y: Node) -> Node:
        product = draft.apply("mul", x, draft.apply(logarithm, y))
        if not y.has_column or draft.is_positive(y if logarithm == "log" else draft.apply("add", ONE, y)):
            return product
        return draft.choose(draft.compare("!=", x, ZERO), product, ZERO)

    return {
        "logaddexp": partial(draft.apply, "logaddexp"),
        "log_ndtr": partial(draft.apply, "log_ndtr"),
        "xlogy": partial(times, "log"),
        "xlog1py": partial(times, "log1p"),
    }


# betaln sorts its arguments, and takes a series for large ones. Its plain form is rewritten later, as any
# difference of lgammas is.
IN_BETALN: dict[str, Rule] = {"min": lambda a, _: a, "max": lambda _, b: b, "lt": lambda *_: ONE}
