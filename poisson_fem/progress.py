"""Progress of long computations, for whichever front is listening. A library call shows its own."""

import math
import multiprocessing
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic

Listener = Callable[[str, float | None], None]

_listener: ContextVar[Listener | None] = ContextVar("listener")

_SECONDS_TO_JUDGE = 1.0  # a stage's pace
_SECONDS_UNSEEN = 2.0
_SECONDS_BETWEEN_DRAWS = 0.2


def report(stage: str, fraction: float | None = None) -> None:
    """Say what is running now and, if it is known, which fraction of it is done."""
    listener = _listener.get(None)
    if listener is not None:
        listener(stage, fraction)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send the reports made inside the block to `listener`; None silences them."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


class TimeLeft:
    """Hears every report, and gives the seconds that its stage still needs at its mean pace so far."""

    def __init__(self) -> None:
        # The time and the fraction of a stage's first report, and of its last advance.
        self._stages: dict[str, tuple[float, float, float, float]] = {}

    def __call__(self, stage: str, fraction: float | None) -> float | None:
        """None until the pace shows, and once the stage is overdue."""
        if fraction is None:
            return None
        now = monotonic()
        began, first, advanced, last = self._stages.get(stage, (now, fraction, now, fraction))
        if fraction < last:  # the stage has begun again
            began, first = now, fraction
        if fraction != last:
            advanced = now
        self._stages[stage] = began, first, advanced, fraction
        if fraction == first or now - began < _SECONDS_TO_JUDGE:
            return None
        left = (1 - fraction) * (advanced - began) / (fraction - first) - (now - advanced)
        return left if left > 0 else None


def sentence(stage: str) -> str:
    # str.upper would turn a leading μ or η into a Latin-looking capital.
    return stage[:1].upper() + stage[1:] if stage[:1].isascii() else stage


def time_left_in_words(seconds: float | None) -> str:
    if seconds is None:
        return ""
    unit, size = ("s", 1) if seconds < 90 else ("min", 60) if seconds < 5400 else ("h", 3600)
    return f"about {max(round(seconds / size), 1)} {unit} left"


def line(stage: str, fraction: float | None, seconds_left: float | None) -> str:
    """Such as 'Sampling: 40%, about 12 s left'."""
    if not fraction:
        return f"{sentence(stage)}..."
    return f"{sentence(stage)}: {fraction:.0%}, {time_left_in_words(seconds_left)}".removesuffix(", ")


@contextmanager
def progress_shown() -> Iterator[None]:
    """For public calls: one line on a terminal or in a notebook, unless reports already go elsewhere."""
    if _listener.get(False) is not False or not _is_watched():
        yield
        return
    time_left, due, width = TimeLeft(), monotonic() + _SECONDS_UNSEEN, 0

    def draw(stage: str, fraction: float | None) -> None:
        nonlocal due, width
        seconds = time_left(stage, fraction)
        if monotonic() >= due:
            text = line(stage, fraction, seconds)[: shutil.get_terminal_size().columns - 1]
            due, width = monotonic() + _SECONDS_BETWEEN_DRAWS, max(width, len(text))
            print("\r" + text.ljust(width), end="", file=sys.stderr, flush=True)

    try:
        with listening(draw):
            yield
    finally:
        due = math.inf
        if width:
            print("\r" + " " * width + "\r", end="", file=sys.stderr, flush=True)


def _is_watched() -> bool:
    """Workers share their parent's terminal, and leave it to the parent."""
    if threading.current_thread() is not threading.main_thread() or multiprocessing.parent_process():
        return False
    return type(sys.stderr).__module__.startswith("ipykernel") or getattr(sys.stderr, "isatty", bool)()
