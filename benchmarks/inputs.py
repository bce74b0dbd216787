"""The problems that the benchmarks share, and whole processes that work on them."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.timing import pinned

CHECKOUT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "poisson_fem"]
MANY = CHECKOUT.parent / "shared" / "reference" / "many"
ABSENT = {"left_out": "the regressions of reference/many, which are not at hand"}


def wells() -> tuple[str, dict[str, Any]]:
    """The name and keys of Gelman and Hill's regression, on a table of the same size if theirs is absent."""
    survey = CHECKOUT.parent / "shared" / "data" / "wells.csv"
    if survey.exists():
        table = np.genfromtxt(survey, delimiter=",", names=True)
        name, distances, switched = "wells", table["dist"], table["switched"]
    else:
        random = np.random.default_rng(0)
        name, distances = "wells (synthetic stand-in)", random.gamma(1.6, 30, 3020)
        switched = 1.0 * (random.logistic(size=3020) < 0.6 - 0.62 * distances / 100)
    return name, {
        "parameters": ["a", "b"],
        "log_likelihood": "-softplus((1 - 2*switched) * (a + b*dist/100))",
        "log_prior": "-(a**2 + b**2)/50",
        "data": {"dist": distances, "switched": switched},
        "batch_size": 32,
    }


def reference(name: str) -> tuple[float, dict[str, dict[str, float]]]:
    """A step, and by quantity the `unbiased` value, the `bias` and its `stderr` that long runs found."""
    found = json.loads((MANY / f"{name}.json").read_text())
    return found["eta"], found["biases"]


def check_biases(name: str, result: dict[str, Any]) -> None:
    """Hold a document's biases to the reference's, whose step must be near its own.

    Between the two steps a bias is taken to go with η, give or take one power.
    """
    eta, truths = reference(name)
    ratio = result["eta"] / eta
    np.testing.assert_allclose(ratio, 1, atol=0.2)
    for label, truth in truths.items():
        found, bias = result["biases"][label], ratio * truth["bias"]
        allowed = found["error"] + 4 * truth["stderr"]
        np.testing.assert_allclose(found["unbiased"], truth["unbiased"], 0, allowed, err_msg=label)
        np.testing.assert_allclose(found["bias"], bias, abs(ratio - 1), allowed, err_msg=label)


def csv_file(columns: dict[str, Any], path: Path, digits: int = 17) -> Path:
    table = np.column_stack([*columns.values()])
    np.savetxt(path, table, f"%.{digits}g", ",", header=",".join(columns), comments="")
    return path


def written(keys: dict[str, Any], path: Path, digits: int = 17) -> Path:
    """A problem file, with its columns in a CSV file beside it."""
    if "data" in keys:
        keys = keys | {"data": csv_file(keys["data"], path.with_suffix(".csv"), digits).name}
    path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
    return path


class Finished(NamedTuple):
    output: str
    errors: str
    gigabytes: float
    """The peak resident memory. Linux starts the count at the caller's own."""
    seconds: float
    """CPU time, the user's and the system's."""


def finished(*command: Any, may_fail: bool = False, **environment: str) -> Finished:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        words = [*map(str, command)]
        environment["PYTHONDONTWRITEBYTECODE"] = ""  # an installed package has its bytecode
        process = subprocess.Popen(words, stdout=output, stderr=errors, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode and not may_fail:
            raise RuntimeError(f"{' '.join(words)} failed:\n{errors.read()}")
        gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
        return Finished(output.read(), errors.read(), gigabytes, usage.ru_utime + usage.ru_stime)


def document(task: str, path: Path, *flags: Any) -> dict[str, Any]:
    """The result of `poisson-fem TASK PATH FLAGS --json`."""
    return json.loads(finished(*COMMAND, task, path, *flags, "--json").output)


def on_one_core(task: str, path: Path, *flags: Any, rounds: int = 1) -> Finished:
    """The quickest of so many whole processes `poisson-fem TASK PATH FLAGS --json`."""
    with pinned(1):
        runs = [finished(*COMMAND, task, path, *flags, "--json") for _ in range(rounds)]
    return min(runs, key=lambda run: run.seconds)


def unit() -> float:
    """The CPU seconds of a whole `advise` process on the wells, in which other processes are measured.

    Its step rests on the exact law. The posterior is nearly normal, so the linear chain's is within 2%.
    """
    with tempfile.TemporaryDirectory() as folder:
        run = on_one_core("advise", written(wells()[1], Path(folder, "wells.toml")), rounds=4)
    advice = json.loads(run.output)
    np.testing.assert_allclose(advice["eta"], advice["lyapunov_eta"], rtol=0.02)
    return run.seconds
