"""The terms of the right side of y ~ a*b + log(c), by formulaic's algebra.

formulaic would run a factor such as log(c) as Python, and its parser rewrites one by Python's precedence.
So its parser is only shown a stand-in name for each factor, and the factors come back as text.
"""

import re
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Operator, OrderedSet, Token

from poisson_fem.errors import InputError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import shown
from poisson_fem.problem.data.table import no_column
from poisson_fem.problem.data.variables import Variables
from poisson_fem.problem.text import DECEPTIVE, retype

FEWER_TERMS = "Use fewer terms, interactions or groups."
_MOST_PRODUCTS = 20 * limits.PARAMETERS  # of two terms, in all, before repeats are dropped
_SYNTAX = (
    "Join terms with + - : * / or ^, and put arithmetic inside I(...), as in y ~ a*b + I(c/100). "
    "A name with spaces or signs takes backticks."
)


class Factor(NamedTuple):
    text: str
    is_name: bool  # of a column, and not a formula


Term = tuple[Factor, ...]  # the intercept has no factor


def terms_of(text: str, data: Variables, responses: Collection[str]) -> list[Term]:
    """The terms in R's order. A dot is the sum of all columns but the `responses`."""
    stand_ins: dict[Factor, str] = {}
    spellings: dict[str, str] = {}

    def stand_in(factor: Factor) -> str:
        return stand_ins.setdefault(factor, f"f{len(stand_ins)}")

    def word(token: Token) -> str:
        part = token.token.strip()
        if token.kind is Token.Kind.NAME or (token.kind is Token.Kind.PYTHON and part in data.names):
            return f"({' + '.join(stand_in(Factor(name, True)) for name in columns_called(part, data))})"
        if token.kind is not Token.Kind.PYTHON:
            return _symbol(part)
        key = part if re.search("[`'\"]", part) else "".join(part.split())  # log( x ) is log(x)
        return stand_in(Factor(spellings.setdefault(key, part), False))

    try:
        words, count = [], 0
        for token in tokenize(text.replace("−", "-")):
            words.append(word(token))
            count += words[-1].count("f")
            limits.enforce(count, limits.PARAMETERS, "terms", FEWER_TERMS, "regression")
        others = [name for name in data.names if name not in responses] if "." in words else []
        dots = words.count(".") * len(others)
        limits.enforce(dots, _MOST_PRODUCTS, "terms that dots stand for", FEWER_TERMS, "regression")
        dotted = [stand_in(Factor(name, True)) for name in others]
        parser = DefaultFormulaParser(_Bounded(), feature_flags=DefaultFormulaParser.FeatureFlags.NONE)
        found: Any = parser.get_terms(" ".join(words), context={"__formulaic_variables_available__": dotted})
    except (FormulaicError, RecursionError, TypeError):  # the last is from an empty bracket
        raise InputError(f"The terms {shown(text.strip())} cannot be read. {_SYNTAX}", "regression") from None
    factors = {name: factor for factor, name in stand_ins.items()}
    if any(each.expr not in factors and each.expr != "1" for term in found for each in term.factors):
        raise InputError(f"A number other than 0 and 1 is not a term. {_SYNTAX}", "regression")
    terms = (tuple(factors[each.expr] for each in term.factors if each.expr != "1") for term in found)
    return sorted(dict.fromkeys(terms), key=len)


def columns_called(name: str, data: Variables) -> list[str]:
    """A name that is only taken away is checked too, since a slip there would leave the real column in."""
    if name in data.names:
        return [name]
    if (matrix := data.matrix(name)) is None:
        raise InputError(no_column(name, list(data.names)).cause, "regression")
    return matrix.ravel().tolist()


def _symbol(text: str) -> str:
    if re.fullmatch(r"[-+]+|\*\*|[*/:^().]|[0-9]{1,4}", text):
        return text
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
        rules: dict[str, Any] = {each: partial(self._product, own[each]) for each in ("*", ":", "/")}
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
        if not (left and right):
            raise InputError(f"One side of a product has no terms. {_SYNTAX}", "regression")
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
