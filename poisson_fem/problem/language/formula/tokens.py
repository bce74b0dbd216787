"""A formula's words and signs, and the refusal of one that is out of place."""

import re
from typing import NamedTuple

from poisson_fem.errors import Error, InputError
from poisson_fem.problem.arguments import shown
from poisson_fem.problem.text import DECEPTIVE, retype

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>[^\W\d]\w*(?:\.\w+)*)
      | (?P<quoted>`[^`]+`)
      | (?P<text>"[^"]*" | '[^']*' | “[^“”]*”)
      | (?P<symbol>\*\* | [<>=!]= | && | \|\| | %\*% | \S)""",
    re.VERBOSE,
)
_SPELLINGS = {
    "−": "-",
    "–": "-",
    "×": "*",
    "·": "*",
    "≤": "<=",
    "≥": ">=",
    "≠": "!=",
    "&&": "&",
    "||": "|",
    "%*%": "@",
}
_REMEDIES = {
    ("{", "}"): "Group with round brackets.",
    ("=",): "A formula has no assignments. Write == to compare.",
    (
        "~",
    ): "Write y ~ normal(mu, sigma) as normal(y, mu, sigma). A formula such as y ~ x goes in regression.",
    ("?",): "Write where(condition, a, b) to choose.",
    ("'", '"', "`"): "Close the quotation. A column's name goes between a pair of backticks.",
    (",",): "Commas only separate arguments and entries; the decimal mark is a point.",
    (")", "]"): "Check that the brackets match, and that no operand is missing.",
}


class Token(NamedTuple):
    kind: str
    text: str
    position: int

    @property
    def name(self) -> str:
        return self.text.strip("`") if self.kind in ("name", "quoted") else ""


def stacked_tokens(text: str, start: int) -> list[Token]:
    """The first is on top. Below the last are as many ends as the parser looks ahead."""
    found = (
        Token(str(match.lastgroup), _SPELLINGS.get(match[0], match[0]), match.start())
        for match in _TOKEN.finditer(text, start)
    )
    return [*found, *[Token("end", "", len(text.rstrip()))] * 5][::-1]


def located(text: str, position: int, error: Error) -> str:
    start = max(0, position - 40)
    excerpt = "".join(c if c.isprintable() else " " for c in text[start : position + 30])
    return f"at character {position + 1}: {error}\n    {excerpt}\n    {' ' * (position - start)}^"


def unexpected(token: Token, remedy: str) -> InputError:
    if token.kind == "end":
        return InputError(f"The formula ends too early. {remedy}")
    if DECEPTIVE.fullmatch(token.text):
        remedy = f"{retype(token.text)}."
    if token.kind == "text":
        remedy = 'Text only stands in a comparison such as g == "a". Put a column\'s name between backticks.'
    remedy = next((text for symbols, text in _REMEDIES.items() if token.text in symbols), remedy)
    return InputError(f"Unexpected {shown(token.text)}. {remedy}")
