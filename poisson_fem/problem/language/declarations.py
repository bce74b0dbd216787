"""One entry of `parameters`, such as "mu", "theta[8]", "tau > 0" or "0 < p[3] < 1".

A bounded parameter moves on Stan's scale u: it is low + exp(u), high − exp(u), or low + (high − low)·σ(u).
"""

import math
import re
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from poisson_fem.arrays import Floats
from poisson_fem.errors import InputError
from poisson_fem.problem.arguments import shown
from poisson_fem.problem.language import algebra
from poisson_fem.problem.language.vocabulary import build
from sgld_kernels.expression.graph import Node

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NAME = r"[^\W\d]\w*(?:\.\w+)*"
_DECLARATION = re.compile(
    rf"""(?: (?P<left>{_NUMBER}) \s* (?P<before>[<>])=? \s* )?
         (?P<name>{_NAME} | `[^`]+`) \s* (?: \[ (?P<shape> \s*\d{{1,9}}\s* (?:,\s*\d{{1,9}}\s*)* ) \] )?
         (?: \s* (?P<after>[<>])=? \s* (?P<right>{_NUMBER}) )?""",
    re.VERBOSE,
)
_LONGEST = 500  # characters
_FARTHEST = 1e100


def split_declarations(text: str) -> list[str]:
    """Those in one line, apart by commas or spaces."""
    return re.findall(r"(?:`[^`]*`|\s?\[[^][]*\]|\s?[<>]=?\s?|[^\s,])+", " ".join(text.split()))


def quoted(name: str) -> str:
    """As a formula spells it."""
    return name if re.fullmatch(rf"{_NAME}(\[[\d,]+\])?", name) else f"`{name}`"


class Declaration(NamedTuple):
    name: str
    shape: tuple[int, ...] = ()
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def parsed(cls, text: Any) -> Self:
        is_text = isinstance(text, str) and len(text) <= _LONGEST
        found = _DECLARATION.fullmatch(text.strip()) if is_text else None
        if not found or (found["before"] and found["after"] and found["before"] != found["after"]):
            raise InputError(
                f"{shown(text)} cannot name a parameter. Use letters, digits and _, and start with a letter. "
                'A length and bounds are written as in "theta[8]", "tau > 0" and "0 < p < 1".',
                "parameters",
            )
        is_rising = (found["before"] or found["after"]) == "<"
        low, high = (found["left"], found["right"])[:: 1 if is_rising else -1]
        shape = tuple(map(int, found["shape"].split(","))) if found["shape"] else ()
        made = cls(found["name"].strip("`"), shape, float(low or "-inf"), float(high or "inf"))
        if 0 in shape or not made.low < made.high:
            cause = "has no entries" if 0 in shape else "has no room between its bounds"
            raise InputError(f"The parameter {shown(text)} {cause}. Correct it.", "parameters")
        if any(bound and not abs(float(bound)) <= _FARTHEST for bound in (low, high)):
            cause = f"The parameter {shown(text)} has a bound beyond ±{_FARTHEST:g}."
            raise InputError(f"{cause} Leave that bound out.", "parameters")
        return made

    def __str__(self) -> str:
        """It is parsed to the same again."""
        text = self.name if re.fullmatch(_NAME, self.name) else f"`{self.name}`"
        text += f"[{','.join(map(str, self.shape))}]" * bool(self.shape)
        low, high = _digits(self.low), _digits(self.high)
        if math.isinf(self.high):
            return text + f" > {low}" * math.isfinite(self.low)
        return f"{low} < " * math.isfinite(self.low) + f"{text} < {high}"

    @property
    def names(self) -> list[str]:
        """Of its entries, which count from 0, with the last index running fastest."""
        places = product(*(map(str, range(length)) for length in self.shape))
        return [f"{self.name}[{','.join(place)}]" if place else self.name for place in places]

    def constrained(self, coordinate: Node) -> Node:
        if math.isinf(self.high):
            if math.isinf(self.low):
                return coordinate
            return algebra.add(algebra.number(self.low), build("exp", coordinate))
        if math.isinf(self.low):
            return algebra.subtract(algebra.number(self.high), build("exp", coordinate))
        share = algebra.multiply(algebra.number(self.high - self.low), build("sigmoid", coordinate))
        return algebra.add(algebra.number(self.low), share)

    def log_jacobian(self, coordinate: Node) -> Node:
        """log |d constrained / d coordinate|."""
        if math.isinf(self.low) or math.isinf(self.high):
            return coordinate if self.is_bounded else algebra.ZERO
        both = algebra.add(*(build("log_sigmoid", each) for each in (coordinate, algebra.negate(coordinate))))
        return algebra.add(algebra.number(math.log(self.high - self.low)), both)

    @np.errstate(all="ignore")
    def constrain(self, u: Floats) -> Floats:
        """`constrained`, for numbers."""
        if math.isinf(self.low) or math.isinf(self.high):
            return u if not self.is_bounded else self.high - np.exp(u) if self.falls else self.low + np.exp(u)
        gap = (self.high - self.low) / (1 + np.exp(np.abs(u)))  # from the nearer bound
        return np.where(u < 0, self.low + gap, self.high - gap)[()]

    @np.errstate(all="ignore")
    def unconstrain(self, x: Floats) -> Floats:
        if math.isinf(self.low) or math.isinf(self.high):
            return x if not self.is_bounded else np.log(self.high - x if self.falls else x - self.low)
        return np.log(x - self.low) - np.log(self.high - x)

    @np.errstate(all="ignore")
    def slope(self, u: Floats) -> Floats:
        if math.isinf(self.low) or math.isinf(self.high):
            return np.ones_like(u) if not self.is_bounded else -np.exp(u) if self.falls else np.exp(u)
        return (self.high - self.low) / (2 + 2 * np.cosh(u))

    @property
    def falls(self) -> bool:
        """Whether the parameter falls as its coordinate rises."""
        return math.isinf(self.low) and math.isfinite(self.high)

    @property
    def is_bounded(self) -> bool:
        return math.isfinite(self.low) or math.isfinite(self.high)

    def chain_label(self, name: str) -> str:
        """The formula for the coordinate of the entry with this `name`, such as "log(tau)"."""
        above = f"{quoted(name)} {'+' if self.low < 0 else '-'} {_digits(abs(self.low))}".removesuffix(" - 0")
        if math.isinf(self.high):
            return f"log({above})" if self.is_bounded else name
        if math.isinf(self.low):
            return f"log({_digits(self.high)} - {quoted(name)})" if self.high else f"log(-{quoted(name)})"
        if (width := self.high - self.low) == 1:
            return f"logit({above})"
        return f"logit({f'({above})' if self.low else above}/{_digits(width)})"


def _digits(value: float) -> str:
    return repr(value).removesuffix(".0")
