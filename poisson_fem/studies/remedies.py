"""Refusals passed on from the solver or the exact law, without remedies that the caller cannot apply."""

import re
from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any, TypeVar, cast

from poisson_fem.errors import AccuracyError, Error, LimitError

Call = TypeVar("Call", bound=Callable[..., Any])

_REMEDIES = {
    "cut": r"cut=|larger cut|raise `?cut",
    "tol": r"(raise|smaller|larger) tol\b",
    "order": r"(lower the|lower|higher) order",
    "memory_limit": r"memory_limit",
    "mesh": r"(larger|coarser|extend the) mesh",
}
_INSTEAD = "Reparametrize so that the law is rounder, strengthen the prior, or run chains with pf.sample."


def reworded(refusal: Error, taken: frozenset[str] = frozenset()) -> str:
    """The message without its sentences that prescribe a solver's option, unless that is `taken`."""
    foreign = re.compile("|".join(words for name, words in _REMEDIES.items() if name not in taken), re.I)
    sentences = re.split(r"(?<=\.) (?=[A-Z])", str(refusal))
    kept = [sentence for sentence in sentences if not foreign.search(sentence)]
    if len(kept) == len(sentences):
        return str(refusal)
    if refusal.field == "observable":
        return " ".join([*kept, "Use a smoother observable that grows more slowly, or strengthen the prior."])
    return " ".join([*kept, _INSTEAD])


def with_own_remedies(call: Call) -> Call:
    """Its refusals name no option of the solver that it does not take itself."""
    taken = frozenset(signature(call).parameters)

    @wraps(call)
    def guarded(*args: Any, **keys: Any) -> Any:
        try:
            return call(*args, **keys)
        except (AccuracyError, LimitError) as refusal:
            is_foreign = refusal.field in _REMEDIES and refusal.field not in taken
            refusal.args, refusal.field = (reworded(refusal, taken),), None if is_foreign else refusal.field
            raise

    return cast(Call, guarded)
