"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from poisson_fem import progress

_SECONDS_BETWEEN_LINES = 5.0


@contextmanager
def shown_progress() -> Iterator[None]:
    from poisson_fem.cli.compiling import watching_the_compiler  # which imports Numba

    with (_bar if sys.stderr.isatty() else _lines)() as listener, progress.listening(listener):
        try:
            with watching_the_compiler():
                yield
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            raise


@contextmanager
def _lines() -> Iterator[progress.Listener]:
    last, time_left = -math.inf, progress.TimeLeft()

    def listener(stage: str, fraction: float | None) -> None:
        nonlocal last
        seconds = time_left(stage, fraction)
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            print(progress.line(stage, fraction, seconds), file=sys.stderr, flush=True)

    yield listener


@contextmanager
def _bar() -> Iterator[progress.Listener]:
    from rich.console import Console
    from rich.progress import (
        BarColumn,
        Progress,
        SpinnerColumn,
        TaskProgressColumn,
        TextColumn,
        TimeElapsedColumn,
    )

    text, left = TextColumn("{task.description}", markup=False), TextColumn("{task.fields[left]}")
    time_left = progress.TimeLeft()
    columns = SpinnerColumn(), text, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), left
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        # Rich cannot take a bar's total away again, so there is one bar of each kind.
        pulsing, filling = (
            bar.add_task("", total=None, visible=False, left=""),
            bar.add_task("", total=1.001, visible=False, left=""),
        )

        def listener(stage: str, fraction: float | None) -> None:
            name, words = progress.sentence(stage), progress.time_left_in_words(time_left(stage, fraction))
            bar.update(pulsing, description=name, visible=fraction is None)
            bar.update(
                filling, description=name, visible=fraction is not None, completed=fraction, left=words
            )

        yield listener
