"""The library's remedies, which name calls and keywords, in the command line's own words."""

import re
from collections.abc import Collection

_PHRASES = {
    "pf.exact_law or pf.sample": "poisson-fem sample",
    "pf.sample": "poisson-fem sample",
    "pf.solve": "poisson-fem solve",
    "pf.check": "poisson-fem check",
    "pf.bias_map (--map)": "--map",
    "pf.eta_from": "--units",
    "with adapt=False": "with --no-adapt",
    "with adapt=True": "without --no-adapt",
    "Leave batch_size out": "Give --full-gradient",
    "replace=true": "--replace",
}
_PHRASE = re.compile("|".join(rf"\b{re.escape(phrase)}(?!\w)" for phrase in _PHRASES))
# A lower-case name that is neither quoted, nor on an indented line of the user's own text.
_NAME = re.compile(r"(?m)^    .*|(?<![\w'`/.-])([a-z]+(?:_[a-z]+)*)(=(?=[\w.])|(?![\w'`]))")


def reworded(message: str, options: Collection[str]) -> str:
    """`burn_in=100` becomes `--burn-in 100`, and `memory_limit` `--memory-limit`, if they are `options`."""

    def as_flag(match: re.Match) -> str:
        name, equals = match.groups()
        if name not in options or not (equals or "_" in name):
            return match[0]
        return f"--{name.replace('_', '-')}{' ' * len(equals)}"

    return _NAME.sub(as_flag, _PHRASE.sub(lambda match: _PHRASES[match[0]], message))
