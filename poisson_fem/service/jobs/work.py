"""What workers do. Arguments and answers are plain values, so the server itself imports no numerics."""

import errno
import json
import os
import re
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages
from typing import Any

from poisson_fem import progress, studies
from poisson_fem.errors import Error, InputError, offering
from poisson_fem.problem.data.files import read_table
from poisson_fem.rendering.description import Note, Report
from poisson_fem.rendering.pages import page
from poisson_fem.result import strict_json
from poisson_fem.service.http.refusals import WORDING, StorageError, refusal_document
from poisson_fem.service.http.strict_json import encoded, parsed
from poisson_fem.service.jobs.evaluation import PoissonReader, Reader, reader_of
from poisson_fem.service.jobs.vetting import vet
from poisson_fem.service.names import REPORT, RESULT, SOLUTION
from poisson_fem.service.shapes import Query
from poisson_fem.service.submission import opened
from poisson_fem.solvers.files.storage import load
from poisson_fem.studies.gates import report as gates_report
from poisson_fem.studies.poisson import report as poisson_report
from poisson_fem.studies.solve import task as solve
from poisson_fem.studies.task import Context

_QUICK_SECONDS = 1.0
_offering_of_solve = partial(offering, "solve", solve.task.options.model_fields, WORDING)


def check(body: bytes, uploads: Path) -> tuple[str | None, dict[str, str], dict[str, Any]]:
    """The task's name, the uploads that the request uses with their fields, and facts about its problem."""
    with opened(body, uploads) as request:
        problem = request.problem()
        if request.task and request.options is not None:
            vet(request.task, problem, request.options)
        facts = {
            "parameters": problem.parameters,
            "rows": 0 if request.problem_keys["data"] is None else problem.rows,
            "columns": problem.column_names,
            "beta": problem.beta,
            "noisy": bool(problem.is_noisy),
        } | ({"labels": problem.labels} if problem.labels else {})
        return request.task.name if request.task else None, request.uploads, facts


def columns(path: Path) -> list[str] | None:
    """The columns of an upload, if it is a table."""
    if path.suffix.lower() in (".msh", ".vtk", ".vtu", ".xdmf", ".xmf", ".inp", ".mesh", ".json"):
        return None
    try:
        return list(read_table(path).names)
    except Error:
        return None


def run(body: bytes, uploads: Path, checkpoint: Path) -> Iterator[tuple[str, bytes]]:
    """A job's result, and the file from which its downloads come: the solution, or else the report.

    The result does not wait for the file, unless that is a solution which would take long to find again.
    """
    started = time.monotonic()
    with opened(body, uploads) as request:
        assert request.task and request.options is not None
        outcome = request.task.run(request.problem(), request.options, Context(None, checkpoint))
        text = encoded(outcome.document)
        quoted = {
            each["error"]: each
            for each in map(refusal_document, request.quoted)
            if each["remedies"] and encoded(each["error"])[1:-1] in text
        }
        result = RESULT, encoded(outcome.document | {"quoted": [*quoted.values()]}) if quoted else text
        if not outcome.solution:
            yield result
            yield REPORT, _page(outcome.report())
        elif time.monotonic() - started < _QUICK_SECONDS:
            yield result
            yield SOLUTION, _written(outcome.solution.save, SOLUTION)
        else:
            yield SOLUTION, _written(outcome.solution.save, SOLUTION)
            yield result


def _written(write: Callable[[Path], None], name: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, name))
        return Path(folder, name).read_bytes()


def _page(report: Report) -> bytes:
    try:
        text = page(report)
    except OSError:
        raise
    except Exception:  # a plot that cannot be drawn must not cost the tables
        traceback.print_exc()
        note = Note("The plots could not be drawn. The server's log has the details.", warning=True)
        text = page(replace(report, plots=[], notes=[note, *report.notes]))
    return text.encode(errors="replace")


@lru_cache(maxsize=4)
def _evaluator(path: Path) -> Reader:
    return reader_of(load(path))


def evaluate(path: Path, result: bytes, body: bytes) -> bytes:
    query = Query.checked(parsed(body or b"{}"))
    with _offering_of_solve():
        return encoded(
            strict_json(_evaluator(path).answer(query, list(json.loads(result).get("coefficients", ()))))
        )


def report(path: Path, result: bytes, body: bytes) -> bytes:
    """The page of a solve, from its saved solution."""
    gates = gates_report.describe(document := json.loads(result))
    if isinstance(reader := _evaluator(path), PoissonReader):
        return _page(poisson_report.report_of(reader.solution, document) + gates)
    precision = (json.loads(body).get("options") or {}).get("precision")
    with _offering_of_solve():
        return _page(solve.report_of(reader.solution, document, precision) + gates)


def vtu(path: Path, result: bytes, eta: float | None) -> bytes:
    if isinstance(reader := _evaluator(path), PoissonReader):
        return _written(reader.solution.export, "fields.vtu")
    eta = eta or json.loads(result).get("density", {}).get("eta")
    return _written(lambda target: reader.solution.export(target, eta), "fields.vtu")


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
    message = re.sub(folders, "", error.cause).encode(errors="replace").decode()
    return type(error)(message, error.field and error.field[:100], error.remedies)


def warm_up() -> None:
    """Import what jobs need, and load their compiled code, by doing two small ones."""
    for module in walk_packages(studies.__path__, f"{studies.__name__}."):
        import_module(module.name)
    import_module("poisson_fem.rendering.figures")

    line = {"parameters": ["x"], "loss": "x**4/4 - x**2/2 + z*x", "data": {"z": [-0.1, 0.1]}, "batch_size": 1}
    plane = {"parameters": ["x", "y"], "loss": "x**2 + y**2 + x*y/2"}
    for problem, options in (line, {"eta": 0.01}), (plane, {"order": 1, "tol": 0.1}):
        body = encoded({"task": "solve", "problem": problem | {"beta": 4}, "options": options})
        with progress.listening(None), opened(body, Path()) as request:
            assert request.options is not None
            solve.task.run(request.problem(), request.options)
