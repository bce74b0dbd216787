"""Refusals: a cause, and remedies as data, which each front words in its own terms.

A remedy that holds in every front is a plain sentence. One that names an option or a call is a `Remedy`, and
is shown only where it can be applied: fronts and public calls say what they take, with `offering`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from inspect import signature
from typing import Any, NamedTuple, Self, TypeVar, cast

Call = TypeVar("Call", bound=Callable[..., Any])

LARGER, SMALLER = "larger", "smaller"
_SOLVER_OPTIONS = frozenset({"order", "tol", "mesh", "degree", "cut", "memory_limit"})


class Remedy(NamedTuple):
    """A clause with a {} for its `task`, or for each of its `options`. With neither, it is plain advice.

    `options` gives each a value, "larger" or "smaller". `of` is "problem" for a problem's keys, or the one
    call whose options are meant, where other calls use the same names for other things.
    """

    text: str
    options: Mapping[str, Any] = {}
    task: str | None = None
    of: str | None = None


def setting(text: str, of: str | None = None, **options: Any) -> Remedy:
    return Remedy(text, options, of=of)


RAISE_TOL = setting("raise {}", tol=LARGER)
RAISE_MEMORY = setting("raise {}", memory_limit=LARGER)
RAISE_EFFORT = setting("use a larger {}", effort=LARGER)
LOWER_ORDER = setting("lower the {}", order=SMALLER)
RAISE_ORDER = setting("solve to a higher {}", order=LARGER)
ADAPT = setting("solve with {}", adapt=True)
SAMPLE = Remedy("run chains with {}", task="sample")
RAMP = Remedy("write indicator(t) as sigmoid(t/w), with a small width w")
ROUNDER = Remedy("reparametrize so that the law is rounder (for a funnel, use the non-centred form)")


class Wording(NamedTuple):
    """How a front writes an option's name, an option with its value, and a task."""

    name: Callable[[str], str] = str
    setting: Callable[[str, Any], str] = "{}={}".format
    task: Callable[[str], str] = "pf.{}".format

    def clause(self, remedy: Remedy) -> str:
        words = [self.task(remedy.task)] if remedy.task else []
        for name, value in remedy.options.items():
            words.append(self.name(name) if value in (LARGER, SMALLER) else self.setting(name, value))
        return remedy.text.format(*words) if words else remedy.text

    def message(self, refusal: "Error") -> str:
        if not refusal.remedies:
            return refusal.cause
        *others, last = map(self.clause, refusal.remedies)
        choice = ", ".join([*others, f"or {last}"]) if others else last
        return f"{refusal.cause} {choice[0].upper()}{choice[1:]}."


class _Offer(NamedTuple):
    call: str
    options: Collection[str]
    wording: Wording
    quoted: list["Error"]

    def takes(self, remedy: Remedy) -> bool:
        if remedy.of == "problem":
            return True
        is_own = remedy.of in (None, self.call) and all(name in self.options for name in remedy.options)
        return is_own and remedy.task != self.call


# The front and the public calls that are under way, outermost first.
_offers: ContextVar[tuple[_Offer, ...]] = ContextVar("offers", default=())


class Error(Exception):
    """A refusal: its `cause`, and `remedies`, of which any one may do.

    `field` is the problem key or option at fault, where there is one. As text, in a note too, it has the
    remedies that the calls under way take, in their front's words.
    """

    def __init__(self, cause: str, field: str | None = None, remedies: Iterable[Remedy | str] = ()) -> None:
        super().__init__(cause)
        self.cause, self.field = cause, field
        self.remedies = [Remedy(each) if isinstance(each, str) else each for each in remedies]

    def __str__(self) -> str:
        offers, shown = _offers.get(), type(self)(self.cause, self.field, self._offered())
        if offers:
            offers[0].quoted.append(shown)
        return (offers[0].wording if offers else Wording()).message(shown)

    def after(self, preface: str, field: str | None = None) -> Self:
        """The same refusal, as the reason for another."""
        return type(self)(f"{preface} {self.cause}", field or self.field, self.remedies)

    def _offered(self) -> list[Remedy]:
        kept = [each for each in self.remedies if all(offer.takes(each) for offer in _offers.get())]
        return kept if kept or not self.remedies else [ROUNDER, Remedy("strengthen the prior")]


def noted(cause: str, *remedies: Remedy | str) -> str:
    """A shortcoming that is no refusal, worded as one."""
    return str(Error(cause, None, remedies))


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """Any refusal inside is the fault of this option."""
    try:
        yield
    except Error as refusal:
        refusal.field = field
        raise


@contextmanager
def offering(call: str, options: Collection[str], wording: Wording | None = None) -> Iterator[list[Error]]:
    """Inside, and on their way out, refusals name no option but `options` and the problem's keys.

    A front is given the list of those that are put into words meanwhile, as in notes.
    """
    offer = _Offer(call, frozenset(options), wording or Wording(), [])
    token = _offers.set((*_offers.get(), offer))
    try:
        yield offer.quoted
    except Error as refusal:
        refusal.remedies = refusal._offered()
        if refusal.field in _SOLVER_OPTIONS and refusal.field not in options:
            refusal.field = None
        raise
    finally:
        _offers.reset(token)


def carrying_offers(job: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The job, whose notes are worded in another thread or process as they would be here."""
    return partial(_with_offers, tuple(offer._replace(quoted=[]) for offer in _offers.get()), job)


def _with_offers(offers: tuple[_Offer, ...], job: Callable[[Any], Any], item: Any) -> Any:
    token = _offers.set(offers)
    try:
        return job(item)
    finally:
        _offers.reset(token)


def with_own_remedies(call: Call) -> Call:
    """The call offers its own parameters; and the solver's, if it is handed a solution."""
    options = set(signature(call).parameters)
    if "solution" in options:
        options |= _SOLVER_OPTIONS | {"effort"}

    @wraps(call)
    def offered(*args: Any, **keys: Any) -> Any:
        with offering(call.__name__, options):
            return call(*args, **keys)

    return cast(Call, offered)


class InputError(Error):
    """A formula, table, file or option is not valid."""


class LimitError(Error):
    """The input, or the work that it needs, is past a documented limit."""


class LossError(Error):
    """The loss is outside the theory: not confining, not smooth, or not defined everywhere."""


class UnconfinedError(LossError):
    """The loss was not found to rise in every direction, so exp(−βF) is no density and no chain settles."""


class MeshError(Error):
    """A mesh cannot be read, or cannot carry the solution."""


class AccuracyError(Error):
    """The answer could not be had to the accuracy that was asked for."""


class StabilityError(Error):
    """The step size is past the chain's stability limit."""
