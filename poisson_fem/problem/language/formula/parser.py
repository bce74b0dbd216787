"""Formulas to graphs, by recursive descent. The text is never run as Python.

either     = both {("|" | "or") both}
both       = comparison {("&" | "and") comparison}
comparison = {"not" | "!" | "~"} (column ("==" | "!=") text | sum {("<" | "<=" | "==" | ...) sum})
sum        = product {("+" | "-") product}
product    = signed {("*" | "/" | "@") signed}
signed     = {"+" | "-"} atom {"[" index {"," index} "]"} [("**" | "^") signed]
atom       = number | name | name "(" list ")" | "[" list "]" | "(" either ")"
list       = either {"," either}
index      = column | sum | [sum] ":" [sum] [":" [sum]]
"""

import math
from collections.abc import Callable, Mapping
from functools import partial

from poisson_fem.errors import Error, InputError, LimitError
from poisson_fem.problem import limits
from poisson_fem.problem.arguments import shown
from poisson_fem.problem.data.variables import Variables
from poisson_fem.problem.language import algebra, conditions, stable, vectors
from poisson_fem.problem.language.formula.scope import Scope, bare
from poisson_fem.problem.language.formula.tokens import Token, located, stacked_tokens, unexpected
from poisson_fem.problem.language.vectors import Value, entries, shape_of
from poisson_fem.problem.language.vocabulary import CALLABLE, build, cost_of_call, unknown_function
from poisson_fem.problem.parameters import ParameterSpace
from sgld_kernels.expression.distributions import DISTRIBUTIONS
from sgld_kernels.expression.functions import FUNCTIONS
from sgld_kernels.expression.graph import Node

_BINARY = {"+": algebra.add, "-": algebra.subtract, "*": algebra.multiply, "/": stable.divide}
_OWN_FUNCTIONS = {"sum": 1, "mean": 1, "dot": 2, "dot_product": 2, "where": 3, "ifelse": 3}  # by arguments

# A function of one argument, beside those of the language. It is also given the text of its call.
Extension = Callable[[Value, str], Value]


def parse(
    text: str,
    field: str,
    space: ParameterSpace | None,
    columns: Variables,
    span: tuple[int, int] | None = None,
    extensions: Mapping[str, Extension] = {},
) -> Value:
    """The graphs of a formula, or of a `span` of one, in the parameters and columns. `field` is its key."""
    remedy = "Move repeated terms into rows of the data."
    limits.enforce(len(text), limits.FORMULA_LENGTH, f"characters in {field}", remedy, field)
    start, end = span or (0, len(text))
    declared, named = (space.variables, space.named_nodes) if space else ({}, {})
    parser = _Parser(text[:end], start, Scope(declared, named, columns), extensions)
    try:
        return parser.formula()
    except Error as error:
        if error.field:  # it is whole as it stands
            raise
        raise type(error)(f"In {field}, {located(text, parser.blamed, error)}", field) from None


def filled(text: str, values: Mapping[str, Node]) -> Node:
    """One of the program's own formulas, with graphs for its names."""
    (node,) = entries(_Parser(text, 0, Scope({}, values, Variables())).formula())
    return node


