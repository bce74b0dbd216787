"""The terms of the right side of y ~ a*b + log(c), by formulaic's algebra.

formulaic would run a factor such as log(c) as Python, and its parser rewrites one by Python's precedence.
So its parser is only shown a stand-in name for each factor, and the factors come back as text.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Operator, OrderedSet, Token

from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import shown
from poisson_fem.problem.text import DECEPTIVE, retype

FEWER_TERMS = "Use fewer terms, interactions or groups."
_MOST_PRODUCTS = 20 * limits.PARAMETERS  # of two terms, in all, before repeats are dropped
_SYNTAX = (
    "Join terms with + - : * / or ^, and put arithmetic inside I(...), as in y ~ a*b + I(c/100). "
    "A name with spaces or signs takes backticks."
)


class Factor(NamedTuple):
    text: str
    is_name: bool  # of a column or a matrix, and not a formula


Term = tuple[Factor, ...]  # the intercept has no factor


def terms_of(text: str, others: Sequence[str]) -> tuple[list[Term], list[Factor]]:
    """The terms in R's order, and all the factors that were written. A dot stands for the `others`."""
    stand_ins: dict[Factor, str] = {}
    spellings: dict[str, str] = {}

    def stand_in(factor: Factor) -> str:
        if not factor.is_name and not re.search("[`'\"]", factor.text):  # log( x ) is log(x)
            factor = Factor(spellings.setdefault("".join(factor.text.split()), factor.text), False)
        return stand_ins.setdefault(factor, f"f{len(stand_ins)}")

    try:
        words = [_word(token, stand_in) for token in tokenize(text.replace("−", "-"))]
        limits.enforce(len(words) // 2, limits.PARAMETERS, "terms", FEWER_TERMS, "regression")
        written = list(stand_ins)
        dotted = [stand_in(Factor(name, True)) for name in others] if "." in words else []
        parser = DefaultFormulaParser(_Bounded(), feature_flags=DefaultFormulaParser.FeatureFlags.NONE)
        found: Any = parser.get_terms(" ".join(words), context={"__formulaic_variables_available__": dotted})
    except (FormulaicError, RecursionError, TypeError):  # the last is from an empty bracket or set of terms
        raise InputError(f"The terms {shown(text.strip())} cannot be read. {_SYNTAX}", "regression") from None
    factors = {name: factor for factor, name in stand_ins.items()}
    if any(each.expr not in factors and each.expr != "1" for term in found for each in term.factors):
        raise InputError(f"A number other than 0 and 1 is not a term. {_SYNTAX}", "regression")
    terms = (tuple(factors[each.expr] for each in term.factors if each.expr != "1") for term in found)
    return sorted(dict.fromkeys(terms), key=len), written


def _word(token: Token, stand_in: Callable[[Factor], str]) -> str:
    text = token.token
    if token.kind in (Token.Kind.NAME, Token.Kind.PYTHON):
        return stand_in(Factor(text.strip(), token.kind is Token.Kind.NAME))
    if re.fullmatch(r"[-+*/:^]+|[().]|[0-9]{1,4}", text):
        return text
    if text == "in":
        return "%in%"
    remedy = f"{retype(found[0])}." if (found := DECEPTIVE.search(text)) else _SYNTAX
    if "|" in text:
        remedy = (
            "Random effects are not among the terms. Write C(g) for fixed ones, or give a log_likelihood "
            "with a vector, as in mu + tau*theta[g]."
        )
    raise InputError(f"Unexpected {shown(text)} in the regression's terms. {remedy}", "regression")


class _Bounded(DefaultOperatorResolver):
    """The same operators, which refuse a product of too many terms before they form it."""

    products = 0

    @property
    def operators(self) -> list[Operator]:
        own = {operator.symbol: operator for operator in super().operators if operator.arity == 2}
        rules: dict[str, Any] = {each: partial(self._product, own[each]) for each in ("*", ":", "/", "in")}
        rules |= dict.fromkeys(("^", "**"), partial(self._power, own[":"]))
        return [
            Operator(
                each.symbol,
                arity=2,
                precedence=each.precedence,
                associativity=each.associativity,
                to_terms=rules[each.symbol],
            )
            if each.symbol in rules
            else each
            for each in super().operators
        ]

    def _product(self, operator: Operator, left: OrderedSet, right: OrderedSet) -> OrderedSet:
        self.products += len(left) * len(right)
        limits.enforce(self.products, _MOST_PRODUCTS, "products of terms", FEWER_TERMS, "regression")
        return operator.to_terms(left, right)

    def _power(self, interaction: Operator, base: OrderedSet, exponent: OrderedSet) -> OrderedSet:
        order = " ".join(map(str, exponent))
        if len(base) < 2 or not order.isdigit():
            raise InputError(
                "Among terms, ^ gives the interactions of a sum, as in (a + b + c)^2, so x^2 would be x. "
                "Write I(x^2) for a power.",
                "regression",
            )
        terms = base
        for _ in range(min(int(order), len(base)) - 1):
            terms = self._product(interaction, terms, base)
        return terms
