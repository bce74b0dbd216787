"""Settings of the whole process that shorten a command. A library may not make them for its caller."""

import ctypes
import gc
import sys
from collections.abc import Callable
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of glibc's malloc.h
# Where glibc's own adjustments end. From its first 128 kB, each large array would fault its pages in anew.
_MAPPED_BYTES = 2**25


def prepare() -> None:
    # The imports make some 200,000 objects that live to the end, and need no sweeping.
    gc.set_threshold(500_000)
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, _MAPPED_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _MAPPED_BYTES)


def on_one_stack(work: Callable[[], int]) -> int:
    """CPython keeps frames in chunks of 16 kB, and maps and unmaps one at every call that crosses an end.

    Nested imports do so thousands of times. A frame of just over 512 kB gets 1 MB, which its calls share.
    """

    def call() -> int:
        return work()

    call.__code__ = call.__code__.replace(co_stacksize=2**16)
    return call()


def import_numpy() -> None:
    """SciPy asks NumPy for every name, which would load a Fortran parser and unittest. They can wait."""
    import numpy

    for name in {"f2py", "testing"} - vars(numpy).keys():
        if module := _unexecuted(f"numpy.{name}"):
            setattr(numpy, name, module)


def _unexecuted(name: str) -> ModuleType | None:
    """The module, whose code runs when a name is first missed in it.

    importlib's LazyLoader would run it for any name, so also whenever something looks through sys.modules.
    """
    spec = None if name in sys.modules else find_spec(name)
    if spec is None or (loader := spec.loader) is None:
        return None
    module = sys.modules[name] = module_from_spec(spec)

    def executed(attribute: str) -> Any:
        del vars(module)["__getattr__"]
        loader.exec_module(module)
        return getattr(module, attribute)

    vars(module)["__getattr__"] = executed
    return module


def finish() -> None:
    """Spare the interpreter its last sweeps. It still joins threads, runs atexit and flushes its output.

    A file left open in a cycle is not flushed. A command closes its own, and runs none of the user's Python.
    """
    gc.freeze()