class _Parser:
    def __init__(self, text: str, start: int, scope: Scope, extensions: Mapping[str, Extension] = {}) -> None:
        self.text, self.tokens = text, stacked_tokens(text, start)
        self.scope, self.extensions = scope, extensions
        self.nesting = self.operations = self.blamed = 0

    def formula(self) -> Value:
        value = self.either()
        self.close("")
        return value

    def take(self, *symbols: str) -> Token | None:
        return self.tokens.pop() if self.tokens[-1].text in symbols else None

    def spend(self, operations: int) -> None:
        self.operations += operations
        limits.enforce_operations(self.operations)

    def apply(self, token: Token, combine: Callable[..., Node], *args: Value, cost: int = 1) -> Value:
        self.blamed = token.position
        if all(isinstance(arg, Node) for arg in args):
            return combine(*args)
        self.spend(cost * math.prod(vectors.common_shape(args)))
        return vectors.each(combine, *args)

    def either(self) -> Value:
        value = self.both()
        while token := self.take("|", "or"):
            value = self.apply(token, conditions.either, value, self.both())
        return value

    def both(self) -> Value:
        value = self.comparison()
        while token := self.take("&", "and"):
            value = self.apply(token, conditions.both, value, self.comparison())
        return value

    def comparison(self) -> Value:
        negations = []
        while token := self.take("!", "~", *["not"] * (not self.scope.is_known("not"))):
            negations.append(token)
        value: Value | None = self.label_comparison()
        if value is None:
            value = left = self.sum()
            is_first = True
            while token := self.take(*conditions.COMPARISONS):
                right = self.sum()
                link = self.apply(token, partial(conditions.compare, token.text), left, right)
                value = link if is_first else self.apply(token, conditions.both, value, link)
                left, is_first = right, False
        for token in negations:
            value = self.apply(token, conditions.negation, value)
        return value

    def label_comparison(self) -> Node | None:
        symbol = self.tokens[-2]
        column, label = sorted((self.tokens[-1], self.tokens[-3]), key=lambda token: token.kind == "text")
        if not (column.name and symbol.text in ("==", "!=") and label.kind == "text"):
            return None
        del self.tokens[-3:]
        self.blamed = column.position
        if not self.scope.is_column(column.name):
            self.scope.variable(column.name)
            raise InputError("Only a column of the data can be compared with text.")
        node = self.scope.columns.matches(column.name, label.text[1:-1])
        return node if symbol.text == "==" else conditions.negation(node)

    def sum(self) -> Value:
        value = self.product()
        while token := self.take("+", "-"):
            value = self.apply(token, _BINARY[token.text], value, self.product())
        return value

    def product(self) -> Value:
        value = self.signed()
        while token := self.take("*", "/", "@"):
            if token.text == "@":
                value = self.dot(token, value, self.signed())
            else:
                value = self.apply(token, _BINARY[token.text], value, self.signed())
        return value

    def dot(self, token: Token, a: Value, b: Value) -> Value:
        self.blamed = token.position
        self.spend(math.prod(shape_of(a) + shape_of(b)[1:]))
        return vectors.dot(a, b)

    def signed(self) -> Value:
        if self.nesting > limits.NESTING:
            raise LimitError(f"The nesting is deeper than the limit of {limits.NESTING}. Write it flatter.")
        self.nesting += 1
        negative, first = False, self.tokens[-1]
        while token := self.take("+", "-"):
            negative ^= token.text == "-"
        value = self.atom()
        while token := self.take("["):
            value = self.indexed(token, value)
        if token := self.take("**", "^"):
            value = self.apply(token, stable.power, value, self.signed())
        self.nesting -= 1
        return self.apply(first, algebra.negate, value) if negative else value

    def atom(self) -> Value:
        token = self.tokens.pop()
        self.blamed = token.position
        if token.kind == "number":
            return algebra.number(float(token.text))
        if token.kind == "name" and self.take("("):
            return self.call(token)
        if token.name:
            name = self.whole_name(token.name)
            value = self.scope.variable(name, is_indexed=self.tokens[-1].text == "[")
            self.spend(0 if self.scope.is_known(name) else math.prod(shape_of(value)))  # a matrix is built
            return value
        if token.text == "[":
            values = self.listed("]")
            self.blamed = token.position
            self.spend(len(values) * math.prod(shape_of(values[0])))
            return vectors.stacked(values)
        if token.text != "(":
            raise unexpected(token, "Put a number, a name or a bracket here.")
        value = self.either()
        self.close(")")
        return value

    def whole_name(self, name: str) -> str:
        """With the index that follows, if a column or a parameter is called just that."""
        opener, index, closer = self.tokens[-1:-4:-1]
        if (opener.text, closer.text) == ("[", "]") and name not in self.scope.declared:
            whole = f"{name}[{index.text}]"
            if self.scope.is_known(whole) and not self.scope.is_known(name):
                del self.tokens[-3:]
                return whole
        return name

    def listed(self, closer: str) -> list[Value]:
        values = [self.either()]
        while self.take(","):
            values.append(self.either())
        self.close(closer)
        return values

    def close(self, closer: str) -> None:
        token = self.tokens.pop()
        if token.text == closer:
            return
        self.blamed = token.position
        if token.kind == "end":
            raise unexpected(token, "A closing bracket is missing.")
        if token.text in ("if", "for"):
            raise unexpected(token, "A formula has no conditions or loops. Write where(c, a, b), or sum(v).")
        if token.kind != "symbol" or token.text == "(":
            raise unexpected(token, "Write * for a product, and backticks around a name with spaces.")
        if token.text == ":":
            raise unexpected(token, "Put backticks around a name such as `a:b`.")
        raise unexpected(token, "The operators are + - * / @ and ** (or ^), and the comparisons.")

    def indexed(self, opener: Token, value: Value) -> Value:
        axis = 0
        while True:
            self.blamed = opener.position
            if isinstance(value, Node) or axis == value.ndim:
                raise InputError(
                    "There are more indices than axes. Declare a vector as in theta[8], and group with round "
                    "brackets."
                )
            self.spend(value.size if value.ndim > 1 else 0)
            token, length = self.tokens[-1], value.shape[axis]
            if self.scope.is_column(token.name) and self.tokens[-2].text in (",", "]"):
                self.blamed = self.tokens.pop().position
                self.spend(length)
                value = vectors.picked(value, axis, self.scope.columns.groups(token.name, length))
            else:
                key = self.index(length)
                value, axis = value[*[slice(None)] * axis, key], axis + isinstance(key, slice)
            if not self.take(","):
                self.close("]")
                return value

    def index(self, length: int) -> int | slice:
        start, ends = self.tokens[-1].position, [self.whole_number()]
        while len(ends) < 3 and self.take(":"):
            ends.append(self.whole_number())
        self.blamed = start
        if len(ends) == 1:
            if ends[0] is not None and -length <= ends[0] < length:
                return ends[0]
        elif ends[2:] != [0] and all(abs(end or 0) <= length for end in ends) and range(length)[slice(*ends)]:
            return slice(*ends)
        raise InputError(
            f"There are {length:,} entries, which count from 0. Give an index from 0 to {length - 1}, or a "
            f"slice within 0:{length}, whose end is left out."
        )

    def whole_number(self) -> int | None:
        token = self.tokens[-1]
        if token.text in (":", ",", "]"):
            return None
        value = self.sum()
        self.blamed = token.position
        if not isinstance(value, Node) or value.op != "number" or not value.value.is_integer():
            raise InputError(
                "An index is a whole number, a slice such as 1:3, or the name of a column of groups. "
                "That column needs no shift: it may count from 0 or from 1, or hold any labels."
            )
        return int(value.value)

    def call(self, token: Token) -> Value:
        name = bare(token.text)
        if name in self.extensions:
            argument, end = self.either(), self.tokens[-1].position + 1
            self.close(")")
            self.blamed = token.position
            return self.extensions[name](argument, self.text[token.position : end])
        if name not in CALLABLE and name not in _OWN_FUNCTIONS:
            if self.scope.is_known(name):
                raise InputError(f"{shown(name)} is not a function. Write * for a product.")
            raise unknown_function(name)
        args = self.arguments(name) if name in DISTRIBUTIONS else self.listed(")")
        self.blamed = token.position
        if name in _OWN_FUNCTIONS:
            return self.own_call(token, name, args)
        if len(args) == 1 and name in FUNCTIONS and FUNCTIONS[name].folds and shape_of(args[0]):
            self.spend(len(nodes := entries(args[0])))
            return build(name, *nodes) if len(nodes) > 1 else nodes[0]
        return self.apply(token, partial(build, name), *args, cost=max(cost_of_call(name), len(args)))

    def arguments(self, name: str) -> list[Value]:
        """Of a distribution. A first | is Stan's, as in normal(y | mu, sigma), if the count says so."""
        first = self.both()
        if not (mark := self.take(",", "|", "or")):
            self.close(")")
            return [first]
        args = [first, *self.listed(")")]
        if mark.text != "," and (mark.text == "or" or len(args) > DISTRIBUTIONS[name].arguments):
            return [self.apply(mark, conditions.either, *args[:2]), *args[2:]]
        return args

    def own_call(self, token: Token, name: str, args: list[Value]) -> Value:
        if len(args) != (count := _OWN_FUNCTIONS[name]):
            raise InputError(f"{name} takes {count} argument{'s' * (count > 1)}, not {len(args)}.")
        if len(args) > 1:
            return self.dot(token, *args) if len(args) == 2 else self.apply(token, conditions.where, *args)
        if isinstance(args[0], Node) and args[0].has_column:
            raise InputError(
                f"{name} cannot run over the rows. Leave {name} out if it holds the whole formula: that is "
                f"for one row, and the rows are combined. For a column's own {name}, put in the number."
            )
        self.spend(count := len(entries(args[0])))
        return stable.divide(vectors.total(args[0]), algebra.number(count if name == "mean" else 1))
