"""Formulas to graphs, by recursive descent. The text is never run as Python.

sum     = product {("+" | "-") product}
product = signed {("*" | "/") signed}
signed  = {"+" | "-"} atom [("**" | "^") signed]
atom    = number | name | name "(" sum {"," sum} ")" | "(" sum ")"
"""

import math
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from poisson_fem.errors import Error, InputError, LimitError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import hint, listed, shown
from poisson_fem.problem.language import algebra, stable
from poisson_fem.problem.language.vocabulary import CALLABLE, build, unknown_function
from poisson_fem.problem.parameters import ParameterSpace
from poisson_fem.problem.text import DECEPTIVE, retype
from sgld_kernels.expression import graph
from sgld_kernels.expression.functions import FUNCTIONS
from sgld_kernels.expression.graph import Node

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>[^\W\d]\w*(?:\.\w+)*)
      | (?P<quoted>`[^`]+`)
      | (?P<symbol>\*\*|\S)""",
    re.VERBOSE,
)
_TYPESET = str.maketrans("−×·", "-**")
_MODULE = re.compile(r"^(np|numpy|math)\.")
_CONSTANTS = {"n": graph.ROWS, "pi": algebra.number(math.pi), "π": algebra.number(math.pi)}
_BINARY = {"+": algebra.add, "-": algebra.subtract, "*": algebra.multiply, "/": stable.divide}
_REMEDIES = {
    "[]{}": "Group with round brackets, and call each parameter or column by its name.",
    "<>=!&|?": "A formula has no comparisons or assignments. Put an indicator in a column of the data.",
    "'\"`": "Put a column's name between a pair of backticks.",
    ",": "Commas only separate a function's arguments; the decimal mark is a point.",
    ")": "Check that the brackets match, and that no operand is missing.",
}


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


def parse(text: str, field: str, space: ParameterSpace, columns: Collection[str]) -> Node:
    """The graph of a formula in the parameters and columns. `field` says which formula it is."""
    remedy = "Move repeated terms into rows of the data."
    limits.enforce(len(text), limits.FORMULA_LENGTH, f"characters in {field}", remedy, field)
    parser = _Parser(text, space, columns)
    try:
        return parser.formula()
    except Error as error:
        raise type(error)(f"In {field}, {_located(text, parser.blamed, error)}", field) from None


def _located(text: str, position: int, error: Error) -> str:
    start = max(0, position - 40)
    excerpt = "".join(c if c.isprintable() else " " for c in text[start : position + 30])
    return f"at character {position + 1}: {error}\n    {excerpt}\n    {' ' * (position - start)}^"


class _Parser:
    def __init__(self, text: str, space: ParameterSpace, columns: Collection[str]) -> None:
        self.tokens = [_Token("end", "", len(text.rstrip()))]
        for match in reversed(list(_TOKEN.finditer(text))):
            kind = str(match.lastgroup)
            spelling = match[0].translate(_TYPESET) if kind == "symbol" else match[0]
            self.tokens.append(_Token(kind, spelling, match.start()))
        self.parameters = dict(zip(space.names, space.nodes, strict=True))
        self.columns = dict.fromkeys(columns)
        self.nesting = 0
        self.blamed = 0

    def formula(self) -> Node:
        node = self.sum()
        self.close("")
        return node

    def take(self, *symbols: str) -> _Token | None:
        return self.tokens.pop() if self.tokens[-1].text in symbols else None

    def apply(self, token: _Token, combine: Callable[..., Node], *args: Node) -> Node:
        self.blamed = token.position
        return combine(*args)

    def sum(self) -> Node:
        node = self.product()
        while token := self.take("+", "-"):
            node = self.apply(token, _BINARY[token.text], node, self.product())
        return node

    def product(self) -> Node:
        node = self.signed()
        while token := self.take("*", "/"):
            node = self.apply(token, _BINARY[token.text], node, self.signed())
        return node

    def signed(self) -> Node:
        if self.nesting > limits.NESTING:
            raise LimitError(f"The nesting is deeper than the limit of {limits.NESTING}. Write it flatter.")
        self.nesting += 1
        negative = False
        while token := self.take("+", "-"):
            negative ^= token.text == "-"
        node = self.atom()
        if token := self.take("**", "^"):
            node = self.apply(token, stable.power, node, self.signed())
        self.nesting -= 1
        return algebra.negate(node) if negative else node

    def atom(self) -> Node:
        token = self.tokens.pop()
        self.blamed = token.position
        if token.kind == "number":
            return algebra.number(float(token.text))
        if token.kind == "name" and self.take("("):
            return self.call(token)
        if token.kind in ("name", "quoted"):
            return self.variable(token.text.strip("`"))
        if token.text != "(":
            raise _unexpected(token, "Put a number, a name or a bracket here.")
        node = self.sum()
        self.close(")")
        return node

    def close(self, closer: str) -> None:
        token = self.tokens.pop()
        if token.text == closer:
            return
        self.blamed = token.position
        if token.kind == "end":
            raise _unexpected(token, "A closing bracket is missing.")
        if token.text in ("if", "for", "and", "or"):
            raise _unexpected(token, "A formula has no conditions or loops.")
        if token.kind != "symbol" or token.text == "(":
            raise _unexpected(token, "Write * for a product, and backticks around a name with spaces.")
        raise _unexpected(token, "The operators are + - * / and ** (or ^).")

    def call(self, token: _Token) -> Node:
        name = _MODULE.sub("", token.text)
        if name not in CALLABLE:
            if name in self.parameters or name in self.columns:
                raise InputError(f"{shown(name)} is not a function. Write * for a product.")
            if name in ("sum", "mean"):
                raise InputError(
                    f"Leave {name} out: write the formula for one row, and the rows are combined."
                )
            raise unknown_function(name)
        args = [self.sum()]
        while self.take(","):
            args.append(self.sum())
        self.close(")")
        self.blamed = token.position
        return build(name, *args)

    def variable(self, name: str) -> Node:
        if name in self.parameters and name in self.columns:
            raise InputError(
                f"{shown(name)} is both a parameter and a column of the data. Rename one of them."
            )
        if name in self.parameters:
            return self.parameters[name]
        if name in self.columns:
            return graph.column(name)
        if constant := _CONSTANTS.get(_MODULE.sub("", name)):
            return constant
        if name in FUNCTIONS and name != "gamma":
            raise InputError(f"{name} is a function. Write {name}(...).")
        raise InputError(f"Unknown name {shown(name)}.{self.suggestion(name)}")

    def suggestion(self, name: str) -> str:
        spaced = [column for column in self.columns if not column.isidentifier() and column.startswith(name)]
        if spaced:
            text = f" Write `{spaced[0]}`, with the backticks, for that column."
        elif name in ("e", "E"):
            text = " Write exp(t) for the exponential."
        elif not name.isidentifier() and "." not in name:
            text = hint(name, self.columns) or " Write powers with **."
        else:
            text = hint(name, [*self.parameters, *self.columns])
        columns = f", and the columns are {listed(self.columns)}" if self.columns else ""
        return f"{text} The parameters are {listed(self.parameters)}{columns}."


def _unexpected(token: _Token, remedy: str) -> InputError:
    if token.kind == "end":
        return InputError(f"The formula ends too early. {remedy}")
    if DECEPTIVE.fullmatch(token.text):
        remedy = f"{retype(token.text)}."
    remedy = next((text for symbols, text in _REMEDIES.items() if token.text in symbols), remedy)
    return InputError(f"Unexpected {shown(token.text)}. {remedy}")
