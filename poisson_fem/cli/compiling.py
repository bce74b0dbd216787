"""What a command does while Numba compiles or loads its kernels."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event

from poisson_fem.compiled import unkept

_KEPT = "They are kept, so later runs start sooner."
_UNKEPT = "To keep them for later runs, set NUMBA_CACHE_DIR to a folder that you can write."


class _Notice(event.Listener):
    """Say once why the first runs are slow. Numba announces only the kernels that its cache lacks."""

    is_due = True

    def on_start(self, compiling: event.Event) -> None:
        dispatcher = compiling.data["dispatcher"]
        if self.is_due and (dispatcher.stats.cache_path or dispatcher in unkept):
            self.is_due = False
            print(f"Compiling kernels. {_UNKEPT if dispatcher in unkept else _KEPT}", file=sys.stderr)

    def on_end(self, _: event.Event) -> None:
        pass


class _HeldInterrupt(event.Listener):
    """Hold Ctrl-C until the compiler is done. Raised inside one of LLVM's callbacks, it is lost or aborts."""

    depth = 0
    is_pending = False
    handler: Any = None

    def on_start(self, _: event.Event) -> None:
        if threading.current_thread() is threading.main_thread():
            if self.depth == 0:
                self.handler = signal.signal(signal.SIGINT, self._hold)
            self.depth += 1

    def on_end(self, _: event.Event) -> None:
        if threading.current_thread() is threading.main_thread():
            self.depth -= 1
            if self.depth == 0:
                signal.signal(signal.SIGINT, self.handler)
                if self.is_pending:
                    self.is_pending = False
                    signal.raise_signal(signal.SIGINT)

    def _hold(self, *_: Any) -> None:
        self.is_pending = True


@contextmanager
def watching_the_compiler() -> Iterator[None]:
    with (
        event.install_listener("numba:compile", _Notice()),
        event.install_listener("numba:compiler_lock", _HeldInterrupt()),
    ):
        yield
