"""What workers do. Arguments and answers are plain values, so the server itself imports no numerics."""

import errno
import json
import os
import re
import tempfile
import traceback
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from poisson_fem import progress
from poisson_fem.api.solution import Solution, load
from poisson_fem.errors import Error, InputError
from poisson_fem.problem.csv_files import read_table
from poisson_fem.report.description import Report
from poisson_fem.report.pages import page
from poisson_fem.service.evaluation import Evaluator
from poisson_fem.service.names import REPORT, SOLUTION
from poisson_fem.service.refusals import StorageError
from poisson_fem.service.shapes import Query
from poisson_fem.service.strict_json import encoded, parsed
from poisson_fem.service.submission import opened
from poisson_fem.tasks import solve
from poisson_fem.tasks.task import Context, observed, strict_json


def check(body: bytes, uploads: Path) -> tuple[str | None, dict[str, str], dict[str, Any]]:
    """The task's name, the uploads that the request uses with their fields, and facts about its problem."""
    with opened(body, uploads) as request:
        problem = request.problem()
        if formulas := getattr(request.options, "observe", None):
            observed(problem, formulas)
        facts = {
            "parameters": problem.parameters,
            "rows": 0 if request.problem_keys["data"] is None else problem.rows,
            "columns": problem.column_names,
            "beta": problem.beta,
            "noisy": bool(problem.is_noisy),
        }
        return request.task.name if request.task else None, request.uploads, facts


def columns(path: Path) -> list[str] | None:
    """The columns of an upload, if it is a table."""
    if path.suffix.lower() in (".msh", ".vtk", ".vtu", ".json"):
        return None
    try:
        return list(read_table(path).names)
    except Error:
        return None


def run(body: bytes, uploads: Path, checkpoint: Path) -> tuple[bytes, dict[str, bytes]]:
    """A job's result, and the file from which its downloads come: the solution, or else the report."""
    with opened(body, uploads) as request:
        assert request.task and request.options is not None
        outcome = request.task.run(request.problem(), request.options, Context(None, checkpoint))
        if outcome.solution:
            return encoded(outcome.document), {SOLUTION: _written(outcome.solution.save, SOLUTION)}
        try:
            files = {REPORT: _page(outcome.report())}
        except Exception:  # a plot that cannot be drawn must not cost the numbers
            traceback.print_exc()
            files = {}
        return encoded(outcome.document), files


def _written(write: Callable[[Path], None], name: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, name))
        return Path(folder, name).read_bytes()


def _page(report: Report) -> bytes:
    return page(report).encode(errors="replace")


@lru_cache(maxsize=4)
def _evaluator(path: Path) -> Evaluator:
    return Evaluator(load(path))


def _solved(path: Path, result: bytes) -> tuple[Solution, dict[str, Any], float | None]:
    document = json.loads(result)
    return _evaluator(path).solution, document, document.get("density", {}).get("eta")


def evaluate(path: Path, result: bytes, body: bytes) -> bytes:
    query = Query.checked(parsed(body or b"{}"))
    return encoded(strict_json(_evaluator(path).answer(query, list(json.loads(result)["coefficients"]))))


def report(path: Path, result: bytes, body: bytes) -> bytes:
    """The page of a solve, from its saved solution."""
    solution, document, eta = _solved(path, result)
    options = solve.SolveOptions(precision=(json.loads(body).get("options") or {}).get("precision"))
    return _page(solve._report(solution, solution.density(eta) if eta else None, document, options))


def vtu(path: Path, result: bytes, eta: float | None) -> bytes:
    solution, _, own_eta = _solved(path, result)
    return _written(lambda target: solution.export(target, eta or own_eta), "fields.vtu")


def for_clients(error: Exception) -> Error | None:
    """A refusal word for word, but for the folders of the files that it names. None for any other fault."""
    cause = error.__cause__ if isinstance(error, InputError) else error
    if isinstance(cause, OSError) and (
        cause is error or cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    ):
        return StorageError(f"The worker cannot use its disk: {cause.strerror}. Delete jobs to make room.")
    if not isinstance(error, Error):
        return None
    folders = rf"(?:{re.escape(os.getcwd())}/|\b(?=(?:jobs|uploads|scratch)/\w{{8}}))(?:[\w.-]+/)+"
    message = re.sub(folders, "", str(error)).encode(errors="replace").decode()
    return type(error)(message, error.field and error.field[:100])


def warm_up() -> None:
    """Import what jobs need, and load their compiled code, by doing two small ones."""
    import poisson_fem.api.chains
    import poisson_fem.report.figures  # noqa: F401

    line = {"parameters": ["x"], "loss": "x**4/4 - x**2/2 + z*x", "data": {"z": [-0.1, 0.1]}, "batch_size": 1}
    plane = {"parameters": ["x", "y"], "loss": "x**2 + y**2 + x*y/2"}
    for problem, options in (line, {"eta": 0.01}), (plane, {"order": 1, "tol": 0.1}):
        body = encoded({"task": "solve", "problem": problem | {"beta": 4}, "options": options})
        with progress.listening(None), opened(body, Path()) as request:
            assert request.options is not None
            solve.TASK.run(request.problem(), request.options)
