"""Whole processes against one that only imports numpy, scipy.sparse.linalg, numba and skfem.

All run on one core. Caches are warm, but for the first solve after installing, which compiles the kernels.
"""

import json
import re
import sys
import tempfile
import time

import numpy as np

from benchmarks.inputs import CHECKOUT, COMMAND, finished
from benchmarks.timing import best_of, pinned

LIBRARIES = ("numpy", "scipy.sparse.linalg", "numba", "skfem")
SOLVE = [
    *COMMAND,
    "solve",
    CHECKOUT / "examples" / "coupled_wells.toml",
    "--order",
    2,
    "--observe",
    "y - x/2",
]


def _check(output: str) -> None:
    """∂F/∂y = y − x/2 has mean 0 under the chain's law at every η, and its square has mean 1/β under ρ."""
    terms = json.loads(output)["coefficients"]
    np.testing.assert_allclose(terms["y - x/2"], 0, atol=1e-5)
    np.testing.assert_allclose(terms["(y - x/2)**2"][0], 1 / 4, rtol=1e-5)


def run() -> list[dict]:
    imported = set(re.findall(r"\| +(\w+)", finished(*COMMAND, "--help", PYTHONPROFILEIMPORTTIME="1").errors))
    if "click" not in imported or imported & {name.split(".")[0] for name in LIBRARIES}:
        raise RuntimeError(f"--help imports {sorted(imported)}.")
    solve = [*SOLVE, "--observe", "(y - x/2)**2"]
    timings = best_of(
        {
            "imports": lambda: finished(sys.executable, "-c", f"import {', '.join(LIBRARIES)}"),
            "json": lambda: finished(*solve, "--json"),
            "table": lambda: finished(*solve),
            "help": lambda: finished(*COMMAND, "--help"),
        },
        rounds=5,
    )
    with tempfile.TemporaryDirectory() as empty, pinned(1):
        start = time.perf_counter()
        first = finished(*solve, "--json", NUMBA_CACHE_DIR=empty)
        cold = time.perf_counter() - start
    _check(timings["json"].answer.output)
    _check(first.output)
    if "Compiling" not in first.errors or "Compiling" in timings["json"].answer.errors:
        raise RuntimeError("The first run, and no other, should explain its wait.")
    imports = timings["imports"].seconds
    return [
        {"work": work, "seconds": ours, "imports_seconds": imports, "ratio": ours / imports, "at_most": most}
        for work, ours, most in (
            ("`solve` coupled_wells at order 2", timings["table"].seconds, 2),
            ("the same with `--json`", timings["json"].seconds, 2),
            ("the same, first run", cold, None),
            ("`--help`, which imports none of them", timings["help"].seconds, None),
        )
    ]
