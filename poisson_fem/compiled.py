"""Kernels that Numba compiles, and keeps on disk wherever it finds a folder that it can write.

To load a kept kernel, Numba imports and registers its whole compiler, compiles its runtime, and parses the
kernel's bitcode. A call needs only the machine code, so here the rest waits until something is compiled. That
saves a sixth of a second. Numba has no public way to ask for it, so other releases load in their own way.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba
from llvmlite import binding
from numba.core import caching
from numba.extending import is_jitted

unkept: set[Any] = set()
"""The kernels that each process compiles anew, as with a read-only install and no home."""

# Add a release once tests/test_compiled.py passes with it, and its caching.py, codegen.py and nrt.py agree.
_IS_CHECKED = numba.__version__ in {"0.68.1"}


@cache
def _name_the_runtime() -> None:
    """Its C functions, as `rtsys.initialize` does. Each kernel holds its own copy of the compiled ones."""
    from numba.core.runtime._nrt_python import c_helpers

    for name, address in c_helpers.items():
        binding.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)


def _unattached(environment: Any) -> Any:
    """A pickled environment imports its function's module, whose globals only object mode would read."""
    if not environment.globals["__name__"].startswith("numba."):
        return environment
    copy = type(environment)(vars(numba))
    copy.consts[:], copy.env_name = environment.consts, environment.env_name
    return copy


@cache
def _machine_code_cache() -> type:
    class Entries(caching.CompileResultCacheImpl):
        def reduce(self, compiled: Any) -> tuple:
            *parts, environments = super().reduce(compiled)
            return *parts, tuple(map(_unattached, environments))

        def rebuild(self, context: Any, entry: tuple) -> Any:
            (name, kind, (code, bitcode)), function, *parts = entry
            # Until another kernel links this one in, the bitcode only says that the entry point exists.
            outline = binding.parse_assembly(
                f'define void @"{function.llvm_cpython_wrapper_name}"() {{ret void}}'
            )
            compiled = super().rebuild(
                context, ((name, kind, (code, outline.as_bitcode())), function, *parts)
            )
            compiled.library._get_module_for_linking = cache(partial(binding.parse_bitcode, bitcode))
            return compiled

    class Cache(caching.FunctionCache):
        _impl_class = Entries

        def load_overload(self, signature: Any, context: Any) -> Any:
            _name_the_runtime()
            with self._guard_against_spurious_io_errors():
                return self._load_overload(signature, context)

    return Cache


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Numba's cache holds pickles, so a folder that others share, such as /tmp, is no fallback."""

    def compiled(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **options)(function)
        try:
            if _IS_CHECKED and is_jitted(dispatcher):
                dispatcher._cache = _machine_code_cache()(function)
            else:
                dispatcher.enable_caching()
        except RuntimeError:  # "no locator available"
            unkept.add(dispatcher)
        except AttributeError:  # NUMBA_DISABLE_JIT leaves the function as it is
            pass
        return dispatcher

    return compiled
