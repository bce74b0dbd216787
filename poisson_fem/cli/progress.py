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


def _sentence(stage: str) -> str:
    # str.upper would turn a leading μ or η into a Latin-looking capital.
    return stage[:1].upper() + stage[1:] if stage[:1].isascii() else stage


@contextmanager
def _lines() -> Iterator[progress.Listener]:
    last = -math.inf

    def listener(stage: str, fraction: float | None) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            print(
                _sentence(stage) + (f": {fraction:.0%}" if fraction else "..."), file=sys.stderr, flush=True
            )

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

    text = TextColumn("{task.description}", markup=False)
    columns = SpinnerColumn(), text, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        # Rich cannot take a bar's total away again, so there is one bar of each kind.
        pulsing, filling = (
            bar.add_task("", total=None, visible=False),
            bar.add_task("", total=1.001, visible=False),
        )

        def listener(stage: str, fraction: float | None) -> None:
            bar.update(pulsing, description=_sentence(stage), visible=fraction is None)
            bar.update(
                filling, description=_sentence(stage), visible=fraction is not None, completed=fraction
            )

        yield listener
