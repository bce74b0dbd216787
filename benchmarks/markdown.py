"""The benchmarks' figures, and the machine that gave them, as Markdown."""

import os
import platform
import re
from importlib import import_module, metadata
from itertools import groupby
from pathlib import Path

import psutil

from sgld_kernels.simd.lanes import native_width

LIBRARIES = {"numpy", "scipy", "sympy", "numba", "scikit-fem", "jax", "blackjax", "ngsolve"}


def machine() -> str:
    processors = Path("/proc/cpuinfo")
    model = processors.exists() and re.search(r"model name\s*: (.*)", processors.read_text())
    versions = {each.name: each.version for each in metadata.distributions() if each.name in LIBRARIES}
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, "
        f"{64 * native_width()}-bit vectors, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, {platform.system()}. "
        f"Python {platform.python_version()}, {', '.join(map(' '.join, sorted(versions.items())))}."
    )


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)


def tables(rows: list[dict]) -> str:
    """One table for each run of rows with the same keys."""
    found = []
    for keys, alike in groupby(rows, key=tuple):
        lines = [[key.replace("_", " ") for key in keys], ["---"] * len(keys)]
        lines += [[*map(_cell, row.values())] for row in alike]
        found.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    return "\n\n".join(found)


def section(name: str) -> str:
    module = import_module(f"benchmarks.{name}")
    return f"## {name.capitalize()}\n\n{module.__doc__.strip()}\n\n{tables(module.run())}"
